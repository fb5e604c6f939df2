"""Give one loop nest to maps of one shape that read the same tensor, or each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorlang.ir.expr import Buffer
from tensorlang.schedule.stage import Stage

_MOST_SIBLINGS = 4  # each is a stream of stores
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


def _sources(stage: Stage) -> set[Buffer]:
    """Outputs are joined before anything is inlined, so what they share may lie several stages back."""
    stages = stage.schedule.upstream(stage) if stage.is_output else [stage]
    return {buffer for each in stages for buffer in each.body.reads}


def _may_join(leader: Stage, stage: Stage) -> bool:
    a, b, upstream = leader.body, stage.body, stage.schedule.upstream
    is_plain = not (a.reduction or a.sweep or b.reduction or b.sweep or stage.inlined)
    is_alike = a.shape == b.shape and not _sources(leader).isdisjoint(_sources(stage))
    has_room = len(a.buffers) < _MOST_SIBLINGS
    if not (is_plain and is_alike and has_room) or stage in upstream(leader):
        return False
    return not stage.waits_for(leader) if stage.is_output else leader not in upstream(stage)
