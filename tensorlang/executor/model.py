"""A built graph."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensorlang.errors import DefinitionError
from tensorlang.executor.driver import link
from tensorlang.executor.runs import stored_as
from tensorlang.executor.steps import Options, Step, compile_steps, with_own_outputs
from tensorlang.executor.workspace import plan_slots
from tensorlang.graph.graph import Graph
from tensorlang.ir import plain
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.linear import age
from tensorlang.kernel import Kernel
from tensorlang.lang.arguments import as_argument
from tensorlang.lazy import displayed
from tensorlang.reference.sizes import bind_sizes, given_sizes
from tensorlang.runtime.host import portable_target, require_runnable, resolve_target, target_here
from tensorlang.runtime.kernel import LoadedKernel
from tensorlang.target import Target

if TYPE_CHECKING:
    from tensorlang.measure import StageTimes


@displayed
class Model(LoadedKernel):
    """The kernels of a graph behind one native call, which takes and gives arrays as a kernel's does.

    `graph` is what the passes left. `kernels` lists the steps in order, and each prints as its loops.
    """

    def __init__(
        self,
        graph: Graph,
        name: str,
        output_names: Sequence[str],
        fast_math: bool,
        sizes: object,
        target: Target,
    ) -> None:
        if not graph.outputs:
            raise DefinitionError("this graph has no outputs. Name them with g.output before building it.")
        require_runnable(target)
        dims = {var for node in graph.nodes for size in node.type.sizes for var in size.variables}
        self.graph = graph.with_nodes(graph.nodes, graph.outputs)
        usual = {var: graph.usual_sizes[var.name] for var in dims if var.name in graph.usual_sizes}
        self.options = Options(fast_math, usual | given_sizes(sizes, sorted(dims, key=age)), target)
        self._output_names = tuple(output_names)
        self._complete = complete = with_own_outputs(graph)
        owners = stored_as(complete)
        self.kernels: tuple[Step, ...] = tuple(compile_steps(complete, self.options))
        slots = plan_slots(self.kernels, owners, {owners[x] for x in complete.outputs}, self.options.sizes)
        super().__init__(link(name, output_names, complete, self.kernels, owners, slots, target))
        self._caller.advice = graph.advice_on_inputs()
        # The code points into these, and the builtin that calls it may outlive this object.
        weakref.finalize(self._caller, list.clear, [self.kernels, complete]).atexit = False

    def profile(self, *inputs: object, sizes: object = None, seconds: float = 0.5) -> StageTimes:
        """The time that each kernel takes on these inputs."""
        from tensorlang.executor.timing import time_steps

        self(*inputs, sizes=sizes)  # so that an error names the user's arguments alone
        buffers = self._compiled.inputs
        arrays = [as_argument(value, each, "input") for each, value in zip(buffers, inputs, strict=True)]
        shapes = [(each, array.shape) for each, array in zip(buffers, arrays, strict=True)]
        bound = bind_sizes(shapes, self._compiled.sizes, sizes)
        return time_steps(self._complete, self.kernels, arrays, bound, seconds)

    @in_default_float_mode
    def export(
        self, path: str | os.PathLike[str], *, target: Target | str | None = None, name: str | None = None
    ) -> tuple[Path, Path]:
        """Write the whole graph as one C function, as `Kernel.export` does."""
        from tensorlang.executor.joined import join_steps
        from tensorlang.export.files import export_files

        machine = resolve_target(self.options.target if target is None else target)
        function = join_steps(self._compiled.name, self._output_names, self._complete, self.kernels, machine)
        return export_files(function, machine, path, name)

    def __reduce__(self) -> tuple[object, ...]:
        options = self.options
        sizes = tuple((size.name, value) for size, value in options.sizes.items())
        target = portable_target(options.target)
        settings = self._compiled.name, self._output_names, options.fast_math, sizes, target
        return load_model, (self.graph, plain.dump(settings).text)

    def _distinct_kernels(self) -> Iterable[Kernel]:
        return {step.kernel.llvm_ir: step.kernel for step in self.kernels}.values()

    @property
    def llvm_ir(self) -> str:
        """The module of each distinct kernel, one after the other."""
        return "\n".join(kernel.llvm_ir for kernel in self._distinct_kernels())

    @functools.cached_property
    def assembly(self) -> str:
        return "\n".join(kernel.assembly for kernel in self._distinct_kernels())


def load_model(graph: Graph, settings: str) -> Model:
    """Pickles name this function, so it stays here. The graph has been through its passes already."""
    name, output_names, fast_math, sizes, target = plain.load(settings)
    return Model(graph, name, output_names, fast_math, dict(sizes), target_here(target))
