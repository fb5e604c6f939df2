"""Whole tensors: plain formulas, recurrences and scatters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlang.ir.definition import Formula, self_distances
from tensorlang.ir.expr import Binary, Buffer, Expr, Op, Reduced, Var
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import replace_nodes
from tensorlang.reference.arithmetic import OPERATIONS, Array
from tensorlang.reference.batch import Batch, chosen, earliest
from tensorlang.reference.faults import sound
from tensorlang.reference.fold import complete
from tensorlang.reference.interpreter import Interpreter, interpret
from tensorlang.reference.plan import ExprPlan, FoldPlan

Points = dict[Expr, Batch]  # the value of each axis at a batch of points


def fill(
    out: Array, name: str, formula: Formula, arrays: Mapping[Buffer, Array], sizes: Mapping[Var, int]
) -> None:
    def work(interpreter: Interpreter) -> None:
        if formula.targets:
            _scatter(interpreter, name, formula, out)
        else:
            _sweep(interpreter, formula, out)

    readable = arrays if formula.previous is None else {**arrays, formula.previous: out}
    interpret(work, name, formula.expressions, readable, sizes)


def _blocks(extents: dict[Var, int], limit: int) -> Iterator[tuple[Points, tuple[int, ...]]]:
    """Boxes of at most `limit` points that cover the extents, each with the shape of its batch."""
    pieces = []
    for extent in reversed(extents.values()):
        length = max(min(extent, limit), 1)
        limit //= length
        pieces.append([range(start, min(start + length, extent)) for start in range(0, extent, length)])
    for box in itertools.product(*reversed(pieces)):
        points: Points = {}
        shape: tuple[int, ...] = ()
        for axis, piece in zip(reversed(extents.keys()), reversed(box), strict=True):
            if len(piece) == 1:
                points[axis] = Batch(np.array(piece.start))
            else:
                points[axis] = Batch(np.arange(piece.start, piece.stop).reshape((-1,) + (1,) * len(shape)))
                shape = (len(piece), *shape)
        yield points, shape


def _sweep(interpreter: Interpreter, formula: Formula, out: Array) -> None:
    """A plain formula is a recurrence with no axis to sweep."""
    if not out.size:
        return
    extents = dict(zip(formula.axes, out.shape, strict=True))
    swept = [axis for axis, _ in formula.sweep]
    free = {axis: extent for axis, extent in extents.items() if axis not in swept}
    plan = ExprPlan([formula.value], formula.axes, interpreter.folds)
    invariants = interpreter.invariants(plan.captured)
    longest_front = max(interpreter.batch_size // math.prod(free.values()), 1)
    for front in _fronts(formula, extents, longest_front):
        for points, shape in _blocks(free, interpreter.batch_size):
            for axis, positions in zip(swept, front, strict=True):
                column = (-1,) + (1,) * len(shape) if len(positions) > 1 else ()
                points[axis] = Batch(positions.reshape(column))
            (value,) = complete(interpreter.run(plan, {**invariants, **points}))
            out[tuple(points[axis].data for axis in formula.axes)] = sound(value)


def _fronts(formula: Formula, extents: Mapping[Var, int], limit: int) -> Iterator[Sequence[Array]]:
    """Positions along the swept axes, in groups that read only earlier groups: a table's diagonals."""
    if not formula.sweep:
        yield ()
        return
    distances = self_distances([formula.value], formula.previous, formula.axes)
    reads = [dict(zip(formula.axes, distance, strict=True)) for distance in distances]
    # An element's turn is a weighted sum of its positions. A step back along an axis must outweigh the
    # furthest that any read looks ahead along the axes inside it.
    ahead = [0] * len(reads)
    turns = np.zeros((), np.int64)
    for axis, step in reversed(formula.sweep):
        weight = 1 + min(max(0, *ahead), int(turns.max()))
        for n, read in enumerate(reads):
            gap = read[axis]
            ahead[n] += weight * (extents[axis] if gap is None else gap * step)
        turns = np.add.outer(weight * np.arange(extents[axis])[::step], turns)
    order = np.argsort(turns, axis=None, kind="stable")
    ends = np.cumsum(np.unique(turns, return_counts=True)[1])
    for begin, end in itertools.pairwise(itertools.chain([0], ends)):
        for start in range(begin, end, limit):
            yield np.unravel_index(order[start : min(start + limit, end)], turns.shape)


def _scatter(interpreter: Interpreter, name: str, formula: Formula, out: Array) -> None:
    total = formula.value
    while not isinstance(total, Reduced):
        (total,) = total.children  # type: ignore[assignment]
    reduction, targets = total.reduction, dict(formula.targets)
    (step,) = reduction.combiner.results
    assert isinstance(step, Binary)
    # Steps reach an element one at a time, so a float sum is kept accurate by a wider type.
    wider = np.float64 if total.dtype.bits < 64 else np.longdouble
    totals = np.empty(out.shape, wider if total.dtype.is_float and step.op is Op.ADD else total.dtype.numpy)
    free = {axis: extent for axis, extent in zip(formula.axes, out.shape, strict=True) if axis not in targets}
    plan = FoldPlan(reduction, interpreter.folds, list(targets.values()))
    outer = ExprPlan(plan.captured, free, interpreter.folds)
    invariants = interpreter.invariants(outer.captured)
    places = [n for n, axis in enumerate(formula.axes) if axis in targets]
    by_free_axes = np.moveaxis(totals, places, range(len(places)))
    for points, shape in _blocks(free, interpreter.batch_size):
        captured = complete(interpreter.run(outer, {**invariants, **points}))
        scope = {**points, **dict(zip(plan.captured, captured, strict=True))}
        if out.size:
            block: tuple[Any, ...] = (..., *(points[axis].data for axis in free))
            by_free_axes[block] = sound(scope[reduction.initial[0]])
        fold = interpreter.fold(plan, scope, shape)
        box, faults = complete(fold.box())
        sound(Batch(out, faults))
        for run in fold.runs(box):
            elements, body = complete(fold.elements(*run))
            where = [body[targets[axis]] if axis in targets else points[axis] for axis in formula.axes]
            indices, active = [index.data for index in where], body[plan.active].data
            outside = interpreter.finder.outside(f"scatters to {label(name)}", out.shape, indices)
            misplaced = chosen(active, earliest([*(index.faults for index in where), outside]))
            values = sound(Batch(elements.members[0], earliest([elements.faults, misplaced])))
            flat = sum(index * math.prod(out.shape[n + 1 :]) for n, index in enumerate(indices))
            flat, values, active = np.broadcast_arrays(flat, values, active)
            OPERATIONS[step.op].at(totals.reshape(-1), flat[active], values[active].astype(totals.dtype))
    finished = Var.fresh("total", total.dtype)
    rounding = ExprPlan([replace_nodes(formula.value, {total: finished})], None, {})
    (value,) = complete(interpreter.run(rounding, {finished: Batch(totals.astype(total.dtype.numpy))}))
    out[...] = value.data
