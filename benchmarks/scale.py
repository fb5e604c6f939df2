"""The time to build very deep expressions and very long pipelines, at a fifth of their size and in full.

python -m benchmarks.scale [name ...]
"""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tensorlang as tl

N = tl.Dim("N")
Made = tuple[tl.Schedule, Callable[[np.ndarray], np.ndarray]]  # with its answer in NumPy


class Program(NamedTuple):
    size: int  # in levels or stages
    make: Callable[[int], Made]


def _expression(step: Callable[[Any, Any, Any, int], Any], levels: int) -> Made:
    """`step(module, value, x, level)` is applied again and again, by tensorlang and by NumPy."""

    def deep(module: Any, x: Any) -> Any:
        return functools.reduce(lambda value, level: step(module, value, x, level), range(levels), x)

    A = tl.Placeholder((N,))
    B = tl.Compute((N,), lambda i: deep(tl, A[i]))
    s = tl.Schedule(B)
    s[B].vectorize(s[B].axes[0], 8)
    return s, functools.partial(deep, np)


def _subscript(levels: int) -> Made:
    def deep(module: Any, index: Any, size: Any) -> Any:
        for level in range(levels // 2):
            index = module.minimum(index + 2, size - 1) if level % 2 else (3 * index) % size
        return index

    A = tl.Placeholder((N,))
    B = tl.Compute((N,), lambda i: A[deep(tl, i, N)])
    return tl.Schedule(B), lambda a: a[deep(np, np.arange(len(a)), len(a))]


def _pipeline(count: int, place: str, reach: int = 1, padded: bool = False) -> Made:
    """Each stage is the mean of the two elements that lie `reach` either side."""
    tensors: list[tl.Tensor] = [tl.Placeholder((N,))]

    def stage(T: tl.Tensor) -> tl.Tensor:
        return tl.Compute((T.shape[0] - 2 * reach,), lambda i: (T[i] + T[i + 2 * reach]) * 0.5)

    def in_numpy(a: np.ndarray) -> np.ndarray:
        for _ in range(count):
            a = np.pad(a, reach * padded, mode="edge")
            a = (a[: len(a) - 2 * reach] + a[2 * reach :]) * 0.5
        return a

    for _ in range(count):
        tensors.append(stage(tl.pad(tensors[-1], reach, mode="edge") if padded else tensors[-1]))
    _, *producers, out = tensors
    s = tl.Schedule(out)
    block, _ = s[out].split(s[out].axes[0], 64)
    for producer in producers:
        if place == "inline":
            s[producer].inline()
        if place in ("block", "window"):
            s[producer].compute_at(out, block)
        if place == "window":
            s[producer].store_root()
    return s, in_numpy


PROGRAMS = {
    "arithmetic": Program(
        5000, functools.partial(_expression, lambda _, v, x, n: v - x if n % 2 else v * 0.5)
    ),
    "where": Program(5000, functools.partial(_expression, lambda xp, v, x, n: xp.where(x > n, n, v))),
    "subscript": Program(5000, _subscript),
    "shared subexpression": Program(500, functools.partial(_expression, lambda _, v, x, n: v / (v + x + 1))),
    "stages at the root": Program(300, functools.partial(_pipeline, place="root")),
    "inlined stages": Program(300, functools.partial(_pipeline, place="inline", reach=0)),
    "padded stages": Program(300, functools.partial(_pipeline, place="root", padded=True)),
    "stages at one loop": Program(300, functools.partial(_pipeline, place="block")),
    "padded stages at one loop": Program(300, functools.partial(_pipeline, place="block", padded=True)),
    "sliding stages": Program(300, functools.partial(_pipeline, place="window")),
}


def seconds_to_build(program: Program, size: int) -> float:
    started = time.process_time()
    schedule, expected = program.make(size)
    kernel = tl.build(schedule)
    seconds = time.process_time() - started
    a = np.random.default_rng(0).random(1000, np.float32) * 100
    np.testing.assert_array_equal(kernel(a), expected(a))
    return seconds


def main() -> None:
    os.environ["TENSORLANG_CACHE"] = "off"
    seconds_to_build(PROGRAMS["where"], 1)  # which imports the compiler
    for name in sys.argv[1:] or PROGRAMS:
        program = PROGRAMS[name]
        fifth, full = (seconds_to_build(program, size) for size in (program.size // 5, program.size))
        print(f"| {name} | {program.size:,} | {fifth:.1f} | {full:.1f} |", flush=True)


if __name__ == "__main__":
    main()
