"""Closure conversion: which captured arrays and floats become hidden arguments of the kernels.

The others are compared at each call, and the function is traced again when one has changed.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.ops.operator import frozen
from tensorlang.tracing.state.kinds import is_float
from tensorlang.tracing.state.read_set import Capture
from tensorlang.tracing.traced_call import Invocation, Retrace, TracedCall

_MOST_ATTEMPTS = 32  # retraces in search of the few arrays whose values Python needs


class Lifter:
    """It remembers state by its names, and only so as to spare work."""

    def __init__(self) -> None:
        self._floats: dict[str, object] = {}
        self._changing: set[str] = set()
        self._needed_by_python: set[str] = set()

    def best(self, first: TracedCall) -> TracedCall:
        """A trace of the same call, with as many hidden arguments as can be had."""
        best, passed = first, list[Capture]()
        # A tracer can answer every question but `map(type, ws)`.
        groups = [] if "type" in first.reads.builtins else [self._candidates(first)]
        for _ in range(_MOST_ATTEMPTS):
            if not groups or not (group := groups.pop()):
                break
            if traced := _attempt(first, passed + group):
                best, passed = traced, passed + group
            elif len(group) == 1:
                self._needed_by_python.add(group[0].name)
            else:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
        return best

    def _candidates(self, first: TracedCall) -> list[Capture]:
        """A float is compiled in until it has changed."""
        captures = first.reads.captures.values()
        floats = {each.name: frozen(each.value) for each in captures if is_float(each.value)}
        self._changing |= {name for name, value in floats.items() if self._floats.get(name, value) != value}
        self._floats = dict(floats)
        data = [
            x for x in captures if x.checksum is not None or (is_float(x.value) and x.name in self._changing)
        ]
        return [each for each in data if each.name not in self._needed_by_python]


def _deferred_errors(traced: TracedCall) -> int:
    """Those that come after the kernels, where no `except` of the function's can catch them."""
    return len(traced.trace.checks) + len(traced.trace.lookups)


def attempt(call: Invocation) -> TracedCall | None:
    """A further trace of a call that has no effects, in which more of its arguments are data."""
    try:
        traced = TracedCall.of(call)
    except Exception:  # whatever code that wants a value makes of a tracer
        return None
    if traced.effect:
        traced.escaped.undo()
    reads = traced.reads
    may_differ = reads.has_swallowed_error or (reads.may_catch_errors and _deferred_errors(traced))
    return None if traced.effect or may_differ else traced


def _attempt(first: TracedCall, passed: Sequence[Capture]) -> TracedCall | None:
    try:
        second = TracedCall(first.call, Retrace(first, passed, first.pattern))
    except Exception:  # whatever code that wants a value makes of a tracer
        return None
    is_seen_directly = any(id(each.value) in second.reads.captures for each in passed)
    if (
        is_seen_directly
        or second.effect
        or second.reads.has_swallowed_error
        or (second.reads.may_catch_errors and _deferred_errors(second) > _deferred_errors(first))
    ):
        return None
    return second if second.has_results_of(first) else None
