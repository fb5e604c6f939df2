"""What the rows of the layouts suite must give, in NumPy."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.harness.job import Array, Call, Job

MOST_STEPS = 256  # of the Mandelbrot iteration
TIME_STEP = 0.01


def blur(image: Array, view: str) -> Array:
    return sliding_window_view(np.pad(image, 1, "edge"), (3, 3)).mean(axis=(2, 3))


def brighten(image: Array, view: str) -> Array:
    return np.minimum(image.astype("int32") * 3 // 2, 255)


def transposed(matrix: Array, vector: Array) -> Array:
    return matrix.T @ vector


def windows(signal: Array) -> Array:
    return sliding_window_view(signal, 200).max(axis=1)


def two_fields(u: Array, w: Array) -> Array:
    return np.stack([u + TIME_STEP * w, w - TIME_STEP * u])


def mandelbrot(re: Array, im: Array) -> Array:
    """The axes are drawn at random, and every contender sorts them first, so that they make a picture."""
    re, im = np.sort(re), np.sort(im)[:, None]
    (x, y), count = np.zeros((2, im.size, re.size), re.dtype), np.zeros((im.size, re.size), "int32")
    for _ in range(MOST_STEPS):
        inside = x * x + y * y <= 4
        x, y = np.where(inside, x * x - y * y + re, x), np.where(inside, (x + x) * y + im, y)
        count += inside
    return count


def sources(field: Array, at: Array, amounts: Array) -> Array:
    result, inside = field.copy(), ((at >= 0) & (at < field.shape)).all(axis=1)
    np.add.at(result, tuple(at[inside].T), amounts[inside])
    return result


def nearest(queries: Array, points: Array, k: int) -> Array:
    return np.stack([np.sort(((points - query) ** 2).sum(axis=1))[:k] for query in queries])


def largest(scores: Array, k: int) -> Array:
    return np.sort(scores)[:, : -k - 1 : -1]


def with_numpy(job: Job) -> Call:
    function = globals()[job.workload.op]
    return Call(lambda: function(*job.inputs), np.asarray)
