"""A trace of one call, joined to the compiled code that serves it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tensorlang.executor.model import Model
from tensorlang.tracing.cache import VariantCache
from tensorlang.tracing.canonical import CanonicalForm
from tensorlang.tracing.state.guard import Guard
from tensorlang.tracing.state.read_set import Capture
from tensorlang.tracing.traced_call import Retrace, SymbolicShapes, TracedCall


class Executable:
    """`first` is the call's own run, and `best` is that or a retrace with hidden arguments."""

    def __init__(self, first: TracedCall, best: TracedCall, cache: VariantCache) -> None:
        self._first, self._best, self._lifted = first, best, list(best.outside.values())
        count = len(first.call.leaves)
        wanted = CanonicalForm(best.trace, count, {})
        self.variant, sites, self.mismatch = cache.select(best, wanted, None if first.effect else self._again)
        self._inputs = [*best.trace.inputs[:count], *sites]
        self._passed = [best.outside[x] if x in best.outside else wanted.literals[x].value for x in sites]

    def run(self) -> Any:
        call, values = self._first.call, [x.value if isinstance(x, Capture) else x for x in self._passed]
        return self._runner(*[call.arguments] * self._best.results.takes_arguments, *call.leaves, *values)

    def guarded(self, snapshots: dict[str, bytes]) -> Callable[..., Any]:
        """For later calls with the same shapes."""
        guard = Guard(self._first.reads, set(self._lifted), snapshots)
        if self._first.reads.asks_identity:
            guard.check_identities(self._first.call.leaves)
        return guard.around(self._runner, self._passed, self._best.results.takes_arguments)

    def serves_other_sizes(self) -> bool:
        """Whether they need no trace of their own, since no size has reached the function's Python."""
        first = self._first
        if (
            first.trace.shows_sizes
            or self._best.results.epilogue.aliases
            or self._best.results.epilogue.updates
        ):
            return False
        if not self.variant.has_dims_for(first.call.shapes):
            return False
        try:
            general = self._again(self.variant.pattern)
        except Exception:  # such as from `len(x)`
            return False
        has_caught_error = first.reads.has_swallowed_error or general.reads.has_swallowed_error
        return (
            not has_caught_error
            and not general.results.epilogue.aliases
            and self.variant.is_same_at_all_sizes(general)
        )

    def _again(self, pattern: SymbolicShapes) -> TracedCall:
        return TracedCall(self._first.call, Retrace(self._first, self._lifted, pattern, self._best))

    @functools.cached_property
    def _runner(self) -> Callable[..., Any]:
        results, reads = self._best.results, self._first.reads
        model = self.variant.model.__call__ if self._best.trace.outputs else lambda *leaves: ()
        takes_out = bool(results.epilogue.updates) and isinstance(self.variant.model, Model)
        takes_out &= not self._best.trace.has_guessed  # or else the arguments wait for the end
        outside = {n: each.value for n, each in reads.captures.items()} if results.written else {}
        store = self._first.escaped.complete if results.stored else None
        return results.runner(results.epilogue.after(model, self._inputs, takes_out), outside, store)
