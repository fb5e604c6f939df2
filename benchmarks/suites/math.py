"""The math functions of `tl.ops` against the libraries' own, and on narrow types against float32."""

from __future__ import annotations

from benchmarks.harness.contenders import NUMPY, ONNX_RUNTIME, OPERATOR, TORCH, Entry, Row
from benchmarks.suites.tables import ERRORS_NOTE, Outcome, kibibytes, ratio, summary, table, times, timing
from benchmarks.workloads import ULP_BOUNDS, elementwise, narrow

_LIBRARIES = (NUMPY, TORCH, ONNX_RUNTIME)
_NARROW_TYPES = ("float16", "bfloat16", "qint8", "quint8")
_SMALL_CALL = "exp_16"


def rows() -> list[Row]:
    def row(name: str, op: str, size: int, dtypes: tuple[str, ...]) -> Row:
        wide = [Entry(contender, elementwise(op, size)) for contender in (OPERATOR, *_LIBRARIES)]
        return Row(name, wide + [Entry(OPERATOR, narrow(op, size, dtype), dtype) for dtype in dtypes])

    large = [row(f"{op}_2^{power}", op, 1 << power, _NARROW_TYPES) for power in (18, 24) for op in ULP_BOUNDS]
    return [*large, row(_SMALL_CALL, "exp", 16, ())]


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    large = [o for o in outcomes if o.row.name != _SMALL_CALL]
    lines = [
        {
            "Function": o.row.name,
            **{contender.label: timing(o.of(contender)) for contender in (OPERATOR, *_LIBRARIES)},
            "Speed against the fastest": times(o.speedup(OPERATOR, o.fastest())),
            "Against the fastest as accurate": times(o.speedup(OPERATOR, o.fastest(accurate=True))),
            **{
                f"{dtype} time against float32": times(
                    ratio(o.of(OPERATOR, dtype).seconds, o.of(OPERATOR).seconds)
                )
                for dtype in _NARROW_TYPES
            },
            "Allocated": kibibytes(o.of(OPERATOR).scratch_bytes),
        }
        for o in outcomes
    ]
    return [
        table(lines),
        ERRORS_NOTE,
        summary("Against the fastest", (o.speedup(OPERATOR, o.fastest()) for o in large)),
        summary(
            "Against the fastest as accurate", (o.speedup(OPERATOR, o.fastest(accurate=True)) for o in large)
        ),
    ]
