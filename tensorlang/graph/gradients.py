"""The gradients of a graph's values, as more nodes of that graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from tensorlang import ops
from tensorlang.autodiff.activity import mark_active
from tensorlang.autodiff.reverse import Adjoint, pull_back
from tensorlang.autodiff.terms import Zeros, adjoint_type, no_gradient
from tensorlang.graph.custom import compute_node
from tensorlang.graph.definitions import as_tensor
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ir.definition import tensors_behind
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import BOOL, DType
from tensorlang.lang.dtypes import public_dtype
from tensorlang.lang.expression import operand
from tensorlang.lang.tensor import Placeholder, Tensor
from tensorlang.ops.operator import OPERATORS, Kind, Operator
from tensorlang.ops.pullback import chain_rule, gradient_of, pullback
from tensorlang.schedule.schedule import Schedule


class Flow(NamedTuple):
    """A part of the adjoint of a node."""

    node: Node
    zeros: Zeros = Zeros.NONE


def gradients(graph: Graph, cotangents: Sequence[tuple[Node, Node]], wrt: Sequence[Node]) -> list[Node]:
    """Of the sum of each value times its cotangent. Each has the type of its node."""
    flows = [(node, Flow(as_type(graph, x, adjoint_type(node.type.element)))) for node, x in cotangents]
    found = adjoints(graph, flows, wrt)
    return [
        as_type(graph, flow.node, node.type.element) if flow else zeros_like(graph, node, node.type.element)
        for node, flow in zip(wrt, found, strict=True)
    ]


def gradient_graph(graph: Graph, by: Sequence[int]) -> Graph:
    """From the inputs and a cotangent for each float output to the gradients by some of the inputs."""

    def unfused(node: Node, new: Graph) -> Any:
        is_fused = node.op in ("pointwise", "fused_reduce")
        return new.call(cast(Graph, node.body), *map(new.value, node.inputs)) if is_fused else None

    plain = graph.rewrite(unfused)
    result, outputs = (
        plain.with_nodes(plain.nodes, []),
        [x for x in plain.outputs if x.type.element.is_inexact],
    )
    cotangents = [(x, result.input(x.shape, x.dtype, f"d_{x.name}").node) for x in outputs]
    result.outputs = gradients(result, cotangents, [plain.inputs[n] for n in by])
    return result


def adjoints(graph: Graph, flows: Sequence[tuple[Node, Flow]], wrt: Sequence[Node]) -> list[Flow | None]:
    """None for a node that has no part in the values."""
    order = list(postorder((node for node, _ in flows), lambda node: node.inputs))
    active = active_among(order, wrt)
    parts: dict[Node, list[Flow]] = defaultdict(list)
    for node, flow in flows:
        parts[node].append(flow)
    totals: dict[Node, Flow] = {}
    for node in reversed(order):
        if node in active and node in parts:
            totals[node] = _total(graph, parts.pop(node))
            if not active.isdisjoint(node.inputs):
                for source, flow in _through(graph, node, totals[node], active.__contains__):
                    parts[source].append(flow)
    return [totals.get(node) for node in wrt]


def active_among(nodes: Sequence[Node], wrt: Sequence[Node]) -> set[Node]:
    active = set(wrt)
    for node in nodes:
        if not active.isdisjoint(node.inputs) and _moves(node, active):
            active.add(node)
    return active


def _moves(node: Node, active: set[Node]) -> bool:
    """Whether it moves with its active inputs. An operator's integers may carry the bits of floats."""
    element = node.type.element
    if element.is_inexact or node.op == "numpy":
        return True
    if element == BOOL or node.op not in OPERATORS:
        return False
    tensors = {each: each.type.placeholder(each.name) for each in node.inputs}
    result, moving = as_tensor(node, tensors).buffer, {x.buffer for n, x in tensors.items() if n in active}
    mark_active(tensors_behind([result]), moving)
    return result in moving


def record(
    graph: Graph, operator: Operator, *operands: Any, name: str | None = None, **attributes: Any
) -> Node:
    values = [GraphValue(graph, x) if isinstance(x, Node) else x for x in operands]
    return graph.apply(operator, values, attributes, name).node


def as_type(graph: Graph, node: Node, dtype: DType) -> Node:
    is_same = node.type.element == dtype and not node.type.weak
    return node if is_same else record(graph, ops.astype, node, dtype=dtype)


def zeros_like(graph: Graph, node: Node, dtype: DType) -> Node:
    zero = graph.constant(np.zeros((), dtype.numpy)).node
    return record(graph, ops.broadcast_to, zero, shape=node.shape)


def _total(graph: Graph, parts: Sequence[Flow]) -> Flow:
    total = parts[0].node
    for part in parts[1:]:
        total = record(graph, ops.add, total, part.node, name=total.name)
    return Flow(total, Zeros.of_sum(part.zeros for part in parts))


def _through(
    graph: Graph, node: Node, flow: Flow, is_active: Callable[[Node], bool]
) -> Iterator[tuple[Node, Flow]]:
    source = node.inputs[0]
    if node.op == "reshape":  # these two stay views, which passes can remove
        yield source, flow._replace(node=record(graph, ops.reshape, flow.node, shape=source.shape))
    elif node.op == "transpose":
        back = tuple(map(int, np.argsort(node.attributes["axes"])))
        yield source, flow._replace(node=record(graph, ops.transpose, flow.node, axes=back))
    elif node.op == "slice":
        spread = record(
            graph,
            ops.update_slice,
            zeros_like(graph, source, flow.node.type.element),
            flow.node,
            **node.attributes,
        )
        yield source, Flow(spread, max(flow.zeros, Zeros.UNREAD))
    elif node.op == "compute":
        yield from _through_compute(graph, node, flow, is_active)
    elif node.op in OPERATORS:
        for by, each in enumerate(node.operands):
            if isinstance(each, Node) and is_active(each) and (part := _by_operand(graph, node, by, flow)):
                yield each, part
    else:
        is_numpy = node.op.startswith("numpy")
        raise no_gradient(node.name, "it runs in NumPy." if is_numpy else f"it is a {node.op}.")


def _by_operand(graph: Graph, node: Node, by: int, flow: Flow) -> Flow | None:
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
        "options": tuple(node.attributes.items()),
    }
    gradient = gradient_of([None if isinstance(x, Node) else x for x in node.operands], **attributes)
    tensor, zeros = gradient.adjoint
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
    return Flow(graph.add(part).node, zeros)


def _through_compute(
    graph: Graph, node: Node, flow: Flow, is_active: Callable[[Node], bool]
) -> Iterator[tuple[Node, Flow]]:
    what, placeholders = node.attributes["definition"], node.attributes["placeholders"]
    output: Tensor = what.outputs[0] if isinstance(what, Schedule) else what
    cotangent = Placeholder(output.shape, flow.node.dtype, f"d_{output.name}")
    inputs = dict(zip(placeholders, node.inputs, strict=True))
    wanted = [each for each, source in inputs.items() if is_active(source)]
    found = pull_back([(output.buffer, Adjoint(cotangent.buffer, flow.zeros))], [x.buffer for x in wanted])
    for each, (tensor, zeros) in zip(wanted, found, strict=True):
        if tensor:
            part = graph.add(compute_node(Tensor(tensor), inputs | {cotangent: flow.node}))
            yield inputs[each], Flow(part.node, zeros)
