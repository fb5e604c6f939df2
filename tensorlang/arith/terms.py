"""Values as sympy polynomials in opaque atoms, with exact coefficients, and the way back.

sympy collects and cancels. It never sees a float or a deep expression, and never picks the order.
"""

from __future__ import annotations

import functools
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import sympy

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Expr, Float, Int, Op
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import DType

Polynomial = Any  # a sympy sum of rational multiples of monomials, whose exponents may be negative
Powers = list[tuple[int, int, Expr]]  # a monomial: each atom's place in the source, exponent and value

# Beyond these a part is not multiplied out. Constants count toward the degree, which bounds their digits.
_MOST_TERMS = 24
_HIGHEST_DEGREE = 10


class _OutOfRange(Exception):
    """A coefficient that its type would turn into infinity or rob of its digits."""


class Terms:
    """`operands` gives those of a sum, negation, product or quotient, and none for an atom."""

    def __init__(self, operands: Callable[[Expr], Sequence[Expr]]) -> None:
        self._operands = operands
        self._places: dict[Expr, int] = {}
        self._atoms: dict[Polynomial, Expr] = {}
        self._expansions: dict[Expr, tuple[Polynomial, int]] = {}  # each with its degree

    def note(self, expr: Expr) -> int:
        """Its place in the source, which orders the factors of a product."""
        return self._places.setdefault(expr, len(self._places))

    def _atom(self, expr: Expr) -> Polynomial:
        symbol = sympy.Symbol(f"x{self.note(expr)}")
        self._atoms[symbol] = expr
        return symbol

    def _leaf(self, expr: Expr | int) -> Polynomial:
        if isinstance(expr, int):
            return sympy.Integer(expr)
        if isinstance(expr, Int | Float) and math.isfinite(expr.value):
            return sympy.Rational(*expr.value.as_integer_ratio())
        return self._atom(expr)

    def product(self, factors: Iterable[tuple[Expr | int, int]]) -> Polynomial:
        return sympy.Mul(*(self._leaf(factor) ** power for factor, power in factors))

    def expanded(self, expr: Expr) -> Polynomial:
        known = self._expansions
        for part in postorder([expr], lambda part: () if part in known else self._operands(part)):
            if part not in known:
                known[part] = self._expansion(part) or (self._leaf(part), 1)
        return known[expr][0]

    def _expansion(self, expr: Expr) -> tuple[Polynomial, int] | None:
        if not self._operands(expr):
            return None
        (a, a_degree), *second = (self._expansions[operand] for operand in self._operands(expr))
        if not isinstance(expr, Binary):
            return -a, a_degree
        ((b, b_degree),) = second
        if expr.op in (Op.ADD, Op.SUB):
            total = a + b if expr.op is Op.ADD else a - b
            return (total, max(a_degree, b_degree)) if len(_terms(total)) <= _MOST_TERMS else None
        if expr.op is Op.DIV:
            b = 1 / (self._atom(expr.b) if b.is_Add or b == 0 else b)
        if len(_terms(a)) * len(_terms(b)) > _MOST_TERMS or a_degree + b_degree > _HIGHEST_DEGREE:
            return None
        return sympy.Add(*(x * y for x in _terms(a) for y in _terms(b))), a_degree + b_degree

    @staticmethod
    def where_terms_meet(expanded: list[Polynomial], plain: list[Polynomial]) -> list[Polynomial]:
        """Each summand multiplied out if it then has a term like another's, and otherwise as it was."""
        monomials = [[term.as_coeff_Mul()[1] for term in _terms(summand)] for summand in expanded]
        counts = Counter(monomial for each in monomials for monomial in each)
        meets = [any(counts[monomial] > 1 for monomial in each) for each in monomials]
        return [new if met else old for met, new, old in zip(meets, expanded, plain, strict=True)]

    def written(self, summands: Sequence[Polynomial], dtype: DType) -> Expr | None:
        """Their sum, nested to the right: quotients, the constant, then the rest in the order given.

        In integers the constant comes last. None if a coefficient does not fit the type.
        """
        if any(summand.has(sympy.zoo, sympy.nan) for summand in summands):
            return None
        coefficients = sympy.Add(*summands).as_coefficients_dict()
        monomials = dict.fromkeys(
            monomial
            for summand in summands
            for monomial in sorted((term.as_coeff_Mul()[1] for term in _terms(summand)), key=self._powers)
        )
        terms = [
            (coefficient, self._powers(monomial))
            for monomial in monomials
            if (coefficient := _reduced(coefficients.get(monomial, 0), dtype))
        ]
        try:
            return self._sum(terms, dtype) if terms else make.const(0, dtype)
        except _OutOfRange:
            return None

    def _powers(self, monomial: Polynomial) -> Powers:
        pairs = [] if monomial == 1 else [factor.as_base_exp() for factor in sympy.Mul.make_args(monomial)]
        return sorted((self.note(self._atoms[base]), int(power), self._atoms[base]) for base, power in pairs)

    def _sum(self, terms: list[tuple[Any, Powers]], dtype: DType) -> Expr:
        def group(term: tuple[Any, Powers]) -> int:
            coefficient, powers = term
            if not powers:
                return 1 if dtype.is_float else 3
            divides = any(power < 0 or _is_quotient(atom) for _, power, atom in powers)
            return 0 if divides or _is_reciprocal(coefficient, dtype) else 2

        terms = sorted(terms, key=group)
        if terms[0][0] == -1 and terms[0][1]:  # a term that is added goes first, which saves the negation
            first = next((n for n, (coefficient, _) in enumerate(terms) if coefficient > 0), 0)
            terms.insert(0, terms.pop(first))
        # The first term carries its own sign. After it, a - b + c is a - (b - c).
        signs = [True, *(bool(coefficient > 0) for coefficient, _ in terms[1:])]
        parts = [
            _term(c if plus else -c, powers, dtype) for (c, powers), plus in zip(terms, signs, strict=True)
        ]
        total = parts[-1]
        for n in reversed(range(len(parts) - 1)):
            total = Binary(Op.ADD if signs[n] == signs[n + 1] else Op.SUB, parts[n], total)
        return total


def _terms(polynomial: Polynomial) -> tuple[Polynomial, ...]:
    return tuple(sympy.Add.make_args(polynomial))


def _is_quotient(expr: Expr) -> bool:
    return isinstance(expr, Binary) and expr.op is Op.DIV


def _reduced(coefficient: Any, dtype: DType) -> Any:
    fits = dtype.is_float or abs(coefficient) <= dtype.highest
    return coefficient if fits else sympy.Integer(dtype.wrap(int(coefficient)))


def _term(coefficient: Any, powers: Powers, dtype: DType) -> Expr:
    def product(factors: list[Expr]) -> Expr:
        return functools.reduce(functools.partial(Binary, Op.MUL), factors)

    above = [atom for _, power, atom in powers for _ in range(power)]
    below = [atom for _, power, atom in powers for _ in range(-power)]
    if not above:
        top = _constant(coefficient, dtype)
    elif coefficient == 1:
        top = product(above)
    elif coefficient == -1:
        top = Call("negative", (product(above),))
    elif _is_reciprocal(coefficient, dtype):
        top = product(above)
        below.insert(0, _constant(1 / coefficient, dtype))
    else:
        top = Binary(Op.MUL, _constant(coefficient, dtype), product(above))
    return Binary(Op.DIV, top, product(below)) if below else top


@functools.lru_cache(maxsize=1024)
def _is_reciprocal(coefficient: Any, dtype: DType) -> bool:
    """Whether dividing by the inverse is exact where multiplying is not: x / 3 stays a quotient."""
    return dtype.is_float and _error(coefficient, dtype) != 0 and _error(1 / coefficient, dtype) == 0


def _error(number: Any, dtype: DType) -> Any:
    """How far the nearest float lies from it, as a share of it."""
    nearest = _nearest(number, dtype)
    return abs(sympy.Rational(*nearest.as_integer_ratio()) / number - 1) if math.isfinite(nearest) else 1


def _nearest(number: Any, dtype: DType) -> float:
    if abs(number.p) > int(sys.float_info.max) * number.q:
        return math.inf
    return float(make.const(number.p / number.q, dtype).fields[0])


@functools.lru_cache(maxsize=1024)
def _constant(number: Any, dtype: DType) -> Expr:
    if not dtype.is_float:
        return make.const(int(number), dtype)
    if _error(number, dtype) > _spacing(dtype):
        raise _OutOfRange
    return Float(_nearest(number, dtype), dtype)


@functools.cache
def _spacing(dtype: DType) -> float:
    """The gap above 1. Rounding loses a greater share only in the subnormals and on overflow."""
    return float(np.spacing(np.ones((), dtype.numpy)))
