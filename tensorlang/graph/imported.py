"""The graph of a trained model, which remembers how it was imported for as long as nobody changes it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from tensorlang.graph.graph import Graph
from tensorlang.ir.expr import Expr

_FIELDS = frozenset(vars(Graph()))


class ImportedGraph(Graph):
    """Its nodes are made when they are first read, which a build from the cache never does.

    Where a rank or a branch depends on sizes, it is the graph for those that meet its `assumptions`.
    """

    def __init__(
        self,
        make: Callable[[], Graph],
        assumptions: tuple[Expr, ...] = (),
        for_sizes: Callable[[Mapping[str, int]], ImportedGraph] | None = None,
        identity: str = "",
    ) -> None:
        """No other graph has the same `identity`, in any process."""
        self.assumptions, self.for_sizes, self.identity = assumptions, for_sizes, identity
        self.original, self._first_parts = functools.cache(make), list[object]()

    if not TYPE_CHECKING:  # to which this would say that it has every attribute

        def __getattr__(self, name):
            if name not in _FIELDS:
                return super().__getattr__(name)
            copy = self.original().with_nodes(self.original().nodes, self.original().outputs)
            self._first_parts = _parts(copy)
            vars(self).update(vars(copy) | vars(self))
            return vars(self)[name]

    @property
    def is_unchanged(self) -> bool:
        if _FIELDS.isdisjoint(vars(self)):
            return True
        parts = _parts(self)
        return len(parts) == len(self._first_parts) and all(map(operator.is_, parts, self._first_parts))


def _parts(graph: Graph) -> list[object]:
    names, hints = (node.name for node in graph.nodes), graph.usual_sizes
    return [*graph.nodes, *names, *graph.outputs, *graph.requirements, *hints, *hints.values()]
