"""Logarithms, and what is made of them.

A logarithm writes `x = 2**e (1 + f)` with `1 + f` between the square roots of 1/2 and 2. With
`s = f / (2 + f)`, `log(1 + f)` is `2 s + 2/3 s**3 + ...`, in which `2 s` equals `f - s f`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Context
from fractions import Fraction

from tensorlang.ir.types import FLOAT32
from tensorlang.mathlib.coefficients import LOG, LOG_EXTENDED
from tensorlang.mathlib.exponential import exp, exp2, ln2_parts
from tensorlang.mathlib.floats import (
    LN2,
    MathContext,
    any_exact_sum,
    bits_of,
    exact_product,
    exact_sum,
    exponent_factor,
    format_of,
    split,
)
from tensorlang.mathlib.lane import Lane, at_least, call, copysign, muladd, polynomial, rarely, where

_LN10 = Fraction(Context(prec=40).ln(10))
_ROOT_HALF = math.sqrt(0.5)


def log(context: MathContext, x: Lane) -> Lane:
    return _logarithm(x, lambda e, f: _add_doublings(context, e, log_near_one(context, f)))


def log2(context: MathContext, x: Lane) -> Lane:
    return _logarithm(x, lambda e, f: muladd(log_near_one(context, f), float(1 / LN2), e))


def log10(context: MathContext, x: Lane) -> Lane:
    """The large term is exact and comes last, so that a power of ten gives a whole number."""
    high, low = exponent_factor(LN2 / _LN10, x)

    def combine(e: Lane, f: Lane) -> Lane:
        return muladd(e, high, muladd(log_near_one(context, f), float(1 / _LN10), e * low))

    return _logarithm(x, combine)


def log1p(context: MathContext, x: Lane) -> Lane:
    rounded = x + 1
    e, f = decompose(rounded)
    # What the sum lost, over the sum. `(1 - f) / 2**e` will do for that division; 4 keeps the power normal.
    lost = (x - (rounded - 1)) * (bits_of(x.like(4)) - _exponent_bits(rounded)).view(x.dtype)
    near_zero = muladd(lost, muladd(f, -0.25, 0.25), log_near_one(context, f))
    usual = copysign(_add_doublings(context, e, near_zero), x)
    return rarely(is_unusual(rounded), _at_the_ends(rounded, rounded), usual)


def logaddexp(context: MathContext, x: Lane, y: Lane) -> Lane:
    return at_least(x, y) + _excess_of_sum(context, x, y, exp, 1)


def logaddexp2(context: MathContext, x: Lane, y: Lane) -> Lane:
    return at_least(x, y) + _excess_of_sum(context, x, y, exp2, float(LN2)) * float(1 / LN2)


def _excess_of_sum(
    context: MathContext, x: Lane, y: Lane, power: Callable[[MathContext, Lane], Lane], log_base: float
) -> Lane:
    """`log1p(power(-|x - y|))`. The power would multiply the rounding of the difference."""
    full = MathContext(x.dtype, context.target)  # the last sum may cancel, which would show a short series
    gap, lost = any_exact_sum(where(x < y, x, y), -at_least(x, y))
    ratio = power(full, where(x.equals(y), 0, gap))  # inf - inf is NaN
    return log1p(full, muladd(ratio, where(abs(lost) < 1, lost * log_base, 0), ratio))


def arcsinh(context: MathContext, x: Lane) -> Lane:
    size, square = abs(x), x * x
    return copysign(_area(context, size, size + square / (1 + call("sqrt", square + 1))), x)


def arccosh(context: MathContext, x: Lane) -> Lane:
    t = x - 1
    return where(t < 0, math.nan, _area(context, x, t + call("sqrt", muladd(t, t, t + t))))


def arctanh(context: MathContext, x: Lane) -> Lane:
    size = abs(x)
    return copysign(log1p(context, 2 * size / (1 - size)) * 0.5, x)


def _area(context: MathContext, size: Lane, excess: Lane) -> Lane:
    """`log1p(excess)`, which is `log(2 size)` long before the square in `excess` overflows."""
    is_huge = size > 2.0**30
    return log1p(context, where(is_huge, size - 1, excess)) + where(is_huge, float(LN2), size.like(0))


def extended_log(context: MathContext, e: Lane, f: Lane) -> tuple[Lane, Lane]:
    """The logarithm of `2**e (1 + f)` as a sum of two float64, good to 64 bits."""
    divisor, divisor_low = exact_sum(f.like(2), f)
    s = f / divisor
    back, back_low = exact_product(context, s, divisor)
    s_low = (f - back - back_low - s * divisor_low) * muladd(s, -0.5, 0.5)  # which is 1 / divisor

    square, square_low = exact_product(context, s, s)
    cube, cube_low = exact_product(context, square, s)
    two_thirds, two_thirds_low = split(Fraction(2, 3), 53, 53)
    cubic, cubic_low = exact_product(context, cube, s.like(two_thirds))
    cubic_low += muladd(muladd(square_low, s, cube_low), two_thirds, cube * two_thirds_low)
    rest = muladd(cube * square, context.polynomial(square, LOG_EXTENDED), cubic_low)
    rest = muladd(s_low * 2, muladd(square, square + 1, 1), rest)  # by the series' derivative

    ln2_high, ln2_low = ln2_parts(context, f)
    series, series_low = exact_sum(s * 2, cubic)
    total, total_low = exact_sum(e * ln2_high, series)
    return exact_sum(total, muladd(e, ln2_low, series_low + rest + total_low))


def longer_log(context: MathContext, e: Lane, f: Lane) -> tuple[Lane, Lane]:
    """Likewise as a sum of two float32, good to 1e-9. It takes fused multiply-add."""
    s = f / (f + 2)
    square, double = s * s, s + s
    ln2_high, ln2_low = ln2_parts(context, f)
    low = muladd(muladd(-s, f, f - double), 1 - s, e * ln2_low)  # what the division left, times its slope
    total, lost = exact_sum(e * ln2_high, double)
    series = polynomial(square, [2 / n for n in range(3, 13, 2)])
    return exact_sum(total, muladd(square * s, series, low + lost))


def _logarithm(x: Lane, combine: Callable[[Lane, Lane], Lane]) -> Lane:
    return rarely(is_unusual(x), _at_the_ends(x, combine(*decompose_any(x))), combine(*decompose(x)))


def is_unusual(x: Lane) -> Lane:
    """Whether it is anything but a positive normal number. Adding 1 to the exponent wraps the largest."""
    step = 1 << format_of(x).fraction_bits
    return bits_of(x) + step < 2 * step


def _at_the_ends(x: Lane, otherwise: Lane) -> Lane:
    return where(x > 0, where(x < math.inf, otherwise, x), where(x.equals(0), -math.inf, x.like(math.nan)))


def decompose(x: Lane, least: float = _ROOT_HALF) -> tuple[Lane, Lane]:
    """`e` and `f` of a positive normal number, with `1 + f` from `least` up to twice that."""
    layout = format_of(x)
    offset = bits_of(x) - bits_of(x.like(least))
    f = (bits_of(x) - _exponent_bits(x, least)).view(x.dtype) - 1
    if x.dtype == FLOAT32:
        return (offset >> layout.fraction_bits).astype(FLOAT32), f
    # Few CPUs can convert a vector of int64, or shift it with its sign.
    biased = (offset + bits_of(x.like(1))).view(layout.unsigned) >> layout.fraction_bits
    shifted = (biased | x.like(layout.rounder).view(layout.unsigned)).view(x.dtype)
    return shifted - (layout.rounder + layout.bias), f


def _exponent_bits(x: Lane, least: float = _ROOT_HALF) -> Lane:
    """`e`, in the place of a float's exponent."""
    return (bits_of(x) - bits_of(x.like(least))) & (-1 << format_of(x).fraction_bits)


def decompose_any(x: Lane, least: float = _ROOT_HALF) -> tuple[Lane, Lane]:
    """`e` and `f` of a positive number that may be subnormal."""
    layout = format_of(x)
    is_subnormal = x < 2.0 ** (1 - layout.bias)
    e, f = decompose(where(is_subnormal, x * 2.0**layout.precision, x), least)
    return where(is_subnormal, e - layout.precision, e), f


def log_near_one(context: MathContext, f: Lane) -> Lane:
    s = f / (f + 2)
    square = s * s
    return muladd(s, muladd(square, context.polynomial(square, LOG), -f), f)


def _add_doublings(context: MathContext, e: Lane, near_zero: Lane) -> Lane:
    for part in [float(LN2)] if context.target.has_fma else reversed(ln2_parts(context, e)):
        near_zero = muladd(e, part, near_zero)
    return near_zero
