"""Keep what passes between float16 operators in float32, as ONNX Runtime does on a CPU.

A model that was converted to float16 is tested there, and may square or add up more than that type holds.
Values are rounded where the model casts them, compares them, returns them or stores them beside its inputs.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np

from tensorlang.graph.control import runs_in_order
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ops.operator import OPERATORS, Kind

_COMPUTING = (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.CONTRACTION)


def without_rounding(graph: Graph, casts: Container[Node]) -> Graph:
    """`casts` are the model's own, unlike those with which a converter ends."""
    if runs_in_order(graph) or not any(map(_is_half, graph.nodes)):
        return graph
    new, same, wide = graph.with_nodes([], []), dict[Node, Node](), dict[Node, GraphValue]()

    def operand(x: Any, stays_narrow: bool) -> Any:
        if not isinstance(x, Node):
            return x
        if x in wide:
            return wide[x]
        return (
            new.value(same[x]) if stays_narrow or not _is_half(x) else new.value(same[x]).astype(np.float32)
        )

    for node in graph.nodes:
        halves = [each for each in node.inputs if _is_half(each)]
        if node.op == "astype" and node.inputs:
            (source,) = node.inputs
            if source in wide and node.dtype == np.float32:
                same[node] = wide[source].node
                continue
            if _is_half(node) and (source in wide or (source.dtype == np.float32 and node not in casts)):
                wide[node] = operand(source, True)
        elif halves and _is_half(node) and (node.kind in _COMPUTING or all(x in wide for x in halves)):
            operands = [operand(x, node.op == "matmul" and n == 1) for n, x in enumerate(node.operands)]
            made = new.apply(OPERATORS[node.op], operands, node.attributes, node.name)
            wide |= {node: made} if made.dtype == np.float32 else {}
        same[node] = (wide[node].astype(np.float16) if node in wide else new.add(node.reading(same))).node
    new.outputs = [same[node] for node in graph.outputs]
    return new


def _is_half(node: Node) -> bool:
    return bool(node.dtype == np.float16)
