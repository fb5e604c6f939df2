"""Fourier transforms, each as a product with a table of waves. That suits frames, and not long signals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, cast, require
from tensorlang.onnx.reader import element_type
from tensorlang.ops.imported import unfold
from tensorlang.ops.sizes import Size, as_axis, size


def _transform(c: Context, x: GraphValue, length: Size, is_inverse: int, is_half: int) -> Any:
    """Of (..., samples, 1 or 2) along its samples, which are cut to the length or padded with zeros."""
    half = size(length // 2 + 1)
    taken = c.sizes.least(x.shape[-2], half if is_half and is_inverse else length)
    count, parts = half if is_half and not is_inverse else length, x.shape[-1]
    c.sizes.require_at_most(parts, 2, "the last size is {}, but a number has one part or two.", parts)
    given, wanted = c.graph.arange(taken)[:, None, None, None], c.graph.arange(count)[:, None]
    quarters = c.graph.arange(parts)[:, None, None] - c.graph.arange(1 if is_half and is_inverse else 2)
    turns = ((given * wanted % length) / cast(c.size(length), np.float64)) * (1 if is_inverse else -1)
    waves = ops.cos(2 * math.pi * (turns + quarters / 4))
    if is_inverse:  # each bin of half a spectrum stands for its mirror image too
        waves = waves * (ops.where((given == 0) | (2 * given == length), 1, 2) if is_half else 1) / length
    return cast(ops.einsum("...sp,spfq->...fq", cast(x[..., :taken, :], np.float64), waves), x.dtype)


def _dft(
    c: Context, x: GraphValue, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> Any:
    chosen = as_axis((1 if c.opset < 20 else -2) if axis is None else c.number(axis), x.ndim, "it")
    order = list(range(x.ndim))
    order[chosen], order[-2] = order[-2], order[chosen]
    usual = size(2 * (x.shape[chosen] - 1)) if inverse and onesided else x.shape[chosen]
    count = usual if length is None else c.number(length)
    return _transform(c, x.transpose(order), count, inverse, onesided).transpose(order)


def _stft(
    c: Context,
    x: GraphValue,
    step: GraphValue,
    window: GraphValue | None = None,
    length: Any = None,
    *,
    onesided: int = 1,
) -> Any:
    require(window is not None or length is not None, "a transform with neither a window nor a frame length")
    count = window.shape[0] if window is not None and length is None else c.number(length)
    signal = (x if x.ndim == 3 else x[..., None]).transpose(0, 2, 1)
    frames = unfold(signal, [count], [c.number(step)], [1]).transpose(0, 2, 3, 1)
    frames = frames if window is None else frames * c.sizes.resized(window, {0: count})[:, None]
    return _transform(c, frames, count, 0, onesided)


def _mel_weights(c: Context, *given: GraphValue, output_datatype: int = 1) -> Any:
    """Triangles whose corners are evenly spaced in mels, and rounded down to whole bins."""
    bands, length, rate, lowest, highest = map(c.number, given)
    low, high = (math.log1p(each / 700) for each in (lowest, highest))
    corners = (length + 1) * 700 * np.expm1(np.linspace(low, high, bands + 2, endpoint=False)) // rate
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(length // 2 + 1)[:, None]
    rising, falling = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    weights = np.where(bins == peak, 1, np.maximum(np.where(bins < peak, rising, falling), 0))
    return c.constant(weights, element_type(output_datatype))


CONVERTERS: dict[str, Converter] = {"DFT": _dft, "MelWeightMatrix": _mel_weights, "STFT": _stft}
