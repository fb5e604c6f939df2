"""An expression as a sympy formula. Types are forgotten, so nothing rounds or wraps."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import sympy
from sympy.codegen import cfunctions, numpy_nodes

from tensorlang.errors import DefinitionError
from tensorlang.ir.expr import (
    COMPARISONS,
    TRUE,
    Binary,
    Buffer,
    Call,
    Cast,
    Checked,
    Complex,
    Expr,
    Float,
    Int,
    Load,
    Op,
    Reduced,
    Reduction,
    Select,
    Var,
)
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label, shortest
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import BOOL, DType

Formula = Any


def _truncated(x: Formula) -> Formula:
    return sympy.sign(x) * sympy.floor(abs(x))


_OPERATORS: dict[Op, Callable[..., Formula]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    # Left as they are, since sympy's own rules for nested ones give some wrong answers.
    Op.FLOORDIV: lambda a, b: sympy.floor(a / b, evaluate=(a / b).is_number),
    Op.MOD: lambda a, b: sympy.Mod(a, b, evaluate=(a / b).is_number and b != 0),
    Op.MIN: sympy.Min,
    Op.MAX: sympy.Max,
    **{op: getattr(sympy, op.name.title()) for op in COMPARISONS},
}
_LOGIC = {Op.AND: sympy.And, Op.OR: sympy.Or, Op.XOR: sympy.Xor, Op.NE: sympy.Xor, Op.EQ: sympy.Equivalent}
_SAME = ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atan2", "erf", "erfc", "floor")
_FUNCTIONS: dict[str, Callable[..., Formula]] = {
    **{name: getattr(sympy, name) for name in (*_SAME, "sign", "conjugate")},
    **{f"arc{name}": getattr(sympy, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(cfunctions, name) for name in ("expm1", "log1p", "exp2", "log2", "log10")},
    **{name: getattr(numpy_nodes, name) for name in ("logaddexp", "logaddexp2")},
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * sympy.pi / 180),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * 180 / sympy.pi),
    **dict.fromkeys(("fma", "muladd"), lambda x, y, z: x * y + z),
    "negative": operator.neg,
    "abs": sympy.Abs,
    "ceil": sympy.ceiling,
    "trunc": _truncated,
    "pow": operator.pow,
    "real": sympy.re,
    "imag": sympy.im,
    "gammaln": sympy.loggamma,
    "hypot": lambda x, y: sympy.sqrt(x**2 + y**2),
    "rsqrt": lambda x: 1 / sympy.sqrt(x),
    "cbrt": lambda x: sympy.sign(x) * sympy.cbrt(abs(x)),
    "copysign": lambda x, y: sympy.Piecewise((-abs(x), y < 0), (abs(x), True)),
    "fmod": lambda x, y: x - y * _truncated(x / y),
    "ldexp": lambda x, n: x * 2**n,
    "sigmoid": lambda x: 1 / (1 + sympy.exp(-x)),
    "gelu": lambda x: x * (1 + sympy.erf(x / sympy.sqrt(2))) / 2,
    "hardswish": lambda x: x * sympy.Min(sympy.Max(x + 3, 0), 6) / 6,
}
_REDUCTIONS = {"sum": sympy.Sum, "prod": sympy.Product}


def as_formula(roots: list[Expr], is_matrix: bool) -> Formula:
    formulas: dict[IRNode, Formula] = {}
    named: dict[str, Var | Buffer] = {}
    for node in postorder(list[IRNode](roots), _parts):
        if isinstance(node, Var | Load):
            owner = node if isinstance(node, Var) else node.buffer
            if named.setdefault(owner.name, owner) is not owner:
                raise DefinitionError(
                    f"two things in this expression are named {label(owner.name)}, and sympy would take them "
                    "for one. Give each its own name=."
                )
        formulas[node] = _formula(node, [formulas[part] for part in _parts(node)])
    return sympy.Matrix([formulas[root] for root in roots]) if is_matrix else formulas[roots[0]]


def _parts(node: IRNode) -> tuple[IRNode, ...]:
    match node:
        case Load(_, indices):
            return indices
        case Checked(value):
            return (value,)
        case Reduced(Reduction(combiner, values, _, axes, extents, condition)):
            is_plain = combiner.name in _REDUCTIONS and condition is TRUE
            return (*values, *axes, *extents) if is_plain else ()
    return node.children if isinstance(node, Binary | Call | Cast | Select) else ()


def _number(value: float, dtype: DType) -> Formula:
    if not math.isfinite(value):
        return sympy.sympify(value)
    is_whole = value.is_integer() and abs(value) < 2**53
    return sympy.Integer(int(value)) if is_whole else sympy.Float(float(shortest(value, dtype)))


def _formula(node: IRNode, parts: list[Formula]) -> Formula:
    match node:
        case Int(value, dtype):
            return sympy.sympify(bool(value) if dtype == BOOL else value)
        case Float(value, dtype):
            return _number(value, dtype)
        case Complex(value, dtype):
            return _number(value.real, dtype.part) + sympy.I * _number(value.imag, dtype.part)
        case Var(name):
            return sympy.Symbol(name, integer=True)
        case Load(buffer):
            element = sympy.IndexedBase(buffer.name)[parts] if parts else sympy.Symbol(buffer.name)
            return sympy.Ne(element, 0) if buffer.dtype == BOOL else element
        case Checked():
            return parts[0]
        case Cast(dtype, value):
            return _converted(parts[0], value.dtype, dtype)
        case Select() if node.dtype == BOOL:
            return sympy.ITE(*parts)
        case Select():
            return sympy.Piecewise((parts[1], parts[0]), (parts[2], True))
        case Binary(Op.NE, a, b) if a is b and a.dtype.is_inexact:
            raise _refusal("isnan")
        case Binary(op, a) if op in (operators := _LOGIC if a.dtype == BOOL else _OPERATORS):
            return operators[op](*parts)
        case Call("invert") if node.dtype == BOOL:
            return sympy.Not(*parts)
        case Call(name) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*parts)
        case Reduced(reduction) if parts:
            term, *rest = parts
            limits = zip(rest[: len(rest) // 2], rest[len(rest) // 2 :], strict=True)
            return _REDUCTIONS[reduction.combiner.name](term, *[(k, 0, n - 1) for k, n in limits][::-1])
        case Reduced(reduction):
            raise _refusal(f"tl.{reduction.combiner.name} over an axis")
        case Binary(op) | Call(op):
            raise _refusal(op)
    raise _refusal({"View": "view", "Final": "while_loop"}.get(type(node).__name__, type(node).__name__))


def _converted(x: Formula, source: DType, target: DType) -> Formula:
    if target.is_quantized:
        raise _refusal(f"a conversion to {target}")
    if target == BOOL:
        return sympy.Ne(x, 0)
    if source == BOOL:
        return sympy.Piecewise((1, x), (0, True))
    return _truncated(x) if target.is_integer and not source.is_integer else x


def _refusal(what: str) -> DefinitionError:
    return DefinitionError(f"sympy has no form for {what}. Put that part in a Compute, and read it here.")
