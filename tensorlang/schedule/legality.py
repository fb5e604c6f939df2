"""Which arrangements of a stage's loops keep its result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeGuard

from tensorlang.arith.numeric import is_index_arithmetic
from tensorlang.arith.overflow import MODEST_SIZE, Magnitudes
from tensorlang.errors import ScheduleError
from tensorlang.ir.expr import Expr, Var
from tensorlang.ir.linear import age
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label
from tensorlang.ir.stmt import LoopKind
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import BOOL, INDEX
from tensorlang.schedule.body import Body
from tensorlang.schedule.loops import Loops

MOST_COPIES = 256  # of the body of one unrolled loop
MOST_LANES = 256
MOST_LOOPS = 100  # around any one statement


def listed(things: Iterable[object]) -> str:
    return ", ".join(map(str, things)) or "none"


def check_loops(body: Body, loops: Loops) -> None:
    """Raise unless the loops run each step of the body after the steps that it depends on."""
    name = label(body.buffers[0].name)
    if len(loops.order) > MOST_LOOPS:
        raise ScheduleError(f"{name} would have {len(loops.order)} loops; the limit is {MOST_LOOPS}.")
    vectorized = [loop for loop in loops.order if loops.kind(loop) is LoopKind.VECTORIZE]
    if len(vectorized) > 1:
        raise ScheduleError(
            f"cannot vectorize both {vectorized[0]} and {vectorized[1]} of {name}: a stage has one "
            "vectorized loop. Unroll the other, or fuse the two and vectorize that."
        )
    if body.reduction:
        _check_reduction(body, loops, name)
    if body.sweep:
        _check_recurrence(body, loops, name)


def _check_reduction(body: Body, loops: Loops, name: str) -> None:
    assert body.reduction
    reducing = loops.made_from(body.reduce_axes)
    ordered = not body.reduction.combiner.associative
    in_order = "its combiner was not declared associative, so its steps must run in order"
    for loop in reducing:
        kind = loops.kind(loop)
        if not loops.origins[loop] <= set(body.reduce_axes):
            raise ScheduleError(
                f"cannot fuse a reduction loop of {name} with a loop over its elements. "
                f"Fuse loops over {listed(body.loop_axes)}, or loops over {listed(body.reduce_axes)}."
            )
        if kind in (LoopKind.PARALLEL, LoopKind.VECTORIZE) and ordered:
            raise ScheduleError(
                f"cannot {_verb(kind, loop, name)}: {in_order}. Pass associative=True to tl.reduce if any "
                f"order will do (then see s.rfactor), or use a loop over {listed(body.loop_axes)}."
            )
        if kind is LoopKind.PARALLEL or (kind is LoopKind.VECTORIZE and body.targets):
            who = "thread" if kind is LoopKind.PARALLEL else "lane"
            raise ScheduleError(
                f"cannot {_verb(kind, loop, name)}: {loop} is a reduction axis, so {who}s would race on "
                f"{name}{list(body.axes) or ''}.\nUse s.rfactor({name}, {loop}) to give each "
                f"{who} its own partial {body.reduction.combiner.name}."
            )
    if ordered and not loops.is_in_order(body.reduce_axes):
        raise ScheduleError(
            f"cannot run the reduction loops of {name} in the order {listed(reducing)}: {in_order}. "
            f"Loops over {listed(body.loop_axes)} may go anywhere among them."
        )


def _check_recurrence(body: Body, loops: Loops, name: str) -> None:
    nest = loops.nest
    steps = dict(body.sweep)
    free = [axis for n, axis in enumerate(body.axes) if body.is_free(n)]
    advice = f"The free axes of {name} are: {listed(free)}."
    for axis in steps:
        own = loops.made_from([axis])
        marked = [loop for loop in own if loops.kind(loop) in (LoopKind.PARALLEL, LoopKind.VECTORIZE)]
        if marked or not loops.is_in_order([axis]):
            what = _verb(loops.kind(marked[0]), marked[0], name) if marked else f"arrange {name} this way"
            raise ScheduleError(
                f"cannot {what}: {name} reads its own earlier elements along {axis}, so the loops over "
                f"{axis} must be serial, unfused and in order. {advice}"
            )
    for distance in body.distances:
        gaps = dict(zip(body.axes, distance, strict=True))
        behind = [axis for axis, step in steps.items() if (gaps[axis] or 0) * step < 0]
        carrier = min(behind, key=lambda axis: nest.index(loops.made_from([axis])[-1]))
        last = loops.made_from([carrier])[-1]
        others = [axis for axis in body.axes if gaps[axis] != 0 and axis not in behind]
        for loop in loops.made_from([*others, *body.reduce_axes]):
            if nest.index(loop) < nest.index(last):
                raise ScheduleError(
                    f"loop {loop} of {name} must stay inside {last}: each step along {carrier} needs all of "
                    f"{loop} from the steps before. {advice}"
                )


def _verb(kind: LoopKind, loop: Var, name: str) -> str:
    return (
        f"run loop {loop} of {name} in parallel"
        if kind is LoopKind.PARALLEL
        else f"{kind} loop {loop} of {name}"
    )


def check_width(kind: LoopKind, loop: Var, name: str, extent: object, bound: float) -> int:
    """The constant bound that an unrolled or vectorized loop needs."""
    limit, example = (MOST_COPIES, 4) if kind is LoopKind.UNROLL else (MOST_LANES, 16)
    if bound > limit:
        problem = "has no constant bound" if bound == float("inf") else f"is over the limit of {limit}"
        raise ScheduleError(
            f"cannot {kind} loop {loop} of {name}: its extent, {extent}, {problem}. "
            f"Give a number, as in {kind}({loop}, {example}), to split it first."
        )
    return max(int(bound), 1)


def check_specialization(condition: Expr, sizes: Sequence[Var], name: str) -> None:
    """It must be decided by sizes that every call gives."""
    if condition.dtype != BOOL or not is_index_arithmetic(condition):
        problem = "it is no comparison of integer sizes"
    elif strangers := sorted(condition.variables.difference(sizes), key=age):
        problem = f"{strangers[0]} is no Dim of this schedule"
    elif any(Magnitudes({}).may_wrap(side, MODEST_SIZE) for side in walk(condition) if _is_index(side)):
        problem = "it would not fit 64 bits"
    else:
        return
    raise ScheduleError(
        f"cannot specialize {name} for {condition}: {problem}. The Dims are: {listed(sizes)}."
    )


def _is_index(node: IRNode) -> TypeGuard[Expr]:
    return isinstance(node, Expr) and node.dtype == INDEX
