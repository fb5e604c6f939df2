"""All that the Python of a body can assign to: variables, items and attributes.

A body is traced once, and perhaps again with other types. So what it has assigned is found by comparing, and
then undone.
"""

from __future__ import annotations

import collections
import functools
import sys
import types
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tensorlang.graph.value import GraphValue
from tensorlang.tracing.refusals import refusal
from tensorlang.tracing.state import kinds
from tensorlang.tracing.state.read_set import MISSING, Decorated, attribute, slots_of

_UNORDERED = (set, collections.deque, bytearray)


@dataclass(frozen=True)
class Place:
    identity: int  # of the holder
    key: Any  # an attribute, unless the holder is a list or a dict
    holder: Any = field(compare=False)
    name: str = field(compare=False)

    @staticmethod
    def of(holder: Any, key: Hashable, name: str) -> Place:
        return Place(id(holder), key, holder, name)

    def get(self) -> Any:
        if isinstance(self.holder, dict):
            return self.holder.get(self.key, MISSING)
        return self.holder[self.key] if isinstance(self.holder, list) else attribute(self.holder, self.key)

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        if not isinstance(self.holder, dict | list) and value is MISSING:
            object.__delattr__(self.holder, self.key)
        elif not isinstance(self.holder, dict | list):
            object.__setattr__(self.holder, self.key, value)
        elif value is MISSING:
            del self.holder[self.key]
        else:
            self.holder[self.key] = value


def variables_of(*functions: Any) -> dict[str, Place]:
    cells = (zip(f.__code__.co_freevars, f.__closure__ or (), strict=True) for f in functions)
    return {name: Place.of(cell, "cell_contents", name) for pairs in cells for name, cell in pairs}


@functools.lru_cache(1 << 10)
def _names_in(code: types.CodeType) -> frozenset[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(code.co_names).union(*inner)


class Snapshot:
    """Of what some functions can reach. `is_users` tells a module whose objects are worth following."""

    def __init__(self, roots: Iterable[Any], is_users: Any) -> None:
        self.before: dict[Place, Any] = {}
        self._containers: list[tuple[Any, str, Any]] = []  # each with its name and a copy
        self._is_users = is_users
        pending, seen = [(each, "") for each in roots], set[int]()
        while pending:
            value, name = pending.pop()
            if not (kinds.is_atom(value) or issubclass(type(value), GraphValue) or id(value) in seen):
                seen.add(id(value))
                pending += self._parts(value, name)

    def _parts(self, value: Any, name: str) -> list[tuple[Any, str]]:
        kind, places = type(value), list[Place]()
        parts: list[tuple[Any, str]] = []
        if kind is types.FunctionType:
            places += variables_of(value).values()
            if self._is_users(value.__globals__):
                used = _names_in(value.__code__) & value.__globals__.keys()
                places += [Place.of(value.__globals__, each, each) for each in sorted(used)]
                parts += [(value.__defaults__, name), (value.__kwdefaults__, name)]
        elif kind in kinds.WRAPPERS:
            parts += [(getattr(value, part), name) for part in kinds.WRAPPERS[kind]]
        elif issubclass(kind, Decorated) or kind is types.BuiltinFunctionType:
            parts.append((getattr(value, "__wrapped__", None) or value.__self__, name))
        elif issubclass(kind, (list, dict, tuple, frozenset, *_UNORDERED)):
            if not issubclass(kind, tuple | frozenset):
                self._containers.append(
                    (value, name, dict(value) if isinstance(value, dict) else list(value))
                )
            items = value.items() if isinstance(value, dict) else enumerate(value)
            parts += [(item, f"{name}[{key!r}]") for key, item in items if not kinds.is_atom(item)]
        elif issubclass(kind, type) and self._is_the_users(value):
            parts += [(each, name) for each in (*vars(value).values(), *value.__bases__)]
        elif kind is types.SimpleNamespace or self._is_the_users(kind):
            places += [Place.of(value, slot, f"{name}.{slot}") for slot in slots_of(kind)]
            parts += [(attribute(value, "__dict__"), name), (kind, name)]
        self.before |= {place: place.get() for place in places}
        return parts + [(self.before[place], place.name) for place in places]

    def _is_the_users(self, kind: type) -> bool:
        return (
            not kinds.is_native(kind)
            and not kinds.is_pure_module(kind.__module__)
            and kind.__module__.partition(".")[0] not in sys.stdlib_module_names
        )

    def changes(self) -> dict[Place, Any]:
        """The new value of each place that has one."""
        for holder, name, old in self._containers:
            is_indexed = isinstance(holder, list | dict)
            if (
                len(holder) != len(old)
                or (isinstance(holder, dict) and holder.keys() != old.keys())
                or not (is_indexed or list(map(id, holder)) == list(map(id, old)))
            ):
                raise refusal(
                    f"{name} gains or loses items in a loop or a branch on data, so its length would not be "
                    "known. Write into an array that is large enough, and count its elements."
                )
            for key, item in (
                old.items() if isinstance(holder, dict) else enumerate(old) if is_indexed else ()
            ):
                if holder[key] is not item:
                    self.before[Place.of(holder, key, f"{name}[{key!r}]")] = item
        return {place: new for place, old in self.before.items() if (new := place.get()) is not old}

    def restore(self) -> None:
        for holder, _, old in self._containers:
            if isinstance(holder, dict):
                is_same = list(map(id, (*holder, *holder.values()))) == list(map(id, (*old, *old.values())))
            else:
                is_same = list(map(id, holder)) == list(map(id, old))
            if not is_same:
                holder.clear()
                (holder.update if isinstance(holder, dict | set) else holder.extend)(old)
        for place, old in self.before.items():
            place.set(old)
