"""What both spellings of a pair give. The spelling matters only where it changes the result's shape."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.harness.job import Array


def transposed_conv(x: Array, weights: Array, spelling: str) -> Array:
    h, w, _ = x.shape
    out = np.zeros((2 * h + 2, 2 * w + 2, weights.shape[-1]))
    for dy, dx in np.ndindex(4, 4):
        out[dy : dy + 2 * h : 2, dx : dx + 2 * w : 2] += np.float64(x) @ weights[dy, dx]
    return out


def row_range(x: Array, spelling: str) -> Array:
    return np.ptp(x, axis=1)


def mean_square_gap(x: Array, spelling: str) -> Array:
    return np.float64(x).var(axis=1)


def triangular_product(lower: Array, b: Array, spelling: str) -> Array:
    return np.tril(lower) @ np.float64(b)


def few_rows(a: Array, b: Array, spelling: str) -> Array:
    return a @ np.float64(b)


def softmax_attention(q: Array, k: Array, v: Array, spelling: str) -> Array:
    powers = np.exp(np.float64(q) @ k.mT / q.shape[-1] ** 0.5)
    return powers / powers.sum(axis=-1, keepdims=True) @ v


def matrix_chain(a: Array, b: Array, c: Array, spelling: str) -> Array:
    return a @ (b @ np.float64(c))


def product_by_transpose(a: Array, b: Array, spelling: str) -> Array:
    return np.float64(a) @ b.T


def window_sum(x: Array, spelling: str) -> Array:
    return sliding_window_view(np.float64(x), (3, 3)).sum(axis=(2, 3))


def five_points(x: Array, mode: str) -> Array:
    p = np.pad(np.float64(x), 1, mode)
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * p[1:-1, 1:-1]


def edge_border(x: Array, spelling: str) -> Array:
    return five_points(x, "edge")


def zero_border(x: Array, spelling: str) -> Array:
    return five_points(x, "constant")


def periodic_border(x: Array, spelling: str) -> Array:
    return five_points(x, "wrap")


def rgb_rows(x: Array, spelling: str) -> Array:
    means = (np.int32(x[:, :-1]) + x[:, 1:] + 1) // 2
    return means if spelling == "channels" else means.reshape(len(x), -1)


def unit_axes(x: Array, spelling: str) -> Array:
    return np.hypot(np.float64(x), 1)


def pooling(x: Array, spelling: str) -> Array:
    return np.float64(x).reshape(len(x) // 2, 2, -1, 2).sum(axis=(1, 3))


def column_totals(x: Array, spelling: str) -> Array:
    return np.float64(x).sum(axis=0)


def grand_total(x: Array, spelling: str) -> Array:
    return (np.float64(x) ** 2).sum().reshape(1)


def summed_area(x: Array, spelling: str) -> Array:
    return x.cumsum(axis=0).cumsum(axis=1)


def polynomial(x: Array, coefficients: Array, spelling: str) -> Array:
    return np.polyval(np.float64(coefficients), np.float64(x))


def patches_conv(x: Array, weights: Array, spelling: str) -> Array:
    return np.tensordot(sliding_window_view(np.float64(x), (3, 3), (0, 1)), weights, [(3, 4, 2), (0, 1, 2)])
