"""Matmul with no schedule, over many shapes, against NumPy's OpenBLAS."""

from __future__ import annotations

from benchmarks.harness.contenders import AUTOMATIC, NUMPY, Entry, Row
from benchmarks.suites.tables import Outcome, summary, table, times, timing
from benchmarks.workloads import MATMUL_SHAPES, matmul

_TYPES = ("float32", "float64")


def rows() -> list[Row]:
    return [
        Row(
            f"{dtype}_{m}x{k}x{n}",
            [Entry(contender, matmul(m, k, n, dtype)) for contender in (AUTOMATIC, NUMPY)],
        )
        for dtype in _TYPES
        for m, k, n in MATMUL_SHAPES
    ]


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    lines = [
        {
            "Type and M×K×N": o.row.name,
            "tensorlang": timing(o.of(AUTOMATIC)),
            "OpenBLAS": timing(o.of(NUMPY)),
            "Speed against it": times(o.speedup(AUTOMATIC, NUMPY)),
        }
        for o in outcomes
    ]
    means = [
        summary(dtype, (o.speedup(AUTOMATIC, NUMPY) for o in outcomes if o.workload.result.dtype == dtype))
        for dtype in _TYPES
    ]
    return [table(lines), *means]
