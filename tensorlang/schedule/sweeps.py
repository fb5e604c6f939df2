"""A recurrence as bodies: its own, and one for each member that the others read elsewhere in the same step.

    V[t, i] = f(i);  P[t, i] = V[t, i] - V[t, i - 1]    becomes
    V_step[t, i] = f(i);  V[t, i], P[t, i] = V_step[t, i], V_step[t, i] - V_step[t, i - 1]

What is left reads only earlier steps. Where that is not proved, the read gets a check.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorlang.arith.dependence import ANYWHERE, Gap, SelfRead, is_proved_earlier, self_reads
from tensorlang.arith.facts import Facts
from tensorlang.arith.interval import Intervals
from tensorlang.arith.normal import extreme
from tensorlang.arith.simplify import Simplifier
from tensorlang.ir.definition import Formula, comes_earlier
from tensorlang.ir.expr import Buffer, Checked, Expr, Failure, Load, Op
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import rewrite_both
from tensorlang.schedule.body import Body


class Lookback(NamedTuple):
    """How many steps back a recurrence reads along the outermost axis of its sweep."""

    dimension: int
    step: int
    steps: int


def lookback_of(body: Body) -> Lookback | None:
    """None if there is no constant bound."""
    axis, step = body.sweep[0]
    gaps = [distance[body.axes.index(axis)].behind(step) for distance in body.distances]
    if not all(gap.least >= 0 and gap.most < math.inf for gap in gaps):
        return None
    return Lookback(body.axes.index(axis), step, int(max(0, *(gap.most for gap in gaps))))


def live_lookback_of(body: Body) -> Lookback | None:
    """Likewise, or else one of no steps beyond the body's `delay`."""
    axis, step = body.sweep[0]
    return Lookback(body.axes.index(axis), step, 0) if body.delay else lookback_of(body)


def _delay(reads: Sequence[SelfRead], dimension: int, step: int) -> Expr | None:
    """A bound in sizes on how far back they lie, if no constant is one and it is not the sweep's length."""
    gaps = [read.gap(dimension).behind(step) for read in reads]
    if any(gap.least < 0 for gap in gaps) or all(gap.most < math.inf for gap in gaps):
        return None
    ends = []
    for read, gap in zip(reads, gaps, strict=True):
        bounds = Intervals(Simplifier(Facts()), {})
        for var, extent in read.domain[len(read.offsets) :]:
            bounds = bounds.with_axis(var, extent)
        end = bounds((read.offsets[dimension] * -step).expr()).high
        if gap.most < math.inf:
            ends.append(Linear(None, int(max(gap.most, 0))))
        elif end and all(var.is_size for var in end.expr().variables):
            ends.append(end)
        else:
            return None
    delay, length = extreme(Facts(), Op.MAX, Linear(), *ends).expr(), reads[0].reader.shape[dimension]
    return None if length.variables and length.variables <= delay.variables else delay


def recurrence_bodies(buffers: Sequence[Buffer], formula: Formula) -> list[Body]:
    """`buffers` has one for each member. Producers come first."""
    axes, states = formula.axes, dict(formula.states)
    sweep = [(axes.index(axis), step) for axis, step in formula.sweep]
    reads = self_reads(formula.states, axes)
    within = [read for read in reads if read.is_level(dict(sweep))]
    earlier = [read for read in reads if not read.is_level(dict(sweep))]
    apart = [read for read in within if not read.is_level(range(len(axes)))]
    unproved = {read.load for read in earlier if not is_proved_earlier(read, sweep)}
    previous = tuple(states) if sweep else ()
    bodies: list[Body] = []
    values: dict[Buffer, Expr] = {}
    staged: dict[Buffer, Buffer] = {}

    def resolve(written: IRNode, node: IRNode) -> IRNode:
        if not (isinstance(written, Load) and isinstance(node, Load) and node.buffer in states):
            return node
        if not formula.is_in_step(written):
            return _checked(node, formula) if written in unproved else node
        return node.replace(buffer=staged[node.buffer]) if node.buffer in staged else values[node.buffer]

    for member in formula.members_in_order():
        values[member] = rewrite_both(states[member], resolve)
        if any(read.load.buffer is member for read in apart):
            staged[member] = Buffer(f"{member.name}_step", member.dtype, member.shape)
            bodies.append(Body((staged[member],), axes, (values[member],), previous))
            values[member] = Load(staged[member], axes)
    distances = tuple(dict.fromkeys(_distance(read, apart) for read in earlier))
    own = tuple(map(values.__getitem__, states))
    delay = _delay(earlier, *sweep[0]) if sweep else None
    return [*bodies, Body(tuple(buffers), axes, own, previous, formula.sweep, (), distances, delay)]


def _distance(read: SelfRead, apart: Sequence[SelfRead]) -> tuple[Gap, ...]:
    """It may be made for a member that another reads further away. Only what is written level is level."""

    def gap(dimension: int) -> Gap:
        least, most = read.gap(dimension)
        for member in {each.load.buffer for each in apart}:
            further = [each.gap(dimension) for each in apart if each.load.buffer is member]
            least += min(0, *(each.least for each in further))
            most += max(0, *(each.most for each in further))
        is_level = all(each.is_level([dimension]) for each in (read, *apart))
        return Gap(least, most) if is_level or least < most or least == most != 0 else ANYWHERE

    return tuple(map(gap, range(len(read.offsets))))


def _checked(load: Load, formula: Formula) -> Expr:
    name = label(load.buffer.name)
    commas = [", "] * (len(load.indices) - 1)
    text = (
        f"{name}[",
        *commas,
        f"] reads {name}[",
        *commas,
        "], which does not come before it in the sweep.",
    )
    failure = Failure("BoundsError", text, (*formula.axes, *load.indices))
    return Checked(load, comes_earlier(load, formula), failure)
