"""Drop the nodes that nothing needs, and those that repeat an earlier one."""

from __future__ import annotations

import functools

from tensorlang.graph.control import runs_in_order, without_dead_nodes
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node, Numbering
from tensorlang.passes.checked import public_pass


@functools.partial(public_pass, keeps_order=True)
def eliminate_dead_code(graph: Graph) -> Graph:
    """Keep only the inputs, what the outputs depend on, and the checks.

    >>> g = tl.Graph()
    >>> x = g.input((2, 3))
    >>> unused = tl.ops.exp(x)
    >>> g.output(-x)
    >>> [node.op for node in tl.passes.eliminate_dead_code(g).nodes]
    ['input', 'negative']
    """
    live = without_dead_nodes(graph) if runs_in_order(graph) else graph.needed_for(graph.outputs)
    return graph if len(live) == len(graph.nodes) else graph.with_nodes(live, graph.outputs)


@public_pass
def eliminate_common_subexpressions(graph: Graph) -> Graph:
    """Compute once what several nodes compute in the same way. Equal constants become one too.

    >>> g = tl.Graph()
    >>> x = g.input((2, 3))
    >>> g.output(tl.ops.exp(x) + tl.ops.exp(x))
    >>> [node.op for node in tl.passes.eliminate_common_subexpressions(g).nodes]
    ['input', 'exp', 'add']
    """
    first: dict[int, Node] = {}
    kept: dict[Node, Node] = {}
    numbers = Numbering().of_nodes(graph)
    for node in graph.nodes:
        kept[node] = first.setdefault(numbers[node], node.reading(kept))
    if len(first) == len(graph.nodes):
        return graph
    return graph.with_nodes(first.values(), [kept[node] for node in graph.outputs])
