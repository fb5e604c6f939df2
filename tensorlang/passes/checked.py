"""What every public pass does first."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tensorlang.errors import ArgumentError, user_facing
from tensorlang.graph.control import runs_in_order
from tensorlang.graph.graph import Graph

Pass = Callable[[Graph], Graph]


def check_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise ArgumentError(f"passes run on a tl.Graph, found {type(graph).__name__}.")


def public_pass(function: Pass, keeps_order: bool = False) -> Pass:
    """Moving a read past a write would cost a copy, so most passes leave a graph with writes alone."""

    @functools.wraps(function)
    def checked(graph: Graph) -> Graph:
        check_graph(graph)
        return graph if runs_in_order(graph) and not keeps_order else function(graph)

    return user_facing(checked)
