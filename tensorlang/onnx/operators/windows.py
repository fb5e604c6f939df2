"""Convolution and pooling, over any number of axes. A signal is an image of one row."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, along, cast, require, rounded_once, widened
from tensorlang.onnx.scaled import Scaled, fixed, folded, in_type, summed, with_bias
from tensorlang.ops.imported import unfold
from tensorlang.ops.sizes import Size, as_integer, is_one, product, same_size, size


class _Window(NamedTuple):
    extents: list[Size]
    stride: list[int]
    padding: list[tuple[Size, Size]]
    dilation: list[int]
    overhang: list[Size]  # how far `ceil_mode` lets the last window pass the padding

    @property
    def whole_padding(self) -> list[tuple[Size, Size]]:
        return [(a, b + more) for (a, b), more in zip(self.padding, self.overhang, strict=True)]


def window_of(
    c: Context,
    x: GraphValue,
    *,
    kernel_shape: Sequence[Size],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> _Window:
    rank = x.ndim - 2
    require(rank > 0, f"a window over {rank} axes")
    require(auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad={auto_pad!r}")
    axes = max(rank, 2)
    window = _Window([1] * axes, [1] * axes, [(0, 0)] * axes, [1] * axes, [0] * axes)
    for n, length in enumerate(x.shape[2:]):
        stride = as_integer(strides[n], "a stride", 1) if strides else 1
        gap = dilations[n] if dilations else 1
        span = (kernel_shape[n] - 1) * gap + 1
        padding: tuple[Size, Size] = (pads[n], pads[rank + n]) if pads and auto_pad == "NOTSET" else (0, 0)
        overhang: Size = 0
        if auto_pad.startswith("SAME"):
            total = size(((length + stride - 1) // stride - 1) * stride + span - length)
            total = 0 if is_one(span) else c.sizes.greatest(total, 0)
            before = size(total // 2 if auto_pad == "SAME_UPPER" else (total + 1) // 2)
            # No window reaches the excess of `span - 1` over the total, which keeps sizes simple.
            padding = (before, size((total if isinstance(total, int) else span - 1) - before))
        elif ceil_mode and stride > 1:
            # The last window must start before the padding at the end.
            reach = min(sum(padding) - span + stride - 1, padding[0] - 1)
            overhang = size((length + reach) // stride * stride + span - length - sum(padding))
            overhang = max(overhang if isinstance(overhang, int) else reach + span - sum(padding), 0)
        for field, value in zip(window, (kernel_shape[n], stride, padding, gap, overhang), strict=True):
            field[n - rank] = value  # type: ignore[index]
    return window


def _as_images(x: GraphValue) -> GraphValue:
    return x if x.ndim > 3 else x[:, :, None]


def _like(x: GraphValue, images: GraphValue) -> GraphValue:
    return images if x.ndim > 3 else images[:, :, 0]


def _padded(c: Context, images: GraphValue, padding: Sequence[tuple[Size, Size]], border: Any) -> Any:
    """The border is a number, or a value of rank 0."""
    widths = [(0, 0), (0, 0), *padding]
    if all(same_size(width, 0) for pair in padding for width in pair):
        return images
    if not isinstance(border, GraphValue):
        return ops.pad(images, widths, "constant", border)
    if (number := fixed(border)) is not None:
        return ops.pad(images, widths, "constant", number.item())
    shift = cast(border, images.dtype)  # only integers come here, and they wrap
    return ops.pad(images - shift, widths) + shift


def windows_over(x: GraphValue, window: _Window, border: Any) -> Any:
    """With an axis for each of the window's, after those of its places."""
    rank = x.ndim - 2
    padded = ops.pad(x, [(0, 0), (0, 0), *window.whole_padding[-rank:]], "constant", border)
    return unfold(padded, window.extents[-rank:], window.stride[-rank:], window.dilation[-rank:])


def _correlated(
    images: GraphValue, w: GraphValue, bias: GraphValue | None, window: _Window, group: int
) -> Any:
    """A bias of int32 makes the sums of narrow integers as wide."""
    if images.ndim == 4:
        return ops.conv2d(images, w, bias, *window[1:4], group)
    dtype = (images if bias is None else bias).dtype
    places, taps = "defghijk"[: w.ndim - 2], "pqrstuvw"[: w.ndim - 2]
    patches, filters = (widened(cast(x, dtype)) for x in (windows_over(images, window, 0), w))
    patches = patches.reshape([images.shape[0], group, w.shape[1], *patches.shape[2:]])
    filters = filters.reshape([group, w.shape[0] // group, *w.shape[1:]])
    total = ops.einsum(f"abc{places}{taps},boc{taps}->abo{places}", patches, filters)
    total = total.reshape([images.shape[0], w.shape[0], *total.shape[3:]])
    return cast(total if bias is None else total + along(bias, 1, w.ndim), dtype)


def _fitting(c: Context, x: GraphValue, w: GraphValue, group: int) -> tuple[GraphValue, GraphValue]:
    filters = size(w.shape[0] // as_integer(group, "group", 1) * group)
    return _as_images(c.sizes.resized(x, {1: w.shape[1] * group})), _as_images(
        c.sizes.resized(w, {0: filters})
    )


def conv(
    c: Context, x: GraphValue, w: GraphValue, bias: GraphValue | None = None, *, group: int = 1, **rest: Any
) -> Any:
    is_quantized = isinstance(x, Scaled) and x.is_in_bytes and not x.scale.ndim
    if is_quantized and isinstance(w, Scaled) and w.is_in_bytes and w.is_level_along(*range(1, w.ndim)):
        assert isinstance(x, Scaled)
        sums = integer_conv(c, x.steps, x.zero, w.steps, w.zero, group=group, **rest)
        scale = folded(lambda a, b: a * b, x.scale, w.scale)

        def by_channel(vector: GraphValue) -> GraphValue:
            return (
                along(vector, 1, x.ndim)
                if is_one(vector.size)
                else c.sizes.resized(along(vector, 1, x.ndim), {1: sums.shape[1]})
            )

        total = Scaled(sums, by_channel(scale) if scale.ndim else scale, None, x.dtype)
        if bias is None:
            return total
        return with_bias(total, bias.moved(by_channel) if isinstance(bias, Scaled) else by_channel(bias))
    window = window_of(c, x, **{"kernel_shape": w.shape[2:], **rest})
    images, w = _fitting(c, x, w, group)
    bias = None if bias is None else c.sizes.resized(bias, {0: w.shape[0]})
    return _like(x, _correlated(images, w, bias, window, group))


def integer_conv(
    c: Context,
    x: GraphValue,
    x_zero: GraphValue | None,
    w: GraphValue,
    w_zero: GraphValue | None,
    *,
    group: int = 1,
    **rest: Any,
) -> Any:
    """Of `x - x_zero` and `w - w_zero`, in int32. The second zero point may differ between filters."""
    window = window_of(c, x, **{"kernel_shape": w.shape[2:], **rest})
    (x, x_zero), (w, w_zero) = in_type(np.uint8, x, x_zero), in_type(np.int8, w, w_zero)
    if w_zero is not None and group > 1:  # sums of windows would cost as much as the products
        w, w_zero = folded(lambda a, b: (a - b).astype(np.int16), w, w_zero), None
    images, w = _fitting(c, x, w, group)
    if x_zero is not None:
        images = _padded(c, images, window.padding, x_zero)
        window = window._replace(padding=[(0, 0)] * len(window.padding))
    start = ops.broadcast_to(c.constant(0, np.int32), w.shape[:1])
    if x_zero is not None:
        start = folded(
            lambda zero, sums: -zero * sums.reshape(-1), x_zero, summed(w, tuple(range(1, w.ndim)))
        )
    total = _correlated(images, w, start, window, group)
    if w_zero is not None:
        ones = ops.broadcast_to(c.constant(1, np.int32), [1, 1, *w.shape[2:]])
        sums = _correlated(summed(images, 1), ones, None, window, 1)
        sums = sums if x_zero is None else sums - x_zero * cast(c.size(product(w.shape[1:])), np.int32)
        total -= sums * c.sizes.fitted(along(w_zero, 1, w.ndim), total.shape)
    return _like(x, total)


def _conv_transpose(
    c: Context,
    x: GraphValue,
    w: GraphValue,
    bias: GraphValue | None = None,
    *,
    group: int = 1,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    kernel_shape: Any = None,
    **cropping: Any,
) -> Any:
    """One convolution gives every phase of the strides, as channels, which are then interleaved."""
    rank, (batch, _, *lengths) = x.ndim - 2, x.shape
    strides, w = strides or [1] * rank, c.sizes.resized(w, {0: size(w.shape[0] // group * group)})
    depth, filters, spans = size(w.shape[0] // group), w.shape[1], []
    for n, (stride, gap) in enumerate(zip(strides, dilations or [1] * rank, strict=True)):
        spans.append(size((w.shape[2 + n] - 1) * gap + 1))
        w = _spaced(c, w, 2 + n, gap, size((spans[-1] + stride - 1) // stride * stride))
    taps = [size(each // stride) for each, stride in zip(w.shape[2:], strides, strict=True)]
    w = w.reshape([group, depth, filters, *(n for pair in zip(taps, strides, strict=True) for n in pair)])
    w = w.transpose(0, *range(4, w.ndim, 2), 2, 1, *range(3, w.ndim, 2))
    w = w.reshape([group * math.prod(strides) * filters, depth, *taps])
    w = ops.slice(w, [None] * rank, [None] * rank, [-1] * rank, range(2, 2 + rank))
    phases = conv(c, x, w, group=group, pads=[size(each - 1) for each in taps] * 2)
    places = phases.shape[2:]
    # With the channels last, as the convolutions on either side have them.
    cells = phases.transpose(0, *range(2, x.ndim), 1).reshape([batch, *places, group, *strides, filters])
    cells = cells.transpose(0, *(n + k for n in range(1, 1 + rank) for k in (0, rank + 1)), 1 + rank, -1)
    whole = cells.reshape(
        [batch, *(n * stride for n, stride in zip(places, strides, strict=True)), group * filters]
    )
    whole = whole.transpose(0, -1, *range(1, 1 + rank))
    for n, (length, stride, span) in enumerate(zip(lengths, strides, spans, strict=True)):
        start, count = _crop(c, n, rank, size((length - 1) * stride + span), length * stride, **cropping)
        before, after = c.sizes.greatest(-start, 0), c.sizes.greatest(start + count - whole.shape[2 + n], 0)
        whole = _padded(c, whole, [(before, after) if k == n else (0, 0) for k in range(rank)], 0)
        whole = ops.slice(whole, [start + before], [start + before + count], axes=[2 + n])
    return whole if bias is None else whole + along(c.sizes.resized(bias, {0: whole.shape[1]}), 1, x.ndim)


def _spaced(c: Context, w: GraphValue, axis: int, gap: int, length: Size) -> Any:
    """With zeros between its taps along an axis, and after them up to a length."""
    if gap == 1 and same_size(length, w.shape[axis]):
        return w
    places = c.graph.arange(length)
    is_tap = along((places % gap == 0) & (places // gap < w.shape[axis]), axis, w.ndim)
    spaced = ops.where(is_tap, ops.take(w, ops.minimum(places // gap, w.shape[axis] - 1), axis), 0)
    return spaced if not c.known.is_fixed(spaced.node) else c.graph.constant(c.known.array(spaced.node))


def _crop(
    c: Context,
    n: int,
    rank: int,
    full: Size,
    same: Size,
    *,
    auto_pad: str = "NOTSET",
    pads: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> tuple[Size, Size]:
    """The start and the size of what a transposed convolution keeps of one axis."""
    full += output_padding[n] if output_padding else 0
    if not output_shape and not auto_pad.startswith("SAME"):
        before, after = pads[n::rank] if pads and auto_pad == "NOTSET" else (0, 0)
        return before, size(full - before - after)
    count = size(output_shape[n - rank] if output_shape else same)
    excess = c.sizes.greatest(full - count, 0)
    return size((excess + (auto_pad != "SAME_UPPER")) // 2), count


def _taps_of(x: GraphValue) -> range:
    return range(x.ndim, 2 * x.ndim - 2)


def _max_pool(c: Context, x: GraphValue, *, storage_order: int = 0, **rest: Any) -> Any:
    w, element = window_of(c, x, **rest), x.node.type.element
    lowest = -math.inf if element.is_float else element.lowest
    if x.ndim > 4:
        peaks = ops.max(windows_over(x, w, lowest), _taps_of(x))
    else:
        peaks = _like(x, ops.max_pool2d(_as_images(x), w.extents, w.stride, w.whole_padding, w.dilation))
    if c.outputs == 1:
        return peaks
    beyond, values = np.iinfo(np.int64).max, windows_over(x, w, lowest)
    is_peak = (values == peaks.reshape([*peaks.shape, *[1] * (x.ndim - 2)])) | (values != values)
    places = c.graph.arange(x.size).reshape(x.shape)
    first = ops.min(ops.where(is_peak, windows_over(places, w, beyond), beyond), _taps_of(x))
    if not storage_order:
        return peaks, first
    turned = c.graph.arange(x.size).reshape([*x.shape[:2], *x.shape[:1:-1]])
    return peaks, ops.take(turned.transpose(0, 1, *range(x.ndim - 1, 1, -1)), first)


def average_pool(c: Context, x: GraphValue, *, count_include_pad: int = 0, **rest: Any) -> GraphValue:
    w, images = window_of(c, x, **rest), _as_images(x)
    overhangs = not all(same_size(more, 0) for more in w.overhang)
    # ONNX's tests count the overhang there, and ONNX Runtime does not.
    is_disputed = count_include_pad and overhangs and x.ndim > 4 and max(w.dilation) > 1
    require(not is_disputed, "count_include_pad with ceil_mode and dilations, over three axes or more,")
    if count_include_pad and (x.ndim > 4 or overhangs):
        images, count_include_pad = _padded(c, images, w.padding, 0), 0  # the overhang never counts
        w = w._replace(padding=[(0, 0)] * len(w.padding))
    if x.ndim > 4:
        ones = ops.broadcast_to(c.constant(1, widened(x).dtype), [1, 1, *images.shape[2:]])
        sums, counts = (ops.sum(windows_over(each, w, 0), _taps_of(x)) for each in (widened(images), ones))
        return cast(sums / counts, x.dtype)
    counted = bool(count_include_pad)
    return _like(x, ops.avg_pool2d(images, w.extents, w.stride, w.whole_padding, w.dilation, "NCHW", counted))


def _lp_pool(c: Context, x: GraphValue, *, p: int = 2, **rest: Any) -> Any:
    return ops.sum(windows_over(abs(x) ** p, window_of(c, x, **rest), 0), _taps_of(x)) ** (1 / p)


def _whole(function: Callable[..., Any]) -> Converter:
    return lambda c, x: function(x, range(2, x.ndim), True)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": average_pool,
    "Conv": conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": _whole(ops.mean),
    "GlobalLpPool": rounded_once(lambda c, x, *, p=2: _whole(ops.sum)(c, abs(x) ** p) ** (1 / p)),
    "GlobalMaxPool": _whole(lambda *given: ops.max(*given, initial=-math.inf)),
    "LpPool": rounded_once(_lp_pool),
    "MaxPool": _max_pool,
}
