"""The exponential and what is made of it.

Each writes `x = n ln(2) + r` with a whole `n` and a small `r`, so that `exp(x) = 2**n exp(r)`.
"""

from __future__ import annotations

import math

from tensorlang.mathlib.coefficients import EXP, EXP2, EXP_RATIO, EXPM1, Polynomials
from tensorlang.mathlib.floats import (
    LN2,
    MathContext,
    bits_of,
    exact_sum,
    exceeds,
    exponent_factor,
    format_of,
    nearest_integer,
    power_of_two,
    subtract_multiple,
)
from tensorlang.mathlib.lane import Lane, at_least, at_most, copysign, muladd, rarely, where

_LOG2_E = float(1 / LN2)


def exp(context: MathContext, x: Lane) -> Lane:
    n, n_bits = nearest_integer(x, _LOG2_E)
    near_one = context.polynomial(subtract_multiple(x, n, ln2_parts(context, x)), EXP, leading=[1])
    return rarely(_is_far(x, math.log(2)), scale_far(near_one, n), _scale(near_one, n_bits))


def exp2(context: MathContext, x: Lane) -> Lane:
    n, _ = nearest_integer(x)
    far = scale_far(context.polynomial(x - n, EXP2, leading=[1]), n)
    return rarely(_is_far(x, 1), far, moderate_exp2(context, x))


def moderate_exp2(context: MathContext, x: Lane, series: Polynomials = EXP2) -> Lane:
    """`2**x` where that is a normal number, and anything at all elsewhere."""
    n, n_bits = nearest_integer(x)
    return _scale(context.polynomial(x - n, series, leading=[1]), n_bits)


def exp_of_sum(context: MathContext, high: Lane, low: Lane) -> Lane:
    """`exp(high + low)` with little more than one rounding, so that a result that can be exact is."""
    n, n_bits = nearest_integer(high, _LOG2_E)
    ln2_high, ln2_low = ln2_parts(context, high)
    head, tail = muladd(n, -ln2_high, high), muladd(n, -ln2_low, low)
    r = head + tail
    total, lost = exact_sum(r.like(1), head)
    near_one = total + muladd(r * r, context.polynomial(r, EXPM1), tail + lost)
    return rarely(_is_far(high, math.log(2)), scale_far(near_one, n), _scale(near_one, n_bits))


def expm1(context: MathContext, x: Lane) -> Lane:
    bounded = at_least(x, -_vanishing(x))
    n, scale, fraction = _expm1_terms(context, bounded, ln2_parts(context, x))
    usual = copysign(muladd(scale, fraction, scale - 1), x)
    return rarely(x > (format_of(x).bias - 2) * math.log(2), scale_far(fraction + 1, n), usual)


def sinh(context: MathContext, x: Lane) -> Lane:
    """`(t + t / (t + 1)) / 2` for `t = expm1(|x|)`, in which nothing cancels."""
    n, scale, fraction = _expm1_terms(context, abs(x), ln2_parts(context, x))
    t = muladd(scale, fraction, scale - 1)
    usual = (t + t / (t + 1)) * 0.5
    return copysign(rarely(_is_far(x, math.log(2)), scale_far(fraction + 1, n - 1), usual), x)


def cosh(context: MathContext, x: Lane) -> Lane:
    n, scale, fraction = _expm1_terms(context, abs(x), ln2_parts(context, x))
    grown = muladd(scale, fraction, scale)
    return rarely(_is_far(x, math.log(2)), scale_far(fraction + 1, n - 1), muladd(grown, 0.5, 0.5 / grown))


def tanh(context: MathContext, x: Lane) -> Lane:
    """`t / (t + 2)` for `t = expm1(2 |x|)`. The larger `t` is, the less its error shows."""
    doubled = at_most(abs(x) * 2, _vanishing(x))
    _, scale, fraction = _expm1_terms(context, doubled, [float(LN2)])
    t = muladd(scale, fraction, scale - 1)
    sign = bits_of(x) ^ bits_of(abs(x))
    return (bits_of(t / (t + 2)) | sign).view(x.dtype)


def sigmoid(context: MathContext, x: Lane) -> Lane:
    """With `exp(r)` as a ratio, which is shorter than a polynomial, one division serves both."""
    n, biased = nearest_integer(x, -_LOG2_E, format_of(x).bias)
    r = subtract_multiple(x, n, [-part for part in ln2_parts(context, x)])
    even = context.polynomial(r * r, EXP_RATIO, leading=[2])
    above, below = even + r, even - r
    far = where(x > 0, 1, scale_far(above / below, -n))
    return rarely(_is_far(x, math.log(2)), far, above / muladd(power_of_two(biased, x), below, above))


def ln2_parts(context: MathContext, like: Lane) -> list[float]:
    """ln(2), in two parts where one is too coarse."""
    return [float(LN2)] if context.is_narrow else exponent_factor(LN2, like)


def _expm1_terms(context: MathContext, x: Lane, ln2: list[float]) -> tuple[Lane, Lane, Lane]:
    """`n`, `2**n` and `expm1(r)`."""
    n, biased = nearest_integer(x, _LOG2_E, format_of(x).bias)
    r = subtract_multiple(x, n, ln2)
    return n, power_of_two(biased, x), muladd(r * r, context.polynomial(r, EXPM1), r)


def _vanishing(like: Lane) -> float:
    """Beyond it, `exp(-x)` is lost beside 1."""
    return (format_of(like).precision + 3) * math.log(2)


def _is_far(x: Lane, doubling: float) -> Lane:
    """Whether `2**(x / doubling)` may be other than a normal number."""
    return exceeds(abs(x), (format_of(x).bias - 2) * doubling)


def _scale(near_one: Lane, n_bits: Lane) -> Lane:
    return (bits_of(near_one) + (n_bits << format_of(near_one).fraction_bits)).view(near_one.dtype)


def scale_far(near_one: Lane, n: Lane) -> Lane:
    """`near_one * 2**n` in two steps, of which only the last can round, overflow or underflow."""
    bias = format_of(n).bias
    half, first = nearest_integer(n, 0.5, bias)
    _, second = nearest_integer(n - half, offset=bias)
    scaled = near_one * power_of_two(first, n) * power_of_two(second, n)
    return where(n > 1.5 * bias, math.inf, where(n < -1.5 * bias, 0, scaled))
