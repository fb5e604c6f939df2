"""A read set, found again in another process without running the function.

A route lists which parts of which objects a run has read, and holds none of their values. A survey follows
it, captures what it meets, and digests that. A run depends on its read set alone, so one with the same digest
would give the same trace. Whatever leaves a doubt of that has no route.
"""

from __future__ import annotations

import builtins
import collections
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from tensorlang.tracing.rewrite.source import is_rewritten
from tensorlang.tracing.state import kinds, portable
from tensorlang.tracing.state.portable import NotPortable
from tensorlang.tracing.state.read_set import (
    MISSING,
    Capture,
    Decorated,
    ReadSet,
    attribute,
    is_table,
    slots_of,
)

_MOST_OBJECTS = 1 << 12
_NATIVE_ATTRIBUTES = {"__bases__", "__class__", "__code__", "__defaults__", "__dict__", "__kwdefaults__"}
# What a native attribute tells is in no namespace. Within a process, the object's identity vouches for it.
_UNCAPTURED = {
    name
    for kind in (types.FunctionType, type, collections.defaultdict, collections.deque)
    for name, member in vars(kind).items()
    if inspect.isdatadescriptor(member)
} - {"__name__", "__qualname__"} | {"__subclasses__", "mro", "flags", "ctypes"}


class Stop(NamedTuple):
    """The parts that were read of one object."""

    kind: str
    attributes: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    links: tuple[int, ...] = ()
    has_members: bool = False
    has_size: bool = False
    is_passed: bool = False  # to the kernels, so its value does not matter


class Route(NamedTuple):
    modules: tuple[str, ...]  # that the function imports
    builtins: tuple[str, ...]
    stops: tuple[Stop, ...]


class Survey:
    """`anchors` are the function, and the user's classes among its arguments."""

    def __init__(
        self, anchors: Sequence[Any], route: Route, choose: Callable[[Any], Stop] | None = None
    ) -> None:
        """With `choose`, that gives the stops in place of the route."""
        self.captures: dict[int, Capture] = {}
        self.order: list[Capture] = []
        self.passed: list[Capture] = []
        self._places: dict[int, int] = {}
        self._hash = hashlib.sha256()
        roots = [*anchors, *(sys.modules.get(name) for name in route.modules)]
        self._say(*map(self._meet, roots))
        self.roots = [self.captures[id(each)] for each in roots if id(each) in self.captures]
        self._say(route[:2], *(portable.of_value(vars(builtins).get(name)) for name in route.builtins))
        stops, planned = list[Stop](), iter(route.stops)
        for found in self.order:
            stop = choose(found.value) if choose else Stop(*next(planned, ("",)))
            if stop.kind != type(found.value).__name__ or len(stops) > _MOST_OBJECTS:
                raise NotPortable
            stops.append(stop)
            self._visit(found, stop)
        self.route, self.digest = route._replace(stops=tuple(stops)), self._hash.hexdigest()

    @staticmethod
    def of(anchors: Sequence[Any], reads: ReadSet, passed: Collection[Capture]) -> Survey:
        """The one that covers all of a read set."""
        names = reads.attribute_names
        if names is None or reads.asks_identity or not names.isdisjoint(_UNCAPTURED):
            raise NotPortable
        modules = sorted(x.value.__name__ for x in reads.roots if isinstance(x.value, types.ModuleType))
        route = Route(tuple(modules), tuple(sorted(reads.builtins)), ())
        survey = Survey(anchors, route, functools.partial(_stop_at, reads, passed))
        if not all(id(x.value) in survey.captures for x in (*reads.roots, *passed)):
            raise NotPortable
        _check_all_code_is_captured(reads, survey)
        return survey

    def _say(self, *words: object) -> None:
        self._hash.update(ascii(words).encode())

    def _meet(self, value: Any) -> object:
        """Objects are numbered, so the digest tells which parts are one object."""
        if value is MISSING:
            return None
        if kinds.is_atom(value) and not kinds.is_float(value):
            return portable.of_value(value)
        if id(value) not in self.captures:
            self._places[id(value)] = len(self.order)
            self.order.append(Capture(value, f"object {len(self.order)}"))
            self.captures[id(value)] = self.order[-1]
        return self._places[id(value)]

    def _visit(self, found: Capture, stop: Stop) -> None:
        value, kind = found.value, type(found.value)
        self.passed += [found] * stop.is_passed
        if kind in kinds.ARRAYS and getattr(value.dtype, "kind", None) not in ("O", "T"):
            found.checksum = 0  # it marks an array; a guard compares the elements themselves
            self._say(stop, portable.of_array(value, not stop.is_passed))
        else:
            is_data = stop.is_passed and kinds.is_float(value)
            self._say(stop, portable.of_value(kind) if is_data else portable.of_object(value))
        if (stop.has_members or stop.has_size or stop.keys) and not issubclass(kind, kinds.CONTAINERS):
            raise NotPortable
        if not set(stop.attributes) <= {*_NATIVE_ATTRIBUTES, "base", "cell_contents", *slots_of(kind)}:
            raise NotPortable  # what was a slot may now be a property
        found.attributes = {name: _attribute(value, name) for name in stop.attributes}
        found.members = tuple(value) if stop.has_members else None
        keys = found.members or () if stop.has_members and hasattr(kind, "keys") else stop.keys
        found.items = {key: value.get(key, MISSING) for key in keys}
        if stop.has_size:
            found.size = len(value)
            self._say(portable.of_value(tuple(value)))
        links = _links(value, found.attributes) if stop.links else []
        found.links = [links[n] for n in stop.links if n < len(links)]
        self._say(len(found.members or ()), portable.of_value(found.members) if is_table(found) else "")
        self._say(*map(self._meet, found.parts))


def _attribute(owner: Any, name: str) -> Any:
    return owner.__bases__ if name == "__bases__" else attribute(owner, name)


def _links(value: Any, attributes: dict[str, Any]) -> list[Any]:
    """All that a read set may link an object to. Its namespace comes last."""
    kind = type(value)
    if issubclass(kind, Decorated):
        return [value.__wrapped__]
    if kind in kinds.WRAPPERS:
        return [getattr(value, part) for part in kinds.WRAPPERS[kind]]
    if kind is types.BuiltinFunctionType:
        return [value.__self__]
    if kind is types.FunctionType:
        return [value.__globals__, *(value.__closure__ or ()), vars(value)]
    if issubclass(kind, type):
        return [*value.__bases__, kind, vars(value)]
    return [vars(value) if issubclass(kind, types.ModuleType) else attributes.get("__dict__", {})]


def _stop_at(reads: ReadSet, passed: Collection[Capture], value: Any) -> Stop:
    kind = type(value)
    if (found := reads.captures.get(id(value))) is None:
        found = _counterpart(reads, value)
    is_wrapper = kind is functools.partial or issubclass(kind, Decorated)
    if is_wrapper and not vars(value).keys().isdisjoint(reads.attribute_names or ()):
        raise NotPortable
    keys = [] if found.members is not None else list(found.items)
    if any(type(key) is not str for key in keys):
        raise NotPortable
    links = _links(value, found.attributes) if found.links else []
    is_linked = set(map(id, found.links))
    return Stop(
        kind.__name__,
        tuple(sorted(found.attributes)),
        tuple(sorted(map(str, keys))),
        tuple(n for n, link in enumerate(links) if id(link) in is_linked or n == len(links) - 1),
        found.members is not None,
        found.size is not None,
        found in passed,
    )


def _counterpart(reads: ReadSet, value: Any) -> Capture:
    """A class gives a new view of its namespace each time, and an object with slots has none."""
    if type(value) is types.MappingProxyType:
        views = (x for x in reads.captures.values() if type(x.value) is types.MappingProxyType)
        same = [x for x in views if _contents(x.value) == _contents(value)]
        if len(same) == 1:
            return same[0]
    elif type(value) is tuple:  # of a class's bases
        return Capture(value, "", members=value)
    elif kinds.is_float(value) or (type(value) is dict and not value):
        return Capture(value, "")
    raise NotPortable


def _contents(namespace: Any) -> list[tuple[str, int]]:
    return [(name, id(member)) for name, member in namespace.items()]


def _check_all_code_is_captured(reads: ReadSet, survey: Survey) -> None:
    """Python may call a method that no line names, as after `__radd__ = helper`."""
    values = [found.value for found in survey.order]
    functions = [x for x in values if type(x) is types.FunctionType]
    own = {code for code in reads.running if not is_rewritten(code)}  # the rest are pieces of those
    if not own <= {code for x in functions for code in _with_inner(x.__code__)}:
        raise NotPortable
    for kind in (x for x in values if isinstance(x, type) and not kinds.is_pure(x)):
        namespace = survey.captures[id(survey.captures[id(kind)].links[-1])]
        for name, hook in portable.hooks(kind).items():
            code = getattr(getattr(hook, "__func__", hook), "__code__", None)
            if code in reads.running and name not in namespace.items:
                raise NotPortable


def _with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _with_inner(each)
