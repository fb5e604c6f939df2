"""NumPy 2's promotion rules, over IR expressions that may be weak."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorlang.errors import DefinitionError
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Cast, Complex, Expr, Float, Int, Op, Var
from tensorlang.ir.traverse import rewrite
from tensorlang.ir.types import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    COMPLEX128,
    ELEMENT_TYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INDEX,
    INT64,
    DType,
)


class Operand(NamedTuple):
    """A weak operand is made of Python scalars, loop variables, Dims and weak tensors alone."""

    node: Expr
    weak: bool

    @property
    def literal(self) -> int | None:
        """The value of a weak integer that holds no variable."""
        if not self.weak or not self.node.dtype.is_integer or self.node.variables:
            return None
        folded = rewrite(self.node, make.fold)
        return folded.value if isinstance(folded, Int) else None


@functools.cache
def promote_types(a: DType, b: DType) -> DType:
    a, b = _arithmetic_type(a), _arithmetic_type(b)
    if BFLOAT16 in (a, b):
        other = b if a == BFLOAT16 else a
        return BFLOAT16 if other == BFLOAT16 or other.bits <= 8 else promote_types(FLOAT32, other)
    return ELEMENT_TYPES[np.promote_types(a.numpy, b.numpy).name]


def _arithmetic_type(dtype: DType) -> DType:
    return FLOAT32 if dtype.is_quantized else INT64 if dtype == INDEX else dtype


def common_type(*operands: Operand) -> DType:
    weak = [operand for operand in operands if operand.weak and operand.node.dtype != BOOL]
    has_float = any(operand.node.dtype.is_float for operand in weak)
    has_complex = any(operand.node.dtype.is_complex for operand in weak)
    if all(operand.weak for operand in operands):
        kinds = {operand.node.dtype for operand in weak}
        if has_complex:
            return COMPLEX128
        return FLOAT64 if has_float else INT64 if INT64 in kinds else INDEX if kinds else BOOL
    strong = functools.reduce(promote_types, [op.node.dtype for op in operands if not op.weak], BOOL)
    if has_complex:
        return promote_types(strong, COMPLEX64) if strong.is_inexact else COMPLEX128
    if strong.is_inexact or not weak:
        return strong
    if has_float:
        return FLOAT64
    if strong == BOOL or any(operand.literal is None for operand in weak):
        return promote_types(strong, INT64)
    return strong


def float_type(*operands: Operand) -> DType:
    """The type in which NumPy computes a function such as `sqrt`."""
    dtype = common_type(*operands)
    if dtype.is_inexact:
        return dtype
    return FLOAT64 if all(operand.weak for operand in operands) else promote_types(dtype, FLOAT16)


def require_real(action: str, *operands: Operand) -> None:
    if (dtype := common_type(*operands)).is_complex:
        raise DefinitionError(f"{action} takes real numbers, not {dtype}. Use .real, .imag or abs.")


def stored_type(operand: Operand) -> DType:
    """The type of a tensor whose elements are this operand."""
    return INT64 if operand.node.dtype == INDEX else operand.node.dtype


def first_step(step: Callable[[list[Operand]], list[Operand]], starts: list[Operand]) -> list[Operand]:
    """What a loop's body makes of its starts, for the types alone.

    A literal takes the width of what it meets. But one that a `where` keeps from its use, as 0 in
    `2 ** (n - 1)`, must not be refused, so then a variable stands for it.
    """
    try:
        return step(starts)
    except DefinitionError:
        return step(list(map(as_unknown, starts)))


def as_unknown(start: Operand) -> Operand:
    return Operand(Var.fresh("start", start.node.dtype), start.weak)


def convert(operand: Operand, dtype: DType) -> Expr:
    """The operand in a type that promotion chose for it. An integer literal has to fit."""
    if operand.node.dtype.is_complex and not dtype.is_complex:
        raise DefinitionError(
            f"a {operand.node.dtype} value does not fit {dtype}. Use a complex dtype, or .real, .imag or abs."
        )
    literal = operand.literal
    if literal is not None and dtype.is_integer and not dtype.lowest <= literal <= dtype.highest:
        name = _arithmetic_type(dtype)
        raise DefinitionError(
            f"the integer {literal} does not fit {name}, which holds {dtype.lowest} to {dtype.highest}. "
            "Widen the other operand with astype, or write a float."
        )
    return cast(operand, dtype)


def cast(operand: Operand, dtype: DType) -> Expr:
    node = operand.node
    if node.dtype == dtype:
        return node
    if node.dtype.is_complex and dtype == BOOL:
        return Binary(Op.NE, node, make.const(0, node.dtype))
    if node.dtype.is_complex and not dtype.is_complex:
        return cast(Operand(Call("real", (node,)), operand.weak), dtype)
    if isinstance(node, Int) and operand.weak and dtype.is_inexact:
        if abs(node.value) >= 1 << 1023:
            raise DefinitionError(f"an integer of {node.value.bit_length()} bits does not fit {dtype}.")
        return make.const(float(node.value), dtype)
    return make.cast(dtype, node) if isinstance(node, Int | Float | Complex) else Cast(dtype, node)
