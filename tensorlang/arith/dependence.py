"""How far each read that a recurrence makes of itself lies from the element that it is computing.

With `k` from 0 to 7, `S[i - 1 - k, j]` lies from 8 to 1 behind along `i`, and level along `j`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensorlang.arith.facts import Facts
from tensorlang.arith.simplify import Simplifier
from tensorlang.ir import make
from tensorlang.ir.definition import buffers_read
from tensorlang.ir.expr import Buffer, Expr, Load, Reduced, Var
from tensorlang.ir.guards import ALWAYS, Guards, guards_within
from tensorlang.ir.linear import Linear

Domain = tuple[tuple[Var, Expr], ...]  # axes with their extents, outermost first


class Gap(NamedTuple):
    """Bounds on an index less the element's own."""

    least: float
    most: float

    def behind(self, step: int) -> Gap:
        """The same, counted backward in a sweep that moves by `step`."""
        return Gap(-self.most, -self.least) if step > 0 else self


LEVEL = Gap(0, 0)
ANYWHERE = Gap(-math.inf, math.inf)


@dataclass(frozen=True)
class SelfRead:
    reader: Buffer  # the member of the recurrence whose formula holds it
    load: Load
    offsets: tuple[Linear, ...]  # of each index from the element's own
    domain: Domain
    conditions: tuple[Expr, ...]  # under which it is made

    def gap(self, dimension: int) -> Gap:
        offset = self.offsets[dimension]
        if not offset.terms:
            return Gap(offset.constant, offset.constant)
        known = Simplifier(Facts())
        for var, extent in self.domain:
            known = known.inside(var, make.ZERO, extent)
        for condition in self.conditions:
            known = known.assuming(condition).assuming(known(condition))
        return Gap(known.facts.least(offset), known.facts.greatest(offset))

    def assuming(self, conditions: Iterable[Expr]) -> SelfRead:
        return replace(self, conditions=(*conditions, *self.conditions))

    def is_level(self, dimensions: Iterable[int]) -> bool:
        """As it is written, and so whatever the conditions."""
        return all(self.offsets[n] == Linear() for n in dimensions)


def self_reads(states: Sequence[tuple[Buffer, Expr]], axes: Sequence[Var]) -> list[SelfRead]:
    """`states` pairs each buffer of earlier elements with the formula of the next."""
    own = {buffer for buffer, _ in states}
    return [
        SelfRead(reader, load, tuple(map(Linear.of, map(make.sub, load.indices, axes))), domain, way)
        for reader, value in states
        for load, domain, guards in _reads(value, own, tuple(zip(axes, reader.shape, strict=True)))
        for way in guards
    ]


def _reads(value: Expr, own: set[Buffer], domain: Domain) -> Iterator[tuple[Load, Domain, Guards]]:
    scopes: list[tuple[tuple[Expr, ...], Domain, Guards]] = [((value,), domain, ALWAYS)]
    for roots, around, outer in scopes:
        for node, guards in guards_within(roots, outer).items():
            if isinstance(node, Load) and node.buffer in own:
                yield node, around, guards or outer
            elif isinstance(node, Reduced) and not own.isdisjoint(buffers_read([node])):
                reduction = node.reduction
                inner = around + tuple(zip(reduction.axes, reduction.extents, strict=True))
                parts = [(reduction.initial, around), (reduction.values + reduction.combiner.results, inner)]
                parts += [((x,), inner[: len(around) + n]) for n, x in enumerate(reduction.extents)]
                scopes += [(*part, guards) for part in parts if (*part, guards) not in scopes]


def undecided(reads: Iterable[SelfRead], dimension: int, step: int) -> list[SelfRead]:
    """Those that a sweep along the dimension may not have reached, where they are level with it."""
    return [
        read.assuming([make.eq(read.offsets[dimension].expr(), 0)])
        for read in reads
        if read.gap(dimension).behind(step).least < 1
    ]


def is_proved_earlier(read: SelfRead, sweep: Iterable[tuple[int, int]]) -> bool:
    """`sweep` pairs each dimension with its step."""
    for dimension, step in sweep:
        if read.gap(dimension).behind(step).least < 0:
            return False
        if not (level := undecided([read], dimension, step)):
            return True
        (read,) = level
    return False
