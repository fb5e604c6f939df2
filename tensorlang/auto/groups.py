"""Which producers to compute inside a stage's loops, so that their values never leave the cache."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tensorlang.arith.facts import Facts
from tensorlang.arith.interval import UNBOUNDED, Interval, Intervals
from tensorlang.arith.numeric import is_index_arithmetic
from tensorlang.arith.simplify import Simplifier
from tensorlang.auto.blocks import panel_bytes
from tensorlang.auto.contraction import Plan, plan_contraction
from tensorlang.auto.model import TASK_WORK, Profile
from tensorlang.ir.expr import Binary, Expr, Int, Op, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.traverse import substitute, walk
from tensorlang.schedule.stage import Stage

CONTRACTION_ROWS = 48  # the fewest in a step that pay for reading the shared operand
_MOST_MEMBERS = 16
_SMALL_TABLE = 16  # times less work than its reader
_WIDEST_HALO = 32


@dataclass(frozen=True)
class Reach:
    """How one dimension of a producer follows one axis of the group's last stage."""

    axis: Var  # the producer's own
    extent: int  # how much of it one step reads
    overlaps: bool  # whether neighbouring steps may read the same elements


@dataclass
class Group:
    last: Stage
    axes: list[Var]  # those of the last stage that every member follows
    profiles: Mapping[Stage, Profile]  # these two are of the whole schedule
    plans: Mapping[Stage, Plan | None]
    members: dict[Stage, dict[Var, Reach]] = field(default_factory=dict)  # readers first

    @property
    def stages(self) -> list[Stage]:
        return [self.last, *self.members]

    @property
    def contractions(self) -> dict[Stage, Plan]:
        return {stage: plan for stage in self.stages if (plan := self.plans[stage])}

    @property
    def work(self) -> int:
        return sum(self.profiles[stage].work for stage in self.stages)

    @property
    def sliding(self) -> Var | None:
        """The outermost axis along which steps share what they read."""
        return next(filter(self.overlaps, self.axes), None)

    def overlaps(self, axis: Var) -> bool:
        return any(reaches[axis].overlaps for reaches in self.members.values())

    def halo(self, axis: Var) -> int:
        return max(reaches[axis].extent for reaches in self.members.values()) - 1


def form_groups(profiles: Mapping[Stage, Profile]) -> list[Group]:
    """`profiles` holds the stages that are not inlined, producers first."""
    plans = {stage: plan_contraction(profile) for stage, profile in profiles.items()}
    readers: dict[Stage, list[Stage]] = {stage: [] for stage in profiles}
    for stage, profile in profiles.items():
        for buffer in profile.body.reads:
            if (producer := stage.schedule.stages.get(buffer)) and stage not in readers[producer]:
                readers[producer].append(stage)
    groups: list[Group] = []
    home: dict[Stage, Group] = {}
    boxes: dict[Stage, dict[Var, Interval]] = {}  # what one element of the last stage needs of each
    for stage, profile in reversed(list(profiles.items())):
        group = home[readers[stage][0]] if readers[stage] else None
        if group and not stage.is_output and all(home[reader] is group for reader in readers[stage]):
            boxes[stage] = _box(profile, [(profiles[reader], boxes[reader]) for reader in readers[stage]])
            if _join(group, stage, _reaches(profile, boxes[stage], group, profiles[group.last])):
                home[stage] = group
                continue
        home[stage] = Group(stage, _tileable_axes(profile, plans[stage]), profiles, plans)
        boxes[stage] = {}
        groups.append(home[stage])
    return groups


def _tileable_axes(profile: Profile, plan: Plan | None) -> list[Var]:
    body = profile.body
    if not profile.setting.knobs.fuse or (plan and not _shares_little(profile, plan)):
        return []
    return [
        a
        for n, a in enumerate(body.axes)
        if a in profile.axes and body.is_free(n) and not (plan and a is plan.column)
    ]


def _shares_little(profile: Profile, plan: Plan) -> bool:
    """Whether all that a contraction's rows share fits the cache, so that few rows at a time will do."""
    depth = profile.points(profile.reduce_axes) * profile.setting.target.vector_bytes // plan.lanes
    columns = profile.counts[plan.column]
    return max(depth * columns, panel_bytes(profile, plan, columns)) <= profile.setting.target.l2_bytes // 2


def _box(producer: Profile, readers: list[tuple[Profile, dict[Var, Interval]]]) -> dict[Var, Interval]:
    known = Simplifier(Facts())
    found: list[list[Interval]] = [[] for _ in producer.body.axes]
    for reader, box in readers:
        ranges = dict(box)
        for axis in reader.body.reduce_axes:
            is_static = reader.is_static(axis)
            ranges[axis] = (
                Interval(Linear(), Linear(None, reader.counts[axis] - 1)) if is_static else UNBOUNDED
            )
        ranges.update({a: UNBOUNDED for n, a in enumerate(reader.body.axes) if not reader.body.is_free(n)})
        bounds = Intervals(known, ranges)
        loads = [load for load in reader.body.loads if load.buffer in producer.body.buffers]
        for n, intervals in enumerate(found):
            intervals += map(bounds, dict.fromkeys(load.indices[n] for load in loads))
    union = Intervals(known, {}).union
    return {axis: functools.reduce(union, each) for axis, each in zip(producer.body.axes, found, strict=True)}


def _reaches(producer: Profile, box: Mapping[Var, Interval], group: Group, last: Profile) -> dict[Var, Reach]:
    """Measured in the middle of the last stage, where no edge clamps a read."""
    reaches, revisiting = {}, set()
    for n, (own, (low, high)) in enumerate(box.items()):
        if not (low and high and producer.body.is_free(n)):
            continue
        first, width = low.expr(), (high - low + 1).expr()
        followed = [var for var in (first.variables | high.expr().variables) if not var.is_size]
        is_plain = is_index_arithmetic(first) and is_index_arithmetic(high.expr())
        if not (is_plain and len(followed) == 1 and (axis := followed[0]) in group.axes):
            continue
        extent = last.in_the_middle(width)
        if _revisits(last, axis, first, width):
            revisiting.add(axis)
        elif 0 < extent <= min(_WIDEST_HALO, max(producer.counts[own] // 2, 1)):
            reaches[axis] = Reach(own, extent, extent > abs(last.slope(first, axis)))
    return {axis: reach for axis, reach in reaches.items() if axis not in revisiting}


def _revisits(last: Profile, axis: Var, first: Expr, width: Expr) -> bool:
    """Whether steps would compute the same elements again and again: their region wraps, or it widens."""
    wraps = any(isinstance(n, Binary) and n.op is Op.MOD and axis in n.variables for n in walk(first))
    ends = (substitute(width, {axis: Int(end)}) for end in (0, last.counts[axis] - 1))
    return wraps or max(map(last.in_the_middle, ends)) > max(last.in_the_middle(width), _WIDEST_HALO)


def _join(group: Group, stage: Stage, reaches: dict[Var, Reach]) -> bool:
    """Add the stage to the group, if that leaves the group loops that are worth having."""
    profile, last = group.profiles[stage], group.profiles[group.last]
    axes = [axis for axis in group.axes if axis in reaches]
    if not axes or len(group.members) >= _MOST_MEMBERS or profile.is_constant(stage.body.buffers[0]):
        return False
    if axes != group.axes and profile.work * _SMALL_TABLE < last.work and not group.plans[group.last]:
        return False  # it is better computed once than allowed to constrain the loops
    joined = replace(group, axes=axes, members={**group.members, stage: reaches})
    if joined.contractions and joined.sliding:
        return False
    steps = last.points(axes)
    if joined.contractions and not _is_epilogue(joined):
        axes = _row_axes(joined)
        steps = last.points(axes) // CONTRACTION_ROWS
    tasks_wanted = min(2 * last.setting.target.cores, math.ceil(joined.work / (8 * TASK_WORK)))
    if not axes or steps < tasks_wanted:
        return False
    group.axes, group.members = axes, joined.members
    return True


def _is_epilogue(group: Group) -> bool:
    """Whether it is a map over one contraction, so that the contraction's own blocks can be the steps."""
    last = group.profiles[group.last]
    is_map = not (last.body.reduction or last.body.sweep) and group.axes == last.axes
    return is_map and len(group.members) == 1 and list(group.contractions) == list(group.members)


def _row_axes(group: Group) -> list[Var]:
    """The axes that leave each contraction's columns whole. None, if one of them needs blocks of its own."""
    contractions = group.contractions
    if not all(_shares_little(group.profiles[stage], plan) for stage, plan in contractions.items()):
        return []
    members = [
        (group.members[stage], plan) for stage, plan in contractions.items() if stage is not group.last
    ]
    return [a for a in group.axes if all(reaches[a].axis is not plan.column for reaches, plan in members)]
