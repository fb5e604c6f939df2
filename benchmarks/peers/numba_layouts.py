"""The layouts suite as Numba's users write it."""

from __future__ import annotations

import numba
import numpy as np
from numba import prange

from benchmarks.harness.job import Call, Job
from benchmarks.references.layouts import MOST_STEPS, TIME_STEP


def two_fields(u, w):
    step = np.float32(TIME_STEP)
    for y in prange(u.shape[0]):
        for x in range(u.shape[1]):
            u[y, x], w[y, x] = u[y, x] + step * w[y, x], w[y, x] - step * u[y, x]
    return u, w


def mandelbrot(re, im, out):
    for turn in prange(im.size):
        row = turn * 7 % im.size  # each thread gets one block of turns, so this spreads the slow rows
        for column in range(re.size):
            x = y = re[0] - re[0]
            count = 0
            while x * x + y * y <= 4 and count < MOST_STEPS:
                x, y = x * x - y * y + re[column], (x + x) * y + im[row]
                count += 1
            out[row, column] = count
    return out


def sources(field, at, amounts):
    for p in range(len(amounts)):
        y, x = at[p, 0], at[p, 1]
        if 0 <= y < field.shape[0] and 0 <= x < field.shape[1]:
            field[y, x] += amounts[p]
    return field


@numba.njit(inline="always")
def _insert(best, places, value, place):
    n = len(best) - 1
    while n > 0 and best[n - 1] > value:
        best[n], places[n] = best[n - 1], places[n - 1]
        n -= 1
    best[n], places[n] = value, place


def nearest_in(depth):
    """Numba is fastest with a small depth as a constant, and a larger one as a loop that it vectorizes."""
    is_small = depth < 8

    def nearest(queries, points, k):
        values, indices = np.full((len(queries), k), np.float32(3e38)), np.empty((len(queries), k), np.int64)
        for i in prange(len(queries)):
            best, places, worst = values[i], indices[i], np.float32(3e38)
            for j in range(len(points)):
                distance = np.float32(0)
                for d in range(depth if is_small else points.shape[1]):
                    gap = queries[i, d] - points[j, d]
                    distance += gap * gap
                if distance < worst:
                    _insert(best, places, distance, j)
                    worst = best[k - 1]
        return values, indices

    return nearest


def largest(scores, k):
    values, indices = np.full((len(scores), k), np.float32(3e38)), np.empty((len(scores), k), np.int64)
    for i in prange(len(scores)):
        best, places, worst = values[i], indices[i], np.float32(-3e38)
        for j in range(scores.shape[1]):
            if scores[i, j] > worst:
                _insert(best, places, -scores[i, j], j)
                worst = -best[k - 1]
    return -values, indices


def _prepare(job: Job, parallel: bool) -> Call:
    op, given = job.workload.op, [*job.inputs, *job.workload.options.values()]
    function = nearest_in(given[0].shape[1]) if op == "nearest" else globals()[op]
    # Near the edge of the Mandelbrot set, one rounding more or less changes the count.
    compiled = numba.njit(function, parallel=parallel, fastmath=op != "mandelbrot")
    given = [*map(np.sort, given), job.out] if op == "mandelbrot" else given
    return Call(lambda: compiled(*given), (lambda found: found[0]) if job.workload.options else np.asarray)


def serial(job: Job) -> Call:
    return _prepare(job, parallel=False)


def threaded(job: Job) -> Call:
    return _prepare(job, parallel=True)
