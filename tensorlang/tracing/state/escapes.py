"""Traced values that a function stored outside itself. They become arrays once the kernels have run."""

from __future__ import annotations

import collections
import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any

from tensorlang.graph.value import GraphValue
from tensorlang.lang.expression import Expr
from tensorlang.tracing.state import kinds
from tensorlang.tracing.state.read_set import MISSING, Capture, ReadSet, attribute, slots_of


class EscapedTracers:
    def __init__(self, reads: ReadSet, trace: Any) -> None:
        self._reads, self._trace = reads, trace
        # A class's namespace is written through the class.
        classes = (each for each in reads.captures.values() if isinstance(each.value, type) and each.links)
        self._classes = {id(each.links[-1]): each.value for each in classes}
        self.values: list[GraphValue] = []
        self._holders: list[Capture] = []
        for holder in reads.changed:
            count = len(self.values)
            self._replace(holder, self._collect)
            self._holders += [holder] * (len(self.values) > count)

    def _collect(self, value: GraphValue) -> GraphValue:
        self.values.append(value)
        return value

    def complete(self, results: list[Any]) -> None:
        arrays = dict(zip(map(id, self.values), results, strict=True))
        for holder in self._holders:
            self._replace(holder, lambda value: arrays[id(value)])

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.undo()
            raise

    def undo(self) -> None:
        """What the tracers displaced comes back."""
        for holder in self._holders:
            value = holder.value
            if isinstance(value, list | collections.deque):
                value.clear()
                value.extend(holder.members or ())
            for name, old in holder.attributes.items():
                if old is not MISSING and attribute(value, name) is not old:
                    object.__setattr__(value, name, old)
            for key in self._keys(holder):
                self._store(value, key, holder.items.get(key, MISSING))

    def _keys(self, holder: Capture) -> list[Any]:
        """Those that the run has written."""
        if not isinstance(holder.value, dict | types.MappingProxyType):
            return []
        count = holder.size if holder.members is None else len(holder.members)
        added = [] if count is None else list(holder.value)[count:]
        replaced = [key for key, old in holder.items.items() if holder.value.get(key, MISSING) is not old]
        return list(dict.fromkeys(replaced + added))

    def _store(self, mapping: Any, key: Any, item: Any) -> None:
        if owner := self._classes.get(id(mapping)):
            delattr(owner, key) if item is MISSING else setattr(owner, key, item)
        elif item is MISSING:
            mapping.pop(key, None)
        else:
            mapping[key] = item

    def _replace(self, holder: Capture, change: Callable[[GraphValue], Any]) -> None:
        seen: set[int] = set()

        def replaced(value: Any) -> Any:
            kind = type(value)
            if issubclass(kind, Expr):
                return change(value) if self._trace.example else value
            if issubclass(kind, GraphValue):
                return change(value) if value.graph is self._trace else value
            if kinds.is_atom(value) or id(value) in self._reads.captures or id(value) in seen:
                return value
            if issubclass(kind, tuple):
                items = list(map(replaced, value))
                return value if list(map(id, items)) == list(map(id, value)) else tuple.__new__(kind, items)
            seen.add(id(value))
            if kind is types.FunctionType:
                replaced(value.__closure__)
            elif kind is types.CellType or (kinds.is_transparent(kind) and not kinds.is_pure(value)):
                replace_parts(value)
                replaced(attribute(value, "__dict__"))
            return value

        def replace_parts(owner: Any) -> None:
            if isinstance(owner, dict | types.MappingProxyType):
                is_known = owner is holder.value and holder.members is None
                for key in self._keys(holder) if is_known else list(owner):
                    if (new := replaced(old := owner.get(key))) is not old:
                        self._store(owner, key, new)
            elif isinstance(owner, list | collections.deque):
                for n, old in enumerate(list(owner)):
                    if (new := replaced(old)) is not old:
                        owner[n] = new
            for name in ["cell_contents"] if type(owner) is types.CellType else slots_of(type(owner)):
                if (new := replaced(old := attribute(owner, name))) is not old:
                    object.__setattr__(owner, name, new)

        replace_parts(holder.value)
