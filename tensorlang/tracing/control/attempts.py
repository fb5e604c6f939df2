"""A run of a body on tracers, which may turn out not to do, and then leaves nothing behind."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from tensorlang.errors import TensorlangError
from tensorlang.lang.expression import array_tracer
from tensorlang.lang.traced import defining
from tensorlang.tracing.control.places import Place, Snapshot
from tensorlang.tracing.refusals import keep_refusals, refusal, refusals_apart, users_line
from tensorlang.tracing.scopes import Scope
from tensorlang.tracing.trace import Trace

_DEEPEST = 30  # loops and branches of one line, inside each other


def running_trace() -> Trace | None:
    """There is none in the function of a Compute."""
    trace = array_tracer.get()
    return trace if isinstance(trace, Trace) and not defining.get() else None


class Attempts:
    """On one loop or branch. The `dead` variables are never read afterwards."""

    def __init__(self, trace: Trace, functions: Sequence[Any], dead: Collection[Place]) -> None:
        self.trace, self._dead, self._line = trace, dead, users_line()
        *around, root = trace.scope.outward()
        root.is_endless |= sum(each.line == self._line for each in around) > _DEEPEST
        if root.is_endless:  # from now on, or each loop around this one would try again
            raise refusal(
                "this recursion ends as the data has it. Write it as a loop, with a list for a stack."
            )
        self.snapshot = Snapshot(functions, trace.is_users)

    def changes(self) -> dict[Place, Any]:
        return {place: new for place, new in self.snapshot.changes().items() if place not in self._dead}

    @contextlib.contextmanager
    def scope(self) -> Iterator[Scope]:
        """Python's state is as it was once this ends."""
        trace, sharing = self.trace, self.trace.sharing
        scope = Scope(trace, trace.scope, self._line)
        try:
            with scope.running():
                yield scope
                for ref in [x for x in sharing.heirs if x in sharing.stale and x.born is not scope]:
                    if sharing.heirs[ref][0].born is scope:  # they do not outlast it
                        ref.settle()
        finally:
            self.snapshot.restore()


@contextlib.contextmanager
def undone_on_error(trace: Trace) -> Iterator[None]:
    """What the trace has noted in here. The refusals count only if no error leaves."""
    state = trace.saved()
    try:
        with refusals_apart() as refused:
            yield
            if refused:
                raise refusal(refused[0])
    except BaseException:
        trace.restore(state)
        raise
    keep_refusals(refused)


def can_raise_later(trace: Trace, error: BaseException) -> bool:
    """Whether it is what NumPy would raise there, so that a call should only if its data leads there."""
    return error is trace.raised or (
        isinstance(error, TensorlangError) and isinstance(error, IndexError | ValueError)
    )
