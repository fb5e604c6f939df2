"""From a graph to what `build` returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from tensorlang.executor.model import Model
from tensorlang.executor.staged import StagedModel, hints_for, needs_stages
from tensorlang.graph.graph import Graph
from tensorlang.passes.checked import Pass
from tensorlang.passes.manager import DEFAULT, FAST_MATH, run
from tensorlang.system.garbage import collecting_seldom
from tensorlang.target import Target


class Settings(NamedTuple):
    name: str
    fast_math: bool
    sizes: Mapping[Any, int] | None
    target: Target

    @property
    def passes(self) -> Sequence[Pass]:
        return FAST_MATH if self.fast_math else DEFAULT

    def native(self, part: Graph) -> Model:
        """Of a part of a staged graph."""
        usual = hints_for(part, {str(size): value for size, value in (self.sizes or {}).items()})
        return Model(part, self.name, [x.name for x in part.outputs], self.fast_math, usual, self.target)


@collecting_seldom()
def build_graph(graph: Graph, settings: Settings, passes: Iterable[Pass] | None = None) -> Model:
    graph.verify()
    optimized = run(graph, settings.passes if passes is None else passes)
    if needs_stages(optimized):
        return cast(Model, StagedModel(optimized, settings.name, settings.native))
    output_names = [node.name for node in graph.outputs]  # before fusion joins them to others
    return Model(optimized, settings.name, output_names, settings.fast_math, settings.sizes, settings.target)
