"""A row's measurements, and their Markdown. A missing figure is None, and prints as a dash."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from benchmarks.harness.contenders import PEERS, Contender, Row
from benchmarks.harness.results import Measurement
from benchmarks.workloads import ULP_BOUNDS, Workload

MISSING = "–"
ERRORS_NOTE = (
    "Errors are the worst on a sample of [-30, 30], or of 2⁻¹⁰⁰ to 2¹⁰⁰ for `log`. "
    "For `gelu` an absolute error under 5e-7 counts as none."
)


@dataclass(frozen=True)
class Outcome:
    row: Row
    found: dict[str, Measurement]

    @property
    def workload(self) -> Workload:
        return self.row.entries[0].workload

    def of(self, contender: Contender | None, note: str = "") -> Measurement:
        labels = [e.label for e in self.row.entries if e.contender == contender and e.note == note]
        return self.found.get(labels[0], Measurement()) if labels else Measurement()

    def fastest(
        self, among: Sequence[Contender] = PEERS, note: str = "", accurate: bool = False
    ) -> Contender | None:
        """With `accurate`, the fastest that keeps tensorlang's bound on the error of a math function."""
        bound = ULP_BOUNDS.get(self.workload.op) if accurate else None
        times = {
            contender: each.seconds
            for contender in among
            if (each := self.of(contender, note)).seconds and (bound is None or (each.ulp or 0) <= bound)
        }
        return min(times, key=times.__getitem__, default=None)

    def speedup(self, contender: Contender, over: Contender | None) -> float | None:
        return ratio(self.of(over).seconds, self.of(contender).seconds)

    def named_time(self, contender: Contender | None) -> str:
        return f"{contender.label} {timing(self.of(contender))}" if contender else MISSING

    def failures(self) -> list[str]:
        return [
            f"{self.row.name}, {label}: {each.failure}" for label, each in self.found.items() if each.failure
        ]


def ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def times(factor: float | None) -> str:
    return MISSING if factor is None else f"{factor:.2f}×"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    unit, size = next(
        (pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= pair[1]), ("ns", 1e-9)
    )
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def timing(measurement: Measurement) -> str:
    if measurement.failure:
        return "failed"
    error = "" if measurement.ulp is None else f" ({measurement.ulp:.3g} ULP)"
    return duration(measurement.seconds) + error


def kibibytes(size: float | None) -> str:
    return MISSING if size is None else f"{size / 1024:,.0f} KiB"


def table(lines: Sequence[dict[str, str]]) -> str:
    """Lines of cells, by heading."""
    headings = list(lines[0])
    cells = [headings, ["---"] * len(headings), *(line.values() for line in lines)]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def summary(what: str, factors: Iterable[float | None]) -> str:
    every = list(factors)
    known = [factor for factor in every if factor]
    if not known:
        return f"{what}: not measured."
    mean = statistics.geometric_mean(known)
    coverage = f"{len(known)} of {len(every)} rows"
    return f"{what}: geometric mean {times(mean)}, least {times(min(known))} ({coverage})."


def peer_times(outcomes: Sequence[Outcome], peers: Sequence[Contender] = PEERS) -> str:
    return table([{"Workload": o.row.name} | {p.label: timing(o.of(p)) for p in peers} for o in outcomes])
