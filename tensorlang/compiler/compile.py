"""The one way from a Program to native code."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorlang.codegen.abi import TO_STORE_LESS, Message
from tensorlang.compiler.recipe import program_of
from tensorlang.ir import plain
from tensorlang.ir.arrays import Array
from tensorlang.ir.definition import Formula, tensors_behind
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.printer import label
from tensorlang.ir.program import Program, Recipe
from tensorlang.ir.stmt import Function
from tensorlang.runtime.cache import cached
from tensorlang.runtime.compiled import Compiled
from tensorlang.runtime.host import require_runnable
from tensorlang.runtime.kernel import LoadedKernel
from tensorlang.system.stacks import on_large_stack
from tensorlang.target import Target

if TYPE_CHECKING:
    from tensorlang.schedule.schedule import Schedule


@in_default_float_mode
def compile_program(
    program: Program, target: Target, schedule: Schedule | None = None
) -> tuple[Compiled, Sequence[Array]]:
    """The code, from the cache if it is there, and the data of the constants, which it leaves out.

    Tensors' names are in the key because they are in the code's messages. The program's own is not.
    """
    nameless = dataclasses.replace(program, name="")
    text, arrays = plain.dump(nameless)

    @on_large_stack
    def compile_anew() -> Compiled:
        from tensorlang.compiler.link import link  # a process that only loads never pays for this

        return _advising_on_recurrences(link(nameless, target, arrays, schedule), program)

    return dataclasses.replace(cached(text, target, compile_anew), name=program.name), arrays


def _advising_on_recurrences(compiled: Compiled, program: Program) -> Compiled:
    """The usual advice on scratch that is too large would keep all of their steps."""
    recipes = [region.recipe.what for region in program.regions]
    tensors = tensors_behind(each for what in recipes if isinstance(what, tuple) for each in what)
    names = [label(each.name) for each in tensors if isinstance(each.source, Formula) and each.source.sweep]

    def advised(message: Message) -> Message:
        name = next((name for name in names if any(f"scratch for {name}," in x for x in message.text)), None)
        advice = (
            f"{name} is a recurrence, which keeps every step if a reader goes backward, or if it or a reader "
            "reads at a distance with no bound. For a reader that goes forward, write "
            f"s[{name}].compute_at(reader, t).store_root(), with that reader's loop along the steps."
        )
        text = (*message.text[:-1], message.text[-1].replace(TO_STORE_LESS, advice))
        return dataclasses.replace(message, text=text) if name else message

    messages = tuple(map(advised, compiled.driver.messages))
    return dataclasses.replace(compiled, driver=dataclasses.replace(compiled.driver, messages=messages))


def load_function(function: Function, target: Target) -> LoadedKernel:
    """Loops that the compiler made for its own use, before the passes or after them all."""
    require_runnable(target)
    return LoadedKernel(*compile_program(program_of(Recipe(function.name, function)), target))
