"""Shape the stages that run inside the steps of a recurrence, each for the little that one step computes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import cast

from tensorlang.auto import machine
from tensorlang.auto.draft import Draft, Loop
from tensorlang.auto.loops import shape_loops
from tensorlang.auto.summary import Summary
from tensorlang.auto.tiles import ranked_tiles
from tensorlang.auto.traffic import depths
from tensorlang.ir.expr import Int, Var
from tensorlang.schedule.placement import step_loop
from tensorlang.schedule.schedule import Reason, Schedule
from tensorlang.schedule.stage import Stage

WORTH_SHARING = 4 * machine.LAUNCH  # cycles in one step


def shape_part(stage: Stage, summary: Summary) -> None:
    """It reads the earlier elements of a recurrence, whose loops are shaped already."""
    recurrence = stage.schedule.recurrence_of(stage)
    loops, setting = recurrence.loops, summary.setting
    usual = {axis: Int(setting.usual(extent)) for axis, extent in recurrence.body.extents.items()}
    extents, inside = loops.expand(usual).extents, loops.nest[loops.nest.index(step_loop(recurrence)) + 1 :]
    counts = {
        axis: math.prod(setting.usual(extents[loop]) for loop in inside if axis in loops.origins[loop])
        for axis in recurrence.body.axes
    }
    shape_for_one_step(Draft(stage, summary), counts)


def shape_for_one_step(draft: Draft, counts: Mapping[Var, int]) -> None:
    """`counts` says how much a step takes of some axes. It takes all of any other."""
    stage, whole = draft.stage, draft.summary
    sizes = {axis: min(counts.get(axis, each.count), each.count) for axis, each in whole.axes.items()}
    draft.fixed += draft.take(axis for axis in whole.elements if counts.get(axis) == 1)
    for axis in (a for a in draft.loops if a in sizes and sizes[a] < whole.axes[a].count):
        draft.loops[axis] = Loop(draft.loops[axis].handle, sizes[axis], False)
    summary = whole.within(sizes, [axis for axis in whole.axes if axis not in draft.loops])
    plain = (pair for pair in ranked_tiles(summary) if len(pair[1].tile.along) < 2)
    cycles, price = next(plain)
    elements = shape_loops(draft, summary, price.tile, depths(summary, price.tile)[1][-1]).elements
    if elements and cycles > WORTH_SHARING and not stage.body.sweep:
        draft.share(elements[:1], cycles)
    steps = whole.points(whole.axes) / summary.points(summary.axes)
    cast(Schedule, stage.schedule).reasons[stage.body.buffers[0]] = Reason(cycles * steps, price.bound)
