"""Powers and roots."""

from __future__ import annotations

import functools
import math
import operator

from tensorlang.ir.expr import Float
from tensorlang.ir.types import FLOAT64, UINT32, DType
from tensorlang.mathlib.exponential import exp2, exp_of_sum
from tensorlang.mathlib.floats import MathContext, exact_product, format_of, sign_is_set
from tensorlang.mathlib.lane import Lane, at_least, at_most, call, copysign, muladd, rarely, where
from tensorlang.mathlib.logarithm import extended_log, log2
from tensorlang.mathlib.rounding import rint

_SMALL_EXPONENT_BITS = 5


def rsqrt(context: MathContext, x: Lane) -> Lane:
    return 1 / call("sqrt", x)


def cbrt(context: MathContext, x: Lane) -> Lane:
    layout, is_small = format_of(x), abs(x) < 1
    size = abs(x) * where(is_small, 2.0**60, x.like(2.0**-60))  # away from subnormals and from overflow
    # A float's bits are nearly its logarithm, so a third of them is within 3.3% of the root.
    dropped = x.dtype.bits - 32
    third = (size.view(layout.unsigned) >> dropped).astype(UINT32) // 3
    guess = third + round((layout.bias * 2 / 3 - 0.033) * 2 ** (layout.fraction_bits - dropped))
    root = (guess.astype(layout.unsigned) << dropped).view(x.dtype)
    for _ in range(2 if x.dtype == FLOAT64 else 1):  # Halley's step triples the digits
        cube = root * root * root
        root *= muladd(size, 2, cube) / muladd(cube, 2, size)
    if not context.is_narrow:  # Newton's adds a correction so small that its own rounding does not show
        root = muladd(size / (root * root) - root, 1 / 3, root)
    root = copysign(root * where(is_small, 2.0**-20, x.like(2.0**20)), x)
    return where(x.equals(x + x), x, root)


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
    # Any larger exponent overflows or underflows just the same, unless the base is 1.
    size, bounded = abs(base), at_least(at_most(exponent, 2.0**70), -(2.0**70))
    if base.dtype == FLOAT64:
        logarithm, logarithm_low = extended_log(context, size)
        product, product_low = exact_product(context, bounded, logarithm)
        result = exp_of_sum(context, product, muladd(bounded, logarithm_low, product_low))
    else:
        wide = MathContext(FLOAT64, context.target)
        result = exp2(wide, bounded.astype(FLOAT64) * log2(wide, size.astype(FLOAT64))).astype(base.dtype)
    is_whole, half = rint(context, exponent).equals(exponent), exponent * 0.5
    result = where(sign_is_set(base) & is_whole & rint(context, half).differs(half), -result, result)
    result = where((base < 0) & (base > -math.inf) & ~is_whole, math.nan, result)
    return where(base.equals(1) | exponent.equals(0), 1, result)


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
