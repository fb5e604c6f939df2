"""Operators that pick elements by their positions."""

from __future__ import annotations

from typing import Any

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.ir.types import MAX_SIZE
from tensorlang.onnx.context import Context, Converter, along, cast
from tensorlang.ops.sizes import Size, as_axes, as_axis, as_integer, product, size

_ENDLESS = 2**31 - 1  # exporters write this or more for "to the end"


def reversed_along(x: GraphValue, axis: int) -> Any:
    return ops.slice(x, [None], [None], [-1], [axis])


def _slice(
    c: Context, x: GraphValue, starts: GraphValue, ends: GraphValue, axes: Any = None, steps: Any = None
) -> Any:
    firsts = c.numbers(starts)
    chosen = as_axes(c.numbers(axes) or range(len(firsts)), x.ndim, "it")
    strides = [as_integer(step, "a step") for step in c.numbers(steps)] or [1] * len(firsts)
    c.sizes.note(x.shape)
    for axis, first, end, step in zip(chosen, firsts, c.numbers(ends), strides, strict=True):
        length, step = x.shape[axis], max(-MAX_SIZE, min(step, MAX_SIZE))
        first, end = _position(c, first, length), _position(c, end, length)
        if step < 0:  # unlike Python's, a backward slice keeps the first element
            first, end = end + 1, c.sizes.greatest(first, 0) + 1
        # So spelled, slices that are equally long have one size, as `x[1:-1]` and `x[2:]` do.
        count = c.sizes.greatest(c.sizes.least(end - first, length - first, end, length), 0)
        start = c.sizes.least(c.sizes.greatest(first, 0), length)
        x = ops.slice(x, [start], [start + count], [max(step, 1)], [axis])
        x = x if step > 0 else ops.slice(x, [None], [None], [step], [axis])
    return x


def _position(c: Context, bound: Size, length: Size) -> Size:
    """Counted from the start of the axis, and perhaps outside it."""
    if not isinstance(bound, int) or abs(bound) < (length + 1 if isinstance(length, int) else _ENDLESS):
        return size(bound + length * c.sizes.is_less(bound, 0))
    if abs(bound) <= MAX_SIZE:
        text = f"the size {length} is {{}}, which is beyond the {bound} that stands for its end."
        c.sizes.require_at_most(length, abs(bound) - (bound < 0), text, length)
    return length if bound > 0 else -1


def _checked(c: Context, indices: GraphValue, length: Size) -> Any:
    """From 0 up. One that is out of range is a BoundsError, so it cannot stray into another row."""
    return ops.take(c.graph.arange(length), indices, 0)


def gather_elements(c: Context, x: GraphValue, indices: GraphValue, *, axis: int = 0) -> Any:
    flat: Any = 0
    for n, (length, count) in enumerate(zip(x.shape, indices.shape, strict=True)):
        is_chosen = n == as_axis(axis, x.ndim, "it")
        own = indices if is_chosen else along(c.graph.arange(count), n, x.ndim)
        flat = flat * length + _checked(c, own, length)
    return ops.take(x.reshape([x.size]), flat, 0)


def _gather_nd(c: Context, x: GraphValue, indices: GraphValue, *, batch_dims: int = 0) -> Any:
    if not isinstance(indices.shape[-1], int) and c.declared is not None:  # whose rank then tells that size
        indices = c.sizes.resized(indices, {-1: indices.ndim - 1 + x.ndim - batch_dims - len(c.declared)})
    if not isinstance(last := indices.shape[-1], int):
        raise DefinitionError(
            f"its rank depends on the size {last}. Fix that with load(..., sizes={{name: number}})."
        )
    depth = batch_dims + as_integer(last, "the last size of the indices", 1)
    flat: Any = 0
    for n in range(depth):
        is_batch = n < batch_dims
        own = along(c.graph.arange(indices.shape[n]), n, indices.ndim - 1) if is_batch else None
        flat = flat * x.shape[n] + _checked(
            c, indices[..., n - batch_dims] if own is None else own, x.shape[n]
        )
    return ops.take(x.reshape([product(x.shape[:depth]), *x.shape[depth:]]), flat, 0)


def _one_hot(
    c: Context, indices: GraphValue, depth: GraphValue, values: GraphValue, *, axis: int = -1
) -> Any:
    count, place = c.number(depth), as_axis(axis, indices.ndim + 1, "it")
    count = int(count) if isinstance(count, float) else count
    chosen = cast(indices, "int64").reshape([*indices.shape[:place], 1, *indices.shape[place:]])
    is_on = ops.where(chosen < 0, chosen + count, chosen) == along(c.graph.arange(count), place, chosen.ndim)
    return ops.where(is_on, values[1], values[0])


def _trilu(c: Context, x: GraphValue, k: GraphValue | None = None, *, upper: int = 1) -> Any:
    rows, columns = map(c.graph.arange, x.shape[-2:])
    diagonal, edge = columns - rows[:, None], 0 if k is None else k.reshape(())
    return ops.where(diagonal >= edge if upper else diagonal <= edge, x, c.constant(0, x.dtype))


def reverse_sequence(
    c: Context, x: GraphValue, lengths: GraphValue, *, batch_axis: int = 1, time_axis: int = 0
) -> Any:
    steps = along(c.graph.arange(x.shape[time_axis]), time_axis, x.ndim)
    ends = along(c.sizes.resized(lengths, {0: x.shape[batch_axis]}), batch_axis, x.ndim)
    sources = ops.broadcast_to(ops.where(steps < ends, ends - 1 - steps, steps), x.shape)
    return gather_elements(c, x, sources, axis=time_axis)


CONVERTERS: dict[str, Converter] = {
    "Gather": lambda c, x, indices, *, axis=0: ops.take(x, indices, axis),
    "GatherElements": gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "ReverseSequence": reverse_sequence,
    "Slice": _slice,
    "Trilu": _trilu,
}
