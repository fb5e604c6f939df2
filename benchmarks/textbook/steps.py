"""Show that neither memory nor compile time grows with the steps: `python -m benchmarks.textbook.steps`."""

from __future__ import annotations

import multiprocessing
import os
import resource
import time

import tensorlang as tl
from benchmarks.suites.tables import duration, table
from benchmarks.textbook import PROGRAMS

_STEPS = (10, 100_000)
_SIZES = {"heat": 64, "burgers": 4096, "shallow_water": 2048}  # the last argument of each is its steps


def measure(name: str, steps: int) -> dict[str, str]:
    program = PROGRAMS[name]
    jitted, arguments = tl.jit(program.function), (*program.arguments(_SIZES[name])[:-1], steps)
    began = time.process_time()
    jitted.build(*arguments)
    seconds = time.process_time() - began
    jitted(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"Program": name, "Steps": f"{steps:,}", "Build": duration(seconds), "Peak": f"{peak:.0f} MiB"}


if __name__ == "__main__":
    os.environ["TENSORLANG_CACHE"] = "off"
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        print(table(pool.starmap(measure, [(name, steps) for name in _SIZES for steps in _STEPS], 1)))
