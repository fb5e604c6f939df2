"""The compiled code of one trace, and the other traces that it can run."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tensorlang.executor.model import Model
from tensorlang.executor.staged import StagedModel, hints_for, needs_stages
from tensorlang.graph.graph import Graph
from tensorlang.passes.manager import run
from tensorlang.reference.sizes import size_at
from tensorlang.runtime.host import host_target
from tensorlang.tracing.canonical import CanonicalForm, Literal, Site, with_inputs
from tensorlang.tracing.trace import Trace
from tensorlang.tracing.traced_call import Shapes, SymbolicShapes, TracedCall, bind

_LEAST_HINTED = 1 << 16  # elements; a smaller call says little about the ones that will matter


@dataclass(frozen=True, eq=False)
class Variant:
    """It holds none of the function's state that it has not compiled in, so copies of a function share it."""

    name: str
    trace: Trace
    pattern: SymbolicShapes
    size_hints: dict[str, int]
    fast_math: bool
    passed: Mapping[Site, Literal]  # what the kernels take after the arguments

    @staticmethod
    def of(traced: TracedCall, fast_math: bool) -> Variant:
        is_large = any(math.prod(shape) >= _LEAST_HINTED for shape in traced.call.shapes)
        size_hints = {size.name: value for size, value in traced.trace.example.items() if is_large}
        return Variant(traced.call.name, traced.trace, traced.pattern, size_hints, fast_math, {})

    def mismatch(self, shapes: Shapes) -> str | None:
        """Why it cannot serve a call with those shapes, if it cannot."""
        if (bound := bind(self.pattern, shapes)) is None:
            return "the shapes differ"
        broken = (
            failure
            for ok, failure in self.trace.requirements
            if ok.variables <= bound.keys() and not size_at(ok, bound)
        )
        if (failure := next(broken, None)) is None:
            return None
        values = [*(str(size_at(value, bound)) for value in failure.values), ""]
        return "".join(map("".join, zip(failure.text, values, strict=True)))

    def match(self, wanted: CanonicalForm, shapes: Shapes) -> tuple[Variant, list[Site]] | None:
        """What computes `wanted`, and the literals of `wanted` to pass to it, unless the steps differ.

        That is this variant, or else one that also takes the numbers and arrays in which they differ.
        """
        if self.mismatch(shapes):
            return None
        own = CanonicalForm(self.trace, len(shapes), bind(self.pattern, shapes) or {})
        if own.steps != wanted.steps:
            return None
        partners = dict(zip(own.literals, wanted.literals, strict=True))
        if any(
            site not in own.literals or own.literals[site].type != x.type for site, x in self.passed.items()
        ):
            return None
        more = {
            site: literal._replace(value=None)
            for site, literal in own.literals.items()
            if site not in self.passed and not literal.equals(wanted.literals[partners[site]])
        }
        if any(literal.is_fixed for literal in more.values()):
            return None
        variant = replace(self, passed={**self.passed, **more}) if more else self
        return variant, [partners[site] for site in variant.passed]

    def is_same_at_all_sizes(self, general: TracedCall) -> bool:
        """Whether it computes that trace of its own pattern, given inputs that depend on no size."""
        count, trace = len(self.pattern), general.trace
        form = CanonicalForm(trace, count, trace.example)
        variant, sites = self.match(form, general.call.shapes) or (None, [])
        if variant is not self or not trace.checks_its_sizes or not form.of_sizes.isdisjoint(sites):
            return False
        graph = with_inputs(trace, count, {site: form.literals[site] for site in sites})
        return (
            graph == with_inputs(self.trace, count, self.passed)
            and trace.requirements == self.trace.requirements
        )

    def has_dims_for(self, shapes: Shapes) -> bool:
        """Sizes of 0 and 1 are left out, since NumPy has rules of their own for them."""
        return min((bind(self.pattern, shapes) or {}).values(), default=0) > 1 and not self.mismatch(shapes)

    @functools.cached_property
    def graph(self) -> Graph:
        return run(with_inputs(self.trace, len(self.pattern), self.passed))

    @functools.cached_property
    def model(self) -> Model | StagedModel:
        return built(self.graph, self.name, self.fast_math, self.size_hints)


def built(graph: Graph, name: str, fast_math: bool, size_hints: Mapping[str, int]) -> Model | StagedModel:
    def native(part: Graph) -> Model:
        names = [node.name for node in part.outputs]
        return Model(part, name, names, fast_math, hints_for(part, size_hints), host_target())

    return StagedModel(graph, name, native) if needs_stages(graph) else native(graph)
