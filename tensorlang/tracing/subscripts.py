"""Subscripts of integers and slices, some of which are data."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import BoundsError, DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.ir.printer import show_shape
from tensorlang.ops import indexing
from tensorlang.ops.positions import position, slice_bound, window
from tensorlang.ops.sizes import Size, as_integer, size_node
from tensorlang.tracing.refusals import users_line

_WHOLE = slice(None)


def select(x: Any, key: Any) -> Any:
    """Those that are data make a window, and the others then apply to that."""
    trace, given = x.graph, list(key) if isinstance(key, tuple) else [key]
    spare = x.ndim - sum(entry is not None and entry is not ... for entry in given)
    if spare < 0 or sum(entry is ... for entry in given) > 1:
        raise DefinitionError(f"too many indices for the shape {show_shape(x.shape)}.")
    at = next((n for n, entry in enumerate(given) if entry is ...), len(given))
    given[at : at + 1] = [_WHOLE] * spare
    axes = [n for n, entry in enumerate(given) if entry is not None]
    if not any(_is_data(trace, given[n], length) for n, length in zip(axes, x.shape, strict=True)):
        return indexing.select(x, key)
    numbers: list[Any] = []
    extents: dict[int, Size | None] = {}
    for axis, (n, length) in enumerate(zip(axes, x.shape, strict=True)):
        if not isinstance(given[n], slice):
            numbers.append(_position(trace, given[n], length, axis))
            extents[axis], given[n] = None, ...
        elif _is_data(trace, given[n], length):
            start, step, extents[axis] = _span(trace, given[n], length)
            numbers += [start, step]
            given[n] = _WHOLE
    part = trace.apply(window, [x, *numbers], {"axes": list(extents), "extents": list(extents.values())})
    rest = tuple(entry for entry in given if entry is not ...)
    return part if all(map(_is_whole, rest)) else indexing.select(part, rest)


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and entry.start is None and entry.stop is None and entry.step is None


def _is_data(trace: Any, entry: Any, length: Size) -> bool:
    parts = (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else (entry,)
    return not _is_whole(entry) and any(map(trace.is_data, (*parts, length)))


def integer(trace: Any, value: Any, role: str) -> Any:
    """As a traced scalar."""
    if not isinstance(value, GraphValue):
        return trace.number(_plain(value, role))
    if value.ndim or value.dtype.kind not in "iu":
        raise DefinitionError(f"{role} must be an integer, found {value.node.type}.")
    return value


def as_size(value: Any) -> Any:
    """A Dim for a traced integer. Any other value is left alone."""
    if not isinstance(value, GraphValue):
        return value
    trace: Any = value.graph
    count = trace.number(integer(trace, value, "a size"), weak=True)
    trace.require(count >= 0, "a size cannot be negative.")
    return trace.size_of(count)


def _plain(value: Any, role: str) -> Any:
    if isinstance(value, bool | np.bool_ | str):
        raise DefinitionError(f"{role} must be an integer, found {value!r}.")
    size_node(value, role)
    return int(value) if isinstance(value, np.integer | np.ndarray) else value


def _position(trace: Any, index: Any, length: Size, axis: int) -> Any:
    if not trace.is_data(index) and not trace.is_data(length):
        if not -length <= (index := _plain(index, "an index")) < length:
            raise BoundsError(f"index {index} is out of range on axis {axis}, whose size is {length}.")
        return trace.number(index + length if index < 0 else index)
    index = integer(trace, index, "an index")
    if (key := ("position", index.node, size_node(length))) not in trace.scope.memo:
        trace.lookups[line := users_line()] = None
        trace.scope.memo[key] = trace.apply(position, [index], {"length": length, "place": line})
    return trace.scope.memo[key]


def _span(trace: Any, entry: slice, length: Size) -> tuple[Any, Any, Size]:
    """Its start, its step and its extent, as Python clamps them."""
    step, role = 1 if entry.step is None else entry.step, "the step of a slice"
    if trace.is_data(step):
        step, is_backward = trace.number(integer(trace, step, role), weak=True), False
        trace.require(step > 0, "the step of a slice that is data must be positive.")
    elif not (step := as_integer(step, role)):
        raise DefinitionError(f"{role} cannot be 0.")
    else:
        is_backward = step < 0

    def bound(given: Any, default: Any) -> Any:
        if given is None:
            return trace.number(default)
        given = integer(trace, given, "a bound of a slice")
        if (key := ("bound", given.node, size_node(length), is_backward)) not in trace.scope.memo:
            attributes = {"length": length, "is_backward": is_backward}
            trace.scope.memo[key] = trace.apply(slice_bound, [given], attributes)
        return trace.scope.memo[key]

    start = bound(entry.start, length - 1 if is_backward else 0)
    stop = bound(entry.stop, -1 if is_backward else length)
    distance = ops.maximum(ops.subtract(start, stop) if is_backward else ops.subtract(stop, start), 0)
    if trace.is_data(step):  # it may be too large to add to
        count = ops.where(distance > 0, ops.add(ops.floor_divide(ops.subtract(distance, 1), step), 1), 0)
        step = ops.minimum(step, ops.maximum(distance, 1))
    else:
        count = ops.floor_divide(ops.add(distance, abs(step) - 1), abs(step)) if abs(step) > 1 else distance
    return start, trace.number(step), trace.size_of(count)
