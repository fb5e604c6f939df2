"""Choose a schedule from a definition and a target."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.lang.tensor import Tensor
from tensorlang.runtime.host import resolve_target
from tensorlang.schedule.schedule import Schedule
from tensorlang.target import Target


def autoschedule(outputs: Tensor | Sequence[Tensor], *, target: Target | str | None = None) -> Schedule:
    machine = resolve_target(target)
    schedule = Schedule(outputs)
    for stage in schedule.all_stages():
        if stage.inlined or not stage.axes or stage.body.sweep or stage.body.targets:
            continue
        if not any(extent.reads_memory for extent in stage.body.extents.values()):
            stage.vectorize(stage.axes[-1], machine.vector_bytes // 2)
        stage.parallel(stage.axes[0])
    return schedule
