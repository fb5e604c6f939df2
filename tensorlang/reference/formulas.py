"""Whole tensors: plain formulas, recurrences and scatters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tensorlang.ir.definition import Formula, comes_earlier
from tensorlang.ir.expr import TRUE, Binary, Buffer, Expr, Load, Op, Reduced, Reduction, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label
from tensorlang.ir.ranking import RANKINGS
from tensorlang.ir.traverse import replace_nodes, rewrite_both, walk
from tensorlang.reference.arithmetic import OPERATIONS, Array
from tensorlang.reference.batch import Batch, Faults, chosen, earliest
from tensorlang.reference.faults import FaultFinder, sound
from tensorlang.reference.fold import Scope, complete
from tensorlang.reference.interpreter import Interpreter, Source, interpret, load
from tensorlang.reference.plan import ExprPlan, FoldPlan

Points = dict[Expr, Batch]  # the value of each axis at a batch of points


def fill(
    outs: Sequence[Array],
    name: str,
    formula: Formula,
    arrays: Mapping[Buffer, Array | Source],
    sizes: Mapping[Var, int],
) -> None:
    """`outs` has one array, or one for each member of a recurrence."""
    states = dict(formula.states)
    own = dict(zip(states, outs, strict=False))
    values = [(_ordered(states[each], formula), own[each]) for each in formula.members_in_order()]

    def work(interpreter: Interpreter) -> None:
        if ranking := _ranking_in(formula):
            _rank(interpreter, formula, ranking, outs[0])
        elif formula.targets:
            _scatter(interpreter, name, formula, outs[0])
        else:
            _sweep(interpreter, formula, values or [(formula.value, outs[0])])

    readable = {**arrays, **{state: _so_far(state, array) for state, array in own.items()}}
    interpret(work, name, [value for value, _ in values] or formula.expressions, readable, sizes)


def _ordered(value: Expr, formula: Formula) -> Expr:
    """With one more index on each read of itself, which says whether the sweep has been there.

    That index mentions every swept axis, so no such read is taken out of the sweep as an invariant.
    """
    own = dict(formula.states)

    def order(written: IRNode, node: IRNode) -> IRNode:
        if not (isinstance(written, Load) and isinstance(node, Load) and node.buffer in own):
            return node
        is_earlier = TRUE if formula.is_in_step(written) else comes_earlier(node, formula)
        return node.replace(indices=(*node.indices, is_earlier))

    return rewrite_both(value, order)


def _so_far(state: Buffer, array: Array) -> Source:
    def read(indices: list[Array], finder: FaultFinder) -> tuple[Array, Faults]:
        *place, is_earlier = indices
        data, outside = load(array, state.name, place, finder)
        return data, earliest([outside, finder.later(label(state.name), place, np.asarray(is_earlier))])

    return read


def blocks(extents: dict[Var, int], limit: int) -> Iterator[tuple[Points, tuple[int, ...]]]:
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


def _sweep(interpreter: Interpreter, formula: Formula, members: Sequence[tuple[Expr, Array]]) -> None:
    """A plain formula is a recurrence with no axis to sweep. In each step, the members take turns."""
    if not members[0][1].size:
        return
    extents = dict(zip(formula.axes, members[0][1].shape, strict=True))
    swept = [axis for axis, _ in formula.sweep]
    free = {axis: extent for axis, extent in extents.items() if axis not in swept}
    plans = [ExprPlan([value], formula.axes, interpreter.folds) for value, _ in members]
    invariants: dict[ExprPlan, Scope] = {}
    longest_front = max(interpreter.batch_size // math.prod(free.values()), 1)
    for front in _fronts(formula, extents, longest_front):
        for plan, (_, out) in zip(plans, members, strict=True):
            if plan not in invariants:
                invariants[plan] = interpreter.invariants(plan.captured)
            for points, shape in blocks(free, interpreter.batch_size):
                for axis, positions in zip(swept, front, strict=True):
                    column = (-1,) + (1,) * len(shape) if len(positions) > 1 else ()
                    points[axis] = Batch(positions.reshape(column))
                (value,) = complete(interpreter.run(plan, {**invariants[plan], **points}))
                out[tuple(points[axis].data for axis in formula.axes)] = sound(value)


def _fronts(formula: Formula, extents: Mapping[Var, int], limit: int) -> Iterator[Sequence[Array]]:
    """Positions along the swept axes, in groups that read only earlier groups: a table's diagonals."""
    if not formula.sweep:
        yield ()
        return
    loads = (read for value in formula.expressions for read in formula.self_reads(value))
    reads = [dict(zip(formula.axes, map(Linear.of, read.indices), strict=True)) for read in loads]
    # An element's turn is a weighted sum of its positions. A step back along an axis must outweigh the
    # furthest that any read looks ahead along the axes inside it.
    ahead = [0] * len(reads)
    turns = np.zeros((), np.int64)
    for axis, step in reversed(formula.sweep):
        weight = 1 + min(max(0, *ahead), int(turns.max()))
        for n, read in enumerate(reads):
            gap = read[axis] - Linear.of(axis)
            ahead[n] += weight * (extents[axis] if gap.terms else gap.constant * step)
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
    op = step.op if isinstance(step, Binary) else None  # or else the last value stays
    # Steps reach an element one at a time, so a float sum is kept accurate by a wider type.
    wider = np.promote_types(total.dtype.numpy, np.float64 if total.dtype.part.bits < 64 else np.longdouble)
    totals = np.empty(out.shape, wider if total.dtype.is_inexact and op is Op.ADD else total.dtype.numpy)
    free = {axis: extent for axis, extent in zip(formula.axes, out.shape, strict=True) if axis not in targets}
    _sweep(interpreter, Formula(formula.axes, reduction.initial[0]), [(reduction.initial[0], totals)])
    plan = FoldPlan(reduction.replace(initial=()), interpreter.folds, list(targets.values()))
    outer = ExprPlan(plan.captured, free, interpreter.folds)
    invariants = interpreter.invariants(outer.captured)
    for points, shape in blocks(free, interpreter.batch_size):
        captured = complete(interpreter.run(outer, {**invariants, **points}))
        scope = {**points, **dict(zip(plan.captured, captured, strict=True))}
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
            combine = np.put if op is None else OPERATIONS[op].at
            combine(totals.reshape(-1), flat[active], values[active].astype(totals.dtype))
    finished = Var.fresh("total", total.dtype)
    rounding = ExprPlan([replace_nodes(formula.value, {total: finished})], None, {})
    (value,) = complete(interpreter.run(rounding, {finished: Batch(totals.astype(total.dtype.numpy))}))
    out[...] = value.data


def _ranking_in(formula: Formula) -> Reduction | None:
    reductions = (node for node in walk(formula.value) if isinstance(node, Reduction))
    return next((each for each in reductions if each.combiner.name in RANKINGS), None)


def _rank(interpreter: Interpreter, formula: Formula, ranking: Reduction, out: Array) -> None:
    """By a stable sort of each whole row."""
    along = formula.axes.index(formula.targets[-1][0])
    (length,) = (int(sound(each)) for each in interpreter.invariants(ranking.extents).values())
    count, shape = out.shape[along], [length if n == along else size for n, size in enumerate(out.shape[:-1])]
    axes = tuple(ranking.axes[0] if n == along else axis for n, axis in enumerate(formula.axes[:-1]))
    rows = np.empty(shape, ranking.values[0].dtype.numpy)
    _sweep(interpreter, Formula(axes, ranking.values[0]), [(ranking.values[0], rows)])
    if ranking.combiner.name == "smallest":
        order = np.argsort(rows, along, kind="stable")
    else:
        order = np.flip(length - 1 - np.argsort(np.flip(rows, along), along, kind="stable"), along)
    order = order[(slice(None),) * along + (slice(count),)]
    members, arrays = {}, {}
    for n, found in enumerate((np.take_along_axis(rows, order, along), order)):
        kept = Buffer("ranked", ranking.initial[n].dtype, ())
        members[Reduced(ranking, n)] = Load(kept, formula.axes[:-1])
        arrays[kept] = np.zeros(out.shape[:-1], kept.dtype.numpy)
        arrays[kept][tuple(map(slice, found.shape))] = found  # a row that is too short fails a check below
    value = replace_nodes(formula.value, members)
    interpreter.arrays = {**interpreter.arrays, **arrays}
    _sweep(interpreter, Formula(formula.axes, value), [(value, out)])
