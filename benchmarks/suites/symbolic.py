"""Formulas from sympy, against `lambdify` with NumPy, with and without its `cse`."""

from __future__ import annotations

from benchmarks.harness.contenders import Contender, Entry, Row
from benchmarks.suites.tables import Outcome, summary, table, times, timing
from benchmarks.workloads import Operand, Workload

_REFERENCES = "benchmarks.references.symbolic"
_OURS = Contender("tensorlang", "tensorlang", "benchmarks.ours:from_sympy")
_PEERS = (
    Contender("lambdify", "numpy", f"{_REFERENCES}:with_lambdify"),
    Contender("lambdify, cse=True", "numpy", f"{_REFERENCES}:with_common_parts"),
)
_SIZE = 100_000


def rows() -> list[Row]:
    from benchmarks.references.symbolic import NAMES, formula  # the other suites need no sympy

    def workload(name: str) -> Workload:
        symbols, entries = formula(name)
        operands = (Operand((_SIZE,), "float64", (0.5, 2)),) * len(symbols)
        result = Operand((len(entries), _SIZE), "float64")
        return Workload(
            "sympy", {}, operands, result, 1e-12, options={"name": name}, reference=f"{_REFERENCES}:expected"
        )

    return [Row(name, [Entry(each, workload(name)) for each in (_OURS, *_PEERS)]) for name in NAMES]


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    speedups = [
        min(filter(None, (o.speedup(_OURS, peer) for peer in _PEERS)), default=None) for o in outcomes
    ]
    lines = [
        {
            "Formula": o.row.name,
            **{contender.label: timing(o.of(contender)) for contender in (_OURS, *_PEERS)},
            "Speed against the faster": times(speedup),
        }
        for o, speedup in zip(outcomes, speedups, strict=True)
    ]
    return [table(lines), summary("All formulas", speedups)]
