"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, cast, require, rounded_once, widened
from tensorlang.onnx.narrow import NARROW_TYPES, decoded, encoded, marked, storage_type, type_of
from tensorlang.onnx.reader import element_type
from tensorlang.ops.imported import reinterpret


def _direct(function: Callable[..., Any]) -> Converter:
    return lambda c, *inputs: function(*c.sizes.agreeing(*inputs))


def _formula(function: Callable[..., Any]) -> Converter:
    return rounded_once(_direct(function))


def _folding(function: Callable[..., Any]) -> Converter:
    return _direct(lambda *inputs: functools.reduce(function, inputs))


def _divide(a: GraphValue, b: GraphValue) -> Any:
    """Integers round toward zero."""
    if a.node.type.element.is_float:
        return a / b
    floored = a // b
    return ops.where((a < 0) == (b < 0), floored, floored + (a % b != 0).astype(a.dtype))


def _mod(c: Context, a: GraphValue, b: GraphValue, *, fmod: int = 0) -> Any:
    return (ops.fmod if fmod else ops.remainder)(*c.sizes.agreeing(a, b))


def _pow(x: GraphValue, y: GraphValue) -> GraphValue:
    """The result has the base's type, which may not hold the exponent."""
    if not x.node.type.element.is_float:
        return cast(ops.pow(x, cast(y, np.int64) if y.dtype == np.uint64 else y), x.dtype)
    if y.dtype == x.dtype or _is_constant_of(y, x.node.type.element.numpy):
        return cast(ops.pow(x, cast(y, x.dtype)), x.dtype)
    base = widened(x)
    if y.node.type.element.is_float:
        return cast(ops.pow(base, widened(y)), x.dtype)
    # As a float, a large odd exponent is even.
    magnitude = ops.pow(abs(base), cast(y, base.dtype))
    is_negative = (y % 2 == 1) & ((base < 0) | (1 / base < 0))
    return cast(ops.where(is_negative, -magnitude, magnitude), x.dtype)


def _is_constant_of(x: GraphValue, dtype: np.dtype[Any]) -> bool:
    """Whether it is fixed at values that the type holds exactly. Python compares them without rounding."""
    with np.errstate(all="ignore"):
        return x.node.op == "constant" and bool(x.node.array.astype(dtype).tolist() == x.node.array.tolist())


def _clip(c: Context, x: GraphValue, min: Any = None, max: Any = None) -> Any:
    with np.errstate(over="ignore"):  # the attributes of older opsets are float32, whatever the input is
        bounds = [c.constant(each, x.dtype) if isinstance(each, float) else each for each in (min, max)]
    return ops.clip(x, *(None if each is None else c.sizes.fitted(each, x.shape) for each in bounds))


def gelu(c: Context, x: GraphValue, *, approximate: str = "none") -> Any:
    if approximate == "none":
        return ops.gelu(x)
    require(approximate == "tanh", f"approximate={approximate!r}")
    return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


def _selu(
    c: Context, x: GraphValue, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Any:
    return gamma * ops.elu(x, alpha)


def _shrink(c: Context, x: GraphValue, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0))


def _is_inf(c: Context, x: GraphValue, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    x = decoded(x)
    return ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))


def _bit_shift(c: Context, x: GraphValue, y: GraphValue, *, direction: str) -> Any:
    require(direction in ("LEFT", "RIGHT"), f"direction={direction!r}")
    return (ops.left_shift if direction == "LEFT" else ops.right_shift)(*c.sizes.agreeing(x, y))


def _dropout(
    c: Context, x: GraphValue, ratio: Any = 0.5, training_mode: GraphValue | None = None, *, seed: int = 0
) -> Any:
    is_training = training_mode is not None and c.number(training_mode)
    require(not is_training or (ratio is not None and c.number(ratio) == 0), "training mode")
    return x, ops.broadcast_to(c.constant(1, np.bool_ if c.opset >= 10 else x.dtype), x.shape)


def _converted(x: GraphValue, dtype: Any, saturate: int = 1, round_mode: str = "up") -> GraphValue:
    if dtype == type_of(x):
        return x
    return (
        encoded(decoded(x), dtype, bool(saturate), round_mode)
        if dtype in NARROW_TYPES
        else cast(decoded(x), dtype)
    )


def _bit_cast(c: Context, x: GraphValue, *, to: int) -> Any:
    dtype = element_type(to)
    require(
        all(t not in NARROW_TYPES or "float8" in t.name for t in (dtype, type_of(x))), "a type under 8 bits"
    )
    return marked(x != 0 if dtype == np.bool_ else reinterpret(x, storage_type(dtype)), dtype)


_DIRECT: dict[str, Callable[..., Any]] = {
    "Abs": ops.abs,
    "Acos": ops.arccos,
    "Acosh": ops.arccosh,
    "Add": ops.add,
    "And": ops.bitwise_and,
    "Asin": ops.arcsin,
    "Asinh": ops.arcsinh,
    "Atan": ops.arctan,
    "Atanh": ops.arctanh,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.bitwise_not,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Div": _divide,
    "Equal": ops.equal,
    "Erf": lambda x: cast(ops.erf(x), x.dtype),
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "HardSwish": ops.hardswish,
    "IsNaN": lambda x: ops.isnan(decoded(x)),
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Not": ops.bitwise_not,
    "Or": ops.bitwise_or,
    "Pow": _pow,
    "Reciprocal": ops.reciprocal,
    "Relu": lambda x: ops.maximum(x, 0),
    "Round": ops.rint,
    "Sigmoid": ops.sigmoid,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Softplus": lambda x: ops.logaddexp(x, 0),
    "Sqrt": ops.sqrt,
    "Sub": ops.subtract,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
    "Where": ops.where,
    "Xor": ops.bitwise_xor,
}

_FORMULAS: dict[str, Any] = {
    "Mean": lambda *inputs: functools.reduce(ops.add, inputs) / len(inputs),
    "Mish": lambda x: x * ops.tanh(ops.logaddexp(x, 0)),
    "Softsign": lambda x: x / (1 + abs(x)),
}

CONVERTERS: dict[str, Converter] = {
    **{name: _direct(function) for name, function in _DIRECT.items()},
    **{name: _formula(function) for name, function in _FORMULAS.items()},
    "BitCast": _bit_cast,
    "BitShift": _bit_shift,
    "Cast": lambda c, x, *, to, **rest: _converted(x, element_type(to), **rest),
    "CastLike": lambda c, x, like, **rest: _converted(x, type_of(like), **rest),
    "Celu": rounded_once(lambda c, x, *, alpha=1.0: ops.where(x > 0, x, alpha * ops.expm1(x / alpha))),
    "Clip": _clip,
    "Dropout": _dropout,
    "Elu": lambda c, x, *, alpha=1.0: ops.elu(x, alpha),
    "Gelu": rounded_once(gelu),
    "HardSigmoid": rounded_once(lambda c, x, *, alpha=0.2, beta=0.5: ops.clip(alpha * x + beta, 0, 1)),
    "Identity": lambda c, x: (x,),
    "IsInf": _is_inf,
    "LeakyRelu": lambda c, x, *, alpha=0.01: ops.leaky_relu(x, alpha),
    "Max": _folding(ops.maximum),
    "Min": _folding(ops.minimum),
    "Mod": _mod,
    "PRelu": lambda c, x, slope: ops.where(x < 0, x * c.sizes.fitted(slope, x.shape), x),
    "Selu": rounded_once(_selu),
    "Shrink": rounded_once(_shrink),
    "Sum": rounded_once(_folding(ops.add)),
    "Swish": rounded_once(lambda c, x, *, alpha=1.0: x * ops.sigmoid(alpha * x)),
    "ThresholdedRelu": lambda c, x, *, alpha=1.0: ops.where(x > alpha, x, 0),
}
