"""NumPy's ufuncs, random numbers and complex numbers, each against NumPy or SciPy."""

from __future__ import annotations

from benchmarks.harness.contenders import Contender, Entry, Row
from benchmarks.suites.tables import Outcome, summary, table, times, timing
from benchmarks.workloads import Operand, Workload

_REFERENCES = "benchmarks.references.values"
_OURS = Contender("tensorlang", "tensorlang", "benchmarks.ours:on_values")
_PEER = Contender("NumPy or SciPy", "numpy", f"{_REFERENCES}:with_numpy")

_SIZE = 1 << 18
_ANY, _POSITIVE, _UNIT, _ABOVE_ONE = (-6, 6), (0.01, 10), (-0.99, 0.99), (1, 10)
_FLOAT_SPANS = {
    **dict.fromkeys(("exp2", "expm1", "tan", "arctan", "sinh", "cosh", "arcsinh", "cbrt", "erfc"), (_ANY,)),
    **dict.fromkeys(("signbit", "frexp", "modf"), (_ANY,)),
    **dict.fromkeys(("log2", "log10", "log1p", "gammaln"), (_POSITIVE,)),
    **dict.fromkeys(("arcsin", "arccos", "arctanh"), (_UNIT,)),
    **dict.fromkeys(("arctan2", "hypot", "logaddexp", "logaddexp2", "nextafter", "heaviside"), (_ANY, _ANY)),
    **dict.fromkeys(("power", "divmod"), (_POSITIVE, _ABOVE_ONE)),
    "arccosh": (_ABOVE_ONE,),
    "ldexp": (_ANY, _ANY),
}
_COMPLEX_ARITIES = {
    "multiply": 2,
    "divide": 2,
    "abs": 1,
    "exp": 1,
    "log": 1,
    "sqrt": 1,
    "cross_spectrum": 2,
    "mobius": 2,
}


def _workload(name: str, operands: list[Operand], result: Operand, tolerance: float = 0) -> Workload:
    tolerance = tolerance or (2e-6 if result.dtype in ("float32", "complex64") else 1e-14)
    reference = f"{_REFERENCES}:expected"
    return Workload(
        "ufunc", {}, tuple(operands), result, tolerance, options={"name": name}, reference=reference
    )


def _on_floats(name: str, dtype: str) -> Workload:
    types = [dtype, "int32" if name == "ldexp" else dtype]
    operands = [Operand((_SIZE,), each, span) for each, span in zip(types, _FLOAT_SPANS[name], strict=False)]
    shape = (2, _SIZE) if name in ("frexp", "modf", "divmod") else (_SIZE,)
    return _workload(name, operands, Operand(shape, "bool" if name == "signbit" else dtype))


def _on_integers(name: str, dtype: str) -> Workload:
    return _workload(name, [Operand((_SIZE,), dtype, (0, 30_000))] * 2, Operand((_SIZE,), dtype))


def _on_complex(name: str, dtype: str) -> Workload:
    real = "float32" if dtype == "complex64" else "float64"
    tolerance = {"complex64": 1e-4, "complex128": 1e-12}[dtype] * (name == "mobius")  # its divisor cancels
    operands = [Operand((_SIZE,), dtype)] * _COMPLEX_ARITIES[name]
    return _workload(name, operands, Operand((_SIZE,), real if name == "abs" else dtype), tolerance)


def _product(side: int, dtype: str) -> Workload:
    matrix = Operand((side, side), dtype)
    return _workload("matmul", [matrix, matrix], matrix)


def _draws(name: str, dtype: str) -> Workload:
    options: dict[str, int | str] = {"name": name, "count": _SIZE}
    reference = f"{_REFERENCES}:even_levels"
    return Workload("random", {}, (), Operand((_SIZE,), dtype), 0.005, options=options, reference=reference)


def rows() -> list[Row]:
    floats, complexes = ("float32", "float64"), ("complex64", "complex128")
    workloads = {
        **{f"ufunc_{name}_{t}": _on_floats(name, t) for name in _FLOAT_SPANS for t in floats},
        **{f"ufunc_{name}_{t}": _on_integers(name, t) for name in ("gcd", "lcm") for t in ("int32", "int64")},
        **{f"random_{name}_{t}": _draws(name, t) for name in ("uniform", "normal") for t in floats},
        **{f"complex_{name}_{t}": _on_complex(name, t) for name in _COMPLEX_ARITIES for t in complexes},
        **{f"matmul_{side}_{t}": _product(side, t) for side in (200, 1024) for t in complexes},
    }
    return [Row(name, [Entry(_OURS, each), Entry(_PEER, each)]) for name, each in workloads.items()]


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    lines = [
        {
            "Workload": o.row.name,
            **{contender.label: timing(o.of(contender)) for contender in (_OURS, _PEER)},
            "Speed against it": times(o.speedup(_OURS, _PEER)),
        }
        for o in outcomes
    ]
    groups = dict.fromkeys(o.row.name.partition("_")[0] for o in outcomes)
    return [
        table(lines),
        *(
            summary(
                f"The {group} rows",
                (o.speedup(_OURS, _PEER) for o in outcomes if o.row.name.startswith(group)),
            )
            for group in groups
        ),
    ]
