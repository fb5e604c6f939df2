"""The greatest common divisor, by Stein's binary method, which needs no division and few steps."""

from __future__ import annotations

from tensorlang.ir.types import DType
from tensorlang.mathlib.floats import MathContext
from tensorlang.mathlib.lane import Lane, call, rarely

_USUAL_STEPS = 12, 32  # a step at least halves the sum, so these serve all numbers of as many bits


def gcd(context: MathContext, x: Lane, y: Lane) -> Lane:
    unsigned, working = DType("uint", x.dtype.bits), DType("uint", max(x.dtype.bits, 32))
    a, b = ((abs(each) if x.dtype.is_signed else each).view(unsigned).astype(working) for each in (x, y))
    twos = _trailing_zeros(a | b)
    a, b = a >> _trailing_zeros(a), b >> _trailing_zeros(b)
    exits = []
    for step in range(x.dtype.bits - 1):
        if step in _USUAL_STEPS:
            exits.append((a.minimum(b).differs(0) & a.differs(b), a | b))
        gap = a.maximum(b) - a.minimum(b)
        a, b = gap >> _trailing_zeros(gap), a.minimum(b)
    odd = a | b  # they are equal, or one is 0
    for is_open, so_far in reversed(exits):
        odd = rarely(is_open, odd, so_far)
    return (odd << twos).astype(x.dtype)


def _trailing_zeros(x: Lane) -> Lane:
    """For 0, a shift that leaves nothing."""
    return call("count_leading_zeros", x & -x) ^ (x.dtype.bits - 1)
