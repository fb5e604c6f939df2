"""Convolution and pooling, over one or two axes. A signal is an image of one row."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, require, rounded_once
from tensorlang.ops.sizes import Size, as_integer, is_one, same_size, size


class _Window(NamedTuple):
    extents: list[Size]
    stride: list[int]
    padding: list[tuple[Size, Size]]
    dilation: list[int]
    overhang: list[Size]  # how far `ceil_mode` lets the last window pass the padding

    @property
    def whole_padding(self) -> list[tuple[Size, Size]]:
        return [(a, b + more) for (a, b), more in zip(self.padding, self.overhang, strict=True)]


def _window(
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
    require(rank in (1, 2), f"a window over {rank} axes")
    require(auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad={auto_pad!r}")
    window = _Window([1, 1], [1, 1], [(0, 0), (0, 0)], [1, 1], [0, 0])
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
    return x if x.ndim == 4 else x[:, :, None]


def _like(x: GraphValue, images: GraphValue) -> GraphValue:
    return images if x.ndim == 4 else images[:, :, 0]


def _conv(
    c: Context, x: GraphValue, w: GraphValue, bias: GraphValue | None = None, *, group: int = 1, **rest: Any
) -> GraphValue:
    window = _window(c, x, **{"kernel_shape": w.shape[2:], **rest})
    filters = size(w.shape[0] // as_integer(group, "group", 1) * group)
    images, w = _as_images(c.sizes.resized(x, {1: w.shape[1] * group})), c.sizes.resized(w, {0: filters})
    bias = None if bias is None else c.sizes.resized(bias, {0: filters})
    return _like(x, ops.conv2d(images, _as_images(w), bias, *window[1:4], group))


def _max_pool(c: Context, x: GraphValue, *, storage_order: int = 0, **rest: Any) -> GraphValue:
    require(c.outputs == 1, "the output of indices")
    w = _window(c, x, **rest)
    return _like(x, ops.max_pool2d(_as_images(x), w.extents, w.stride, w.whole_padding, w.dilation))


def _average_pool(c: Context, x: GraphValue, *, count_include_pad: int = 0, **rest: Any) -> GraphValue:
    w, images = _window(c, x, **rest), _as_images(x)
    padding = w.whole_padding
    if count_include_pad and not all(same_size(more, 0) for more in w.overhang):  # which never counts
        images, padding = ops.pad(images, [(0, 0), (0, 0), *w.padding]), [(0, more) for more in w.overhang]
        count_include_pad = 0
    return _like(
        x, ops.avg_pool2d(images, w.extents, w.stride, padding, w.dilation, "NCHW", bool(count_include_pad))
    )


def _lp_pool(c: Context, x: GraphValue, *, p: int = 2, **rest: Any) -> Any:
    w = _window(c, x, **rest)
    means = ops.avg_pool2d(
        _as_images(abs(x) ** p), w.extents, w.stride, w.whole_padding, w.dilation, "NCHW", True
    )
    return (_like(x, means) * math.prod(rest["kernel_shape"])) ** (1 / p)


def _whole(function: Callable[..., Any]) -> Converter:
    return lambda c, x: function(x, range(2, x.ndim), True)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "GlobalAveragePool": _whole(ops.mean),
    "GlobalLpPool": rounded_once(lambda c, x, *, p=2: _whole(ops.sum)(c, abs(x) ** p) ** (1 / p)),
    "GlobalMaxPool": _whole(lambda *given: ops.max(*given, initial=-math.inf)),
    "LpPool": rounded_once(_lp_pool),
    "MaxPool": _max_pool,
}
