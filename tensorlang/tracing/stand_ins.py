"""Which code gets stand-ins for NumPy's functions, so that the arrays they make are traced."""

from __future__ import annotations

import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import numpy as np

from tensorlang.tracing.calls import call_on_anything
from tensorlang.tracing.calls import stand_in as stand_in
from tensorlang.tracing.functions import trace_of
from tensorlang.tracing.known import as_parameter
from tensorlang.tracing.operands import as_operand, converted, holds_array_tracer, sample
from tensorlang.tracing.state import kinds

_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_SUBSCRIPTED = (np.mgrid, np.ogrid, np.r_, np.c_)


def for_frames_of(function: Any) -> Callable[[Any, FrameType, bool], Any]:
    """A library that the function calls keeps NumPy's arrays, since it may hand them to C."""
    package = module_of(function)

    def replacement(value: Any, frame: FrameType, is_called: bool) -> Any:
        if value is not type and not is_users(frame.f_globals, package):
            return value
        if any(value is each for each in _SUBSCRIPTED):
            return _Subscripted(value)
        return stand_in(value) if is_called else value

    return replacement


def module_of(function: Any) -> str:
    while hasattr(function := inspect.unwrap(function), "func"):
        function = function.func
    return str(getattr(function, "__module__", ""))


def is_users(namespace: Mapping[str, Any], jitted_module: str) -> bool:
    is_installed = str(namespace.get("__file__")).startswith(_INSTALLED)
    return not is_installed or str(namespace.get("__name__")).split(".")[0] == jitted_module.split(".")[0]


def is_users_class(kind: type, jitted_module: str) -> bool:
    module = sys.modules.get(kind.__module__)
    is_made_at_run_time = kind.__module__ in ("builtins", "types", "abc")  # by `exec` or `make_dataclass`
    is_theirs = not kinds.is_pure_module(kind.__module__) and is_users(vars(module or sys), jitted_module)
    return is_made_at_run_time or is_theirs


class _Subscripted:
    def __init__(self, maker: Any) -> None:
        self._maker = maker

    def __getitem__(self, key: Any) -> Any:
        key = as_parameter(key)
        items = key if isinstance(key, tuple) else (key,)
        if not holds_array_tracer(items) or any(isinstance(each, str | slice) for each in items):
            return call_on_anything(lambda: self._maker[key])
        if self._maker is np.c_:
            return call_on_anything(np.column_stack, items)
        trace = trace_of(items)
        dtype = np.result_type(*(sample(as_operand(trace, each)) for each in items))
        return np.concatenate([np.atleast_1d(converted(trace, each, dtype)) for each in items])
