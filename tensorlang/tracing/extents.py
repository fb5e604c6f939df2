"""Sizes that are data, where they meet other sizes. Only the kernels know whether two are equal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.ops.contractions import axis_labels
from tensorlang.ops.operator import Kind, Operator
from tensorlang.ops.positions import window
from tensorlang.ops.sizes import Size, as_axis, entries, is_one, same_size, size


def with_equal_sizes(
    trace: Any, operator: Operator, operands: Sequence[Any], attributes: dict[str, Any]
) -> list[Any]:
    """The operands, with one size for the axes that the operator pairs. Some are checked; others stretch."""
    arrays = [
        x if isinstance(x, GraphValue) or not getattr(x, "ndim", 0) else trace.constant(x) for x in operands
    ]
    labels = _labels(operator, [getattr(x, "ndim", 0) for x in arrays], attributes)
    met: defaultdict[Hashable, list[Size]] = defaultdict(list)
    for x, own in zip(arrays, labels, strict=False):
        for label, length in zip(own, getattr(x, "shape", ()), strict=False):
            met[label] += [] if is_one(length) and isinstance(label, int) else [length]
    common: dict[Hashable, Size | None]
    if operator is ops.broadcast_to:
        wanted = dict(enumerate(map(size, reversed(entries(attributes["shape"]))), 1))
        common = {label: wanted.get(-label) for label in met if isinstance(label, int)}
    else:
        common = {
            label: _common(trace, sizes, isinstance(label, int)) for label, sizes in met.items() if sizes
        }
    for n, own in enumerate(labels):
        for axis, label in enumerate(own):
            arrays[n] = _resized(trace, arrays[n], axis, common.get(label), isinstance(label, int))
    return arrays


def _labels(operator: Operator, ranks: Sequence[int], attributes: dict[str, Any]) -> list[Sequence[Hashable]]:
    """Of each operand's axes. Those that broadcast are numbered from the last."""
    if operator.kind is Kind.ELEMENTWISE or operator is ops.broadcast_to:
        return [range(-rank, 0) for rank in ranks]
    if operator is ops.concatenate:
        along = as_axis(attributes["axis"], ranks[0], "concatenate")
        return [
            [(n,) if axis == along else str(axis) for axis in range(rank)] for n, rank in enumerate(ranks)
        ]
    if operator.name in ("gather", "scatter"):  # the indices, and the values that go with them
        return [(), *(range(-rank, 0) if rank == max(ranks[1:]) == 1 else () for rank in ranks[1:])]
    terms = {
        "matmul": ["..." + "ik"[-ranks[0] :], "..." + "kj"[: ranks[-1]]],
        "vecdot": ["...k", "...k"],
        "einsum": str(attributes.get("subscripts")).replace(" ", "").partition("->")[0].split(","),
    }.get(operator.name, [])
    found = [axis_labels(term, rank) for term, rank in zip(terms, ranks, strict=False)]
    return list(found) if list(map(len, found)) == list(ranks) else []


def _common(trace: Any, sizes: Sequence[Size], broadcasts: bool) -> Size:
    found = next((each for each in sizes if not trace.is_data(each)), None)
    if found is not None:
        return found
    first, *others = sizes
    for other in others if broadcasts else ():
        if not same_size(first, other):
            first = trace.size_of(
                ops.where(trace.number(first) == 1, trace.number(other), trace.number(first))
            )
    return first


def _resized(trace: Any, x: Any, axis: int, wanted: Size | None, broadcasts: bool) -> Any:
    own = x.shape[axis]
    if wanted is None or same_size(own, wanted) or not (trace.is_data(own) or trace.is_data(wanted)):
        return x
    if broadcasts and is_one(own):
        return x
    length = trace.number(own)
    fits = length == trace.number(wanted)
    trace.require(fits | (length == 1) if broadcasts else fits, "the shapes of these arrays do not match.")
    if broadcasts:
        return trace.apply(ops.stretch, [x], {"shape": [*x.shape[:axis], wanted, *x.shape[axis + 1 :]]})
    return trace.apply(window, [x, trace.number(0), trace.number(1)], {"axes": [axis], "extents": [wanted]})
