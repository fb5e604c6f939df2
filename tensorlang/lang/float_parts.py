"""The composed element functions that take a float apart, or step to its neighbours."""

from __future__ import annotations

import math

from tensorlang.errors import DefinitionError
from tensorlang.ir.types import BOOL, FLOAT16, INT32, DType
from tensorlang.lang.calls import float_call, rounded_once, where
from tensorlang.lang.expression import Expr, ExprLike, operand
from tensorlang.lang.promotion import Operand, convert, float_type, require_real

_WIDEST_SHIFT = 4096  # more than from the least float64 to the greatest


def signbit(x: ExprLike) -> Expr:
    """Whether the sign bit is set, as it is in -0.0."""
    (value,) = _as_floats("signbit", x)
    return _as_weak_as(_bits(value) < 0, x)


def nextafter(x: ExprLike, y: ExprLike) -> Expr:
    """The next float after `x` in the direction of `y`."""
    start, goal = _as_floats("nextafter", x, y)
    dtype = start.node.dtype
    outward = _bits(float_call("copysign", start, goal - start)) + 1
    moved = where((start == 0) | ((goal > start) ^ (start < 0)), outward, _bits(start) - 1).view(dtype)
    arrived = start if dtype == FLOAT16 else goal  # which of two zeros NumPy gives
    result = where((start < goal) | (start > goal), moved, where(start == goal, arrived, start + goal))
    return _as_weak_as(result, x, y)


def spacing(x: ExprLike) -> Expr:
    """The step to the next float away from zero. In float16 it is the step up, as in NumPy."""
    (value,) = _as_floats("spacing", x)
    if value.node.dtype == FLOAT16:
        return where(abs(value) < math.inf, nextafter(value, math.inf) - value, math.nan)
    unsigned_zero = where(value == 0, 0, value)
    return _as_weak_as((_bits(unsigned_zero) + 1).view(value.node.dtype) - value, x)


def ldexp(x: ExprLike, n: ExprLike) -> Expr:
    """`x * 2**n` for an integer `n`, rounded once."""
    count = Expr(operand(n))
    if not (count.node.dtype.is_integer or count.node.dtype == BOOL):
        raise DefinitionError(f"the exponent of ldexp is an integer, not {count.node.dtype}. Use astype.")

    def scaled(value: Expr) -> Expr:
        shift = count.astype(value.node.dtype)
        shift = where(
            shift > _WIDEST_SHIFT, _WIDEST_SHIFT, where(shift < -_WIDEST_SHIFT, -_WIDEST_SHIFT, shift)
        )
        return float_call("ldexp", value, shift)

    return _as_weak_as(rounded_once("ldexp", scaled, x), x, n)


def frexp(x: ExprLike) -> tuple[Expr, Expr]:
    """`m` and an int32 `n` such that `x` is `m * 2**n`, with `abs(m)` from 1/2 up to 1."""
    return frexp_mantissa(x), frexp_exponent(x)


def frexp_mantissa(x: ExprLike) -> Expr:
    """The first result of `frexp`."""
    return float_call("frexp_mantissa", x)


def frexp_exponent(x: ExprLike) -> Expr:
    """The second result of `frexp`."""
    return float_call("frexp_exponent", x).astype(INT32)


def modf(x: ExprLike) -> tuple[Expr, Expr]:
    """The fraction and the whole part, each with the sign of `x`."""
    return modf_fraction(x), modf_whole(x)


def modf_fraction(x: ExprLike) -> Expr:
    """The first result of `modf`."""
    whole = modf_whole(x)
    return float_call("copysign", where(whole == x, 0, x - whole), x)


def modf_whole(x: ExprLike) -> Expr:
    """The second result of `modf`."""
    return float_call("trunc", x)


def _as_floats(name: str, *arguments: ExprLike) -> list[Expr]:
    operands = list(map(operand, arguments))
    require_real(name, *operands)
    return [Expr(Operand(convert(each, float_type(*operands)), False)) for each in operands]


def _as_weak_as(result: Expr, *arguments: ExprLike) -> Expr:
    return Expr(Operand(result.node, all(operand(each).weak for each in arguments)))


def _bits(x: Expr) -> Expr:
    return x.view(DType("int", x.node.dtype.bits))
