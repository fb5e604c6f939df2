"""Calls of element functions by their type rules, and what the composed ones are written with."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlang.errors import DefinitionError, Parameters, Result, TensorlangError, user_facing
from tensorlang.ir.expr import Call, Op, Select
from tensorlang.ir.types import BOOL, FLOAT32, INDEX, INT64
from tensorlang.lang import operators, promotion
from tensorlang.lang.expression import Element, Expr, ExprLike, WholeArray, operand
from tensorlang.lang.promotion import Operand, cast, common_type, float_type, require_real
from tensorlang.lang.traced import defining
from tensorlang.mathlib import complex_numbers
from tensorlang.mathlib.table import ElementFunction, TypeRule


def of_elements(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A public function that refers whole arrays to the operator of its name."""
    plain, name = user_facing(function), function.__name__

    @user_facing
    @functools.wraps(function)
    def call(*given: Parameters.args, **named: Parameters.kwargs) -> Result:
        try:
            return plain(*given, **named)
        except TensorlangError:
            wholes: list[Any] = [x for x in (*given, *named.values()) if _is_whole(x)]
            if not wholes or defining.get():
                raise
        found = type(wholes[0]).__name__
        raise DefinitionError(
            f"tl.{name} takes single elements inside a Compute, such as A[i], found {found}. "
            f"For whole arrays or tensors, write tl.ops.{name}."
        )

    call.__module__ = "tensorlang"  # where a pickle finds it
    return call


def _is_whole(value: object) -> bool:
    match value:
        case Element():
            return value.is_whole
        case np.ndarray():
            return value.ndim > 0
    return isinstance(value, WholeArray) or (isinstance(value, list) and any(type(x) is float for x in value))


def function_of_row(row: ElementFunction) -> Callable[..., Expr]:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in row.parameters])

    def function(*given: ExprLike, **named: ExprLike) -> Expr:
        if named or len(given) != len(row.parameters):
            given = signature.bind(*given, **named).args
        return _by_type_rule(row, *given)

    function.__name__ = function.__qualname__ = row.name
    function.__doc__, vars(function)["__signature__"] = row.doc, signature
    return function


def _by_type_rule(row: ElementFunction, *arguments: ExprLike) -> Expr:
    match row.type_rule, row.expansion:
        case TypeRule.PROMOTED, Op() as op:
            return Expr(operators.binary(op, *map(operand, arguments)))
        case TypeRule.INTEGER, _:
            return _integer_call(row.name, *map(operand, arguments))
        case TypeRule.ROUNDING, _ if not (value := in_arithmetic(*arguments)).node.dtype.is_inexact:
            return value
    return float_call(row.name, *arguments)


def float_call(name: str, *arguments: ExprLike) -> Expr:
    operands = [operand(argument) for argument in arguments]
    dtype = float_type(*operands)
    if name not in complex_numbers.OPERATIONS:
        require_real(name, *operands)
    node = Call(name, tuple(promotion.convert(each, dtype) for each in operands))
    return Expr(Operand(node, all(each.weak for each in operands)))


def _integer_call(name: str, *operands: Operand) -> Expr:
    dtype = common_type(*operands)
    if dtype == BOOL:
        raise DefinitionError(f"{name} takes an integer, not a bool. Convert it with astype.")
    for each in operands:
        require_bits(name, each, "an integer")
    if not dtype.is_integer:
        raise DefinitionError(f"{name} has no type that holds both uint64 and signed integers. Use astype.")
    node = Call(name, tuple(promotion.convert(each, INT64 if dtype == INDEX else dtype) for each in operands))
    return Expr(Operand(node, all(each.weak for each in operands)))


def where(condition: ExprLike, x: ExprLike, y: ExprLike) -> Expr:
    """`x` where the condition holds, else `y`. Only the chosen side has to be in bounds."""
    test, then, otherwise = operand(condition), operand(x), operand(y)
    as_bool = Operand(cast(test, BOOL), test.weak)
    dtype = common_type(as_bool, then, otherwise)
    node = Select(as_bool.node, promotion.convert(then, dtype), promotion.convert(otherwise, dtype))
    return Expr(Operand(node, test.weak and then.weak and otherwise.weak))


def rounded_once(name: str, formula: Callable[..., Expr], *arguments: ExprLike) -> Expr:
    """A formula of several steps, which a narrow float takes in float32."""
    operands = [operand(argument) for argument in arguments]
    require_real(name, *operands)
    dtype, weak = float_type(*operands), all(each.weak for each in operands)
    working = FLOAT32 if dtype.bits < 32 else dtype
    result = formula(*(Expr(Operand(cast(each, working), False)) for each in operands))
    return Expr(Operand(cast(result.as_operand(), dtype), weak))


def in_arithmetic(x: ExprLike) -> Expr:
    """A quantized element as its real value, and any other as it is."""
    value = operand(x)
    return Expr(Operand(cast(value, common_type(value)), value.weak))


def require_bits(name: str, x: Operand, expected: str) -> None:
    if common_type(x).is_inexact:
        raise DefinitionError(
            f"{name} takes {expected}, not {x.node.dtype}. Use view for its bits, or astype for its value."
        )
