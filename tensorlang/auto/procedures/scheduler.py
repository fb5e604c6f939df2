"""Decide, from the outermost loop inward, which loops of a procedure are raised and which run on threads."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from tensorlang.arith.facts import Facts
from tensorlang.arith.simplify import Simplifier
from tensorlang.auto.hints import usual_sizes
from tensorlang.auto.procedures.accesses import box_of, has_independent_steps, within
from tensorlang.auto.procedures.carrying import with_carried_elements
from tensorlang.auto.procedures.clamps import unclamped
from tensorlang.auto.procedures.pieces import LEAST_SCHEDULED, LEAST_THREADED, Pieces
from tensorlang.auto.procedures.raising import Raiser
from tensorlang.auto.procedures.usual import Place
from tensorlang.errors import DefinitionError, ScheduleError
from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, TRUE, Buffer, Checked, Expr, Reduction, While
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import (
    NOTHING,
    Allocate,
    Apply,
    Assert,
    Block,
    Exchange,
    Fill,
    For,
    If,
    Let,
    LoopKind,
    Procedure,
    Repeat,
    Stmt,
    block,
)
from tensorlang.ir.traverse import walk
from tensorlang.lowering.pipeline import loosen_math
from tensorlang.lowering.statements import statements_in
from tensorlang.schedule.safety import in_range
from tensorlang.target import Target


def schedule_procedure(
    procedure: Procedure, hints: Mapping[str, int], target: Target, fast_math: bool
) -> Procedure:
    arguments = [*procedure.inputs, *procedure.outputs]
    place = Place(Simplifier(Facts.about(arguments)), usual_sizes(procedure.sizes, arguments, hints))
    scratch = (each.buffer for each in statements_in(procedure.body) if isinstance(each, Allocate))
    body = _with_partners_together(_Scheduler(Pieces(target, scratch)).statement(procedure.body, place))
    return dataclasses.replace(procedure, body=loosen_math(body) if fast_math else body)


class _Scheduler:
    def __init__(self, pieces: Pieces) -> None:
        self._pieces, self._raiser = pieces, Raiser()

    def statement(self, statement: Stmt, place: Place) -> Stmt:
        match statement:
            case Block(statements):
                scheduled = []
                for each in statements:
                    scheduled.append(self.statement(each, place))
                    place = place.after(each)
                return block(scheduled)
            case If(condition, then):
                return statement.replace(then=self.statement(then, place.assuming(condition)))
            case Fill():
                return self._fill(statement, place)
            case Apply():
                return _tidied(self._pieces.applied(statement, place), place)
            case For():
                return (not place.is_rare and self._raised(statement, place)) or self._in_order(
                    statement, place
                )
            case Repeat(var, extent, _, body):
                return statement.replace(body=self.statement(body, place.inside(var, extent)))
        return statement

    def _fill(self, fill: Fill, place: Place) -> Stmt:
        fits, plain = unclamped(fill, place.known)
        usual = _tidied(self._pieces.fills([plain], place.assuming(fits)), place.assuming(fits))
        if fits is TRUE:
            return usual
        return If(fits, usual, self._pieces.fills([fill], dataclasses.replace(place, is_rare=True)))

    def _raised(self, loop: For, place: Place) -> Stmt | None:
        effects = self._raiser.loop(loop, place.known)
        if effects is None or effects.passes is not TRUE or not _pays(effects.fills, place):
            return None
        fits = [_stays_inside(each, place) for each in effects.fills]
        if None in fits or (is_inside := place.known(make.all_of(filter(None, fits)))) is FALSE:
            return None
        try:
            raised = _tidied(self._pieces.fills(effects.fills, place.assuming(is_inside)), place)
        except (DefinitionError, ScheduleError):  # such as a reduction that cannot be given a stage
            return None
        if is_inside is TRUE:
            return raised
        return If(is_inside, raised, self.statement(loop, dataclasses.replace(place, is_rare=True)))

    def _in_order(self, loop: For, place: Place) -> Stmt:
        is_parallel = (
            not place.is_rare
            and not place.is_parallel
            and place.steps(loop.extent) > 1
            and place.work(loop) >= LEAST_THREADED
            and has_independent_steps(loop, place.known)
        )
        inside = dataclasses.replace(
            place.inside(loop.var, loop.extent), is_parallel=place.is_parallel or is_parallel
        )
        kind = LoopKind.PARALLEL if is_parallel else LoopKind.SERIAL
        loop = loop.replace(kind=kind, body=self.statement(loop.body, inside))
        return loop if is_parallel else with_carried_elements(loop, place.known)


def _pays(fills: Sequence[Fill], place: Place) -> bool:
    """Each long loop needs points enough for a vector, or else must take its steps in any order."""
    has_gain = False
    for fill in fills:
        points = place.work(fill.replace(value=make.ZERO))
        loops = [node for node in walk(fill.value) if isinstance(node, Reduction | While)]
        is_ordered = any(isinstance(each, Reduction) and not each.combiner.associative for each in loops)
        if is_ordered and points < LEAST_SCHEDULED:
            return False
        longest = max(
            (
                place.work(Fill(x.axes, x.extents, fill.buffer, (), make.ZERO))
                for x in loops
                if isinstance(x, Reduction)
            ),
            default=1,
        )
        if points * longest < LEAST_SCHEDULED and any(isinstance(each, While) for each in loops):
            return False
        has_gain |= points * longest >= LEAST_SCHEDULED
    return has_gain


def _stays_inside(fill: Fill, place: Place) -> Expr | None:
    """Whether all that it writes is in its array. If not, the loop runs as written, and raises as it goes."""
    if any(
        each.reads_memory or any(isinstance(x, Checked) for x in walk(each))
        for each in (*fill.indices, *fill.extents)
    ):
        return None
    if within(place.known, box_of(fill)).proves(in_range(fill.indices, fill.buffer.shape)):
        return TRUE
    conditions = []
    for index, size in zip(fill.indices, fill.buffer.shape, strict=True):
        low = high = Linear.of(index)
        for axis, extent in box_of(fill):
            if (slope := Linear.of(index).slope(axis)) is None:
                return None
            reach = (Linear.of(extent) - 1) * slope
            low, high = (low.without(axis) + reach * (slope < 0), high.without(axis) + reach * (slope > 0))
        conditions += [make.ge(low.expr(), 0), make.lt(high.expr(), size)]
    return make.all_of(conditions)


def _tidied(statement: Stmt, place: Place) -> Stmt:
    """Without the tests that hold anyway."""
    match statement:
        case Block(statements):
            kept = []
            for each in statements:
                kept.append(_tidied(each, place))
                place = place.after(each) if isinstance(each, Let) else place
            return block(kept)
        case If(condition, then, Block(())) if not condition.reads_memory:
            if (
                place.known.proves(make.negate(condition))
                or (then := _tidied(then, place.assuming(condition))) is NOTHING
            ):
                return NOTHING
            return then if place.known.proves(condition) else If(condition, then)
        case Assert(ok) if not ok.reads_memory and place.known.proves(ok):
            return NOTHING
    return statement


def _with_partners_together(body: Stmt) -> Stmt:
    """Buffers that exchange their memory have to last equally long: as long as the first of them."""
    partners: dict[Buffer, dict[Buffer, None]] = {}
    for each in statements_in(body):
        if isinstance(each, Exchange):
            joined = partners.get(each.first, {each.first: None}) | partners.get(
                each.second, {each.second: None}
            )
            partners.update(dict.fromkeys(joined, joined))
    seen: set[Buffer] = set()

    def visit(statement: IRNode) -> IRNode:
        if isinstance(statement, Block):
            kept: list[Stmt] = []
            for each in statement.statements:
                if isinstance(each, Allocate) and each.buffer in partners:
                    kept += [Allocate(buffer) for buffer in partners[each.buffer] if buffer not in seen]
                    seen.update(partners[each.buffer])
                else:
                    kept.append(visit(each))  # type: ignore[arg-type]
            return Block(tuple(kept))
        if not isinstance(statement, If | For | Repeat):
            return statement
        return statement.with_children(visit(x) if isinstance(x, Stmt) else x for x in statement.children)

    return visit(body) if partners else body  # type: ignore[return-value]
