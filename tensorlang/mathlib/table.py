"""Every element function, one to a row. `tl`, `tl.ops`, graphs and the front ends all read this table.

A row's cost is counted from its expansion, in `cost.py`. The evaluator has its own arithmetic for each row.
Those that take complex numbers have a second expansion, in `complex_numbers.py`. The column of derivatives
is in `derivatives.py`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorlang.ir.expr import Op
from tensorlang.mathlib import (
    divisors,
    exponential,
    gamma,
    gaussian,
    logarithm,
    powers,
    random,
    rounding,
    scaling,
    trigonometric,
)
from tensorlang.mathlib.derivatives import DERIVATIVES, Derivative, times_or_zero
from tensorlang.mathlib.lane import Lane


class TypeRule(enum.Enum):
    FLOAT = enum.auto()  # an integer becomes the float that NumPy makes of it
    ROUNDING = enum.auto()  # an integer is whole already, and stays as it is
    INTEGER = enum.auto()  # of integers alone, in their common type
    PROMOTED = enum.auto()  # as Python's operators, by NumPy's promotion
    COMPOSED = enum.auto()  # `lang/functions.py` writes and documents it by other rows, whose rules apply


class ElementFunction(NamedTuple):
    name: str
    parameters: tuple[str, ...]
    ufunc: np.ufunc | str | None  # by name where NumPy does not export it, as with SciPy's
    type_rule: TypeRule
    # An operator of the IR, or what a Call expands to. With neither, code generation knows the Call itself.
    expansion: Op | Callable[..., Lane] | None = None
    doc: str = ""
    derivative: Derivative | None = None


FLOAT, ROUNDING, INTEGER = TypeRule.FLOAT, TypeRule.ROUNDING, TypeRule.INTEGER
PROMOTED, COMPOSED = TypeRule.PROMOTED, TypeRule.COMPOSED
X, XY = ("x",), ("x", "y")

_ROWS: list[tuple[Any, ...]] = [
    # Arithmetic
    ("add", XY, np.add, PROMOTED, Op.ADD, "`x + y`."),
    ("subtract", XY, np.subtract, PROMOTED, Op.SUB, "`x - y`."),
    ("multiply", XY, np.multiply, PROMOTED, Op.MUL, "`x * y`."),
    ("divide", XY, np.divide, PROMOTED, Op.DIV, "`x / y`."),
    ("floor_divide", XY, np.floor_divide, PROMOTED, Op.FLOORDIV, "`x // y`."),
    ("remainder", XY, np.remainder, PROMOTED, Op.MOD, "`x % y`."),
    ("fmod", XY, np.fmod, COMPOSED, rounding.fmod),
    ("fma", ("x", "y", "z"), None, COMPOSED),
    ("gcd", XY, np.gcd, INTEGER, divisors.gcd, "The greatest common divisor of the magnitudes."),
    ("lcm", XY, np.lcm, COMPOSED),
    ("positive", X, np.positive, COMPOSED),
    ("negative", X, np.negative, COMPOSED),
    ("reciprocal", X, np.reciprocal, COMPOSED),
    ("abs", X, np.absolute, COMPOSED),
    ("fabs", X, np.fabs, COMPOSED),
    ("sign", X, np.sign, COMPOSED),
    ("copysign", XY, np.copysign, FLOAT, None, "The magnitude of `x` with the sign of `y`."),
    ("heaviside", ("x", "at_zero"), np.heaviside, COMPOSED),
    # The parts of a complex number
    ("real", X, None, COMPOSED),
    ("imag", X, None, COMPOSED),
    ("angle", X, None, COMPOSED),
    ("conjugate", X, np.conjugate, COMPOSED),
    # The parts of a float
    ("signbit", X, np.signbit, COMPOSED),
    ("nextafter", XY, np.nextafter, COMPOSED),
    ("spacing", X, np.spacing, COMPOSED),
    ("ldexp", ("x", "n"), np.ldexp, COMPOSED, scaling.ldexp),
    # Comparisons and choices
    ("less", XY, np.less, PROMOTED, Op.LT, "`x < y`."),
    ("less_equal", XY, np.less_equal, PROMOTED, Op.LE, "`x <= y`."),
    ("greater", XY, np.greater, PROMOTED, Op.GT, "`x > y`."),
    ("greater_equal", XY, np.greater_equal, PROMOTED, Op.GE, "`x >= y`."),
    ("equal", XY, np.equal, PROMOTED, Op.EQ, "`x == y`."),
    ("not_equal", XY, np.not_equal, PROMOTED, Op.NE, "`x != y`."),
    ("isnan", X, np.isnan, COMPOSED),
    ("isinf", X, np.isinf, COMPOSED),
    ("isfinite", X, np.isfinite, COMPOSED),
    ("minimum", XY, np.minimum, PROMOTED, Op.MIN, "The lesser of two values, or NaN if either is."),
    ("maximum", XY, np.maximum, PROMOTED, Op.MAX, "The greater of two values, or NaN if either is."),
    ("fmin", XY, np.fmin, COMPOSED),
    ("fmax", XY, np.fmax, COMPOSED),
    ("clip", ("x", "lo", "hi"), "clip", COMPOSED),
    ("where", ("condition", "x", "y"), None, COMPOSED),
    # Bits and logic
    ("bitwise_and", XY, np.bitwise_and, PROMOTED, Op.AND, "`x & y`."),
    ("bitwise_or", XY, np.bitwise_or, PROMOTED, Op.OR, "`x | y`."),
    ("bitwise_xor", XY, np.bitwise_xor, PROMOTED, Op.XOR, "`x ^ y`."),
    ("bitwise_not", X, np.invert, COMPOSED),
    ("left_shift", XY, np.left_shift, PROMOTED, Op.SHL, "`x << y`."),
    ("right_shift", XY, np.right_shift, PROMOTED, Op.SHR, "`x >> y`."),
    ("popcount", X, None, INTEGER, None, "How many of an integer's two's-complement bits are set."),
    ("bitwise_count", X, np.bitwise_count, COMPOSED),
    ("count_leading_zeros", X, None, INTEGER, None, "The zeros above the highest set bit; for 0, the width."),
    ("logical_and", XY, np.logical_and, COMPOSED),
    ("logical_or", XY, np.logical_or, COMPOSED),
    ("logical_xor", XY, np.logical_xor, COMPOSED),
    ("logical_not", X, np.logical_not, COMPOSED),
    # Rounding
    ("rint", X, np.rint, FLOAT, rounding.rint, "The nearest whole number. A tie goes to the even one."),
    ("floor", X, np.floor, ROUNDING, rounding.floor, "The greatest whole number that is not above `x`."),
    ("ceil", X, np.ceil, ROUNDING, rounding.ceil, "The least whole number that is not below `x`."),
    ("trunc", X, np.trunc, ROUNDING, rounding.trunc, "`x` without its fraction."),
    ("convert", ("x", "dtype"), None, COMPOSED),
    # Powers and logarithms
    ("square", X, np.square, COMPOSED),
    ("pow", XY, np.power, COMPOSED, powers.power),
    ("float_power", XY, np.float_power, COMPOSED),
    ("hypot", XY, np.hypot, FLOAT, powers.hypot, "`sqrt(x**2 + y**2)`, with no early overflow."),
    ("sqrt", X, np.sqrt, FLOAT, None, "The square root, correctly rounded."),
    ("rsqrt", X, None, FLOAT, powers.rsqrt, "`1 / sqrt(x)`."),
    ("cbrt", X, np.cbrt, FLOAT, powers.cbrt, "The real cube root."),
    ("exp", X, np.exp, FLOAT, exponential.exp, "`e ** x`."),
    ("exp2", X, np.exp2, FLOAT, exponential.exp2, "`2 ** x`."),
    ("expm1", X, np.expm1, FLOAT, exponential.expm1, "`exp(x) - 1`, accurate near 0 too."),
    ("log", X, np.log, FLOAT, logarithm.log, "The natural logarithm."),
    ("log2", X, np.log2, FLOAT, logarithm.log2, "The logarithm to base 2."),
    ("log10", X, np.log10, FLOAT, logarithm.log10, "The logarithm to base 10."),
    ("log1p", X, np.log1p, FLOAT, logarithm.log1p, "`log(1 + x)`, accurate near 0 too."),
    ("logaddexp", XY, np.logaddexp, FLOAT, logarithm.logaddexp, "`log(exp(x) + exp(y))`, with no overflow."),
    ("logaddexp2", XY, np.logaddexp2, FLOAT, logarithm.logaddexp2, "`log2(2**x + 2**y)`, with no overflow."),
    # Angles
    ("sin", X, np.sin, FLOAT, trigonometric.sin, "The sine of an angle in radians, however large."),
    ("cos", X, np.cos, FLOAT, trigonometric.cos, "The cosine of an angle in radians, however large."),
    ("tan", X, np.tan, FLOAT, trigonometric.tan, "The tangent of an angle in radians, however large."),
    ("arcsin", X, np.arcsin, FLOAT, trigonometric.arcsin, "The inverse of `sin`, from -pi/2 to pi/2."),
    ("arccos", X, np.arccos, FLOAT, trigonometric.arccos, "The inverse of `cos`, from 0 to pi."),
    ("arctan", X, np.arctan, FLOAT, trigonometric.arctan, "The inverse of `tan`, from -pi/2 to pi/2."),
    ("atan2", ("y", "x"), np.arctan2, FLOAT, trigonometric.atan2, "The angle of (x, y), from -pi to pi."),
    ("deg2rad", X, np.deg2rad, FLOAT, trigonometric.radians, "Degrees as radians."),
    ("radians", X, np.radians, FLOAT, trigonometric.radians, "Degrees as radians."),
    ("rad2deg", X, np.rad2deg, FLOAT, trigonometric.degrees, "Radians as degrees."),
    ("degrees", X, np.degrees, FLOAT, trigonometric.degrees, "Radians as degrees."),
    ("sinh", X, np.sinh, FLOAT, exponential.sinh, "The hyperbolic sine."),
    ("cosh", X, np.cosh, FLOAT, exponential.cosh, "The hyperbolic cosine."),
    ("tanh", X, np.tanh, FLOAT, exponential.tanh, "The hyperbolic tangent."),
    ("arcsinh", X, np.arcsinh, FLOAT, logarithm.arcsinh, "The inverse of `sinh`."),
    ("arccosh", X, np.arccosh, FLOAT, logarithm.arccosh, "The inverse of `cosh`."),
    ("arctanh", X, np.arctanh, FLOAT, logarithm.arctanh, "The inverse of `tanh`."),
    # Special functions
    ("erf", X, "erf", FLOAT, gaussian.erf, "The error function."),
    ("erfc", X, "erfc", FLOAT, gaussian.erfc, "`1 - erf(x)`, accurate for large `x` too."),
    ("gammaln", X, "gammaln", FLOAT, gamma.gammaln, "The logarithm of the gamma function's magnitude."),
    # Activations
    ("sigmoid", X, "expit", FLOAT, exponential.sigmoid, "`1 / (1 + exp(-x))`."),
    ("gelu", X, None, FLOAT, gaussian.gelu, "`x * (1 + erf(x / sqrt(2))) / 2`."),
    ("hardswish", X, None, FLOAT, gaussian.hardswish, "`x * clip(x + 3, 0, 6) / 6`."),
    ("elu", ("x", "alpha"), None, COMPOSED),
    ("leaky_relu", ("x", "slope"), None, COMPOSED),
]

# Users reach these through PAIRS, `tl.random` and `tl.grad`.
_DRAW = ("key", "counter", "dtype")
_INNER_ROWS: list[tuple[Any, ...]] = [
    ("frexp_mantissa", X, None, COMPOSED, scaling.mantissa),
    ("frexp_exponent", X, None, COMPOSED, scaling.exponent),
    ("modf_fraction", X, None, COMPOSED),
    ("modf_whole", X, None, COMPOSED),
    ("threefry", ("key", "counter"), None, INTEGER, random.threefry, "64 random bits, from two uint64."),
    ("box_muller", ("u", "v"), None, FLOAT, random.box_muller, "A normal value, from two uniform ones."),
    ("times_or_zero", XY, None, FLOAT, times_or_zero, "`x * y`, which is 0 where `x` is, whatever `y`."),
    ("random_bits", _DRAW, None, COMPOSED),
    ("random_uniform", _DRAW, None, COMPOSED),
    ("random_normal", _DRAW, None, COMPOSED),
]

TABLE = {
    row[0]: ElementFunction(*row)._replace(derivative=DERIVATIVES.get(row[0])) for row in _ROWS + _INNER_ROWS
}

# The ufuncs with two results, each of which has a row.
PAIRS = {
    "divmod": ("floor_divide", "remainder"),
    "frexp": ("frexp_mantissa", "frexp_exponent"),
    "modf": ("modf_fraction", "modf_whole"),
}
_NUMPYS_OTHER_NAMES = {
    "absolute": "abs",
    "arctan2": "atan2",
    "bitwise_invert": "bitwise_not",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
    "conj": "conjugate",
    "invert": "bitwise_not",
    "mod": "remainder",
    "power": "pow",
    "true_divide": "divide",
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
# Each name in `tl` and `tl.ops`, with its row or its pair.
NAMES = {name: name for name in (*(row[0] for row in _ROWS), *PAIRS)} | _NUMPYS_OTHER_NAMES

_CONTRACTIONS = ("matmul", "matvec", "vecdot", "vecmat")  # only operators
_BY_UFUNC = {row.ufunc: row.name for row in TABLE.values()} | {
    getattr(np, name): name for name in (*PAIRS, *_CONTRACTIONS) if hasattr(np, name)
}


def function_of(ufunc: np.ufunc) -> str | None:
    """The name of what does the work of a ufunc of NumPy or SciPy."""
    return _BY_UFUNC.get(ufunc) or _BY_UFUNC.get(ufunc.__name__)


def name_of(op: Op) -> str:
    return next(row.name for row in TABLE.values() if row.expansion is op)
