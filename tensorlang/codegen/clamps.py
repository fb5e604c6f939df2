"""A conversion to integers clamps anyway, so the clamps before and after it become that one."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorlang.ir.expr import Binary, Call, Cast, Expr, Float, Int, Op
from tensorlang.ir.types import FLOAT32, FLOAT64

_EXACT = 1 << 24  # every integer up to this is a float32


class ClampedFloat(NamedTuple):
    value: Expr
    low: float
    high: float
    of_nan: int
    rounds: bool  # to the nearest integer, and not toward zero


def as_clamped_float(expr: Expr) -> ClampedFloat | None:
    conversion, after = _unclamped(expr)
    if not (
        isinstance(conversion, Cast)
        and expr.dtype.is_integer
        and conversion.value.dtype in (FLOAT32, FLOAT64)
    ):
        return None
    value, before = _unclamped(conversion.value)
    converting = [(Op.MAX, expr.dtype.lowest), (Op.MIN, expr.dtype.highest)]
    low, high = (_clamped(end, before + converting + after) for end in (-math.inf, math.inf))
    of_nan = int(_clamped(0, after))
    match value:
        case Call("rint", (inner,)) if value.dtype == FLOAT32 and expr.dtype.bits <= 16:
            if low == int(low) and high == int(high):
                return ClampedFloat(inner, low, high, of_nan, True)
    if not (before or after) or max(abs(low), abs(high)) > _EXACT:
        return None
    return ClampedFloat(value, low, high, of_nan, False)


def _unclamped(expr: Expr) -> tuple[Expr, list[tuple[Op, float]]]:
    """With up to two constant bounds, the innermost first."""
    bounds: list[tuple[Op, float]] = []
    while len(bounds) < 2 and isinstance(expr, Binary) and expr.op in (Op.MIN, Op.MAX):
        inner, bound = (expr.b, expr.a) if isinstance(expr.a, Int | Float) else (expr.a, expr.b)
        if not isinstance(bound, Int | Float) or math.isnan(bound.value):
            break
        bounds.insert(0, (expr.op, bound.value))
        expr = inner
    return expr, bounds


def _clamped(number: float, bounds: list[tuple[Op, float]]) -> float:
    for op, bound in bounds:
        number = min(number, bound) if op is Op.MIN else max(number, bound)
    return number
