"""Traces in the compile cache, so that a new process need not run the function to find its code.

The function and the types of its arguments lead to a few routes through its state. The digest of a survey
along one leads to the Runner, if a trace has read the same. Anything else is a miss.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import os
import pickle
import sys
import types
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlang.ir.types import DType
from tensorlang.lang.quantized import QuantizedArray
from tensorlang.lang.tensor import Constant
from tensorlang.runtime import cache
from tensorlang.runtime.host import host_target
from tensorlang.tracing.epilogue import error_of
from tensorlang.tracing.state import kinds, portable
from tensorlang.tracing.state.guard import Guard
from tensorlang.tracing.state.portable import NotPortable
from tensorlang.tracing.state.read_set import Capture
from tensorlang.tracing.state.survey import Route, Survey

if TYPE_CHECKING:  # a trace from the cache needs none of these
    from tensorlang.tracing.executable import Executable
    from tensorlang.tracing.objects import OpenedCall

_MOST_ROUTES = 4  # for one function and its arguments
_MOST_ARRAY_BYTES = 256 << 10  # in one entry


class StoredCall:
    """The place of one call in the cache."""

    def __init__(self, function: Any, key: Hashable, options: tuple[bool, ...]) -> None:
        self._anchors: list[Any] = [function]
        try:
            self._key = _key(function, (options, self._without_classes(key)))
        except NotPortable:
            self._key = ""

    def _without_classes(self, key: Any) -> Any:
        """The user's own are state."""
        if type(key) is tuple:
            return tuple(map(self._without_classes, key))
        if not isinstance(key, type) or kinds.is_pure(key):
            return key
        self._anchors.append(key)
        return ...

    def _routes(self) -> tuple[Any, ...]:
        return _recall(self._key) or ()

    def keep(self, executable: Executable) -> None:
        if not self._key or not (loader := executable.loader()):
            return
        with contextlib.suppress(NotPortable, pickle.PicklingError, RecursionError):
            survey = Survey.of(self._anchors, executable.reads, executable.lifted)
            file = io.BytesIO()
            _Pickler(file, survey).dump((executable.runner, executable.passed, loader))
            used = frozenset(executable.reads.attribute_names or ())
            cache.keep(f"{self._key} {survey.digest}", host_target(), (used, file.getvalue()))
            if survey.route not in (routes := self._routes()):
                cache.keep(self._key, host_target(), (survey.route, *routes[: _MOST_ROUTES - 1]))

    def guarded(self, snapshots: dict[str, bytes], opened: OpenedCall | None) -> Callable[..., Any] | None:
        """What `Executable.guarded` gave, unless the state differs."""
        for survey in self._surveys():
            used, entry = _recall(f"{self._key} {survey.digest}") or ((), b"")
            if entry and (not opened or opened.suits(used, survey.captures)):
                runner, passed, (load, *stored) = _Unpickler(io.BytesIO(entry), survey).load()
                run = runner.around(load(*stored), survey.captures)
                guard = Guard(survey, set(survey.passed), snapshots)
                return guard.around(run, passed, runner.results.takes_arguments)
        return None

    def _surveys(self) -> Iterator[Survey]:
        for route in self._routes():
            with contextlib.suppress(NotPortable, RecursionError):
                yield Survey(self._anchors, Route(*route))


def keep_attributes(function: Any, names: Collection[str]) -> None:
    """Those that it uses of the objects among its arguments."""
    with contextlib.suppress(NotPortable):
        cache.keep(_key(function, "attributes"), host_target(), frozenset(names))


def recall_attributes(function: Any) -> set[str]:
    with contextlib.suppress(NotPortable):
        return set(_recall(_key(function, "attributes")) or ())
    return set()


def _key(function: Any, rest: object) -> str:
    """The code is here only to keep functions apart, since a survey covers it too."""
    if not cache.is_on():
        raise NotPortable
    code = getattr(inspect.unwrap(function), "__code__", None)
    versions = sys.version, np.__version__, os.environ.get("PYTHONHASHSEED")
    return f"trace {portable.of_value((versions, code, rest))}"


def _recall(key: str) -> Any:
    return cache.recall(key, host_target()) if key else None


def _shared(survey: Survey) -> list[Any]:
    """What an entry refers to by its place in the state."""
    values = [found.value for found in survey.order]
    return [*values, *(portable.constant_data(x) for x in values if type(x) is Constant)]


class _Pickler(pickle.Pickler):
    """It names no class or function of the user's, since that name could come to mean another."""

    def __init__(self, file: io.BytesIO, survey: Survey) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._places = {id(value): n for n, value in enumerate(_shared(survey))}
        self._room = _MOST_ARRAY_BYTES

    def persistent_id(self, value: Any) -> tuple[bool, int] | None:
        if type(value) is Capture:
            return True, self._places[id(value.value)]
        is_plain = kinds.is_atom(value) or type(value) in kinds.CONTAINERS or kinds.is_pure(value)
        return None if is_plain or id(value) not in self._places else (False, self._places[id(value)])

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            self._room -= value.nbytes
        if isinstance(value, type | types.FunctionType):
            is_known = kinds.is_pure(value) or kinds.is_pure_module(kinds.module_of(value))
        elif not kinds.is_pure(kind) and issubclass(kind, tuple):
            return _tuple_of, (kind, tuple(value))
        elif not kinds.is_native(kind) and issubclass(kind, Exception):
            return error_of, (kind, value.args, vars(value))
        elif issubclass(kind, Exception):  # Dask registers reducers of its own for these
            return value.__reduce__()
        elif kind.__module__.startswith("tensorlang."):
            is_known = kind.__module__.startswith("tensorlang.tracing")
            is_known |= kind in (DType, QuantizedArray) or kind.__name__ == "Graph"
        else:
            is_known = kinds.is_pure(kind)
        if not is_known or self._room < 0:
            raise NotPortable
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, survey: Survey) -> None:
        super().__init__(file)
        self._captures, self._values = survey.order, _shared(survey)

    def persistent_load(self, place: tuple[bool, int]) -> Any:
        is_capture, n = place
        return (self._captures if is_capture else self._values)[n]


def _tuple_of(kind: type, items: tuple[Any, ...]) -> Any:
    return tuple.__new__(kind, items)
