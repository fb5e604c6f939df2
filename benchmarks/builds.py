"""The time to build a chain of stencils with no schedule, and to schedule a longer one.

python -m benchmarks.builds
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable

import tensorlang as tl

SIDE = 1024


def stencil_chain(count: int, mode: str | None) -> tl.Tensor:
    def smoothed(T: tl.Tensor) -> tl.Tensor:
        P = tl.pad(T, 1, mode=mode) if mode else T
        shape = P.shape[0] - 2, P.shape[1] - 2
        return tl.Compute(
            shape, lambda y, x: (P[y, x + 1] + P[y + 2, x + 1] + P[y + 1, x] + P[y + 1, x + 2]) / 4
        )

    image: tl.Tensor = tl.Placeholder((SIDE, SIDE))
    for _ in range(count):
        image = smoothed(image)
    return image


def seconds(action: Callable[[tl.Tensor], object], count: int, mode: str | None) -> float:
    """The least of three, from the definition on."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        action(stencil_chain(count, mode))
        times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    os.environ["TENSORLANG_CACHE"] = "off"
    print("| Padding | Building 30 stencils | Scheduling 100 |\n|---|---|---|")
    for mode in (None, "constant", "edge"):
        build, schedule = seconds(tl.build, 30, mode), seconds(tl.autoschedule, 100, mode)
        print(f"| {mode or 'none'} | {build:.1f} | {schedule:.1f} |", flush=True)


if __name__ == "__main__":
    main()
