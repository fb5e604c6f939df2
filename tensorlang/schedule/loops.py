"""The loops of one stage, as a value: which there are, in what order, and how they make up its axes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tensorlang.ir import make
from tensorlang.ir.expr import Expr, Int, Var
from tensorlang.ir.stmt import LoopKind


class Split(NamedTuple):
    whole: Var
    outer: Var
    inner: Var
    factor: int


class Fuse(NamedTuple):
    whole: Var
    outer: Var
    inner: Var


class Expansion(NamedTuple):
    extents: dict[Var, Expr]  # of every loop, past and present; tails are rounded up
    positions: dict[Var, Expr]  # of every loop, from 0, in terms of the present ones
    guards: list[tuple[Var, Expr]]  # what rules out the rounded-up part of each split loop


@dataclass(frozen=True)
class Loops:
    order: tuple[Var, ...]  # outermost first
    origins: Mapping[Var, frozenset[Var]]  # the axes that each loop, past or present, is made from
    relations: tuple[Split | Fuse, ...] = ()
    kinds: Mapping[Var, LoopKind] = field(default_factory=dict)
    aliases: Mapping[Var, Var] = field(
        default_factory=dict
    )  # `vectorize(j, 8)` leaves j naming its outer part

    @staticmethod
    def over(axes: Iterable[Var]) -> Loops:
        order = tuple(axes)
        return Loops(order, {axis: frozenset({axis}) for axis in order})

    def kind(self, loop: Var) -> LoopKind:
        return self.kinds.get(loop, LoopKind.SERIAL)

    def resolve(self, loop: Var) -> Var:
        while loop in self.aliases:
            loop = self.aliases[loop]
        return loop

    def made_from(self, axes: Iterable[Var]) -> list[Var]:
        wanted = frozenset(axes)
        return [loop for loop in self.nest if self.origins[loop] & wanted]

    def is_in_order(self, axes: Sequence[Var]) -> bool:
        """Whether their loops visit the axes in row-major order."""
        order = list(axes)
        for relation in self.relations:
            if isinstance(relation, Fuse) and (relation.outer in order or relation.inner in order):
                at = order.index(relation.outer) if relation.outer in order else -1
                if order[at : at + 2] != [relation.outer, relation.inner]:
                    return False
                order[at : at + 2] = [relation.whole]
            elif relation.whole in order:
                at = order.index(relation.whole)
                order[at : at + 1] = [relation.outer, relation.inner]
        return order == self.made_from(axes)

    def stride(self, loop: Var) -> int:
        """How far one of its steps moves the axis that it was made from; of fused axes, the inner one."""
        stride = 1
        for relation in reversed(self.relations):
            if isinstance(relation, Split) and loop in (relation.outer, relation.inner):
                stride *= relation.factor if loop is relation.outer else 1
                loop = relation.whole
            elif isinstance(relation, Fuse) and loop is relation.whole:
                loop = relation.inner
        return stride

    @property
    def nest(self) -> tuple[Var, ...]:
        """The order in which they run. Lanes move in step, so a vectorized loop is the innermost."""
        return tuple(sorted(self.order, key=lambda loop: self.kind(loop) is LoopKind.VECTORIZE))

    def split(self, loop: Var, factor: int, names: Sequence[str] = ()) -> tuple[Loops, Var, Var]:
        suffixes = (
            ("o", "i") if len(loop.name) <= 4 and loop.name[1:].strip("oi") == "" else ("_outer", "_inner")
        )
        outer, inner = map(Var.fresh, names or [loop.name + suffix for suffix in suffixes])
        at = self.order.index(loop)
        loops = replace(
            self,
            order=(*self.order[:at], outer, inner, *self.order[at + 1 :]),
            origins={**self.origins, outer: self.origins[loop], inner: self.origins[loop]},
            relations=(*self.relations, Split(loop, outer, inner, factor)),
            kinds={outer if marked is loop else marked: kind for marked, kind in self.kinds.items()},
        )
        return loops, outer, inner

    def fuse(self, outer: Var, inner: Var, name: str | None = None) -> tuple[Loops, Var]:
        whole = Var.fresh(name or f"{outer.name}_{inner.name}")
        loops = replace(
            self,
            order=tuple(whole if loop is outer else loop for loop in self.order if loop is not inner),
            origins={**self.origins, whole: self.origins[outer] | self.origins[inner]},
            relations=(*self.relations, Fuse(whole, outer, inner)),
        )
        return loops, whole

    def reorder(self, loops: Sequence[Var]) -> Loops:
        moved = iter(loops)
        return replace(self, order=tuple(next(moved) if loop in loops else loop for loop in self.order))

    def mark(self, loop: Var, kind: LoopKind) -> Loops:
        return replace(self, kinds={**self.kinds, loop: kind})

    def without(self, axes: Iterable[Var]) -> Loops:
        """With no loop that is made from any of these axes."""
        gone = frozenset(axes)
        origins = {loop: made_of for loop, made_of in self.origins.items() if not made_of & gone}
        return Loops(
            tuple(loop for loop in self.order if loop in origins),
            origins,
            tuple(relation for relation in self.relations if relation.whole in origins),
            {loop: kind for loop, kind in self.kinds.items() if loop in origins},
            {alias: loop for alias, loop in self.aliases.items() if loop in origins},
        )

    def around(self, inner: Loops) -> Loops:
        """With the loops over some other axes inside them."""
        return Loops(
            self.order + inner.order,
            {**self.origins, **inner.origins},
            self.relations + inner.relations,
            {**self.kinds, **inner.kinds},
            {**self.aliases, **inner.aliases},
        )

    def expand(self, extents: Mapping[Var, Expr], steps: Mapping[Var, Expr] | None = None) -> Expansion:
        """Work out the loops from the extents of the axes. `steps` stand for the present loops."""
        sizes = dict(extents)
        for relation in self.relations:
            if isinstance(relation, Split):
                whole = sizes[relation.whole]
                short = isinstance(whole, Int) and whole.value < relation.factor
                sizes[relation.outer] = make.ceildiv(whole, relation.factor)
                sizes[relation.inner] = whole if short else Int(relation.factor)
            else:
                counts = (make.maximum(sizes[part], 0) for part in (relation.outer, relation.inner))
                sizes[relation.whole] = make.mul(*counts)
        positions: dict[Var, Expr] = {loop: steps[loop] if steps else loop for loop in self.order}
        guards = []
        for relation in reversed(self.relations):
            if isinstance(relation, Split):
                position = make.add(
                    make.mul(relation.factor, positions[relation.outer]), positions[relation.inner]
                )
                positions[relation.whole] = position
                guards.append((relation.whole, make.lt(position, sizes[relation.whole])))
            else:
                positions[relation.outer] = make.floordiv(positions[relation.whole], sizes[relation.inner])
                positions[relation.inner] = make.mod(positions[relation.whole], sizes[relation.inner])
        return Expansion(sizes, positions, guards)
