"""The compiled code for calls that differ only in their sizes and their state.

The first call is compiled for its exact sizes. Once a size has changed it becomes a Dim, so that one more
compile serves all later sizes. A Dim is no int, so its code serves only a call whose own trace it matches.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorlang.ir.expr import Var
from tensorlang.tracing.canonical import CanonicalForm, Site
from tensorlang.tracing.traced_call import Shapes, SymbolicShapes, TracedCall
from tensorlang.tracing.variant import Variant

_MOST_VARIANTS = 64  # where a function has to be compiled for each size


class Selected(NamedTuple):
    variant: Variant
    sites: list[Site]  # of the call's own trace, whose literals the variant takes
    mismatch: str | None = None  # why Dims would not do, if they were tried


class VariantCache:
    def __init__(self, shapes: Shapes, fast_math: bool) -> None:
        self._seen: list[list[set[int]]] = [[set() for _ in shape] for shape in shapes]  # on each axis
        self._variants: list[Variant] = []
        self._fast_math = fast_math

    def select(
        self, exact: TracedCall, wanted: CanonicalForm, again: Callable[[SymbolicShapes], TracedCall] | None
    ) -> Selected:
        """`again` traces the function with Dims, unless that would repeat its effects."""
        shapes, nearest = exact.call.shapes, None
        for variant in reversed(self._variants):
            match = variant.match(wanted, shapes)
            if match and match[0] is variant:
                return Selected(*match)
            nearest = nearest or match
        selected = Selected(*nearest) if nearest else self._new(exact, wanted, again)
        self._variants = [*self._variants[1 - _MOST_VARIANTS :], selected.variant]
        self.note(shapes, afresh=bool(selected.mismatch))
        return selected

    def note(self, shapes: Shapes, afresh: bool = False) -> None:
        """`afresh` forgets the others, so that one axis that cannot be a Dim does not hold back the rest."""
        for shape, axes in zip(shapes, self._seen, strict=True):
            for size, seen in zip(shape, axes, strict=True):
                if afresh:
                    seen.clear()
                seen.add(size)

    def _new(
        self, exact: TracedCall, wanted: CanonicalForm, again: Callable[[SymbolicShapes], TracedCall] | None
    ) -> Selected:
        shapes, mismatch = exact.call.shapes, None
        if again and (pattern := self._pattern(shapes)) != shapes:
            try:
                general = Variant.of(again(pattern), self._fast_math)
                if match := general.match(wanted, shapes):
                    return Selected(*match)
                mismatch = general.mismatch(shapes) or "the function does other things with an int."
            except Exception as error:  # whatever code that wants an int makes of a Dim
                mismatch = str(error)
        match = Variant.of(exact, self._fast_math).match(wanted, shapes)
        assert match
        return Selected(*match, mismatch)

    def _pattern(self, shapes: Shapes) -> SymbolicShapes:
        """A Dim for each axis that has changed. Equal sizes share one, and a 1 stays, since it broadcasts."""
        dims: dict[int, Var] = {}

        def general(size: int, seen: set[int]) -> int | Var:
            return size if size < 2 or seen <= {size} else dims.setdefault(size, Var.size(f"n{len(dims)}"))

        return [tuple(map(general, shape, seen)) for shape, seen in zip(shapes, self._seen, strict=True)]
