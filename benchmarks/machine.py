"""Measure each constant of the scheduler's cost model, and print it beside the value that the model has.

Each probe is a small kernel, scheduled by hand so that one thing bounds it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import tensorlang as tl
from tensorlang.auto import machine

TARGET = tl.host_target()
LANES = TARGET.vector_bytes // 4
_STEPS = 1 << 16


def _seconds(s: tl.Schedule, *inputs: tuple[tl.Tensor, Any]) -> float:
    kernel = tl.build(s, [tensor for tensor, _ in inputs])
    return min(kernel.benchmark(*(array for _, array in inputs), seconds=0.03).seconds for _ in range(3))


def _ones(*shape: int, dtype: str = "float32") -> tuple[tl.Tensor, Any]:
    return tl.Placeholder(shape, dtype), np.ones(shape, dtype)


def _fold(step: Callable[[Any, Any], Any], registers: int, dtype: str = "float32") -> float:
    """Seconds for one step of a chain in each of that many registers."""
    (X, _), k = (given := _ones(registers * LANES, dtype=dtype)), tl.ReduceAxis(_STEPS)
    Y = tl.Compute(X.shape, lambda j: tl.reduce(step, X[j], k, X[j]))
    s = tl.Schedule(Y)
    register, lane = s[Y].split(s[Y].axes[0], LANES)
    s[Y].reorder(k, register, lane).unroll(register).vectorize(lane)
    return _seconds(s, given) / _STEPS


@functools.cache
def _cycle() -> float:
    """An integer addition and an exclusive or take one each."""
    return _fold(lambda a, b: ((a + b) ^ 5) + b ^ 9, 1, "int32") / 4


def _map(element: Callable[[tl.Tensor, Any, Any], Any], width: int = 1024, unrolled: int = 4) -> float:
    """Cycles for a vector of a row that the nearest cache holds."""
    (X, _), k = (given := _ones(4096 * 2)), tl.ReduceAxis(256)
    Y = tl.Compute(width, lambda i: tl.reduce(lambda a, b: b, element(X, i, k % 2 * LANES), k, np.float32(0)))
    s = tl.Schedule(Y)
    s[Y].reorder(k, i := s[Y].axes[0]).vectorize(i, LANES).unroll(i, unrolled)
    return _seconds(s, given) / _cycle() / 256 / (width / LANES)


def _row_sums(rows: int, row: int, used: int) -> float:
    """Cycles to add up the first `used` elements of one row."""
    (X, _), k = (given := _ones(rows, row, dtype="int32")), tl.ReduceAxis(rows)
    Y = tl.Compute(used, lambda j: tl.sum(X[k, j], k, dtype="int32"))
    s = tl.Schedule(Y)
    s[Y].reorder(k, j := s[Y].axes[0]).vectorize(j, 2 * LANES)
    return _seconds(s, given) / _cycle() / rows


def _column_sums(rows: int, row: int, together: int) -> float:
    """Cycles for a byte, where that many rows take turns."""
    (X, _), k = (given := _ones(rows, row, dtype="int32")), tl.ReduceAxis(rows)
    Y = tl.Compute(row, lambda j: tl.sum(X[k, j], k, dtype="int32"))
    s = tl.Schedule(Y)
    (jo, ji), (ko, ki) = s[Y].split(s[Y].axes[0], LANES), s[Y].split(k, together)
    s[Y].reorder(ko, jo, ki, ji).vectorize(ji)
    return _seconds(s, given) / _cycle() / (4 * rows * row)


def _knee(cost: Callable[[int], float], rise: float) -> int:
    """The most of 2, 4, 8 and so on that cost less than `rise` times what 2 do."""
    limit = rise * cost(2)
    return max(itertools.takewhile(lambda n: n == 2 or cost(n) < limit, (2, 4, 8, 16, 32, 64)))


def _parallel(loops: int, tasks: int) -> float:
    """Cycles for that many parallel loops in a row, of tasks that do next to nothing."""
    X, _ = given = _ones(loops, tasks * 16)
    Y = tl.Compute(X.shape, lambda i, j: X[i, j] + 1)
    s = tl.Schedule(Y)
    s[Y].vectorize(j := s[Y].axes[1], 16).parallel(j)
    return _seconds(s, given) / _cycle()


def _horner(x: Any, terms: int) -> Any:
    return functools.reduce(lambda total, _: tl.fma(total, x, x), range(terms), x)


def _short_loops() -> float:
    (ends, _), (X, _) = given = (tl.Placeholder(1 << 16, "int32"), None), _ones(16, dtype="int32")
    Y = tl.Compute(ends.shape, lambda i: tl.sum(X[(k := tl.ReduceAxis(ends[i])) % 16], k))
    counts = np.random.default_rng(0).integers(1, 4, 1 << 16, np.int32)
    return _seconds(tl.Schedule(Y), (ends, counts), given[1]) / _cycle() / counts.size


def _same_bin() -> float:
    (X, _), k = (given := _ones(_STEPS, dtype="uint8")), tl.ReduceAxis(_STEPS)
    return _seconds(tl.Schedule(tl.Scatter(256, X[k], np.float32(1), k)), given) / _cycle() / _STEPS


def _fresh_byte() -> float:
    """Cycles for a byte of scratch that is too large to be kept, beyond those that writing it takes."""
    pages, k = 2 * machine.KEPT_SCRATCH // machine.PAGE, tl.ReduceAxis(1)
    (places, _) = given = tl.Placeholder(1, "int32"), np.zeros(1, np.int32)
    P = tl.Compute((pages, machine.PAGE // 4), lambda page, n: places[0])
    s = tl.Schedule(tl.Compute((), lambda: tl.sum(P[places[k], places[k]], k)))
    s[P].vectorize(s[P].axes[1], LANES)
    return _seconds(s, given) / _cycle() / (pages * machine.PAGE) - 2 * machine.LEVELS[-1].byte


def probes() -> Iterator[tuple[str, float, float]]:
    """Each one's name, the model's constant, and the measured one."""
    latency = _fold(lambda a, b: tl.fma(a, b, b), 1) / _cycle()
    yield "latency", machine.LATENCY, latency
    yield "arithmetic", machine.ARITHMETIC, _fold(lambda a, b: tl.fma(a, a, a), 12) / _cycle() / 12
    yield "issue", machine.INSTRUCTION, _fold(lambda a, b: (a + 3) ^ 5, 12, "int32") / _cycle() / 26
    yield "division", machine.DIVISION, _fold(lambda a, b: b / a, 6) / _cycle() / 6
    yield "store", machine.STORE, _map(lambda X, i, shift: X[i + shift])
    yield "load", machine.LOAD, _map(lambda X, i, shift: sum(X[i + shift + 256 * n] for n in range(12))) / 12
    yield "shuffle", machine.SHUFFLE, _map(lambda X, i, shift: X[3 * i + shift]) / 3
    yield "gather", machine.GATHERED_LANE, _map(lambda X, i, shift: X[17 * i + shift], 128, 1) / LANES
    yield "forwarding", machine.FORWARDING, _same_bin() - latency
    yield "loop", machine.LOOP_ENTRY, _short_loops()
    chain = _map(lambda X, i, shift: _horner(X[i + shift], 64), unrolled=1)
    yield "window", machine.WINDOW, 64 * (64 * latency / chain - 1)
    small, large = (_map(lambda X, i, shift: X[i + shift] * 3 + 1, 2048, copies) for copies in (16, 256))
    yield "code", machine.DECODED, 4 * 240 / max(large / small - 1, 1e-3)
    yield "launch", machine.LAUNCH, _parallel(1, TARGET.cores)
    yield "task", machine.TASK, _parallel(64, 16) / (64 * 16 / TARGET.cores)
    capacities = TARGET.l2_bytes // 2, TARGET.l3_bytes // 4, TARGET.l3_bytes * 8
    nearer = 0.0
    for level, size in zip(machine.LEVELS, capacities, strict=True):
        byte = _row_sums(size // 4096, 1024, 1024) / 4096
        yield f"bandwidth of {level.name}", level.byte, byte - nearer
        yield f"runs of {level.name}", level.run, _row_sums(size // 1088, 4 * 272 + 16, 256) - 1024 * byte
        nearer = byte if level is not machine.LEVELS[0] else 0
    yield "fresh pages", machine.FRESH_BYTE, _fresh_byte()
    yield "streams", machine.STREAMS, _knee(lambda n: _column_sums(TARGET.l3_bytes // 4096, 4112, n), 1.3)
    yield "ways", machine.WAYS, _knee(lambda n: _column_sums(64, 1024, n), 1.5)


if __name__ == "__main__":
    print("| Probe | The model | This CPU |\n| --- | --- | --- |")
    for name, assumed, measured in probes():
        print(f"| {name} | {assumed:.3g} | {measured:.3g} |", flush=True)
