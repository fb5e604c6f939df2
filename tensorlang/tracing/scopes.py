"""The body of a loop or a branch, while it is traced.

It borrows each array from outside as it first meets it: the array gets an input of the body for its node. One
that has another node by the end was written, and so is a part of the state.
"""

from __future__ import annotations

import contextlib
import weakref
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from tensorlang.graph.control import closed, control_node, result_node
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node


class Carried(NamedTuple):
    """A part of the state: before the loop, at the start of a step, and at its end."""

    start: Node
    given: Node
    returned: Node


class _Loan(NamedTuple):
    given: Node
    node: Node  # and the rest of what the array had before
    home: Scope
    version: int


class Scope:
    def __init__(self, trace: Any, parent: Scope | None = None, line: str = "") -> None:
        self._trace: Any = weakref.proxy(trace)  # a cycle would keep its constants until a collection
        self.parent, self.line = parent, line
        self.is_endless = False  # bodies nest in it without end
        self.nodes: list[Node] = []
        self.memo: ChainMap[Hashable, Any] = parent.memo.new_child() if parent else ChainMap()
        self.loans: dict[Any, _Loan] = {}  # by ArrayRef
        self.written: set[Any] = set()  # with those that may share their memory
        self.unsure: set[Any] = set()  # read through what may be a copy
        self._last: dict[Any, Node] = {}

    def outward(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def borrow(self, ref: Any) -> None:
        given = Node("input", ref.argument or ref.held.name, ref.held.type)
        self.loans[ref] = _Loan(given, ref.held, ref.home, ref.version)
        ref.held, ref.home = given, self

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """New nodes go here."""
        trace = self._trace
        outer, trace.scope, trace.nodes = (trace.scope, trace.nodes), self, self.nodes
        trace.writes += 1
        try:
            yield
        finally:
            trace.scope, trace.nodes = outer
            trace.writes += 1

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Afterwards each array is as it was, until the scope becomes a node."""
        try:
            with self.recording():
                yield
        finally:
            for ref, loan in self.loans.items():
                self._last[ref] = ref.held
                ref.held, ref.home, ref.version = loan[1:]

    @property
    def changed(self) -> list[Any]:
        return [ref for ref, loan in self.loans.items() if self._last[ref] is not loan.given]

    @property
    def changed_arguments(self) -> list[Any]:
        return [ref for ref in self.changed if ref.argument is not None]

    def as_node(
        self,
        op: str,
        first: Node,
        state: Sequence[Carried],
        step: Sequence[Node] = (),
        goes_on: Sequence[Node] = (),
    ) -> list[Node]:
        """Record the loop or the branch, and return the last value of each part of its state."""
        trace, changed = self._trace, self.changed
        arrays = (Carried(ref.node, self.loans[ref].given, self._last[ref]) for ref in changed)
        parts = [*state, *arrays]
        moving = [each for each in parts if each.returned is not each.given]
        body = Graph()
        read = closed(
            body, self.nodes, [*step, *(x.given for x in moving)], [*goes_on, *(x.returned for x in moving)]
        )
        starts, lenders = {x.given: x.start for x in parts}, {x.given: ref for ref, x in self.loans.items()}
        outside = (starts.get(x) or (lenders[x].node if x in lenders else x) for x in read)
        operands = [first, *(each.start for each in moving), *outside]
        control = trace.add(control_node(op, trace._fresh_name(op), operands, len(moving), body)).node
        results = {
            x.given: trace.add(result_node(control, n, x.given.name)).node for n, x in enumerate(moving)
        }
        for ref in changed:
            ref.replace(results[self.loans[ref].given])
        return [results.get(each.given, each.start) for each in state]
