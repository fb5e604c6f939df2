"""A copy of a function and its state, with tracers for some arrays and floats.

A trace of the copy uses those as it does arguments, and the user's own objects are never touched. Only what
leads to a tracer is copied. Whatever cannot be copied stays as it is, and the copy's read set shows it.
"""

from __future__ import annotations

import abc
import collections
import functools
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlang.ir.traverse import postorder
from tensorlang.tracing.state import kinds
from tensorlang.tracing.state.read_set import MISSING, Capture, Decorated, ReadSet


class Cloner:
    def __init__(self, reads: ReadSet, tracers: Mapping[Capture, Any]) -> None:
        self._reads = reads
        holders = collections.defaultdict(list)
        for holder in reads.captures.values():
            for part in holder.parts if _can_copy(holder.value) else ():
                holders[reads.captures.get(id(part))].append(holder)
        self.replaced = set(postorder(tracers, holders.__getitem__))
        self._copies: dict[Capture, Any] = dict(tracers)
        self._unfilled: list[Capture] = []

    def of(self, value: Any) -> Any:
        result = self._copy(value)
        while self._unfilled:  # later, since objects hold each other
            self._fill(self._unfilled.pop())
        return result

    def _copy(self, value: Any) -> Any:
        found = self._reads.captures.get(id(value))
        if found is None or found not in self.replaced:
            return value
        if found not in self._copies:
            self._copies[found] = self._make(found)
            self._unfilled.append(found)
        return self._copies[found]

    def _make(self, found: Capture) -> Any:
        value, kind = found.value, type(found.value)
        if isinstance(value, Decorated):
            return self._copy(value.__wrapped__)
        if kind is functools.partial:
            keywords = {name: self._copy(each) for name, each in value.keywords.items()}
            return kind(self._copy(value.func), *self._copy(value.args), **keywords)
        if kind in kinds.WRAPPERS:
            return kind(*(self._copy(getattr(value, name)) for name in kinds.WRAPPERS[kind]))
        if kind is types.FunctionType:
            cells = value.__closure__ and tuple(map(self._copy, value.__closure__))
            twin = kind(value.__code__, self._copy(value.__globals__), value.__name__, None, cells)
            twin.__dict__ = self._copy(vars(value))
            return twin
        if isinstance(value, type):
            layout = {name: vars(value)[name] for name in ("__slots__", "__module__") if name in vars(value)}
            return kind(value.__name__, tuple(map(self._copy, value.__bases__)), layout)
        if isinstance(value, tuple):
            return tuple.__new__(self._copy(kind), map(self._copy, value))
        if isinstance(value, types.ModuleType):
            return types.ModuleType(value.__name__)
        if kind is types.MappingProxyType:
            return {}
        if kind is types.CellType:
            return kind()
        native = next(filter(kinds.is_native, kind.__mro__))
        return native.__new__(self._copy(kind))  # type: ignore[call-overload]

    def _fill(self, found: Capture) -> None:
        value, copy = found.value, self._copies[found]
        if isinstance(value, Decorated) or type(value) in kinds.WRAPPERS:
            return
        if isinstance(value, type):
            for name in vars(value).keys() - vars(copy).keys():
                setattr(copy, name, self._copy(vars(value)[name]))
            return
        if isinstance(value, types.ModuleType):
            vars(copy).update({name: self._copy(each) for name, each in list(vars(value).items())})
        elif isinstance(value, dict | types.MappingProxyType):
            store = collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict
            for key, item in list(value.items()):
                store.__setitem__(copy, self._copy(key), self._copy(item) if key in found.items else item)
        elif isinstance(value, list):
            list.extend(copy, map(self._copy, value))
        for name, part in found.attributes.items():
            if name == "__dict__":
                vars(copy).update({key: self._copy(each) for key, each in list(part.items())})
            elif name != "__class__" and part is not MISSING:
                object.__setattr__(copy, name, self._copy(part))


def _can_copy(value: Any) -> bool:
    """Nobody's own code may run for a copy, as it is made or as it dies."""
    kind = type(value)
    if issubclass(kind, type):
        has_hook = any("__init_subclass__" in vars(base) for base in value.__mro__[:-1])
        return kind in (type, abc.ABCMeta) and not has_hook
    uncopied = (int, float, str, bytes, set, frozenset, collections.deque, collections.defaultdict)
    return not issubclass(kind, (*uncopied, np.ndarray, types.BuiltinFunctionType)) and not hasattr(
        kind, "__del__"
    )
