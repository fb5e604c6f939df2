"""Programs with loops: one unchanged source under `tl.jit`, NumPy, Numba and Numba with `parallel=True`."""

from __future__ import annotations

import contextlib
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness.contenders import Row
from benchmarks.harness.results import Measurement
from benchmarks.harness.session import Session, Worker, WorkerError
from benchmarks.suites.tables import MISSING, Outcome, duration, ratio, summary, table, times, timing
from benchmarks.textbook import GROUPS, PROGRAMS, contenders
from benchmarks.textbook.contenders import COMPILERS, NUMBA, NUMPY, OURS

_OUT_OF_THE_RACE = 4  # a peer this many times slower than another gets one turn only


def rows() -> list[Row]:
    return [Row(name, []) for name in PROGRAMS]


def _ask(worker: Worker, function: str, *arguments: object) -> Any:
    return worker.ask("call", f"{contenders.__name__}:{function}", *arguments)


def measure(session: Session, row: Row, threads: int) -> dict[str, Measurement]:
    """A peer that cannot run the source, or gets another result than the first that can, is left out."""
    workers = {label: session.worker(label, threads) for label in COMPILERS}
    found, results = {label: Measurement() for label in COMPILERS}, {}
    for label in (NUMPY, NUMBA, *COMPILERS.keys() - {NUMPY, NUMBA}):
        if label == NUMPY and not PROGRAMS[row.name].is_vectorized:
            continue
        try:
            results[label] = _ask(workers[label], "prepare", label, row.name)
        except WorkerError as error:
            found[label].failure = str(error) if label == OURS else None
    if NUMPY not in results and NUMBA not in results:
        results = {NUMPY: _ask(workers[NUMPY], "prepare", NUMPY, row.name)} | results
    expected = next(iter(results.values()))
    racing = [label for label, result in results.items() if contenders.agrees(result, expected)]
    if OURS in results and OURS not in racing:
        found[OURS].failure = "its result is wrong"
    samples: dict[str, list[float]] = {label: [] for label in racing}
    for _ in range(session.rounds):
        for label in racing:
            samples[label] += _ask(workers[label], "take_turn", label)
            found[label].seconds = statistics.median(samples[label])
        slowest = _OUT_OF_THE_RACE * min(statistics.median(samples[x]) for x in samples if x != OURS)
        racing = [x for x in reversed(racing) if x == OURS or statistics.median(samples[x]) < slowest]
    for label in samples.keys() & {OURS, NUMBA}:
        cache = Path(tempfile.mkdtemp(dir=session.folder))
        with contextlib.closing(Worker(threads, cache)) as fresh:
            found[label].build_seconds = _ask(fresh, "first_call", label, row.name)
    return found


def _speed(outcome: Outcome) -> float | None:
    peers = [each.seconds for label, each in outcome.found.items() if label != OURS and each.seconds]
    return ratio(min(peers, default=None), outcome.found[OURS].seconds)


def _first_calls(outcomes: list[Outcome]) -> str:
    pairs = [(o.found[OURS].build_seconds, o.found[NUMBA].build_seconds) for o in outcomes]
    both = [(ours, theirs) for ours, theirs in pairs if ours and theirs]
    if not both:
        return f"First call: {MISSING}"
    ours, theirs = (duration(statistics.median(each)) for each in zip(*both, strict=True))
    sooner = sum(a <= b for a, b in both)
    return f"First call: median {ours}, and Numba's {theirs}. Ours is no longer in {sooner} of {len(both)}."


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    lines = [
        {
            "Program": o.row.name,
            **{label: timing(each) for label, each in o.found.items()},
            "Speed against the fastest": times(_speed(o)),
            "First call": duration(o.found[OURS].build_seconds),
            "Numba's": duration(o.found[NUMBA].build_seconds),
        }
        for o in outcomes
    ]
    groups = {name: [o for o in outcomes if o.row.name in group] for name, group in GROUPS.items()}
    means = [summary(name, map(_speed, group)) for name, group in groups.items() if group]
    return [table(lines), *means, summary("All", map(_speed, outcomes)), _first_calls(outcomes)]
