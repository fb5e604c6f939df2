"""Choose a schedule by analysis: inline, group stages around shared loops, and shape each stage's loops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

from tensorlang.auto.contraction import Plan, plan_contraction, task_blocks
from tensorlang.auto.draft import Draft, Loop
from tensorlang.auto.elementwise import is_window, shape_elementwise, shared_rows, vector_axis
from tensorlang.auto.groups import Group, form_groups
from tensorlang.auto.hints import usual_sizes
from tensorlang.auto.inlining import choose_inlined
from tensorlang.auto.model import TASK_WORK, Knobs, Profile, Setting, even_block, power_of_two, scaled
from tensorlang.auto.reductions import partial_results, shape_reduction, shape_sweep
from tensorlang.auto.tiling import shape_contraction
from tensorlang.auto.traffic import choose_prefetches, choose_streaming
from tensorlang.errors import user_facing
from tensorlang.ir.expr import Var
from tensorlang.lang.tensor import Tensor
from tensorlang.lowering.inline import inline_stages, inlined_body
from tensorlang.runtime.host import resolve_target
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage
from tensorlang.target import Target

_STEP_ELEMENTS = 512  # a step of a group does at least this much, to pay for entering its members' loops
_STREAK_VECTORS = 48  # shorter pieces of rows come slowly from memory
_MOST_SIBLINGS = 4


@user_facing
def autoschedule(
    outputs: Tensor | Sequence[Tensor],
    sizes: Mapping[str, int] | None = None,
    *,
    target: Target | str | None = None,
) -> Schedule:
    """A fast schedule, from the access patterns and the CPU. `sizes` hints at the usual value of each Dim."""
    return schedule_with(Knobs(), outputs, sizes, resolve_target(target))


def schedule_with(
    knobs: Knobs, outputs: Tensor | Sequence[Tensor], sizes: Mapping[str, int] | None, target: Target
) -> Schedule:
    schedule = Schedule(outputs)
    setting = Setting(target, usual_sizes(schedule, sizes), schedule.constants(), knobs)
    _join_siblings([stage for stage in schedule.all_stages() if stage.is_output])
    choose_inlined(schedule, setting)
    profiles = {stage: Profile(body, setting) for stage, body in inline_stages(schedule).items()}
    plans = {stage: plan_contraction(profile) for stage, profile in profiles.items()}
    scheduler = _Scheduler(setting)
    for group in form_groups(profiles, plans):
        if group.members:
            scheduler.shape_group(group, profiles, plans)
        else:
            scheduler.shape(group.last, True)
        choose_streaming(group, profiles)
        choose_prefetches(group, profiles)
    return schedule


def _join_siblings(stages: Sequence[Stage]) -> list[Stage]:
    """Give one loop nest to independent maps of one shape that read the same tensor. Returns those left."""
    leaders: list[Stage] = []
    for stage in stages:
        for leader in leaders[-8:]:
            a, b = leader.body, stage.body
            is_plain = not (a.reduction or a.sweep or b.reduction or b.sweep or stage.inlined)
            alike = (
                a.shape == b.shape
                and len(a.buffers) < _MOST_SIBLINGS
                and not set(a.reads).isdisjoint(b.reads)
            )
            upstream = stage.schedule.upstream
            if is_plain and alike and leader not in upstream(stage) and stage not in upstream(leader):
                stage.compute_with(leader)
                break
        else:
            leaders.append(stage)
    return leaders


class _Scheduler:
    def __init__(self, setting: Setting) -> None:
        self.setting, self.target = setting, setting.target

    def shape(self, stage: Stage, at_root: bool, region: Mapping[Var, int] | None = None) -> None:
        """Give loops to a stage that has no producer inside it."""
        draft = Draft(stage, Profile(inlined_body(stage), self.setting, region))
        may_factor = at_root and not is_window(draft.profile) and not plan_contraction(draft.profile)
        if may_factor and (partial := partial_results(draft)):
            self._finish(Draft(stage, Profile(inlined_body(stage), self.setting)), threaded=False)
            draft = Draft(partial, Profile(inlined_body(partial), self.setting))
        self._finish(draft, at_root)

    def _finish(self, draft: Draft, threaded: bool) -> None:
        profile, body = draft.profile, draft.profile.body
        alone = draft.stage.compute_level is None and not draft.fixed
        if plan := plan_contraction(profile):
            shape_contraction(draft, plan, threaded, self.shape)
            return
        if body.sweep or body.targets:
            outer, inner = shape_sweep(draft)
        elif is_window(profile):
            outer, inner = shape_elementwise(draft, alone)
        else:
            outer, inner = shape_reduction(draft, alone)
        draft.arrange(outer, inner)
        if threaded:
            draft.share(outer, profile.work)

    def shape_group(
        self, group: Group, profiles: Mapping[Stage, Profile], plans: Mapping[Stage, Plan | None]
    ) -> None:
        last, profile = group.last, profiles[group.last]
        work = sum(profiles[stage].work for stage in (last, *group.members))
        sliding = next((axis for axis in group.axes if group.overlaps(axis)), None)
        sizes = self._step_sizes(group, profiles, plans, sliding)
        draft = Draft(last, Profile(profile.body, self.setting, sizes))
        draft.loops.update(Draft(last, profile).loops)
        tasks: list[Loop] = []
        steps: list[Loop] = []
        for axis, size in sizes.items():
            if axis is sliding and axis is not profile.axes[-1]:
                tasks += draft.block(axis, self._band(group, profile, axis, size, work))
                steps += draft.block(axis, size) if size > 1 else draft.take([axis])
            else:
                tasks += draft.block(axis, size) if size > 1 else draft.take([axis])
        draft.fixed = tasks + steps
        members = self._sibling_members(group)
        if not draft.fixed:  # it is all one step
            self._finish(draft, threaded=False)
            for stage in members:
                self.shape(stage, False)
            return
        draft.order_fixed()
        tasks = draft.share_all(tasks, work)
        draft.fixed = tasks + steps
        self._finish(draft, threaded=False)
        for stage in members:
            reaches = group.members[stage]
            stage.compute_at(last, draft.fixed[-1].handle)
            if steps and sliding and reaches[sliding].overlaps:
                stage.store_at(last, tasks[-1].handle) if tasks else stage.store_root()
            region = {
                reaches[axis].axis: size + (reaches[axis].extent - 1) * (axis is not sliding)
                for axis, size in sizes.items()
            }
            self.shape(stage, False, region)

    def _sibling_members(self, group: Group) -> list[Stage]:
        def footprint(stage: Stage) -> list[tuple[int, int, bool]]:
            reaches = (group.members[stage][axis] for axis in group.axes)
            return [(stage.body.axes.index(reach.axis), reach.extent, reach.overlaps) for reach in reaches]

        alike = itertools.groupby(group.members, footprint)
        return [stage for _, stages in alike for stage in _join_siblings(list(stages))]

    def _step_sizes(
        self,
        group: Group,
        profiles: Mapping[Stage, Profile],
        plans: Mapping[Stage, Plan | None],
        sliding: Var | None,
    ) -> dict[Var, int]:
        """How much of the last stage's axes one step of the group takes. Any other axis is taken whole."""
        profile, axes = profiles[group.last], group.axes
        (first, reaches), *others = group.members.items()
        if (plan := plans[first]) and not others and axes == profile.axes and not profile.body.reduction:
            blocks = task_blocks(profiles[first], plan, True, self.target.l2_bytes // 14)
            return {axis: blocks.get(reaches[axis].axis, 1) for axis in axes}
        largest = max(self.setting.elements(stage.body.buffers[0]) for stage in (group.last, *group.members))
        longest = max(
            profiles[s].points(profiles[s].axes + profiles[s].reduce_axes)
            for s in (group.last, *group.members)
        )
        has_contraction = any(plans[stage] for stage in (group.last, *group.members))
        wanted = _STEP_ELEMENTS / (longest / profile.points(axes))
        along = vector_axis(profile) if is_window(profile) or not profile.reduce_axes else None
        if has_contraction:
            wanted = min(max(self.target.l2_bytes / 16 / (largest / profile.points(axes)), 48), 192)
            wanted = min(wanted, max(profile.points(axes) / (2 * self.target.cores), 48))
        sizes: dict[Var, int] = {}
        if sliding and sliding is not along:
            rows = shared_rows(profile, sliding) if profile.axes[-2:-1] == [sliding] else 1
            wanted /= profile.points(axes[axes.index(sliding) + 1 :])
            return dict.fromkeys(axes[: axes.index(sliding)], 1) | {
                sliding: max(power_of_two(min(wanted, 16)), rows)
            }
        if along in axes:  # vectors need a run of it, and a cache line should be read once
            fitting = self.target.l2_bytes / 16 / (largest / profile.points(axes))
            streak = min(_STREAK_VECTORS * profile.lanes, profile.points(axes) / (4 * self.target.cores))
            wanted = max(min(fitting, 4 * _STEP_ELEMENTS), streak, 16 * group.halo(along))
        wanted *= self.setting.knobs.block
        for axis in reversed(axes):
            count, unit = (
                profile.counts[axis],
                4 * profile.lanes if axis is along else 6 if has_contraction else 1,
            )
            if sizes or wanted < count or axis is axes[0] or not profile.is_static(axis):
                most = max(int(wanted), unit)
                sizes[axis] = (
                    1
                    if sizes
                    else even_block(count, most, unit)
                    if profile.is_static(axis)
                    else most // unit * unit
                )
            wanted /= count
        return dict(reversed(sizes.items()))

    def _band(self, group: Group, profile: Profile, axis: Var, step: int, work: int) -> int:
        """Rows for one task: enough that starting the windows is a small part, and a share for each core."""
        count = profile.counts[axis]
        before = profile.points(group.axes[: group.axes.index(axis)])
        fewest = max(8 * group.halo(axis), TASK_WORK * count * before / work)
        share = count * before / (4 * self.target.cores)
        most = scaled(max(min(share, 64 * max(group.halo(axis), 1)), fewest), self.setting.knobs.block)
        return even_block(count, most, step) if profile.is_static(axis) else math.ceil(most / step) * step
