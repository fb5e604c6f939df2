"""A graph's nodes as Computes, one for each operator."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from tensorlang.graph.node import Dataflow, Node, describe
from tensorlang.lang.tensor import Tensor
from tensorlang.ops.operator import OPERATORS, Kind, frozen

Views = dict[Hashable, Tensor]  # each reader has its own copy of a view, and these share one definition


def as_tensor(node: Node, tensors: Mapping[Node, Tensor], views: Views | None = None) -> Tensor:
    """The definition of an operator's node, a fused one or a constant, given those of its inputs."""
    if node.op == "constant":
        return node.as_constant(node.name)
    if node.body is not None:
        return as_tensors(node.body, [tensors[each] for each in node.inputs], views)[0]
    tensor = describe(OPERATORS[node.op], node.operands, tensors, node.attributes).tensor
    if views is None or node.kind is not Kind.VIEW:
        return tensor
    read = tuple((tensors[each].buffer, each.type.weak) for each in node.inputs)
    return views.setdefault((node.op, read, frozen(list(node.attributes.items()))), tensor)


def as_tensors(graph: Dataflow, inputs: Sequence[Tensor], views: Views | None = None) -> list[Tensor]:
    """The definitions of a graph's outputs."""
    tensors = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        if node not in tensors:
            tensors[node] = as_tensor(node, tensors, views)
    return [tensors[node] for node in graph.outputs]
