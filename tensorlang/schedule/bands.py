"""Several steps of a recurrence at a time, in bands that a cache holds.

First each band takes its steps, and shrinks at both ends by the reach of its reads. Then the gaps between
the bands take theirs, and grow.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorlang.errors import ScheduleError
from tensorlang.ir.expr import Var
from tensorlang.ir.printer import label
from tensorlang.ir.stmt import LoopKind
from tensorlang.schedule.body import Body
from tensorlang.schedule.loops import Loops


class Bands(NamedTuple):
    loop: Var
    size: int  # steps of that loop in one band
    steps: int  # of the sweep, which a band takes in a row


def reach_along(body: Body, loops: Loops, loop: Var) -> int | str:
    """How many steps of the loop a read lies to either side, or else why the loop cannot have bands."""
    if len(body.sweep) != 1:
        return "that takes a recurrence that sweeps along one axis"
    ((time, step),), before = body.sweep, loops.nest[: loops.nest.index(loop)]
    swept, (axis, *fused) = loops.made_from([time]), loops.origins[loop]
    if (
        before[-1:] != (swept[-1],)
        or fused
        or axis not in body.axes
        or loops.made_from([axis])[0] is not loop
    ):
        return f"it must be the outermost loop over one of its axes, unfused, and just inside {swept[-1]}"
    if loops.kind(swept[-1]) is not LoopKind.SERIAL or loops.kind(loop) not in (
        LoopKind.SERIAL,
        LoopKind.PARALLEL,
    ):
        return f"{swept[-1]} must be serial, and {loop} serial or parallel"
    gaps = [dict(zip(body.axes, distance, strict=True)) for distance in body.distances]
    reach = max(max(-each[axis].least, each[axis].most, 0) for each in gaps)
    if (
        reach == math.inf
        or not loops.is_in_order([axis])
        or any(each[time].behind(step).least < 1 for each in gaps)
    ):
        return f"its reads must lie in earlier steps, and a bounded distance away along {axis}"
    return math.ceil(reach / loops.stride(loop))


def check_bands(body: Body, loops: Loops, bands: Bands) -> int:
    """Returns the reach."""
    loop = loops.resolve(bands.loop)
    found = reach_along(body, loops, loop) if loop in loops.order else "it has since been split or fused"
    if isinstance(found, int) and (least := 2 * found * (bands.steps - 1)) > bands.size:
        found = (
            f"each end of a band loses {found} in each step, so {bands.steps} steps need a size of {least}"
        )
    if isinstance(found, str):
        raise ScheduleError(f"cannot cut loop {loop} of {label(body.buffers[0].name)} in bands: {found}.")
    return found
