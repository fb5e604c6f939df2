"""The loops of a ranking. Few values ever enter it, so most of the time goes to turning the others away.

    for (ko) {
      vectorize for (ki) { seen[ki] = x[ko, ki] }
      if (any(seen[ki] > best[last])) { for (each such ki) { insert it } }
    }

An insertion moves whole vectors of places down by one, from the last, and chooses in each lane. That takes
time for each place, so `sorting.py` serves a ranking with many.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import cast

from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Expr, Int, Load, Reduced, Reduction, Var
from tensorlang.ir.ranking import may_outrank, outranks
from tensorlang.ir.stmt import Allocate, For, If, Let, LoopKind, Stmt, Store, block
from tensorlang.ir.traverse import substitute
from tensorlang.ir.types import BOOL
from tensorlang.lang.reductions import standard_combiner
from tensorlang.lowering.flags import Flags
from tensorlang.lowering.nest import LoopHeader, Nest
from tensorlang.lowering.sorting import BatchTable

_WIDEST = 16  # places that move at once
_MOST_INSERTED = 32  # places


def rank(
    nest: Nest,
    enclose: Callable[[Sequence[LoopHeader], Stmt], Stmt],
    finish: Callable[[Sequence[Expr]], Stmt],
) -> Stmt:
    """`enclose` puts a statement in loops of the nest, and `finish` stores an element, given its members."""
    body, reduction = nest.body, cast(Reduction, nest.body.reduction)
    *_, (place, _) = body.targets
    count = cast(Int, body.extents[place]).value
    table = (_Table if count <= _MOST_INSERTED else BatchTable)(body.buffers[0].name, reduction, count)
    elements = [header for header in nest.headers if not header.reduces]
    *outer, last = steps = nest.headers[len(elements) :]
    value, position = map(nest.at_point, reduction.values)
    if last.kind is LoopKind.VECTORIZE:
        seen = Buffer(f"{body.buffers[0].name}_seen", value.dtype, (last.capacity,))
        own, lane = Load(seen, (last.position,)), Var.fresh("lane")
        screen = substitute(table.may_enter(own), {last.var: make.add(last.start, lane)})
        any_of = standard_combiner("any", BOOL)
        is_any = Reduced(Reduction(any_of, (screen,), any_of.identity, (lane,), (last.capacity,)))
        flags, flagged = Flags(f"{seen.name}_enters", cast(Int, last.capacity).value), Var.fresh("flagged")
        offer = substitute(table.offer(own, position), {last.var: make.add(last.start, flagged)})
        test = last.around(Store(flags.buffer, own.indices, table.may_enter(own)))
        in_turn = block([*flags.cleared(), test, flags.for_each(flagged, offer)])
        found = Let(Var.fresh("found", BOOL), is_any)
        step = block([enclose([last], Store(seen, own.indices, value)), found, If(found.var, in_turn)])
        cleared = last.around_all(Store(seen, own.indices, make.const(0, value.dtype)))
        scan = [Allocate(seen), cleared, enclose(outer, step)]
    else:
        scan = [enclose(steps, table.offer(value, position))]
    end = finish(table.at(place))
    for axis, _ in body.targets:
        end = For(axis, make.ZERO, body.extents[axis], LoopKind.SERIAL, end)
    return enclose(elements, block([*table.start(), *scan, *table.finish(), end]))


class _Table:
    """The values so far and their positions, in whole vectors, after one spare element."""

    def __init__(self, name: str, reduction: Reduction, count: int) -> None:
        self.ranking, self.vacant, self.last = reduction.combiner.name, reduction.initial, Int(count - 1)
        self.width = min(1 << (count - 1).bit_length(), _WIDEST)
        self.vectors = math.ceil(count / self.width)
        self.buffers, self.moved = (
            [Buffer(f"{name}_{n}", x.dtype, (Int(size),)) for n, x in zip(names, self.vacant, strict=True)]
            for names, size in (
                (("best", "at"), 1 + self.vectors * self.width),
                (("new", "new_at"), self.width),
            )
        )

    def at(self, place: Expr) -> list[Load]:
        return [Load(buffer, (make.add(place, 1),)) for buffer in self.buffers]

    def start(self) -> list[Stmt]:
        n = Var.fresh("place")
        stores = (Store(buffer, (n,), x) for buffer, x in zip(self.buffers, self.vacant, strict=True))
        clear = For(n, make.ZERO, self.buffers[0].shape[0], LoopKind.SERIAL, block(stores))
        return [*map(Allocate, self.buffers + self.moved), clear]

    def finish(self) -> list[Stmt]:
        return []

    def may_enter(self, value: Expr) -> Expr:
        return may_outrank(self.ranking, value, *self.at(self.last))

    def offer(self, value: Expr, position: Expr) -> Stmt:
        new = Let(Var.fresh("value", value.dtype), value)
        vector, lane = Var.fresh("vector"), Var.fresh("lane")
        first = make.mul(self.width, make.sub(self.vectors - 1, vector))
        place = make.add(first, lane)
        own, above = self.at(place), self.at(make.sub(place, 1))
        takes = outranks(self.ranking, new.var, *own)
        passes = make.all_of([make.gt(place, 0), outranks(self.ranking, new.var, *above)])
        chosen = (
            Store(buffer, (lane,), make.select(passes, upper, make.select(takes, entering, same)))
            for buffer, upper, entering, same in zip(self.moved, above, (new.var, position), own, strict=True)
        )
        kept = (
            Store(x.buffer, x.indices, Load(moved, (lane,))) for x, moved in zip(own, self.moved, strict=True)
        )
        move = block(
            For(lane, make.ZERO, Int(self.width), LoopKind.VECTORIZE, block(stores), self.width)
            for stores in (chosen, kept)
        )
        insert = For(vector, make.ZERO, Int(self.vectors), LoopKind.SERIAL, move)
        return block([new, If(self.may_enter(new.var), insert)])
