"""Which arrays and floats from outside a function become hidden arguments of its kernels.

The others are compared at each call, and the function is traced again when one has changed.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.ops.operator import frozen
from tensorlang.tracing.recording import Recording, Rerun
from tensorlang.tracing.state.kinds import is_float
from tensorlang.tracing.state.survey import Reached

_MOST_ATTEMPTS = 32  # reruns in search of the few arrays whose values Python needs


class Hider:
    """It remembers state by its names, and only so as to spare work."""

    def __init__(self) -> None:
        self._floats: dict[str, object] = {}
        self._changing: set[str] = set()
        self._needed_by_python: set[str] = set()

    def best(self, first: Recording) -> Recording:
        """A recording of the same call, with as many hidden arguments as can be had."""
        best, passed = first, list[Reached]()
        # A stand-in can answer every question but `map(type, ws)`.
        groups = [] if "type" in first.survey.builtins else [self._candidates(first)]
        for _ in range(_MOST_ATTEMPTS):
            if not groups or not (group := groups.pop()):
                break
            if recording := _attempt(first, passed + group):
                best, passed = recording, passed + group
            elif len(group) == 1:
                self._needed_by_python.add(group[0].name)
            else:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
        return best

    def _candidates(self, first: Recording) -> list[Reached]:
        """A float is compiled in until it has changed."""
        reached = first.survey.reached.values()
        floats = {each.name: frozen(each.value) for each in reached if is_float(each.value)}
        self._changing |= {name for name, value in floats.items() if self._floats.get(name, value) != value}
        self._floats = dict(floats)
        data = [
            x for x in reached if x.checksum is not None or (is_float(x.value) and x.name in self._changing)
        ]
        return [each for each in data if each.name not in self._needed_by_python]


def _late_errors(recording: Recording) -> int:
    """Those that come after the kernels, where no `except` of the function's can catch them."""
    return len(recording.trace.checks) + len(recording.trace.lookups)


def _attempt(first: Recording, passed: Sequence[Reached]) -> Recording | None:
    try:
        second = Recording(first.call, Rerun(first, passed, first.pattern))
    except Exception:  # whatever code that wants a value makes of a stand-in
        return None
    is_seen_directly = any(id(each.value) in second.survey.reached for each in passed)
    if (
        is_seen_directly
        or second.effect
        or second.survey.has_swallowed_error
        or (second.survey.may_catch_errors and _late_errors(second) > _late_errors(first))
    ):
        return None
    return second if second.has_results_of(first) else None
