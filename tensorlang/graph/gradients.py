"""The gradients of a graph's values, as more nodes of that graph."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any, cast

from tensorlang import ops
from tensorlang.autodiff.activity import mark_active
from tensorlang.autodiff.shifts import follow, shift_of
from tensorlang.autodiff.terms import Zeros, adjoint_type
from tensorlang.graph.control import CONTROLS
from tensorlang.graph.definitions import as_tensor
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Dataflow, Node
from tensorlang.graph.pullbacks import Flow, pulled_back
from tensorlang.graph.reversal.checkpoints import Reversal
from tensorlang.graph.reversal.recording import (
    Copier,
    Parts,
    Path,
    Pruner,
    View,
    as_type,
    controlled,
    record,
    recording,
    repeated,
    written,
    zeros,
)
from tensorlang.graph.reversal.tape import recalled, steps_of
from tensorlang.ir.definition import tensors_behind
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import BOOL
from tensorlang.ops.operator import OPERATORS

_PARTS = ("window", "slice")
_VIEWS = (*_PARTS, "reshape", "transpose")  # that show no element twice


def gradients(graph: Graph, cotangents: Sequence[tuple[Node, Node]], wrt: Sequence[Node]) -> list[Node]:
    """Of the sum of each value times its cotangent. Each has the type of its node."""
    flows = [(node, Flow(as_type(graph, x, adjoint_type(node.type.element)))) for node, x in cotangents]
    found = adjoints(graph, flows, wrt)
    return [
        as_type(graph, flow.node, node.type.element) if flow else zeros(graph, node.shape, node.type.element)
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
    places = {node: n for n, node in enumerate(graph.nodes)}
    order = sorted(postorder((x for x, _ in flows), lambda x: x.inputs), key=lambda x: places.get(x, -1))
    own = Graph()  # a trace would take the bodies that are made here for the user's
    own._names = graph._names
    sweep = _Sweep(own, order, wrt, {})
    found = sweep.run(flows)
    for node in own.nodes:
        graph.add(node)
    return found


def _active_among(nodes: Sequence[Node], wrt: Iterable[Node]) -> set[Node]:
    active, states = set(wrt), dict[Node, list[int]]()
    for node in (each for each in nodes if not active.isdisjoint(each.inputs) or each.op == "result"):
        if node.op in CONTROLS:
            states[node] = _active_state(Parts(node), active)
        elif (
            node.attributes["position"] in states.get(node.inputs[0], ())
            if node.op == "result"
            else _moves(node, active)
        ):
            active.add(node)
    return active


def _active_state(parts: Parts, active: Collection[Node]) -> list[int]:
    """The positions that move in any step."""
    read = [each for each, operand in parts.read.items() if operand in active]
    positions = {n for n, start in enumerate(parts.starts) if start in active}
    while True:
        inner = _active_among(parts.body.nodes, [*read, *(parts.given[n] for n in positions)])
        if not (more := {n for n, each in enumerate(parts.returned) if each in inner} - positions):
            return sorted(positions)
        positions |= more


def _moves(node: Node, active: set[Node]) -> bool:
    """Whether it moves with its active inputs. An operator's integers may carry the bits of floats."""
    element = node.type.element
    if element.is_inexact or node.op in ("numpy", "write"):
        return True
    if element == BOOL or node.op not in OPERATORS:
        return False
    tensors = {each: each.type.placeholder(each.name) for each in node.inputs}
    result, moving = as_tensor(node, tensors).buffer, {x.buffer for n, x in tensors.items() if n in active}
    mark_active(tensors_behind([result]), moving)
    return result in moving


def _only_shifts(peak: Node, nodes: Sequence[Node], ends: Set[Node]) -> bool:
    """Whether its effects cancel before the ends, as in a softmax."""
    shifted = {peak: shift_of(peak.type.placeholder(peak.name).buffer)}
    for node in (each for each in nodes if not shifted.keys().isdisjoint(each.inputs)):
        if node.op not in OPERATORS:
            return False
        tensors = {each: each.type.placeholder(each.name) for each in node.inputs}
        result = as_tensor(node, tensors).buffer
        shifts = {tensors[each].buffer: shifted[each] for each in tensors if each in shifted}
        if not follow(tensors_behind([result]), shifts):
            return False
        shifted |= {node: shifts[result]} if result in shifts else {}
    return ends.isdisjoint(shifted)


@dataclasses.dataclass
class _Sweep:
    """Takes some nodes from the last to the first: those of a graph, or of one step of a body."""

    graph: Graph
    nodes: Sequence[Node]
    wrt: Sequence[Node]
    values: Mapping[Node, Node]  # what stands for a node on the way back, if not the node itself
    path: Path | None = None  # from the loop whose tape this reads, if it reads one
    changing: Collection[Node] = ()  # the arrays that are known only from that tape

    def run(self, flows: Iterable[tuple[Node, Flow]]) -> list[Flow | None]:
        flows = list(flows)
        self.active = _active_among(self.nodes, self.wrt)
        ends = {node for node, _ in flows}
        peaks = (x for x in self.nodes if x.op in ("max", "min") and x in self.active)
        self.idle = {peak for peak in peaks if _only_shifts(peak, self.nodes, ends)}
        self.parts: dict[Node, list[Flow]] = defaultdict(list)
        for node, flow in flows:
            self._add(node, flow)
        totals: dict[Node, Flow] = {}
        results: dict[Node, dict[int, Flow]] = defaultdict(dict)
        for node in reversed(self.nodes):
            if node in results:
                self._control(node, results[node])
            elif node in self.parts:
                totals[node] = flow = self._take(node)
                if node.op == "result":
                    results[node.inputs[0]][node.attributes["position"]] = flow
                elif not self.active.isdisjoint(node.inputs):
                    self._through(node, flow)
        return [totals.get(node) for node in self.wrt]

    def _add(self, node: Node, flow: Flow) -> None:
        if node in self.active and node not in self.idle:
            self.parts[node].append(flow)

    def _take(self, node: Node) -> Flow:
        """All that has come to it so far."""
        first, *others = parts = self.parts.pop(node, None) or [self._nothing(node)]
        total = first.node
        for part in others:
            total = record(self.graph, ops.add, total, part.node, name=total.name)
        return Flow(total, Zeros.of_sum(part.zeros for part in parts))

    def _nothing(self, node: Node) -> Flow:
        return Flow(zeros(self.graph, node.shape, adjoint_type(node.type.element)), Zeros.UNREAD)

    def _through(self, node: Node, flow: Flow) -> None:
        steps = [node] * (node.op in _VIEWS)
        while steps and (base := steps[0].inputs[0]).op in _VIEWS and base not in self.wrt:
            steps.insert(0, base)
        if node.op == "write":
            self._write(node, flow)
        elif any(step.op in (_PARTS if self.values else ["window"]) for step in steps):
            self._add_to_part(steps, flow)
        else:
            for source, part in pulled_back(self.graph, node, flow, self.active, self.values):
                self._add(source, part)

    def _view(self, nodes: Sequence[Node], base: Node, given: Mapping[Node, Node]) -> View:
        """The same steps, from another array of the base's shape."""

        def view(array: Node) -> Node:
            own, shown = {**given, base: array}, {base}
            for node in (each for each in nodes if each.op != "input"):
                own[node] = self.graph.add(dataclasses.replace(node.reading(own))).node
                if not shown.isdisjoint(node.inputs):
                    own[node].type, array = node.type._replace(element=array.type.element), own[node]
                    shown.add(node)
            return array

        return view

    def _add_to_part(self, steps: Sequence[Node], flow: Flow) -> None:
        """In place, so that it costs no more than the read did."""
        base = steps[0].inputs[0]
        view, (before, why_zero) = self._view(steps, base, self.values), self._take(base)
        total = written(self.graph, before, view, record(self.graph, ops.add, view(before), flow.node))
        self._add(base, Flow(total, Zeros.of_sum([why_zero, max(flow.zeros, Zeros.UNREAD)])))

    def _write(self, node: Node, flow: Flow) -> None:
        body, (base, source, *starts) = cast(Dataflow, node.body), node.inputs
        given = {x: self.values.get(start, start) for x, start in zip(body.inputs[1:], starts, strict=True)}
        view = self._view(body.nodes, body.inputs[0], given)
        if source in self.active:
            self._add(source, flow._replace(node=view(flow.node)))
        if base in self.active:
            cleared = written(self.graph, flow.node, view, self._nothing(source).node)
            self._add(base, Flow(cleared, max(flow.zeros, Zeros.UNREAD)))

    def _control(self, node: Node, results: Mapping[int, Flow]) -> None:
        """The way back carries the adjoints of the state, and of what the body reads."""
        graph, parts = self.graph, Parts(node)
        positions = _active_state(parts, self.active)
        read = {each: operand for each, operand in parts.read.items() if operand in self.active}
        flows = [results.get(n) or self._nothing(parts.starts[n]) for n in positions]
        flows += map(self._take, read.values())
        why_zero = max(Zeros.UNREAD, *(flow.zeros for flow in flows))
        ends = [*(parts.returned[n] for n in positions), *read]
        inputs = [*(parts.given[n] for n in positions), *read]

        def back(counter: Sequence[Node], after: Sequence[Node]) -> list[Node]:
            nonlocal why_zero
            inner = self._inside(node, counter, inputs)
            found = inner.run((end, Flow(x, why_zero)) for end, x in zip(ends, after, strict=True))
            before = [flow or self._nothing(x) for flow, x in zip(found, inputs, strict=True)]
            why_zero = max(why_zero, *(flow.zeros for flow in before))
            return [as_type(graph, flow.node, flow.node.type.element) for flow in before]

        last = [as_type(graph, flow.node, flow.node.type.element) for flow in flows]
        with recording(graph) as nodes:
            if node.op == "branch":
                condition = self.values.get(node.inputs[0], node.inputs[0])
                first = controlled(graph, "branch", condition, last, lambda after: back([], after))[1]
            elif self.path is None:
                first = Reversal(graph, node, self.values, last, lambda t, after: back([t], after)).run()
            else:
                steps = graph.value(steps_of(graph, node, self.values))
                first = repeated(
                    graph, steps.node, last, lambda n, x: back([(steps - 1 - graph.value(n)).node], x)
                )
        sources = [*(parts.starts[n] for n in positions), *read.values()]
        for source, adjoint in zip(sources, Pruner(graph).copy(nodes, first, {}), strict=True):
            self._add(source, Flow(adjoint, why_zero))

    def _inside(self, control: Node, counter: Sequence[Node], wrt: Sequence[Node]) -> _Sweep:
        parts = Parts(control)
        given = {each: self.values.get(operand, operand) for each, operand in parts.read.items()}
        given |= zip(parts.counter, counter, strict=True)
        if control.op == "branch" and self.path is None:  # it runs once, so it can simply run again
            given |= {
                x: self.values.get(start, start) for x, start in zip(parts.given, parts.starts, strict=True)
            }
            copies = Copier(self.graph).copy(parts.body.nodes, parts.body.nodes, given)
            return _Sweep(self.graph, parts.body.nodes, wrt, dict(zip(parts.body.nodes, copies, strict=True)))
        path = () if self.path is None else (*self.path, control)
        values, changing = recalled(self.graph, parts, given, self.changing, path)
        return _Sweep(self.graph, parts.body.nodes, wrt, values, path, changing)
