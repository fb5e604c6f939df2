"""Cut a read whose index is a choice, as at a border, in pieces that each have one plain index.

A[max(i - 2, 0)]    becomes    A[i - 2] where i >= 2,  and  A[0] for i < 2
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tensorlang.arith.facts import inequalities
from tensorlang.arith.numeric import is_index_arithmetic
from tensorlang.autodiff.equations import facts_within, ranges_over
from tensorlang.autodiff.terms import Contribution, Guard
from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, Binary, Expr, Int, Op, Select, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.traverse import replace_nodes, walk
from tensorlang.ir.types import INDEX

_MOST_PIECES = 64
_THIN = 64  # points of a border, each of which can simply be asked where it reads


def choice_in(index: Expr) -> Expr | None:
    """The outermost that the loops decide."""
    if not is_index_arithmetic(index):
        return None
    for node in reversed(list(walk(index))):
        is_choice = isinstance(node, Select) or (isinstance(node, Binary) and node.op in (Op.MIN, Op.MAX))
        if is_choice and node.dtype == INDEX and not all(var.is_size for var in node.variables):  # type: ignore[attr-defined]
            return node  # type: ignore[return-value]
    return None


def is_thin(index: Expr, part: Contribution) -> bool:
    """Whether it takes a few values, and wraps around as it does so."""
    extents = [extent for var, extent in part.domain if var in index.variables]
    points = math.prod(n.value if isinstance(n, Int) else math.inf for n in extents)
    return points <= _THIN and any(isinstance(n, Binary) and n.op is Op.MOD for n in walk(index))


def pieces_of(whole: Contribution) -> list[tuple[Contribution, Guard]]:
    """Each with the conditions that make it that piece. It stays whole if there would be too many."""
    done: list[tuple[Contribution, Guard]] = []
    pending = [(whole, Guard())]
    while pending:
        part, conditions = pending.pop()
        indices = (index for index in part.indices if not (conditions and is_thin(index, part)))
        if choice := next(filter(None, map(choice_in, indices)), None):
            pending += reversed(list(_cases(part, conditions, choice)))
        else:
            done.append((part, conditions))
        if len(done) + len(pending) > _MOST_PIECES:
            return [(whole, ())]
    return done


def _cases(part: Contribution, conditions: Guard, choice: Expr) -> Iterator[tuple[Contribution, Guard]]:
    written = choice
    if isinstance(choice, Binary):
        choice = Select((make.le if choice.op is Op.MIN else make.ge)(choice.a, choice.b), choice.a, choice.b)
    assert isinstance(choice, Select)
    known = facts_within(part.domain).assuming(make.all_of(conditions))
    tests = make.conjuncts(known(choice.condition))
    ways = [(tests, choice.then)]
    ways += [([*tests[:n], make.negate(test)], choice.otherwise) for n, test in enumerate(tests)]
    for way, side in ways:
        if known(make.all_of(way)) is not FALSE:
            inside = known.assuming(make.all_of(way))
            indices = [replace_nodes(index, {written: side}) for index in part.indices]
            indices = [inside(index) if choice_in(index) else index for index in indices]
            yield narrowed(replace(part, indices=tuple(indices)), (*conditions, *way))


def narrowed(part: Contribution, conditions: Guard) -> tuple[Contribution, Guard]:
    """With a few steps for each loop that the conditions keep near one end."""
    for n in range(len(conditions)):
        for position in range(len(inequalities(conditions[n]) or ())):
            for var, _ in part.domain:
                form = (inequalities(conditions[n]) or [Linear()] * 2)[position]
                if window := _window(part, var, form):
                    first, count = window
                    moved, extent = {var: make.add(var, first)}, dict(part.domain)[var]
                    bounds = make.ge(var, 0), make.lt(var, extent)
                    both = replace(part, indices=(*part.indices, *conditions, *bounds)).substituted(moved)
                    domain = tuple((each, Int(count) if each is var else n) for each, n in both.domain)
                    conditions = both.indices[len(part.indices) :]
                    part = replace(both, indices=both.indices[: len(part.indices)], domain=domain)
    return part, conditions


def _window(part: Contribution, var: Var, form: Linear) -> tuple[Expr, int] | None:
    """The first step and the number of steps at which the form may be 0 or more, if those are fewer."""
    extent, slope = dict(part.domain)[var], form.slope(var)
    if not slope or not all(each.is_size for each in extent.variables) or extent.reads_memory:
        return None
    known = facts_within(())
    most = ranges_over(part.domain, known)(form.without(var).expr()).high
    if most is None:
        return None
    reach = known(make.floordiv(most.expr(), abs(slope)))
    first = make.ZERO if slope < 0 else known(make.sub(0, reach))
    count = known.facts.greatest(Linear.of(reach) + (1 if slope < 0 else Linear.of(extent)))
    return (
        (first, max(int(count), 0))
        if count < (extent.value if isinstance(extent, Int) else math.inf)
        else None
    )
