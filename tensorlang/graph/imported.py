"""The graph of a trained model, which remembers how it was imported for as long as nobody changes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tensorlang.graph.graph import Graph
from tensorlang.ir.expr import Expr


class ImportedGraph(Graph):
    """Where a rank or a branch depends on sizes, it is the graph for those that meet its `assumptions`."""

    def __init__(
        self,
        graph: Graph,
        assumptions: tuple[Expr, ...],
        for_sizes: Callable[[Mapping[str, int]], ImportedGraph],
    ) -> None:
        self.assumptions, self.for_sizes, self._original = assumptions, for_sizes, graph
        vars(self).update(vars(graph.with_nodes(graph.nodes, graph.outputs)))

    @property
    def is_unchanged(self) -> bool:
        return vars(self._original).items() <= vars(self).items()
