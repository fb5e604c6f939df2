"""The logarithm of the gamma function's magnitude.

It is 0 at 1, at 2, and twice between each pair of negative integers from -2 down. A small relative error
there takes the zeros as factors on the positive side, and twice the precision on the negative side.
"""

from __future__ import annotations

import math

from tensorlang.ir.types import FLOAT64
from tensorlang.mathlib.coefficients import LOG_GAMMA, RECIPROCAL_GAMMA, SINC, STIRLING
from tensorlang.mathlib.floats import LN2, MathContext, any_exact_sum, exact_product, exponent_factor
from tensorlang.mathlib.lane import Lane, call, muladd, rarely, where
from tensorlang.mathlib.logarithm import decompose, decompose_any, extended_log, is_unusual, log, log_near_one
from tensorlang.mathlib.rounding import rint

_STIRLING_FROM = 4
_STIRLING_CONSTANT = 0.4189385332046727418  # (log(2 pi) - 1) / 2
_LAST_FACTOR = 17  # further left, the zeros lie closer to the poles than any float64 does


def gammaln(context: MathContext, x: Lane) -> Lane:
    wide = MathContext(FLOAT64, context.target)
    other = _of_negative(wide, x) if x.dtype == FLOAT64 else _reflected(wide, x.astype(FLOAT64))
    is_pole = (x <= 0) & rint(context, x).equals(x)
    other = where(abs(x) < math.inf, where(is_pole, math.inf, other.astype(x.dtype)), x)
    return rarely(is_unusual(x), other, _of_positive(context, x))


def _of_positive(context: MathContext, x: Lane) -> Lane:
    """Of a normal number. Below 1/2 it is `gammaln(1 + x) - log(x)`."""
    e, f = decompose(x)
    ln2_high, ln2_low = exponent_factor(LN2, x)
    log_rest = muladd(e, ln2_low, log_near_one(context, f))
    is_small, is_large = x < 0.5, x >= _STIRLING_FROM

    past_one, past_two = where(is_small, x, x - 1), where(is_small, x - 1, x - 2)
    ratio = where(is_large, 1, past_one - 0.5) / where(is_large, x, past_one + 2.5)
    zeros, zeros_low = exact_product(context, past_one, past_two)
    middle = muladd(zeros, 0.5, muladd(zeros, context.polynomial(ratio, LOG_GAMMA), zeros_low * 0.5))
    small = muladd(e, -ln2_high, middle - log_rest)
    series = muladd(ratio, context.polynomial(ratio * ratio, STIRLING), _STIRLING_CONSTANT)
    large = muladd(x - 0.5, muladd(e, ln2_high, -1) + log_rest, series)
    return where(is_large, large, where(is_small, small, middle))


def _reflected(context: MathContext, x: Lane) -> Lane:
    """Of a float32 that is negative or subnormal, for which float64 has bits to spare."""
    size, e = abs(x), x - rint(context, x)
    positive = _of_positive(context, size)
    return where(x > 0, positive, -(positive + log(context, abs(_sine_over_pi(context, e) * size))))


def _of_negative(context: MathContext, x: Lane) -> Lane:
    """Or of a subnormal number."""
    n = rint(context, -x)
    e, is_near = x + n, n <= _LAST_FACTOR
    inverse, inverse_low = _reciprocal_gamma(context, e, n)

    # By reflection, it is the negative of y (log(y) - 1) + log(sqrt(2 pi y) sin(pi e) / pi) + 1 / (12 y) ...
    y = abs(x)
    scaled_sine = _sine_over_pi(context, e) * call("sqrt", y * (2 * math.pi))
    first, first_low = extended_log(context, *decompose_any(abs(where(is_near, inverse, scaled_sine))))
    log_y, log_y_low = extended_log(context, *decompose(y))
    second, second_low = exact_product(context, y, log_y - 1)
    series = context.polynomial(1 / (y * y), STIRLING) / y
    far = (first + second) + (muladd(y, log_y_low, second_low + first_low) + series)
    return -where(is_near, first + (first_low + inverse_low / inverse), far)


def _reciprocal_gamma(context: MathContext, e: Lane, n: Lane) -> tuple[Lane, Lane]:
    """`1 / gamma(e - n)` as a sum of two. It is `e (e - 1) ... (e - n) / gamma(1 + e)`, of exact factors."""

    def times(high: Lane, low: Lane, factor: Lane) -> tuple[Lane, Lane]:
        product, lost = exact_product(context, high, factor)
        return product, muladd(low, factor, lost)

    parts = RECIPROCAL_GAMMA["twice float64"]
    high, low = e.like(parts[-2]), e.like(parts[-1])
    for term, term_low in reversed([(1, 0), *zip(parts[:-2:2], parts[1:-2:2], strict=True)]):
        high, low = times(high, low, e)
        high, lost = any_exact_sum(high, e.like(term))
        low += lost + term_low
    high, low = times(high, low, e)
    for k in range(1, _LAST_FACTOR + 1):
        high, low = times(high, low, where(n >= k, e - k, 1))
    return any_exact_sum(high, low)


def _sine_over_pi(context: MathContext, e: Lane) -> Lane:
    """`sin(pi e) / pi`, for `e` up to 1/2."""
    return muladd(e * (e * e), context.polynomial(e * e, SINC), e)
