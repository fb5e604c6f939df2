"""Two ways to write one computation, neither with a schedule: the slower against the faster."""

from __future__ import annotations

from benchmarks.catalog.spellings import PAIRS
from benchmarks.harness.contenders import AUTOMATIC, Entry, Row
from benchmarks.suites.tables import Outcome, summary, table, times, timing


def rows() -> list[Row]:
    return [
        Row(name, [Entry(AUTOMATIC, case.workload(), spelling) for spelling, case in pair.items()])
        for name, pair in PAIRS.items()
    ]


def _evenness(outcome: Outcome) -> float | None:
    seconds = [outcome.of(AUTOMATIC, entry.note).seconds for entry in outcome.row.entries]
    return min(seconds) / max(seconds) if all(seconds) else None


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    def line(o: Outcome) -> dict[str, str]:
        one, other = (f"{entry.note} {timing(o.of(AUTOMATIC, entry.note))}" for entry in o.row.entries)
        return {
            "Pair": o.row.name,
            "One way": one,
            "The other": other,
            "Slower against faster": times(_evenness(o)),
        }

    return [
        table(list(map(line, outcomes))),
        summary("The slower against the faster", map(_evenness, outcomes)),
    ]
