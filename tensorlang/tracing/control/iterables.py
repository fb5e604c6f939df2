"""What a `for` can run over without being unrolled: a number of steps, and the item of each."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.lang.expression import Expr
from tensorlang.tracing.array import Flat, TracedArray
from tensorlang.tracing.control.impostors import Character, codes_of
from tensorlang.tracing.control.lists import TracedList
from tensorlang.tracing.known import as_parameter
from tensorlang.tracing.operands import is_numeric
from tensorlang.tracing.refusals import refusal
from tensorlang.tracing.subscripts import integer
from tensorlang.tracing.trace import Trace

ENDLESS = 1 << 40
_LEAST_TABLE = 17  # numbers in a list; fewer are better compiled in


class Steps:
    """`item` takes an int, or a traced one. `check` is for the end of each step."""

    def __init__(
        self, count: Any, item: Callable[[Any], Any], check: Callable[[], object] = lambda: None
    ) -> None:
        self.count, self.item, self.check = count, item, check

    def __len__(self) -> int:
        if isinstance(self.count, GraphValue):
            raise refusal(
                "the length of this range depends on data, so only a `for` statement can run over it."
            )
        return max(self.count.__index__(), 0)

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(len(self)))

    def after_the_first(self) -> Steps:
        return Steps(minus(self.count, 1), lambda n: self.item(plus(n, 1)), self.check)

    def __reversed__(self) -> Steps:
        return Steps(self.count, lambda n: self.item(plus(self.count, minus(-1, n))), self.check)


def _on_counts(operator: Any, python: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Arithmetic that is known not to overflow or divide by zero, and so needs no check."""
    return lambda a, b: (
        operator(a, b) if isinstance(a, GraphValue) or isinstance(b, GraphValue) else python(a, b)
    )


plus, minus = _on_counts(ops.add, lambda a, b: a + b), _on_counts(ops.subtract, lambda a, b: a - b)
_times = _on_counts(ops.multiply, lambda a, b: a * b)
_over = _on_counts(ops.floor_divide, lambda a, b: a // b)
_modulo = _on_counts(ops.remainder, lambda a, b: a % b)


def _is(value: Any, number: int) -> bool:
    return type(value) is int and value == number


def _progression(start: Any, step: Any, count: Any) -> Steps:
    def item(n: Any) -> Any:
        distance = n if _is(step, 1) else _times(n, step)
        return distance if _is(start, 0) else plus(start, distance)

    return Steps(count, item)


def traced_range(trace: Trace, *given: Any) -> Any:
    given = as_parameter(given)
    if not any(isinstance(each, GraphValue | Expr) for each in given) or len(given) > 3:
        return range(*given)
    bounds = [
        trace.number(integer(trace, x, "a bound of range"), weak=True) if trace.is_data(x) else x
        for x in given
    ]
    bounds = [x if isinstance(x, GraphValue | Expr) else x.__index__() for x in bounds]
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    distance = stop if _is(start, 0) else minus(stop, start)
    if _is(step, 0):
        raise DefinitionError("the step of range cannot be 0.")
    if isinstance(step, int):
        count = (
            distance
            if step == 1
            else minus(0, distance)
            if step == -1
            else _over(plus(distance, step - (1 if step > 0 else -1)), step)
        )
    else:
        trace.require(trace.number(step) != 0, "the step of range cannot be 0.")
        count = minus(0, _over(minus(0, trace.number(distance)), step))
    return _progression(start, step, count)


def as_steps(trace: Trace, iterable: Any) -> Steps | None:
    kind = type(iterable)
    if kind is Steps:
        return iterable  # type: ignore[no-any-return]
    if kind is TracedList:
        return _unchanging(trace, iterable) if iterable.rows.types else Steps(0, iterable.item)
    if kind is range:
        ends = iterable.start, iterable.stop
        count = max(0, -((iterable.start - iterable.stop) // iterable.step))
        return _progression(iterable.start, iterable.step, count) if max(map(abs, ends)) < 1 << 63 else None
    if kind is Flat:
        return as_steps(trace, iterable.elements)
    if kind is TracedArray and iterable.ndim:
        trace.shows_sizes = True
        length = iterable.shape[0]
        return Steps(trace.number(length) if trace.is_data(length) else length, iterable.__getitem__)
    is_table = kind is np.ndarray and iterable.ndim > 0 and is_numeric(iterable.dtype)
    is_table |= kind in (str, bytes) and len(iterable) >= _LEAST_TABLE
    if is_table or (kind in (list, tuple) and len(iterable) >= _LEAST_TABLE and is_uniform(iterable)):
        return Steps(len(iterable), lambda n: looked_up(trace, iterable, n))
    return None


def _unchanging(trace: Trace, items: TracedList) -> Steps:
    count = items.rows.count

    def check() -> None:
        problem = f"{items.rows.name} changes its length while a loop runs over it. Write a while loop."
        trace.require(items.rows.count == count, problem)

    return Steps(count, items.item, check)


def is_uniform(numbers: Sequence[Any]) -> bool:
    kinds = set(map(type, numbers))
    return len(kinds) == 1 and (
        kinds <= {float, bool, complex} or (kinds == {int} and max(map(abs, numbers)) < 1 << 63)
    )


def looked_up(trace: Trace, table: Any, key: Any) -> Any:
    """In an array or a list of numbers that is not traced, with a subscript that may be."""
    if not isinstance(key, GraphValue) and type(table) is not np.ndarray:
        return table[key]
    array = codes_of(table) if type(table) in (str, bytes) else np.asarray(table)
    node = trace.tables.get(id(table))
    if (
        node is None
        or node.array.dtype != array.dtype
        or node.array.shape != array.shape
        or node.array.tobytes() != array.tobytes()
    ):
        node = trace.tables[id(table)] = trace.constant(array).node
    traced = trace.array(trace.value(node))
    traced.ref.read_only = "an array from outside the function, under a subscript that is data,"
    found = traced[key] if type(table) is np.ndarray else trace.number(traced[key], weak=True)
    return Character(found) if type(table) is str else found


def _least(a: Any, b: Any) -> Any:
    if isinstance(a, GraphValue) or isinstance(b, GraphValue):
        return b if _is(a, ENDLESS) else a if _is(b, ENDLESS) else ops.minimum(a, b)
    return b if _is(a, ENDLESS) else a if _is(b, ENDLESS) or a <= b else b


def _zip(parts: Sequence[Steps], strict: bool = False) -> Steps | None:
    counts = [part.count for part in parts]
    if strict and not all(type(n) is int and n == counts[0] for n in counts):
        return None
    return Steps(
        functools.reduce(_least, counts),
        lambda n: tuple(part.item(n) for part in parts),
        lambda: [part.check() for part in parts],
    )


def _enumerate(steps: Steps, start: Any = 0) -> Steps:
    return Steps(steps.count, lambda n: (n if _is(start, 0) else start + n, steps.item(n)), steps.check)


def _product(parts: Sequence[Steps], repeat: int = 1) -> Steps | None:
    parts = list(parts) * repeat
    if not all(type(part.count) is int for part in parts):
        return None
    counts = [max(part.count, 0) for part in parts]

    def item(n: Any) -> tuple[Any, ...]:
        strides = (math.prod(counts[axis + 1 :]) for axis in range(len(parts)))
        return tuple(
            x.item(_modulo(_over(n, stride), x.count)) for x, stride in zip(parts, strides, strict=True)
        )

    return Steps(math.prod(counts), item)


def combined(trace: Trace, function: Any, given: Sequence[Any], named: dict[str, Any]) -> Steps | None:
    """A call of one of Python's functions on iterables, if those have steps."""
    if function is itertools.count and not named:
        start, step = given[0] if given else 0, given[1] if given[1:] else 1
        return _progression(start, step, ENDLESS) if type(start) is type(step) is int else None
    if function is np.ndindex:
        sizes = given[0] if len(given) == 1 and isinstance(given[0], tuple) else given
        return _product([_progression(0, 1, size) for size in sizes])
    if function is np.ndenumerate and len(given) == 1 and isinstance(array := given[0], TracedArray):
        places = _product([_progression(0, 1, size) for size in array.shape])
        return None if places is None else Steps(places.count, lambda n: (at := places.item(n), array[at]))
    if not any(function is each for each in (zip, enumerate, reversed, itertools.product)) or not given:
        return None
    found = [as_steps(trace, each) for each in (given[:1] if function is enumerate else given)]
    if len(parts := [each for each in found if each is not None]) < len(found):
        return None
    if function is enumerate:
        return _enumerate(parts[0], *given[1:], **named)
    if function is reversed:
        return parts[0].__reversed__()
    return (_zip if function is zip else _product)(parts, **named)
