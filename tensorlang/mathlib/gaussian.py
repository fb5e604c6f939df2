"""The error function, GELU, and hardswish, which imitates it with straight lines."""

from __future__ import annotations

import math

from tensorlang.ir.types import FLOAT64
from tensorlang.mathlib.coefficients import ERF, ERF_TAIL, NORMAL_TAIL
from tensorlang.mathlib.exponential import moderate_exp2
from tensorlang.mathlib.floats import MathContext, sign_is_set
from tensorlang.mathlib.lane import Lane, at_least, at_most, copysign, muladd, polynomial, where

_FITTED_UP_TO = 6


def erf(context: MathContext, x: Lane) -> Lane:
    size = abs(x)
    tail = moderate_exp2(context, context.polynomial(size - 1, ERF_TAIL))
    is_flat = size > (_FITTED_UP_TO if x.dtype == FLOAT64 else 4)  # the tail is below half an ULP of 1
    large = copysign(1 - where(is_flat, 0, tail), x)
    return where(size >= 1, large, muladd(x, context.polynomial(x * x, ERF), x))


def gelu(context: MathContext, x: Lane) -> Lane:
    if x.dtype == FLOAT64:
        return x * muladd(erf(context, x * math.sqrt(0.5)), 0.5, 0.5)
    size = abs(x)
    tail = moderate_exp2(context, polynomial(size, (-1, *NORMAL_TAIL["float32"])))
    tail = where(size < _FITTED_UP_TO, tail, 0)
    return x * where(sign_is_set(x), tail, 1 - tail)


def hardswish(context: MathContext, x: Lane) -> Lane:
    return x * at_most(at_least((x + 3) * (1 / 6), 0), 1)
