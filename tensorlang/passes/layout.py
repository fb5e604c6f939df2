"""Carry one channel layout through a network.

    conv2d(relu(conv2d(x)))    becomes    transpose(conv2d(relu(conv2d(transpose(x)))))

with both convolutions channels-last, where vectors run along the channels whatever the image's size.
"""

from __future__ import annotations

from typing import Any

from tensorlang import ops
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ops.operator import OPERATORS, Kind
from tensorlang.ops.sizes import is_one
from tensorlang.passes.checked import public_pass

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_TO_HWIO = (2, 3, 1, 0)
_SHORT_ROW = 32  # pixels; the tiles of a row this short end in a large share of tails


@public_pass
def channels_last(graph: Graph) -> Graph:
    """Turn each NCHW convolution to NHWC, and all that follows it as far as the layout does not matter.

    >>> g = tl.Graph()
    >>> g.output(tl.ops.conv2d(g.input((1, 16, 8, 8)), g.constant(np.ones((16, 16, 3, 3), "f4"))))
    >>> [node.attrs["layout"] for node in tl.passes.channels_last(g).nodes if node.op == "conv2d"]
    ['NHWC']
    """

    def turn(node: Node, new: Graph) -> GraphValue | None:
        is_window = node.attributes.get("layout") == "NCHW"
        if not (node.op == "conv2d" and is_window) and not any(map(_is_turned, node.inputs)):
            return None
        attributes = _turned_attributes(node)
        if attributes is None:
            return None
        operands = [new.value(x) if isinstance(x, Node) else x for x in node.operands]
        if node.op == "conv2d":
            operands[:2] = _turned(operands[0]), operands[1].transpose(_TO_HWIO)
        else:
            operands = [_turned(x) if isinstance(x, GraphValue) else x for x in operands]
        return new.apply(OPERATORS[node.op], operands, attributes, node.name).transpose(_TO_FIRST)

    return graph.rewrite(turn)


def _is_turned(node: Node) -> bool:
    return node.op == "transpose" and node.attributes["axes"] == _TO_FIRST


def _turned_attributes(node: Node) -> dict[str, Any] | None:
    """None where the node cannot work in the other layout."""
    attributes = node.attributes
    if len(node.shape) != 4:
        return None
    if attributes.get("layout") == "NCHW":
        return attributes | {"layout": "NHWC"}
    if node.kind is Kind.ELEMENTWISE:
        return attributes
    if node.op == "stretch":
        return {"shape": [attributes["shape"][axis] for axis in _TO_LAST]}
    if node.op == "concatenate":
        return {"axis": _TO_FIRST[attributes["axis"]]}
    if node.op == "pad" and attributes["mode"] != "constant":
        return attributes | {"width": [attributes["width"][axis] for axis in _TO_LAST]}
    if node.op == "pad" and len({x for pair in attributes["constant_values"] for x in pair}) == 1:
        return attributes | {"width": [attributes["width"][axis] for axis in _TO_LAST]}
    if node.op in ("sum", "mean", "max", "min", "softmax", "slice"):
        return attributes | {"axes": [_TO_FIRST[axis] for axis in attributes["axes"]]}
    return None


def _turned(x: GraphValue) -> Any:
    if _is_turned(x.node):
        return x.graph.value(x.node.inputs[0])
    if all(map(is_one, x.shape)) and x.ndim < 4:
        return x
    return ops.transpose(x if x.ndim == 4 else x.reshape((1,) * (4 - x.ndim) + x.shape), _TO_LAST)


@public_pass
def flatten_pixels(graph: Graph) -> Graph:
    """A 1×1 convolution of a small NHWC image, and the elementwise work after it, take it as one long row."""
    images: set[Node] = set()  # each is a reshape of such a row

    def flat(x: Any, like: Node, new: Graph) -> Any:
        if not isinstance(x, Node) or x.type.sizes[:-1] != like.type.sizes[:-1]:
            return new.value(x) if isinstance(x, Node) else x
        batch, height, width, channels = x.shape
        return (
            new.value(x.inputs[0])
            if x in images
            else new.value(x).reshape((batch, 1, height * width, channels))
        )

    def flatten(node: Node, new: Graph) -> GraphValue | None:
        if _is_small_projection(node):
            x, *others = node.operands
            operands = [flat(x, node, new), *(each and new.value(each) for each in others)]
        elif node.kind is Kind.ELEMENTWISE and any(
            x in images and x.type.sizes == node.type.sizes for x in node.inputs
        ):
            if not all(
                x.type.sizes == node.type.sizes or all(map(is_one, x.shape[:-1])) for x in node.inputs
            ):
                return None
            operands = [flat(x, node, new) for x in node.operands]
        else:
            return None
        image = new.apply(OPERATORS[node.op], operands, node.attributes, node.name).reshape(node.shape)
        images.add(image.node)
        return image

    return graph.rewrite(flatten)


def _is_small_projection(node: Node) -> bool:
    if node.op != "conv2d" or node.attributes["layout"] != "NHWC":
        return False
    (x, weights, *_), (_, height, width, _) = node.inputs, node.shape
    is_small = isinstance(height, int) and isinstance(width, int) and height > 1 and width < _SHORT_ROW
    is_pointwise = all(map(is_one, (*weights.shape[:2], *node.attributes["stride"])))
    return is_small and is_pointwise and x.type.sizes[:-1] == node.type.sizes[:-1]
