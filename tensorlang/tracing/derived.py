"""A view that no operator makes, such as a sliding window. It is a copy, until its source is written."""

from __future__ import annotations

from typing import Any

from tensorlang.graph.node import Node
from tensorlang.tracing.functionalization import ArrayRef
from tensorlang.tracing.refusals import refusal


class DerivedRef(ArrayRef):
    def __init__(self, trace: Any, node: Node, source: ArrayRef, what: str) -> None:
        super().__init__(trace, node)
        self._source, self._seen, self.read_only = source.owner, source.owner.version, what

    def _refresh(self) -> None:
        self._trace.scope.unsure.add(self._source)
        if self._source.version != self._seen or self._source in self._trace.sharing.stale:
            raise refusal(f"{self.read_only} is a view of an array that was written since. Make it again.")
        super()._refresh()
