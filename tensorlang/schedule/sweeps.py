"""A recurrence as bodies: its own, and one for each member that the others read elsewhere in the same step.

    V[t, i] = f(i);  P[t, i] = V[t, i] - V[t, i - 1]    becomes
    V_step[t, i] = f(i);  V[t, i], P[t, i] = V_step[t, i], V_step[t, i] - V_step[t, i - 1]

What is left reads only earlier steps. Where that is not proved, the read gets a check.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.arith.dependence import ANYWHERE, LEVEL, Gap, SelfRead, is_proved_earlier, self_reads
from tensorlang.ir.definition import Formula, comes_earlier
from tensorlang.ir.expr import Buffer, Checked, Expr, Failure, Load
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import rewrite_both
from tensorlang.schedule.body import Body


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
    return [*bodies, Body(tuple(buffers), axes, own, previous, formula.sweep, distances=distances)]


def _distance(read: SelfRead, apart: Sequence[SelfRead]) -> tuple[Gap, ...]:
    """It may be made for a member that another reads further away."""

    def gap(dimension: int) -> Gap:
        if not all(each.is_level([dimension]) for each in apart):
            return ANYWHERE
        found = read.gap(dimension)
        is_level_by_chance = found == LEVEL and not read.is_level([dimension])
        return ANYWHERE if is_level_by_chance else found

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
