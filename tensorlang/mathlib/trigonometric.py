"""Sine, cosine, tangent and their inverses.

The first three write `|x| = n pi/2 + r` with `|r|` up to pi/4. The low bits of `n` pick a series and a sign.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Buffer, Int, Load
from tensorlang.ir.types import FLOAT32, FLOAT64, INDEX, DType
from tensorlang.mathlib.coefficients import ASIN, ATAN, COS, FRACTION_BITS, SIN, TWO_OVER_PI
from tensorlang.mathlib.floats import (
    HALF_PI,
    Format,
    MathContext,
    bits_of,
    exact_sum,
    exceeds,
    format_of,
    nearest_integer,
    sign_is_set,
    split,
    subtract_multiple,
)
from tensorlang.mathlib.lane import Lane, call, copysign, muladd, rarely, where

_HUGE_EXPONENT = {FLOAT32: 16, FLOAT64: 20}  # from 2 to that power on, a few parts of pi/2 are not enough
_DIGIT_BITS = 26
# An argument comes as close as 2**-30 to a multiple of pi/2 in float32, and 2**-61 in float64.
_DIGITS = {FLOAT32: 2, FLOAT64: 6}


def sin(context: MathContext, x: Lane) -> Lane:
    return _sine(context, abs(x), 0, bits_of(x))


def cos(context: MathContext, x: Lane) -> Lane:
    return _sine(context, abs(x), 1, bits_of(x).like(0))


def _sine(context: MathContext, angle: Lane, quarter_turns: int, sign: Lane) -> Lane:
    def finish(quadrant: Lane, r: Lane) -> Lane:
        quadrant, square, top = quadrant + quarter_turns, r * r, r.dtype.bits - 1
        sine = muladd(r * square, context.polynomial(square, SIN), r)
        value = where(quadrant << top < 0, context.polynomial(square, COS, leading=[1]), sine)
        return (bits_of(value) ^ ((quadrant << (top - 1)) ^ sign) & (1 << top)).view(r.dtype)

    return _of_reduced(context, angle, finish)


def tan(context: MathContext, x: Lane) -> Lane:
    """`r` plus a correction, in which the rounding of the quotient hardly shows."""

    def finish(quadrant: Lane, r: Lane) -> Lane:
        square = r * r
        sine_rest, cosine_rest = context.polynomial(square, SIN), context.polynomial(square, COS)
        value = muladd(r * square, (sine_rest - cosine_rest) / muladd(square, cosine_rest, 1), r)
        value = where(quadrant << (r.dtype.bits - 1) < 0, -1 / value, value)
        return where(sign_is_set(x), -value, value)

    return _of_reduced(context, abs(x), finish)


def _of_reduced(context: MathContext, angle: Lane, finish: Callable[[Lane, Lane], Lane]) -> Lane:
    """`finish(n, r)`."""
    is_huge = exceeds(angle, 2.0 ** _HUGE_EXPONENT[angle.dtype])
    return rarely(is_huge, finish(*_reduce_huge(angle)), finish(*_reduce(context, angle)))


def _reduce(context: MathContext, angle: Lane) -> tuple[Lane, Lane]:
    n, quadrant = nearest_integer(angle, float(1 / HALF_PI))
    if context.target.has_fma:
        widths = [format_of(angle).precision] * (2 if context.is_narrow else 3)
        return quadrant, subtract_multiple(angle, n, split(HALF_PI, *widths))
    widths = [33, 53] if angle.dtype == FLOAT32 else [33, 33, 33, 53]  # `n` times 33 bits is exact
    r = subtract_multiple(angle.astype(FLOAT64), n.astype(FLOAT64), split(HALF_PI, *widths))
    return quadrant, r.astype(angle.dtype)


def _reduce_huge(angle: Lane) -> tuple[Lane, Lane]:
    """Long multiplication of the significand by the digits of 2/pi that matter at this exponent."""
    layout, bits = format_of(angle), bits_of(angle)
    table = _digit_table(angle.dtype, layout)
    exponent = (bits.view(layout.unsigned) >> layout.fraction_bits).view(layout.signed)
    row = (exponent - (layout.bias + _HUGE_EXPONENT[angle.dtype])).maximum(0).astype(INDEX)
    digits = [Lane(Load(table, (row.node, Int(column)))) for column in range(_DIGITS[angle.dtype])]

    fraction = bits & ((1 << layout.fraction_bits) - 1)
    significand = (
        (fraction | bits_of(angle.like(2.0**layout.fraction_bits))).view(angle.dtype).astype(FLOAT64)
    )
    if angle.dtype == FLOAT32:
        columns = [significand * digit for digit in digits]
    else:  # in two halves, whose products are exact; the high half times the first digit is whole turns
        high = nearest_integer(significand, 2.0**-_DIGIT_BITS)[0] * 2.0**_DIGIT_BITS
        columns = [(significand - high) * digit for digit in digits]
        columns[:-1] = [muladd(high, digit, low) for digit, low in zip(digits[1:], columns, strict=False)]

    whole, quadrant = nearest_integer(columns[0])
    turns = columns[0] - whole + columns[1]
    whole, carry = nearest_integer(turns)
    turns, lost = turns - whole, (angle - angle).astype(FLOAT64)  # NaN unless the angle is finite
    for column in columns[2:]:
        turns, error = exact_sum(turns, column)
        lost += error
    half_pi, half_pi_low = split(HALF_PI, 53, 53)
    r = muladd(turns, half_pi, muladd(turns, half_pi_low, lost * half_pi))
    return (quadrant + carry).astype(layout.signed), r.astype(angle.dtype)


@functools.cache
def _digit_table(dtype: DType, layout: Format) -> Buffer:
    """For each exponent, one ULP times 2/pi, modulo 4, as signed digits. The last one holds all the rest."""
    one, rows = 1 << FRACTION_BITS, []
    for exponent in range(_HUGE_EXPONENT[dtype], layout.bias + 2):
        rest = (((TWO_OVER_PI << exponent) >> layout.fraction_bits) + 2 * one) % (4 * one) - 2 * one
        row = []
        for place in range(1, _DIGITS[dtype]):
            weight = 2 - _DIGIT_BITS * place
            digit = ((rest >> (FRACTION_BITS + weight - 1)) + 1) >> 1
            row.append(math.ldexp(digit, weight))
            rest -= digit << (FRACTION_BITS + weight)
        rows.append([*row, rest / one])
    array = np.array(rows)
    array.flags.writeable = False
    return Buffer(f"two_over_pi_{dtype}", FLOAT64, tuple(map(Int, array.shape)), Data(array))


def atan2(context: MathContext, y: Lane, x: Lane) -> Lane:
    rise, run = abs(y), abs(x)
    is_steep, is_behind = rise > run, sign_is_set(x)
    slope = where(is_steep, run, rise) / where(is_steep, rise, run)
    slope = where(rise.equals(run), where(run > 0, 1, run), slope)  # 0/0 and inf/inf included
    square = slope * slope
    angle = muladd(slope * square, context.polynomial(square, ATAN), slope)
    angle = where(is_steep ^ is_behind, -angle, angle)
    quarter_turns = where(is_steep, 1, where(is_behind, 2, x.like(0)))
    for part in reversed(split(HALF_PI, *[format_of(x).precision] * 2)):
        angle = muladd(quarter_turns, part, angle)
    return copysign(angle, y)


def arctan(context: MathContext, x: Lane) -> Lane:
    return atan2(context, x, x.like(1))


def arcsin(context: MathContext, x: Lane) -> Lane:
    is_steep, angle = _small_arcsine(context, x)
    half_pi, half_pi_low = split(HALF_PI, *[format_of(x).precision] * 2)
    return copysign(where(is_steep, muladd(angle, -2, half_pi) + half_pi_low, angle), x)


def arccos(context: MathContext, x: Lane) -> Lane:
    is_steep, angle = _small_arcsine(context, x)
    signed = copysign(angle, x)
    return where(is_steep, muladd(signed, 2, where(x < 0, math.pi, x.like(0))), math.pi / 2 - signed)


def _small_arcsine(context: MathContext, x: Lane) -> tuple[Lane, Lane]:
    """Whether `|x|` is over 1/2. If so, half of `arccos(|x|)`, and otherwise `arcsin(|x|)`."""
    is_steep = abs(x) > 0.5
    square = where(is_steep, muladd(abs(x), -0.5, 0.5), x * x)
    sine = where(is_steep, call("sqrt", square), abs(x))
    return is_steep, muladd(sine * square, context.polynomial(square, ASIN), sine)


def radians(context: MathContext, x: Lane) -> Lane:
    return x * (math.pi / 180)


def degrees(context: MathContext, x: Lane) -> Lane:
    return x * (180 / math.pi)
