"""Inline a stage where computing it again for each read costs no more than storing it would."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container

from tensorlang.auto.contraction import plan_contraction
from tensorlang.auto.model import Profile, Setting, operations
from tensorlang.ir.expr import TRUE, Buffer, Load
from tensorlang.ir.linear import Linear, normal_form
from tensorlang.ir.traverse import substitute
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage

_LARGEST_STAGE = 20_000  # nodes, with all that is inlined into it
_OFTEN = 8  # reads of each element
_MOST_READS = 128  # of one inlined stage
_SPILL = 32  # operations, in the time that an element takes to go to memory and back


def choose_inlined(schedule: Schedule, setting: Setting, spilled: Container[Stage] = ()) -> list[Stage]:
    """`spilled` are stages that no cache would hold. Returns those that stay only for being cached."""
    borderline = []
    # Each distinct read of a buffer by a stage that stays, with the work already wasted on the way to it.
    reads: dict[Buffer, dict[tuple[Stage, Load], float]] = defaultdict(dict)
    steps: dict[Stage, Profile] = {}
    sizes: dict[Stage, int] = {}
    for stage in reversed(schedule.all_stages()):
        body, profile = stage.body, Profile(stage.body, setting)
        uses = reads[body.buffers[0]]
        simple = not (stage.is_output or body.reduction or body.sweep or len(body.buffers) > 1)
        waste, affordable = _waste(profile, uses, steps) if simple else (math.inf, 0)
        fits = all(sizes[reader] + len(uses) * profile.size < _LARGEST_STAGE for reader, _ in uses)
        if fits and waste <= affordable + _SPILL * (stage in spilled):
            if not stage.inlined:
                stage.inline()
            for reader, read in uses:
                sizes[reader] += profile.size
                for load in body.loads:
                    indices = (
                        substitute(i, dict(zip(body.axes, read.indices, strict=True))) for i in load.indices
                    )
                    reads[load.buffer][reader, Load(load.buffer, tuple(map(normal_form, indices)))] = waste
        else:
            if stage.inlined:
                stage.compute_root()
            if fits and waste <= affordable + _SPILL:
                borderline.append(stage)
            steps[stage], sizes[stage] = profile, profile.size
            for load in body.loads:
                reads[load.buffer][stage, Load(load.buffer, tuple(map(normal_form, load.indices)))] = 0
    return borderline


def _has_edges_along_rows(profile: Profile) -> bool:
    """Whether it pads its last axis, so that each read of it would pay for the edges of each row."""
    last = profile.body.axes[-1] if profile.body.axes else None
    return last is not None and any(
        (load.mask is not TRUE and last in load.mask.variables)
        or any(Linear.of(i).slope(last) is None for i in load.indices)
        for load in profile.loads
    )


def _waste(
    profile: Profile, uses: dict[tuple[Stage, Load], float], readers: dict[Stage, Profile]
) -> tuple[float, float]:
    """The operations that inlining would repeat for each element, and how many would beat storing it."""
    evaluations = 0
    for reader, read in uses:
        outer = readers[reader]
        in_reduction = not read.variables.isdisjoint(outer.reduce_axes)
        evaluations += outer.points(outer.axes + outer.reduce_axes * in_reduction)
    repeats = max(evaluations / profile.points(profile.axes), 1)
    each = operations(profile.step) + max(len(profile.loads) - 1, 0) / 2
    if (
        repeats > _OFTEN
        and _has_edges_along_rows(profile)
        and not any(plan_contraction(readers[r]) for r, _ in uses)
    ):
        return math.inf, 0
    waste = each * (repeats - 1) + max(uses.values(), default=0)
    if not each or (repeats == 1 and len(uses) <= _MOST_READS):
        return waste, math.inf
    # Storing costs a load for each read, and a store and a loop of its own.
    affordable = (min(repeats, _OFTEN + 1) + 3) * profile.setting.knobs.recompute
    return (waste if len(uses) <= _MOST_READS else math.inf), affordable
