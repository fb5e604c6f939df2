"""Give one loop nest to independent maps of one shape that read the same tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensorlang.auto.groups import Group
from tensorlang.ir.expr import Buffer
from tensorlang.schedule.stage import Stage

_MOST_SIBLINGS = 4  # each is a stream of stores
_LOOK_BACK = 8  # stages, so that the search stays linear


def join_siblings(stages: Sequence[Stage]) -> list[Stage]:
    """Returns the stages that are left."""
    leaders: list[Stage] = []
    for stage in stages:
        if leader := next((each for each in leaders[-_LOOK_BACK:] if _may_join(each, stage)), None):
            stage.compute_with(leader)
        else:
            leaders.append(stage)
    return leaders


def join_members(group: Group) -> list[Stage]:
    """Join the neighbours of which a step needs the same region. Returns the members that are left."""

    def footprint(stage: Stage) -> list[tuple[int, int, bool]]:
        reaches = (group.members[stage][axis] for axis in group.axes)
        return [(stage.body.axes.index(reach.axis), reach.extent, reach.overlaps) for reach in reaches]

    alike = itertools.groupby(group.members, footprint)
    return [stage for _, stages in alike for stage in join_siblings(list(stages))]


def _sources(stage: Stage) -> set[Buffer]:
    """Outputs are joined before anything is inlined, so what they share may lie several stages back."""
    stages = stage.schedule.upstream(stage) if stage.is_output else [stage]
    return {buffer for each in stages for buffer in each.body.reads}


def _may_join(leader: Stage, stage: Stage) -> bool:
    a, b, upstream = leader.body, stage.body, stage.schedule.upstream
    is_plain = not (a.reduction or a.sweep or b.reduction or b.sweep or stage.inlined)
    is_alike = a.shape == b.shape and not _sources(leader).isdisjoint(_sources(stage))
    has_room = len(a.buffers) < _MOST_SIBLINGS
    return (
        is_plain and is_alike and has_room and leader not in upstream(stage) and stage not in upstream(leader)
    )
