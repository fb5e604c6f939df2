"""Ten times the work. The larger data may leave the cache, so the machine's limit is timed at both sizes."""

from __future__ import annotations

from benchmarks.harness.contenders import AUTOMATIC, COPIES, PEAK, Entry, Row
from benchmarks.suites.auto import limits
from benchmarks.suites.tables import Outcome, ratio, table, times, timing
from benchmarks.workloads import HEADLINE

_LARGE = "ten times"


def rows() -> list[Row]:
    return [
        Row(
            name,
            [
                Entry(AUTOMATIC, make(1)),
                Entry(AUTOMATIC, make(10), _LARGE),
                *limits(make(1)),
                *limits(make(10), _LARGE),
            ],
        )
        for name, make in HEADLINE.items()
    ]


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    def limit(outcome: Outcome, note: str) -> float | None:
        return outcome.of(outcome.fastest((PEAK, *COPIES), note), note).seconds

    lines = [
        {
            "Workload": o.row.name,
            "Usual size": timing(o.of(AUTOMATIC)),
            "Ten times the work": timing(o.of(AUTOMATIC, _LARGE)),
            "Growth": times(ratio(o.of(AUTOMATIC, _LARGE).seconds, o.of(AUTOMATIC).seconds)),
            "Growth of peak or copy": times(ratio(limit(o, _LARGE), limit(o, ""))),
        }
        for o in outcomes
    ]
    return [table(lines)]
