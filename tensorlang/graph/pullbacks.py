"""From the adjoint of an operator's node to a part of each operand's, as more nodes."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorlang import ops
from tensorlang.autodiff.reverse import Adjoint, pull_back
from tensorlang.autodiff.terms import Zeros, no_gradient
from tensorlang.graph.custom import compute_node
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.numpy_step import RESULT, STEP
from tensorlang.graph.reversal.recording import record, zeros
from tensorlang.ir import make
from tensorlang.ir.definition import tensors_behind
from tensorlang.lang.dtypes import public_dtype
from tensorlang.lang.expression import operand
from tensorlang.lang.tensor import Placeholder, Tensor
from tensorlang.ops.operator import OPERATORS, Kind
from tensorlang.ops.pullback import chain_rule, gradient_of, pullback
from tensorlang.schedule.schedule import Schedule


class Flow(NamedTuple):
    """A part of the adjoint of a node."""

    node: Node
    zeros: Zeros = Zeros.NONE


def pulled_back(
    graph: Graph, node: Node, flow: Flow, active: Container[Node], values: Mapping[Node, Node]
) -> Iterator[tuple[Node, Flow]]:
    """`values` has what the new nodes read in place of a node, where that is not the node itself."""
    source = node.inputs[0]
    if node.op == "commit":
        yield source, flow
    elif node.op == "reshape":  # these two stay views, which passes can remove
        yield source, flow._replace(node=record(graph, ops.reshape, flow.node, shape=source.shape))
    elif node.op == "transpose":
        back = tuple(map(int, np.argsort(node.attributes["axes"])))
        yield source, flow._replace(node=record(graph, ops.transpose, flow.node, axes=back))
    elif node.op == "slice":
        nothing = zeros(graph, source.shape, flow.node.type.element)
        spread = record(graph, ops.update_slice, nothing, flow.node, **node.attributes)
        yield source, Flow(spread, max(flow.zeros, Zeros.UNREAD))
    elif node.op == "compute":
        yield from _through_compute(graph, node, flow, active, values)
    elif node.op in OPERATORS:
        for by, each in enumerate(node.operands):
            if (
                isinstance(each, Node)
                and each in active
                and (part := _by_operand(graph, node, by, flow, values))
            ):
                yield each, part
    elif node.op in (STEP, RESULT):
        step = node if node.op == STEP else source
        advice = "Write it with functions that tl.jit compiles."
        raise no_gradient(step.name, f"it runs in NumPy. {advice}\n{step.attributes['line']}")
    else:
        raise no_gradient(node.name, f"it is a {node.op}.")


def _by_operand(graph: Graph, node: Node, by: int, flow: Flow, values: Mapping[Node, Node]) -> Flow | None:
    is_elementwise = node.kind is Kind.ELEMENTWISE

    def described(x: Any) -> tuple[Any, ...] | None:
        if isinstance(x, Node):
            return x.shape, x.dtype, x.type.weak and (is_elementwise or bool(x.shape))
        return None if x is None else ((), public_dtype(operand(x).node.dtype), operand(x).weak)

    attributes: dict[str, Any] = {
        "of": node.op,
        "by": by,
        "zeros": int(flow.zeros),
        "types": tuple(map(described, node.operands)),
        "options": tuple((node.attributes | _counting(node)).items()),
    }
    gradient = gradient_of([None if isinstance(x, Node) else x for x in node.operands], **attributes)
    tensor, why_zero = gradient.adjoint
    if tensor is None or gradient.is_the_cotangent:
        return flow if tensor else None
    read = set(tensors_behind([tensor]))
    operands = [
        x if n == 0 or own in read or not isinstance(x, Node) else None
        for n, (x, own) in enumerate(zip((flow.node, node, *node.operands), gradient.stand_ins, strict=True))
    ]
    source = node.operands[by]
    operator = chain_rule if is_elementwise and source.type.sizes == node.type.sizes else pullback
    part = Node(operator.name, f"d_{source.name}", flow.node.type, tuple(operands), attributes)
    part.type = source.type._replace(element=tensor.dtype, weak=False)
    return Flow(graph.add(part.reading(values)).node, why_zero)


def _counting(node: Node) -> dict[str, Any]:
    """In `x[np.arange(n), labels]` each element has one possible reader, so it needs no Scatter."""

    def counts(index: Node) -> bool:
        is_line = sum(size is not make.ONE for size in index.type.sizes) == 1
        is_range = index.op == "arange" and index.type.element.bits == 64  # or it may wrap
        return is_range or (index.op == "reshape" and is_line and counts(index.inputs[0]))

    numbers = [n for n, index in enumerate(node.inputs[1:]) if counts(index)] if node.op == "gather" else []
    return {"counting": tuple(numbers)} if numbers else {}


def _through_compute(
    graph: Graph, node: Node, flow: Flow, active: Container[Node], values: Mapping[Node, Node]
) -> Iterator[tuple[Node, Flow]]:
    what, placeholders = node.attributes["definition"], node.attributes["placeholders"]
    output: Tensor = what.outputs[0] if isinstance(what, Schedule) else what
    cotangent = Placeholder(output.shape, flow.node.dtype, f"d_{output.name}")
    inputs = dict(zip(placeholders, node.inputs, strict=True))
    wanted = [each for each, source in inputs.items() if source in active]
    found = pull_back([(output.buffer, Adjoint(cotangent.buffer, flow.zeros))], [x.buffer for x in wanted])
    for each, (tensor, why_zero) in zip(wanted, found, strict=True):
        if tensor:
            part = graph.add(compute_node(Tensor(tensor), inputs | {cotangent: flow.node}).reading(values))
            yield inputs[each], Flow(part.node, why_zero)
