"""Values that depend on no argument, such as `np.arange(5) ** 2`. Python may use them as it would NumPy's."""

from __future__ import annotations

import contextvars
from typing import Any, cast

import numpy as np

from tensorlang.graph.definitions import as_tensor
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ir.traverse import postorder
from tensorlang.lang.expression import Expr
from tensorlang.ops.operator import OPERATORS
from tensorlang.reference.evaluate import evaluate

_MOST_IN_A_PARAMETER = 64  # integers, as in a shape or the widths of a pad


class KnownValues:
    """Each is worked out only when it is asked for."""

    def __init__(self) -> None:
        self._is_known: dict[Node, bool] = {}
        self._arrays: dict[Node, Any] = {}

    def __contains__(self, node: Node) -> bool:
        for each in postorder([node], lambda x: [] if x in self._is_known else x.inputs):
            if each not in self._is_known:
                self._is_known[each] = _is_closed(each) and all(self._is_known[x] for x in each.inputs)
        return self._is_known[node]

    def __getitem__(self, node: Node) -> Any:
        for each in postorder([node], lambda x: [] if x in self._arrays else x.inputs):
            if each not in self._arrays:
                self._arrays[each] = contextvars.Context().run(self._evaluated, each).view()
                self._arrays[each].flags.writeable = False
        return self._arrays[node]

    def _evaluated(self, node: Node) -> Any:
        arrays, attributes = [self._arrays[x] for x in node.inputs], node.attributes
        match node.op:
            case "constant":
                return node.array
            case "broadcast_to":
                return np.broadcast_to(arrays[0], cast(tuple[int, ...], node.shape))
            case "reshape":
                return arrays[0].reshape(node.shape)
            case "slice":
                bounds = map(slice, attributes["starts"], attributes["stops"], attributes["steps"])
                window = dict(zip(attributes["axes"], bounds, strict=True))
                return arrays[0][(*(window.get(axis, slice(None)) for axis in range(len(node.shape))), ...)]
        tensors = {x: x.type.placeholder(x.name) for x in node.inputs}
        return evaluate(as_tensor(node, tensors), {tensor: self._arrays[x] for x, tensor in tensors.items()})


def _is_closed(node: Node) -> bool:
    """Whether its inputs are all that it depends on."""
    if (node.op != "constant" and node.op not in OPERATORS) or node.type.element.is_quantized:
        return False
    parts = [*node.operands, *node.shape, *node.attributes.values()]
    for part in parts:
        parts += part if isinstance(part, tuple | list) else []
    return not any(isinstance(part, Expr) and part.node.variables for part in parts)


def is_known(value: Any) -> bool:
    """Whether it is a traced value that depends on no argument and on no Dim."""
    return isinstance(value, GraphValue) and value.node in cast(Any, value.graph).known


def known(value: Any) -> Any:
    """The number or the read-only array that a known value stands for. Any other is left alone."""
    if not is_known(value):
        return value
    array = value.graph.known[value.node]
    return array.item() if value.node.type.weak else array[()] if value.is_scalar else array


def as_parameter(value: Any) -> Any:
    """An axis, a shape, a bound or a subscript, with the known numbers in it as Python would have them."""
    if type(value) in (tuple, list):
        return type(value)(map(as_parameter, value))
    if type(value) is slice:
        return slice(*map(as_parameter, (value.start, value.stop, value.step)))
    if not is_known(value):
        return value
    is_short = value.dtype.kind in "iu" and value.size <= _MOST_IN_A_PARAMETER
    return known(value) if value.is_scalar or is_short else value
