"""The compiled code of one trace, and the other traces that it can stand in for."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tensorlang.executor.model import Model
from tensorlang.graph.graph import Graph
from tensorlang.passes.manager import run
from tensorlang.reference.sizes import size_at
from tensorlang.runtime.host import host_target
from tensorlang.tracing.outline import Datum, Outline, Site, with_inputs
from tensorlang.tracing.recording import Pattern, Recording, Shapes, bind
from tensorlang.tracing.trace import Trace

_LEAST_USUAL = 1 << 16  # elements; a smaller call says little about the ones that will matter


@dataclass(frozen=True, eq=False)
class Variant:
    """It holds none of the function's state that it has not compiled in, so copies of a function share it."""

    name: str
    trace: Trace
    pattern: Pattern
    usual: dict[str, int]
    fast_math: bool
    passed: Mapping[Site, Datum]  # what the kernels take after the arguments

    @staticmethod
    def of(recording: Recording, fast_math: bool) -> Variant:
        is_usual = any(math.prod(shape) >= _LEAST_USUAL for shape in recording.call.shapes)
        usual = {size.name: value for size, value in recording.trace.example.items() if is_usual}
        return Variant(recording.call.name, recording.trace, recording.pattern, usual, fast_math, {})

    def objection(self, shapes: Shapes) -> str | None:
        """Why it cannot serve a call with those shapes, if it cannot."""
        if (bound := bind(self.pattern, shapes)) is None:
            return "the shapes differ"
        broken = (failure for ok, failure in self.trace.requirements if not size_at(ok, bound))
        if (failure := next(broken, None)) is None:
            return None
        values = [*(str(size_at(value, bound)) for value in failure.values), ""]
        return "".join(map("".join, zip(failure.text, values, strict=True)))

    def fitted(self, wanted: Outline, shapes: Shapes) -> tuple[Variant, list[Site]] | None:
        """What computes `wanted`, and the data of `wanted` to pass to it, unless the steps differ.

        That is this variant, or else one that also takes the numbers and arrays in which they differ.
        """
        if self.objection(shapes):
            return None
        own = Outline(self.trace, len(shapes), bind(self.pattern, shapes) or {})
        if own.steps != wanted.steps:
            return None
        partners = dict(zip(own.data, wanted.data, strict=True))
        if any(site not in own.data or own.data[site].type != x.type for site, x in self.passed.items()):
            return None
        more = {
            site: datum._replace(value=None)
            for site, datum in own.data.items()
            if site not in self.passed and not datum.equals(wanted.data[partners[site]])
        }
        if any(datum.is_fixed for datum in more.values()):
            return None
        variant = replace(self, passed={**self.passed, **more}) if more else self
        return variant, [partners[site] for site in variant.passed]

    @functools.cached_property
    def graph(self) -> Graph:
        return run(with_inputs(self.trace, len(self.pattern), self.passed))

    @functools.cached_property
    def model(self) -> Model:
        names = [node.name for node in self.graph.outputs]
        return Model(self.graph, self.name, names, self.fast_math, self.usual, host_target())
