"""Where each stage is computed and stored, checked against all of the schedule at once."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import NoReturn

from tensorlang.errors import ScheduleError
from tensorlang.ir.expr import Var
from tensorlang.ir.printer import label
from tensorlang.ir.stmt import LoopKind
from tensorlang.schedule.body import Body
from tensorlang.schedule.legality import MOST_LOOPS, listed
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import LoopLevel, PrefetchDirective, Stage

Path = tuple[LoopLevel, ...]  # the loops around something, outermost first; the root is empty


def check_inlined(schedule: Schedule) -> None:
    for stage in schedule.all_stages():
        if stage.inlined and stage.is_shaped:
            raise ScheduleError(
                f"{stage.name} is inlined, so the steps on its loops and storage would do nothing. "
                "Give it a place with compute_root or compute_at."
            )


def innermost(path: Path) -> LoopLevel | None:
    return path[-1] if path else None


def step_loop(part: Stage) -> Var:
    """The loop of its recurrence in which it runs: the sweep's innermost, unless it is ready earlier."""
    recurrence = part.schedule.recurrence_of(part)
    loops = recurrence.loops
    if part.block_loop in loops.order and loops.kind(part.block_loop) is not LoopKind.VECTORIZE:
        return part.block_loop
    swept = loops.made_from(dict(recurrence.body.sweep))
    return [loop for loop in swept if loops.kind(loop) is not LoopKind.VECTORIZE][-1]


def _may_resume_anywhere(stage: Stage) -> bool:
    """A recurrence that is stored at the root can take its steps for any reader."""
    return bool(stage.body.sweep) and stage.stored_apart and not stage.store_level


class Placement:
    """`bodies` holds each stage that is not inlined, producers first, with the inlined ones put in."""

    def __init__(self, schedule: Schedule, bodies: Mapping[Stage, Body]) -> None:
        self.schedule, self.bodies = schedule, bodies
        self.readers: dict[Stage, list[Stage]] = {stage: [] for stage in bodies}
        for stage, body in bodies.items():
            for producer in dict.fromkeys(schedule.stages[b] for b in body.reads if b in schedule.stages):
                self.readers[producer].append(stage)
        self.computed: dict[Stage, Path] = {}
        self.stored: dict[Stage, Path] = {}
        for stage in reversed(list(bodies)):
            self.computed[stage] = self._compute_path(stage)
            self.stored[stage] = self._store_path(stage)
        for stage in filter(_may_resume_anywhere, bodies):
            if (outside := self.readers_outside(stage)) and not self.can_resume(stage):
                self._refuse_place(stage, self.computed[stage][-1], outside[0])

    def around(self, stage: Stage) -> Path:
        """The loops around the stage's innermost statement."""
        return self.computed[stage] + tuple(LoopLevel(stage, loop) for loop in stage.loops.nest)

    def around_all_reads(self, readers: Iterable[Stage], producer: Stage) -> Path:
        levels = zip(*(self._around_reads(each, producer) for each in readers), strict=False)
        return tuple(each[0] for each in itertools.takewhile(lambda each: len(set(each)) == 1, levels))

    def readers_outside(self, stage: Stage) -> list[Stage]:
        """Those that read it outside the loop where it is computed."""
        path = self.computed[stage]
        return [each for each in self.readers[stage] if self._around_reads(each, stage)[: len(path)] != path]

    def can_resume(self, recurrence: Stage) -> bool:
        """Whether all that it needs is there wherever it is stored, or else lies in its own loops."""
        between = set(self.computed[recurrence][len(self.stored[recurrence]) :])
        return all(
            between.isdisjoint(self.computed[each])
            or any(level.stage is recurrence for level in self.stored[each])
            for each in self.schedule.upstream(recurrence)[:-1]
            if each in self.bodies
        )

    def path_to_prefetch(self, stage: Stage, fetch: PrefetchDirective) -> Path:
        action, loop = f"prefetch {label(fetch.buffer.name)}", stage.loops.resolve(fetch.loop)
        if stage.loops.kind(loop) is LoopKind.VECTORIZE:
            raise ScheduleError(
                f"cannot {action} at loop {loop} of {stage.name}: it is vectorized, so it has no later step. "
                f"Its other loops are: {listed(stage.loops.nest[:-1])}."
            )
        return self._path_to(stage, loop, action)

    def _path_to(self, stage: Stage, loop: Var, action: str) -> Path:
        loop = stage.loops.resolve(loop)
        refusal = f"cannot {action} at loop {loop} of {stage.name}"
        if stage.inlined:
            raise ScheduleError(f"{refusal}: {stage.name} is inlined, so it has no loops.")
        if stage not in self.computed:
            raise ScheduleError(f"{refusal}: {stage.name} no longer uses it.")
        order = stage.loops.order
        if loop not in order:
            raise ScheduleError(
                f"{refusal}: that loop has since been split or fused. Its loops are: {listed(order)}."
            )
        # The lanes of a vectorized loop are one step, so a place in it is the place just outside it.
        outer = order[: order.index(loop) + 1]
        depth = sum(stage.loops.kind(each) is not LoopKind.VECTORIZE for each in outer)
        return self.around(stage)[: len(self.computed[stage]) + depth]

    def _around_reads(self, reader: Stage, producer: Stage) -> Path:
        body, path = self.bodies[reader], self.around(reader)
        if any(buffer in body.reads_around_reduction for buffer in producer.body.buffers):
            return path[: path.index(LoopLevel(reader, reader.loops.made_from(body.reduce_axes)[0]))]
        if body.inner and any(buffer in body.reads_around_inner for buffer in producer.body.buffers):
            return path[: path.index(LoopLevel(reader, reader.loops.made_from(body.inner.axes)[0]))]
        return path

    def _compute_path(self, stage: Stage) -> Path:
        level = stage.compute_level
        path = self._path_to(level.stage, level.loop, f"compute {stage.name}") if level else ()
        if stage.body.is_in_step:
            path = self._within_step(stage, path, "compute") if level else self.step_around(stage)
        self.computed[stage] = path
        if not _may_resume_anywhere(stage) and (outside := self.readers_outside(stage)):
            self._refuse_place(stage, path[-1], outside[0])
        if (depth := len(path) + len(stage.loops.order)) > MOST_LOOPS:
            raise ScheduleError(
                f"{stage.name} would be {depth} loops deep; the limit is {MOST_LOOPS}. Place it further out."
            )
        return path

    def step_around(self, part: Stage) -> Path:
        """The loops around one step of the recurrence that it is, or is a part of."""
        recurrence = self.schedule.recurrence_of(part)
        around = self.around(recurrence)
        return around[: around.index(LoopLevel(recurrence, step_loop(part))) + 1]

    def _within_step(self, part: Stage, path: Path, verb: str) -> Path:
        if path[: len(step := self.step_around(part))] != step:
            raise ScheduleError(
                f"cannot {verb} {part.name} at {path[-1] if path else 'the root'}: it reads the earlier "
                f"elements of {step[-1].stage.name}, so it must stay inside {step[-1]}."
            )
        return path

    def _refuse_place(self, stage: Stage, level: LoopLevel, reader: Stage) -> NoReturn:
        shared = self.around_all_reads(self.readers[stage], stage)
        legal = [
            f"compute_at({each.stage.name}, {each.loop})"
            for each in shared
            if each.stage.loops.kind(each.loop) is not LoopKind.VECTORIZE
        ]
        when = " before or after its reduction," if reader is level.stage else ""
        raise ScheduleError(
            f"cannot compute {stage.name} at {level}: {reader.name} reads it{when} outside that loop.\n"
            f"The legal places are: {listed(['compute_root()', *legal])}."
        )

    def _store_path(self, stage: Stage) -> Path:
        computed, level = self.computed[stage], stage.store_level
        if not stage.stored_apart:
            return computed
        path = self._path_to(level.stage, level.loop, f"store {stage.name}") if level else ()
        if stage.body.is_in_step:
            self._within_step(stage, path, "store")
        threaded = [
            n for n, each in enumerate(computed) if each.stage.loops.kind(each.loop) is LoopKind.PARALLEL
        ]
        outermost = threaded[-1] + 1 if threaded else 0
        if computed[: len(path)] == path and len(path) >= outermost:
            return path
        legal = ["store_root()", *(f"store_at({each.stage.name}, {each.loop})" for each in computed)]
        problem = (
            f"it is computed inside parallel {computed[outermost - 1]}, whose threads would share its window"
            if computed[: len(path)] == path
            else f"it is computed outside that loop, at {computed[-1] if computed else 'the root'}"
        )
        raise ScheduleError(
            f"cannot store {stage.name} at {path[-1] if path else 'the root'}: {problem}.\n"
            f"The legal places are: {listed(legal[outermost:])}."
        )
