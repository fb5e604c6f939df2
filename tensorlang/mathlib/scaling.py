"""A float as a significand times a power of two. Exponents are whole floats here."""

from __future__ import annotations

import math

from tensorlang.mathlib.exponential import scale_far
from tensorlang.mathlib.floats import MathContext, bits_of, exceeds, format_of, nearest_integer, power_of_two
from tensorlang.mathlib.lane import Lane, copysign, rarely, where
from tensorlang.mathlib.logarithm import decompose, decompose_any, is_unusual


def mantissa(context: MathContext, x: Lane) -> Lane:
    return _frexp(x)[0]


def exponent(context: MathContext, x: Lane) -> Lane:
    return _frexp(x)[1]


def ldexp(context: MathContext, x: Lane, n: Lane) -> Lane:
    bias = format_of(x).bias
    significand, own = _frexp(x)
    far = where(_has_digits(x), copysign(scale_far(abs(significand), own + n), x), x)
    return rarely(exceeds(abs(n), bias - 1), far, x * power_of_two(nearest_integer(n, offset=bias)[1], x))


def _frexp(x: Lane) -> tuple[Lane, Lane]:
    layout, is_other = format_of(x), is_unusual(abs(x))
    field = (2 * layout.bias + 1) << layout.fraction_bits
    usual = (bits_of(x) & ~field | bits_of(x.like(0.5))).view(x.dtype)
    e, f = decompose_any(abs(x), least=0.5)
    return (
        rarely(is_other, where(_has_digits(x), copysign(f + 1, x), x), usual),
        rarely(is_other, where(_has_digits(x), e, 0), decompose(abs(x), least=0.5)[0]),
    )


def _has_digits(x: Lane) -> Lane:
    return (abs(x) > 0) & (abs(x) < math.inf)
