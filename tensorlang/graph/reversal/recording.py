"""Add operators, loops, branches and writes to a graph, and copy those of another."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tensorlang import ops
from tensorlang.graph.control import CONTROLS, COUNT, closed, control_node, free_dims, may_raise, result_node
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Dataflow, Node
from tensorlang.graph.value import GraphValue
from tensorlang.ir.expr import Var
from tensorlang.ir.types import DType
from tensorlang.lang.expression import Dim, Expr
from tensorlang.ops.operator import Operator
from tensorlang.ops.positions import item

View = Callable[[Node], Node]  # records a part of an array
Path = tuple[Node, ...]  # the loops and branches around a body, outermost first


def record(
    graph: Graph, operator: Operator, *operands: Any, name: str | None = None, **attributes: Any
) -> Node:
    values = [GraphValue(graph, x) if isinstance(x, Node) else x for x in operands]
    return graph.apply(operator, values, attributes, name).node


def number(graph: Graph, value: Any) -> Node:
    """As one of Python's own."""
    return record(graph, item, value, dtype=None)


def as_type(graph: Graph, node: Node, dtype: DType) -> Node:
    is_same = node.type.element == dtype and not node.type.weak
    return node if is_same else record(graph, ops.astype, node, dtype=dtype)


def zeros(graph: Graph, shape: Sequence[Any], dtype: DType) -> Node:
    zero = as_type(graph, graph.constant(np.zeros((), dtype.numpy)).node, dtype)
    return record(graph, ops.broadcast_to, zero, shape=shape)


def new_dim(graph: Graph, count: Node, stem: str) -> Expr:
    name = graph._fresh_name(stem)
    graph.add(Node("size", name, count.type, (count,), {"name": name}))
    return Dim(name)


@contextlib.contextmanager
def recording(graph: Graph) -> Iterator[list[Node]]:
    """New nodes go to a list of their own."""
    outer, graph.nodes = graph.nodes, []
    try:
        yield graph.nodes
    finally:
        graph.nodes = outer


def written(graph: Graph, base: Node, view: View, value: Node) -> Node:
    given, body = Node("input", base.name, base.type), Graph()
    with recording(graph) as nodes:
        part = view(given)
    starts = closed(body, nodes, [given], [part])
    return graph.add(Node("write", base.name, base.type, (base, value, *starts), {}, body)).node


def controlled(
    graph: Graph, op: str, first: Node, starts: Sequence[Node], body: Callable[[list[Node]], Sequence[Node]]
) -> tuple[Node, list[Node]]:
    """A loop or a branch, and its last state. `body` records from the inputs of one to its outputs."""
    counter = [Node("input", "step", COUNT)] * (op == "loop")
    given = [Node("input", each.name, each.type) for each in starts]
    with recording(graph) as nodes:
        outputs = list(body([*counter, *given]))
    goes_on, returned = outputs[: len(counter)], dict(zip(given, outputs[len(counter) :], strict=True))
    moving, own = [each for each in given if returned[each] is not each], Graph()
    read = closed(own, nodes, [*counter, *moving], [*goes_on, *map(returned.__getitem__, moving)])
    state = dict(zip(given, starts, strict=True))
    operands = [first, *(state.get(each, each) for each in (*moving, *read))]
    control = graph.add(control_node(op, graph._fresh_name(op), operands, len(moving), own)).node
    state |= {each: graph.add(result_node(control, n, each.name)).node for n, each in enumerate(moving)}
    return control, list(state.values())


def repeated(
    graph: Graph, count: Node, starts: Sequence[Node], step: Callable[[Node, list[Node]], Sequence[Node]]
) -> list[Node]:
    """The state after that many steps."""
    return controlled(graph, "loop", count, starts, lambda x: [number(graph, True), *step(x[0], x[1:])])[1]


class Parts:
    """The operands of a loop or a branch, each beside what stands for it in the body."""

    def __init__(self, control: Node) -> None:
        self.body, skipped = cast(Dataflow, control.body), int(control.op == "loop")
        count, inputs = control.attributes["carried"], self.body.inputs
        self.counter, self.goes_on = inputs[:skipped], self.body.outputs[:skipped]
        self.starts = control.inputs[1 : 1 + count]
        self.given, self.returned = inputs[skipped : skipped + count], self.body.outputs[skipped:]
        self.read = dict(zip(inputs[skipped + count :], control.inputs[1 + count :], strict=True))


class Copier:
    """It takes `state` through each loop and branch that it copies, for a subclass to change."""

    def __init__(self, graph: Graph, state: Sequence[Node] = ()) -> None:
        self.graph, self.state = graph, list(state)

    def copy(
        self, nodes: Sequence[Node], outputs: Sequence[Node], given: Mapping[Node, Node], path: Path = ()
    ) -> list[Node]:
        values, results = dict(given), dict[Node, dict[int, Node]]()
        for node, positions in self.chosen(nodes, outputs).items():
            if node.op in CONTROLS:
                values[node], results[node] = self._control(node, positions, values, (*path, node))
            elif node.op == "result":
                values[node] = results[node.inputs[0]][node.attributes["position"]]
            elif node.op != "input":
                values[node] = self.add(dataclasses.replace(node.reading(values)))
        self.finish(values, path)
        return [values.get(each, each) for each in outputs]

    def chosen(self, nodes: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, Sequence[int]]:
        """The nodes to copy, each with the positions of the state that it is to carry."""
        return {node: range(node.attributes["carried"] if node.op in CONTROLS else 0) for node in nodes}

    def add(self, node: Node) -> Node:
        return self.graph.add(node).node

    def finish(self, values: Mapping[Node, Node], path: Path) -> None:
        """At the end of each body."""

    def _control(
        self, node: Node, positions: Sequence[int], values: Mapping[Node, Node], path: Path
    ) -> tuple[Node, dict[int, Node]]:
        parts = Parts(node)
        inputs = [*parts.counter, *(parts.given[n] for n in positions)]
        outputs = [*parts.goes_on, *(parts.returned[n] for n in positions)]

        def body(given: list[Node]) -> list[Node]:
            own = {x: values.get(y, y) for x, y in parts.read.items()} | dict(
                zip(inputs, given, strict=False)
            )
            self.state = given[len(inputs) :]
            return [*self.copy(parts.body.nodes, outputs, own, path), *self.state]

        first, *starts = (values.get(x, x) for x in (node.inputs[0], *(parts.starts[n] for n in positions)))
        control, results = controlled(self.graph, node.op, first, [*starts, *self.state], body)
        self.state = results[len(starts) :]
        return control, dict(zip(positions, results, strict=False))


class Pruner(Copier):
    """It leaves out what the outputs do not need, parts of the state too. Checks stay."""

    def chosen(self, nodes: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, Sequence[int]]:
        live = _live(nodes, outputs)
        return {node: sorted(live[node]) for node in nodes if node in live}


def _live(nodes: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, set[int]]:
    live: dict[Node, set[int]] = defaultdict(set, {each: set() for each in outputs})
    dims: set[Var] = set()
    for node in reversed(nodes):
        is_mentioned = node.op == "size" and Var.size(node.attributes["name"]) in dims
        if not (node in live or is_mentioned or may_raise(node, ["check"])):
            continue
        dims |= free_dims(node)
        positions, needed = live[node], node.inputs
        if node.op == "result":
            live[node.inputs[0]].add(node.attributes["position"])
        elif node.op in CONTROLS:
            parts = Parts(node)
            while True:
                inner = _live(parts.body.nodes, [*parts.goes_on, *(parts.returned[n] for n in positions)])
                if not (more := {n for n, each in enumerate(parts.given) if each in inner} - positions):
                    break
                positions |= more
            read = (operand for each, operand in parts.read.items() if each in inner)
            needed = [node.inputs[0], *(parts.starts[n] for n in positions), *read]
        live |= {each: live[each] for each in needed}
    return live
