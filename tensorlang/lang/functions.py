"""Element functions that are exact or correctly rounded."""

from __future__ import annotations

import math

from tensorlang.errors import DefinitionError
from tensorlang.ir.expr import Call, Op, Select
from tensorlang.ir.types import BOOL, FLOAT32, FLOAT64, INT8
from tensorlang.lang import operators, promotion
from tensorlang.lang.dtypes import DTypeLike, as_dtype
from tensorlang.lang.expression import Expr, ExprLike, operand
from tensorlang.lang.promotion import Operand, cast, common_type, float_type, stored_type


def where(condition: ExprLike, x: ExprLike, y: ExprLike) -> Expr:
    """`x` where the condition holds, else `y`. Only the chosen side has to be in bounds."""
    test, then, otherwise = operand(condition), operand(x), operand(y)
    as_bool = Operand(cast(test, BOOL), test.weak)
    dtype = common_type(as_bool, then, otherwise)
    node = Select(as_bool.node, promotion.convert(then, dtype), promotion.convert(otherwise, dtype))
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
    result = Operand(promotion.convert(value, dtype), value.weak and all(bound.weak for _, bound in bounds))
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
    weak = all(each.weak for each in operands)
    a, b, c = (Expr(Operand(promotion.convert(each, dtype), weak)) for each in operands)
    return a * b + c


def float_call(name: str, *arguments: ExprLike) -> Expr:
    operands = [operand(argument) for argument in arguments]
    dtype = float_type(*operands)
    node = Call(name, tuple(promotion.convert(each, dtype) for each in operands))
    return Expr(Operand(node, all(each.weak for each in operands)))


def negative(x: ExprLike) -> Expr:
    """`-x`."""
    return Expr(operators.negative(operand(x)))


def sign(x: ExprLike) -> Expr:
    """-1, 0 or 1, in the type of `x`. NaN stays NaN."""
    value = _in_arithmetic(x)
    if value.node.dtype == BOOL:
        raise DefinitionError("sign takes a number, not a bool. Convert it with astype.")
    if not value.node.dtype.is_float:
        return clip(value, -1, 1)
    return where(value > 0, 1, where(value < 0, -1, abs(value)))


def square(x: ExprLike) -> Expr:
    """`x * x`. Integers wrap."""
    value = _in_arithmetic(x)
    if value.node.dtype == BOOL:
        value = value.astype(INT8)
    return value * value


def rint(x: ExprLike) -> Expr:
    """The nearest whole number, as a float. A tie goes to the even one."""
    return float_call("rint", x)


def floor(x: ExprLike) -> Expr:
    """The greatest whole number that is not above `x`, in the type of `x`."""
    return _rounded("floor", x)


def ceil(x: ExprLike) -> Expr:
    """The least whole number that is not below `x`, in the type of `x`."""
    return _rounded("ceil", x)


def trunc(x: ExprLike) -> Expr:
    """`x` without its fraction, in the type of `x`."""
    return _rounded("trunc", x)


def isnan(x: ExprLike) -> Expr:
    """Whether `x` is NaN."""
    value = _in_arithmetic(x)
    return Expr(operators.binary(Op.NE, value.as_operand(), value.as_operand()))


def isinf(x: ExprLike) -> Expr:
    """Whether `x` is an infinity of either sign."""
    return Expr(operators.binary(Op.EQ, abs(x).as_operand(), operand(math.inf)))


def isfinite(x: ExprLike) -> Expr:
    """Whether `x` is neither an infinity nor NaN."""
    return abs(x) < math.inf


def bitwise_not(x: ExprLike) -> Expr:
    """`~x`."""
    _require_bits("bitwise_not", operand(x), "an integer or a bool")
    return Expr(operators.invert(operand(x)))


def popcount(x: ExprLike) -> Expr:
    """How many of an integer's two's-complement bits are set, in its own type."""
    return _count_bits("popcount", operand(x))


def count_leading_zeros(x: ExprLike) -> Expr:
    """How many zeros precede an integer's highest set bit, in its own type. For 0 it is the type's width."""
    return _count_bits("count_leading_zeros", operand(x))


def convert(x: ExprLike, dtype: DTypeLike) -> Expr:
    """`astype`, except that a float goes to the nearest integer, and an integer saturates too."""
    value, wanted = Expr(operand(x)), as_dtype(dtype)
    if not wanted.is_integer or value.node.dtype == BOOL:
        return value.astype(wanted)
    if not value.node.dtype.is_integer:
        return rint(value.astype(FLOAT64 if value.node.dtype == FLOAT64 else FLOAT32)).astype(wanted)
    own = value.node.dtype
    lo, hi = wanted.lowest if wanted.lowest > own.lowest else None, min(wanted.highest, own.highest)
    return clip(value, lo, hi if hi < own.highest else None).astype(wanted)


def _in_arithmetic(x: ExprLike) -> Expr:
    """A quantized element as its real value, and any other as it is."""
    value = operand(x)
    return Expr(Operand(cast(value, common_type(value)), value.weak))


def _rounded(name: str, x: ExprLike) -> Expr:
    value = _in_arithmetic(x)
    return float_call(name, value) if value.node.dtype.is_float else value


def _require_bits(name: str, x: Operand, expected: str) -> None:
    if common_type(x).is_float:
        raise DefinitionError(
            f"{name} takes {expected}, not {x.node.dtype}. Use view for its bits, or astype for its value."
        )


def _count_bits(name: str, x: Operand) -> Expr:
    if x.node.dtype == BOOL:
        raise DefinitionError(f"{name} takes an integer, not a bool. Convert it with astype.")
    _require_bits(name, x, "an integer")
    return Expr(Operand(Call(name, (promotion.convert(x, stored_type(x)),)), x.weak))
