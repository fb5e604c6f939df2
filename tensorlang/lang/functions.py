"""The functions of `mathlib`'s table, on the expressions that users write."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable

from tensorlang.errors import DefinitionError
from tensorlang.ir.expr import Call, Op, Select
from tensorlang.ir.types import BOOL, FLOAT32, FLOAT64, INT8
from tensorlang.lang import operators, promotion
from tensorlang.lang.dtypes import DTypeLike, as_dtype
from tensorlang.lang.expression import Expr, ExprLike, operand
from tensorlang.lang.promotion import Operand, cast, common_type, float_type, stored_type
from tensorlang.mathlib.table import TABLE, ElementFunction, TypeRule


@functools.cache
def element_function(name: str) -> Callable[..., Expr]:
    """What users call as `tl.<name>`."""
    row = TABLE[name]
    function: Callable[..., Expr] = (
        globals()[name] if row.type_rule is TypeRule.COMPOSED else _function_of(row)
    )
    return function


def _function_of(row: ElementFunction) -> Callable[..., Expr]:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in row.parameters])

    def function(*given: ExprLike, **named: ExprLike) -> Expr:
        if named or len(given) != len(row.parameters):
            try:
                given = signature.bind(*given, **named).args
            except TypeError as error:
                raise TypeError(f"{row.name}{signature}: {error}") from None
        return _by_type_rule(row, *given)

    function.__module__ = "tensorlang"  # where a pickle finds it
    function.__name__ = function.__qualname__ = row.name
    function.__doc__, vars(function)["__signature__"] = row.doc, signature
    return function


def _by_type_rule(row: ElementFunction, *arguments: ExprLike) -> Expr:
    match row.type_rule, row.expansion:
        case TypeRule.PROMOTED, Op() as op:
            return Expr(operators.binary(op, *map(operand, arguments)))
        case TypeRule.INTEGER, _:
            return _integer_call(row.name, *map(operand, arguments))
        case TypeRule.ROUNDING, _ if not (value := _in_arithmetic(*arguments)).node.dtype.is_float:
            return value
    return _float_call(row.name, *arguments)


def _float_call(name: str, *arguments: ExprLike) -> Expr:
    operands = [operand(argument) for argument in arguments]
    dtype = float_type(*operands)
    node = Call(name, tuple(promotion.convert(each, dtype) for each in operands))
    return Expr(Operand(node, all(each.weak for each in operands)))


def _integer_call(name: str, x: Operand) -> Expr:
    if x.node.dtype == BOOL:
        raise DefinitionError(f"{name} takes an integer, not a bool. Convert it with astype.")
    _require_bits(name, x, "an integer")
    return Expr(Operand(Call(name, (promotion.convert(x, stored_type(x)),)), x.weak))


minimum, maximum = element_function("minimum"), element_function("maximum")

# The rest are the table's composed rows.


def where(condition: ExprLike, x: ExprLike, y: ExprLike) -> Expr:
    """`x` where the condition holds, else `y`. Only the chosen side has to be in bounds."""
    test, then, otherwise = operand(condition), operand(x), operand(y)
    as_bool = Operand(cast(test, BOOL), test.weak)
    dtype = common_type(as_bool, then, otherwise)
    node = Select(as_bool.node, promotion.convert(then, dtype), promotion.convert(otherwise, dtype))
    return Expr(Operand(node, test.weak and then.weak and otherwise.weak))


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
    return _float_call("abs", x)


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
        return _float_call("fmod", a, b)
    floored = a % b
    return where((floored != 0) & ((a < 0) ^ (b < 0)), floored - b, floored)


def pow(x: ExprLike, y: ExprLike) -> Expr:
    """`x ** y`."""
    return Expr(operators.power(operand(x), operand(y)))


def fma(x: ExprLike, y: ExprLike, z: ExprLike) -> Expr:
    """`x * y + z`, rounded once."""
    operands = operand(x), operand(y), operand(z)
    dtype = common_type(*operands)
    if dtype.is_float:
        return _float_call("fma", x, y, z)
    weak = all(each.weak for each in operands)
    a, b, c = (Expr(Operand(promotion.convert(each, dtype), weak)) for each in operands)
    return a * b + c


def negative(x: ExprLike) -> Expr:
    """`-x`."""
    return Expr(operators.negative(operand(x)))


def reciprocal(x: ExprLike) -> Expr:
    """`1 / x`, in the type of `x`, so an integer's is truncated."""
    value = _in_arithmetic(x)
    dtype = INT8 if value.node.dtype == BOOL else stored_type(value.as_operand())
    return 1 / value if dtype.is_float else (1 / value).astype(dtype)


def sign(x: ExprLike) -> Expr:
    """-1, 0 or 1, in the type of `x`. NaN stays NaN."""
    value = _in_arithmetic(x)
    if value.node.dtype == BOOL:
        raise DefinitionError("sign takes a number, not a bool. Convert it with astype.")
    if not value.node.dtype.is_float:
        return clip(value, -1, 1)
    return where(value > 0, 1, where(value < 0, -1, abs(value)))


def square(x: ExprLike) -> Expr:
    """`x * x`. Integers wrap."""
    value = _in_arithmetic(x)
    if value.node.dtype == BOOL:
        value = value.astype(INT8)
    return value * value


def isnan(x: ExprLike) -> Expr:
    """Whether `x` is NaN."""
    value = _in_arithmetic(x)
    return Expr(operators.binary(Op.NE, value.as_operand(), value.as_operand()))


def isinf(x: ExprLike) -> Expr:
    """Whether `x` is an infinity of either sign."""
    return Expr(operators.binary(Op.EQ, abs(x).as_operand(), operand(math.inf)))


def isfinite(x: ExprLike) -> Expr:
    """Whether `x` is neither an infinity nor NaN."""
    return abs(x) < math.inf


def bitwise_not(x: ExprLike) -> Expr:
    """`~x`."""
    _require_bits("bitwise_not", operand(x), "an integer or a bool")
    return Expr(operators.invert(operand(x)))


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
    if not wanted.is_integer or value.node.dtype == BOOL:
        return value.astype(wanted)
    if not value.node.dtype.is_integer:
        real = value.astype(FLOAT64 if value.node.dtype == FLOAT64 else FLOAT32)
        return _float_call("rint", real).astype(wanted)
    own = value.node.dtype
    lo, hi = wanted.lowest if wanted.lowest > own.lowest else None, min(wanted.highest, own.highest)
    return clip(value, lo, hi if hi < own.highest else None).astype(wanted)


def elu(x: ExprLike, alpha: ExprLike = 1.0) -> Expr:
    """`x` where it is positive, else `alpha * expm1(x)`."""
    return _rounded_once(
        lambda x, alpha: where(x > 0, x, alpha * _float_call("expm1", where(x > 0, 0, x))), x, alpha
    )


def leaky_relu(x: ExprLike, slope: ExprLike = 0.01) -> Expr:
    """`slope * x` where `x` is negative, else `x`."""
    return _rounded_once(lambda x, slope: where(x < 0, slope * x, x), x, slope)


def _rounded_once(formula: Callable[..., Expr], *arguments: ExprLike) -> Expr:
    """A formula of several steps, which a narrow float takes in float32."""
    operands = [operand(argument) for argument in arguments]
    dtype, weak = float_type(*operands), all(each.weak for each in operands)
    working = FLOAT32 if dtype.bits < 32 else dtype
    result = formula(*(Expr(Operand(cast(each, working), False)) for each in operands))
    return Expr(Operand(cast(result.as_operand(), dtype), weak))


def _truth(x: ExprLike) -> Expr:
    value = operand(x)
    return Expr(Operand(cast(value, BOOL), value.weak))


def _in_arithmetic(x: ExprLike) -> Expr:
    """A quantized element as its real value, and any other as it is."""
    value = operand(x)
    return Expr(Operand(cast(value, common_type(value)), value.weak))


def _require_bits(name: str, x: Operand, expected: str) -> None:
    if common_type(x).is_float:
        raise DefinitionError(
            f"{name} takes {expected}, not {x.node.dtype}. Use view for its bits, or astype for its value."
        )
