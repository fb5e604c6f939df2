"""Timing one turn."""

from __future__ import annotations

import contextlib
import os
import threading
import timeit
from collections.abc import Callable, Iterator

# Turns are short and many, since a shared machine changes speed from one second to the next.
WARM_UP_SECONDS = 0.01
TURN_SECONDS = 0.025
_SAMPLE_SECONDS = 1e-4  # shorter calls are timed in batches


def take_turn(run: Callable[[], object]) -> list[float]:
    """Samples of the seconds that one call takes, once its data is in cache and its threads are awake."""
    timer = timeit.Timer(run)

    def samples(seconds: float, batch: int) -> list[float]:
        times, spent = [], 0.0
        while spent < seconds:
            times.append(timer.timeit(batch))
            spent += times[-1]
        return [time / batch for time in times]

    return samples(TURN_SECONDS, batch=1 + int(_SAMPLE_SECONDS / min(samples(WARM_UP_SECONDS, batch=1))))


@contextlib.contextmanager
def caller_apart() -> Iterator[None]:
    """Keep the pool's threads off the caller's CPU. Linux can leave them together for longer than a turn."""
    cpus = sorted(os.sched_getaffinity(0))

    def place(caller: list[int], others: list[int]) -> None:
        for thread in map(int, os.listdir("/proc/self/task")):
            with contextlib.suppress(ProcessLookupError):  # the thread has just ended
                os.sched_setaffinity(thread, caller if thread == threading.get_native_id() else others)

    place(cpus[:1], cpus[1:] or cpus)
    try:
        yield
    finally:
        place(cpus, cpus)
