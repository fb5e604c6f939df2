"""Where each call of NumPy on a traced value goes: to operators, through NumPy's own Python, or to a step."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlang.graph.value import GraphValue
from tensorlang.lang.expression import array_tracer
from tensorlang.lang.traced import defining
from tensorlang.tracing import more_functions, resolution
from tensorlang.tracing.creation import CREATORS
from tensorlang.tracing.functions import FUNCTIONS, trace_of
from tensorlang.tracing.known import as_parameter
from tensorlang.tracing.numpy_source import TRACED_AS_WRITTEN, as_written
from tensorlang.tracing.numpy_steps import or_in_numpy
from tensorlang.tracing.operands import adopted, as_traced, holds_array_tracer
from tensorlang.tracing.pytree import parts
from tensorlang.tracing.refusals import unsupported
from tensorlang.tracing.state import kinds

_ARRAY_PARAMETERS = {"a", "A", "b", "m", "v", "x", "y", "array", "ary", "condition", "indices", "val"}
_STATIC_PARAMETERS = {
    *("axis", "axes", "axis1", "axis2", "source", "destination", "shape", "shift", "reps", "repeats"),
    *("indices_or_sections", "pad_width", "constant_values", "ddof", "decimals", "ord", "n", "k", "initial"),
}


def stand_in(function: Any) -> Any:
    """What to call in its place. Only those that a tracer cannot answer for have one."""
    if function is type:
        return _python_type
    if function is np.isscalar or function is np.iterable:  # a tracer answers for itself
        return function
    kind = type(function)
    is_of_ufunc = kind is types.BuiltinMethodType and isinstance(function.__self__, np.ufunc)
    has_one = (
        kind is np.ufunc
        or is_of_ufunc
        or (function in CREATORS if kind is type else kinds.is_array_function(function))
    )
    return functools.partial(call_on_anything, function) if has_one else function


def _python_type(*given: Any, **named: Any) -> Any:
    is_tracer = len(given) == 1 and issubclass(type(given[0]), GraphValue)
    return getattr(given[0], "python_type", type(given[0])) if is_tracer else type(*given, **named)


def call_on_anything(function: Any, /, *given: Any, **named: Any) -> Any:
    trace = array_tracer.get()
    if trace is None or defining.get():
        return function(*given, **named)
    named = {key: value for key, value in named.items() if key != "device" or value not in ("cpu", None)}
    if (creator := CREATORS.get(function)) and _bound(creator, (trace, *given), named):
        result = creator(trace, *given, **named)
        if result is not NotImplemented:
            return result
    if not holds_array_tracer([given, named]):
        return adopted(trace, function(*given, **named), parts([given, named]))
    if isinstance(getattr(function, "__self__", function), np.ufunc) and function.__name__ != "at":
        return function(*(_stacked_if_listed(trace, each) for each in given), **named)
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return function(*given, **named)
    return call(function, given, named)


def call(function: Callable[..., Any], given: Sequence[Any], named: dict[str, Any]) -> Any:
    """Some of the arguments are traced."""
    named = {key: value for key, value in named.items() if key != "out" or value is not None}
    if function in (np.var, np.std) and "correction" in named:
        named["ddof"] = named.pop("correction")
    return or_in_numpy(functools.partial(_compiled, function, given, named), function, given, named)


def _compiled(function: Callable[..., Any], given: Sequence[Any], named: dict[str, Any]) -> Any:
    if function in TRACED_AS_WRITTEN:
        try:
            return as_written(function, stand_in)(*given, **named)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise unsupported(f"this call of np.{function.__name__}") from error
    if function not in FUNCTIONS or not (bound := _bound(FUNCTIONS[function], given, named)):
        raise unsupported(f"this call of {function.__name__}")
    for parameter, value in bound.arguments.items():
        if parameter in _ARRAY_PARAMETERS:
            bound.arguments[parameter] = _stacked_if_listed(trace_of([given, named]), value)
        elif parameter in _STATIC_PARAMETERS:
            bound.arguments[parameter] = as_parameter(value)
    first = next(iter(bound.arguments))
    if isinstance(bound.arguments[first], np.ndarray) and function not in (np.copyto, np.fill_diagonal):
        bound.arguments[first] = as_traced(trace_of([given, named]), bound.arguments[first])
    return FUNCTIONS[function](*bound.args, **bound.kwargs)


def call_ufunc(
    trace: Any, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]
) -> Any:
    def compiled() -> Any:
        if method == "at":
            return more_functions.update_at(ufunc, *inputs)
        return resolution.apply_ufunc(trace, ufunc, method, inputs, dict(options))

    named = {
        key: value for key, value in options.items() if key != "out" or any(x is not None for x in value)
    }
    return or_in_numpy(compiled, ufunc if method == "__call__" else getattr(ufunc, method), inputs, named)


def _stacked_if_listed(trace: Any, x: Any) -> Any:
    return as_traced(trace, x) if isinstance(x, list | tuple) and holds_array_tracer(x) else x


def _bound(function: Any, given: Sequence[Any], named: dict[str, Any]) -> inspect.BoundArguments | None:
    try:
        return _signature(function).bind(*given, **named)
    except TypeError:
        return None


_signature = functools.cache(inspect.signature)
