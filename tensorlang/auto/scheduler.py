"""Choose a schedule by analysis: inline, group stages around shared loops, and shape each stage's loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorlang.auto.contraction import plan_contraction
from tensorlang.auto.draft import Draft, Loop
from tensorlang.auto.elementwise import is_window, shape_elementwise
from tensorlang.auto.groups import Group, form_groups
from tensorlang.auto.hints import usual_sizes
from tensorlang.auto.inlining import choose_inlined
from tensorlang.auto.model import Knobs, Profile, Setting
from tensorlang.auto.reductions import partial_results, shape_reduction, shape_sweep
from tensorlang.auto.siblings import join_members, join_siblings
from tensorlang.auto.steps import band_rows, step_sizes
from tensorlang.auto.tiling import shape_contraction
from tensorlang.auto.traffic import choose_prefetches, choose_streaming
from tensorlang.errors import user_facing
from tensorlang.ir.expr import Var
from tensorlang.lang.tensor import Tensor
from tensorlang.lowering.inline import inline_stages, inlined_body
from tensorlang.reference.sizes import given_sizes
from tensorlang.runtime.host import resolve_target
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage
from tensorlang.target import Target


@user_facing
def autoschedule(
    outputs: Tensor | Sequence[Tensor],
    sizes: Mapping[str, int] | None = None,
    *,
    target: Target | str | None = None,
) -> Schedule:
    """A fast schedule, from the access patterns and the CPU. `sizes` hints at the usual value of each Dim."""
    schedule = Schedule(outputs)
    hints = {size.name: value for size, value in given_sizes(sizes, schedule.sizes()).items()}
    return choose_steps(schedule, hints, resolve_target(target))


def group_stages(
    schedule: Schedule, hints: Mapping[str, int], target: Target, knobs: Knobs
) -> tuple[Setting, list[Group]]:
    """Decide what shares a loop nest."""
    sizes = usual_sizes(schedule.sizes(), schedule.tensors, hints)
    setting = Setting(target, sizes, schedule.constants(), knobs)
    join_siblings([stage for stage in schedule.all_stages() if stage.is_output])
    return setting, _inline_and_group(schedule, setting)


def choose_steps(
    schedule: Schedule, hints: Mapping[str, int], target: Target, knobs: Knobs | None = None
) -> Schedule:
    """Take steps on a schedule that has none."""
    setting, groups = group_stages(schedule, hints, target, knobs or Knobs())
    scheduler = _Scheduler(setting)
    for group in groups:
        if group.members:
            scheduler.shape_group(group)
        else:
            scheduler.shape(group.last, True)
        choose_streaming(group)
        choose_prefetches(group)
    return schedule


def _inline_and_group(schedule: Schedule, setting: Setting) -> list[Group]:
    """A large stage that finds no place in its readers' loops gets a second chance to be inlined."""

    def grouped() -> list[Group]:
        return form_groups({stage: Profile(body, setting) for stage, body in inline_stages(schedule).items()})

    borderline = choose_inlined(schedule, setting)
    groups = grouped()
    whole = {group.last for group in groups}.intersection(borderline)
    if spilled := {stage for stage in whole if setting.is_large(stage.body.buffers[0])}:
        choose_inlined(schedule, setting, spilled)
        return grouped()
    return groups


class _Scheduler:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting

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

    def shape_group(self, group: Group) -> None:
        """The last stage gets the loops of tasks and of steps, and each member is computed in a step."""
        last, profile, sliding = group.last, group.profiles[group.last], group.sliding
        sizes = step_sizes(group)
        draft = Draft(last, Profile(profile.body, self.setting, sizes))
        draft.loops.update(Draft(last, profile).loops)
        tasks: list[Loop] = []
        steps: list[Loop] = []
        for axis, size in sizes.items():
            if axis is sliding and axis is not profile.axes[-1]:
                tasks += draft.block(axis, band_rows(group, axis, size))
                steps += draft.step_by(axis, size)
            else:
                tasks += draft.step_by(axis, size)
        draft.fixed = tasks + steps
        members = join_members(group)
        if not draft.fixed:  # it is all one step
            self._finish(draft, threaded=False)
            for stage in members:
                self.shape(stage, False)
            return
        draft.order_fixed()
        tasks = draft.share_all(tasks, group.work)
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
