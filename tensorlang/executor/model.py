"""A built graph."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Sequence

from tensorlang.errors import DefinitionError
from tensorlang.executor.driver import link
from tensorlang.executor.steps import Options, Step, compile_steps, stored_as, with_own_outputs
from tensorlang.executor.workspace import plan_slots
from tensorlang.graph.graph import Graph
from tensorlang.ir.linear import age
from tensorlang.kernel import Kernel
from tensorlang.lang.arguments import given_sizes
from tensorlang.runtime.host import require_runnable
from tensorlang.runtime.kernel import LoadedKernel
from tensorlang.target import Target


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
        self.options = Options(fast_math, given_sizes(sizes, sorted(dims, key=age)), target)
        complete = with_own_outputs(graph)
        owners = stored_as(complete)
        self.kernels: tuple[Step, ...] = tuple(compile_steps(complete, self.options))
        slots = plan_slots(self.kernels, owners, {owners[x] for x in complete.outputs}, self.options.sizes)
        super().__init__(link(name, output_names, complete, self.kernels, owners, slots, target))
        # The code points into these, and the builtin that calls it may outlive this object.
        weakref.finalize(self._caller, list.clear, [self.kernels, complete]).atexit = False

    def _distinct_kernels(self) -> Iterable[Kernel]:
        return {step.kernel.llvm_ir: step.kernel for step in self.kernels}.values()

    @property
    def llvm_ir(self) -> str:
        """The module of each distinct kernel, one after the other."""
        return "\n".join(kernel.llvm_ir for kernel in self._distinct_kernels())

    @functools.cached_property
    def assembly(self) -> str:
        return "\n".join(kernel.assembly for kernel in self._distinct_kernels())
