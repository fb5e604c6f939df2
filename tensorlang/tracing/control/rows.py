"""Items whose number is data, in arrays with room to spare. A call that runs out of room starts again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorlang import ops
from tensorlang.graph.node import Type
from tensorlang.lang.expression import public_size
from tensorlang.reference.sizes import size_at
from tensorlang.tracing.array import TracedArray
from tensorlang.tracing.control.values import as_node
from tensorlang.tracing.refusals import refusal, users_line
from tensorlang.tracing.scopes import Scope
from tensorlang.tracing.state.read_set import MISSING
from tensorlang.tracing.trace import Trace

_LEAST_SPARE, _MOST_SPARE = 1 << 18, 1 << 24  # bytes


class Rows:
    """There is a column for each part of an item. They and the count are written as any arrays are.

    There are `first` items to begin with, and the `foreseen` steps of a loop may each add one.
    """

    def __init__(self, trace: Trace, name: str, first: int, foreseen: int) -> None:
        self.trace, self.name, self.scope = trace, name, trace.scope
        self._guess = f"{name} has room enough.\n{users_line()}"
        self._first, self._foreseen, self.room = first, foreseen, 0
        self.types: Sequence[Type] = ()
        self.columns: list[Any] = []
        self._count = trace.array(trace.number(0))
        self._held: list[tuple[Any, int, list[Scope], str]] = []

    def lay_out(self, types: Sequence[Type]) -> None:
        """At first, and again in wider types."""
        trace = self.trace
        size = sum(x.element.itemsize * math.prod(size_at(n, trace.example) for n in x.sizes) for x in types)
        spare = min(max(self._foreseen * size, _LEAST_SPARE), _MOST_SPARE) // max(size, 1) + 4
        self.room = self.room or trace.corrections.room(self._guess, self._first + spare)
        blanks = (trace.value(as_node(trace, MISSING, Type((), each.element))) for each in types)
        self.columns = [
            trace.array(ops.broadcast_to(blank, [self.room, *map(public_size, each.sizes)]))
            if old is None
            else trace.array(ops.astype(old, blank.dtype))
            for each, blank, old in zip(types, blanks, self.columns or [None] * len(types), strict=True)
        ]
        self.types = types

    @property
    def count(self) -> Any:
        return self.trace.number(self._count[()], weak=True)

    def resize(self, count: Any, may_grow: bool = True) -> None:
        if may_grow and not (type(count) is int and count <= self.room):
            self.trace.corrections.needs_room(self.trace, self.trace.number(count) <= self.room, self._guess)
        self._count[()] = count

    def in_use(self, column: int) -> Any:
        self.check_held()
        return self.columns[column][: self.count]

    def part(self, which: slice) -> Rows:
        part = Rows(self.trace, self.name, 0, 0)
        part._guess, part._held, part.room = self._guess, list(self._held), self.room
        if self.types:
            part.lay_out(self.types)
        for n, column in enumerate(part.columns):
            items = self.in_use(n)[which]
            part.resize(count := self.trace.number(items.shape[0], weak=True), may_grow=False)
            column[:count] = items
        return part

    def hold(self, value: Any) -> None:
        """Python would keep that very array, and the rows have a copy. So nobody may write it now."""
        if isinstance(value, TracedArray):
            owner, scopes = value.ref.owner, list(self.trace.scope.outward())
            inner = scopes[: scopes.index(owner.born)] if owner.born in scopes else scopes
            self._held.append((owner, owner.version, inner, users_line()))

    def check_held(self) -> None:
        sharing = self.trace.sharing
        for owner, version, scopes, line in self._held:
            later = list(sharing.becomes.get(owner, ()))
            for ref in later:
                later += [each for each in sharing.becomes.get(ref, ()) if each not in later]
            if (
                owner.version != version
                or owner in sharing.stale
                or any(owner in scope.written for scope in scopes)
                or any(ref.version or ref in sharing.stale for ref in later)
            ):
                raise refusal(f"{self.name} gets an array that is written later. Give it a .copy().\n{line}")

    def saved(self) -> int:
        return len(self._held)

    def restore(self, saved: int) -> None:
        del self._held[saved:]
