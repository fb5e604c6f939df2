"""The automatic schedule against what a minute of `tl.tune` finds."""

from __future__ import annotations

from benchmarks.catalog import WORKLOADS
from benchmarks.harness.contenders import AUTOMATIC, TUNED, Entry, Row
from benchmarks.suites.tables import Outcome, summary, table, times, timing

_PROGRAMS = (
    *("auto/matmul_odd", "auto/conv3x3", "auto/harris", "auto/softmax", "unseen/attention"),
    *(
        "filters/gaussian5_rgb",
        "filters/rotate90_rgb",
        "pipelines/unsharp",
        "pipelines/camera",
        "samples/heat",
    ),
)


def rows() -> list[Row]:
    return [
        Row(
            name.partition("/")[2],
            [Entry(each, WORKLOADS[name]()) for each in (AUTOMATIC, TUNED)],
            tunes=True,
        )
        for name in _PROGRAMS
    ]


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    lines = [
        {
            "Workload": o.row.name,
            "First choice": timing(o.of(AUTOMATIC)),
            "Tuned": timing(o.of(TUNED)),
            "Speed against it": times(o.speedup(AUTOMATIC, TUNED)),
        }
        for o in outcomes
    ]
    return [
        table(lines),
        summary("The first choice against the tuned", (o.speedup(AUTOMATIC, TUNED) for o in outcomes)),
    ]
