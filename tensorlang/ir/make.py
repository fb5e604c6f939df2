"""Build expressions, folding what is constant and dropping what changes no bit."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorlang.ir.expr import (
    COMPARISONS,
    FALSE,
    ROUNDINGS,
    TRUE,
    Binary,
    Call,
    Cast,
    Checked,
    Complex,
    Expr,
    Float,
    Int,
    Op,
    Select,
    View,
)
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import BOOL, FLOAT32, FLOAT64, DType

ZERO: Expr = Int(0)
ONE: Expr = Int(1)

INTEGER_OPERATIONS: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.FLOORDIV: lambda a, b: a // b if b else 0,
    Op.MOD: lambda a, b: a % b if b else 0,
    Op.MIN: min,
    Op.MAX: max,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.SHL: lambda a, b: a << b if 0 <= b < 64 else 0,
    Op.SHR: lambda a, b: a >> (b if 0 <= b < 64 else 64),
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
}
_FLOAT_OPERATIONS: dict[Op, Callable[[Any, Any], Any]] = {
    **{op: INTEGER_OPERATIONS[op] for op in (Op.ADD, Op.SUB, Op.MUL, *COMPARISONS)},
    Op.DIV: operator.truediv,
    Op.FLOORDIV: operator.floordiv,
    Op.MOD: operator.mod,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
}
_OPPOSITES = {Op.LT: Op.GE, Op.GE: Op.LT, Op.LE: Op.GT, Op.GT: Op.LE, Op.EQ: Op.NE, Op.NE: Op.EQ}


def const(value: Any, dtype: DType) -> Expr:
    """The nearest float of that type, or the integer wrapped into it."""
    if dtype.is_complex:
        real, imag = (_nearest_float(part, dtype.part).value for part in (value.real, value.imag))
        return Complex(complex(real, imag), dtype)
    if dtype.is_float:
        return _nearest_float(value, dtype)
    return Int(int(bool(value)) if dtype == BOOL else dtype.wrap(int(value)), dtype)


@in_default_float_mode
def _nearest_float(value: float, dtype: DType) -> Float:
    if dtype.kind == "bfloat":
        return Float(_round_to_bfloat16(float(value)), dtype)
    with np.errstate(over="ignore"):
        return Float(float(dtype.numpy.type(value)), dtype)


@in_default_float_mode
def _fold_floats(op: Op, a: Float, b: Float, result_type: DType) -> Expr:
    scalar = np.float64 if a.dtype == FLOAT64 else np.float32
    with np.errstate(all="ignore"):
        return const(_FLOAT_OPERATIONS[op](scalar(a.value), scalar(b.value)), result_type)


def _round_to_bfloat16(value: float) -> float:
    # ml_dtypes goes through float32, which rounds twice.
    if not math.isfinite(value):
        return value
    if abs(value) >= 2.0**128 - 2.0**119:
        return math.copysign(math.inf, value)
    spacing = 2.0 ** (max(math.frexp(value)[1], -125) - 8)
    return math.copysign(round(value / spacing) * spacing, value)


def binary(op: Op, a: Expr, b: Expr) -> Expr:
    dtype = a.dtype
    result_type = BOOL if op in COMPARISONS else dtype
    if isinstance(a, Int) and isinstance(b, Int):
        return const(INTEGER_OPERATIONS[op](a.value, b.value), result_type)
    if isinstance(a, Float) and isinstance(b, Float):
        return _fold_floats(op, a, b, result_type)
    if a is b and op in (Op.MIN, Op.MAX, Op.AND, Op.OR):
        return a
    if isinstance(b, Int | Float) and (simpler := _with_constant(op, a, b)):
        return simpler
    commutes = op in (Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR)
    if commutes and isinstance(a, Int | Float) and (simpler := _with_constant(op, b, a)):
        return simpler
    return Binary(op, a, b)


def _with_constant(op: Op, a: Expr, b: Int | Float) -> Expr | None:
    if b.value == 1 and op in (Op.MUL, Op.DIV):
        return a
    if isinstance(b, Float):  # -0.0 + 0.0 is 0.0, so only one zero is neutral
        neutral = Op.ADD if math.copysign(1, b.value) < 0 else Op.SUB
        return a if b.value == 0 and op is neutral else None
    if b.value == 0 and op in (Op.ADD, Op.SUB, Op.OR, Op.XOR, Op.SHL, Op.SHR):
        return a
    if b.value == 1 and op is Op.FLOORDIV:
        return a
    if b is TRUE and op is Op.AND:
        return a
    absorbs = (b.value == 0 and op in (Op.MUL, Op.AND)) or (b is TRUE and op is Op.OR)
    return b if absorbs and a.lanes == 1 else None


def _operation(op: Op) -> Callable[[Expr | int, Expr | int], Expr]:
    def apply(a: Expr | int, b: Expr | int) -> Expr:
        if isinstance(a, int):
            a = Int(a) if isinstance(b, int) else const(a, b.dtype)
        return binary(op, a, const(b, a.dtype) if isinstance(b, int) else b)

    return apply


add, sub, mul, floordiv, mod = map(_operation, (Op.ADD, Op.SUB, Op.MUL, Op.FLOORDIV, Op.MOD))
minimum, maximum = map(_operation, (Op.MIN, Op.MAX))
lt, le, gt, ge, eq, ne = map(_operation, (Op.LT, Op.LE, Op.GT, Op.GE, Op.EQ, Op.NE))


def ceildiv(a: Expr, divisor: int) -> Expr:
    return floordiv(add(a, divisor - 1), divisor)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(_operation(Op.AND), conditions, TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(_operation(Op.OR), conditions, FALSE)


def negate(condition: Expr) -> Expr:
    match condition:
        case Int(value):
            return FALSE if value else TRUE
        case Call("invert", (inner,)):
            return inner
        case Binary(op, a, b) if op in _OPPOSITES and not a.dtype.is_float:
            return Binary(_OPPOSITES[op], a, b)
    return Call("invert", (condition,))


def conjuncts(condition: Expr) -> list[Expr]:
    """The conditions whose `&` this is, with negations moved inward."""

    def parts(whole: Expr) -> tuple[Expr, ...]:
        match whole:
            case Binary(Op.AND, a, b):
                return a, b
            case Call("invert", (Binary(Op.OR, a, b),)):
                return negate(a), negate(b)
        return ()

    return [part for part in postorder([condition], parts) if part is not TRUE and not parts(part)]


def select(condition: Expr, then: Expr, otherwise: Expr, rare: bool = False) -> Expr:
    if condition is TRUE or then is otherwise:
        return then
    return otherwise if condition is FALSE else Select(condition, then, otherwise, rare)


def cast(dtype: DType, value: Expr) -> Expr:
    if value.dtype == dtype:
        return value
    if dtype.is_quantized or value.dtype.is_quantized:
        return Cast(dtype, value)
    match value:
        case Int(number) if (
            not dtype.is_inexact or abs(number) < 1 << 53
        ):  # beyond that, it would round twice
            return const(number, dtype)
        case Float(number) if dtype.is_integer:
            return const(0 if math.isnan(number) else min(max(number, dtype.lowest), dtype.highest), dtype)
        case Float() | Complex():
            return const(value.value, dtype)
        case Cast(middle, inner) if inner.dtype == dtype and _holds_every_value(middle, dtype):
            return inner
    return Cast(dtype, value)


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if wide.is_integer and narrow.is_integer:
        return wide.bits >= narrow.bits
    return wide in (FLOAT32, FLOAT64) and narrow.is_float and wide.bits > narrow.bits


def view(dtype: DType, value: Expr) -> Expr:
    if isinstance(value, View):
        value = value.value
    return value if value.dtype == dtype else View(dtype, value)


def fold(node: IRNode) -> IRNode:
    """A rule for `rewrite` that builds each node again through the functions above."""
    match node:
        case Binary(op, a, b):
            return binary(op, a, b)
        case Cast(dtype, value):
            return cast(dtype, value)
        case Select(condition, then, otherwise, rare):
            return select(condition, then, otherwise, rare)
        case Call("invert", (value,)) if value.dtype == BOOL:
            return negate(value)
        case Call("negative", (Int(number) | Float(number),)):
            return const(-number, node.dtype)
        case Call("abs", (Int(number) | Float(number),)):
            return const(abs(number), node.dtype)
        case Call("sqrt", (Float(number),)) if number >= 0:
            return const(math.sqrt(number), node.dtype)
        case Call(name, (Float(number),)) if name in ROUNDINGS:
            return const(getattr(np, name)(number), node.dtype)
        case Checked(value, ok) if ok is TRUE:
            return value
    return node
