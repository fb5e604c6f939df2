"""Rounding to whole numbers, and NumPy's floor division and remainder of floats."""

from __future__ import annotations

import math
from typing import cast

from tensorlang.ir.expr import Binary, Cast, Expr, Float, Op
from tensorlang.mathlib.floats import MathContext, format_of
from tensorlang.mathlib.lane import Lane, call, copysign, rarely, where


def _has_instruction(context: MathContext) -> bool:
    return not context.target.is_x86 or "sse4.1" in context.target.features


def rint(context: MathContext, x: Lane) -> Lane:
    if _has_instruction(context):
        return call("rint", x)
    all_whole = 2.0 ** format_of(x).fraction_bits
    return where(abs(x) < all_whole, copysign(abs(x) + all_whole - all_whole, x), x)


def floor(context: MathContext, x: Lane) -> Lane:
    if _has_instruction(context):
        return call("floor", x)
    nearest = rint(context, x)
    return where(nearest > x, nearest - 1, nearest)


def ceil(context: MathContext, x: Lane) -> Lane:
    return call("ceil", x) if _has_instruction(context) else -floor(context, -x)


def trunc(context: MathContext, x: Lane) -> Lane:
    return call("trunc", x) if _has_instruction(context) else copysign(floor(context, abs(x)), x)


def fmod(context: MathContext, a: Lane, b: Lane) -> Lane:
    """A rounded quotient is at most one too large, and a fused product leaves the rest exact either way."""
    if not context.target.has_fma:
        return call("fmod", a, b)
    quotient = trunc(context, abs(a) / abs(b))
    rest = call("fma", -quotient, abs(b), abs(a))
    is_usual = (quotient < 2.0 ** format_of(a).fraction_bits) & (abs(b) < math.inf)
    return rarely(~is_usual, call("fmod", a, b), copysign(where(rest < 0, rest + abs(b), rest), a))


def remainder(context: MathContext, a: Lane, b: Lane) -> Lane:
    rest = fmod(context, a, b)
    return where(rest.equals(0), copysign(0, b), where(_signs_differ(rest, b), rest + b, rest))


def floor_divide(context: MathContext, a: Lane, b: Lane) -> Lane:
    rest = fmod(context, a, b)
    near = (a - rest) / b
    near = where(rest.differs(0) & _signs_differ(rest, b), near - 1, near)
    whole = floor(context, near)
    whole = where(near - whole > 0.5, whole + 1, whole)
    return where(b.equals(0), a / b, where(near.equals(0), copysign(0, a / b), whole))


def _signs_differ(a: Lane, b: Lane) -> Lane:
    return (a < 0) ^ (b < 0)


def is_scaled_integer(node: Expr) -> bool:
    """Whether it divides an integer by a constant, as `pixel / 255` does, and so stays in range."""
    match node:
        case Binary(Op.DIV, Cast(dtype, whole), Float(divisor)) if (
            whole.dtype.is_integer and dtype.bits >= 32
        ):
            return 2**-32 < abs(divisor) < 2**32 and abs(math.frexp(divisor)[0]) != 0.5
    return False


def scaled_integer(x: Lane, divisor: Lane) -> Lane:
    """The exact remainder of a product with the reciprocal corrects it to the quotient's very bits."""
    inverse = 1 / x.dtype.numpy.type(cast(Float, divisor.node).value)
    estimate = x * float(inverse)
    return call("fma", call("fma", -estimate, divisor, x), float(inverse), estimate)
