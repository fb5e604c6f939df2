"""Operators that slide a window over images: convolution and pooling.

`stride` and `dilation` are one integer or a pair for height and width. `padding` is that too, or
`((top, bottom), (left, right))`. `layout` is "NCHW" or "NHWC".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlang.errors import DefinitionError
from tensorlang.ir.printer import show_shape
from tensorlang.ir.types import BOOL, DType
from tensorlang.lang import reductions
from tensorlang.lang.expression import Expr
from tensorlang.lang.functions import maximum, minimum
from tensorlang.lang.pad import pad
from tensorlang.lang.reductions import ReduceAxis, working_type
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops.contractions import product_type
from tensorlang.ops.operator import Definition, Kind
from tensorlang.ops.reductions import mean_type
from tensorlang.ops.sizes import Size, as_integer, entries, same_size, size
from tensorlang.ops.structured import operator, with_index
from tensorlang.ops.winograd import by_winograd, can_use_winograd

_WEIGHT_LAYOUTS = {"NCHW": "OIHW", "NHWC": "HWIO"}


def _pair(value: Any, role: str) -> list[Any]:
    listed = entries(value)
    if len(listed) not in (1, 2):
        raise DefinitionError(f"{role} must be one value or two, found {value!r}.")
    return [listed[0], listed[-1]]


def _positive_pair(value: Any, role: str) -> tuple[int, ...]:
    return tuple(as_integer(each, role, least=1) for each in _pair(value, role))


def _check_images(x: Tensor, layout: Any, name: str) -> None:
    if not isinstance(layout, str) or layout not in _WEIGHT_LAYOUTS:
        raise DefinitionError(f"the layout of {name} must be 'NCHW' or 'NHWC', found {layout!r}.")
    if x.ndim != 4:
        raise DefinitionError(f"{name} takes images of rank 4 ({layout}), found {show_shape(x.shape)}.")


class _Sliding:
    """The places of a window, and its taps."""

    def __init__(
        self,
        name: str,
        x: Tensor,
        window: Sequence[Size],
        stride: Any,
        padding: Any,
        dilation: Any,
        layout: str,
    ) -> None:
        self.x = x
        self.axes = layout.index("H"), layout.index("W")
        self.stride = _positive_pair(stride, f"the stride of {name}")
        self.dilation = _positive_pair(dilation, f"the dilation of {name}")
        role = f"the padding of {name}"
        self.padding = tuple(tuple(size(n, role) for n in _pair(each, role)) for each in _pair(padding, role))
        self.taps = [ReduceAxis(extent, tap) for extent, tap in zip(window, ("ky", "kx"), strict=True)]
        self.shape = list(x.shape)
        for n, axis in enumerate(self.axes):
            spare = size(x.shape[axis] + sum(self.padding[n]) - (window[n] - 1) * self.dilation[n] - 1)
            if isinstance(spare, int) and spare < 0:
                raise DefinitionError(
                    f"the window of {name}, {show_shape(window)} with dilation {self.dilation}, does not fit "
                    f"images of shape {show_shape(x.shape)} ({layout}) with padding {self.padding}."
                )
            self.shape[axis] = size(spare // self.stride[n] + 1)

    @property
    def attributes(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}

    def reader(self, border: float) -> Callable[[Sequence[Expr]], Expr]:
        """From an index into the result to the element under the current tap."""
        source = self.x
        if not all(same_size(width, 0) for pair in self.padding for width in pair):
            widths = [dict(zip(self.axes, self.padding, strict=True)).get(axis, (0, 0)) for axis in range(4)]
            source = pad(source, widths, constant_values=border, name="padded")

        def read(i: Sequence[Expr]) -> Expr:
            places = zip(self.axes, self.stride, self.taps, self.dilation, strict=True)
            return source[with_index(i, {a: i[a] * stride + tap * gap for a, stride, tap, gap in places})]

        return read

    def taps_inside(self, i: Sequence[Expr]) -> Expr:
        counts = []
        for n, axis in enumerate(self.axes):
            first, gap = i[axis] * self.stride[n] - self.padding[n][0], self.dilation[n]
            end = minimum((self.x.shape[axis] - first + gap - 1) // gap, self.taps[n].extent)
            counts.append(maximum(end - maximum((gap - 1 - first) // gap, 0), 0))
        return counts[0] * counts[1]


@operator(Kind.CONTRACTION, operands=3, takes_any_size=False)
def conv2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCHW",
    winograd: bool = False,
) -> Definition:
    """Cross-correlation with a border of zeros. Weights are OIHW for NCHW images, and HWIO for NHWC.

    `winograd` takes fewer products and rounds differently. It is for float 3×3 NHWC with no stride or groups.

    >>> tl.ops.conv2d(np.ones((1, 1, 2, 3)), np.ones((1, 1, 3, 3)), padding=1)[0, 0]
    array([[4., 6., 4.],
           [4., 6., 4.]])
    """
    _check_images(x, layout, "conv2d")
    groups, order, channel = (
        as_integer(groups, "groups of conv2d", 1),
        _WEIGHT_LAYOUTS[layout],
        layout.index("C"),
    )
    sizes = dict(zip(order, weights.shape, strict=False))
    if (
        weights.ndim != 4
        or not same_size(sizes["I"] * groups, x.shape[channel])
        or not same_size(sizes["O"] % groups, 0)
    ):
        raise DefinitionError(
            f"conv2d with groups={groups} cannot apply weights {show_shape(weights.shape)} ({order}) "
            f"to images of shape {show_shape(x.shape)} ({layout}). C must be I * groups, and groups divide O."
        )
    if bias is not None and (bias.ndim != 1 or not same_size(bias.shape[0], sizes["O"])):
        raise DefinitionError(
            f"the bias of conv2d must have shape ({sizes['O']},), found {show_shape(bias.shape)}."
        )
    sliding = _Sliding("conv2d", x, (sizes["H"], sizes["W"]), stride, padding, dilation, layout)
    dtype = product_type([each for each in (x, weights, bias) if each is not None])
    working, read = working_type(dtype), sliding.reader(border=False)
    steps = {"I": ReduceAxis(sizes["I"], "c"), "H": sliding.taps[0], "W": sliding.taps[1]}

    def element(*i: Expr) -> Expr:
        first = i[channel] // size(sizes["O"] // groups) * sizes["I"] if groups > 1 else 0
        weight = weights[[steps.get(letter, i[channel]) for letter in order]]
        value = read(with_index(i, {channel: first + steps["I"]})).astype(working) * weight.astype(working)
        total = reductions.sum(value, [steps[letter] for letter in order if letter in steps], working)
        return total if bias is None else total + bias[i[channel]].astype(working)

    shape = with_index(sliding.shape, {channel: sizes["O"]})
    attributes = sliding.attributes | {"groups": groups, "layout": layout}
    if not winograd:
        return Definition(Compute(shape, element, "conv2d", dtype), attributes)
    is_wide_float = dtype.is_float and x.buffer.dtype == weights.buffer.dtype == working
    if not (is_wide_float and can_use_winograd(weights.shape, attributes)):
        raise DefinitionError(
            "conv2d with winograd=True needs NHWC images and 3×3 weights, both float32 or float64, "
            "and a stride, dilation and groups of 1."
        )
    sums = by_winograd(x, weights, sliding.padding, shape)
    result = sums if bias is None else Compute(shape, lambda *i: sums[i] + bias[i[3]], "conv2d", dtype)
    return Definition(result, attributes | {"winograd": True})


def _pooling(
    name: str, x: Tensor, window: Any, stride: Any, padding: Any, dilation: Any, layout: str
) -> tuple[_Sliding, dict[str, Any]]:
    _check_images(x, layout, name)
    extents = _positive_pair(window, f"the window of {name}")
    sliding = _Sliding(name, x, extents, extents if stride is None else stride, padding, dilation, layout)
    return sliding, {"window": extents, **sliding.attributes, "layout": layout}


def _least_value(dtype: DType) -> float:
    if dtype.is_quantized:
        return (dtype.lowest - dtype.zero_point) * float(np.float32(dtype.scale))
    return dtype.lowest if dtype.is_integer else False if dtype == BOOL else -math.inf


@operator(Kind.CONTRACTION)
def max_pool2d(
    x: Tensor, window: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, layout: str = "NCHW"
) -> Definition:
    """The greatest value in each window, or NaN if there is one. The stride is the window by default.

    >>> tl.ops.max_pool2d(np.arange(8.0).reshape(1, 1, 2, 4), 2)
    array([[[[5., 7.]]]])
    """
    sliding, attributes = _pooling("max_pool2d", x, window, stride, padding, dilation, layout)
    dtype = x.buffer.dtype
    read = sliding.reader(_least_value(dtype))
    result = Compute(sliding.shape, lambda *i: reductions.max(read(i), sliding.taps), "max_pool2d", dtype)
    return Definition(result, attributes)


@operator(Kind.CONTRACTION)
def avg_pool2d(
    x: Tensor,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    layout: str = "NCHW",
    count_padding: bool = False,
) -> Definition:
    """The mean of each window. The border counts, as zeros, only with `count_padding`.

    >>> tl.ops.avg_pool2d(np.arange(8.0).reshape(1, 1, 2, 4), 2)
    array([[[[2.5, 4.5]]]])
    """
    sliding, attributes = _pooling("avg_pool2d", x, window, stride, padding, dilation, layout)
    read = sliding.reader(border=False)
    is_whole = count_padding or all(same_size(width, 0) for pair in sliding.padding for width in pair)

    def element(*i: Expr) -> Expr:
        count = math.prod(attributes["window"]) if is_whole else sliding.taps_inside(i)
        return reductions.sum(read(i), sliding.taps, working_type(mean_type(x))) / count

    result = Compute(sliding.shape, element, "avg_pool2d", mean_type(x))
    return Definition(result, attributes | {"count_padding": bool(count_padding)})
