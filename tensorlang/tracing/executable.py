"""A trace of one call, joined to the compiled code that serves it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tensorlang.executor.model import Model
from tensorlang.executor.staged import StagedModel
from tensorlang.ir import plain
from tensorlang.kernel import load_program
from tensorlang.tracing.cache import VariantCache
from tensorlang.tracing.canonical import CanonicalForm, Site
from tensorlang.tracing.results import Runner
from tensorlang.tracing.state.guard import Guard
from tensorlang.tracing.state.read_set import Capture
from tensorlang.tracing.traced_call import Retrace, SymbolicShapes, TracedCall
from tensorlang.tracing.variant import built


class Executable:
    """`first` is the call's own run, and `best` is that or a retrace with hidden arguments."""

    def __init__(self, first: TracedCall, best: TracedCall, cache: VariantCache) -> None:
        self._first, self._best, self.lifted = first, best, list(best.outside.values())
        self.reads, self.has_outputs = first.reads, bool(best.trace.outputs)
        count = len(first.call.leaves)
        wanted = CanonicalForm(best.trace, count, {})
        self.variant, sites, self.mismatch = cache.select(best, wanted, None if first.effect else self._again)
        self._inputs = [*best.trace.inputs[:count], *sites]
        self.passed = [best.outside[x] if x in best.outside else wanted.literals[x].value for x in sites]

    def run(self) -> Any:
        call, values = self._first.call, [x.value if isinstance(x, Capture) else x for x in self.passed]
        return self._run(*[call.arguments] * self._best.results.takes_arguments, *call.leaves, *values)

    def guarded(self, snapshots: dict[str, bytes]) -> Callable[..., Any]:
        """For later calls with the same shapes."""
        guard = Guard(self.reads, set(self.lifted), snapshots)
        if self.reads.asks_identity:
            guard.check_identities(self._first.call.leaves)
        return guard.around(self._run, self.passed, self._best.results.takes_arguments)

    def loader(self) -> tuple[Any, ...] | None:
        """A function that gives its kernels in another process, and the arguments of that."""
        variant = self.variant
        if not self.has_outputs:
            return (type(None),)
        if isinstance(variant.model, StagedModel):
            return built, variant.graph, variant.name, variant.fast_math, variant.size_hints
        return (
            (load_program, *plain.dump(variant.model._program)) if isinstance(variant.model, Model) else None
        )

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
        return TracedCall(self._first.call, Retrace(self._first, self.lifted, pattern, self._best))

    @functools.cached_property
    def runner(self) -> Runner:
        trace, results = self._best.trace, self._best.results
        takes_out = bool(results.epilogue.updates) and isinstance(self.variant.model, Model)
        takes_out &= not trace.has_guessed  # or else the arguments wait for the end
        places: dict[Site, int] = {node: n for n, node in enumerate(trace.inputs)}
        return Runner(results, [places.get(each) for each in self._inputs], takes_out)

    @functools.cached_property
    def _run(self) -> Callable[..., Any]:
        store = self._first.escaped.complete if self.runner.results.stored else None
        return self.runner.around(
            self.variant.model if self.has_outputs else None, self.reads.captures, store
        )
