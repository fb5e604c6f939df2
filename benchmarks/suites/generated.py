"""Random pipelines with no schedule, against every stage at the root. Both take turns in one worker."""

from __future__ import annotations

import functools
import statistics

import numpy as np

import tensorlang as tl
from benchmarks.catalog.generated import agree, pipeline, root_schedule
from benchmarks.harness import clock, data
from benchmarks.harness.contenders import Row
from benchmarks.harness.results import Measurement
from benchmarks.harness.session import Session, WorkerError
from benchmarks.suites.tables import Outcome, ratio, summary, table, times, timing
from benchmarks.workloads import Operand

COUNT = 500
_SHOWN = 25
_AUTOMATIC, _ROOT = "tensorlang", "at the root"


def rows(count: int = COUNT) -> list[Row]:
    return [Row(f"seed_{seed}", []) for seed in range(count)]


def _seed(row: Row) -> int:
    return int(row.name.removeprefix("seed_"))


def race(seed: int, rounds: int) -> dict[str, Measurement]:
    outputs, inputs, arrays, options = pipeline(seed)
    result = Operand(tuple(map(int, outputs[0].shape)), str(outputs[0].dtype))
    runs = {
        label: functools.partial(tl.build(what, inputs, **options), *arrays, out=data.allocate(result))
        for label, what in ((_AUTOMATIC, outputs), (_ROOT, root_schedule(outputs)))
    }
    if not agree(*(np.asarray(run()) for run in runs.values())):
        raise ValueError("the two schedules give different results")
    samples: dict[str, list[float]] = {label: [] for label in runs}
    with clock.caller_apart():
        for _ in range(rounds):
            for label, run in runs.items():
                samples[label] += clock.take_turn(run)
    return {label: Measurement(statistics.median(seconds)) for label, seconds in samples.items()}


def measure(session: Session, row: Row, threads: int) -> dict[str, Measurement]:
    try:
        return session.worker("tensorlang", threads).ask(
            "call", f"{__name__}:race", _seed(row), session.rounds
        )
    except WorkerError as error:
        return {_AUTOMATIC: Measurement(failure=str(error)), _ROOT: Measurement()}


def _speed(outcome: Outcome) -> float | None:
    return ratio(outcome.found[_ROOT].seconds, outcome.found[_AUTOMATIC].seconds)


def report(outcomes: list[Outcome], threads: int) -> list[str]:
    def line(outcome: Outcome) -> dict[str, str]:
        outputs, _, (image, *_), _ = pipeline(_seed(outcome.row))
        s = tl.Schedule(outputs)
        return {
            "Pipeline": outcome.row.name,
            "Input": f"{'×'.join(map(str, image.shape))} {image.dtype}",
            "Stages": " ".join(T.name for T in s if not s[T].inlined),
            "tensorlang": timing(outcome.found[_AUTOMATIC]),
            "At the root": timing(outcome.found[_ROOT]),
            "Speed against it": times(_speed(outcome)),
        }

    worst = sorted(outcomes, key=lambda outcome: _speed(outcome) or 0)[:_SHOWN]
    return [
        f"The worst {len(worst)} of {len(outcomes)}:",
        table(list(map(line, worst))),
        summary("Against every stage at the root", map(_speed, outcomes)),
    ]
