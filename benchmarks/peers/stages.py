"""SciPy's calls and Numba's loops for the programs of `catalog/stages.py`.

Each has the name of its definition, and the form of those in `numpy_calls` or `numba_loops`.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from numba import float32, njit, prange
from scipy import linalg, signal

from benchmarks.harness.job import Array, Call, Job
from benchmarks.peers.numba_loops import compiled
from benchmarks.references.stages import COURANT, ECHO_GAIN, LEARNING_RATE, butterworth
from benchmarks.workloads import SOFTENING

_inlined = njit(fastmath=True, error_model="numpy", inline="always")


def with_scipy(job: Job) -> Call | None:
    if job.workload.op == "triangular_solve":
        table, b = job.inputs  # LAPACK gets the order that it likes, so that it copies only `b`
        matrix, b = (
            np.asfortranarray(np.tril(table) + np.eye(len(table), dtype=table.dtype)),
            np.asfortranarray(b),
        )
        return Call(lambda: linalg.solve_triangular(matrix, b, lower=True, check_finite=False), np.asarray)
    if job.workload.op == "batched_filter":
        return Call(
            functools.partial(signal.lfilter, *butterworth(**job.workload.options), *job.inputs), np.asarray
        )
    return None


def accelerations(out: Array, position: Array, mass: Array) -> None:
    xs, ys, zs = position[0], position[1], position[2]
    for i in prange(len(mass)):
        ax = ay = az = float32(0)
        for j in range(len(mass)):
            dx, dy, dz = xs[j] - xs[i], ys[j] - ys[i], zs[j] - zs[i]
            squared = dx * dx + dy * dy + dz * dz + float32(SOFTENING)
            pull = mass[j] / (squared * math.sqrt(squared))
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        out[0, i], out[1, i], out[2, i] = ax, ay, az


def echo(out: Array, x: Array, delay: int) -> None:
    out[:delay] = x[:delay]
    for first in range(delay, len(x), delay):
        given, before, now = x[first : first + delay], out[first - delay : first], out[first : first + delay]
        for t in range(now.size):
            now[t] = given[t] + float32(ECHO_GAIN) * before[t]


@_inlined
def _adapt(weights: Array, window: Array, wanted: float) -> float:
    guess = float32(0)
    for k in range(weights.size):
        guess += weights[k] * window[k]
    step = float32(LEARNING_RATE) * (wanted - guess)
    for k in range(weights.size):
        weights[k] += step * window[k]
    return wanted - guess


def lms_weights(out: Array, x: Array, wanted: Array, taps: int) -> None:
    weights = np.zeros(taps, np.float32)
    for t in range(wanted.size):
        _adapt(weights, x[t:], wanted[t])
    out[:] = weights


def lms_errors(out: Array, x: Array, wanted: Array, taps: int) -> None:
    weights = np.zeros(taps, np.float32)
    for t in range(wanted.size):
        out[t] = _adapt(weights, x[t:], wanted[t])


@_inlined
def _fields(start: Array) -> tuple[Array, Array, Array]:
    """Each has a row and a column of zeros, where it is read past the edge."""
    h, w = start.shape
    p = np.zeros((h + 1, w + 1), np.float32)
    for y in range(h):
        row, given = p[y], start[y]
        for x in range(w):
            row[x] = given[x]
    return p, np.zeros_like(p), np.zeros_like(p)


@_inlined
def _accelerate(p: Array, u: Array, v: Array, y: int) -> None:
    here, right, below, across, down = p[y], p[y, 1:], p[y + 1], u[y + 1, 1:], v[y + 1, 1:]
    for x in range(right.size):
        across[x] -= float32(COURANT) * (right[x] - here[x])
        down[x] -= float32(COURANT) * (below[x] - here[x])


@_inlined
def _compress(p: Array, u: Array, v: Array, stiffness: Array, y: int) -> None:
    here, left, right, above, below = p[y], u[y + 1], u[y + 1, 1:], v[y, 1:], v[y + 1, 1:]
    for x in range(right.size):
        here[x] -= stiffness[x] * (right[x] - left[x] + below[x] - above[x])


def wave(out: Array, start: Array, stiffness: Array, steps: int) -> None:
    p, u, v = _fields(start)
    for _ in range(steps):
        for y in prange(len(start)):
            _accelerate(p, u, v, y)
        for y in prange(len(start)):
            _compress(p, u, v, stiffness[y], y)
    for y in range(len(out)):
        row, result = p[y], out[y]
        for x in range(result.size):
            result[x] = row[x]


def seismogram(out: Array, start: Array, stiffness: Array, steps: int) -> None:
    p, u, v = _fields(start)
    for t in range(steps):
        for y in prange(len(start)):
            _accelerate(p, u, v, y)
        for y in prange(len(start)):
            _compress(p, u, v, stiffness[y], y)
        out[t] = p[len(start) // 2, :-1]


def serial(job: Job) -> Call | None:
    return compiled(globals().get(job.workload.op), job, parallel=False)


def threaded(job: Job) -> Call | None:
    return compiled(globals().get(job.workload.op), job, parallel=True)
