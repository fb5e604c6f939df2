"""Resident memory over many different kernels that are built, called and dropped.

python -m benchmarks.dropped_builds [count]
"""

from __future__ import annotations

import argparse
import gc
import mmap
import os
import tempfile
from pathlib import Path

import numpy as np

import tensorlang as tl


def build_and_call(number: int) -> None:
    """Its names and constants are its own, so that no cache can serve it."""
    N = tl.Dim(f"N{number}")
    A = tl.Placeholder((N,), name=f"A{number}")
    P = tl.Compute((N,), lambda i: A[i] + number)
    Q = tl.Compute((N - 1,), lambda i: P[i] + P[i + 1])
    s = tl.Schedule(Q)
    s[Q].parallel(s[Q].axes[0])
    assert (tl.build(s)(np.zeros(100, np.float32)) == 2 * number).all()


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=2000)
    count = parser.parse_args().count
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORLANG_CACHE_DIR"] = folder
        for number in range(1, count + 1):
            build_and_call(number)
            if number % max(count // 10, 1) == 0:
                print(f"{number:6} builds: {resident_megabytes():6.1f} MB", flush=True)


if __name__ == "__main__":
    main()
