"""`a * b + c` rounded once, which NumPy lacks.

A sum that is rounded to odd remembers that it was inexact, so rounding it again to fewer bits gives what
rounding the exact sum would (Boldo and Melquiond).
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[Any]

_OVERFLOW = (1 << 1024) - (1 << 970)  # the least number that rounds to infinity


def fused_multiply_add(a: Floats, b: Floats, c: Floats) -> Floats:
    """In float64. For narrower arguments the result is right once it is rounded to their type."""
    is_narrow = a.dtype.itemsize < 8
    a, b, c = np.broadcast_arrays(*(x.astype(np.float64) for x in (a, b, c)))
    if is_narrow:
        return sum_rounded_to_odd(a * b, c)  # the product is exact
    product, product_error = _exact_product(a, b)
    total, total_error = _exact_sum(product, c)
    result = total + sum_rounded_to_odd(total_error, product_error)
    finite_product = np.isfinite(a) & np.isfinite(b)
    product_is_exact = (a == 0) | (b == 0) | ~finite_product
    result = np.where(product_is_exact, a * b + c, np.where(np.isfinite(c), result, c))
    # Near the ends of the range the error terms overflow or vanish.
    moderate = _is_within(a, 400) & _is_within(b, 400) & _is_within(c, 900)
    extreme = ~moderate & ~product_is_exact & np.isfinite(c)
    result[extreme] = list(map(_by_fractions, a[extreme], b[extreme], c[extreme]))
    return result


def _is_within(x: Floats, exponent: int) -> Floats:
    within: Floats = np.abs(np.frexp(x)[1]) <= exponent
    return within


def _by_fractions(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    return float(exact) if abs(exact) < _OVERFLOW else math.inf if exact > 0 else -math.inf


def _exact_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _exact_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    def halves(x: Floats) -> tuple[Floats, Floats]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    product = a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def sum_rounded_to_odd(a: Floats, b: Floats) -> Floats:
    total, error = _exact_sum(a, b)
    inexact_and_even = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(inexact_and_even, np.nextafter(total, np.copysign(np.inf, error)), total)
