"""The functions of `mathlib`'s table, on the expressions that users write."""

from __future__ import annotations

import functools
import inspect
import math
from collections import ChainMap
from collections.abc import Callable

from tensorlang.errors import DefinitionError
from tensorlang.ir import make
from tensorlang.ir.expr import Call, Op
from tensorlang.ir.types import BOOL, FLOAT32, FLOAT64, INT8, UINT8, DType
from tensorlang.lang import float_parts, operators, promotion, random
from tensorlang.lang.calls import (
    float_call,
    function_of_row,
    in_arithmetic,
    of_elements,
    require_bits,
    rounded_once,
)
from tensorlang.lang.calls import where as where
from tensorlang.lang.dtypes import DTypeLike, as_dtype
from tensorlang.lang.examples import example_of
from tensorlang.lang.expression import Expr, ExprLike, operand
from tensorlang.lang.promotion import Operand, cast, common_type, promote_types, require_real, stored_type
from tensorlang.mathlib.table import TABLE, TypeRule


@functools.cache
def element_function(name: str) -> Callable[..., Expr]:
    """The function of a row or a pair, which users call as `tl.<name>`."""
    if name in TABLE and TABLE[name].type_rule is not TypeRule.COMPOSED:
        function = of_elements(function_of_row(TABLE[name]))
    else:
        function = of_elements(ChainMap(globals(), vars(float_parts), vars(random))[name])
    function.__doc__ = f"{inspect.getdoc(function)}\n\n{example_of(name)}".rstrip()
    return function


minimum, maximum = element_function("minimum"), element_function("maximum")

# The rest are the table's composed rows.


def clip(x: ExprLike, lo: ExprLike | None, hi: ExprLike | None) -> Expr:
    """`minimum(maximum(x, lo), hi)`. A bound of None is left out."""
    value = operand(x)
    bounds = [(op, operand(bound)) for op, bound in ((Op.MAX, lo), (Op.MIN, hi)) if bound is not None]
    dtype = common_type(value, *(bound for _, bound in bounds))
    result = Operand(promotion.convert(value, dtype), value.weak and all(bound.weak for _, bound in bounds))
    for op, bound in bounds:
        literal = bound.literal if dtype.is_integer else None
        beyond_type = literal is not None and (
            literal < dtype.lowest if op is Op.MAX else literal > dtype.highest
        )
        if not beyond_type:
            result = operators.binary(op, result, bound)
    return Expr(result)


def abs(x: ExprLike) -> Expr:
    """The magnitude. The least value of a signed integer type stays as it is."""
    return Expr(operators.absolute(operand(x)))


def fabs(x: ExprLike) -> Expr:
    """The magnitude, as a float."""
    return float_call("abs", x)


def fmin(x: ExprLike, y: ExprLike) -> Expr:
    """The lesser of two values, which is NaN only if both are."""
    return where(isnan(x), y, where(isnan(y), x, minimum(x, y)))


def fmax(x: ExprLike, y: ExprLike) -> Expr:
    """The greater of two values, which is NaN only if both are."""
    return where(isnan(x), y, where(isnan(y), x, maximum(x, y)))


def fmod(x: ExprLike, y: ExprLike) -> Expr:
    """The remainder of a division that rounds toward zero, so it has the sign of `x`."""
    a, b = Expr(operand(x)), Expr(operand(y))
    if common_type(a.as_operand(), b.as_operand()).is_float:
        return float_call("fmod", a, b)
    floored = a % b
    return where((floored != 0) & ((a < 0) ^ (b < 0)), floored - b, floored)


def pow(x: ExprLike, y: ExprLike) -> Expr:
    """`x ** y`."""
    return Expr(operators.power(operand(x), operand(y)))


def float_power(x: ExprLike, y: ExprLike) -> Expr:
    """`x ** y` in float64, or in complex128."""
    dtype = promote_types(common_type(operand(x), operand(y)), FLOAT64)
    return Expr(operand(x)).astype(dtype) ** Expr(operand(y)).astype(dtype)


def divmod(x: ExprLike, y: ExprLike) -> tuple[Expr, Expr]:
    """`x // y` and `x % y`."""
    return Expr(operand(x)) // y, Expr(operand(x)) % y


def lcm(x: ExprLike, y: ExprLike) -> Expr:
    """The least common multiple of the magnitudes. It wraps."""
    try:
        divisor: Expr = element_function("gcd")(x, y)
    except DefinitionError as error:
        raise DefinitionError(str(error).replace("gcd", "lcm", 1)) from None
    dtype = divisor.node.dtype
    a, b, common = (
        abs(Expr(operand(n)).astype(dtype)).view(DType("uint", dtype.bits)) for n in (x, y, divisor)
    )
    return Expr(Operand((a // common * b).view(dtype).node, divisor.weak))


def fma(x: ExprLike, y: ExprLike, z: ExprLike) -> Expr:
    """`x * y + z`, rounded once."""
    operands = operand(x), operand(y), operand(z)
    dtype = common_type(*operands)
    if dtype.is_float:
        return float_call("fma", x, y, z)
    weak = all(each.weak for each in operands)
    a, b, c = (Expr(Operand(promotion.convert(each, dtype), weak)) for each in operands)
    return a * b + c


def negative(x: ExprLike) -> Expr:
    """`-x`."""
    return Expr(operators.negative(operand(x)))


def positive(x: ExprLike) -> Expr:
    """`+x`."""
    if (value := in_arithmetic(x)).node.dtype == BOOL:
        raise DefinitionError("positive takes a number, not a bool. Convert it with astype.")
    return value


def conjugate(x: ExprLike) -> Expr:
    """The complex conjugate, which for a real number is itself."""
    value = in_arithmetic(x)
    if value.node.dtype.is_complex:
        return float_call("conjugate", value)
    return value.astype(INT8) if value.node.dtype == BOOL else value


def real(x: ExprLike) -> Expr:
    """The real part."""
    value = in_arithmetic(x)
    return Expr(Operand(cast(value.as_operand(), value.node.dtype.part), value.weak))


def imag(x: ExprLike) -> Expr:
    """The imaginary part, which for a real number is 0."""
    value = in_arithmetic(x)
    dtype = value.node.dtype
    return Expr(
        Operand(Call("imag", (value.node,)) if dtype.is_complex else make.const(0, dtype), value.weak)
    )


def angle(x: ExprLike) -> Expr:
    """The angle from the positive real axis, from -pi to pi."""
    return float_call("atan2", imag(x), real(x))


def reciprocal(x: ExprLike) -> Expr:
    """`1 / x`, in the type of `x`, so an integer's is truncated."""
    value = in_arithmetic(x)
    dtype = INT8 if value.node.dtype == BOOL else stored_type(value.as_operand())
    return 1 / value if dtype.is_inexact else (1 / value).astype(dtype)


def sign(x: ExprLike) -> Expr:
    """-1, 0 or 1, in the type of `x`. NaN stays NaN. Of a complex number it is `x / abs(x)`."""
    value = in_arithmetic(x)
    if value.node.dtype.is_complex:
        return float_call("sign", value)
    if value.node.dtype == BOOL:
        raise DefinitionError("sign takes a number, not a bool. Convert it with astype.")
    if not value.node.dtype.is_float:
        return clip(value, -1, 1)
    return where(value > 0, 1, where(value < 0, -1, abs(value)))


def heaviside(x: ExprLike, at_zero: ExprLike) -> Expr:
    """0 below zero, and 1 above it. NaN stays NaN."""
    return rounded_once(
        "heaviside", lambda x, h: where(x > 0, 1, where(x < 0, 0, where(x == 0, h, x))), x, at_zero
    )


def square(x: ExprLike) -> Expr:
    """`x * x`. Integers wrap."""
    value = in_arithmetic(x)
    if value.node.dtype == BOOL:
        value = value.astype(INT8)
    return value * value


def isnan(x: ExprLike) -> Expr:
    """Whether `x` is NaN."""
    value = in_arithmetic(x)
    return Expr(operators.binary(Op.NE, value.as_operand(), value.as_operand()))


def isinf(x: ExprLike) -> Expr:
    """Whether `x` is an infinity of either sign, or has such a part."""
    if operand(x).node.dtype.is_complex:
        return isinf(real(x)) | isinf(imag(x))
    return Expr(operators.binary(Op.EQ, abs(x).as_operand(), operand(math.inf)))


def isfinite(x: ExprLike) -> Expr:
    """Whether `x` is neither an infinity nor NaN."""
    if operand(x).node.dtype.is_complex:
        return isfinite(real(x)) & isfinite(imag(x))
    return abs(x) < math.inf


def bitwise_not(x: ExprLike) -> Expr:
    """`~x`."""
    require_bits("bitwise_not", operand(x), "an integer or a bool")
    return Expr(operators.invert(operand(x)))


def bitwise_count(x: ExprLike) -> Expr:
    """How many bits of an integer's magnitude are set, as a uint8."""
    require_bits("bitwise_count", value := operand(x), "an integer or a bool")
    count: Expr = Expr(value) if value.node.dtype == BOOL else element_function("popcount")(abs(x))
    return count.astype(UINT8)


def logical_and(x: ExprLike, y: ExprLike) -> Expr:
    """Whether neither is zero."""
    return _truth(x) & _truth(y)


def logical_or(x: ExprLike, y: ExprLike) -> Expr:
    """Whether either is other than zero."""
    return _truth(x) | _truth(y)


def logical_xor(x: ExprLike, y: ExprLike) -> Expr:
    """Whether just one is zero."""
    return _truth(x) ^ _truth(y)


def logical_not(x: ExprLike) -> Expr:
    """Whether it is zero."""
    return ~_truth(x)


def convert(x: ExprLike, dtype: DTypeLike) -> Expr:
    """`astype`, except that a float goes to the nearest integer, and an integer saturates too."""
    value, wanted = Expr(operand(x)), as_dtype(dtype)
    if not wanted.is_complex:
        require_real(f"a conversion to {wanted}", value.as_operand())
    if not wanted.is_integer or value.node.dtype == BOOL:
        return value.astype(wanted)
    if not value.node.dtype.is_integer:
        wide = value.astype(FLOAT64 if value.node.dtype == FLOAT64 else FLOAT32)
        return float_call("rint", wide).astype(wanted)
    own = value.node.dtype
    lo, hi = wanted.lowest if wanted.lowest > own.lowest else None, min(wanted.highest, own.highest)
    return clip(value, lo, hi if hi < own.highest else None).astype(wanted)


def elu(x: ExprLike, alpha: ExprLike = 1.0) -> Expr:
    """`x` where it is positive, else `alpha * expm1(x)`."""
    return rounded_once(
        "elu", lambda x, alpha: where(x > 0, x, alpha * float_call("expm1", where(x > 0, 0, x))), x, alpha
    )


def leaky_relu(x: ExprLike, slope: ExprLike = 0.01) -> Expr:
    """`slope * x` where `x` is negative, else `x`."""
    return rounded_once("leaky_relu", lambda x, slope: where(x < 0, slope * x, x), x, slope)


def _truth(x: ExprLike) -> Expr:
    value = operand(x)
    return Expr(Operand(cast(value, BOOL), value.weak))
