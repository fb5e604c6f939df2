"""A schedule: the stages behind some outputs, and the steps taken on them."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tensorlang.errors import DefinitionError, ScheduleError, user_facing
from tensorlang.ir import plain
from tensorlang.ir.definition import Data, Formula, tensors_behind
from tensorlang.ir.expr import Buffer
from tensorlang.ir.printer import label
from tensorlang.lang.expression import Variable
from tensorlang.lang.tensor import Tensor, as_tensors
from tensorlang.schedule import restructure
from tensorlang.schedule.arguments import result_buffers
from tensorlang.schedule.body import Body, split_into_bodies
from tensorlang.schedule.legality import listed
from tensorlang.schedule.safety import Precondition, insert_checks, shape_preconditions
from tensorlang.schedule.script import as_python
from tensorlang.schedule.stage import Stage
from tensorlang.schedule.stage_graph import ScheduleStep, StageGraph
from tensorlang.schedule.steps import apply_step, recorded


class Reason(NamedTuple):
    """What the cost model expects of a stage."""

    cycles: float
    bound: str


class Schedule(StageGraph[Stage]):
    """Plain loops for each tensor behind the outputs, each computed whole, until steps say otherwise.

    It prints as the Python that rebuilds it.
    """

    @user_facing
    def __init__(self, outputs: Tensor | Sequence[Tensor]) -> None:
        super().__init__(tuple(as_tensors(outputs, "what a Schedule computes")))
        if not self.outputs:
            raise DefinitionError("a Schedule needs at least one output.")
        self.preconditions: list[Precondition] = []
        self.reasons: dict[Buffer, Reason] = {}  # where `autoschedule` has chosen the steps
        wanted = [tensor.buffer for tensor in self.outputs]
        behind = tensors_behind(wanted)
        for buffer in behind:
            if buffer.source is None:
                raise DefinitionError(
                    f"{label(buffer.name)} belongs to another schedule, so it is no output."
                )
            self.preconditions += shape_preconditions(buffer)
        for buffer in behind:
            self.tensors[buffer] = len(self.tensors)
            if isinstance(buffer.source, Formula):
                self._add_formula(
                    buffer, buffer.source, inlined=buffer.source.starts_inlined and buffer not in wanted
                )
        self.results = result_buffers(wanted)
        for buffer, result in zip(wanted, self.results, strict=True):
            if result is not buffer:
                self.add(Stage(self, Body.copy(buffer, result, restructure.fresh_axes(len(buffer.shape)))))
        self.note_variables(self.stages.values())

    def _add_formula(self, buffer: Buffer, written: Formula, inlined: bool) -> None:
        formula, preconditions = insert_checks(buffer, written)
        self.preconditions += preconditions
        *hoisted, body = split_into_bodies(buffer, formula, written)
        for reduction in hoisted:
            self.add(Stage(self, reduction))
        stage = self.add(Stage(self, body))
        stage.hoisted, stage.inlined = [reduction.buffers[0] for reduction in hoisted], inlined

    def __contains__(self, tensor: object) -> bool:
        """Whether it has a stage."""
        return isinstance(tensor, Tensor) and tensor.buffer in self.stages

    def __iter__(self) -> Iterator[Tensor]:
        """The tensors that have stages, producers first."""
        return (Tensor(buffer) for stage in self.all_stages() for buffer in stage.body.buffers)

    def __repr__(self) -> str:
        return as_python(Schedule(self.outputs), self.steps)

    def __copy__(self) -> Schedule:
        """The loops and tensors that earlier steps returned name the copy's too."""
        other = object.__new__(Schedule)
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        twins = {stage: copy.copy(stage) for stage in self.stages.values()}
        other.stages = {buffer: twins[stage] for buffer, stage in self.stages.items()}
        for twin in twins.values():
            twin.schedule, twin.hoisted = other, twin.hoisted.copy()
            twin.compute_level, twin.store_level = (
                level and level._replace(stage=twins[level.stage])
                for level in (twin.compute_level, twin.store_level)
            )
        return other

    def __deepcopy__(self, memo: object) -> Schedule:
        return self.__copy__()

    def __getstate__(self) -> object:
        return self.outputs, plain.dump(tuple(self.steps)).text

    def __setstate__(self, state: tuple[Sequence[Tensor], str]) -> None:
        outputs, steps = state
        Schedule.__init__(self, outputs)
        for step in plain.load(steps):
            apply_step(self, ScheduleStep(*step))

    @staticmethod
    def replay(outputs: Sequence[Tensor], steps: Iterable[ScheduleStep]) -> Schedule:
        schedule = Schedule(outputs)
        for step in steps:
            apply_step(schedule, step)
        return schedule

    def explain(self) -> str:
        """Where each stage is computed, with the cost model's estimate for it and what bounds that."""
        rows = [("stage", "place", "cycles", "bound by")]
        for stage in self.all_stages():
            reason = self.reasons.get(stage.body.buffers[0])
            place = "inlined" if stage.inlined else f"at {stage.compute_level or 'the root'}"
            name = ", ".join(label(buffer.name) for buffer in stage.body.buffers)
            rows.append((name, place, *((f"{reason.cycles:,.0f}", reason.bound) if reason else ("", ""))))
        a, b, c = (max(len(row[n]) for row in rows) for n in range(3))
        return "\n".join(f"{row[0]:{a}}  {row[1]:{b}}  {row[2]:>{c}}  {row[3]}".rstrip() for row in rows)

    def tensor(self, name: str, which: int = 0) -> Tensor:
        """The tensor of that name. `which` picks among several, producers first."""
        found = [buffer for buffer in self.tensors if buffer.name == name]
        if not 0 <= which < len(found):
            names = listed(dict.fromkeys(label(buffer.name) for buffer in self.tensors))
            raise ScheduleError(f"this schedule has {len(found)} tensors named {name!r}. It has: {names}.")
        return Tensor(found[which])

    @recorded
    def cache_read(
        self, tensor: Tensor | Stage, readers: Tensor | Stage | Sequence[Tensor | Stage] | None = None
    ) -> Tensor:
        """A copy of a tensor, which the readers read instead. By default they are all that read it."""
        named = [readers] if not isinstance(readers, Sequence | None) else readers
        stages = None if named is None else [self[reader] for reader in named]
        return Tensor(restructure.cache_read(self, self.buffer(tensor), stages))

    @recorded
    def cache_write(self, tensor: Tensor | Stage) -> Tensor:
        """A new tensor that takes over the formula of `tensor`, which becomes a copy of it."""
        return Tensor(restructure.cache_write(self[tensor], self.buffer(tensor)))

    @recorded
    def rfactor(self, tensor: Tensor | Stage, axis: Variable) -> Tensor:
        """A new tensor of partial results, one for each step of a reduction loop, which is its first axis."""
        stage = self[tensor]
        return Tensor(restructure.rfactor(stage, stage.loop(axis)))

    def constants(self) -> frozenset[Buffer]:
        """The tensors, outputs aside, that are known when the kernel is built."""
        known = {buffer for buffer in self.tensors if isinstance(buffer.source, Data)}
        for stage in self.all_stages():
            body = stage.body
            has_sizes = any(
                var.is_size for part in (*body.shape, *body.expressions) for var in part.variables
            )
            if known.issuperset(body.reads) and not has_sizes and not stage.is_output:
                known.update(body.buffers)
        return frozenset(known)
