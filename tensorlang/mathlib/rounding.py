"""Rounding to whole numbers, and NumPy's floor division and remainder of floats."""

from __future__ import annotations

from tensorlang.mathlib.floats import Goal, format_of
from tensorlang.mathlib.lane import Lane, call, copysign, where


def _has_instruction(goal: Goal) -> bool:
    return not goal.target.is_x86 or "sse4.1" in goal.target.features


def rint(goal: Goal, x: Lane) -> Lane:
    if _has_instruction(goal):
        return call("rint", x)
    all_whole = 2.0 ** format_of(x).fraction_bits
    return where(abs(x) < all_whole, copysign(abs(x) + all_whole - all_whole, x), x)


def floor(goal: Goal, x: Lane) -> Lane:
    if _has_instruction(goal):
        return call("floor", x)
    nearest = rint(goal, x)
    return where(nearest > x, nearest - 1, nearest)


def ceil(goal: Goal, x: Lane) -> Lane:
    return call("ceil", x) if _has_instruction(goal) else -floor(goal, -x)


def trunc(goal: Goal, x: Lane) -> Lane:
    return call("trunc", x) if _has_instruction(goal) else copysign(floor(goal, abs(x)), x)


def remainder(goal: Goal, a: Lane, b: Lane) -> Lane:
    rest = call("fmod", a, b)
    return where(rest.equals(0), copysign(0, b), where(_signs_differ(rest, b), rest + b, rest))


def floor_divide(goal: Goal, a: Lane, b: Lane) -> Lane:
    rest = call("fmod", a, b)
    near = (a - rest) / b
    near = where(rest.differs(0) & _signs_differ(rest, b), near - 1, near)
    whole = floor(goal, near)
    whole = where(near - whole > 0.5, whole + 1, whole)
    return where(b.equals(0), a / b, where(near.equals(0), copysign(0, a / b), whole))


def _signs_differ(a: Lane, b: Lane) -> Lane:
    return (a < 0) ^ (b < 0)
