"""What the programs of `catalog/stages.py` compute, in NumPy and float64."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.harness.job import Array
from benchmarks.references.pipelines import local_laplacian
from benchmarks.workloads import SOFTENING

COURANT, ECHO_GAIN, LEARNING_RATE = 0.5, 0.6, 0.002


def unshaped_laplacian(image: Array, depth: int, levels: int) -> Array:
    """With a border so wide that no level's own edge reaches the image."""
    h, w, _ = image.shape
    cell = 1 << (depth - 1)
    border = [(3 * cell, 3 * cell + -size % cell) for size in (h, w)]
    whole = local_laplacian(np.pad(image, [*border, (0, 0)], "edge"), depth, levels)
    return whole[3 * cell :, 3 * cell :][:h, :w]


def accelerations(position: Array, mass: Array) -> Array:
    gaps = position[:, None, :].astype(np.float64) - position[:, :, None]
    return (gaps * mass / ((gaps**2).sum(0) + SOFTENING) ** 1.5).sum(2)


def triangular_solve(table: Array, b: Array, dtype: str) -> Array:
    return np.linalg.solve(np.tril(table) + np.eye(len(table)), b)


def butterworth(order: int) -> tuple[Array, Array]:
    """The numerator and denominator of a low-pass filter at 0.4 of the band, by the bilinear transform."""
    poles = np.tan(0.2 * np.pi) * np.exp(1j * np.pi * (2 * np.arange(order) + order + 1) / (2 * order))
    b, a = np.poly(-np.ones(order)), np.poly((1 + poles) / (1 - poles)).real
    return (b * a.sum() / b.sum()).astype(np.float32), a.astype(np.float32)


def batched_filter(x: Array, order: int) -> Array:
    b, a = butterworth(order)
    given = np.pad(x.T.astype(np.float64), [(order, 0), (0, 0)])
    y = np.zeros_like(given)
    for t in range(x.shape[1]):
        y[t + order] = b[::-1] @ given[t : t + order + 1] - a[:0:-1] @ y[t : t + order]
    return y[order:].T


def echo(x: Array, delay: int) -> Array:
    y = x.astype(np.float64)
    for t in range(delay, len(y), delay):
        y[t : t + delay] += ECHO_GAIN * y[t - delay : t][: len(y) - t]
    return y


def _adapted(x: Array, wanted: Array, taps: int) -> tuple[Array, Array]:
    weights, errors = np.zeros(taps), np.empty(len(wanted))
    for t, window in enumerate(np.lib.stride_tricks.sliding_window_view(x, taps)):
        errors[t] = wanted[t] - weights @ window
        weights += LEARNING_RATE * errors[t] * window
    return weights, errors


def lms_weights(x: Array, wanted: Array, taps: int) -> Array:
    return _adapted(x, wanted, taps)[0]


def lms_errors(x: Array, wanted: Array, taps: int) -> Array:
    return _adapted(x, wanted, taps)[1]


def _pressures(start: Array, stiffness: Array, steps: int) -> Iterator[Array]:
    p, u, v = start.astype(np.float64), np.zeros(start.shape), np.zeros(start.shape)
    for _ in range(steps):
        u -= COURANT * np.diff(p, axis=1, append=0)
        v -= COURANT * np.diff(p, axis=0, append=0)
        p = p - stiffness * (np.diff(u, axis=1, prepend=0) + np.diff(v, axis=0, prepend=0))
        yield p


def wave(start: Array, stiffness: Array, steps: int) -> Array:
    return next(p for t, p in enumerate(_pressures(start, stiffness, steps)) if t == steps - 1)


def seismogram(start: Array, stiffness: Array, steps: int) -> Array:
    return np.stack([p[len(p) // 2].copy() for p in _pressures(start, stiffness, steps)])
