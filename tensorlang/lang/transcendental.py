"""Element functions whose results are rounded estimates, and the activations that are built on them.

An integer becomes the float that NumPy would make of it. docs/numbers.md lists each function's worst error.
"""

from __future__ import annotations

from collections.abc import Callable

from tensorlang.ir.types import FLOAT32
from tensorlang.lang import operators
from tensorlang.lang.expression import Expr, ExprLike, operand
from tensorlang.lang.functions import float_call, where
from tensorlang.lang.promotion import Operand, cast, float_type


def rsqrt(x: ExprLike) -> Expr:
    """`1 / sqrt(x)`."""
    return float_call("rsqrt", x)


def cbrt(x: ExprLike) -> Expr:
    """The real cube root."""
    return float_call("cbrt", x)


def pow(x: ExprLike, y: ExprLike) -> Expr:
    """`x ** y`."""
    return Expr(operators.power(operand(x), operand(y)))


def exp(x: ExprLike) -> Expr:
    """`e ** x`."""
    return float_call("exp", x)


def exp2(x: ExprLike) -> Expr:
    """`2 ** x`."""
    return float_call("exp2", x)


def expm1(x: ExprLike) -> Expr:
    """`exp(x) - 1`, accurate near 0 too."""
    return float_call("expm1", x)


def log(x: ExprLike) -> Expr:
    """The natural logarithm."""
    return float_call("log", x)


def log2(x: ExprLike) -> Expr:
    """The logarithm to base 2."""
    return float_call("log2", x)


def log1p(x: ExprLike) -> Expr:
    """`log(1 + x)`, accurate near 0 too."""
    return float_call("log1p", x)


def sin(x: ExprLike) -> Expr:
    """The sine of an angle in radians, however large."""
    return float_call("sin", x)


def cos(x: ExprLike) -> Expr:
    """The cosine of an angle in radians, however large."""
    return float_call("cos", x)


def atan2(y: ExprLike, x: ExprLike) -> Expr:
    """The angle of the point (x, y), from -pi to pi."""
    return float_call("atan2", y, x)


def tanh(x: ExprLike) -> Expr:
    """The hyperbolic tangent."""
    return float_call("tanh", x)


def erf(x: ExprLike) -> Expr:
    """The error function."""
    return float_call("erf", x)


def sigmoid(x: ExprLike) -> Expr:
    """`1 / (1 + exp(-x))`."""
    return float_call("sigmoid", x)


def gelu(x: ExprLike) -> Expr:
    """`x * (1 + erf(x / sqrt(2))) / 2`."""
    return float_call("gelu", x)


def elu(x: ExprLike, alpha: ExprLike = 1.0) -> Expr:
    """`x` where it is positive, else `alpha * expm1(x)`."""
    return _rounded_once(lambda x, alpha: where(x > 0, x, alpha * expm1(where(x > 0, 0, x))), x, alpha)


def leaky_relu(x: ExprLike, slope: ExprLike = 0.01) -> Expr:
    """`slope * x` where `x` is negative, else `x`."""
    return _rounded_once(lambda x, slope: where(x < 0, slope * x, x), x, slope)


def hardswish(x: ExprLike) -> Expr:
    """`x * clip(x + 3, 0, 6) / 6`."""
    return float_call("hardswish", x)


def _rounded_once(formula: Callable[..., Expr], *arguments: ExprLike) -> Expr:
    """A formula of several steps, which a narrow float takes in float32."""
    operands = [operand(argument) for argument in arguments]
    dtype, weak = float_type(*operands), all(each.weak for each in operands)
    working = FLOAT32 if dtype.bits < 32 else dtype
    result = formula(*(Expr(Operand(cast(each, working), False)) for each in operands))
    return Expr(Operand(cast(result.as_operand(), dtype), weak))
