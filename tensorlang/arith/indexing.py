"""Arithmetic on integer data as arithmetic on indices, wherever it cannot wrap. Only that can be proved."""

from __future__ import annotations

from tensorlang.arith.facts import Facts, memoized
from tensorlang.ir import make
from tensorlang.ir.expr import COMPARISONS, FALSE, TRUE, Binary, Call, Cast, Expr, Int, Op, Select, Var
from tensorlang.ir.linear import Linear, normal_form
from tensorlang.ir.types import BOOL, INDEX, INT64, MAX_SIZE

_BOUNDED = 1 << 60  # a few terms of this magnitude add up without wrapping
_TALLEST = 24


def as_index(value: Expr, facts: Facts) -> Expr:
    """What it cannot follow stays in its own type, as one atom."""
    return normal_form(_as_index(value, facts, _TALLEST))


def is_bounded(index: Expr, facts: Facts) -> bool:
    """Whether it stays far from wrapping, in whatever order its terms are added."""
    return _magnitude(index, facts) <= _BOUNDED


def _magnitude(index: Expr, facts: Facts) -> float:
    form = Linear.of(index)
    return abs(form.constant) + sum(abs(c) * _largest(facts, atom) for atom, c in form.terms.items())


@memoized
def _largest(facts: Facts, atom: Expr) -> float:
    match atom:
        case Var():
            return min(MAX_SIZE, max(-facts.least(Linear.of(atom)), facts.greatest(Linear.of(atom))))
        case Binary(Op.MUL, a, b):
            return _magnitude(a, facts) * _magnitude(b, facts)
        case Binary(_, a, b) | Select(_, a, b):
            return max(_magnitude(a, facts), _magnitude(b, facts))
    return max(-facts.least(Linear.of(atom)), facts.greatest(Linear.of(atom)))


def _as_index(value: Expr, facts: Facts, depth: int) -> Expr:
    whole = make.cast(INDEX, value)
    if value.dtype != INT64 or not depth:
        return whole
    match value:
        case Cast(_, inner) if inner.dtype.is_integer and inner.dtype.highest <= INT64.highest:
            return make.cast(INDEX, inner)
        case Call("negative", (a,)):
            return _as_index(Binary(Op.SUB, Int(0, INT64), a), facts, depth)
        case Binary(op, a, b) if op in (Op.ADD, Op.SUB, Op.MUL, Op.FLOORDIV, Op.MOD, Op.MIN, Op.MAX):
            x, y = (_as_index(side, facts, depth - 1) for side in (a, b))
            found = make.binary(op, x, y)
            if _is_followed(op, x, y) and all(is_bounded(each, facts) for each in (x, y, found)):
                return found
        case Select(condition, a, b):
            x, y = (_as_index(side, facts, depth - 1) for side in (a, b))
            if is_bounded(x, facts) and is_bounded(y, facts):
                return make.select(as_condition(condition, facts), x, y)
    return whole


def _is_followed(op: Op, a: Expr, b: Expr) -> bool:
    """Products and quotients of two things that vary lead to no proof, and would cost sympy's import."""
    if op in (Op.FLOORDIV, Op.MOD):
        return _is_of_sizes(b)
    return op is not Op.MUL or _is_of_sizes(a) or _is_of_sizes(b)


def _is_of_sizes(index: Expr) -> bool:
    return not index.reads_memory and all(var.is_size for var in index.variables)


def as_condition(value: Expr, facts: Facts) -> Expr:
    """With its comparisons on indices, and its choices between truths as `&` and `|`."""
    if value.dtype != BOOL or value.height > 4 * _TALLEST:
        return value
    match value:
        case Binary(op, a, b) if op in COMPARISONS and a.dtype == INT64:
            x, y = as_index(a, facts), as_index(b, facts)
            if is_bounded(x, facts) and is_bounded(y, facts):
                return make.binary(op, x, y)
        case Select(condition, then, otherwise) if not value.reads_memory:
            return logical(condition, then, otherwise)
    return value


def logical(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """A choice between truths, each of which is safe to compute anywhere."""
    if otherwise is FALSE or otherwise is condition:
        return make.all_of([condition, then])
    if then is TRUE or then is condition:
        return make.any_of([condition, otherwise])
    if then is FALSE:
        return make.all_of([make.negate(condition), otherwise])
    if otherwise is TRUE:
        return make.any_of([make.negate(condition), then])
    return make.select(condition, then, otherwise)
