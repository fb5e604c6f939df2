"""What a jitted function calls in place of NumPy's functions, so that the arrays they make are traced."""

from __future__ import annotations

import functools
import inspect
import os
import sysconfig
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import numpy as np

from tensorlang.graph.value import GraphValue
from tensorlang.lang.expression import array_tracer
from tensorlang.lang.traced import defining
from tensorlang.tracing import functions
from tensorlang.tracing.creation import CREATORS
from tensorlang.tracing.operands import adopted, holds_array_tracer
from tensorlang.tracing.pytree import parts
from tensorlang.tracing.state import kinds

_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_GRIDS = (np.mgrid, np.ogrid)


def stand_in(function: Any) -> Any:
    """What to call in its place. Only those that a tracer cannot answer for have one."""
    if function is type:
        return _python_type
    if function is np.isscalar or function is np.iterable:  # a tracer answers for itself
        return function
    kind = type(function)
    if kind is np.ufunc or (issubclass(kind, type) and function in CREATORS):
        return functools.partial(_call, function)
    is_function = inspect.isfunction(function) or inspect.isbuiltin(function) or kind is type(np.sum)
    if is_function and kinds.is_array_library(getattr(function, "__module__", None)):
        return functools.partial(_call, function)
    return function


def for_frames_of(function: Any) -> Callable[[Any, FrameType, bool], Any]:
    """A library that the function calls keeps NumPy's arrays, since it may hand them to C."""
    package = str(getattr(inspect.unwrap(getattr(function, "func", function)), "__module__", ""))

    def replacement(value: Any, frame: FrameType, is_called: bool) -> Any:
        if value is not type and not is_users(frame.f_globals, package):
            return value
        if any(value is grid for grid in _GRIDS):
            return _Subscripted(value)
        return stand_in(value) if is_called else value

    return replacement


def is_users(namespace: Mapping[str, Any], jitted_module: str) -> bool:
    is_installed = str(namespace.get("__file__")).startswith(_INSTALLED)
    return not is_installed or str(namespace.get("__name__")).split(".")[0] == jitted_module.split(".")[0]


def _python_type(*given: Any, **named: Any) -> Any:
    is_tracer = len(given) == 1 and issubclass(type(given[0]), GraphValue)
    return getattr(given[0], "python_type", type(given[0])) if is_tracer else type(*given, **named)


class _Subscripted:
    def __init__(self, maker: Any) -> None:
        self._maker = maker

    def __getitem__(self, key: Any) -> Any:
        return _call(self._maker.__getitem__, key)


def _call(function: Any, /, *given: Any, **named: Any) -> Any:
    trace = array_tracer.get()
    if trace is None or defining.get():
        return function(*given, **named)
    if (creator := CREATORS.get(function)) and _takes(creator, trace, *given, **named):
        result = creator(trace, *given, **named)
        if result is not NotImplemented:
            return result
    if not holds_array_tracer([given, named]):
        return adopted(trace, function(*given, **named), parts([given, named]))
    if type(function) is np.ufunc:
        return function(*(functions.stacked_if_listed(trace, each) for each in given), **named)
    return functions.call(function, given, named)


def _takes(function: Callable[..., Any], /, *given: Any, **named: Any) -> bool:
    try:
        inspect.signature(function).bind(*given, **named)
    except TypeError:
        return False
    return True
