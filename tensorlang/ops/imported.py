"""Small operators that only imported models and traced functions need."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlang.lang import reductions
from tensorlang.lang.dtypes import DTypeLike, as_dtype, public_dtype
from tensorlang.lang.expression import Expr
from tensorlang.lang.functions import element_function, where
from tensorlang.lang.recurrence import Recurrence
from tensorlang.lang.reductions import ReduceAxis
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops.gather import update_slice
from tensorlang.ops.operator import Definition, Kind
from tensorlang.ops.sizes import size
from tensorlang.ops.structured import operator, with_index

# All that follows these waits for the whole of their input, so a search for shared loops can stop at them.
BARRIERS = ("byte_scale", "to_bytes")

_rint = element_function("rint")


@operator(Kind.VIEW, takes_any_size=False)
def unfold(x: Tensor, extents: Any, strides: Any, dilations: Any) -> Definition:
    """The windows over the last axes: an axis for each of their places, and then one for each extent."""
    rank, extents = len(extents), tuple(map(size, extents))
    sliding = list(zip(x.shape[-rank:], extents, strides, dilations, strict=True))
    places = [
        size((length - (extent - 1) * gap - 1) // stride + 1) for length, extent, stride, gap in sliding
    ]

    def element(*i: Expr) -> Expr:
        pairs = zip(i[-2 * rank : -rank], i[-rank:], strides, dilations, strict=True)
        return x[(*i[: -2 * rank], *(place * stride + tap * gap for place, tap, stride, gap in pairs))]

    attributes = {"extents": extents, "strides": tuple(strides), "dilations": tuple(dilations)}
    return Definition(Compute((*x.shape[:-rank], *places, *extents), element, "unfold"), attributes)


@operator(Kind.GATHER)
def reinterpret(x: Tensor, dtype: DTypeLike) -> Definition:
    """The same bits as another type of the same width."""
    result = Compute(x.shape, lambda *i: x[i].view(dtype), "reinterpret")
    return Definition(result, {"dtype": public_dtype(as_dtype(dtype))})


@operator(Kind.GATHER, operands=3, takes_any_size=False)
def append(past: Tensor, new: Tensor, starts: Tensor, length: Any) -> Definition:
    """A cache (batch, heads, length, size), with each sequence's new rows from its start. The rest are 0."""
    zero = np.zeros(1, as_dtype(past.dtype).numpy)[0]

    def element(b: Expr, head: Expr, row: Expr, k: Expr) -> Expr:
        own, old = row - starts[b], where(row < past.shape[2], past[b, head, row, k], zero)
        return where((own >= 0) & (own < new.shape[2]), new[b, head, own, k], old)

    shape = with_index(past.shape, {2: size(length)})
    return Definition(Compute(shape, element, "append"), {"length": size(length)})


@operator(Kind.OPAQUE, operands=2, takes_any_size=False)
def overwrite(x: Tensor, values: Tensor, axis: int, start: Any) -> Definition:
    """`x` with the values from `start` on. If `x` is an input, a built graph takes one array for both."""
    start = size(start)
    definition = update_slice.describe(
        [x, values], starts=[start], stops=[start + values.shape[axis]], steps=None, axes=[axis]
    )
    return definition._replace(attributes={"axis": axis, "start": start})


@operator(Kind.OPAQUE, takes_any_size=False)
def byte_scale(x: Tensor) -> Definition:
    """The scale, and then the zero point, with which uint8 spans all of `x` and 0."""
    axes = [ReduceAxis(each) for each in x.shape]
    least = Compute((), lambda: reductions.extreme_from("min", x[tuple(axes)], axes, 0), "least")
    most = Compute((), lambda: reductions.extreme_from("max", x[tuple(axes)], axes, 0), "most")

    def element(n: Expr) -> Expr:
        scale = where(most[()] == least[()], 1, (most[()] - least[()]) / 255)
        return where(n == 0, scale, _rint(-least[()] / scale))

    return Definition(Compute((2,), element, "byte_scale"), {})


@operator(Kind.OPAQUE, operands=2, takes_any_size=False)
def to_bytes(x: Tensor, scale: Tensor) -> Definition:
    """On a `byte_scale`. The cast saturates."""
    result = Compute(x.shape, lambda *i: (_rint(x[i] / scale[0]) + scale[1]).astype("uint8"), "to_bytes")
    return Definition(result, {})


@operator(Kind.OPAQUE)
def running_product(x: Tensor, axis: int) -> Definition:
    """Multiplied in order, in the type of `x`."""

    def element(total: Tensor, *i: Expr) -> Expr:
        return total[with_index(i, {axis: i[axis] - 1})] * x[i]

    return Definition(Recurrence(x.shape, element, 1, "running_product", x.buffer.dtype), {"axis": axis})
