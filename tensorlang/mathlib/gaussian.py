"""The error function and its complement, GELU, and hardswish, which imitates it with straight lines."""

from __future__ import annotations

import math

from tensorlang.ir.types import FLOAT64
from tensorlang.mathlib.coefficients import ERF, ERF_TAIL, ERFC, NORMAL_TAIL
from tensorlang.mathlib.exponential import exp_of_sum, moderate_exp2
from tensorlang.mathlib.floats import MathContext, any_exact_sum, exact_product, sign_is_set
from tensorlang.mathlib.lane import Lane, at_least, at_most, copysign, muladd, polynomial, where

_FITTED_UP_TO, _ERFC_FITTED_UP_TO = 6, 28


def erf(context: MathContext, x: Lane) -> Lane:
    size = abs(x)
    tail = moderate_exp2(context, context.polynomial(size - 1, ERF_TAIL))
    is_flat = size > (_FITTED_UP_TO if x.dtype == FLOAT64 else 4)  # the tail is below half an ULP of 1
    large = copysign(1 - where(is_flat, 0, tail), x)
    return where(size >= 1, large, muladd(x, context.polynomial(x * x, ERF), x))


def erfc(context: MathContext, x: Lane) -> Lane:
    """`exp(-x**2)` times a smooth factor, each with about one rounding."""
    size = at_most(abs(x), _ERFC_FITTED_UP_TO)
    square, square_low = exact_product(context, size, size)
    bell = exp_of_sum(MathContext(x.dtype, context.target), -square, -square_low)
    t = size / (size + 4)
    excess = t * context.polynomial(muladd(t, 2, -1), ERFC)
    divisor, divisor_low = any_exact_sum(size.like(1), size * 2)
    inverse = 1 / divisor
    factor = muladd(excess, inverse, inverse)
    back, back_low = exact_product(context, factor, divisor)
    factor_low = (1 - back + excess - muladd(factor, divisor_low, back_low)) * inverse
    tail = muladd(bell, factor, bell * factor_low)
    return where(x < 0, 2 - tail, tail)


def gelu(context: MathContext, x: Lane) -> Lane:
    if x.dtype == FLOAT64:
        return x * muladd(erf(context, x * math.sqrt(0.5)), 0.5, 0.5)
    size = abs(x)
    tail = moderate_exp2(context, polynomial(size, (-1, *NORMAL_TAIL["float32"])))
    tail = where(size < _FITTED_UP_TO, tail, 0)
    return x * where(sign_is_set(x), tail, 1 - tail)


def hardswish(context: MathContext, x: Lane) -> Lane:
    return x * at_most(at_least((x + 3) * (1 / 6), 0), 1)
