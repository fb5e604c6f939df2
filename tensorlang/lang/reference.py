"""What each element operation means, in NumPy. Only the evaluator uses it, so it can judge the compiler.

The caller silences NumPy's floating-point warnings.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorlang.ir.expr import Op
from tensorlang.ir.types import DType
from tensorlang.lang.fused import fused_multiply_add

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

# A function may answer in a wider type than its arguments have; `call` rounds that once.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "negative": np.negative,
    "invert": np.invert,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "trunc": np.trunc,
    "copysign": np.copysign,
    "fmod": np.fmod,
    "fma": fused_multiply_add,
    "muladd": fused_multiply_add,
}


def binary(op: Op, a: Array, b: Array) -> Array:
    result: Array = OPERATIONS[op](a, b)
    return result


def call(name: str, dtype: DType, *arguments: Array) -> Array:
    result: Array = FUNCTIONS[name](*arguments)
    return result.astype(dtype.numpy, copy=False)


def cast(value: Array, source: DType, target: DType) -> Array:
    if source.is_float and target.is_integer:
        return _saturated(value.astype(np.float64), target)
    return value.astype(target.numpy, copy=False)


def _saturated(value: Array, target: DType) -> Array:
    # One past the highest is a power of two, which a float holds exactly.
    too_high = value >= float(target.highest + 1)
    in_range = np.where(too_high | np.isnan(value), 0.0, np.maximum(value, float(target.lowest)))
    return np.where(too_high, target.numpy.type(target.highest), in_range.astype(target.numpy))
