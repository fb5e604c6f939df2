"""Which arrangements of a stage's loops keep its result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeGuard

from tensorlang.arith.dependence import LEVEL, Gap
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
    if body.is_ranking:
        _check_ranking(body, loops, name)
    elif body.reduction:
        _check_reduction(body, loops, name)
    if body.inner:
        _check_nested(body, body.inner.axes, loops, name)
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


def _check_nested(body: Body, axes: Sequence[Var], loops: Loops, name: str) -> None:
    reducing, inner = loops.made_from(body.reduce_axes), loops.made_from(axes)
    is_inside = reducing[-len(inner) :] == inner and all(loops.origins[loop] <= set(axes) for loop in inner)
    if not is_inside or any(loops.kind(loop) is LoopKind.VECTORIZE for loop in reducing):
        outer = listed(axis for axis in body.reduce_axes if axis not in axes)
        raise ScheduleError(
            f"cannot arrange {name} this way: each step over {outer} needs a whole sum over {listed(axes)}, "
            f"whose loops must stay inside. Only a loop over {listed(body.loop_axes)} may be vectorized."
        )


def _check_ranking(body: Body, loops: Loops, name: str) -> None:
    steps = loops.made_from(body.reduce_axes)
    is_apart = all(loops.origins[loop] <= set(body.reduce_axes) for loop in steps)
    is_innermost = list(loops.nest[len(loops.nest) - len(steps) :]) == list(steps)
    is_serial = all(loops.kind(loop) is not LoopKind.PARALLEL for loop in steps)
    if not (is_apart and is_innermost and is_serial and loops.is_in_order(body.reduce_axes)):
        raise ScheduleError(
            f"cannot arrange {name} this way: it ranks one row at a time, so the loops over "
            f"{listed(body.reduce_axes)} must be innermost, in order and not parallel. Only the last of "
            "those may be vectorized."
        )


def _check_recurrence(body: Body, loops: Loops, name: str) -> None:
    free = [axis for n, axis in enumerate(body.axes) if body.is_free(n)]
    swept = dict(body.sweep)
    within = [axis for axis in body.loop_axes if axis not in free and axis not in swept]
    advice = f"The free axes of {name} are: {listed(free)}." if free or not within else ""
    if within:
        advice += (
            f" Inside the loops over {listed(swept)}, those over {listed(within)} may be split, tiled, "
            "vectorized or parallel."
        )
    advice = advice.strip()
    for axis, _ in body.sweep:
        if not loops.is_in_order([axis]):
            raise ScheduleError(f"cannot arrange {name} this way: {_in_order(name, axis)} {advice}")
    for distance in body.distances:
        gaps = dict(zip(body.axes, distance, strict=True))
        least = {axis: gaps[axis].behind(step).least for axis, step in body.sweep if gaps[axis] != LEVEL}
        # One axis along which the read always lies behind will do, and so will all of the sweep in its order.
        ways = [[axis] for axis, steps in least.items() if steps >= 1] + [list(least)]
        problems = [_problem_in_carrying(body, loops, gaps, carriers, name) for carriers in ways]
        if all(problems):
            raise ScheduleError(f"{problems[0]} {advice}")


def _problem_in_carrying(
    body: Body, loops: Loops, gaps: Mapping[Var, Gap], carriers: Sequence[Var], name: str
) -> str | None:
    """Why the loops over the carriers might not reach a read before its reader."""
    nest, steps = loops.nest, dict(body.sweep)
    behind = {axis: gaps[axis].behind(step).least for axis, step in steps.items()}
    carrying = loops.made_from(carriers)
    if len(carriers) == 1:  # the steps within a block that is no longer than the distance are independent
        blocks = (n for n, loop in enumerate(carrying) if loops.stride(loop) <= behind[carriers[0]])
        carrying = carrying[: next(blocks, len(carrying)) + 1]
    elif not loops.is_in_order(carriers):
        return f"cannot arrange {name} this way: its loops over {listed(carriers)} must stay in that order."
    for loop in (each for each in carrying if _is_concurrent(loops, each)):
        (axis,) = loops.origins[loop]
        room = f" Up to {int(behind[axis])} steps may run at once." if behind[axis] > 1 else ""
        return f"cannot {_verb(loops.kind(loop), loop, name)}: {_in_order(name, axis)}{room}"
    for loop in nest[: nest.index(carrying[-1])]:
        axes = [axis for axis in loops.origins[loop] if gaps.get(axis) != LEVEL and axis not in carriers]
        never_ahead = all(behind.get(axis, -1) >= 0 for axis in axes) and not _is_concurrent(loops, loop)
        if axes and not never_ahead:
            return (
                f"loop {loop} of {name} must stay inside {carrying[-1]}: each step along {carriers[-1]} "
                f"needs all of {loop} from the steps before."
            )
    return None


def _is_concurrent(loops: Loops, loop: Var) -> bool:
    return loops.kind(loop) in (LoopKind.PARALLEL, LoopKind.VECTORIZE)


def _in_order(name: str, axis: Var) -> str:
    return (
        f"{name} reads its own earlier elements along {axis}, so the loops over {axis} must be serial, "
        "unfused and in order."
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
