"""A trace of one call, joined to the compiled code that serves it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorlang.tracing.family import Family
from tensorlang.tracing.outline import Outline
from tensorlang.tracing.recording import Pattern, Recording, Rerun
from tensorlang.tracing.state.guard import Guard
from tensorlang.tracing.state.survey import Reached


class Prepared:
    """`first` is the call's own run, and `best` is that or a rerun with hidden arguments."""

    def __init__(self, first: Recording, best: Recording, family: Family) -> None:
        self._first, self._best, self._hidden = first, best, list(best.outside.values())
        wanted = Outline(best.trace, len(first.call.leaves), {})
        self.variant, sites, self.objection = family.serve(
            best, wanted, None if first.effect else self._again
        )
        self._passed = [best.outside[x] if x in best.outside else wanted.data[x].value for x in sites]

    def run(self) -> Any:
        runner, bound = self._runner()
        call, values = self._first.call, [x.value if isinstance(x, Reached) else x for x in bound]
        return runner(*[call.arguments] * self._best.results.takes_arguments, *call.leaves, *values)

    def guarded(self, snapshots: dict[str, bytes]) -> Callable[..., Any]:
        """For later calls with the same shapes."""
        guard = Guard(self._first.survey, set(self._hidden), snapshots)
        if self._first.survey.asks_identity:
            guard.check_identities(self._first.call.leaves)
        return guard.around(*self._runner(), self._best.results.takes_arguments)

    def _again(self, pattern: Pattern) -> Recording:
        return Recording(self._first.call, Rerun(self._first, self._hidden, pattern, self._best))

    def _runner(self) -> tuple[Callable[..., Any], list[Any]]:
        """With what it takes after the leaves of a call."""
        results, survey = self._best.results, self._first.survey
        model = self.variant.model.__call__ if self._best.trace.outputs else lambda *leaves: ()
        call, bound = results.epilogue.after(model), self._passed
        if call is not model:  # an epilogue knows the inputs of its own trace
            call, bound = results.epilogue.after(self._on_own_inputs(model)), self._hidden
        outside = {n: each.value for n, each in survey.reached.items()} if results.written else {}
        return results.runner(call, outside, self._first.stored.complete if results.stored else None), bound

    def _on_own_inputs(self, model: Callable[..., Any]) -> Callable[..., Any]:
        if not self._passed and not self._hidden:
            return model
        count, places = len(self._first.call.leaves), {each: n for n, each in enumerate(self._hidden)}
        passed = [(count + places[x], None) if isinstance(x, Reached) else (None, x) for x in self._passed]
        return lambda *leaves: model(*leaves[:count], *[x if n is None else leaves[n] for n, x in passed])
