"""A graph's nodes as Computes, one for each operator."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node, describe
from tensorlang.lang.tensor import Tensor
from tensorlang.ops.operator import OPERATORS


def as_tensor(node: Node, tensors: dict[Node, Tensor]) -> Tensor:
    """The definition of an operator's node, a fused one or a constant, given those of its inputs."""
    if node.op == "constant":
        return node.as_constant(node.name)
    if node.body is not None:
        return as_tensors(node.body, [tensors[each] for each in node.inputs])[0]
    return describe(OPERATORS[node.op], node.operands, tensors, node.attributes).tensor


def as_tensors(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The definitions of a graph's outputs."""
    tensors = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        if node not in tensors:
            tensors[node] = as_tensor(node, tensors)
    return [tensors[node] for node in graph.outputs]
