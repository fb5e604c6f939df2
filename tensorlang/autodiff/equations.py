"""Which points of a domain read a given element.

    A[2 * y + k], k < 3    reads A[p] at    y = p // 2 - a,  k = p % 2 + 2 * a,  a < 2

Each index is an equation in the domain's variables. A quotient and a remainder are two more unknowns, with
one more equation. What no equation settles is left to be summed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorlang.arith.dependence import Domain
from tensorlang.arith.facts import Facts
from tensorlang.arith.interval import Intervals
from tensorlang.arith.numeric import is_index_arithmetic, value_at
from tensorlang.arith.overflow import MODEST_SIZE, Magnitudes
from tensorlang.arith.simplify import Simplifier
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Expr, Int, Op, Var
from tensorlang.ir.linear import Linear, normal_form
from tensorlang.ir.polynomial import canonical
from tensorlang.ir.traverse import substitute

_LARGE = 1 << 10  # what a size counts as, where one is to be compared with a constant


class Preimage(NamedTuple):
    """The points that read an element: those that the summed variables give, where the conditions hold."""

    values: dict[Var, Expr]  # of the variables that are not summed
    summed: Domain
    conditions: list[Expr]
    unsolved: dict[int, Expr]  # each index that has to be computed at every point, by its dimension


def facts_within(domain: Domain, known: Simplifier | None = None) -> Simplifier:
    known = known or Simplifier(Facts())
    for var, extent in domain:
        known = known.inside(var, make.ZERO, extent)
    return known


def ranges_over(domain: Domain, known: Simplifier) -> Intervals:
    ranges = Intervals(known, {})
    for var, extent in domain:
        ranges = ranges.with_axis(var, extent)
    return ranges


def is_of_sizes(expr: Expr) -> bool:
    return is_index_arithmetic(expr) and all(var.is_size for var in expr.variables)


def _magnitude(size: Expr) -> int:
    return int(value_at(size, dict.fromkeys(size.variables, _LARGE))) if is_of_sizes(size) else _LARGE


def preimage(domain: Domain, indices: Sequence[Expr], place: Domain) -> Preimage:
    """`place` has a variable for each index of the element, with the size of that dimension."""
    return _Solver(domain, place).solve(indices)


class _Solver:
    def __init__(self, domain: Domain, place: Domain) -> None:
        self.extents = dict(domain)
        self.unknown = set(self.extents)
        self.place = place
        self.values: dict[Var, Expr] = {}
        self.conditions: list[Expr] = []
        self.equations: list[Expr] = []  # each is 0
        self.divisions: dict[tuple[Expr, Expr], tuple[Expr, Var]] = {}
        self.implied: set[Var] = set()  # those that are in range wherever the others are
        # Nothing is read unless every loop has a step.
        filled = [Linear.of(size) - 1 for _, size in (*domain, *place) if is_of_sizes(size)]
        self.known = Simplifier(Facts().given(filled))

    def solve(self, indices: Sequence[Expr]) -> Preimage:
        magnitudes, unsolved = Magnitudes(dict(self.extents)), {}
        for n, (index, (axis, _)) in enumerate(zip(indices, self.place, strict=True)):
            if self._is_affine(index) and not magnitudes.may_wrap(index, MODEST_SIZE):
                self.equations.append(make.sub(self._without_divisions(index), axis))
            else:
                unsolved[n] = index
        while self.equations:
            forms = [self._split(substitute(each, self.values)) for each in self.equations]
            simplest = min(range(len(forms)), key=lambda n: len(forms[n][0]))
            del self.equations[simplest]
            self._eliminate(*forms[simplest])
        values = {var: normal_form(value) for var, value in self.values.items()}
        extents = {var: substitute(extent, values) for var, extent in self.extents.items()}
        in_range = [
            condition
            for var in extents
            if var in values and var not in self.implied
            for condition in (make.ge(values[var], 0), make.lt(values[var], extents[var]))
        ]
        return Preimage(
            values,
            tuple(pair for pair in extents.items() if pair[0] not in values),
            [substitute(each, values) for each in self.conditions] + in_range,
            {n: substitute(index, values) for n, index in unsolved.items()},
        )

    def _is_positive(self, size: Expr) -> bool:
        return is_of_sizes(size) and self.known.facts.is_nonnegative(Linear.of(size) - 1)

    def _is_affine(self, index: Expr) -> bool:
        """With quotients and remainders, and with sizes as factors."""

        def is_term(atom: Expr) -> bool:
            match atom:
                case _ if isinstance(atom, Var) or self.unknown.isdisjoint(atom.variables):
                    return True
                case Binary(Op.MUL, a, b):
                    return any(self._is_positive(x) and self._is_affine(y) for x, y in ((a, b), (b, a)))
                case Binary(Op.FLOORDIV | Op.MOD, a, b) if self._is_positive(b) and self._is_affine(a):
                    low, high = self._range(a)
                    return low is not None and high is not None
            return False

        return all(map(is_term, Linear.of(index).terms))

    def _range(self, index: Expr) -> tuple[Expr | None, Expr | None]:
        low, high = ranges_over(tuple(self.extents.items()), self.known)(index)
        return (low.expr() if low else None), (high.expr() if high else None)

    def _without_divisions(self, index: Expr) -> Expr:
        form = Linear.of(index)
        total = Linear(None, form.constant)
        for atom, coefficient in form.terms.items():
            if isinstance(atom, Binary) and not self.unknown.isdisjoint(atom.variables):
                if atom.op is Op.MUL:
                    atom = make.mul(self._without_divisions(atom.a), self._without_divisions(atom.b))
                else:
                    atom = self._divided(normal_form(atom.a), atom.b)[atom.op is Op.MOD]
            total = total.plus(Linear.of(atom), coefficient)
        return total.expr()

    def _divided(self, a: Expr, divisor: Expr) -> tuple[Expr, Var]:
        if (a, divisor) not in self.divisions:
            low, high = (self.known(make.floordiv(end, divisor)) for end in self._range(a) if end)
            count = self._new("quotient", self.known(make.add(make.sub(high, low), 1)))
            quotient, remainder = make.add(count, low), self._new("offset", divisor)
            self.implied.add(count)
            whole = make.add(make.mul(divisor, quotient), remainder)
            self.equations.append(make.sub(self._without_divisions(a), whole))
            self.divisions[a, divisor] = quotient, remainder
        return self.divisions[a, divisor]

    def _new(self, name: str, extent: Expr) -> Var:
        var = Var.fresh(name)
        self.extents[var] = Simplifier(Facts())(make.maximum(extent, 0))
        self.unknown.add(var)
        return var

    def _split(self, index: Expr) -> tuple[dict[Var, Expr], Expr]:
        """The factor of each unknown, and the rest."""
        form = Linear.of(index)
        slopes: dict[Var, Expr] = {}
        rest: Expr = Int(form.constant)
        for atom, coefficient in form.terms.items():
            factor: Expr = Int(coefficient)
            own: Mapping[Var, Expr] = {}
            left = atom
            if atom in self.unknown and isinstance(atom, Var):
                own, left = {atom: make.ONE}, make.ZERO
            elif isinstance(atom, Binary) and not self.unknown.isdisjoint(atom.variables):
                size, inner = (atom.a, atom.b) if is_of_sizes(atom.a) else (atom.b, atom.a)
                factor, (own, left) = make.mul(factor, size), self._split(inner)
            rest = make.add(rest, make.mul(factor, left))
            for var, slope in own.items():
                slopes[var] = canonical(make.add(slopes.get(var, make.ZERO), make.mul(factor, slope)))
        return {var: slopes[var] for var in self.extents if slopes.get(var, make.ZERO) is not make.ZERO}, rest

    def _eliminate(self, slopes: dict[Var, Expr], rest: Expr) -> None:
        """Make the sum of the rest and each unknown times its slope 0. The longest strides go first."""
        while slopes:
            var = max(slopes, key=lambda v: (abs(_magnitude(slopes[v])), _magnitude(self.extents[v])))
            if _magnitude(slopes[var]) < 0:
                slopes, rest = {v: canonical(make.sub(0, c)) for v, c in slopes.items()}, make.sub(0, rest)
            slope = slopes.pop(var)
            others = make.ZERO
            for other, factor in slopes.items():
                others = make.add(others, make.mul(factor, other))
            if slope is make.ONE:
                return self._settle(var, make.sub(make.sub(0, rest), others))
            low, high = self._range(others)
            count = low and high and self._is_positive(slope) and self._multiples(make.sub(high, low), slope)
            if not (low and count) or _magnitude(count) > max(_magnitude(self.extents[var]) - 1, 1):
                self.unknown.remove(var)  # it has fewer steps than there are ways to meet the equation
                rest = make.add(rest, make.mul(slope, var))
                continue
            self.unknown -= rest.variables
            back = make.ZERO if count is make.ONE else self._new("tap", count)
            reach = normal_form(make.sub(make.sub(0, rest), low))
            self._settle(var, make.sub(make.floordiv(reach, slope), back))
            self.unknown.discard(back)
            rest = make.sub(make.sub(make.sub(0, low), make.mod(reach, slope)), make.mul(slope, back))
        self.conditions.append(make.eq(normal_form(rest), 0))
        return None

    def _multiples(self, span: Expr, slope: Expr) -> Expr:
        """The most multiples of the slope that lie within that span of each other."""
        if self._is_positive(canonical(make.sub(slope, span))):
            return make.ONE
        return self.known(make.add(make.floordiv(span, slope), 1))

    def _settle(self, var: Var, value: Expr) -> None:
        self.unknown.remove(var)
        self.values = {other: substitute(each, {var: value}) for other, each in self.values.items()}
        self.values[var] = value
