"""Products and exact quotients of index expressions, by sympy's polynomial normal form.

Atoms go in as plain symbols, since sympy's own `floor` and `Mod` give wrong answers. Affine arithmetic
never comes here, so most kernels compile without importing sympy.
"""

from __future__ import annotations

import functools
from typing import Any

from tensorlang.ir.expr import Binary, Expr, Op
from tensorlang.ir.linear import Linear, age

# Expansion is exponential at worst, so larger products stay as they are written.
_MOST_TERMS = 64
_HIGHEST_DEGREE = 8


def product(a: Linear, b: Linear) -> Linear:
    """`a * b` as a sum of monomials. A product of sizes alone stays factored, which keeps its sign plain."""
    if not a.terms or not b.terms:
        return a * b.constant if a.terms else b * a.constant
    only_sizes = all(var.is_size for side in (a, b) for atom in side.terms for var in atom.variables)
    too_large = (len(a.terms) + 1) * (len(b.terms) + 1) > _MOST_TERMS
    if only_sizes or too_large or _degree(a) + _degree(b) > _HIGHEST_DEGREE:
        return Linear({_monomial([a.expr(), b.expr()]): 1})
    symbols = _Symbols()
    return symbols.linear(symbols.polynomial(a) * symbols.polynomial(b))


def split_multiples(dividend: Linear, divisor: Linear) -> tuple[Linear, Linear]:
    """A quotient and a rest, with `dividend == quotient * divisor + rest` and integer coefficients."""
    wanted = {factor for atom in divisor.terms for factor in _factors(atom)}
    if not any(factor in wanted for atom in dividend.terms for factor in _factors(atom)):
        return Linear(), dividend
    import sympy

    symbols = _Symbols()
    below, above = symbols.polynomial(divisor), symbols.polynomial(dividend)
    quotient, rest = sympy.div(above, below, *symbols.atoms, domain="ZZ", auto=False)
    return symbols.linear(quotient), symbols.linear(rest)


def _factors(atom: Expr) -> list[Expr]:
    """The factors of a monomial, each one an atom; past the highest degree, the rest is one factor."""
    factors: list[Expr] = []
    while len(factors) < _HIGHEST_DEGREE and isinstance(atom, Binary) and atom.op is Op.MUL:
        if not (_is_atom(atom.a) and _is_atom(atom.b)):
            break
        factors.append(atom.b)
        atom = atom.a
    return [*factors, atom]


def _is_atom(expr: Expr) -> bool:
    return expr in Linear.of(expr).terms


def _degree(linear: Linear) -> int:
    return max(len(_factors(atom)) for atom in linear.terms)


def _monomial(factors: list[Expr]) -> Expr:
    ordered = sorted(factors, key=lambda factor: (age(factor), factor.height))
    return functools.reduce(lambda a, b: Binary(Op.MUL, a, b), ordered)


class _Symbols:
    """A translation to sympy and back."""

    def __init__(self) -> None:
        self.symbols: dict[Expr, Any] = {}
        self.atoms: dict[Any, Expr] = {}

    def polynomial(self, linear: Linear) -> Any:
        import sympy

        terms = [sympy.Mul(c, *map(self._symbol, _factors(atom))) for atom, c in linear.terms.items()]
        return sympy.Add(linear.constant, *terms)

    def _symbol(self, atom: Expr) -> Any:
        import sympy

        if atom not in self.symbols:
            self.symbols[atom] = symbol = sympy.Symbol(f"x{len(self.symbols)}")
            self.atoms[symbol] = atom
        return self.symbols[atom]

    def linear(self, polynomial: Any) -> Linear:
        import sympy

        total = Linear()
        for powers, coefficient in sympy.Poly(polynomial, *self.atoms).terms():
            factors = [atom for atom, n in zip(self.atoms.values(), powers, strict=True) for _ in range(n)]
            total += (Linear({_monomial(factors): 1}) if factors else Linear(None, 1)) * int(coefficient)
        return total
