"""Choose the convolutions that are quicker by Winograd's method. It changes rounding."""

from __future__ import annotations

import math
from typing import cast

import numpy as np

from tensorlang import ops
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ops.winograd import can_use_winograd
from tensorlang.passes.checked import public_pass

_FEWEST_CHANNELS = 32  # under this, the transforms cost more than the products save
_FEWEST_OUTPUTS = 128  # in one image; under this, reading the larger weights does


@public_pass
def use_winograd(graph: Graph) -> Graph:
    def choose(node: Node, new: Graph) -> GraphValue | None:
        if node.op != "conv2d" or "winograd" in node.attributes or not _pays(node):
            return None
        operands = [each and new.value(each) for each in node.operands]
        return new.apply(ops.conv2d, operands, node.attributes | {"winograd": True}, node.name)

    return graph.rewrite(choose)


def _pays(conv: Node) -> bool:
    weights, sides = conv.inputs[1], conv.shape[1:3]
    if weights.op != "constant" or any(each.dtype != np.float32 for each in conv.inputs):
        return False
    return (
        can_use_winograd(weights.shape, conv.attributes)
        and min(weights.array.shape[2:]) >= _FEWEST_CHANNELS
        and all(isinstance(side, int) for side in sides)
        and math.prod(cast(tuple[int, ...], sides)) >= _FEWEST_OUTPUTS
    )
