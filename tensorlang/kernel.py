"""What `build` returns: loaded code, with the recipe that makes it again elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self, cast

from tensorlang.ir import plain
from tensorlang.ir.arrays import Array
from tensorlang.ir.expr import Int
from tensorlang.recipe import Recipe
from tensorlang.runtime.host import portable_target, require_runnable, target_here
from tensorlang.runtime.kernel import LoadedKernel
from tensorlang.schedule.schedule import Schedule
from tensorlang.target import Target


class Kernel(LoadedKernel):
    """Native code. `kernel(a, b)` returns the output, or a tuple of them.

    `kernel(a, b, c)` and `kernel(a, b, out=c)` fill and return `c`. Inputs may be passed by name, and
    `sizes={"N": 5}` gives a size that no axis of an argument does.

    It pickles as its definition and steps, and is compiled again wherever it is loaded.
    """

    def __init__(self, recipe: Recipe, target: Target, schedule: Schedule | None = None) -> None:
        require_runnable(target)
        compiled, arrays = recipe.compile(target, schedule)
        super().__init__(compiled, arrays)
        self._recipe = recipe
        if not compiled.sizes:  # whatever the checks will say, they can say now
            self.output_shapes(*([cast(Int, n).value for n in buffer.shape] for buffer in compiled.inputs))

    def __reduce__(self) -> tuple[object, ...]:
        return load_kernel, (*plain.dump((self._recipe, portable_target(self._compiled.target))),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def load_kernel(text: str, arrays: Sequence[Array]) -> Kernel:
    """Pickles name this function, so it stays here."""
    recipe, target = plain.load(text, arrays)
    return Kernel(recipe, target_here(target))
