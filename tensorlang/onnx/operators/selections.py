"""Operators that rank elements, or keep as many as the data says."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.ir.expr import Int
from tensorlang.ir.traverse import walk
from tensorlang.onnx.bodies import repeat
from tensorlang.onnx.context import Context, Converter, along, cast, widened
from tensorlang.onnx.operators.indexing import gather_elements
from tensorlang.ops.advanced import gather, scatter
from tensorlang.ops.sizes import Size, as_axis, product, size_node

_Optional = GraphValue | None


def _places(c: Context, count: Size, values: Any, places: Any, mask: Any) -> Any:
    """A vector of int64, filled where the mask holds."""
    return scatter([ops.broadcast_to(c.size(0), [count]), values, places, mask], 0, "last", True)


def _true_places(c: Context, mask: GraphValue) -> Any:
    flat = mask.reshape([mask.size])
    return _places(c, c.sizes.bind(ops.sum(flat)), c.graph.arange(mask.size), ops.cumsum(flat) - 1, flat)


def _non_zero(c: Context, x: GraphValue) -> Any:
    places = _true_places(c, cast(x, np.bool_))[None]
    if not x.ndim:
        return places[:0]
    return ops.concatenate([places // product(x.shape[n + 1 :]) % x.shape[n] for n in range(x.ndim)])


def _compress(c: Context, x: GraphValue, condition: GraphValue, *, axis: int | None = None) -> Any:
    return ops.take(x, _true_places(c, condition), axis)


def _precedes(a: GraphValue, b: GraphValue) -> Any:
    """In the order of `np.sort`, where NaN is the largest."""
    return (a < b) | ((b != b) & (a == a))


def _top_k(c: Context, x: GraphValue, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    chosen, count = as_axis(axis, x.ndim, "it"), c.number(k)
    length = x.shape[chosen]
    if isinstance(count, int):
        return ops.topk(x, count, chosen, bool(largest))
    c.sizes.require_at_most(count, length, "k is {}, but the axis has {} elements.", count, length)
    numbers = [each.value for each in walk(size_node(count)) if isinstance(each, Int)]
    if bounds := [each for each in numbers if each < 2**16 and c.sizes.is_at_most(count, each)]:
        element, most = x.node.type.element, min(bounds)
        ends = (math.nan, -math.inf) if element.is_float else (element.highest, element.lowest)
        widths = [(0, c.sizes.greatest(most - length, 0) if n == chosen else 0) for n in range(x.ndim)]
        found = ops.topk(ops.pad(x, widths, "constant", ends[bool(largest)]), most, chosen, bool(largest))
        return [ops.slice(each, [0], [count], axes=[chosen]) for each in found]
    # With no bound on k, each element counts those that come before it.
    order = [*(n for n in range(x.ndim) if n != chosen), chosen]
    rows, places = x.transpose(order), c.graph.arange(length)
    pair = (rows[..., None], rows[..., None, :])[:: 1 if largest else -1]
    ranks = ops.sum(ops.where(places < places[:, None], ~_precedes(*pair[::-1]), _precedes(*pair)), -1)
    lead = [along(c.graph.arange(n), at, x.ndim) for at, n in enumerate(rows.shape[:-1])]
    indices = scatter([ops.broadcast_to(c.size(0), rows.shape), places, *lead, ranks])[..., :count]
    indices = indices.transpose(np.argsort(order).tolist())
    return gather_elements(c, x, indices, axis=chosen), indices


def _unique(c: Context, x: GraphValue, *, axis: int | None = None, sorted: int = 1) -> Any:
    """Each slice is compared with every other."""
    chosen = 0 if axis is None else as_axis(axis, x.ndim, "it")
    source = x.reshape([x.size]) if axis is None else x
    others = [n for n in range(source.ndim) if n != chosen]
    length, width = source.shape[chosen], product(source.shape[n] for n in others)
    rows, places = source.transpose(chosen, *others).reshape([length, width]), c.graph.arange(length)

    def first_where(mask: Any) -> Any:
        return ops.min(ops.where(mask, c.graph.arange(width), width), -1, initial=np.iinfo(np.int64).max)

    below, above = first_where(_precedes(rows, rows[:, None])), first_where(_precedes(rows[:, None], rows))
    first = ops.min(ops.where(below == above, places, length), 1, initial=np.iinfo(np.int64).max)
    is_first = first == places
    inverse = ops.sum(is_first & (below < above if sorted else places < first[:, None]), 1)
    count = c.sizes.bind(ops.sum(is_first))
    indices = _places(c, count, places, inverse, is_first)
    counts = scatter([ops.broadcast_to(c.size(0), [count]), c.size(1), inverse], 0, "sum")
    return ops.take(source, indices, chosen), indices, inverse, counts


def _non_max_suppression(
    c: Context,
    boxes: GraphValue,
    scores: GraphValue,
    most: _Optional = None,
    overlap: _Optional = None,
    threshold: _Optional = None,
    *,
    center_point_box: int = 0,
) -> Any:
    """Each step takes the best box left of every image and class, and drops those that it overlaps."""
    batch, classes, length = scores.shape
    boxes, scores = widened(c.sizes.resized(boxes, {0: batch, 1: length, 2: 4})), widened(scores)
    a, b = boxes[..., :2], boxes[..., 2:]
    ends = (a - b / 2, a + b / 2) if center_point_box else (ops.minimum(a, b), ops.maximum(a, b))
    edges = [each[..., n] for each in ends for n in range(2)]
    edges.append((edges[2] - edges[0]) * (edges[3] - edges[1]))
    images, places = c.graph.arange(batch)[:, None], c.graph.arange(length)
    limit = 0 if overlap is None else overlap.reshape(())

    def take_best(step: GraphValue, state: Sequence[GraphValue]) -> list[Any]:
        is_left, turns = state
        peak = ops.max(ops.where(is_left, scores, -math.inf), -1, True, -math.inf)
        best = ops.min(
            ops.where(is_left & (scores == peak), places, length), -1, initial=np.iinfo(np.int64).max
        )
        own = [gather([each, images, ops.minimum(best, length - 1)])[..., None] for each in edges]
        all_ = [each[:, None] for each in edges]
        sides = (ops.minimum(own[n + 2], all_[n + 2]) - ops.maximum(own[n], all_[n]) for n in range(2))
        shared = math.prod(ops.maximum(side, 0) for side in sides)
        is_best = places == best[..., None]
        is_left = is_left & ~is_best & ~(shared / (own[4] + all_[4] - shared) > limit)
        return [ops.any(is_left), is_left, ops.where(is_best, step, turns)]

    is_left = scores == scores if threshold is None else scores > threshold.reshape(())
    steps = ops.minimum(c.size(0) if most is None else most.reshape(()), length)
    _, (_, turns) = repeat(c, steps, [is_left, ops.broadcast_to(c.size(-1), scores.shape)], take_best)
    is_kept = turns >= 0
    counts = ops.sum(is_kept, -1).reshape([batch * classes])
    starts = (ops.cumsum(counts) - counts).reshape([batch, classes, 1])
    every = c.graph.arange(scores.size).reshape(scores.shape)
    kept = _places(c, c.sizes.bind(ops.sum(counts)), every, starts + turns, is_kept)[:, None]
    return ops.concatenate([kept // (classes * length), kept // length % classes, kept % length], 1)


CONVERTERS: dict[str, Converter] = {
    "Compress": _compress,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "TopK": _top_k,
    "Unique": _unique,
}
