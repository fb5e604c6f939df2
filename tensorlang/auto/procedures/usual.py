"""What is known, and what is usual, at one place in a procedure."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass

from tensorlang.arith.numeric import is_index_arithmetic, value_at
from tensorlang.arith.simplify import Simplifier
from tensorlang.auto.hints import usual_steps
from tensorlang.auto.procedures.accesses import known_after
from tensorlang.ir import make
from tensorlang.ir.expr import Call, Expr, Load, Reduction, Var, While
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Apply, Fill, For, Let, Repeat, Stmt
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import INDEX

_FUNCTION = 12  # operations in an element function, and in a step of a scatter or a recurrence
_WHILE_STEPS = 16
_LONGEST_BOUND = 1 << 30  # one beyond it comes of a type, and of no array


@dataclass(frozen=True)
class Place:
    known: Simplifier
    usual: Mapping[Var, int]  # of the sizes, and of the indices that follow from them
    varying: frozenset[Var] = frozenset()  # what changes from step to step of the loops around it
    guessed: frozenset[Var] = frozenset()  # those of `usual` that data decides
    is_parallel: bool = False
    is_rare: bool = False  # so its code stays plain

    def after(self, statement: Stmt) -> Place:
        known = known_after(statement, self.known)
        if not isinstance(statement, Let):
            return self if known is self.known else dataclasses.replace(self, known=known)
        var, value = statement.var, statement.value
        usual = {**self.usual, var: self.steps(value)} if var.dtype == INDEX else self.usual
        is_guess = not var.is_size and (value.reads_memory or self._unknown(value))
        varying, guessed = (
            self.varying and self.varying | {var},
            self.guessed.union([var] if is_guess else []),
        )
        return dataclasses.replace(self, known=known, usual=usual, varying=varying, guessed=guessed)

    def _unknown(self, expr: Expr) -> set[Var]:
        return {var for var in expr.variables if var in self.guessed or var not in self.usual}

    def inside(self, var: Var, extent: Expr) -> Place:
        known, usual = self.known.inside(var, make.ZERO, extent), {**self.usual, var: self.steps(extent) // 2}
        return dataclasses.replace(self, known=known, usual=usual, varying=self.varying | {var})

    def assuming(self, condition: Expr) -> Place:
        return dataclasses.replace(self, known=self.known.assuming(condition))

    def steps(self, extent: Expr) -> int:
        """Its usual value."""
        unknown = len(self._unknown(extent))  # a[k:] is likely long, and a[k:m] short
        if is_index_arithmetic(extent) and extent.variables <= self.usual.keys() and unknown <= 1:
            return max(int(value_at(extent, self.usual)), 0)
        most = self.known.facts.greatest(Linear.of(extent))
        if most <= _LONGEST_BOUND and unknown == 1:
            return int(max(most // 2 if most > _WHILE_STEPS else most, 0))
        guess = usual_steps(varies=not extent.variables.isdisjoint(self.varying))
        return int(max(min(guess, most), 0))

    def work(self, root: IRNode) -> float:
        """Roughly how many operations it takes."""
        total = 0.0
        for node in postorder([root], lambda x: () if _repeats(x) else x.children):
            total += (
                self._work_of_loop(node)
                if _repeats(node)
                else _FUNCTION * isinstance(node, Call) + _counts(node)
            )
        return total

    def _work_of_loop(self, node: IRNode) -> float:
        match node:
            case For(var, _, extent, _, body):
                return self.steps(extent) * self.inside(var, extent).work(body)
            case Repeat(var, extent, _, body):
                return min(self.steps(extent), _WHILE_STEPS) * self.inside(var, extent).work(body)
            case While(results=results):
                return _WHILE_STEPS * max(map(self.work, results))
            case Apply(arrays=arrays, result=result):
                return _FUNCTION * max(math.prod(map(self.steps, each.shape)) for each in (*arrays, result))
        assert isinstance(node, Fill | Reduction)
        place, points = self, 1
        for axis, extent in zip(node.axes, node.extents, strict=True):
            place, points = place.inside(axis, extent), points * place.steps(extent)
        parts = [node.value] if isinstance(node, Fill) else [*node.values, node.combiner]
        return points * (1 + sum(map(place.work, parts)))


def _repeats(node: IRNode) -> bool:
    return isinstance(node, For | Repeat | Fill | Apply | Reduction | While)


def _counts(node: IRNode) -> bool:
    return isinstance(node, Load) or (isinstance(node, Expr) and bool(node.children) and node.dtype != INDEX)
