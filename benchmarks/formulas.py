"""Each operation as whole-array code. On float64 it gives the expected result; JAX compiles the same text.

Those at the top need only slices and operators, so PyTorch runs them too.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.workloads import EPSILON, GAUSSIAN, HARRIS_K, LUMA, SOFTENING

Array = Any  # of NumPy, JAX or PyTorch


def taps(x: Array, axis: int, count: int = 3, stride: int = 1) -> list[Array]:
    """What each tap of a filter sees as it slides along an axis."""
    positions = x.shape[axis] - count + 1
    return [x[(slice(None),) * axis + (slice(tap, tap + positions, stride),)] for tap in range(count)]


def windows(x: Array, stride: int = 1) -> Iterator[Array]:
    """The nine taps of a 3×3 filter, row by row."""
    return (tap for row in taps(x, 0, stride=stride) for tap in taps(row, 1, stride=stride))


def total(terms: Any) -> Array:
    return functools.reduce(operator.add, terms)


def blur(image: Array) -> Array:
    return total(taps(total(taps(image, 1)) // 3, 0)) // 3


def harris(image: Array) -> Array:
    def sobel(axis: int) -> Array:
        before, _, after = taps(image, axis)
        first, middle, last = taps(after - before, 1 - axis)
        return first + 2 * middle + last

    gy, gx = sobel(0), sobel(1)
    xx, yy, xy = (total(taps(total(taps(product, 0)), 1)) for product in (gx * gx, gy * gy, gx * gy))
    trace = xx + yy
    return xx * yy - xy * xy - HARRIS_K * trace * trace


def stencil_3d(u: Array) -> Array:
    c = slice(1, -1)
    around = u[:-2, c, c] + u[2:, c, c] + u[c, :-2, c] + u[c, 2:, c] + u[c, c, :-2] + u[c, c, 2:]
    return 0.4 * u[c, c, c] + 0.1 * around


def n_body(position: Array, mass: Array) -> Array:
    return (mass / (total((p[:, None] - p) ** 2 for p in position) + SOFTENING) ** 0.5).sum(1)


def formulas(xp: Any, erf: Callable[[Array], Array]) -> dict[str, Callable[..., Array]]:
    """By operation, where `xp` is `numpy` or `jax.numpy`."""

    def bordered(x: Array) -> Array:
        return xp.pad(x, ((1, 1), (1, 1), (0, 0)))

    def conv(x: Array, weights: Array, bias: Array, stride: int) -> Array:
        patches = xp.concatenate(list(windows(bordered(x), stride)), axis=2)
        product = patches.reshape(-1, patches.shape[2]) @ weights.reshape(-1, bias.size)
        return xp.maximum(product + bias, 0).reshape(*patches.shape[:2], -1)

    def softmax(x: Array) -> Array:
        powers = xp.exp(x - x.max(axis=-1, keepdims=True))
        return powers / powers.sum(axis=-1, keepdims=True)

    def rms_norm(x: Array, gain: Array) -> Array:
        return x * (xp.square(x).mean(axis=1, keepdims=True) + EPSILON) ** -0.5 * gain

    def unsharp(image: Array) -> Array:
        gray = image @ xp.asarray(LUMA)
        smooth = xp.pad(gray, len(GAUSSIAN) // 2, mode="edge")
        for axis in (0, 1):
            smooth = total(map(operator.mul, GAUSSIAN, taps(smooth, axis, len(GAUSSIAN))))
        return image * ((2 * gray - smooth) / gray)[..., None]

    def distances(a: Array, b: Array) -> Array:
        return xp.sqrt(xp.maximum((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * (a @ b.T), 0))

    def resize(image: Array) -> Array:
        for axis in (2, 1):
            size = image.shape[axis]
            source = xp.maximum((xp.arange(size * 3 // 2) + 0.5) * (2 / 3) - 0.5, 0)
            low = source.astype("int32")
            near, far = (xp.take(image, xp.minimum(low + step, size - 1), axis) for step in (0, 1))
            image = near + (far - near) * (source - low).reshape((-1, 1)[: 3 - axis])
        return image

    return {
        **{op: getattr(xp, op) for op in ("add", "exp", "tanh", "log", "sin", "transpose")},
        **{f.__name__: f for f in (blur, harris, stencil_3d, n_body)},
        **{f.__name__: f for f in (conv, softmax, rms_norm, unsharp, distances, resize)},
        **dict.fromkeys(("dense", "matvec"), xp.matmul),
        "matmul": lambda a, b, dtype: a @ b,
        "int8_matmul": lambda a, b: a.astype(float) @ b.astype(float),
        "padded_blur": lambda image: blur(xp.pad(image, 1, mode="edge")),
        "equalize": lambda image: (xp.cumsum(xp.bincount(image.ravel())) * 255 // image.size)[image],
        "layer_norm": lambda x, gain, bias: rms_norm(x - x.mean(axis=1, keepdims=True), gain) + bias,
        "gelu": lambda x: x / 2 * (1 + erf(x / 2**0.5)),
        "sigmoid": lambda x: 1 / (1 + xp.exp(-x)),
        "chain": lambda a, b, c, d: a * b + c * d - xp.sqrt(abs(a)),
        "row_sums": lambda x: x.sum(axis=1),
        "column_sums": lambda x: x.sum(axis=0),
        "attention": lambda q, k, v: softmax(q @ k.swapaxes(1, 2) / q.shape[2] ** 0.5) @ v,
        "depthwise": lambda x, weights: total(
            map(operator.mul, windows(bordered(x)), weights.reshape(9, -1))
        ),
        "max_pool": lambda x: functools.reduce(xp.maximum, windows(x, stride=2)),
    }
