"""From what a user gives to `build` to a Recipe, and from that to its schedule, its loops or a Program."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeGuard, cast

from tensorlang.errors import ArgumentError
from tensorlang.ir import plain
from tensorlang.ir.expr import Buffer, Var
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.layout import Layouts
from tensorlang.ir.program import Program, Recipe, Region
from tensorlang.ir.stmt import Function, Procedure
from tensorlang.lang.arguments import as_fast_math
from tensorlang.lang.expression import Element, as_name
from tensorlang.lang.tensor import Tensor, as_tensors
from tensorlang.reference.sizes import given_sizes
from tensorlang.schedule.arguments import arguments, result_buffers
from tensorlang.target import Target

# Schedules and passes are imported where they are used, since a kernel from the cache needs neither.
if TYPE_CHECKING:
    from tensorlang.schedule.schedule import Schedule

Tensors = Tensor | Sequence[Tensor]


def is_schedule(what: object) -> TypeGuard[Schedule]:
    if isinstance(what, Element | Sequence | Function):
        return False
    from tensorlang.schedule.schedule import Schedule

    return isinstance(what, Schedule)


def recipe_of(
    what: Schedule | Tensors | Function,
    inputs: Tensors | None = None,
    name: str | None = None,
    fast_math: bool = False,
    sizes: object = None,
) -> Recipe:
    given = None if inputs is None else _buffers(inputs, "inputs")
    fast_math = as_fast_math(fast_math)
    if sizes and (is_schedule(what) or isinstance(what, Function)):
        raise ArgumentError(
            "sizes= guides the automatic schedule, and these loops are chosen already. Leave it out."
        )
    if isinstance(what, Function):
        _check_function(what, given)
        what = dataclasses.replace(what, inputs_listed=what.inputs_listed or given is not None)
        return Recipe(as_name(name, what.name), what, fast_math=fast_math)
    steps = tuple(what.steps) if is_schedule(what) else None
    outputs = _buffers(what.outputs if is_schedule(what) else cast(Tensors, what), "what a kernel computes")
    name = as_name(name, outputs[0].name if outputs else "")
    return Recipe(name, outputs, given, steps, fast_math, _hints(sizes, (outputs, given)))


def program_of(recipe: Recipe) -> Program:
    """Its one region has no name, since nothing need tell it from another."""
    what = recipe.what
    if isinstance(what, Function):
        inputs, outputs, are_listed = what.inputs, what.outputs, what.inputs_listed
    else:
        inputs, outputs = arguments(what, result_buffers(what), recipe.inputs)
        are_listed = recipe.inputs is not None
    region = Region(dataclasses.replace(recipe, name=""), inputs, outputs)
    return Program(recipe.name, inputs, outputs, (region,), (), recipe.sizes, are_listed)


def schedule_of(recipe: Recipe, target: Target) -> Schedule | None:
    """A new schedule with the recipe's steps. One that holds loops has none."""
    from tensorlang.auto.scheduler import choose_steps
    from tensorlang.schedule.schedule import Schedule
    from tensorlang.schedule.stage_graph import ScheduleStep

    if isinstance(recipe.what, Function):
        return None
    steps = (ScheduleStep(*step) for step in recipe.steps or ())
    schedule = Schedule.replay(list(map(Tensor, recipe.what)), steps)
    return schedule if recipe.steps is not None else choose_steps(schedule, dict(recipe.sizes), target)


@in_default_float_mode
def lower_recipe(recipe: Recipe, target: Target, schedule: Schedule | None = None) -> Function:
    """`schedule` is the one that the steps came from, if it is at hand."""
    from tensorlang.lowering.pipeline import loosen_math, lower_schedule

    if schedule := schedule or schedule_of(recipe, target):
        function = lower_schedule(schedule, recipe.inputs, recipe.name, recipe.fast_math)
        return dataclasses.replace(function, inputs_listed=recipe.inputs is not None)
    if isinstance(recipe.what, Procedure):
        from tensorlang.auto.procedures.scheduler import schedule_procedure

        return schedule_procedure(recipe.what, dict(recipe.sizes), target, recipe.fast_math)
    assert isinstance(recipe.what, Function)
    body = loosen_math(recipe.what.body) if recipe.fast_math else recipe.what.body
    return dataclasses.replace(recipe.what, name=recipe.name, body=body)


def lower_version(recipe: Recipe, target: Target, layouts: Layouts, joins_outputs: bool) -> Function:
    """A schedule that is left to us is chosen for that way of calling."""
    from tensorlang.auto.in_place import join_outputs
    from tensorlang.auto.memory_order import follow_layouts
    from tensorlang.auto.scheduler import choose_steps
    from tensorlang.lowering.pipeline import lower_schedule
    from tensorlang.lowering.signature import with_layouts
    from tensorlang.schedule.schedule import Schedule

    if isinstance(recipe.what, Function) or recipe.steps is not None:
        function = lower_recipe(recipe, target)
        return with_layouts(function, layouts) if layouts else function
    schedule = Schedule(list(map(Tensor, recipe.what)))
    if joins_outputs:
        join_outputs(schedule)
    signature = follow_layouts(schedule, recipe.inputs, layouts) if layouts else None
    choose_steps(schedule, dict(recipe.sizes), target)
    return lower_schedule(schedule, recipe.inputs, recipe.name, recipe.fast_math, signature=signature)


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
