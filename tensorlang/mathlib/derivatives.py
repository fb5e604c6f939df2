"""The table's column of derivatives: from a function's arguments and its result `r`, a slope for each.

A slope of None is 0 wherever it exists. Each is written with functions that have derivatives themselves.
A composed function has no entry, unless it leaves a Call of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorlang.mathlib.floats import MathContext
from tensorlang.mathlib.lane import Lane, call, where

Slope = Lane | float | None
Derivative = Callable[..., tuple[Slope, ...]]

_LN2, _LN10 = math.log(2), math.log(10)
_DIGAMMA_SHIFT = 9
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)  # B(2n) / 2n


def times_or_zero(context: MathContext, x: Lane, y: Lane) -> Lane:
    return where(x.equals(0), x, x * y)


def _unary(slope: Callable[[Lane, Lane], Slope]) -> Derivative:
    return lambda x, r: (slope(x, r),)


def _sign(x: Lane) -> Lane:
    return where(x > 0, 1, where(x < 0, -1, where(x.equals(0), x.like(0), math.nan)))


def _picked(first_wins: Lane, x: Lane, y: Lane) -> tuple[Slope, Slope]:
    """A tie is shared, and a NaN is the one that was picked."""
    share = where(first_wins | x.differs(x), 1, where(x.equals(y), x.like(0.5), 0))
    return share, 1 - share


def _bell(x: Lane) -> Lane:
    return call("exp", -(x * x)) * (2 / math.sqrt(math.pi))


def _inverse_root(x: Lane) -> Lane:
    return 1 / call("sqrt", x)


def _arcsin(x: Lane) -> Lane:
    return _inverse_root((1 - x) * (1 + x))


def _arcsinh(x: Lane, r: Lane) -> Lane:
    return _inverse_root(x * x + 1) if x.dtype.is_complex else 1 / call("hypot", x, 1)


def _power(x: Lane, y: Lane, r: Lane) -> tuple[Slope, Slope]:
    """`x ** 0` and `0 ** y` are constant."""
    is_constant = y.equals(0) & x.equals(0)
    return where(is_constant, 0, y * call("pow", x, y - 1)), where(x.equals(0), 0, r * call("log", x))


def _hypot(x: Lane, y: Lane, r: Lane) -> tuple[Slope, Slope]:
    """At the origin it is 0, as that of `abs` is."""
    return where(r.equals(0), 0, x / r), where(r.equals(0), 0, y / r)


def _atan2(y: Lane, x: Lane, r: Lane) -> tuple[Slope, Slope]:
    length = call("hypot", x, y)
    return x / length / length, -y / length / length


def _log_of_sum(x: Lane, y: Lane, base: float) -> tuple[Slope, Slope]:
    """Two equal infinities are a tie."""
    gap = where(x.equals(y) & abs(x).equals(math.inf), 0, x - y) * base
    return call("sigmoid", gap), call("sigmoid", -gap)


def _digamma(x: Lane) -> Lane:
    """The asymptotic series some steps to the right, and by reflection below 1/2."""
    y = where(x < 0.5, 1 - x, x)
    far = y + _DIGAMMA_SHIFT
    square, series = 1 / (far * far), x.like(0)
    for coefficient in reversed(_DIGAMMA_SERIES):
        series = (series + coefficient) * square
    value = call("log", far) - 0.5 / far - series
    for step in range(_DIGAMMA_SHIFT):
        value -= 1 / (y + step)
    return where(x < 0.5, value - math.pi / call("tan", (x - call("rint", x)) * math.pi), value)


def _gelu(x: Lane, r: Lane) -> Lane:
    below = call("erf", x * math.sqrt(0.5)) * 0.5 + 0.5
    return below + x * call("exp", x * x * -0.5) * (1 / math.sqrt(2 * math.pi))


def _ldexp(x: Lane, n: Lane, r: Lane) -> tuple[Slope, Slope]:
    return call("ldexp", 1, n), None


def _copysign(x: Lane, y: Lane, r: Lane) -> tuple[Slope, Slope]:
    return call("copysign", 1, x) * call("copysign", 1, y), None


_FLAT = _unary(lambda x, r: None)
_TO_RADIANS, _TO_DEGREES = _unary(lambda x, r: math.pi / 180), _unary(lambda x, r: 180 / math.pi)

DERIVATIVES: dict[str, Derivative] = {
    "add": lambda x, y, r: (1, 1),
    "subtract": lambda x, y, r: (1, -1),
    "multiply": lambda x, y, r: (y, x),
    "times_or_zero": lambda x, y, r: (y, x),
    "divide": lambda x, y, r: (1 / y, -r * (1 / y)),
    "floor_divide": lambda x, y, r: (None, None),
    "remainder": lambda x, y, r: (1, -(x // y)),
    "fmod": lambda x, y, r: (1, -call("rint", (x - r) / y)),
    "fma": lambda x, y, z, r: (y, x, 1),
    "negative": _unary(lambda x, r: -1),
    "abs": _unary(lambda x, r: _sign(x)),
    "copysign": _copysign,
    "ldexp": _ldexp,
    "frexp_mantissa": _unary(lambda x, r: call("ldexp", 1, -call("frexp_exponent", x))),
    "minimum": lambda x, y, r: _picked(x < y, x, y),
    "maximum": lambda x, y, r: _picked(x > y, x, y),
    **dict.fromkeys(("rint", "floor", "ceil", "trunc", "frexp_exponent"), _FLAT),
    "pow": _power,
    "hypot": _hypot,
    "sqrt": _unary(lambda x, r: 0.5 / r),
    "rsqrt": _unary(lambda x, r: r * r * r * -0.5),
    "cbrt": _unary(lambda x, r: (1 / 3) / (r * r)),
    "exp": _unary(lambda x, r: r),
    "exp2": _unary(lambda x, r: r * _LN2),
    "expm1": _unary(lambda x, r: call("exp", x)),
    "log": _unary(lambda x, r: 1 / x),
    "log2": _unary(lambda x, r: (1 / _LN2) / x),
    "log10": _unary(lambda x, r: (1 / _LN10) / x),
    "log1p": _unary(lambda x, r: 1 / (x + 1)),
    "logaddexp": lambda x, y, r: _log_of_sum(x, y, 1),
    "logaddexp2": lambda x, y, r: _log_of_sum(x, y, _LN2),
    "sin": _unary(lambda x, r: call("cos", x)),
    "cos": _unary(lambda x, r: -call("sin", x)),
    "tan": _unary(lambda x, r: r * r + 1),
    "arcsin": _unary(lambda x, r: _arcsin(x)),
    "arccos": _unary(lambda x, r: -_arcsin(x)),
    "arctan": _unary(lambda x, r: 1 / (x * x + 1)),
    "atan2": _atan2,
    "deg2rad": _TO_RADIANS,
    "radians": _TO_RADIANS,
    "rad2deg": _TO_DEGREES,
    "degrees": _TO_DEGREES,
    "sinh": _unary(lambda x, r: call("cosh", x)),
    "cosh": _unary(lambda x, r: call("sinh", x)),
    "tanh": _unary(lambda x, r: (1 - r) * (1 + r)),
    "arcsinh": _unary(_arcsinh),
    "arccosh": _unary(lambda x, r: 1 / (call("sqrt", x - 1) * call("sqrt", x + 1))),
    "arctanh": _unary(lambda x, r: 1 / ((1 - x) * (1 + x))),
    "erf": _unary(lambda x, r: _bell(x)),
    "erfc": _unary(lambda x, r: -_bell(x)),
    "gammaln": _unary(lambda x, r: _digamma(x)),
    "sigmoid": _unary(lambda x, r: r * (1 - r)),
    "gelu": _unary(_gelu),
    "hardswish": _unary(lambda x, r: where(x <= -3, 0, where(x >= 3, 1, x * (1 / 3) + 0.5))),
}
