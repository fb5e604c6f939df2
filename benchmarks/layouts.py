"""Our side of the layouts suite. Sizes are Dims, with hints."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tensorlang as tl
from benchmarks.harness.job import Array, Call, Job
from benchmarks.references.layouts import MOST_STEPS, TIME_STEP


def _like(array: Array, *dims: str) -> tl.Tensor:
    return tl.Placeholder((*dims, *array.shape[len(dims) :]), array.dtype)


def _built(outputs: Any, inputs: dict[tl.Tensor, Array]) -> Callable[..., Any]:
    axes = (pair for tensor, array in inputs.items() for pair in zip(tensor.shape, array.shape, strict=True))
    return tl.build(outputs, list(inputs), sizes={str(dim): n for dim, n in axes if not isinstance(dim, int)})


def _cropped(array: Array) -> Array:
    h, w, *channels = array.shape
    crop = np.zeros((h + 40, w + 100, *channels), array.dtype)[17 : h + 17, 33 : w + 33]
    crop[...] = array
    return crop


def _filter(job: Job, view: str) -> Call:
    (image,), out = job.inputs, job.out
    A = _like(image, "H", "W")
    if job.workload.op == "blur":
        E = tl.extend(A)
        rows = tl.Func(lambda y, x: E[y, x - 1] + E[y, x] + E[y, x + 1])
        B = tl.Compute(A.shape, lambda y, x: (rows[y - 1, x] + rows[y, x] + rows[y + 1, x]) * (1 / 9))
    else:
        B = tl.Compute(A.shape, lambda *i: tl.minimum(A[i].astype("int32") * 3 // 2, 255), dtype="uint8")
    kernel = _built(B, {A: image})
    if view == "fortran":
        image, out = np.asfortranarray(image), np.asfortranarray(out)
    elif view:
        image, out = _cropped(image), _cropped(out) if view == "crops" else out
    return Call(lambda: kernel(image, out=out), np.asarray)


def blur(job: Job) -> Call:
    return _filter(job, str(job.workload.options["view"]))


brighten = blur


def contiguous(job: Job) -> Call:
    return _filter(job, "")


def transposed(job: Job) -> Call:
    matrix, vector = job.inputs[0].T, job.inputs[1]
    W, v = _like(matrix, "M", "K"), _like(vector, "K")
    kernel = _built(W @ v, {W: matrix, v: vector})
    return Call(lambda: kernel(matrix, vector), np.asarray)


def windows(job: Job) -> Call:
    view = sliding_window_view(job.inputs[0], 200)
    X = _like(view, "N", "K")
    kernel = _built(X.max(axis=1), {X: view})
    return Call(lambda: kernel(view), np.asarray)


def jitted(job: Job) -> Call:
    if job.workload.op == "windows":
        peak, view = tl.jit(lambda x: x.max(axis=1)), sliding_window_view(job.inputs[0], 200)
        return Call(lambda: peak(view), np.asarray)
    product, (matrix, vector) = tl.jit(lambda a, b: a @ b), job.inputs
    return Call(lambda: product(matrix.T, vector), np.asarray)


def two_fields(job: Job) -> Call:
    u, w = job.inputs
    U, W = _like(u, "H", "W"), _like(w, "H", "W")
    kernel = _built([U + TIME_STEP * W, W - TIME_STEP * U], {U: u, W: w})
    return Call(lambda: kernel(u, w, out=(u, w)), np.stack)


def mandelbrot(job: Job) -> Call:
    re, im = map(np.sort, job.inputs)
    RE, IM = _like(re, "W"), _like(im, "H")

    def steps(row: Any, column: Any) -> Any:
        def step(state: Any) -> Any:
            x, y, count = state
            return x * x - y * y + RE[column], (x + x) * y + IM[row], count + 1

        return tl.while_loop(
            lambda s: (s[0] * s[0] + s[1] * s[1] <= 4) & (s[2] < MOST_STEPS), step, (0.0, 0.0, 0)
        )[2]

    kernel = _built(tl.Compute(("H", "W"), steps, dtype="int32"), {RE: re, IM: im})
    return Call(lambda: kernel(re, im, job.out))


def sources(job: Job) -> Call:
    field, at, amounts = job.inputs
    F, AT, AMOUNTS, p = _like(field, "H", "W"), _like(at, "P"), _like(amounts, "P"), tl.ReduceAxis("P")
    y, x = AT[p, 0], AT[p, 1]
    inside = (y >= 0) & (y < F.shape[0]) & (x >= 0) & (x < F.shape[1])
    added = tl.Scatter(F.shape, (y, x), AMOUNTS[p], p, initial=F, where=inside)
    kernel = _built(added, {F: field, AT: at, AMOUNTS: amounts})
    return Call(lambda: kernel(field, at, amounts, field), np.asarray)


def nearest(job: Job) -> Call:
    queries, points = job.inputs
    Q, P, d = _like(queries, "M"), _like(points, "N"), tl.ReduceAxis(points.shape[1])
    distances = tl.Compute(("M", "N"), lambda i, j: tl.sum((Q[i, d] - P[j, d]) ** 2, d))
    kernel = _built(tl.ops.topk(distances, job.workload.options["k"], largest=False), {Q: queries, P: points})
    return Call(lambda: kernel(queries, points), lambda found: found[0])


def largest(job: Job) -> Call:
    return Call(lambda: tl.ops.topk(job.inputs[0], job.workload.options["k"]), lambda found: found[0])


def ours(job: Job) -> Call:
    return globals()[job.workload.op](job)
