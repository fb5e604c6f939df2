"""Arrays that may be one, since a loop or a branch has assigned either to a variable.

In the graph each is a value of its own. So a write into one leaves the others stale, and reading those is
refused. The exception is a swap, as in `u, v = v, u`: each old array is then known to be one of the new ones.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tensorlang import ops
from tensorlang.graph.node import Node
from tensorlang.tracing.refusals import refusal, users_line

Ref = Any  # an ArrayRef that owns its memory


class Sharing:
    def __init__(self) -> None:
        self.partners: defaultdict[Ref, set[Ref]] = defaultdict(set)
        self.stale: dict[Ref, str] = {}  # with the line that made it so
        self.heirs: dict[Ref, Sequence[Ref]] = {}  # just one of them is that array
        self.origins: dict[Ref, frozenset[Ref]] = {}  # it is just one of them, whole
        self.identities: dict[Ref, Node] = {}  # a number that is equal for two that are one array
        self.becomes: dict[Ref, list[Ref]] = {}  # in a loop's next step, and after its last
        self.dormant: set[Ref] = set()  # results of a function that has yet to end
        self._numbers: defaultdict[Ref, int] = defaultdict(itertools.count().__next__)

    def around(self, ref: Ref) -> set[Ref]:
        """All that may be it."""
        return {ref, *self.partners.get(ref, ())}

    def link(self, ref: Ref, others: Iterable[Ref]) -> None:
        for other in set(others) - {ref}:
            self.partners[ref].add(other)
            self.partners[other].add(ref)

    def identity(self, trace: Any, ref: Ref) -> Any:
        return (
            trace.value(self.identities[ref]) if ref in self.identities else trace.number(self._numbers[ref])
        )

    def note_write(self, ref: Ref, written: set[Ref]) -> None:
        others = self.around(ref) - {ref} - self.dormant
        written.update([ref], others)
        self.stale.pop(ref, None)
        self.heirs.pop(ref, None)
        self.stale.update({other: users_line() for other in others if other not in self.stale})

    def contents(self, trace: Any, ref: Ref) -> Node:
        """Of a stale one."""
        if ref not in self.heirs:
            raise refusal(
                f"{ref.name} may or may not be an array that was written under another name, since a loop "
                f"or a branch assigns one to the other. Assign a .copy() there, or write into it with [:].\n"
                f"{self.stale[ref]}"
            )
        first, *others = self.heirs[ref]
        value = trace.value(first.node)
        for heir in others:
            is_it = self.identity(trace, heir) == self.identity(trace, ref)
            value = ops.where(is_it, trace.value(heir.node), value)
        node: Node = value.node
        return node
