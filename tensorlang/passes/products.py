"""Give matrix products their operands as they lie in memory.

    (q * a) @ (k.T * b)    becomes    (q @ k.T) * (a * b)

Exporters scale attention's keys like that, which would copy a decoder's whole cache for each token.
"""

from __future__ import annotations

import numpy as np

from tensorlang import ops
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.passes.checked import public_pass

_LARGEST_FACTOR = 256  # and its inverse is the least, so that the sums keep nearly all of float32's range


@public_pass
def scale_after_products(graph: Graph) -> Graph:
    def move(node: Node, new: Graph) -> GraphValue | None:
        if node.op != "matmul" or node.dtype not in (np.float16, np.float32):
            return None
        (a, first), (b, second) = map(_without_factor, node.inputs)
        if b is node.inputs[1]:
            return None
        scaled = ops.matmul(new.value(a), new.value(b), np.float32) * np.float32(first * second)
        result: GraphValue = scaled if node.dtype == np.float32 else scaled.astype(node.dtype)
        return result

    return graph.rewrite(move)


def _without_factor(node: Node) -> tuple[Node, float]:
    if node.op == "multiply" and [each.type for each in node.inputs] == [node.type]:
        (factor,) = (each for each in node.operands if not isinstance(each, Node))
        value = float(factor) if isinstance(factor, float | np.floating) else 0.0
        if 1 / _LARGEST_FACTOR <= abs(value) <= _LARGEST_FACTOR:
            return node.inputs[0], value
    return node, 1.0
