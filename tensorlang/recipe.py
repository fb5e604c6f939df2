"""All that a build is given, as data. It is a kernel's cache key and its pickle."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorlang.errors import ArgumentError
from tensorlang.ir import plain
from tensorlang.ir.arrays import Array
from tensorlang.ir.expr import Buffer, Var
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.stmt import Function
from tensorlang.lang.arguments import as_fast_math
from tensorlang.lang.expression import as_name
from tensorlang.lang.tensor import Tensor, as_tensors
from tensorlang.reference.sizes import given_sizes
from tensorlang.runtime.cache import cached
from tensorlang.runtime.compiled import Compiled, compile_function
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage_graph import ScheduleStep
from tensorlang.target import Target

Tensors = Tensor | Sequence[Tensor]


@plain.storable
@dataclass(frozen=True, eq=False)
class Recipe:
    name: str
    what: tuple[Buffer, ...] | Function  # the outputs, or their loops
    inputs: tuple[Buffer, ...] | None = None
    steps: tuple[tuple[Any, ...], ...] | None = None  # None leaves the schedule to be chosen for each target
    fast_math: bool = False
    sizes: tuple[tuple[str, int], ...] = ()  # the usual ones, as a hint for that choice

    @staticmethod
    def of(
        what: Schedule | Tensors | Function,
        inputs: Tensors | None,
        name: str | None,
        fast_math: bool,
        sizes: object,
    ) -> Recipe:
        given = None if inputs is None else _buffers(inputs, "inputs")
        fast_math = as_fast_math(fast_math)
        if sizes and isinstance(what, Schedule | Function):
            raise ArgumentError(
                "sizes= guides the automatic schedule, and these loops are chosen already. Leave it out."
            )
        if isinstance(what, Function):
            _check_function(what, given)
            what = dataclasses.replace(what, inputs_listed=what.inputs_listed or given is not None)
            return Recipe(as_name(name, what.name), what, fast_math=fast_math)
        steps = tuple(what.steps) if isinstance(what, Schedule) else None
        outputs = _buffers(what.outputs if isinstance(what, Schedule) else what, "what a kernel computes")
        name = as_name(name, outputs[0].name if outputs else "")
        return Recipe(name, outputs, given, steps, fast_math, _hints(sizes, (outputs, given)))

    def schedule(self, target: Target) -> Schedule | None:
        """A new schedule with the kernel's steps. A kernel that was built from loops has none."""
        from tensorlang.auto.scheduler import autoschedule

        if isinstance(self.what, Function):
            return None
        outputs = list(map(Tensor, self.what))
        if self.steps is None:
            return autoschedule(outputs, sizes=dict(self.sizes) or None, target=target)
        return Schedule.replay(outputs, (ScheduleStep(*step) for step in self.steps))

    @in_default_float_mode
    def lower(self, target: Target, schedule: Schedule | None = None) -> Function:
        """`schedule` is the one that the steps came from, if it is at hand."""
        from tensorlang.lowering.pipeline import loosen_math, lower_schedule

        if schedule := schedule or self.schedule(target):
            function = lower_schedule(schedule, self.inputs, self.name, self.fast_math)
            return dataclasses.replace(function, inputs_listed=self.inputs is not None)
        assert isinstance(self.what, Function)
        body = loosen_math(self.what.body) if self.fast_math else self.what.body
        return dataclasses.replace(self.what, name=self.name, body=body)

    @in_default_float_mode
    def finish(self, target: Target, schedule: Schedule | None = None) -> Function:
        """The loops after every pass."""
        from tensorlang.lowering.checks import raise_certain_failure
        from tensorlang.lowering.pipeline import for_code_generation

        function = self.lower(target, schedule)
        raise_certain_failure(function.checks)
        return for_code_generation(function, target)

    @in_default_float_mode
    def compile(self, target: Target, schedule: Schedule | None = None) -> tuple[Compiled, Sequence[Array]]:
        """The code, from the cache if it is there, and the data of the constants, which it leaves out.

        Tensors' names are in the key because they are in the code's messages. The kernel's own is not.
        """
        text, arrays = plain.dump(dataclasses.replace(self, name=""))
        compiled = cached(
            text, target, lambda: compile_function(self.finish(target, schedule), target, arrays)
        )
        return dataclasses.replace(compiled, name=self.name), arrays


def _buffers(tensors: Tensors, role: str) -> tuple[Buffer, ...]:
    return tuple(tensor.buffer for tensor in as_tensors(tensors, role))


def _hints(sizes: object, definition: object) -> tuple[tuple[str, int], ...]:
    if sizes is None:
        return ()
    known = [each for each in plain.identities(definition) if isinstance(each, Var) and each.is_size]
    return tuple(sorted((size.name, value) for size, value in given_sizes(sizes, known).items()))


def _check_function(function: Function, inputs: tuple[Buffer, ...] | None) -> None:
    if function.last_pass:
        raise ArgumentError(
            f"this function shows the loops after the {function.last_pass} pass, and is only for reading. "
            "Build the schedule, or a function that was lowered without after=."
        )
    if inputs not in (None, function.inputs, function.inputs + function.outputs):
        raise ArgumentError("a lowered function has its inputs already. Give the list to lower instead.")
