"""Every workload as a textbook would define it, with no thought for speed.

Each function takes its constant arrays, if any, then sizes that are ints or Dims. `define` picks by workload.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorlang as tl
from benchmarks.formulas import total
from benchmarks.harness.job import Array
from benchmarks.workloads import (
    EPSILON,
    GAUSSIAN,
    HARRIS_K,
    IIR_GAIN,
    LUMA,
    SOFTENING,
    ULP_BOUNDS,
    Workload,
)

Size = Any  # an int or a tl.Dim


class Definition(NamedTuple):
    output: Any  # a Tensor, or a list of several of one shape and type
    inputs: list[tl.Tensor]
    stages: Sequence[tl.Tensor] = ()  # the tensors between them that a hand schedule places


def matmul(m: Size, k: Size, n: Size, dtype: str = "float32") -> Definition:
    A, B = tl.Placeholder((m, k), dtype, name="A"), tl.Placeholder((k, n), dtype, name="B")
    return Definition(_product(A, B), [A, B])


def dense(weights: Array, m: Size) -> Definition:
    A = tl.Placeholder((m, len(weights)), name="A")
    return Definition(_product(A, tl.Constant(weights, name="B")), [A])


def _product(A: tl.Tensor, B: tl.Tensor) -> tl.Tensor:
    k = tl.ReduceAxis(A.shape[1], name="k")
    return tl.Compute((A.shape[0], B.shape[1]), lambda i, j: tl.sum(A[i, k] * B[k, j], axis=k), name="C")


def int8_matmul(m: Size, k: Size, n: Size) -> Definition:
    A, B = tl.Placeholder((m, k), "int8", name="A"), tl.Placeholder((k, n), "int8", name="B")
    r = tl.ReduceAxis(k, name="k")
    C = tl.Compute((m, n), lambda i, j: tl.sum(A[i, r].astype("int32") * B[r, j], r, dtype="int32"), name="C")
    return Definition(C, [A, B])


def matvec(m: Size, n: Size) -> Definition:
    A, v, k = tl.Placeholder((m, n), name="A"), tl.Placeholder((n,), name="v"), tl.ReduceAxis(n, name="k")
    return Definition(tl.Compute((m,), lambda i: tl.sum(A[i, k] * v[k], axis=k), name="y"), [A, v])


def _window() -> list[tl.ReduceAxis]:
    return [tl.ReduceAxis(3, name="dy"), tl.ReduceAxis(3, name="dx")]


def conv(weights: Array, bias: Array, h: Size, w: Size, stride: int = 1) -> Definition:
    *_, channels, filters = weights.shape
    image = tl.Placeholder((h, w, channels), name="image")
    W, b = tl.Constant(weights, name="W"), tl.Constant(bias, name="b")
    padded = tl.pad(image, ((1, 1), (1, 1), (0, 0)))
    dy, dx, c = *_window(), tl.ReduceAxis(channels, name="c")

    def element(y: Any, x: Any, f: Any) -> Any:
        products = padded[stride * y + dy, stride * x + dx, c] * W[dy, dx, c, f]
        return tl.maximum(tl.sum(products, axis=[dy, dx, c]) + b[f], 0)

    return Definition(tl.Compute((h // stride, w // stride, filters), element, name="conv"), [image])


def depthwise(weights: Array, h: Size, w: Size) -> Definition:
    image, W = tl.Placeholder((h, w, weights.shape[2]), name="image"), tl.Constant(weights, name="W")
    padded = tl.pad(image, ((1, 1), (1, 1), (0, 0)))
    dy, dx = _window()
    out = tl.Compute(
        image.shape,
        lambda y, x, c: tl.sum(padded[y + dy, x + dx, c] * W[dy, dx, c], [dy, dx]),
        name="depthwise",
    )
    return Definition(out, [image])


def max_pool(h: Size, w: Size, c: Size) -> Definition:
    image = tl.Placeholder((h, w, c), name="image")
    dy, dx = _window()
    shape = (h - 1) // 2, (w - 1) // 2, c
    out = tl.Compute(shape, lambda y, x, c: tl.max(image[2 * y + dy, 2 * x + dx, c], [dy, dx]), name="pooled")
    return Definition(out, [image])


def blur(h: Size, w: Size) -> Definition:
    image = tl.Placeholder((h, w), "uint16", name="image")
    return _box_blur(image, image)


def padded_blur(h: Size, w: Size) -> Definition:
    image = tl.Placeholder((h, w), "uint16", name="image")
    return _box_blur(tl.pad(image, 1, mode="edge"), image)


def _box_blur(P: tl.Tensor, image: tl.Tensor) -> Definition:
    h, w = P.shape
    X = tl.Compute((h, w - 2), lambda y, x: (P[y, x] + P[y, x + 1] + P[y, x + 2]) // 3, name="across")
    out = tl.Compute((h - 2, w - 2), lambda y, x: (X[y, x] + X[y + 1, x] + X[y + 2, x]) // 3, name="blur")
    return Definition(out, [image], [X])


def harris(h: Size, w: Size) -> Definition:
    image = tl.Placeholder((h, w), name="image")
    inner, innermost = (h - 2, w - 2), (h - 4, w - 4)

    def sobel(difference: Callable[[int], Any]) -> Any:
        return difference(0) + 2 * difference(1) + difference(2)

    gx = tl.Compute(inner, lambda y, x: sobel(lambda n: image[y + n, x + 2] - image[y + n, x]), name="gx")
    gy = tl.Compute(inner, lambda y, x: sobel(lambda n: image[y + 2, x + n] - image[y, x + n]), name="gy")

    def windowed(p: tl.Tensor, q: tl.Tensor, name: str) -> tuple[tl.Tensor, tl.Tensor]:
        product = tl.Compute(inner, lambda y, x: p[y, x] * q[y, x], name=name)
        box = tl.Compute(
            innermost,
            lambda y, x: total(product[y + i, x + j] for i in range(3) for j in range(3)),
            name=f"s{name}",
        )
        return product, box

    (xx, sxx), (yy, syy), (xy, sxy) = windowed(gx, gx, "xx"), windowed(gy, gy, "yy"), windowed(gx, gy, "xy")
    out = tl.Compute(
        innermost,
        lambda y, x: sxx[y, x] * syy[y, x] - sxy[y, x] ** 2 - HARRIS_K * (sxx[y, x] + syy[y, x]) ** 2,
        name="harris",
    )
    return Definition(out, [image], [gx, gy, xx, yy, xy, sxx, syy, sxy])


def unsharp(h: Size, w: Size) -> Definition:
    image = tl.Placeholder((h, w, 3), name="image")
    radius = len(GAUSSIAN) // 2

    def weighted(weights: Sequence[float], read: Callable[[int], Any]) -> Any:
        return total(weight * read(n) for n, weight in enumerate(weights))

    gray = tl.Compute((h, w), lambda y, x: weighted(LUMA, lambda c: image[y, x, c]), name="gray")
    tall = tl.pad(gray, ((radius, radius), (0, 0)), mode="edge")
    down = tl.Compute((h, w), lambda y, x: weighted(GAUSSIAN, lambda n: tall[y + n, x]), name="down")
    wide = tl.pad(down, ((0, 0), (radius, radius)), mode="edge")
    smooth = tl.Compute((h, w), lambda y, x: weighted(GAUSSIAN, lambda n: wide[y, x + n]), name="smooth")
    ratio = tl.Compute((h, w), lambda y, x: (2 * gray[y, x] - smooth[y, x]) / gray[y, x], name="ratio")
    out = tl.Compute(image.shape, lambda y, x, c: image[y, x, c] * ratio[y, x], name="unsharp")
    return Definition(out, [image], [gray, down, smooth, ratio])


def equalize(h: Size, w: Size) -> Definition:
    image = tl.Placeholder((h, w), "uint8", name="image")
    ry, rx = tl.ReduceAxis(h, name="ry"), tl.ReduceAxis(w, name="rx")
    counts = tl.Scatter((256,), image[ry, rx], 1, axis=[ry, rx], dtype="int32", name="counts")
    below = tl.Recurrence((256,), lambda S, v: S[v - 1] + counts[v], name="below")
    table = tl.Compute(
        (256,), lambda v: below[v].astype("int64") * 255 // (h * w), dtype="uint8", name="table"
    )
    return Definition(
        tl.Compute((h, w), lambda y, x: table[image[y, x]], name="equalized"), [image], [counts]
    )


def iir_blur(h: Size, w: Size) -> Definition:
    def sweep(source: tl.Tensor, dy: int, dx: int, name: str) -> tl.Tensor:
        return tl.Recurrence(
            (h, w), lambda S, y, x: (1 - IIR_GAIN) * S[y - dy, x - dx] + IIR_GAIN * source[y, x], name=name
        )

    image = tl.Placeholder((h, w), name="image")
    down = sweep(image, 1, 0, "down")
    up = sweep(down, -1, 0, "up")
    right = sweep(up, 0, 1, "right")
    return Definition(sweep(right, 0, -1, "left"), [image], [down, up, right])


def stencil_3d(d: Size, h: Size, w: Size) -> Definition:
    u = tl.Placeholder((d, h, w), name="u")

    def element(z: Any, y: Any, x: Any) -> Any:
        z, y, x = z + 1, y + 1, x + 1
        around = total(u[z + n, y, x] + u[z, y + n, x] + u[z, y, x + n] for n in (-1, 1))
        return 0.4 * u[z, y, x] + 0.1 * around

    return Definition(tl.Compute((d - 2, h - 2, w - 2), element, name="next"), [u])


def resize(h: Size, w: Size) -> Definition:
    """Bilinear, by 3/2, with pixels at their centres."""
    image = tl.Placeholder((3, h, w), name="image")

    def between(index: Any, size: Size, read: Callable[[Any], Any]) -> Any:
        source = tl.maximum((index.astype("float32") + 0.5) * (2 / 3) - 0.5, 0)
        low = source.astype("int32")
        near, far = (read(tl.clip(low + step, 0, size - 1)) for step in (0, 1))
        return near + (far - near) * (source - low.astype("float32"))

    wide = tl.Compute(
        (3, h, w * 3 // 2), lambda c, y, x: between(x, w, lambda n: image[c, y, n]), name="wide"
    )
    shape = 3, h * 3 // 2, w * 3 // 2
    out = tl.Compute(shape, lambda c, y, x: between(y, h, lambda n: wide[c, n, x]), name="resized")
    return Definition(out, [image])


def _softmax(X: tl.Tensor) -> tl.Tensor:
    rows, k = X.shape[:-1], tl.ReduceAxis(X.shape[-1], name="k")
    top = tl.Compute(rows, lambda *i: tl.max(X[*i, k], axis=k), name="top")
    powers = tl.Compute(X.shape, lambda *i: tl.exp(X[i] - top[i[:-1]]), name="powers")
    sums = tl.Compute(rows, lambda *i: tl.sum(powers[*i, k], axis=k), name="sums")
    return tl.Compute(X.shape, lambda *i: powers[i] / sums[i[:-1]], name="softmax")


def softmax(m: Size, n: Size) -> Definition:
    X = tl.Placeholder((m, n), name="X")
    return Definition(_softmax(X), [X])


def attention(heads: Size, n: Size, d: Size) -> Definition:
    Q, K, V = (tl.Placeholder((heads, n, d), name=name) for name in "QKV")
    c, t = tl.ReduceAxis(d, name="c"), tl.ReduceAxis(n, name="t")
    scores = tl.Compute(
        (heads, n, n), lambda h, i, j: tl.sum(Q[h, i, c] * K[h, j, c], c) / tl.sqrt(d), name="scores"
    )
    P = _softmax(scores)
    out = tl.Compute(Q.shape, lambda h, i, j: tl.sum(P[h, i, t] * V[h, t, j], axis=t), name="attention")
    return Definition(out, [Q, K, V])


def layer_norm(m: Size, n: Size) -> Definition:
    X, k = tl.Placeholder((m, n), name="X"), tl.ReduceAxis(n, name="k")
    gain, bias = tl.Placeholder((n,), name="gain"), tl.Placeholder((n,), name="bias")
    mean = tl.Compute((m,), lambda i: tl.sum(X[i, k], axis=k) / n, name="mean")
    variance = tl.Compute((m,), lambda i: tl.sum((X[i, k] - mean[i]) ** 2, axis=k) / n, name="variance")
    out = tl.Compute(
        (m, n),
        lambda i, j: (X[i, j] - mean[i]) / tl.sqrt(variance[i] + EPSILON) * gain[j] + bias[j],
        name="norm",
    )
    return Definition(out, [X, gain, bias])


def rms_norm(m: Size, n: Size) -> Definition:
    X, gain, k = (
        tl.Placeholder((m, n), name="X"),
        tl.Placeholder((n,), name="gain"),
        tl.ReduceAxis(n, name="k"),
    )
    rms = tl.Compute((m,), lambda i: tl.sqrt(tl.sum(X[i, k] ** 2, axis=k) / n + EPSILON), name="rms")
    return Definition(tl.Compute((m, n), lambda i, j: X[i, j] / rms[i] * gain[j], name="norm"), [X, gain])


def distances(m: Size, n: Size, d: Size) -> Definition:
    A, B, k = tl.Placeholder((m, d), name="A"), tl.Placeholder((n, d), name="B"), tl.ReduceAxis(d, name="k")
    out = tl.Compute((m, n), lambda i, j: tl.sqrt(tl.sum((A[i, k] - B[j, k]) ** 2, axis=k)), name="distances")
    return Definition(out, [A, B])


def n_body(n: Size) -> Definition:
    P, mass, j = (
        tl.Placeholder((3, n), name="position"),
        tl.Placeholder((n,), name="mass"),
        tl.ReduceAxis(n, name="j"),
    )

    def potential(i: Any) -> Any:
        return tl.sum(
            mass[j] / tl.sqrt(total((P[c, i] - P[c, j]) ** 2 for c in range(3)) + SOFTENING), axis=j
        )

    return Definition(tl.Compute((n,), potential, name="potential"), [P, mass])


def _elementwise(function: Callable[..., Any], names: str, n: Size) -> Definition:
    inputs: list[tl.Tensor] = [tl.Placeholder((n,), name=name) for name in names]
    return Definition(tl.Compute((n,), lambda i: function(*(X[i] for X in inputs)), name="y"), inputs)


def add(n: Size) -> Definition:
    return _elementwise(lambda a, b: a + b, "ab", n)


def chain(n: Size) -> Definition:
    return _elementwise(lambda a, b, c, d: a * b + c * d - tl.sqrt(tl.abs(a)), "abcd", n)


def transpose(m: Size, n: Size) -> Definition:
    X = tl.Placeholder((m, n), name="X")
    return Definition(tl.Compute((n, m), lambda i, j: X[j, i], name="transposed"), [X])


def row_sums(m: Size, n: Size) -> Definition:
    X, k = tl.Placeholder((m, n), name="X"), tl.ReduceAxis(n, name="k")
    return Definition(tl.Compute((m,), lambda i: tl.sum(X[i, k], axis=k), name="sums"), [X])


def column_sums(m: Size, n: Size) -> Definition:
    X, k = tl.Placeholder((m, n), name="X"), tl.ReduceAxis(m, name="k")
    return Definition(tl.Compute((n,), lambda j: tl.sum(X[k, j], axis=k), name="sums"), [X])


def define(workload: Workload, arrays: Sequence[Array], symbolic: bool = False) -> Definition:
    """`arrays` has one for each operand. Those that are constants go into the definition."""
    constants = [array for array, operand in zip(arrays, workload.operands, strict=True) if operand.constant]
    dims = workload.sizes if symbolic else workload.dims
    sizes = workload.sizes | {name: tl.Dim(name) for name in dims}
    if workload.op in ULP_BOUNDS:
        return _elementwise(getattr(tl, workload.op), "x", **sizes)
    function = getattr(importlib.import_module(workload.module), workload.op)
    definition: Definition = function(*constants, **sizes, **workload.options)
    return definition
