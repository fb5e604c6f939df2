"""What masks select.

`x[m]` is recorded as NumPy defines it, as a read at the positions where `m` holds, and their number is a Dim
that the data gives. But most selections end in a reduction or an assignment. Those are recorded over whole
arrays under the mask, so nothing needs the positions:

    y[m] = np.sqrt(x[m])    becomes    y = where(m, sqrt(x), y)
    x[m].sum()              becomes    sum(where(m, x, 0))
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorlang import ops
from tensorlang.graph.node import Node
from tensorlang.ir.traverse import postorder
from tensorlang.ops import advanced
from tensorlang.ops.operator import OPERATORS, Kind, Operator, frozen
from tensorlang.ops.sizes import as_axes, is_one, product, same_size, size_node
from tensorlang.tracing.known import is_known, known

Array = Any


@dataclass(frozen=True, eq=False)
class Selection:
    mask: Node
    positions: Node  # in the flattened mask
    coordinates: tuple[Node, ...]

    @property
    def rank(self) -> int:
        return len(self.coordinates)


class Dense(NamedTuple):
    """A value with one element for each that a mask selects, as the array that it could be selected from."""

    selection: Selection
    node: Node  # it has the mask's axes in place of that one axis, or axes of 1 that broadcast to them
    after: int  # the number of axes after those


class Selections:
    """Those of one trace."""

    def __init__(self, trace: Any) -> None:
        self._trace = weakref.proxy(trace)  # a cycle would keep its constants until the next collection
        self._by_mask: dict[int, Selection] = {}
        self._by_coordinate: dict[Node, Selection] = {}
        self._dense: dict[Node, Dense] = {}  # of the coordinates, and of what is read at them
        self._numbers: dict[Hashable, int] = {}
        self._number_of: dict[Node, int] = {}

    def of(self, mask: Array) -> Selection:
        """`x > 0` is often written twice in a line, and both select the same."""
        number = self._number(mask.node)
        if number not in self._by_mask or not self._trace.is_in_scope(self._by_mask[number].positions):
            self._by_mask[number] = self._new(mask)
        return self._by_mask[number]

    def _number(self, node: Node) -> int:
        for each in postorder(
            [node], lambda x: [] if x in self._number_of or x.op not in OPERATORS else x.inputs
        ):
            if each not in self._number_of:
                key: Hashable = each
                if each.op in OPERATORS:
                    operands = [self._number_of[x] if isinstance(x, Node) else (x,) for x in each.operands]
                    key = each.op, frozen([operands, list(each.attributes.values())])
                self._number_of[each] = self._numbers.setdefault(key, len(self._numbers))
        return self._number_of[node]

    def _new(self, mask: Array) -> Selection:
        trace = self._trace
        if is_known(mask):
            positions = trace.constant(np.flatnonzero(known(mask)))
        else:
            # Each element writes its position to the next free place, so the loop has no branch.
            count, flat = trace.size_of(ops.sum(mask)), ops.reshape(mask, mask.size)
            places, room = ops.cumsum(flat) - flat, ops.broadcast_to(trace.constant(np.int64(0)), count + 1)
            positions = ops.slice(advanced.scatter([room, trace.arange(mask.size), places]), 0, count)
        coordinates = []
        for axis, length in enumerate(mask.shape):
            stride = product(mask.shape[axis + 1 :])
            quotient = positions if is_one(stride) else ops.floor_divide(positions, stride)
            coordinates.append((ops.remainder(quotient, length) if axis else quotient).node)
        selection = Selection(mask.node, positions.node, tuple(coordinates))
        for axis, node in enumerate(coordinates):
            shape = [length if n == axis else 1 for n, length in enumerate(mask.shape)]
            self._dense[node] = Dense(selection, ops.reshape(trace.arange(shape[axis]), shape).node, 0)
            self._by_coordinate[node] = selection
        return selection

    def picking(self, x: Array, indices: Sequence[Array], axis: int) -> Selection | None:
        """The selection, if those indices stand for a mask over those axes of `x`."""
        found = self._by_coordinate.get(indices[0].node)
        if found is None or tuple(each.node for each in indices) != found.coordinates:
            return None
        return found if all(map(same_size, found.mask.shape, x.shape[axis:])) else None

    def note(self, node: Node, dense: Dense) -> None:
        self._dense[node] = dense

    def is_selected(self, node: Node) -> bool:
        return node in self._dense

    def dense(self, value: Array) -> Dense | None:
        counts = {each.selection.positions.type.sizes[0] for each in self._dense.values()}

        def may_be_selected(node: Node) -> list[Node]:
            is_followed = node not in self._dense and node.op in OPERATORS
            return [x for x in node.inputs if is_followed and not counts.isdisjoint(x.type.sizes)]

        if counts.isdisjoint(value.node.type.sizes):
            return None
        found: dict[Node, Dense | None] = {}
        for node in postorder([value.node], may_be_selected):
            forms = [found.get(x) if isinstance(x, Node) else None for x in node.operands]
            is_derived = node not in self._dense and node.op in OPERATORS and any(forms)
            found[node] = self._derived(node, forms) if is_derived else self._dense.get(node)
        return found[value.node]

    def _derived(self, node: Node, forms: list[Dense | None]) -> Dense | None:
        trace, attributes = self._trace, node.attributes
        operands = [trace.value(x) if isinstance(x, Node) else x for x in node.operands]
        selection, source, after = next(filter(None, forms))
        if node.kind is Kind.ELEMENTWISE:
            whole = self.spread(operands, forms, selection, after)
            if whole is None:
                return None
            return Dense(selection, trace.record(OPERATORS[node.op], whole, attributes).node, after)
        if node.op in ("take", "gather") and not forms[0] and attributes["axis"] is not None:
            table, axis = operands[0], attributes["axis"]
            indices = self.spread(operands[1:], forms[1:], selection, after)
            rest = table.ndim - axis - len(operands[1:])
            if not indices or not all(_is_positive(length) for length in table.shape[axis:]):
                return None
            safe = [ops.where(self.mask(selection, after), each, False) for each in indices]
            return Dense(selection, advanced.gather([table, *safe], axis).node, after + rest)
        if selection.rank > 1 or not forms[0] or any(forms[1:]):
            return None
        x, axis = trace.value(source), operands[0].ndim - 1 - after
        if node.op == "transpose":
            moved = ops.transpose(x, attributes["axes"])
            return Dense(selection, moved.node, x.ndim - 1 - attributes["axes"].index(axis))
        if node.op == "slice" and axis not in attributes["axes"]:
            return Dense(selection, ops.slice(x, **attributes).node, after)
        if node.kind is Kind.REDUCTION and not operands[1:] and axis not in attributes["axes"]:
            gone = sum(n > axis for n in attributes["axes"]) if x.ndim > len(node.shape) else 0
            return Dense(selection, trace.record(OPERATORS[node.op], [x], attributes).node, after - gone)
        old, new = ([n for n, size in enumerate(y.shape) if not is_one(size)] for y in (operands[0], node))
        if node.op == "reshape" and axis in old and len(old) == len(new):
            if not all(same_size(operands[0].shape[a], node.shape[b]) for a, b in zip(old, new, strict=True)):
                return None
            place = new[old.index(axis)]
            shape = [x.shape[axis] if n == place else size for n, size in enumerate(node.shape)]
            return Dense(selection, ops.reshape(x, shape).node, len(shape) - 1 - place)
        return None

    def spread(
        self, values: Sequence[Any], forms: Sequence[Dense | None], selection: Selection, after: int
    ) -> list[Any] | None:
        """Operands that broadcast together, over the whole mask, unless one of them has no such form."""
        whole = []
        for x, form in zip(values, forms, strict=True):
            if form and (form.selection, form.after) == (selection, after):
                x = self._trace.value(form.node)
            elif getattr(x, "ndim", 0) > after:
                axis = x.ndim - 1 - after
                if not is_one(x.shape[axis]):
                    return None
                x = ops.reshape(x, [*x.shape[:axis], *[1] * selection.rank, *x.shape[axis + 1 :]])
            whole.append(x)
        return whole

    def mask(self, selection: Selection, after: int) -> Array:
        mask = self._trace.value(selection.mask)
        return ops.reshape(mask, [*mask.shape, *[1] * after]) if after else mask


def _is_positive(length: Any) -> bool:
    return length > 0 if isinstance(length, int) else False


def coordinates(mask: Array) -> list[Array]:
    """As `np.nonzero`."""
    return list(map(mask.graph.value, mask.graph.selections.of(mask).coordinates))


def gathered(x: Array, indices: Sequence[Array], axis: int) -> Array:
    trace, end = x.graph, axis + len(indices)
    if not (selection := trace.selections.picking(x, indices, axis)):
        return advanced.gather([x, *indices], axis) if indices[1:] else ops.take(x, indices[0], axis)
    flat = ops.reshape(x, [*x.shape[:axis], product(x.shape[axis:end]), *x.shape[end:]]) if indices[1:] else x
    result = trace.apply(ops.take, [flat, trace.value(selection.positions)], {"axis": axis})
    trace.selections.note(result.node, Dense(selection, x.node, x.ndim - end))
    return result


def scattered(x: Array, indices: Sequence[Array], axis: int, values: Array, combine: str) -> Array:
    """A copy of `x` with the values at those indices."""
    selections, after = x.graph.selections, x.ndim - axis - len(indices)
    forms = [selections.dense(each) for each in indices]
    if (first := next(filter(None, forms), None)) and all(each.ndim <= 1 for each in indices):
        selection = first.selection
        places = selections.spread(indices, forms, selection, 0)
        whole = selections.spread([values], [selections.dense(values)], selection, after)
        if places and whole and combine == "last" and selections.picking(x, indices, axis):
            return ops.where(selections.mask(selection, after), ops.broadcast_to(whole[0], x.shape), x)
        if places and whole:
            places[0] = ops.broadcast_to(places[0], selection.mask.shape)
            return advanced.scatter([x, *whole, *places, selections.mask(selection, 0)], axis, combine, True)
    return advanced.scatter([x, values, *indices], axis, combine)


def reduced(operator: Operator, x: Array, attributes: dict[str, Any]) -> Array | None:
    """A reduction along what a mask selects, as one over the whole array."""
    selections, name = x.graph.selections, operator.name
    if name not in ("sum", "prod", "any", "all", "max", "min", "mean", "var") or x.dtype.kind not in tuple(
        "biufc"
    ):
        return None
    if not (form := selections.dense(x)):
        return None
    selection, source, after = form
    axis, axes = x.ndim - 1 - after, as_axes(next(iter(attributes.values())), x.ndim, name)
    if axis not in axes:
        return None
    value, mask, extra = x.graph.value(source), selections.mask(selection, after), selection.rank - 1
    over = [n + extra * (n > axis) for n in axes] + list(range(axis + 1, axis + 1 + extra))
    options = dict(list(attributes.items())[2:])

    def fold(fold: Any, value: Array, nothing: Any, keepdims: bool = False, **options: Any) -> Array:
        return fold(ops.where(mask, value, value.dtype.type(nothing)), over, keepdims, **options)

    if name in ("mean", "var"):
        dtype = np.mean(np.zeros(1, x.dtype)).dtype
        value = ops.astype(value, np.promote_types(dtype, np.float32))
        count = ops.astype(ops.sum(mask), value.real.dtype) * product(x.shape[n] for n in axes if n != axis)
        result = fold(ops.sum, value, 0, name == "var") / count
        if name == "var":
            squares = ops.square(abs(value - result))
            result, dtype = (
                fold(ops.sum, squares, 0) / ops.maximum(count - options["ddof"], 0),
                dtype.type().real.dtype,
            )
        result = ops.astype(result, dtype)
    elif name in ("max", "min"):
        if options["initial"] is None:
            x.graph.require(ops.any(mask), f"there is no {name}, since the mask selects nothing.")
        nothing = _limits(x.dtype)[name == "min"]
        result = fold(
            operator, value, nothing, initial=nothing if options["initial"] is None else options["initial"]
        )
    else:
        result = fold(operator, value, name in ("prod", "all"), **options)
    kept = [
        1 if n in axes else size for n, size in enumerate(x.shape) if n not in axes or attributes["keepdims"]
    ]
    return result if list(map(size_node, kept)) == list(result.node.type.sizes) else ops.reshape(result, kept)


def _limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)
