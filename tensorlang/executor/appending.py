"""Append to a key-value cache in place, when the caller feeds it back.

    present = concatenate([past, new])    becomes    storage[n : n + k] = new;  present = storage[: n + k]

The storage has room to spare, and the caller gets a view of it. Only the newest view is ever extended, and
only once, so no call changes an element that an earlier one returned.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import ArgumentError, user_facing
from tensorlang.executor.interface import Interface
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ir.arrays import Array
from tensorlang.ir.expr import Expr, Var
from tensorlang.ir.plain import storable
from tensorlang.ops.imported import overwrite
from tensorlang.ops.sizes import size, size_node
from tensorlang.reference.sizes import shape_at, size_at
from tensorlang.runtime.code import new_array

_LEAST_ROOM = 64  # rows


@storable
@dataclass(frozen=True, eq=False)
class GrowingCache:
    past: int  # among the inputs
    present: int  # among the outputs
    axis: int
    filled: Expr  # the old rows and the new


def growing_caches(graph: Graph) -> tuple[GrowingCache, ...]:
    """Each output that extends an input which nothing else reads. The graph has been through no fusion."""
    users, found = graph.users(), []
    for position, output in enumerate(graph.outputs):
        node = _behind_names(output)
        if node.op != "append" and not (node.op == "concatenate" and len(node.inputs) == 2):
            continue
        (given, new, *_), axis = node.inputs, node.attributes.get("axis", 2)
        past = _behind_sizes(given)
        is_own = past.op == "input" and users[given] == [node] and (past is given or users[past] == [given])
        is_own &= given is not new and {past, given}.isdisjoint(graph.outputs)
        is_sole = sum(_behind_names(each) is node for each in graph.outputs) == 1
        length = given.type.sizes[axis]
        if (
            is_own
            and is_sole
            and isinstance(length, Var)
            and past.type.sizes[axis] is length
            and past.dtype == new.dtype
        ):
            filled = size_node(size(past.shape[axis] + new.shape[axis]))
            found.append(GrowingCache(graph.inputs.index(past), position, axis, filled))
    return tuple(found)


def _behind_names(node: Node) -> Node:
    while node.op == "reshape" and node.inputs[0].type == node.type:
        node = node.inputs[0]
    return node


def _behind_sizes(node: Node) -> Node:
    """A reshape that changes one size only says that it equals another."""
    if node.op != "reshape" or len(node.shape) != len(node.inputs[0].shape):
        return node
    changes = sum(a is not b for a, b in zip(node.type.sizes, node.inputs[0].type.sizes, strict=True))
    return node.inputs[0] if changes <= 1 else node


def with_storage(graph: Graph, caches: Sequence[GrowingCache]) -> Graph:
    """Each cache's output is its whole storage. Last comes whether every sequence's rows were at the end."""
    new, copies, outputs = graph.with_nodes([], []), dict[Node, Node](), dict[int, Node]()
    by_node = {_behind_names(graph.outputs[each.present]): each for each in caches}
    pasts = {x for node in by_node for x in (node.inputs[0], _behind_sizes(node.inputs[0]))}
    capacities: dict[Expr, str] = {}
    are_at_end: dict[Node, GraphValue] = {}
    for node in graph.nodes:
        if (cache := by_node.get(node)) is not None:
            past, values, *starts = node.inputs
            start, axis, shape = past.shape[cache.axis], cache.axis, list[Any](past.shape)
            shape[axis] = capacity = capacities.setdefault(past.type.sizes[axis], f"room for {start}")
            new.usual_sizes[capacity] = 2 * graph.usual_sizes.get(str(start), _LEAST_ROOM)
            storage = overwrite(
                new.input(shape, past.dtype, _behind_sizes(past).name), new.value(copies[values]), axis, start
            )
            storage.name, outputs[cache.present] = graph.outputs[cache.present].name, storage.node
            copies[node] = ops.slice(storage, [0], [node.shape[axis]], axes=[axis]).node
            are_at_end |= {x: ops.all(new.value(copies[x]) == start) for x in starts}
        elif node not in pasts:
            copies[node] = new.add(node.reading(copies)).node
    new.outputs = [outputs.get(n, copies[node]) for n, node in enumerate(graph.outputs)]
    if are_at_end:
        new.output(ops.all(ops.concatenate([each[None] for each in are_at_end.values()])))
    return new


class Appender:
    """A call of the graph `with_storage`. `general` takes the calls that do more than append."""

    def __init__(
        self, interface: Interface, caches: Sequence[GrowingCache], kernel: Any, general: Callable[..., Any]
    ) -> None:
        self._interface, self._caches, self._kernel, self._general = interface, caches, kernel, general
        pasts, presents = {each.past for each in caches}, {each.present for each in caches}
        self._others = [n for n in range(len(interface.inputs)) if n not in pasts]
        self._results = [(n, x) for n, x in enumerate(kernel._compiled.outputs) if n not in presents]
        self._lengths = [interface.outputs[each.present].shape[each.axis] for each in caches]
        self._sizes = {size for each in caches for size in (each.filled, *self._lengths)}
        self._axes = {  # one that gives each Dim
            size: (n, axis)
            for n, buffer in enumerate(interface.inputs)
            for axis, size in enumerate(buffer.shape)
            if isinstance(size, Var)
        }
        self._starts = [interface.inputs[each.past].shape[each.axis] for each in caches]
        self._passed = [size for size in self._axes if size in kernel._compiled.sizes]
        self._newest: dict[int, tuple[object, Array]] = {}  # by the id of a view that lives, its storage
        self._is_padded = False

    @user_facing
    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        if named.keys() & (
            {"out", "sizes"} - {each.name for each in self._interface.inputs} if named else ()
        ):
            return self._general(*positional, **named)
        given: Sequence[Any] = self._interface.ordered(positional, named)
        stores = [self._newest.pop(id(given[each.past]), (None, None))[1] for each in self._caches]
        if any(each is None for each in stores) or any(type(x) is not np.ndarray for x in given):
            given = self._interface.checked(given)[0]
        try:
            return self._append(given, stores)
        except (ArgumentError, IndexError):
            self._interface.checked(given)  # whose messages know nothing of the storage
            raise

    def _append(self, given: Sequence[Array], stores: Sequence[Array | None]) -> Any:
        sizes = {size: given[n].shape[axis] for size, (n, axis) in self._axes.items()}
        values = {size: size_at(size, sizes) for size in {*self._sizes, *self._starts}}
        self._is_padded &= any(values[start] for start in self._starts)  # until the next prompt
        pairs = zip(self._caches, self._lengths, strict=True)
        if self._is_padded or any(values[cache.filled] != values[length] for cache, length in pairs):
            return self._general(*given)
        outputs: list[Any] = [None] * (len(self._caches) + len(self._results))
        for n, buffer in self._results:
            outputs[n] = new_array(buffer, shape_at(buffer, sizes), "output")
        self._place_storage(given, stores, values, outputs)
        inputs = (given[n] for n in self._others)
        self._kernel(*inputs, out=tuple(outputs), sizes={x.name: sizes[x] for x in self._passed})
        if len(outputs) > len(self._interface.outputs) and not outputs.pop():
            self._is_padded = True
            return self._general(*given)
        for cache in self._caches:
            storage = outputs[cache.present]
            view = outputs[cache.present] = storage[_up_to(values[cache.filled], cache.axis)]
            self._newest[id(view)] = weakref.ref(view, self._forgetting(id(view))), storage
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _place_storage(
        self,
        given: Sequence[Array],
        stores: Sequence[Array | None],
        values: Mapping[Expr, int],
        outputs: list[Any],
    ) -> None:
        """Caches of one length have one capacity. Until one is fed back, it has no room to spare."""
        capacities: dict[Expr, int] = {}
        for cache, start, storage in zip(self._caches, self._starts, stores, strict=True):
            needed = values[cache.filled]
            own = needed if storage is None else storage.shape[cache.axis]
            own = own if own >= needed else needed + max(needed // 2, _LEAST_ROOM)
            capacities[start] = max(capacities.get(start, 0), own)
        for cache, start, storage in zip(self._caches, self._starts, stores, strict=True):
            past, axis, capacity = given[cache.past], cache.axis, capacities[start]
            if past.shape[axis] != values[start]:
                raise ArgumentError("the caches differ in length.")
            if storage is None or storage.shape[axis] != capacity or storage.strides != past.strides:
                shape = (*past.shape[:axis], capacity, *past.shape[axis + 1 :])
                storage = new_array(self._interface.outputs[cache.present], shape, "output")
                np.copyto(storage[_up_to(values[start], axis)], past, "no")
            outputs[cache.present] = storage

    def _forgetting(self, key: int) -> Callable[[object], object]:
        newest = self._newest
        return lambda _: newest.pop(key, None)


def _up_to(count: int, axis: int) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(count),)
