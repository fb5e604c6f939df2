"""Fuse elementwise nodes with each other, and with the matmul or convolution that they follow.

    t = a * b; u = exp(t); v = u + t    becomes    v = pointwise(a, b) { ... }

The body keeps each operator and each rounding, so no bit of a result changes.
"""

from __future__ import annotations

from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.ops.operator import Kind
from tensorlang.passes.checked import public_pass
from tensorlang.passes.groups import FusionGroup, fuse, grow, has_kind, is_pointwise


def _start(node: Node) -> FusionGroup | None:
    return FusionGroup([node]) if is_pointwise(node) else None


@public_pass
def fuse_pointwise(graph: Graph) -> Graph:
    """Two or more elementwise nodes with one result become a `pointwise` node.

    >>> g = tl.Graph()
    >>> x = g.input((2, 3))
    >>> g.output(tl.ops.exp(x) * 2 + x)
    >>> [node.op for node in tl.passes.fuse_pointwise(g).nodes]
    ['input', 'pointwise']
    """
    groups = grow(graph, _start, lambda node, users, group: is_pointwise(node))
    return fuse(graph, [group for group in groups if group.members[1:]])


@public_pass
def fuse_epilogues(graph: Graph) -> Graph:
    """A matmul, einsum, convolution or pooling joins the elementwise nodes that alone use it.

    The result is a `fused_reduce` node with no `axes`, since the axes that it sums are not its inputs' own.

    >>> g = tl.Graph()
    >>> x = g.input((2, 3))
    >>> g.output(tl.ops.tanh(x @ g.input((3, 4))))
    >>> tl.passes.fuse_epilogues(g).outputs[0].name
    'matmul:tanh'
    """

    def joins(node: Node, users: list[Node], group: FusionGroup) -> bool:
        if is_pointwise(node):  # an operand of the contraction is read many times, so it is stored
            return all(map(is_pointwise, users))
        if "winograd" in node.attributes:  # it is slow to compile, and alone it is one kernel for many layers
            return False
        is_whole = node.type.sizes == group.members[0].type.sizes
        if group.purpose is None and is_whole and has_kind(node, Kind.CONTRACTION):
            group.purpose = node
        return group.purpose is node

    return fuse(graph, [group for group in grow(graph, _start, joins) if group.purpose])
