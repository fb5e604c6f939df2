"""`if`, `for` and `while`. On data they become nodes, and otherwise they are Python's own.

A loop stays a loop if one trace of its body does for every step. If not, its first steps run apart, since
those often differ: `best` starts as None. If that does not help either, it is unrolled.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorlang import ops
from tensorlang.errors import DefinitionError, TensorlangError
from tensorlang.graph.control import IN_ORDER
from tensorlang.graph.value import GraphValue
from tensorlang.tracing.control.attempts import running_trace, undone_on_error
from tensorlang.tracing.control.branches import branch_on_data
from tensorlang.tracing.control.iterables import ENDLESS, Steps, as_steps, minus, plus
from tensorlang.tracing.control.lists import (
    Lists,
    TracedList,
    check_held_arrays,
    replace_lists,
    with_wide_enough_lists,
)
from tensorlang.tracing.control.loops import LengthChanges, TracedLoop
from tensorlang.tracing.control.places import Place, variables_of
from tensorlang.tracing.control.ragged import Ragged
from tensorlang.tracing.known import is_known
from tensorlang.tracing.refusals import refusal, users_line
from tensorlang.tracing.state.read_set import MISSING
from tensorlang.tracing.trace import Trace

_MOST_PEELED = 2
_SHORT = 4  # steps of whole-array code, which fuses better when it is unrolled
_MOST_IN_PYTHON = 64  # steps of a loop that meets no data
_MOST_GROWN = 16  # unrolled steps, in which a list grows or an array changes its length
_MOST_UNROLLED = 8000  # nodes
_MOST_UNROLLED_STEPS = 256

Arm = Callable[[], object]
ListNames = Collection[tuple[str, bool]]


def truth(value: Any) -> Any:
    """A bool, or a traced one."""
    value = value.rows.count if type(value) is TracedList else value
    if type(value) is bool or not (trace := running_trace()) or not trace.is_data(value) or is_known(value):
        return bool(value)
    if isinstance(value, GraphValue) and value.ndim:
        if not (isinstance(value.size, int) and value.size == 1):
            raise DefinitionError(f"the truth of {value!r} is ambiguous. Use .any() or .all().")
        value = ops.reshape(value, ())
    value = trace.number(value)
    return trace.number(value if value.dtype.kind == "b" else value != 0, weak=True)


def negated(value: Any) -> Any:
    value = truth(value)
    return not value if type(value) is bool else ops.logical_not(value)


def branch(
    test: Any, then: Arm, otherwise: Arm, live: Collection[str], dead: Collection[str], lists: ListNames = ()
) -> None:
    if type(test := truth(test)) is bool:
        (then if test else otherwise)()
    else:
        variables = variables_of(then, otherwise)
        _branch(
            test.graph,
            test,
            (then, otherwise),
            [variables[x] for x in dead],
            (),
            {variables[x]: is_table for x, is_table in lists},
        )


def _branch(
    trace: Trace, test: Any, arms: Sequence[Arm], dead: list[Place], called: Sequence[Any], lists: Lists
) -> None:
    """Its lists stay Python's own if they can."""

    def run() -> None:
        with undone_on_error(trace):
            branch_on_data(trace, test, arms, dead, called)

    if not lists:
        branch_on_data(trace, test, arms, dead, called)
        return
    try:
        with_wide_enough_lists(trace, lists, run)
    except DefinitionError:
        if not replace_lists(trace, lists, None):
            raise
        with_wide_enough_lists(trace, lists, run)
    check_held_arrays(lists)


def chosen(test: Any, then: Arm, otherwise: Arm) -> Any:
    """`then() if test else otherwise()`."""
    if type(test := truth(test)) is bool:
        return then() if test else otherwise()
    value = None

    def assigning(arm: Arm) -> Arm:
        def assign() -> None:
            nonlocal value
            value = arm()

        return assign

    del value
    branch_on_data(test.graph, test, (assigning(then), assigning(otherwise)), ())
    return value  # type: ignore[name-defined,unused-ignore]  # noqa: F821


def both(first: Any, second: Arm) -> Any:
    return chosen(first, second, lambda: False if _is_truth(first) else first)


def either(first: Any, second: Arm) -> Any:
    return chosen(first, lambda: True if _is_truth(first) else first, second)


def _is_truth(value: Any) -> bool:
    return isinstance(value, GraphValue) and value.node.type.weak and value.dtype.kind == "b"


@dataclass
class _Loop:
    trace: Trace
    functions: Sequence[Any]  # its body, and its test if it has one
    name: str
    live: list[Place]
    dead: list[Place]
    stop: Place | None
    lists: Lists  # that it may replace by traced ones
    reason: Exception | None = None  # why it did not stay a loop

    @staticmethod
    def of(
        trace: Trace,
        functions: Sequence[Any],
        name: str,
        live: Collection[str],
        dead: Collection[str],
        stop: str | None,
        lists: ListNames,
    ) -> _Loop:
        places = variables_of(*functions)
        return _Loop(
            trace,
            functions,
            name,
            [places[x] for x in live],
            [places[x] for x in dead],
            places[stop] if stop else None,
            {places[x]: is_table for x, is_table in lists},
        )

    @property
    def body(self) -> Any:
        return self.functions[0]

    def goes_on(self) -> Any:
        return True if self.stop is None or self.stop.get() is MISSING else negated(self.stop.get())

    def only_if(self, condition: Any, run: Arm) -> None:
        if type(condition := truth(condition)) is not bool:
            dead = [each for each in self.dead if each != self.stop]
            _branch(self.trace, condition, (run, lambda: None), dead, self.functions, self.lists)
        elif condition:
            run()

    def stays(
        self, limit: Any, step: Callable[[Any], Any], count: int | None = None, is_long: bool = True
    ) -> bool:
        """Try to record it. `count` is its number of steps, if Python could run them.

        If it `is_long`, lengths that change are worth making data of.
        """
        trace = self.trace
        if count is not None and self.body.__code__ in trace.unrolled:
            return False
        may_grow, reason = is_long and not (count is not None and trace.unrolls), None
        ragged, replaced = list[Place](), dict[Place, Any]()
        while True:
            try:
                record = functools.partial(self._record, limit, step, count, ragged)
                arrays = with_wide_enough_lists(trace, self.lists, record)
            except _BetterUnrolled:
                break
            except Exception as error:
                reason = error
            else:
                trace.could_unroll |= count is not None and bool(ragged or replaced)
                for each in arrays:
                    each.finish()
                check_held_arrays(self.lists)
                return True
            if may_grow and isinstance(reason, LengthChanges) and not set(reason.places) <= set(ragged):
                ragged += [each for each in reason.places if each not in ragged]
            elif not may_grow or replaced or not (replaced := replace_lists(trace, self.lists, count)):
                break
        for place, items in replaced.items():
            place.set(items)
        self.reason = reason if replaced or ragged else self.reason or reason
        return False

    def _record(
        self, limit: Any, step: Callable[[Any], Any], count: int | None, ragged: list[Place]
    ) -> list[Ragged]:
        def whole_step(n: Any) -> Any:
            for each in arrays:
                each.take_out()
            goes_on = step(n)
            for each in arrays:
                each.put_away()
            return goes_on

        trace = self.trace
        with undone_on_error(trace):
            arrays = [Ragged(trace, place) for place in ragged]
            loop = TracedLoop(trace, whole_step, self.functions, self.name, self.live, self.dead)
            could_unroll = count is not None and (count <= _MOST_UNROLLED_STEPS or not loop.reads_data)
            if (could_unroll and trace.unrolls) or (
                count is not None and self._is_better_unrolled(loop, count)
            ):
                raise _BetterUnrolled
            loop.record(trace.number(limit))
        trace.could_unroll |= could_unroll
        return arrays

    def _is_better_unrolled(self, loop: TracedLoop, count: int) -> bool:
        if count <= _MOST_IN_PYTHON and not loop.reads_data and not loop.holds("loop"):
            return True
        is_plain = self.trace.scope.parent is None and not loop.scope.changed_arguments
        return 0 < count <= _SHORT and is_plain and not loop.holds(*IN_ORDER - {"check"})

    @contextlib.contextmanager
    def unrolling(self, count: int = 0) -> Iterator[Callable[[], None]]:
        """Call what it yields after each step. `count` is their number, if that is known."""
        trace, steps = self.trace, itertools.count(1)
        first = trace.recorded

        def check() -> None:
            done = next(steps)
            foreseen = (trace.recorded - first) * max(count / done if done > _SHORT else 1, 1)
            if trace.unrolls and (trace.recorded > _MOST_UNROLLED or done > _MOST_UNROLLED):
                raise refusal("this loop is too long to unroll.")
            if self.reason and foreseen > _MOST_UNROLLED:
                raise self.refused("and it is too long to unroll")

        yield check
        if self.reason:
            self.trace.unrolled.add(self.body.__code__)

    def refused(self, why_not_unrolled: str) -> Exception:
        assert self.reason is not None
        line = users_line(traceback.extract_tb(self.reason.__traceback__)) or users_line()
        kind = "" if isinstance(self.reason, TensorlangError) else f"{type(self.reason).__name__}: "
        cause = f"{kind}{self.reason}".removesuffix(line).rstrip()
        error = refusal(f"{cause}\nSo this loop cannot be compiled, {why_not_unrolled}.\n{line}")
        return error.with_traceback(self.reason.__traceback__)


class _BetterUnrolled(Exception):
    pass


def for_loop(
    iterable: Any,
    body: Any,
    name: str,
    live: Collection[str],
    dead: Collection[str],
    stop: str | None,
    lists: ListNames = (),
) -> None:
    if not (trace := running_trace()):
        flag = variables_of(body)[stop] if stop else None
        for item in iterable:
            body(item)
            if flag and flag.get():
                break
        return
    loop = _Loop.of(trace, [body], name, live, dead, stop, lists)
    if (steps := as_steps(trace, iterable)) is None:
        _unroll(loop, iterable)
    else:
        _run_from(loop, steps, 0)


def _run_from(loop: _Loop, steps: Steps, done: int) -> None:
    def step(n: Any) -> Any:
        loop.body(steps.item(plus(n, done) if done else n))
        steps.check()
        return loop.goes_on()

    def peeled() -> None:
        loop.body(steps.item(done))
        steps.check()
        loop.only_if(loop.goes_on(), lambda: _run_from(loop, steps, done + 1))

    left = minus(steps.count, done) if done and steps.count is not ENDLESS else steps.count
    count = left if isinstance(left, int) else None
    if (count is None or count > 1) and loop.stays(left, step, count, count is None or count > _MOST_GROWN):
        return
    if count is not None and (done == _MOST_PEELED or not loop.reason):
        _unroll(loop, map(steps.item, range(done, done + count)), 0 if loop.stop else count)
    elif done == _MOST_PEELED:
        raise loop.refused("and its number of steps is not known")
    else:
        loop.only_if(left > 0, peeled)


def _unroll(loop: _Loop, items: Iterable[Any], count: int = 0) -> None:
    with loop.unrolling(count) as check:
        goes_on = True
        for item in items:
            loop.only_if(goes_on, functools.partial(loop.body, item))
            if (goes_on := loop.goes_on()) is False:
                break
            check()


def while_loop(
    test: Arm, body: Arm, live: Collection[str], dead: Collection[str], stop: str | None, lists: ListNames
) -> None:
    if not (trace := running_trace()):
        flag = variables_of(body)[stop] if stop else None
        while test():
            body()
            if flag and flag.get():
                break
        return
    _repeat(_Loop.of(trace, [body, test], "step", live, dead, stop, lists), test, test(), 0)


def _repeat(loop: _Loop, test: Arm, condition: Any, peeled: int) -> None:
    def step(_: Any = None) -> Any:
        loop.body()
        return both(loop.goes_on(), test)

    with loop.unrolling() as check:
        for done in itertools.count():
            if type(condition := truth(condition)) is not bool:
                break
            is_tried = (
                done == _MOST_IN_PYTHON
                or not done
                or (loop.reason and (done <= _MOST_PEELED or done == _MOST_GROWN + 1))
            )
            if not condition or (
                is_tried and loop.stays(True, step, ENDLESS if done else 0, done > _MOST_GROWN)
            ):
                loop.reason = None if condition else loop.reason
                return
            condition = step()
            check()
    if loop.stays(condition, step):
        return
    if peeled == _MOST_PEELED:
        raise loop.refused("and its number of steps is not known")
    loop.only_if(condition, lambda: _repeat(loop, test, step(), peeled + 1))
