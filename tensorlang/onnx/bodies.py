"""Loop and branch nodes, whose bodies are recorded in the model's graph and then cut out of it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorlang.graph.control import COUNT, closed, control_node, result_node
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node, Type
from tensorlang.graph.value import GraphValue
from tensorlang.ir.expr import Failure
from tensorlang.lang.expression import Expr
from tensorlang.lang.promotion import Operand
from tensorlang.onnx.context import Context
from tensorlang.ops.positions import window

Values = Sequence[GraphValue]


@contextlib.contextmanager
def aside(c: Context) -> Iterator[list[Node]]:
    """Take the nodes that are recorded meanwhile. What they require of sizes holds only where they run."""
    graph, taken = c.graph, list[Node]()
    first, outer = len(graph.nodes), graph.requirements
    graph.requirements = {}
    try:
        with c.sizes.conditionally(), c.known.conditionally():
            yield taken
        taken += graph.nodes[first:]
        for ok, failure in reversed([each for each in graph.requirements if each not in outer]):
            holds = graph.constant(Expr(Operand(ok, weak=True))).node
            attributes = {"error": failure.error, "message": _spelled(failure)}
            names = {var.name for var in ok.variables}  # each check comes as early as it can
            binders = (n for n, x in enumerate(taken, 1) if x.op == "size" and x.attributes["name"] in names)
            place = max(binders, default=0)
            taken[place:place] = holds, Node("check", "check", holds.type, (holds,), attributes)
    finally:
        del graph.nodes[first:]
        graph.requirements = outer


def _spelled(failure: Failure) -> str:
    return "".join(f"{text}{value}" for text, value in zip(failure.text, (*failure.values, ""), strict=True))


def stand_in(c: Context, own_type: Type, name: str = "state") -> GraphValue:
    """An input of a body."""
    return c.graph.value(Node("input", name, own_type))


def repeat(
    c: Context, limit: GraphValue, state: Values, step: Callable[[GraphValue, Values], Values]
) -> tuple[GraphValue, list[GraphValue]]:
    """The number of steps taken, and the last state. `step` gives whether to go on, and the next state."""
    inputs = [stand_in(c, COUNT, "step"), *(stand_in(c, each.node.type) for each in state)]
    with aside(c) as nodes:
        goes_on, *after = step(inputs[0].astype(np.int64), inputs[1:])
        outputs = [goes_on, *_as_before(c, state, after)]
    return _control(c, "loop", limit, state, nodes, inputs, outputs)


def replace_if(
    c: Context, condition: GraphValue, state: Values, make: Callable[[], Values]
) -> list[GraphValue]:
    with aside(c) as nodes:
        outputs = _as_before(c, state, make())
    inputs = [stand_in(c, each.node.type) for each in state]
    return _control(c, "branch", condition, state, nodes, inputs, outputs)[1]


def _as_before(c: Context, before: Values, after: Values) -> list[GraphValue]:
    return [c.sizes.resized(new, dict(enumerate(old.shape))) for old, new in zip(before, after, strict=True)]


def _control(
    c: Context,
    op: str,
    first: GraphValue,
    state: Values,
    nodes: Sequence[Node],
    inputs: Values,
    outputs: Values,
) -> tuple[GraphValue, list[GraphValue]]:
    body = Graph()
    read = closed(body, nodes, [each.node for each in inputs], [each.node for each in outputs])
    made = c.graph.add(control_node(op, op, [first.node, *(x.node for x in state), *read], len(state), body))
    return made, [c.graph.add(result_node(made.node, n, "result")) for n in range(len(state))]


def row(x: GraphValue, axis: int, position: GraphValue) -> Any:
    """The position is in range."""
    return window([x, position], [axis], [None])


def with_row(c: Context, x: GraphValue, position: GraphValue, values: GraphValue) -> GraphValue:
    body = Graph()
    whole, place = (body.add(Node("input", each.name, each.node.type)) for each in (x, position))
    body.output(row(whole, 0, place))
    return c.graph.add(Node("write", "write", x.node.type, (x.node, values.node, position.node), {}, body))
