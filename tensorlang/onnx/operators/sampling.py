"""Operators that read images between their pixels, at places that are data."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, along, cast, require, rounded_once
from tensorlang.onnx.operators.resize import cubic_weight
from tensorlang.ops.advanced import gather
from tensorlang.ops.sizes import product, size


class _Tap(NamedTuple):
    place: Any  # a whole number, as a float
    weight: Any


def _taps(place: Any, mode: str = "linear") -> list[_Tap]:
    if mode == "nearest":
        return [_Tap(ops.rint(place), 1)]
    below = ops.floor(place)
    if mode == "linear":
        return [_Tap(below, 1 - (place - below)), _Tap(below + 1, place - below)]
    return [_Tap(below + n, cubic_weight(abs(place - below - n))) for n in range(-1, 3)]


def _terms(images: GraphValue, which: Any, taps: Sequence[Sequence[_Tap]]) -> Iterator[Any]:
    """Of images with their channels last, and zeros around them. `which` picks the image of each sample."""
    for corner in itertools.product(*taps):
        pairs = [(tap.place, length) for tap, length in zip(corner, images.shape[1:], strict=False)]
        is_inside = functools.reduce(ops.bitwise_and, [(at >= 0) & (at < n) for at, n in pairs])
        found = gather([images, which, *(ops.clip(at.astype(np.int64), 0, n - 1) for at, n in pairs)])
        weight = math.prod(tap.weight for tap in corner)
        yield ops.where(
            is_inside[..., None], found if isinstance(weight, int) else found * weight[..., None], 0
        )


def _channels_last(x: GraphValue) -> GraphValue:
    return x.transpose(0, *range(2, x.ndim), 1)


def _channels_first(x: GraphValue) -> GraphValue:
    return x.transpose(0, -1, *range(1, x.ndim - 1))


def _grid_sample(
    c: Context,
    x: GraphValue,
    grid: GraphValue,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Any:
    mode = mode.removeprefix("bi")
    require(mode in ("linear", "nearest", "cubic"), f"mode={mode!r}")
    require(padding_mode in ("zeros", "border", "reflection"), f"padding_mode={padding_mode!r}")
    grid, margin = c.sizes.resized(grid, {0: x.shape[0], -1: x.ndim - 2}), 0 if align_corners else 0.5

    def inside(place: Any, length: Any) -> Any:
        if padding_mode == "reflection":
            span = length - 1 + 2 * margin
            place = ops.where(span > 0, span - abs((place + margin) % (2 * span) - span), margin) - margin
        return place if padding_mode == "zeros" else ops.clip(place, 0, length - 1)

    taps = []
    for axis in range(2, x.ndim):
        length = cast(c.size(x.shape[axis]), grid.dtype)
        place = (grid[..., x.ndim - 1 - axis] + 1) / 2 * (length - 1 + 2 * margin) - margin
        found = _taps(place if mode == "cubic" else inside(place, length), mode)
        taps.append([_Tap(inside(at, length), weight) for at, weight in found] if mode == "cubic" else found)
    which = along(c.graph.arange(x.shape[0]), 0, grid.ndim - 1)
    return _channels_first(functools.reduce(ops.add, _terms(_channels_last(x), which, taps)))


def _roi_align(
    c: Context,
    x: GraphValue,
    boxes: GraphValue,
    which: GraphValue,
    *,
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    mode: str = "avg",
    coordinate_transformation_mode: str = "half_pixel",
) -> Any:
    """The axes of the samples are box, row, column, and then the row and column within a bin."""
    is_centred = c.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    corners = c.sizes.resized(boxes, {0: which.shape[0], 1: 4}) * spatial_scale - 0.5 * is_centred
    taps: list[list[_Tap]] = []
    is_taken: Any = True
    samples: Any = 1
    for n, bins in enumerate((output_height, output_width)):
        start, end = (along(corners[:, first - n], 0, 5) for first in (1, 3))
        step = (end - start if is_centred else ops.maximum(end - start, 1)) / bins
        count = c.constant(sampling_ratio, x.dtype) if sampling_ratio else ops.maximum(ops.ceil(step), 0)
        most = sampling_ratio or c.sizes.bind(ops.max(count, initial=0).astype(np.int64))
        within, length = along(c.graph.arange(most, x.dtype), 3 + n, 5), cast(c.size(x.shape[2 + n]), x.dtype)
        place = start + (along(c.graph.arange(bins, x.dtype), 1 + n, 5) + (within + 0.5) / count) * step
        is_near = (place >= -1) & (place <= length)
        taps.append(_taps(ops.where(is_near, ops.clip(place, 0, length - 1), -2)))
        is_taken, samples = is_taken & (within < count), samples * count
    terms, is_taken = _terms(_channels_last(x), along(which, 0, 5), taps), is_taken[..., None]
    if mode == "avg":
        shares = functools.reduce(ops.add, terms) / ops.maximum(samples, 1)[..., None]
        return _channels_first(ops.sum(ops.where(is_taken, shares, 0), (3, 4)))
    peaks = ops.where(is_taken, functools.reduce(ops.maximum, terms), -math.inf)
    peak = ops.max(peaks, (3, 4), initial=-math.inf)
    return _channels_first(ops.where(peak == -math.inf, 0, peak))


def _deform_conv(
    c: Context,
    x: GraphValue,
    w: GraphValue,
    offsets: GraphValue,
    bias: GraphValue | None = None,
    mask: GraphValue | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    kernel_shape: Any = None,
) -> Any:
    """The axes of the samples are image, group of offsets, those of the window, and those of its places."""
    (batch, channels, *lengths), window, places = x.shape, w.shape[2:], offsets.shape[2:]
    rank = len(lengths)
    moves = offsets.reshape([batch * offset_group, *window, rank, *places])
    taps = []
    for n in range(rank):
        tap = along(c.graph.arange(window[n], x.dtype), 1 + n, 1 + 2 * rank) * (
            dilations[n] if dilations else 1
        )
        at = along(c.graph.arange(places[n], x.dtype), 1 + rank + n, 1 + 2 * rank) * (
            strides[n] if strides else 1
        )
        taps.append(_taps(at + tap - (pads[n] if pads else 0) + moves[(*[slice(None)] * (1 + rank), n)]))
    images = _channels_last(x.reshape([batch * offset_group, channels // offset_group, *lengths]))
    which = along(c.graph.arange(batch * offset_group), 0, 1 + 2 * rank)
    samples = _channels_first(functools.reduce(ops.add, _terms(images, which, taps)))
    samples = samples if mask is None else samples * mask.reshape([batch * offset_group, 1, *window, *places])
    depth = product(w.shape[1:])
    columns = samples.reshape([batch, group, depth, product(places)])
    total = (w.reshape([group, size(w.shape[0] // group), depth]) @ columns).reshape(
        [batch, w.shape[0], *places]
    )
    return total if bias is None else total + along(c.sizes.resized(bias, {0: w.shape[0]}), 1, x.ndim)


CONVERTERS: dict[str, Converter] = {
    "DeformConv": rounded_once(_deform_conv),
    "GridSample": rounded_once(_grid_sample),
    "RoiAlign": rounded_once(_roi_align),
}
