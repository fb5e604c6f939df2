"""float16 and bfloat16, as conversions to and from float32, in which all their arithmetic is done."""

from __future__ import annotations

from tensorlang.ir.types import BFLOAT16, FLOAT32, FLOAT64, INT32, UINT16, UINT32, DType
from tensorlang.mathlib.floats import bits_of, exact_sum, exceeds
from tensorlang.mathlib.lane import Lane, where
from tensorlang.target import Target

_REBIAS = (127 - 15) << 23  # from float16's exponent to float32's
_LEAST_NORMAL_FLOAT16 = 2.0**-14


def is_narrow(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits == 16


def widen(x: Lane, target: Target) -> Lane:
    """The same value as a float32."""
    bits = x.view(UINT16).astype(INT32)
    if x.dtype == BFLOAT16:
        return (bits << 16).view(FLOAT32)
    if target.converts_float16:
        return x.astype(FLOAT32)
    moved = ((bits & 0x7FFF) << 13) + _REBIAS
    subnormal = (moved + (1 << 23)).view(FLOAT32) - _LEAST_NORMAL_FLOAT16
    size = where(moved >= _REBIAS + (31 << 23), moved + _REBIAS, moved)
    size = where(moved < _REBIAS + (1 << 23), bits_of(subnormal), size)
    return (size | (bits & 0x8000) << 16).view(FLOAT32)


def narrow(x: Lane, dtype: DType, target: Target) -> Lane:
    """A number of any other type, rounded once, to nearest even."""
    single = _as_float32(x)
    if dtype == BFLOAT16 and x.dtype.is_float:  # rounding can carry a NaN's payload into its exponent
        return _upper_half(where(single.differs(single), -1, _add_half_to_even(bits_of(single), 16)))
    return narrow_result(single, dtype, target)


def narrow_result(x: Lane, dtype: DType, target: Target) -> Lane:
    """A float32 computed from values of that type, so that a NaN has no more payload than they do."""
    if dtype == BFLOAT16:
        return _upper_half(_add_half_to_even(bits_of(x), 16))
    if target.converts_float16:
        return x.astype(dtype)
    size = abs(x)
    normal = _add_half_to_even(bits_of(size) - _REBIAS, 13) >> 13
    subnormal = bits_of(size + 0.5) - bits_of(x.like(0.5))  # one ULP of 0.5 is the least float16
    bits = where(size < _LEAST_NORMAL_FLOAT16, subnormal, normal)
    bits = where(exceeds(size, 65536), where(x.equals(x), 0x7C00, bits.like(0x7E00)), bits)
    return (bits | (bits_of(x) >> 16) & 0x8000).astype(UINT16).view(dtype)


def narrow_estimate(x: Lane, dtype: DType, target: Target) -> Lane:
    """`narrow_result` for a value that is inexact anyway, so that a tie may go either way."""
    return _upper_half(bits_of(x) + 0x8000) if dtype == BFLOAT16 else narrow_result(x, dtype, target)


def narrow_exact(x: Lane, dtype: DType, target: Target) -> Lane:
    """`narrow_result` for a value that the type holds."""
    return _upper_half(bits_of(x)) if dtype == BFLOAT16 else narrow_result(x, dtype, target)


def fused_multiply_add(a: Lane, b: Lane, c: Lane) -> Lane:
    """For widened arguments, a float32 that narrows as the exact `a * b + c` would."""
    product, addend = a.astype(FLOAT64) * b.astype(FLOAT64), c.astype(FLOAT64)
    product_leads = abs(product) > abs(addend)
    total, error = exact_sum(where(product_leads, product, addend), where(product_leads, addend, product))
    return _as_float32(_round_to_odd(total, abs(error) > 0, (error < 0) ^ (total < 0)))


def _upper_half(bits: Lane) -> Lane:
    return (bits.view(UINT32) >> 16).astype(UINT16).view(BFLOAT16)


def _add_half_to_even(bits: Lane, dropped: int) -> Lane:
    return bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)


def _as_float32(x: Lane) -> Lane:
    """Where it is inexact its last bit is set, so that rounding it again gives what rounding `x` would."""
    if x.dtype.is_integer and x.dtype.bits >= 32:
        wide, precision = (FLOAT32, 24) if x.dtype.bits == 32 else (FLOAT64, 53)
        bits = x.astype(DType("uint", x.dtype.bits))
        lost = (1 << (x.dtype.bits - precision)) - 1
        sticky = ((bits | ((bits & lost) + lost)) & ~lost).astype(x.dtype)
        is_long = x >= 1 << precision
        if x.dtype.is_signed:
            is_long |= x < -(1 << precision)
        x = where(is_long, sticky, x).astype(wide)
    if x.dtype != FLOAT64:
        return x.astype(FLOAT32)
    nearest = x.astype(FLOAT32)
    back = nearest.astype(FLOAT64)
    return _round_to_odd(nearest, back.differs(x), abs(back) > abs(x))


def _round_to_odd(nearest: Lane, is_inexact: Lane, is_too_large: Lane) -> Lane:
    bits = bits_of(nearest)
    return where(is_inexact, where(is_too_large, bits - 1, bits) | 1, bits).view(nearest.dtype)
