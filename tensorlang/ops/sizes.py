"""Sizes in one spelling: `B * (S * 12)` is `12 * S * B` and `(B * S * 384) // (S * 32)` is `12 * B`."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorlang.errors import DefinitionError
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Int, Op
from tensorlang.ir.linear import Linear
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import INDEX
from tensorlang.lang.expression import Expr, as_index, is_size, public_size

Size = int | Expr
_Monomial = tuple[ir.Expr, ...]  # sorted factors, none of which is a sum or a product
_Polynomial = dict[_Monomial, int]


def size_node(value: object, role: str = "a size") -> ir.Expr:
    """An integer, the name of a Dim or an expression of Dims. It may be negative."""
    node = ir.Var.size(value) if isinstance(value, str) else as_index(value, role)
    if not is_size(node):
        raise DefinitionError(f"{role} may hold only integers and Dims, not {node}.")
    return canonical(node)


def size(value: object, role: str = "a size") -> Size:
    """The same, as users see it: an int wherever it holds no Dim."""
    return public_size(size_node(value, role))


def same_size(a: Size, b: Size) -> bool:
    return a == b if isinstance(a, int) and isinstance(b, int) else size_node(a) is size_node(b)


def is_one(value: Size) -> bool:
    return isinstance(value, int) and value == 1


def product(sizes: Iterable[Size]) -> Size:
    return public_size(canonical(functools.reduce(make.mul, map(size_node, sizes), make.ONE)))


def is_never_negative(value: Size) -> bool:
    def follows(factor: ir.Expr) -> bool:
        if isinstance(factor, Binary) and factor.op in (Op.FLOORDIV, Op.MOD, Op.MIN, Op.MAX):
            a, b = (is_never_negative(public_size(side)) for side in (factor.a, factor.b))
            return (a or b) if factor.op is Op.MAX else b and (a or factor.op is Op.MOD)
        return isinstance(factor, ir.Var)

    terms = _polynomial(size_node(value)).items()
    return all(coefficient > 0 and all(map(follows, factors)) for factors, coefficient in terms)


def as_integer(value: object, role: str, least: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise DefinitionError(f"{role} must be an integer, found {value!r}.")
    if least is not None and value < least:
        raise DefinitionError(f"{role} must be at least {least}, found {value}.")
    return int(value)


def entries(value: Any) -> list[Any]:
    """One thing or a sequence of them, as a list."""
    listed = value.tolist() if isinstance(value, np.ndarray) else value
    return list(listed) if isinstance(listed, tuple | list | range) else [listed]


def as_axis(axis: object, rank: int, operator: str) -> int:
    number = as_integer(axis, f"an axis of {operator}")
    if not -rank <= number < rank:
        raise DefinitionError(f"{operator} names axis {number}, but the rank is {rank}.")
    return number % rank


def as_axes(axis: object, rank: int, operator: str) -> tuple[int, ...]:
    """In the order given. None is every axis."""
    axes = tuple(as_axis(each, rank, operator) for each in entries(range(rank) if axis is None else axis))
    if len(set(axes)) < len(axes):
        raise DefinitionError(f"{operator} names an axis twice in {axis}.")
    return axes


@functools.lru_cache(1 << 12)
def canonical(node: ir.Expr) -> ir.Expr:
    return _expression(_polynomial(node))


def _polynomial(node: ir.Expr) -> _Polynomial:
    def operands(part: ir.Expr) -> tuple[ir.Expr, ...]:
        match part:
            case Binary(_, a, b) if part.dtype == INDEX:
                return a, b
            case Call("negative", args):
                return args
        return ()

    forms: dict[ir.Expr, _Polynomial] = {}
    for part in postorder([node], operands):
        match part:
            case Int(value):
                forms[part] = {(): value} if value else {}
            case Binary(Op.ADD | Op.SUB as op, a, b):
                forms[part] = _plus(forms[a], forms[b], 1 if op is Op.ADD else -1)
            case Binary(Op.MUL, a, b):
                forms[part] = _times(forms[a], forms[b])
            case Binary(Op.FLOORDIV, a, b):
                forms[part] = _quotient(forms[a], forms[b])
            case Binary(Op.MOD, a, b) if _exact_quotient(forms[a], forms[b]) is not None:
                forms[part] = {}
            case Binary(op, a, b):
                forms[part] = _atom(op, forms[a], forms[b])
            case Call("negative", (a,)):
                forms[part] = _plus({}, forms[a], -1)
            case _:
                forms[part] = {(part,): 1}
    return forms[node]


def _expression(polynomial: _Polynomial) -> ir.Expr:
    terms = sorted(polynomial.items(), key=lambda term: _degree_order(term[0]))
    atoms = {functools.reduce(make.mul, factors): coefficient for factors, coefficient in terms if factors}
    return Linear(atoms, polynomial.get((), 0)).expr()


def _degree_order(factors: _Monomial) -> tuple[int, list[str]]:
    return -len(factors), list(map(repr, factors))


def _atom(op: Op, a: _Polynomial, b: _Polynomial) -> _Polynomial:
    node = make.binary(op, _expression(a), _expression(b))
    return {(node,): 1} if isinstance(node, Binary) and node.op is op else _polynomial(node)


def _plus(a: _Polynomial, b: _Polynomial, times: int = 1) -> _Polynomial:
    totals = {factors: a.get(factors, 0) + times * b.get(factors, 0) for factors in a | b}
    return {factors: coefficient for factors, coefficient in totals.items() if coefficient}


def _times(a: _Polynomial, b: _Polynomial) -> _Polynomial:
    total: _Polynomial = {}
    for factors, coefficient in a.items():
        total = _plus(
            total, {tuple(sorted(factors + more, key=repr)): c for more, c in b.items()}, coefficient
        )
    return total


def _quotient(a: _Polynomial, b: _Polynomial) -> _Polynomial:
    if (exact := _exact_quotient(a, b)) is not None:
        return exact
    if b.keys() != {()} or b[()] < 0:
        return _atom(Op.FLOORDIV, a, b)
    whole = {factors: c // b[()] for factors, c in a.items() if not factors or c % b[()] == 0}
    return _plus(_atom(Op.FLOORDIV, _plus(a, whole, -b[()]), b), whole)


def _exact_quotient(a: _Polynomial, b: _Polynomial) -> _Polynomial | None:
    """Long division, if it leaves nothing."""
    if not b:
        return None
    leading = min(b, key=_degree_order)
    quotient: _Polynomial = {}
    while a:
        factors = min(a, key=_degree_order)
        if Counter(leading) - Counter(factors) or a[factors] % b[leading]:
            return None
        term = {tuple((Counter(factors) - Counter(leading)).elements()): a[factors] // b[leading]}
        quotient, a = _plus(quotient, term), _plus(a, _times(term, b), -1)
    return quotient
