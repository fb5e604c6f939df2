"""What each element operation means, in NumPy. Only the evaluator uses it, so it can judge the compiler.

The caller silences NumPy's floating-point warnings.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorlang.ir.expr import Op
from tensorlang.ir.types import BFLOAT16, FLOAT32, DType
from tensorlang.reference.fused import fused_multiply_add, sum_rounded_to_odd
from tensorlang.reference.random import box_muller, threefry

Array = npt.NDArray[Any]  # or a NumPy scalar, which is what NumPy makes of rank 0

OPERATIONS: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.FLOORDIV: np.floor_divide,
    Op.MOD: np.remainder,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.GT: np.greater,
    Op.GE: np.greater_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
}

_erf, _erfc = (np.vectorize(function, [np.float64]) for function in (math.erf, math.erfc))


def _gammaln(x: float) -> float:
    if not math.isfinite(x):
        return x
    try:
        estimate = math.lgamma(x)
    except (OverflowError, ValueError):  # too large, or a pole
        return math.inf
    if abs(estimate) > 1 / 64:
        return estimate
    import mpmath  # Python's error is absolute, so near a zero it is all that there is

    with mpmath.workprec(120):
        return float(mpmath.log(abs(mpmath.gamma(x))))


def _sigmoid(x: Array) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(
        *(each.astype(np.result_type(each.dtype, np.float64)) for each in arguments)
    )


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind not in "iu":
        return _in_float64(np.power)(*np.broadcast_arrays(base, exponent))
    # NumPy refuses a negative exponent, which a kernel cannot.
    truncated = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, truncated, np.power(base, np.maximum(exponent, 0)))


def _scaled(z: Array, exponent: Any) -> Array:
    return np.stack([np.ldexp(z.real, exponent), np.ldexp(z.imag, exponent)], -1).view(z.dtype)[..., 0]


def _exponent(z: Array) -> Any:
    """Of its larger part, where that is close to an end of the range. Elsewhere it is 0."""
    exponent = np.frexp(np.nan_to_num(np.maximum(abs(z.real), abs(z.imag)), posinf=0))[1]
    return np.where(abs(exponent) > np.finfo(z.dtype).maxexp * 3 // 4, exponent // 4, 0)


def _quotient(z: Array, w: Array) -> Any:
    """NumPy's own overflows early."""
    above, below = _exponent(z), _exponent(w)
    return _scaled(np.asarray(_scaled(z, -above) / _scaled(w, -below)), above - below)


def _complex_sign(z: Array) -> Any:
    return np.sign(_scaled(z, -_exponent(z)))


def _log1p(x: Array) -> Any:
    """For a small complex number, NumPy's loses the real part."""
    if x.dtype.kind != "c":
        return np.log1p(x)
    near_zero = np.log1p(x.real * (2 + x.real) + x.imag**2) / 2 + 1j * np.log1p(x).imag
    return np.where((abs(x) < 0.5) & (x != 0), near_zero, np.log1p(x))


def _unsigned(x: Array) -> Array:
    return x.astype(f"u{x.dtype.itemsize}")


def _count_leading_zeros(x: Array) -> Any:
    return sum(_unsigned(x) >> shift == 0 for shift in range(8 * x.dtype.itemsize))


_ESTIMATES: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "cbrt": np.cbrt,
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": _log1p,
    "logaddexp": np.logaddexp,
    "logaddexp2": np.logaddexp2,
    "hypot": np.hypot,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "arcsin": np.arcsin,
    "arccos": np.arccos,
    "arctan": np.arctan,
    "deg2rad": np.deg2rad,
    "radians": np.radians,
    "rad2deg": np.rad2deg,
    "degrees": np.degrees,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "arcsinh": np.arcsinh,
    "arccosh": np.arccosh,
    "arctanh": np.arctanh,
    "atan2": np.arctan2,
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "erf": _erf,
    "erfc": _erfc,
    "gammaln": np.vectorize(_gammaln, [np.float64]),
    "hardswish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    "gelu": lambda x: x / 2 * _erfc(-x / math.sqrt(2)),
}

# A function may answer in a wider type than its arguments have; `call` rounds that once.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "negative": np.negative,
    "invert": np.invert,
    "abs": np.abs,
    "real": np.real,
    "complex": lambda a, b: np.stack(np.broadcast_arrays(a, b), -1).view(f"c{2 * a.itemsize}")[..., 0],
    "imag": np.imag,
    "conjugate": np.conjugate,
    "sign": _complex_sign,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "trunc": np.trunc,
    "copysign": np.copysign,
    "fmod": np.fmod,
    "fma": fused_multiply_add,
    "muladd": fused_multiply_add,
    "times_or_zero": lambda x, y: np.where(x == 0, x, x * y),
    "pow": _power,
    "gcd": np.gcd,
    "ldexp": lambda x, n: np.ldexp(x, n.astype(np.int32)),
    "frexp_mantissa": lambda x: np.frexp(x)[0],
    "frexp_exponent": lambda x: np.where(np.isfinite(x), np.frexp(x)[1], 0),
    "threefry": threefry,
    "box_muller": box_muller,
    "popcount": lambda x: np.bitwise_count(_unsigned(x)),
    "count_leading_zeros": _count_leading_zeros,
    **{name: _in_float64(function) for name, function in _ESTIMATES.items()},
}


def binary(op: Op, a: Array, b: Array) -> Array:
    result: Array = _quotient(a, b) if op is Op.DIV and a.dtype.kind == "c" else OPERATIONS[op](a, b)
    return result


def call(name: str, dtype: DType, *arguments: Array) -> Array:
    return _rounded(np.asarray(FUNCTIONS[name](*arguments)), dtype)


def cast(value: Array, source: DType, target: DType) -> Array:
    if source.is_quantized and source != target:
        value = (value.astype(np.float32) - source.zero_point) * np.float32(source.scale)
        source = FLOAT32
    if target.is_quantized and source != target:
        real = value.astype(np.promote_types(value.dtype, np.float32))
        steps = np.nan_to_num(np.rint(real / real.dtype.type(target.scale)), nan=0)
        return _saturated(steps.astype(np.float64) + target.zero_point, target)
    if source.is_float and target.is_integer:
        return _saturated(value.astype(np.float64), target)
    return _rounded(value, target)


def _rounded(value: Array, target: DType) -> Array:
    """ml_dtypes reaches bfloat16 through float32, which would round a wider value twice."""
    if target == BFLOAT16 and value.dtype.kind in "iu" and value.dtype.itemsize >= 4:
        low = value % 2048
        value = sum_rounded_to_odd((value - low).astype(np.float64), low.astype(np.float64))
    if target == BFLOAT16 and value.dtype == np.float64:
        spacing = np.ldexp(1.0, np.maximum(np.frexp(value)[1], -125) - 8)
        value = np.rint(value / spacing) * spacing
    return value.astype(target.numpy, copy=False)


def _saturated(value: Array, target: DType) -> Array:
    # One past the highest is a power of two, which a float holds exactly.
    too_high = value >= float(target.highest + 1)
    in_range = np.where(too_high | np.isnan(value), 0.0, np.maximum(value, float(target.lowest)))
    return np.where(too_high, target.numpy.type(target.highest), in_range.astype(target.numpy))
