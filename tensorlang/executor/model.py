"""A built graph."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorlang.advice import OF_MODEL
from tensorlang.compiler.recipe import lower_recipe, program_of
from tensorlang.errors import DefinitionError, user_facing
from tensorlang.executor.translate import graph_program
from tensorlang.graph.graph import Graph
from tensorlang.ir import plain
from tensorlang.ir.linear import age
from tensorlang.ir.notebook import displayed
from tensorlang.ir.program import Recipe
from tensorlang.ir.stmt import Function
from tensorlang.kernel import Kernel
from tensorlang.reference.sizes import given_sizes
from tensorlang.runtime.host import portable_target, target_here
from tensorlang.target import Target

if TYPE_CHECKING:
    from tensorlang.compiler.measure import StageTimes


@displayed
@dataclasses.dataclass(frozen=True, repr=False)
class ModelKernel:
    """One region of a built graph. It prints as its loops."""

    recipe: Recipe
    target: Target
    name: str

    @property
    def loops(self) -> Function:
        return dataclasses.replace(lower_recipe(self.recipe, self.target), name=self.name)

    def script(self) -> str:
        """Its loops as Python that runs."""
        return self.loops.script()

    @functools.cached_property
    def kernel(self) -> Kernel:
        """The same loops, to be called alone."""
        return Kernel(program_of(self.recipe), self.target)

    def __repr__(self) -> str:
        return repr(self.loops)


@displayed
class Model(Kernel):
    """A graph behind one native call, which takes and gives arrays as a kernel's does.

    `graph` is what the passes left. `kernels` lists the regions in order, and each prints as its loops.
    """

    _advice = OF_MODEL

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
        dims = {var for node in graph.nodes for size in node.type.sizes for var in size.variables}
        usual = {var: graph.usual_sizes[var.name] for var in dims if var.name in graph.usual_sizes}
        usual |= given_sizes(sizes, sorted(dims, key=age))
        self.graph, self._fast_math = graph.with_nodes(graph.nodes, graph.outputs), fast_math
        super().__init__(graph_program(graph, name, output_names, fast_math, usual), target)
        self._caller.advice = graph.advice_on_inputs()

    @functools.cached_property
    def kernels(self) -> tuple[ModelKernel, ...]:
        from tensorlang.auto.regions import join_regions

        target = self._compiled.target
        recipes = (each.recipe for each in join_regions(self._program, target).regions)
        return tuple(ModelKernel(each, target, each.name or self._program.name) for each in recipes)

    @user_facing
    def profile(self, *inputs: object, sizes: object = None, seconds: float = 0.5) -> StageTimes:
        """The time that each kernel takes on these inputs.

        >>> g = tl.Graph()
        >>> x = g.input((2, 3))
        >>> g.output(x + 1)
        >>> len(tl.build(g).profile(np.ones((2, 3), np.float32), seconds=0.01).stages)
        1
        """
        from tensorlang.compiler.measure import profile_regions

        self(*inputs, sizes=sizes)  # so that an error names the user's arguments alone
        return profile_regions(self._program, self._compiled.target, inputs, sizes, seconds)

    def __reduce__(self) -> tuple[object, ...]:
        program, target = self._program, portable_target(self._compiled.target)
        output_names = tuple(each.name for each in program.outputs)
        settings = program.name, output_names, self._fast_math, program.sizes, target
        return load_model, (self.graph, plain.dump(settings).text)


def load_model(graph: Graph, settings: str) -> Model:
    """Pickles name this function, so it stays here. The graph has been through its passes already."""
    name, output_names, fast_math, sizes, target = plain.load(settings)
    return Model(graph, name, output_names, fast_math, dict(sizes), target_here(target))
