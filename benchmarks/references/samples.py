"""The samples, as plainly as NumPy says them."""

from __future__ import annotations

import itertools

import numpy as np

from benchmarks.harness.job import Array
from benchmarks.references.spellings import five_points
from benchmarks.workloads import SOFTENING


def gravity(position: Array, mass: Array) -> Array:
    gaps = np.float64(position) - position[:, None]
    return np.einsum("ij,ijc->ic", mass * ((gaps**2).sum(axis=2) + SOFTENING) ** -1.5, gaps)


gravity_by_power = gravity


def fir(x: Array, weights: Array) -> Array:
    return np.correlate(np.float64(x), weights)


def channel_gains(x: Array, gain: Array) -> Array:
    return np.float64(x) * gain


def rgb_stencil(x: Array) -> Array:
    p = np.pad(np.int32(x), [(1, 1), (1, 1), (0, 0)], "edge")
    return (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) // 4


def einsum_chain(a: Array, b: Array, v: Array) -> Array:
    return a @ (b @ np.float64(v))


def einsum_bilinear(x: Array, y: Array, m: Array) -> Array:
    return (np.float64(x) @ m * y).sum(axis=1)


def block_reader(x: Array, block: int) -> Array:
    sums, j = np.float64(x).cumsum(axis=1), np.arange(x.shape[2])
    return (sums - sums[:, None, np.minimum(j, block - 1), j]).reshape(-1, j.size)


def heat(u: Array) -> Array:
    p, inner = np.pad(np.float64(u), 1), (slice(1, -1),) * 3
    return 0.4 * p[inner] + 0.1 * sum(np.roll(p, step, axis)[inner] for step in (1, -1) for axis in range(3))


def sparse_rows(offsets: Array, columns: Array, values: Array, v: Array) -> Array:
    rows = np.arange(v.size).repeat(np.diff(offsets))
    return np.bincount(rows, np.float64(values) * v[columns], v.size)


def wave(u: Array, v: Array) -> Array:
    speed = v + 0.1 * five_points(u, "constant")
    return np.stack([u + 0.1 * speed, speed])


def delay_and_sum(x: Array, delays: Array, longest: int, guarded: bool) -> Array:
    padded, length = np.pad(np.float64(x), [(0, 0), (0, longest)]), x.shape[1] - (0 if guarded else longest)
    return np.array([sum(padded[m, d : d + length] for m, d in enumerate(beam)) for beam in delays])


def running_minimum(x: Array) -> Array:
    ramp = 0.125 * np.arange(x.size)
    return np.minimum.accumulate(x - ramp) + ramp


def time_warp(a: Array, b: Array) -> Array:
    table = [[0.0] * (b.size + 1) for _ in range(a.size + 1)]
    for (i, p), (j, q) in itertools.product(enumerate(a.tolist()), enumerate(b.tolist())):
        table[i + 1][j + 1] = abs(p - q) + min(table[i][j], table[i][j + 1], table[i + 1][j])
    return np.array(table)[1:, 1:]


def any_above(x: Array, level: float) -> Array:
    return (x > level).any(axis=1)


def first_above(x: Array, level: float) -> Array:
    return (x > level).argmax(axis=1)


def float_remainder(x: Array) -> Array:
    return x % 6.25


def row_argmax(x: Array) -> Array:
    return x.argmax(axis=1)


def autocorrelation(x: Array, lags: int) -> Array:
    return np.correlate(np.pad(np.float64(x), (0, lags - 1)), x)
