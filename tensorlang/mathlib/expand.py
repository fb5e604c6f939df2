"""Expand what code generation does not know into what it does.

    B[i] = exp(A[i])    becomes    B[i] = (a polynomial in A[i], scaled by a power of two)

Afterwards every Call is a primitive. Narrow floats and quantized values are only loaded, stored, selected and
viewed, except that a target may convert float16 with its own instructions. So are complex numbers, which
`split_complex.py` deals with first.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorlang.ir import make
from tensorlang.ir.expr import COMPARISONS, Binary, Call, Cast, Expr, Float, Int, Op, Var, View
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Let, Stmt
from tensorlang.ir.traverse import rewrite
from tensorlang.ir.types import FLOAT64, INT32, UINT16, DType
from tensorlang.mathlib import narrow, rounding
from tensorlang.mathlib.floats import MathContext
from tensorlang.mathlib.lane import Lane, call, constant
from tensorlang.mathlib.narrow import is_narrow
from tensorlang.mathlib.quantized import dequantize, quantize, raw_type
from tensorlang.mathlib.split_complex import split_complex
from tensorlang.mathlib.table import TABLE
from tensorlang.target import Target

_ROUNDINGS = (rounding.rint, rounding.floor, rounding.ceil, rounding.trunc, rounding.fmod)
_DIVISIONS = {Op.FLOORDIV: rounding.floor_divide, Op.MOD: rounding.remainder}

_SIGN = 0x8000
_ON_NARROW_BITS: dict[str, Callable[..., Lane]] = {
    "negative": lambda x: x ^ _SIGN,
    "abs": lambda x: x & ~_SIGN,
    "copysign": lambda x, sign: x & ~_SIGN | sign & _SIGN,
}


def expand_math(body: Stmt, target: Target) -> Stmt:
    return rewrite(split_complex(body, target), lambda node: expand_node(node, target))


def expand_node(node: IRNode, target: Target) -> IRNode:
    """Expand one node whose children are expanded already."""
    match node:
        case Call(name, arguments) if name != "if_needed":  # a mark, whose arguments differ in type
            return _call(MathContext(node.dtype, target), name, [Lane(each) for each in arguments]).node
        case Binary(op, a, b) if a.dtype.is_float:
            return _arithmetic(MathContext(a.dtype, target), op, Lane(a), Lane(b)).node
        case Cast(dtype, value) if _is_storage_only(dtype) or _is_storage_only(value.dtype):
            return _convert(Lane(value), dtype, target).node
        case Float(value, dtype) | Int(value, dtype) if _is_storage_only(dtype):
            bits = np.array(value, dtype.numpy).view(_bits_type(dtype).numpy)
            return View(dtype, Int(int(bits), _bits_type(dtype)))
        case Var(name, dtype, serial) if _is_storage_only(dtype):
            return View(dtype, Var(name, _bits_type(dtype), serial))
        case Let(View(_, Var() as bits_var), Expr() as value):  # as the case above has left it
            return Let(bits_var, make.view(bits_var.dtype, value))
        case View(dtype, value):
            return make.view(dtype, value)
    return node


def _is_storage_only(dtype: DType) -> bool:
    return is_narrow(dtype) or dtype.is_quantized


def _bits_type(dtype: DType) -> DType:
    return raw_type(dtype) if dtype.is_quantized else UINT16


def _call(context: MathContext, name: str, arguments: list[Lane]) -> Lane:
    dtype, target = context.dtype, context.target
    if is_narrow(dtype):
        if name in _ON_NARROW_BITS:
            return _ON_NARROW_BITS[name](*(each.view(UINT16) for each in arguments)).view(dtype)
        arguments = [narrow.widen(each, target) for each in arguments]
        if name in ("fma", "muladd"):
            return narrow.narrow_result(narrow.fused_multiply_add(*arguments), dtype, target)
    expansion = TABLE[name].expansion if name in TABLE else None
    result = expansion(context, *arguments) if callable(expansion) else call(name, *arguments)
    if not is_narrow(dtype):
        return result
    # Of the rest, a square root is never a tie.
    return (narrow.narrow_exact if expansion in _ROUNDINGS else narrow.narrow_estimate)(result, dtype, target)


def _arithmetic(context: MathContext, op: Op, a: Lane, b: Lane) -> Lane:
    dtype, target = context.dtype, context.target
    if is_narrow(dtype):
        a, b = narrow.widen(a, target), narrow.widen(b, target)
    result = _DIVISIONS[op](context, a, b) if op in _DIVISIONS else Lane(Binary(op, a.node, b.node))
    if target.has_fma and rounding.is_scaled_integer(result.node):
        result = rounding.scaled_integer(a, b)
    if not is_narrow(dtype) or op in COMPARISONS:
        return result
    return (narrow.narrow_exact if op in (Op.MIN, Op.MAX) else narrow.narrow_result)(result, dtype, target)


def _convert(x: Lane, dtype: DType, target: Target) -> Lane:
    if x.dtype == dtype:
        return x
    if x.dtype.is_quantized:
        x = dequantize(x.view(raw_type(x.dtype)), *_quantization(x.dtype))
    elif is_narrow(x.dtype):
        x = narrow.widen(x, target)
    if dtype.is_quantized:
        return quantize(x, *_quantization(dtype), raw_type(dtype)).view(dtype)
    return narrow.narrow(x, dtype, target) if is_narrow(dtype) else x.astype(dtype)


def _quantization(dtype: DType) -> tuple[Lane, Lane]:
    return constant(dtype.scale, FLOAT64), constant(dtype.zero_point, INT32)
