"""Powers and roots."""

from __future__ import annotations

import functools
import math
import operator

from tensorlang.ir.expr import Float
from tensorlang.ir.types import FLOAT64, UINT32, DType
from tensorlang.mathlib.coefficients import EXP2_FOR_POWER, LOG2_FOR_POWER
from tensorlang.mathlib.exponential import exp_of_sum, moderate_exp2
from tensorlang.mathlib.floats import MathContext, exact_product, exceeds, format_of, sign_is_set
from tensorlang.mathlib.lane import Lane, at_least, at_most, call, copysign, muladd, polynomial, rarely, where
from tensorlang.mathlib.logarithm import decompose, decompose_any, extended_log, is_unusual, longer_log
from tensorlang.mathlib.rounding import rint

_SMALL_EXPONENT_BITS = 5
_HUGE = 2.0**70
_MODERATE = 32  # an exponent that makes under half an ULP of the error in `longer_log`


def rsqrt(context: MathContext, x: Lane) -> Lane:
    exact, bits = 1 / call("sqrt", x), context.target.inverse_root_bits(x.dtype.itemsize)
    if context.is_narrow or not bits:
        return exact
    guess = call("rsqrt_estimate", x)
    miss = muladd(-(x * guess), guess, 1)
    terms = math.ceil((format_of(x).precision + 2) / (bits - 0.5)) - 1  # of the series for (1 - miss) ** -0.5
    step = guess * miss  # -inf where the estimate takes a subnormal of either sign for zero
    refined = muladd(step, polynomial(miss, (1 / 2, 3 / 8, 5 / 16, 35 / 128)[:terms]), guess)
    return rarely(~(step > -math.inf), exact, refined)


def hypot(context: MathContext, x: Lane, y: Lane) -> Lane:
    """Where a square would overflow or lose digits, both sides are scaled by a power of two."""
    layout, total = format_of(x), muladd(x, x, y * y)
    is_usual = (total < math.inf) & (
        (total >= 2.0 ** (layout.precision - layout.bias)) | (abs(x) + abs(y)).equals(0)
    )
    reach = 2.0 ** (3 * layout.bias // 4)
    scale = where(total < 1, reach, x.like(1 / reach))
    far = call("sqrt", muladd(x * scale, x * scale, (y * scale) * (y * scale))) / scale
    far = where(abs(x).equals(math.inf) | abs(y).equals(math.inf), math.inf, far)  # even beside a NaN
    return rarely(~is_usual, far, call("sqrt", total))


def cbrt(context: MathContext, x: Lane) -> Lane:
    size, is_small = abs(x), abs(x) < 1
    scaled = _cube_root(context, size * where(is_small, 2.0**60, x.like(2.0**-60)))
    far = where(size.equals(size + size), size, scaled * where(is_small, 2.0**-20, x.like(2.0**20)))
    return copysign(rarely(is_unusual(size * size), far, _cube_root(context, size)), x)


def _cube_root(context: MathContext, size: Lane) -> Lane:
    """Of a positive normal number that is far from overflow."""
    layout = format_of(size)
    # A float's bits are nearly its logarithm, so minus a third of them is within 3.5% of the inverse root.
    dropped = size.dtype.bits - 32
    high = (size.view(layout.unsigned) >> dropped).astype(UINT32)
    third = high // 3 if dropped else (high >> 16) * 0x5555
    guess: Lane = round((layout.bias * 4 / 3 - 0.066) * 2 ** (layout.fraction_bits - dropped)) - third
    inverse = (guess.astype(layout.unsigned) << dropped).view(size.dtype)
    for terms in (3, 1) if size.dtype == FLOAT64 else (3,):  # of the series for (1 - miss) ** (-1/3)
        miss = muladd(-(size * inverse), inverse * inverse, 1)
        inverse = muladd(inverse * miss, polynomial(miss, (1 / 3, 2 / 9, 14 / 81)[:terms]), inverse)
    root = size * (inverse * inverse)
    if not context.is_narrow:  # Newton's step adds a correction so small that its own rounding does not show
        root = muladd(muladd(-(root * root), root, size), inverse * inverse * (1 / 3), root)
    return root


def power(context: MathContext, base: Lane, exponent: Lane) -> Lane:
    if base.dtype.is_integer:
        return _integer_power(base, exponent)
    general = _float_power(context, base, exponent)
    if not (isinstance(exponent.node, Float) and exponent.node.value in (-0.5, 1.5, -1.5, 2.5)):
        return general
    # Three roundings at most, as in a fourth power, wherever no product can overflow or vanish.
    whole = int(abs(exponent.node.value))
    product = functools.reduce(operator.mul, [base] * whole, call("sqrt", base))
    is_usual = (base >= 2.0**-40) & (base <= 2.0**40)
    return rarely(~is_usual, general, product if exponent.node.value > 0 else 1 / product)


def _float_power(context: MathContext, base: Lane, exponent: Lane) -> Lane:
    size, power_of = abs(base), _double_power if base.dtype == FLOAT64 else _single_power
    is_short = base.dtype != FLOAT64 and context.target.has_fma
    usual = (_moderate_power if is_short else power_of)(context, *decompose(size), exponent)

    # Any larger exponent overflows or underflows just the same, unless the base is 1.
    other = power_of(context, *decompose_any(size), at_least(at_most(exponent, _HUGE), -_HUGE))
    at_the_ends = where((exponent < 0) ^ size.equals(0), 0, size.like(math.inf))
    other = where(size.equals(size + size), at_the_ends, other)
    other = where(size.equals(size) & exponent.equals(exponent), other, math.nan)
    other = where(base.equals(1) | exponent.equals(0), 1, other)
    result = rarely(is_unusual(size) | exceeds(abs(exponent), _MODERATE if is_short else _HUGE), other, usual)

    is_whole, half = rint(context, exponent).equals(exponent), exponent * 0.5
    signed = where(is_whole & rint(context, half).differs(half), -result, result)
    signed = where((base < 0) & (base > -math.inf) & ~is_whole, math.nan, signed)
    return rarely(sign_is_set(base), signed, result)


def _double_power(context: MathContext, e: Lane, f: Lane, exponent: Lane) -> Lane:
    """Of the base `2**e (1 + f)`."""
    return _raised(context, *extended_log(context, e, f), exponent)


def _moderate_power(context: MathContext, e: Lane, f: Lane, exponent: Lane) -> Lane:
    """Likewise, in float32 alone."""
    full = MathContext(f.dtype, context.target)
    return _raised(full, *longer_log(full, e, f), exponent)


def _raised(context: MathContext, logarithm: Lane, logarithm_low: Lane, exponent: Lane) -> Lane:
    product, product_low = exact_product(context, exponent, logarithm)
    return exp_of_sum(context, product, muladd(exponent, logarithm_low, product_low))


def _single_power(context: MathContext, e: Lane, f: Lane, exponent: Lane) -> Lane:
    """Likewise. Short series in float64 give it with little more than one rounding."""
    wide, fraction = MathContext(FLOAT64, context.target), f.astype(FLOAT64)
    s = fraction / (fraction + 2)
    doublings = exponent.astype(FLOAT64) * muladd(
        s, wide.polynomial(s * s, LOG2_FOR_POWER), e.astype(FLOAT64)
    )
    return moderate_exp2(wide, at_least(at_most(doublings, 200), -200), EXP2_FOR_POWER).astype(f.dtype)


def _integer_power(base: Lane, exponent: Lane) -> Lane:
    """It wraps. A negative exponent gives the true power truncated toward zero, and 0 for a base of 0."""

    def multiply(result: Lane, square: Lane, positions: range) -> tuple[Lane, Lane]:
        for position in positions:
            result = where((exponent & (1 << position)).equals(0), result, result * square)
            square *= square
        return result, square

    small, square = multiply(base.like(1), base, range(_SMALL_EXPONENT_BITS))
    # Squared this often, an even number is 0 and an odd one is 1 + u with u * u = 0, whose powers are linear.
    squarings = max(base.dtype.bits // 2, _SMALL_EXPONENT_BITS)
    large, square = multiply(small, square, range(_SMALL_EXPONENT_BITS, squarings))
    rest = exponent >> squarings
    large = where(rest.equals(0), large, large * where(square.equals(0), 0, (square - 1) * rest + 1))
    if base.dtype.is_signed:
        large = where(exponent < 0, where(abs(base).equals(1), small, 0), large)
    return rarely(exponent.view(DType("uint", base.dtype.bits)) >= 1 << _SMALL_EXPONENT_BITS, large, small)
