"""Element functions that are not operators."""

from __future__ import annotations

from tensorlang.ir.expr import Call, Op, Select
from tensorlang.ir.types import BOOL
from tensorlang.lang import operators
from tensorlang.lang.expression import Expr, ExprLike, operand
from tensorlang.lang.promotion import Operand, cast, common_type, convert, float_type


def where(condition: ExprLike, x: ExprLike, y: ExprLike) -> Expr:
    """`x` where the condition holds, else `y`. Only the chosen side has to be in bounds."""
    test, then, otherwise = operand(condition), operand(x), operand(y)
    as_bool = Operand(cast(test, BOOL), test.weak)
    dtype = common_type(as_bool, then, otherwise)
    node = Select(as_bool.node, convert(then, dtype), convert(otherwise, dtype))
    return Expr(Operand(node, test.weak and then.weak and otherwise.weak))


def minimum(x: ExprLike, y: ExprLike) -> Expr:
    """The lesser of two values, or NaN if either is."""
    return Expr(operators.binary(Op.MIN, operand(x), operand(y)))


def maximum(x: ExprLike, y: ExprLike) -> Expr:
    """The greater of two values, or NaN if either is."""
    return Expr(operators.binary(Op.MAX, operand(x), operand(y)))


def clip(x: ExprLike, lo: ExprLike | None, hi: ExprLike | None) -> Expr:
    """`minimum(maximum(x, lo), hi)`. A bound of None is left out."""
    value = operand(x)
    bounds = [(op, operand(bound)) for op, bound in ((Op.MAX, lo), (Op.MIN, hi)) if bound is not None]
    dtype = common_type(value, *(bound for _, bound in bounds))
    result = Operand(convert(value, dtype), value.weak and all(bound.weak for _, bound in bounds))
    for op, bound in bounds:
        literal = bound.literal if dtype.is_integer else None
        beyond_type = literal is not None and (
            literal < dtype.lowest if op is Op.MAX else literal > dtype.highest
        )
        if not beyond_type:
            result = operators.binary(op, result, bound)
    return Expr(result)


def abs(x: ExprLike) -> Expr:
    """The magnitude. The least value of a signed integer type stays as it is."""
    return Expr(operators.absolute(operand(x)))


def sqrt(x: ExprLike) -> Expr:
    """The square root, correctly rounded."""
    return float_call("sqrt", x)


def fma(x: ExprLike, y: ExprLike, z: ExprLike) -> Expr:
    """`x * y + z`, rounded once."""
    operands = operand(x), operand(y), operand(z)
    dtype = common_type(*operands)
    if dtype.is_float:
        return float_call("fma", x, y, z)
    a, b, c = (Expr(Operand(convert(each, dtype), all(op.weak for op in operands))) for each in operands)
    return a * b + c


def float_call(name: str, *arguments: ExprLike) -> Expr:
    operands = [operand(argument) for argument in arguments]
    dtype = float_type(*operands)
    node = Call(name, tuple(convert(each, dtype) for each in operands))
    return Expr(Operand(node, all(each.weak for each in operands)))
