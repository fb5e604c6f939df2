"""The one way from a Program to native code."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tensorlang.compiler.recipe import program_of
from tensorlang.ir import plain
from tensorlang.ir.arrays import Array
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.program import Program, Recipe
from tensorlang.ir.stmt import Function
from tensorlang.runtime.cache import cached
from tensorlang.runtime.compiled import Compiled
from tensorlang.runtime.host import require_runnable
from tensorlang.runtime.kernel import LoadedKernel
from tensorlang.schedule.schedule import Schedule
from tensorlang.target import Target


@in_default_float_mode
def compile_program(
    program: Program, target: Target, schedule: Schedule | None = None
) -> tuple[Compiled, Sequence[Array]]:
    """The code, from the cache if it is there, and the data of the constants, which it leaves out.

    Tensors' names are in the key because they are in the code's messages. The program's own is not.
    """
    nameless = dataclasses.replace(program, name="")
    text, arrays = plain.dump(nameless)

    def compile_anew() -> Compiled:
        from tensorlang.compiler.link import link  # a process that only loads never pays for this

        return link(nameless, target, arrays, schedule)

    return dataclasses.replace(cached(text, target, compile_anew), name=program.name), arrays


def load_function(function: Function, target: Target) -> LoadedKernel:
    """Loops that the compiler made for its own use, before the passes or after them all."""
    require_runnable(target)
    return LoadedKernel(*compile_program(program_of(Recipe(function.name, function)), target))
