"""What a traced graph computes at given sizes, with its numbers and its constant arrays set apart.

Two traces with the same steps can share compiled code. That is how code traced with Dims is checked against
what the function does with real ints, and how a changing number avoids a compile for each value.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorlang.graph.control import IN_ORDER, may_raise
from tensorlang.graph.definitions import as_tensor
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Dataflow, Node, Type
from tensorlang.ir.definition import Formula, tensors_behind
from tensorlang.ir.expr import Var
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import BOOL, INT64
from tensorlang.lang.dtypes import as_dtype
from tensorlang.lang.expression import Expr, is_size
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops.operator import Kind, frozen
from tensorlang.ops.views import as_window
from tensorlang.reference.evaluate import evaluate
from tensorlang.reference.sizes import size_at
from tensorlang.tracing.operands import COMPARISONS
from tensorlang.tracing.state.read_set import elements
from tensorlang.tracing.trace import Trace

# A constant or an input from outside, or else an operand: a node and a position, where None is the outputs.
Site = Node | tuple[Node | None, int]

_EXACT_IN_FLOAT64 = 1 << 53


class Literal(NamedTuple):
    """A number or an array that could be passed to the kernels, in place of being compiled into them."""

    value: Any  # None for an input from outside, which is passed already
    type: Type
    is_fixed: bool = False  # by tl.Constant

    def equals(self, other: Literal) -> bool:
        a, b = self.value, other.value
        if a is None or b is None:
            return False
        if type(a) in (float, complex):
            return frozen(a) == frozen(b)
        return a is b or np.array_equal(elements(a), elements(b))


class CanonicalForm:
    def __init__(
        self, trace: Trace, arguments: int, sizes: Mapping[Var, int], body: Dataflow | None = None
    ) -> None:
        self._trace, graph = trace, body or trace
        self.steps: list[Hashable] = []
        self.literals: dict[Site, Literal] = {}
        self.of_sizes: set[Site] = set()  # the operands that are computed from Dims alone
        self._sizes, self._fixed = (
            {var: (1 << 20) + 9 * n for n, var in enumerate(trace.bound)} | dict(sizes),
            set(trace.fixed.values()),
        )
        self._references: dict[Node, Hashable] = {
            x: ("argument", n) for n, x in enumerate(graph.inputs[:arguments])
        }
        self._same: dict[Node, Node] = {}  # what a node that changes nothing is
        self._scalars: set[Node] = set()  # that depend on no data
        # In a body, the order of the nodes decides what runs in place.
        for node in graph.nodes if body else postorder(_roots(trace), trace.needs):
            self._add(node)
        self.steps.append(tuple(self._operand(None, n, x) for n, x in enumerate(graph.outputs)))

    def _of_body(self, body: Dataflow) -> Hashable:
        """Its numbers stay compiled in."""
        form = CanonicalForm(self._trace, len(body.inputs), self._sizes, body)
        return *form.steps, frozen([literal.value for literal in form.literals.values()])

    def _add(self, node: Node) -> None:
        is_scalar = not node.type.sizes and not node.type.element.is_quantized and node not in self._fixed
        is_foldable = node.op == "constant" or node.kind is Kind.ELEMENTWISE
        if is_scalar and is_foldable and self._scalars.issuperset(node.inputs):
            self._scalars.add(node)
        elif node.op not in ("input", "constant"):
            attributes = {name: self._concrete(value) for name, value in node.attributes.items()}
            if node.op in ("slice", "update_slice"):
                attributes = as_window(self._shape(node.inputs[0].type), node.op, **attributes).attributes
            is_view = node.op in ("reshape", "broadcast_to", "astype") or (
                node.op == "slice" and not attributes["axes"]
            )
            if is_view and self._type(node.type) == self._type(node.inputs[0].type):
                self._same[node] = self._same.get(node.inputs[0], node.inputs[0])
                return
            operands = tuple(self._operand(node, n, x) for n, x in enumerate(node.operands))
            attributes |= {} if node.body is None else {"body": self._of_body(node.body)}
            self._references[node] = len(self.steps)
            self.steps.append((node.op, self._type(node.type), operands, frozen(list(attributes.items()))))

    def _operand(self, user: Node | None, position: int, operand: Any) -> Hashable:
        if not isinstance(operand, Node):
            if isinstance(operand, Expr):
                self.of_sizes.add((user, position))
            return self._number(user, position, self._concrete(operand))
        node = self._same.get(operand, operand)
        if node in self._scalars:
            if any(
                isinstance(x, Expr)
                for each in postorder([node], lambda x: x.inputs)
                for x in (*each.operands, *each.attributes.values())
            ):
                self.of_sizes.add((user, position))
            value = self._evaluate(node)
            if node.type.weak and user is not None and user.op in IN_ORDER:
                return self._literal((user, position), Literal(np.asarray(value), node.type))
            is_weak = node.type.weak and user is not None and user.kind is Kind.ELEMENTWISE
            return self._number(user, position, value.item() if is_weak else value)
        if node not in self._references:
            literal = Literal(node.attributes.get("value"), node.type, node in self._fixed)
            self._references[node] = self._literal(node, literal)
        return self._references[node]

    def _literal(self, site: Site, literal: Literal) -> Hashable:
        self.literals[site] = literal
        return len(self.literals), self._type(literal.type), literal.is_fixed

    def _number(self, user: Node | None, position: int, value: Any) -> Hashable:
        is_exponent = user is not None and user.op == "pow" and position == 1
        if value is None or (
            is_exponent and not value.imag and float(value.real) % 0.5 == 0
        ):  # which becomes products, or a root
            return frozen(value)
        if user is not None and type(value) is int:
            value = _as_it_is_used(value, user)
        if type(value) in (float, complex):
            return self._literal(
                (user, position), Literal(value, Type((), as_dtype(np.dtype(type(value))), True))
            )
        if isinstance(value, np.generic):
            return self._literal(
                (user, position), Literal(np.asarray(value), Type((), as_dtype(value.dtype)))
            )
        return frozen(value)

    def _shape(self, of: Type) -> tuple[int, ...]:
        return tuple(size_at(size, self._sizes) for size in of.sizes)

    def _type(self, of: Type) -> Hashable:
        return self._shape(of), INT64 if of.element.numpy == np.int64 else of.element, of.weak

    def _concrete(self, value: Any) -> Any:
        """An expression of Dims has the value that a kernel gives it, which may have wrapped."""
        if isinstance(value, tuple | list):
            return tuple(map(self._concrete, value))
        if not isinstance(value, Expr):
            return value
        if value.weak and is_size(value.node) and value.node.height <= 1:  # no step before it can wrap
            return value.node.dtype.wrap(size_at(value.node, self._sizes))
        result = self._value_of(Compute((), lambda: value, dtype=value.dtype))
        return result.item() if value.weak else result

    def _evaluate(self, node: Node) -> Any:
        if node.op == "constant":
            return node.array[()]
        if node.op == "item" and not node.inputs:
            return node.dtype.type(self._concrete(node.operands[0]))  # type: ignore[union-attr]
        tensors: dict[Node, Tensor] = {}
        for each in postorder([node], lambda each: each.inputs):
            tensors[each] = as_tensor(each, tensors)
        return self._value_of(tensors[node])

    def _value_of(self, tensor: Tensor) -> Any:
        formulas = [x.source for x in tensors_behind([tensor.buffer]) if isinstance(x.source, Formula)]
        used = {var for formula in formulas for part in formula.expressions for var in part.variables}
        return evaluate(tensor, sizes={var.name: n for var, n in self._sizes.items() if var in used})[()]


def _roots(trace: Trace) -> list[Node]:
    """All that a call must compute."""
    return [*trace.outputs, *(node for node in trace.nodes if may_raise(node, ["check"]))]


def _as_it_is_used(value: int, user: Node) -> Any:
    """A Python int as the number that it becomes in that operation, where that is plain to see."""
    result = user.type.element
    others = [x.type.element for x in user.inputs[user.op == "where" :] if not x.type.weak]
    if user.op == "divide" or any(each.is_float for each in others):
        return float(value) if abs(value) <= _EXACT_IN_FLOAT64 else value
    wanted = INT64 if result == BOOL and user.op in COMPARISONS else result
    fits = wanted.is_integer and wanted.wrap(value) == value and not user.type.weak
    return wanted.numpy.type(value) if fits else value


def with_inputs(trace: Trace, arguments: int, passed: Mapping[Site, Literal]) -> Graph:
    """The graph, with an input after its arguments for each of those literals, and no other."""
    new: dict[Site, Node] = {
        site: Node("input", site.name if isinstance(site, Node) else f"number_{n}", literal.type)
        for n, (site, literal) in enumerate(passed.items())
    }

    def operands(user: Node | None, old: Any) -> list[Any]:
        return [
            new.get((user, n)) or (new.get(x, x) if isinstance(x, Node) else x) for n, x in enumerate(old)
        ]

    nodes = [*trace.inputs[:arguments], *new.values()]

    def still_read(user: Node) -> list[Node]:
        read = [x for n, x in enumerate(user.operands) if isinstance(x, Node) and (user, n) not in passed]
        return read + trace.needs(user)[len(user.inputs) :]

    needed = set(postorder(_roots(trace), still_read))
    for node in trace.nodes:
        if node in needed and node.op != "input" and node not in new:
            new[node] = dataclasses.replace(node, operands=tuple(operands(node, node.operands)))
            if node.op == "commit":  # of a hidden argument, whose place is a new one
                written = trace.inputs[node.attributes["argument"]]
                new[node].attributes = {"argument": nodes.index(new.get(written, written))}
            nodes.append(new[node])
    return trace.with_nodes(nodes, operands(None, trace.outputs))
