"""All that rewritten code calls. With no trace running, each acts as the syntax that it replaced."""

from __future__ import annotations

import collections
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlang.graph.value import GraphValue
from tensorlang.tracing.array import TracedArray
from tensorlang.tracing.control import heaps, routines
from tensorlang.tracing.control.attempts import running_trace
from tensorlang.tracing.control.impostors import Character, Impostor
from tensorlang.tracing.control.iterables import (
    Steps,
    as_steps,
    combined,
    is_uniform,
    looked_up,
    traced_range,
)
from tensorlang.tracing.control.lists import TracedList, on_arrays
from tensorlang.tracing.control.numbers import ON_SCALARS, extreme, length
from tensorlang.tracing.control.statements import both as both
from tensorlang.tracing.control.statements import branch as branch
from tensorlang.tracing.control.statements import chosen as chosen
from tensorlang.tracing.control.statements import either as either
from tensorlang.tracing.control.statements import for_loop as for_loop
from tensorlang.tracing.control.statements import negated as negated
from tensorlang.tracing.control.statements import truth as truth
from tensorlang.tracing.control.statements import while_loop as while_loop
from tensorlang.tracing.control.values import is_number, merged
from tensorlang.tracing.known import as_parameter, is_known
from tensorlang.tracing.numpy_steps import is_in_a_try
from tensorlang.tracing.pytree import parts
from tensorlang.tracing.refusals import refusal
from tensorlang.tracing.rewrite.source import is_rewritten, rewritten
from tensorlang.tracing.stand_ins import stand_in
from tensorlang.tracing.state import kinds
from tensorlang.tracing.state.read_set import Decorated
from tensorlang.tracing.trace import Trace

_UNDONE = (list, dict, set, collections.deque)  # a Snapshot has their contents
_FOLDS = (sum, min, max, any, all)


def with_control_flow(trace: Trace, function: Any) -> Any:
    """The same callable, rewritten if it is the user's."""
    kind = type(function)
    if kind is types.FunctionType:
        module = kinds.module_of(function)
        is_users = module in (heaps.__name__, routines.__name__) or (
            not kinds.is_pure_module(module) and trace.is_users(function.__globals__)
        )
        return rewritten(function, sys.modules[__name__]) if is_users else function
    if kind is types.MethodType:
        inner = with_control_flow(trace, function.__func__)
        return function if inner is function.__func__ else types.MethodType(inner, function.__self__)
    if kind is functools.partial:
        return functools.partial(with_control_flow(trace, function.func), *function.args, **function.keywords)
    if issubclass(kind, Decorated):
        return with_control_flow(trace, function.__wrapped__)
    method = inspect.getattr_static(kind, "__call__", None)
    if type(method) is types.FunctionType and (inner := with_control_flow(trace, method)) is not method:
        return types.MethodType(inner, function)
    return function


def call(function: Any) -> Any:
    """What to call in its place."""
    if not (trace := running_trace()):
        return function
    if type(function) in (type, types.BuiltinFunctionType):
        if function is range or (function.__name__ == "prange" and function.__module__.startswith("numba")):
            return functools.partial(traced_range, trace)
        if function in heaps.ON_HEAPS or function in (list, ord, type):
            return functools.partial(_on_impostor, trace, function)
        if function is len or function in ON_SCALARS or function in _FOLDS:
            return functools.partial(_builtin, trace, function)
    if (found := stand_in(function)) is function:
        found = with_control_flow(trace, function)
    elif trace.scope.parent and kinds.is_array_function(function) and function in routines.ROUTINES:
        return on_arrays(functools.partial(_routine, trace, function), function.__name__)
    elif kinds.is_array_function(function):
        return on_arrays(found, function.__name__)
    if trace.scope.parent and not _can_be_undone(found if found is function else None):
        name = getattr(function, "__name__", type(function).__name__)
        is_draw = "random" in f"{getattr(function, '__module__', '')}{type(getattr(function, '__self__', 0))}"
        advice = " Draw an array of numbers before the loop, or pass one." * is_draw
        raise refusal(
            f"{name} may have an effect, which a loop or a branch on data would have only once.{advice}"
        )
    return found


def _can_be_undone(function: Any) -> bool:
    """A function of Python's is judged by what it calls."""
    owner = getattr(function, "__self__", None)
    if type(function) is types.BuiltinFunctionType and not isinstance(owner, types.ModuleType | type | None):
        is_written = type(owner) is np.ndarray and function.__name__ in ("fill", "sort", "put", "partition")
        return not is_written and (
            kinds.is_atom(owner) or isinstance(owner, (*_UNDONE, tuple, np.ndarray, np.dtype, np.ufunc))
        )
    inner = getattr(function, "__func__", function)
    if type(inner) is types.FunctionType:
        module = kinds.module_of(inner)
        is_library = module.partition(".")[0] in sys.stdlib_module_names
        return (
            is_rewritten(inner.__code__)
            or kinds.is_pure(inner)
            or not (is_library or module.startswith("numpy"))
        )
    is_class = isinstance(function, type) and (
        kinds.is_transparent(function) or issubclass(function, BaseException)
    )
    return (
        function is None
        or is_class
        or type(function) is functools.partial
        or (kinds.is_pure(function) and function is not next)
    )


def _on_impostor(trace: Trace, function: Any, /, *given: Any, **named: Any) -> Any:
    first: Any = given[0] if given else None
    if function is type and len(given) == 1 and issubclass(type(first), Impostor):
        return first.stands_for
    if function is ord and type(first) is Character:
        return first.code
    if function is not ord and type(first) is TracedList:
        return (
            first.copy() if function is list else with_control_flow(trace, heaps.ON_HEAPS[function])(*given)
        )
    return stand_in(function)(*given, **named)


def _routine(trace: Trace, function: Any, /, *given: Any, **named: Any) -> Any:
    routine, applies = routines.ROUTINES[function]
    try:
        inspect.signature(routine).bind(*given, **named)
    except TypeError:
        return stand_in(function)(*given, **named)
    is_data = any(trace.is_data(x) and not is_known(x) for x in given)
    is_compiled = is_data and applies(*given, **named) and not is_in_a_try(sys._getframe())
    return (with_control_flow(trace, routine) if is_compiled else stand_in(function))(*given, **named)


def _builtin(trace: Trace, function: Any, /, *given: Any, **named: Any) -> Any:
    result = NotImplemented
    if function is len:
        result = length(trace, *given) if len(given) == 1 and not named else result
    elif (
        function in _FOLDS
        and len(given) == 1
        and not named
        and isinstance(given[0], TracedArray | Steps | TracedList)
    ):
        return folded(function, given[0], lambda item: item, None, False)
    elif function in ON_SCALARS and any(trace.is_data(x) and not is_known(x) for x in parts([given, named])):
        try:
            inspect.signature(ON_SCALARS[function]).bind(trace, *given, **named)
        except TypeError:
            return function(*given, **named)
        result = ON_SCALARS[function](trace, *given, **named)
    elif function in (any, all) and len(given) == 1 and type(given[0]) in (list, tuple):
        return folded(function, given[0], lambda item: item, None, False)
    return function(*given, **named) if result is NotImplemented else result


def iterating(function: Any) -> Any:
    """As `call`, where the result is iterated at once."""

    def steps(*given: Any, **named: Any) -> Any:
        trace = running_trace()
        found = combined(trace, function, given, named) if trace else None
        return call(function)(*given, **named) if found is None else found

    return steps if isinstance(function, type) else call(function)


def folded(
    function: Any, iterable: Any, term: Callable[[Any], Any], test: Callable[[Any], Any] | None, is_list: bool
) -> Any:
    """`function(term(x) for x in iterable if test(x))`, as a loop if that function is Python's own."""
    trace = running_trace()
    if trace is None or not any(function is each for each in _FOLDS):
        terms = (term(item) for item in iterable if test is None or test(item))
        return call(function)(list(terms) if is_list else terms)
    total: Any = 0 if function is sum else function is all
    is_empty: Any = True
    stop: Any = False
    if function in (min, max):
        del total

    def add(item: Any) -> None:
        nonlocal total, is_empty, stop
        new = term(item)
        if function is sum:
            total = total + new
        elif function in (min, max):
            total, is_empty = (
                chosen(is_empty, lambda: new, lambda: _extreme(trace, function, total, new)),
                False,
            )
        else:
            total = truth(new)
            stop = total if function is any else negated(total)

    def body(item: Any) -> None:
        nonlocal total, stop  # the loop looks for them here
        branch(True if test is None else test(item), lambda: add(item), lambda: None, (), ())

    steps = as_steps(trace, iterable)
    if function in (min, max) and steps is not None and test is None:
        trace.require(
            trace.number(steps.count) > 0, f"{function.__name__} of an empty sequence has no value."
        )
        add(steps.item(0))
        iterable = steps.after_the_first()
    for_loop(iterable, body, "term", ("total",), (), "stop" if function in (any, all) else None)
    if function in (min, max) and is_empty is not False:
        if is_empty is True:
            return function(())
        trace.require(negated(is_empty), f"{function.__name__} of an empty sequence has no value.")
    return total


def _extreme(trace: Trace, function: Any, first: Any, other: Any) -> Any:
    is_traced = is_number(first) and is_number(other) and (trace.is_data(first) or trace.is_data(other))
    return extreme(function is max, trace, first, other) if is_traced else function(first, other)


def chained(left: Any, *links: tuple[Callable[[Any, Any], Any], Callable[[], Any]]) -> Any:
    """`a < b < c`."""
    (compare, operand), *rest = links
    holds = compare(left, right := operand())
    return both(holds, lambda: chained(right, *rest)) if rest else holds


def contains(item: Any, container: Any) -> Any:
    trace = running_trace()
    if type(item) is Character and type(container) in (str, tuple, list, set, frozenset):
        return truth(functools.reduce(operator.or_, (item == each for each in container), False))
    if type(container) is TracedList and is_number(item):
        container = container.as_array()
    if trace and isinstance(container, TracedArray):
        return truth(np.any(container == item))
    if (
        trace
        and type(container) in (tuple, list, set, frozenset)
        and isinstance(item, GraphValue)
        and not item.ndim
    ):
        return truth(functools.reduce(operator.or_, (truth(item == each) for each in container), False))
    return item in container


def raised(error: Any) -> Any:
    error = error() if isinstance(error, type) and issubclass(error, BaseException) else error
    if trace := running_trace():
        trace.raised = error
    return error


def returned(value: Any) -> Any:
    """From now on it matters which other arrays those of a function's result may be."""
    if trace := running_trace():
        merged(
            [value],
            lambda x, _: trace.sharing.dormant.discard(getattr(x[0], "ref", None)),
            "",
            lambda _: False,
        )
    return value


def table(value: Any) -> Any:
    """What is about to be subscripted."""
    trace = running_trace() if type(value) in (np.ndarray, list, tuple, str, bytes) else None
    return _Table(trace, value) if trace else value


class _Table:
    """An array or a list that is not traced, under a subscript that may be."""

    def __init__(self, trace: Trace, value: Any) -> None:
        self._trace, self._value = trace, value

    def __getitem__(self, key: Any) -> Any:
        key, value = as_parameter(key), self._value
        if self._holds_data(key) and (
            type(value) is np.ndarray
            or (isinstance(key, GraphValue) and (type(value) in (str, bytes) or is_uniform(value)))
        ):
            return looked_up(self._trace, value, key)
        return value[key]

    def _holds_data(self, key: Any) -> bool:
        entries: Sequence[Any] = key if type(key) is tuple else [key]
        ends = (
            x
            for each in entries
            for x in ((each.start, each.stop, each.step) if type(each) is slice else [each])
        )
        return any(self._trace.is_data(each) and not is_known(each) for each in ends)

    def __setitem__(self, key: Any, item: Any) -> None:
        if type(self._value) is np.ndarray and self._trace.scope.parent:
            raise refusal(
                "a write into an array from outside the function, in a loop or a branch. "
                "Pass it as an argument."
            )
        self._value[key] = item

    def __delitem__(self, key: Any) -> None:
        del self._value[key]
