"""Give one loop nest to stages of one shape that read the same tensor, or to maps that read each other."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence

from tensorlang.auto.hints import usual_extent
from tensorlang.ir.expr import Buffer, Int, Load, Var
from tensorlang.ir.linear import normal_form
from tensorlang.ir.traverse import substitute
from tensorlang.lowering.inline import inlined_body
from tensorlang.schedule.body import Body
from tensorlang.schedule.stage import Stage
from tensorlang.target import Target

_MOST_SIBLINGS = 4  # each is a stream of stores
_JOINABLE = {"sum": "sum", "max": "extreme", "min": "extreme"}  # beside another kind, a sum is less accurate
_LOOK_BACK = 8  # stages, so that the search stays linear


def join_siblings(
    stages: Sequence[Stage], region: Callable[[Stage], object] = lambda stage: None
) -> list[Stage]:
    """Returns the stages that are left. Only those with equal regions are joined."""
    leaders: list[Stage] = []
    for stage in stages:
        alike = (each for each in leaders[-_LOOK_BACK:] if region(each) == region(stage))
        if leader := next((each for each in alike if _may_join(each, stage)), None):
            stage.compute_with(leader)
        else:
            leaders.append(stage)
    return leaders


def join_sweeps(stages: Sequence[Stage], sizes: Mapping[Var, int], target: Target) -> None:
    """An output takes each step of a recurrence while that is at hand, if a step fills every core's lanes."""

    def is_wide(body: Body) -> bool:
        row = usual_extent(body.shape[-1], sizes) * body.buffers[0].dtype.itemsize
        return body.is_free(len(body.axes) - 1) and row >= target.vector_bytes * target.cores

    for stage in stages:
        own = stage.body
        if not stage.is_output or own.reduction or own.previous:
            continue
        for leader in stage.schedule.producers(stage):
            body = leader.body
            is_alike = body.sweep and not body.reduction and body.shape == own.shape
            if is_alike and is_wide(body) and _has_room(body) and not stage.waits_for(leader):
                stage.compute_with(leader)
                break


def join_reductions(stages: Sequence[Stage]) -> None:
    """Sums that stream through the same elements make one pass over them, and so do extremes."""
    leaders: dict[object, Stage] = {}
    places = collections.defaultdict[int, Var](lambda: Var.fresh("axis"))
    for stage in stages:
        body, reduction = stage.body, stage.body.reduction
        if not reduction or body.inner or body.is_window or body.previous or body.targets or body.ends_early:
            continue
        if (kind := _JOINABLE.get(reduction.combiner.name)) is None:
            continue
        axes = {axis: places[n] for n, axis in enumerate(body.extents)}
        domain = (kind, stage.is_output, body.shape, reduction.extents, reduction.condition)
        for load in _streamed(inlined_body(stage)):
            key = domain, load.buffer, *(normal_form(substitute(index, axes)) for index in load.indices)
            leader = leaders.setdefault(key, stage)
            if leader is not stage and _has_room(leader.body) and _are_independent(leader, stage):
                stage.compute_with(leader)
                break


def _streamed(body: Body) -> list[Load]:
    """The reads that take another element at each step of each loop."""
    moving = {axis for axis, extent in body.extents.items() if extent is not Int(1)}
    return [load for load in body.loads if moving <= load.variables]


def _has_room(body: Body) -> bool:
    return len(body.buffers) < _MOST_SIBLINGS


def _are_independent(leader: Stage, stage: Stage) -> bool:
    schedule = stage.schedule
    is_whole = schedule.stages[leader.body.buffers[0]] is leader  # and has not joined another since
    return is_whole and stage not in schedule.upstream(leader) and leader not in schedule.upstream(stage)


def _sources(stage: Stage) -> set[Buffer]:
    """Outputs are joined before anything is inlined, so what they share may lie several stages back."""
    stages = stage.schedule.upstream(stage) if stage.is_output else [stage]
    return {buffer for each in stages for buffer in each.body.reads}


def _may_join(leader: Stage, stage: Stage) -> bool:
    a, b, upstream = leader.body, stage.body, stage.schedule.upstream
    is_plain = not (a.reduction or a.sweep or b.reduction or b.sweep or stage.inlined)
    is_alike = a.shape == b.shape and not _sources(leader).isdisjoint(_sources(stage))
    if not (is_plain and is_alike and _has_room(a)) or stage in upstream(leader):
        return False
    return not stage.waits_for(leader) if stage.is_output else leader not in upstream(stage)
