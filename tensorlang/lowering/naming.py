"""Name the complex bounds of a region, so that they do not grow with each stage placed inside another.

    for (x, max(...), min(...) - max(...) + 1)    becomes
    let P_first = max(...);  let P_count = ...;  for (x, P_first, P_count)

The prover knows only the range of a named bound, so the simple ones, where it does well, stay as they are.
"""

from __future__ import annotations

import math
from collections.abc import Container

from tensorlang.arith.regions import Box
from tensorlang.arith.simplify import Simplifier
from tensorlang.ir.expr import Binary, Buffer, Expr, Int, Op, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.stmt import Let
from tensorlang.ir.traverse import substitute, walk

_MOST_ATOMS = 4  # minima, maxima, quotients and remainders in a bound that is left as it is


class BoundNames:
    def __init__(self) -> None:
        self._meanings: dict[Var, Expr] = {}

    def spelled_out(self, bound: Linear) -> Expr:
        return substitute(bound.expr(), self._meanings)

    def shorten(
        self, buffer: Buffer, region: Box, known: Simplifier, dense: Container[int]
    ) -> tuple[Box, list[Let], Simplifier]:
        """The same region, the statements that must come before it, and what is known after them.

        A clamped start of a `dense` dimension always gets a name, since it would merge with the clamps
        of the reads along it.
        """
        lets: list[Let] = []
        facts: list[Linear] = []

        def named(role: str, bound: Linear, most: float = math.inf, atoms: int = _MOST_ATOMS) -> Linear:
            if _atoms(bound) <= atoms:
                return bound
            if role == "first" and (factor := math.gcd(bound.constant, *bound.terms.values())) > 1:
                return named(role, bound.multiples(factor)[0], atoms=0) * factor  # it stays a known multiple
            lets.append(Let(Var.fresh(f"{buffer.name}_{role}"), bound.expr()))
            self._meanings[lets[-1].var] = self.spelled_out(bound)
            name = Linear.of(lets[-1].var)
            least, most = known.facts.least(bound), min(most, known.facts.greatest(bound))
            facts.extend(
                name * sign - int(end * sign) for sign, end in ((1, least), (-1, most)) if math.isfinite(end)
            )
            return name

        spans = []
        for n, (span, size) in enumerate(zip(region, buffer.shape, strict=True)):
            is_clamped = any(isinstance(x, Binary) and x.op in (Op.MIN, Op.MAX) for x in span.low.terms)
            before = len(lets)
            first = named("first", span.low, atoms=0 if n in dense and is_clamped else _MOST_ATOMS)
            count = known.form((span.high - span.low + 1).expr())
            count = named("count", count, span.capacity.value if isinstance(span.capacity, Int) else math.inf)
            if len(lets) > before:
                span = span._replace(low=first, high=first + count - 1)
                facts += [first, Linear.of(size) - first - count]
            spans.append(span)
        return tuple(spans), lets, Simplifier(known.facts.given(facts)) if lets else known


def _atoms(bound: Linear) -> int:
    """One in sizes alone cannot grow, and an accumulator's shape may need it."""
    nodes = walk(*bound.terms, enter=lambda node: not all(var.is_size for var in node.variables))
    operations = [node.op for node in nodes if isinstance(node, Binary)]
    return sum(op in (Op.MIN, Op.MAX, Op.FLOORDIV, Op.MOD) for op in operations)
