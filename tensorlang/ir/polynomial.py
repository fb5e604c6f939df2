"""Sizes in normal form: `B * (S * 12)` is `12 * (B * S)`, and `(B * S * 384) // (S * 32)` is `12 * B`.

A polynomial is a Linear whose atoms are monomials. Shapes are compared while a program is defined, before
its cache key is known, so this does without sympy. Everything later goes to `arith/polynomial.py`.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Expr, Int, Op
from tensorlang.ir.linear import Linear
from tensorlang.ir.traverse import postorder, walk
from tensorlang.ir.types import INDEX

# Expansion is exponential at worst, so a larger product stays as it is written.
_MOST_TERMS = 1024
_HIGHEST_DEGREE = 64


@functools.lru_cache(1 << 12)
def canonical(size: Expr) -> Expr:
    """One spelling for equal sizes. It takes a divisor not to be 0, as `reshape` does."""
    return _expression(_polynomial(size, divides=True))


def shortened(size: Expr) -> Expr:
    """Multiplied out if terms then cancel, as in `(N + 1) * M - N * M`. Otherwise factors show its sign."""
    if not any(isinstance(atom, Binary) and atom.op is Op.MUL for atom in Linear.of(size).terms):
        return size
    expanded = _expression(_polynomial(size, divides=False))
    return min(size, expanded, key=lambda spelling: sum(bool(node.children) for node in walk(spelling)))


def factors(monomial: Expr, most: int = _HIGHEST_DEGREE) -> list[Expr]:
    """Each is an atom. After `most` of them, the rest is one factor."""
    found: list[Expr] = []
    while len(found) < most and isinstance(monomial, Binary) and monomial.op is Op.MUL:
        if not all(side in Linear.of(side).terms for side in (monomial.a, monomial.b)):
            break
        found.append(monomial.b)
        monomial = monomial.a
    return [monomial, *reversed(found)]


def _polynomial(size: Expr, divides: bool) -> Linear:
    def operands(part: Expr) -> tuple[Expr, ...]:
        match part:
            case Binary(_, a, b) if part.dtype == INDEX:
                return a, b
            case Call("negative", args):
                return args
        return ()

    forms: dict[Expr, Linear] = {}
    for part in postorder([size], operands):
        match part:
            case Binary(Op.ADD | Op.SUB as op, a, b):
                forms[part] = forms[a].plus(forms[b], 1 if op is Op.ADD else -1)
            case Binary(Op.MUL, a, b):
                forms[part] = _times(forms[a], forms[b])
            case Binary(Op.FLOORDIV | Op.MOD as op, a, b) if divides:
                forms[part] = _divided(op, forms[a], forms[b])
            case Binary(op, a, b):
                forms[part] = _atom(op, forms[a], forms[b])
            case Call("negative", (a,)):
                forms[part] = -forms[a]
            case _:
                forms[part] = Linear.of(part)
    return forms[size]


@functools.lru_cache(1 << 12)
def _spelling(atom: Expr) -> str:
    """A sort key that is the same in every process. A tall atom is slow to print, and is sorted often."""
    return repr(atom)


def _terms(polynomial: Linear) -> list[tuple[list[Expr], int]]:
    """The factors and the coefficient of each, in graded lexicographic order."""
    terms = [(factors(monomial), coefficient) for monomial, coefficient in polynomial.terms.items()]
    if len(terms) > 1:
        terms.sort(key=lambda term: (-len(term[0]), list(map(_spelling, term[0]))))
    return [*terms, ([], polynomial.constant)] if polynomial.constant else terms


def _term(atoms: Iterable[Expr], coefficient: int) -> Linear:
    ordered = list(atoms)
    if len(ordered) > 1:
        ordered.sort(key=_spelling)
    return Linear.of(functools.reduce(make.mul, ordered, make.ONE)) * coefficient


def _expression(polynomial: Linear) -> Expr:
    return sum((_term(*term) for term in _terms(polynomial)), Linear()).expr()


def _atom(op: Op, a: Linear, b: Linear) -> Linear:
    sides = _expression(a), _expression(b)
    node = make.binary(op, *sides)
    return _polynomial(node, divides=False) if node in sides or isinstance(node, Int) else Linear({node: 1})


def _times(a: Linear, b: Linear) -> Linear:
    if not a.terms or not b.terms:
        return a * b.constant if a.terms else b * a.constant
    left, right = _terms(a), _terms(b)
    if len(left) * len(right) > _MOST_TERMS or len(left[0][0]) + len(right[0][0]) > _HIGHEST_DEGREE:
        return _atom(Op.MUL, a, b)
    return sum((_term(x + y, c * d) for x, c in left for y, d in right), Linear())


def _divided(op: Op, a: Linear, b: Linear) -> Linear:
    if (exact := _exact_quotient(a, b)) is not None:
        return exact if op is Op.FLOORDIV else Linear()
    if op is Op.MOD or b.terms or b.constant <= 0:
        return _atom(op, a, b)
    whole, rest = a.multiples(b.constant)
    return _atom(op, rest, b) + whole


def _exact_quotient(a: Linear, b: Linear) -> Linear | None:
    """Long division, if it leaves nothing."""
    if not (divisor := _terms(b)):
        return None
    (below, unit), quotient = divisor[0], Linear()
    for _ in range(_MOST_TERMS):
        if not (dividend := _terms(a)):
            return quotient
        above, coefficient = dividend[0]
        if Counter(below) - Counter(above) or coefficient % unit:
            break
        term = _term((Counter(above) - Counter(below)).elements(), coefficient // unit)
        quotient, a = quotient + term, a - _times(term, b)
    return None
