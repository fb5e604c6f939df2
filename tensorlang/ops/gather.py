"""Operators that pick each element from one of several places."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlang.errors import DefinitionError
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.printer import show_shape
from tensorlang.ir.types import INT64, DType
from tensorlang.lang.dtypes import DTypeLike, as_dtype, public_dtype
from tensorlang.lang.expression import Expr, operand
from tensorlang.lang.functions import where
from tensorlang.lang.promotion import Operand, common_type
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops import views
from tensorlang.ops.broadcast import broadcast_read
from tensorlang.ops.operator import Definition, Kind
from tensorlang.ops.sizes import Size, as_axis, same_size, size
from tensorlang.ops.structured import operator, variadic, with_index


def result_type(tensors: Sequence[Tensor]) -> DType:
    """NumPy's promotion. Tensors of one quantized type keep it."""
    first, *others = {tensor.buffer.dtype for tensor in tensors}
    return common_type(*(tensor.any_element for tensor in tensors)) if others else first


def flattened(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else views.reshape.define([x], shape=-1)


def _choose(condition: Any, then: Expr, otherwise: Expr) -> Expr:
    """`where` for two sides of one type, which may be quantized."""
    return Expr(Operand(make.select(operand(condition).node, then.node, otherwise.node), weak=False))


def from_either_end(index: Expr, length: Size) -> Expr:
    """A negative index counts from the end. One that is out of range stays as it is, for the message."""
    if not index.node.dtype.is_signed:
        return index
    index = index.astype(INT64)
    return where((index < 0) & (index >= -length), index + length, index)


@variadic(Kind.GATHER, takes_list=True)
def concatenate(arrays: Sequence[Tensor], axis: int = 0) -> Definition:
    """The arrays end to end along an axis. Their other sizes must be equal.

    >>> tl.ops.concatenate([np.array([1, 2]), np.array([3])])
    array([1, 2, 3])
    """
    if not arrays:
        raise DefinitionError("concatenate needs at least one array.")
    first, dtype = arrays[0], result_type(arrays)
    along = as_axis(axis, first.ndim, "concatenate")
    for other in arrays:
        if other.ndim != first.ndim or not all(
            n == along or same_size(first.shape[n], other.shape[n]) for n in range(first.ndim)
        ):
            raise DefinitionError(
                f"cannot concatenate the shapes {show_shape(first.shape)} and {show_shape(other.shape)}. "
                f"They may differ only on axis {along}."
            )
    parts = [x for x in arrays if not same_size(x.shape[along], 0)] or [first]
    starts = [size(0)]
    for part in parts:
        starts.append(size(starts[-1] + part.shape[along]))

    def element(*i: Expr) -> Expr:
        def among(low: int, high: int) -> Expr:
            if high - low == 1:
                return parts[low][with_index(i, {along: i[along] - starts[low]})].astype(dtype)
            middle = (low + high) // 2
            return _choose(i[along] < starts[middle], among(low, middle), among(middle, high))

        return among(0, len(parts))

    shape = with_index(first.shape, {along: starts[-1]})
    return Definition(Compute(shape, element, "concatenate"), {"axis": along})


@operator(Kind.GATHER, operands=2)
def take(x: Tensor, indices: Tensor, axis: int | None = None) -> Definition:
    """As `np.take`. A negative index counts from the end, and one out of range is a BoundsError.

    >>> tl.ops.take(np.array([10, 20, 30]), np.array([2, 2, 0]))
    array([30, 30, 10])
    """
    if not indices.buffer.dtype.is_integer:
        raise DefinitionError(f"the indices of take must be integers, found {indices.buffer.dtype}.")
    source = flattened(x) if axis is None else x
    along = as_axis(0 if axis is None else axis, source.ndim, "take")
    end, length = along + indices.ndim, source.shape[along]

    def element(*i: Expr) -> Expr:
        return source[(*i[:along], from_either_end(indices[i[along:end]], length), *i[end:])]

    shape = (*source.shape[:along], *indices.shape, *source.shape[along + 1 :])
    return Definition(Compute(shape, element, "take"), {"axis": None if axis is None else along})


@operator(Kind.GATHER, operands=2, takes_any_size=False)
def update_slice(
    x: Tensor, values: Tensor, starts: Any, stops: Any, steps: Any = None, axes: Any = None
) -> Definition:
    """A copy of `x` after `x[start:stop:step] = values`. The bounds are those of `slice`.

    >>> tl.ops.update_slice(np.arange(5), np.array([-1, -2]), [1], [3])
    array([ 0, -1, -2,  3,  4])
    """
    spans, attributes, requirements = views.as_window(x.shape, "update_slice", starts, stops, steps, axes)
    views.broadcast_to.define([values], shape=[span.extent for span in spans])  # or refuse the shapes
    dtype = result_type([x, values]) if x.weak else x.buffer.dtype

    def element(*i: Expr) -> Expr:
        inside: list[ir.Expr] = []
        index = list(i)
        for axis in attributes["axes"]:
            start, step, extent = spans[axis]
            distance = i[axis] - start if step > 0 else start - i[axis]
            index[axis] = distance if abs(step) == 1 else distance // abs(step)
            inside += [(distance >= 0).node, (distance < extent * abs(step)).node]
            inside += [(distance % abs(step) == 0).node] * (abs(step) > 1)
        new = broadcast_read(values, index).astype(dtype)
        return _choose(Expr(Operand(make.all_of(inside), weak=True)), new, x[i].astype(dtype))

    return Definition(Compute(x.shape, element, "update_slice"), attributes, requirements)


@operator(Kind.VIEW, operands=0)
def arange(stop: Any, dtype: DTypeLike = "int64") -> Definition:
    """The integers from 0 up to `stop`. With a Dim the result is a Compute; in a graph, use `g.arange`.

    >>> tl.ops.arange(4)
    array([0, 1, 2, 3])
    """
    length, wanted = size(stop, "the stop of arange"), as_dtype(dtype)
    result = Compute((length,), lambda i: i.astype(wanted), "arange")
    return Definition(result, {"stop": length, "dtype": public_dtype(wanted)})
