"""The values that a step saves for its way back. They lie on a stack for each type.

The way back is recorded first, with a `pop` node for each value that it cannot compute again. The steps then
push just those, at the end of each body. Of an array that changes, only the parts that a step read are saved.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from tensorlang import ops
from tensorlang.graph.control import TRUTH, all_nodes, is_counted
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.reversal.recording import Copier, Parts, Path, as_type, number, record, written
from tensorlang.ir.types import DType
from tensorlang.ops.operator import Kind
from tensorlang.ops.positions import window
from tensorlang.reference.sizes import size_at

Saved = Mapping[Path, Sequence[Node]]  # the nodes of each body, in the order in which they are popped

_USUAL_SIZE = 1 << 10
_DIVERGED = "a loop took other steps when it ran again for its gradient."


def recalled(
    graph: Graph, parts: Parts, given: Mapping[Node, Node], changing: Collection[Node], path: Path
) -> tuple[dict[Node, Node], set[Node]]:
    """The value of each node of a body on the way back, and the arrays among them that have to be saved.

    `given` has the counter and what the body reads. `changing` are such arrays of the body around it.
    """
    values, saved = dict(given), {each for each, operand in parts.read.items() if operand in changing}
    for node in (each for each in parts.body.nodes if each not in given):
        sources = saved.intersection(node.inputs)
        if node.op in ("branch", "check"):
            values[node] = values[node.inputs[0]]
        elif is_counted(node):
            values[node] = steps_of(graph, node, values)
        elif _is_saved(node, sources):
            values[node], sources = (
                graph.add(Node("pop", node.name, node.type, (), {"of": (path, node)})).node,
                {node},
            )
        else:
            values[node] = graph.add(dataclasses.replace(node.reading(values))).node
        if sources and node.type.sizes:
            saved.add(node)
    return values, saved


def steps_of(graph: Graph, loop: Node, values: Mapping[Node, Node]) -> Node:
    """Where no step can end the loop, it need not run to tell."""
    if not is_counted(loop):
        return values.get(loop, loop)
    return number(graph, record(graph, ops.maximum, values.get(loop.inputs[0], loop.inputs[0]), 0))


def _is_saved(node: Node, sources: Collection[Node]) -> bool:
    if node.op in ("input", "result", "write", "loop"):
        return True
    if _is_exact_scalar(node):  # it may steer the way back, so no other rounding may change it
        return not all(map(_is_exact_scalar, node.inputs))
    if node.op == "window" or node.kind not in (Kind.ELEMENTWISE, Kind.VIEW):
        return bool(sources)
    return 2 * _usual_elements(node) < sum(map(_usual_elements, sources)) and node.kind is Kind.VIEW


def _is_exact_scalar(node: Node) -> bool:
    return not node.type.sizes and not node.type.element.is_inexact


def _usual_elements(node: Node) -> int:
    return math.prod(size_at(size, dict.fromkeys(size.variables, _USUAL_SIZE)) for size in node.type.sizes)


def saved_for(nodes: Sequence[Node]) -> Saved:
    """What those nodes pop."""
    saved: dict[Path, list[Node]] = defaultdict(list)
    for pop in (each for each in _nested(nodes) if each.op == "pop"):
        path, node = pop.attributes["of"]
        saved[path].append(node)
    return saved


def _nested(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from (node, *(all_nodes(node.body) if node.body else ()))


def types_in(saved: Saved) -> list[DType]:
    return list(dict.fromkeys(node.type.element for nodes in saved.values() for node in nodes))


def _place(graph: Graph, stack: Node, start: Node, node: Node) -> Node:
    if not node.shape:
        return record(graph, window, stack, start, axes=[0], extents=[None])
    flat = record(graph, window, stack, start, number(graph, 1), axes=[0], extents=[math.prod(node.shape)])
    return record(graph, ops.reshape, flat, shape=node.shape)


def _elements(graph: Graph, node: Node) -> Node:
    return number(graph, math.prod(node.shape))


class Counter(Copier):
    """Its state is the height that each stack would have."""

    def __init__(self, graph: Graph, saved: Saved, heights: Sequence[Node]) -> None:
        super().__init__(graph, heights)
        self.saved, self.types = saved, types_in(saved)

    def add(self, node: Node) -> Node:
        return node.inputs[0] if node.op == "check" else super().add(node)

    def finish(self, values: Mapping[Node, Node], path: Path) -> None:
        for node in self.saved.get(path, ()):
            n = self.types.index(node.type.element)
            self.state[n] = record(self.graph, ops.add, self.state[n], _elements(self.graph, node))


class Pusher(Copier):
    """Its state is the height of each stack, and then the stacks."""

    def __init__(self, graph: Graph, saved: Saved, state: Sequence[Node]) -> None:
        super().__init__(graph, state)
        self.saved, self.types = saved, types_in(saved)

    def finish(self, values: Mapping[Node, Node], path: Path) -> None:
        for node in reversed(self.saved.get(path, ())):
            self._push(as_type(self.graph, values[node], node.type.element))

    def _push(self, value: Node) -> None:
        graph, n = self.graph, self.types.index(value.type.element)
        start, stack = self.state[n :: len(self.types)]
        end = record(graph, ops.add, start, _elements(graph, value))
        fits = record(graph, ops.less_equal, end, _elements(graph, stack))
        graph.add(
            Node(
                "check",
                "check",
                TRUTH,
                (number(graph, fits),),
                {"error": "BoundsError", "message": _DIVERGED},
            )
        )
        self.state[n :: len(self.types)] = (
            end,
            written(graph, stack, lambda x: _place(graph, x, start, value), value),
        )


class Popper(Copier):
    """Its state is the height of each stack."""

    def __init__(self, graph: Graph, stacks: Sequence[Node], heights: Sequence[Node]) -> None:
        super().__init__(graph, heights)
        self.stacks = stacks

    def add(self, node: Node) -> Node:
        if node.op != "pop":
            return super().add(node)
        graph, n = self.graph, [stack.type.element for stack in self.stacks].index(node.type.element)
        self.state[n] = record(graph, ops.subtract, self.state[n], _elements(graph, node))
        value = _place(graph, self.stacks[n], self.state[n], node)
        return number(graph, value) if node.type.weak else value
