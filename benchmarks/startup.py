"""The time from a new process to its first result. Run `python -m benchmarks.startup`."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.harness.results import cpu_name
from benchmarks.suites.tables import duration, table

ROUNDS = 11
BASELINE = "`import numpy`"

_MATMUL = """
import numpy as np, tensorlang as tl
A, B, k = tl.Placeholder(("M", "K")), tl.Placeholder(("K", "N")), tl.ReduceAxis("K")
C = tl.Compute(("M", "N"), lambda i, j: tl.sum(A[i, k] * B[k, j], axis=k))
a = np.ones((64, 64), "float32")
assert tl.build(C, [A, B])(a, a)[0, 0] == 64
"""
_GRAPH = """
import numpy as np, tensorlang as tl
g, a = tl.Graph(), np.ones((64, 64), "float32")
g.output(tl.ops.maximum(g.input(("batch", 64)) @ g.constant(a), 0) @ g.constant(a))
assert tl.build(g)(a)[0, 0] == 64 * 64
"""
_JITTED = """
import tensorlang as tl
from benchmarks.textbook.slices import PROGRAMS
program = PROGRAMS["poisson"]
tl.jit(program.function)(*program.arguments(program.small))
"""
PROGRAMS = {  # with the setting of the cache
    BASELINE: ("import numpy", "on"),
    "`import tensorlang`": ("import tensorlang", "on"),
    "Matmul, from the cache": (_MATMUL, "on"),
    "Graph of two layers, from the cache": (_GRAPH, "on"),
    "Jitted Poisson solver, from the cache": (_JITTED, "on"),
    "Matmul, cache off": (_MATMUL, "off"),
}


def seconds(program: str, cache: str, folder: str) -> float:
    """From starting the process to its last line. It has bytecode, as an installed package does."""
    environment = os.environ | {
        "TENSORLANG_CACHE": cache,
        "TENSORLANG_CACHE_DIR": folder,
        "PYTHONPYCACHEPREFIX": folder,
        "PYTHONDONTWRITEBYTECODE": "",
    }
    command = [sys.executable, "-c", f"{program}\nimport time; print(time.time())"]
    start = time.time()
    return float(subprocess.check_output(command, env=environment)) - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _, *rounds = [
            {name: seconds(*program, folder) for name, program in PROGRAMS.items()} for _ in range(1 + ROUNDS)
        ]
    median = {name: statistics.median(each[name] for each in rounds) for name in PROGRAMS}
    lines = [
        {"Process": name, "Time": duration(taken), "Beyond NumPy": duration(taken - median[BASELINE] or None)}
        for name, taken in median.items()
    ]
    print(f"## startup: {cpu_name()}\n\n{table(lines)}")


if __name__ == "__main__":
    main()
