"""A view that no operator makes, such as a sliding window. It is a copy, until its source is written."""

from __future__ import annotations

from typing import Any

from tensorlang.graph.node import Node
from tensorlang.tracing.functionalization import ArrayRef
from tensorlang.tracing.refusals import refusal


class DerivedRef(ArrayRef):
    def __init__(self, trace: Any, node: Node, source: ArrayRef, what: str) -> None:
        super().__init__(trace, node)
        self._source, self._seen, self.read_only = source, source.node, what

    def _refresh(self) -> None:
        if self._source.node is not self._seen:
            raise refusal(f"{self.read_only} is a view of an array that was written since. Make it again.")
        super()._refresh()
