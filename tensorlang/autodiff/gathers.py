"""Turn the contributions to a tensor into the formula of its adjoint.

    dA[i + k] += g[i] * W[k]    becomes    dA[p] = sum(g[p - k] * W[k] for k)

Only an index that cannot be inverted, as one that is data, leaves a Scatter.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tensorlang.arith.dependence import Domain
from tensorlang.arith.numeric import is_index_arithmetic
from tensorlang.arith.overflow import MODEST_SIZE, Magnitudes
from tensorlang.arith.simplify import Simplifier
from tensorlang.autodiff.equations import Preimage, facts_within, is_of_sizes, preimage
from tensorlang.autodiff.pieces import choice_in, is_thin, pieces_of
from tensorlang.autodiff.terms import (
    Contribution,
    Guard,
    Term,
    Zeros,
    added,
    boxed,
    guarded,
    holds,
    is_read,
    new_tensors,
    reads_a_step,
    reduction_of,
    split_guard,
    summed,
)
from tensorlang.ir import make
from tensorlang.ir.definition import ENDLESS, Formula, is_func
from tensorlang.ir.expr import FALSE, TRUE, Binary, Buffer, Cast, Expr, Int, Load, Op, Reduced, Var
from tensorlang.ir.linear import Linear, normal_form
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import rewrite, substitute, walk
from tensorlang.ir.types import INDEX, DType


@dataclass(frozen=True)
class _Part:
    """A contribution to the element at `place`, or with targets to those that they name."""

    summed: Domain
    term: Term
    targets: tuple[tuple[Var, Expr], ...] = ()

    def over(self, domain: Domain) -> _Part:
        """With other names for its summed variables."""
        names: dict[Var, Expr] = {old: new for (old, _), (new, _) in zip(self.summed, domain, strict=True)}
        value, guard, zeros = self.term
        term = Term(substitute(value, names), tuple(substitute(each, names) for each in guard), zeros)
        return _Part(domain, term, tuple((axis, substitute(index, names)) for axis, index in self.targets))


class Gatherer:
    """It remembers the tensors that it has given a border of zeros."""

    def __init__(self) -> None:
        self._bordered: dict[object, Buffer] = {}

    def adjoint(self, name: str, place: Domain, dtype: DType, parts: Iterable[Contribution]) -> Term:
        """Its element at `place`: a constant, or a read of a tensor."""
        value, _, zeros = self.formula(name, place, dtype, parts)
        if not is_read(value):
            value = Load(new_tensors(name, place, [value])[0], tuple(dict(place)))
        return Term(value, (), zeros)

    def formula(
        self, name: str, place: Domain, dtype: DType, given: Iterable[Contribution], may_scatter: bool = True
    ) -> Term:
        """Without scatters, each element asks every point whether it is the one that was read."""
        parts = [part for each in given for part in self._inverted(name, each, place, may_scatter)]
        gathered = [part for part in parts if not part.targets]
        values = [guarded(part.term.guard, part.term.value) for part in gathered if not part.summed]
        for alike in _by_loops(part for part in gathered if part.summed):
            values += _sums(name, alike, place)
        total = added(values, dtype)
        for alike in _by_loops(part for part in parts if part.targets):
            total = _scatter(name, alike, place, total)
        return Term(total, (), Zeros.of_sum(part.term.zeros for part in parts))

    def _inverted(self, name: str, whole: Contribution, place: Domain, may_scatter: bool) -> Iterator[_Part]:
        whole = self._one_border_at_a_time(name, whole, place)
        for piece, conditions in pieces_of(whole):
            asked = {n for n, index in enumerate(piece.indices) if conditions and is_thin(index, piece)}
            solved = [n for n in range(len(place)) if n not in asked]
            found = preimage(
                piece.domain, [piece.indices[n] for n in solved], tuple(place[n] for n in solved)
            )
            unsolved = {solved[n]: index for n, index in found.unsolved.items()}
            unsolved |= {n: substitute(piece.indices[n], found.values) for n in asked}
            if not (loops := _in_order(found, piece.domain)):
                found, unsolved = Preimage({}, piece.domain, [], {}), dict(enumerate(piece.indices))
                loops = piece.domain, ()
            around = (*place, *loops[0])
            known, magnitudes = facts_within(around), Magnitudes(dict(around))
            own = (*found.conditions, *loops[1], *(substitute(each, found.values) for each in conditions))
            reached = _simplified(own, known, magnitudes)
            value = _with_plain_indices(substitute(piece.term.value, found.values), known, magnitudes)
            known = known.assuming(make.all_of(filter(is_index_arithmetic, reached)))
            chosen = _simplified([substitute(x, found.values) for x in piece.term.guard], known, magnitudes)
            if FALSE in (guard := reached + chosen) or any(n is make.ZERO for _, n in loops[0]):
                continue
            targets = []
            for n, index in unsolved.items():
                if may_scatter and n not in asked and not index.variables.isdisjoint(dict(loops[0])):
                    targets.append((place[n][0], index))
                else:
                    guard += (make.eq(index, place[n][0]),)
            zeros = Zeros.UNTAKEN if chosen else Zeros.UNREAD if guard or targets else Zeros.NONE
            if loops[0] and not targets:
                value, guard = self._absorbed(value, guard, around, dict(loops[0]))
            yield _Part(loops[0], Term(value, guard, max(zeros, piece.term.zeros)), tuple(targets))

    def _one_border_at_a_time(self, name: str, part: Contribution, place: Domain) -> Contribution:
        """Where each index follows one loop, the borders of all axes but one are folded in first."""
        extents = dict(part.domain)
        loops = [[var for var in extents if var in index.variables] for index in part.indices]
        bordered = [n for n, index in enumerate(part.indices) if choice_in(index)]
        is_separable = sorted(map(id, extents)) == sorted(id(var) for own in loops for var in own)
        if not (bordered[1:] and is_separable and all(len(own) == 1 for own in loops)):
            return part
        if not all(map(is_of_sizes, extents.values())) or any(
            map(reads_a_step, (part.term.value, *part.term.guard))
        ):
            return part
        last = bordered[-1]
        (axis,) = loops[last]
        partly = tuple(
            (Var.fresh(var.name), extents[axis] if n == last else size) for n, (var, size) in enumerate(place)
        )
        inner = replace(part, indices=(*part.indices[:last], axis, *part.indices[last + 1 :]))
        term = self.adjoint(f"{name}_folded", partly, part.term.value.dtype, [inner])
        indices: list[Expr] = [var for var, _ in partly]
        indices[last] = substitute(part.indices[last], {axis: partly[last][0]})
        return Contribution(part.buffer, tuple(indices), partly, term)

    def _absorbed(
        self, value: Expr, guard: Guard, around: Domain, inner: Iterable[Var]
    ) -> tuple[Expr, Guard]:
        """A product of two reads stays a plain product, and its factors get borders of zeros."""
        outside, inside = split_guard(guard, inner)
        if not (inside and isinstance(value, Binary) and value.op is Op.MUL):
            return value, guard
        known, left, factors = facts_within(around), set(inside), []
        for factor in value.a, value.b:
            read = factor.value if isinstance(factor, Cast) else factor
            if (
                not isinstance(read, Load)
                or reads_a_step(read)
                or is_func(read.buffer)
                or read.children[:-1] != tuple(filter(is_index_arithmetic, read.indices))
            ):
                return value, guard
            tests = [
                known(test)
                for index, size in zip(read.indices, read.buffer.shape, strict=True)
                for test in (make.ge(index, 0), make.lt(index, size))
            ]
            left -= set(tests)
            sides = tuple(test is not TRUE and test not in outside for test in tests)
            bordered = read.replace(buffer=self._with_border(read.buffer, sides)) if any(sides) else read
            factors.append(make.cast(factor.dtype, bordered))
        return (value, guard) if left else (make.mul(*factors), outside)

    def _with_border(self, buffer: Buffer, sides: tuple[bool, ...]) -> Buffer:
        if (buffer, sides) not in self._bordered:
            axes = tuple(Var.fresh(f"p{n}") for n in range(len(buffer.shape)))
            tests = (
                t for a, n in zip(axes, buffer.shape, strict=True) for t in (make.ge(a, 0), make.lt(a, n))
            )
            inside = tuple(test for test, is_open in zip(tests, sides, strict=True) if is_open)
            formula = Formula(axes, guarded(inside, Load(buffer, axes)), starts_inlined=True, is_func=True)
            shape = (ENDLESS,) * len(axes)
            self._bordered[buffer, sides] = Buffer(f"{buffer.name}_extended", buffer.dtype, shape, formula)
        return self._bordered[buffer, sides]


def _in_order(found: Preimage, domain: Domain) -> tuple[Domain, Guard] | None:
    """Loops over the summed variables. An extent that cannot be known before its loop becomes a condition."""
    loops: dict[Var, Expr] = {}
    conditions: list[Expr] = []
    later = set(dict(found.summed))
    # A solved variable may be out of range, so an extent must not read at one before its test.
    is_unsure = not later.isdisjoint(var for each in found.conditions for var in each.variables)
    for var, extent in found.summed:
        if not later.isdisjoint(extent.variables) or (is_unsure and extent.reads_memory):
            if not (box := boxed(domain, [var])):
                return None
            conditions.append(make.lt(var, extent))
            extent = dict(box[0])[var]
        loops[var] = extent
        later.remove(var)
    return tuple(loops.items()), tuple(conditions)


def _simplified(conditions: Iterable[Expr], known: Simplifier, magnitudes: Magnitudes) -> Guard:
    left: list[Expr] = []
    for condition in conditions:
        indices = (node for node in walk(condition) if isinstance(node, Expr) and node.dtype == INDEX)
        if is_index_arithmetic(condition) and not any(magnitudes.may_wrap(x, MODEST_SIZE) for x in indices):
            left += make.conjuncts(known(condition))
        else:
            left.append(condition)
    return tuple(dict.fromkeys(left))


def _with_plain_indices(value: Expr, known: Simplifier, magnitudes: Magnitudes) -> Expr:
    def plain(index: Expr) -> Expr:
        is_affine = all(isinstance(atom, Var) for atom in Linear.of(index).terms)
        is_left = is_affine or not is_index_arithmetic(index) or magnitudes.may_wrap(index, MODEST_SIZE)
        return normal_form(index) if is_left else known(index)

    def tidy(node: IRNode) -> IRNode:
        return node.replace(indices=tuple(map(plain, node.indices))) if isinstance(node, Load) else node

    return rewrite(value, tidy, lambda node: node.reads_memory)


def _by_loops(parts: Iterable[_Part]) -> list[list[_Part]]:
    """In groups that have the same summed variables."""
    groups: dict[object, list[_Part]] = defaultdict(list)
    for part in parts:
        group = groups[tuple(extent for _, extent in part.summed), tuple(dict(part.targets))]
        group.append(part.over(group[0].summed) if group else part)
    return list(groups.values())


def _sums(name: str, parts: Sequence[_Part], place: Domain) -> list[Expr]:
    """Sums that vary along the same axes share their work, and are one sum if they can be."""
    loops, dtype = parts[0].summed, parts[0].term.value.dtype
    terms: dict[frozenset[Var], dict[Guard, list[Expr]]] = defaultdict(lambda: defaultdict(list))
    for part in parts:
        outside, inside = split_guard(part.term.guard, dict(loops))
        value = guarded(inside, part.term.value)
        terms[value.variables.intersection(dict(place))][outside].append(value)
    values: list[Expr] = []
    for axes, by_guard in terms.items():
        sums = [summed(added(each, dtype), loops) for each in by_guard.values()]
        own = tuple(pair for pair in place if pair[0] in axes)
        is_apart = all(
            (axes.isdisjoint(test.variables) and not is_of_sizes(test) and not test.reads_memory)
            for guard in by_guard
            for test in guard
        )
        if (
            sums[1:]
            and is_apart
            and all(is_of_sizes(n) for _, n in loops)
            and not any(map(reads_a_step, sums))
        ):
            sums = [Load(tensor, tuple(dict(own))) for tensor in new_tensors(f"{name}_sum", own, sums)]
        values += map(guarded, by_guard, sums)
    return values


def _scatter(name: str, parts: Sequence[_Part], place: Domain, start: Expr) -> Expr:
    """Several reads at one point, such as the corners of a cell, are steps of one more loop."""
    corner = Var.fresh("corner")

    def picked(options: Sequence[Expr]) -> Expr:
        numbered = list(enumerate(options))[:-1]
        return functools.reduce(
            lambda rest, one: make.select(make.eq(corner, one[0]), one[1], rest), numbered[::-1], options[-1]
        )

    loops = parts[0].summed + ((corner, Int(len(parts))),) * (len(parts) > 1)
    reduction = reduction_of("sum", picked([part.term.value for part in parts]), loops)
    reduction = reduction.replace(
        initial=(start,), condition=picked([holds(part.term.guard) for part in parts])
    )
    targets = {axis: picked([dict(part.targets)[axis] for part in parts]) for axis, _ in parts[0].targets}
    return Load(new_tensors(name, place, [Reduced(reduction)], targets)[0], tuple(dict(place)))
