"""What `build` returns: loaded code, with the recipe that makes it again elsewhere."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tensorlang.errors import user_facing
from tensorlang.ir import plain
from tensorlang.ir.arrays import Array
from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Int
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.lang.arguments import as_argument
from tensorlang.lang.tensor import Tensor
from tensorlang.recipe import Recipe
from tensorlang.reference.sizes import bind_sizes, shape_at
from tensorlang.runtime.host import portable_target, require_runnable, resolve_target, target_here
from tensorlang.runtime.kernel import LoadedKernel
from tensorlang.schedule.schedule import Schedule
from tensorlang.target import Target

if TYPE_CHECKING:
    from tensorlang.measure import StageTimes, Timing


class Kernel(LoadedKernel):
    """Native code. `kernel(a, b)` returns the output, or a tuple of them.

    `kernel(a, b, out=c)` fills and returns `c`, as does `kernel(a, b, c)` if the inputs were listed.
    Inputs may be passed by name, and `sizes={"N": 5}` gives a size that no axis of an argument does.

    It pickles as its definition and steps, and is compiled again wherever it is loaded.
    """

    def __init__(self, recipe: Recipe, target: Target, schedule: Schedule | None = None) -> None:
        require_runnable(target)
        compiled, arrays = recipe.compile(target, schedule)
        super().__init__(compiled, arrays)
        self._recipe = recipe
        if not compiled.sizes:  # whatever the checks will say, they can say now
            self.output_shapes(*([cast(Int, n).value for n in buffer.shape] for buffer in compiled.inputs))

    @user_facing
    def benchmark(self, *inputs: object, sizes: object = None, seconds: float = 0.25) -> Timing:
        """Time calls on these inputs for about that long: `.seconds`, `.gflops` and `.gbps`."""
        from tensorlang.measure import Timing, count_operations, median_seconds

        compiled, what = self._compiled, self._recipe.what
        call = _repeatable(self, inputs, sizes)
        given = self._caller.given_inputs(inputs, {})
        shapes = [
            (b, as_argument(value, b, "input").shape) for b, value in zip(compiled.inputs, given, strict=True)
        ]
        bound = bind_sizes(shapes, compiled.sizes, sizes)
        buffers, operations = list(compiled.arguments), None
        if isinstance(what, tuple):
            definition = Schedule(list(map(Tensor, what)))
            buffers += [buffer for buffer in definition.tensors if isinstance(buffer.source, Data)]
            operations = count_operations(definition, bound, compiled.target)
        size = sum(math.prod(shape_at(buffer, bound)) * buffer.dtype.itemsize for buffer in buffers)
        return Timing(median_seconds(call, seconds), operations, size)

    @user_facing
    def profile(self, *inputs: object, sizes: object = None, seconds: float = 0.25) -> StageTimes:
        """The time that each stage takes on these inputs, on one thread."""
        from tensorlang.measure import profile_stages

        self(*inputs, sizes=sizes)  # so that an error names the user's arguments alone
        target = self._compiled.target
        return profile_stages(
            self._recipe, target, lambda kernel: _repeatable(kernel, inputs, sizes), seconds
        )

    @user_facing
    @in_default_float_mode
    def export(
        self, path: str | os.PathLike[str], *, target: Target | str | None = None, name: str | None = None
    ) -> tuple[Path, Path]:
        """Write `path.o` and `path.h`, for C programs with no Python, and return those two paths.

        The function is `tl_<name>`, after the kernel, or after the file if the kernel has no name. The target
        need not be one that this CPU can run.
        """
        from tensorlang.export.files import export_files

        machine = resolve_target(self._compiled.target if target is None else target)
        return export_files(self._recipe.finish(machine), machine, path, name)

    def __reduce__(self) -> tuple[object, ...]:
        return load_kernel, (*plain.dump((self._recipe, portable_target(self._compiled.target))),)


def _repeatable(kernel: LoadedKernel, inputs: Sequence[object], sizes: object) -> Callable[[], Any]:
    """A call that fills the same outputs each time."""
    call = functools.partial(kernel, *inputs, **({} if sizes is None else {"sizes": sizes}))
    return functools.partial(call, out=call())


def load_kernel(text: str, arrays: Sequence[Array]) -> Kernel:
    """Pickles name this function, so it stays here."""
    recipe, target = plain.load(text, arrays)
    return Kernel(recipe, target_here(target))
