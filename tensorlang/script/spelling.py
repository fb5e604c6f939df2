"""One node as Python, given the text of its children.

An index is a Python int. Data is a NumPy scalar, so that it rounds and wraps as the kernel's does, and a
vector is an array. A literal stays a plain number wherever NumPy would give it the right type.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorlang.ir import make
from tensorlang.ir.expr import (
    COMPARISONS,
    ROUNDINGS,
    TRUE,
    AddressOf,
    Binary,
    Buffer,
    Call,
    Cast,
    Complex,
    Dot,
    Expr,
    Float,
    Int,
    Load,
    Op,
    Ramp,
    Select,
    Shuffle,
    Var,
    View,
)
from tensorlang.ir.printer import shortest
from tensorlang.ir.types import BFLOAT16, BOOL, FLOAT32, INDEX, INT64, UINT64, DType
from tensorlang.mathlib.table import name_of
from tensorlang.script.names import Names

# How tightly Python binds each.
Level = enum.IntEnum(
    "Level", "CHOICE OR AND NOT COMPARISON BIT_OR BIT_XOR BIT_AND SHIFT SUM PRODUCT SIGN ATOM"
)

_LEVELS = {
    **dict.fromkeys(COMPARISONS, Level.COMPARISON),
    **dict.fromkeys((Op.ADD, Op.SUB), Level.SUM),
    **dict.fromkeys((Op.MUL, Op.DIV, Op.FLOORDIV, Op.MOD), Level.PRODUCT),
    **dict.fromkeys((Op.SHL, Op.SHR), Level.SHIFT),
    Op.AND: Level.BIT_AND,
    Op.OR: Level.BIT_OR,
    Op.XOR: Level.BIT_XOR,
}
_EXACT_IN_NUMPY = ROUNDINGS | {"sqrt", "copysign", "fmod"}


class Text(NamedTuple):
    code: str
    level: Level = Level.ATOM
    fixed: Text | None = None  # if this may give a Python number: the same, as a NumPy scalar

    @property
    def typed(self) -> Text:
        return self.fixed or self

    def at(self, level: int) -> str:
        """As an operand of something that binds so tightly."""
        return self.code if self.level >= level else f"({self.code})"


def call(function: str, *arguments: Text | str) -> Text:
    return Text(f"{function}({', '.join(x if isinstance(x, str) else x.code for x in arguments)})")


def infix(a: Text, sign: str, b: Text, level: Level) -> Text:
    is_associative = level in (Level.AND, Level.OR)
    return Text(
        f"{a.at(level + (level is Level.COMPARISON))} {sign} {b.at(level + (not is_associative))}", level
    )


def choice(condition: Text, then: Text, otherwise: Text) -> Text:
    def spell(a: Text, b: Text) -> Text:
        return Text(f"{a.at(Level.OR)} if {condition.at(Level.OR)} else {b.code}", Level.CHOICE)

    return _either(spell, then, otherwise)


def _either(spell: Callable[[Text, Text], Text], a: Text, b: Text) -> Text:
    """Of what gives one of its operands as it is."""
    return spell(a, b)._replace(fixed=spell(a.typed, b.typed) if a.fixed or b.fixed else None)


def _one_typed(operands: Sequence[Text]) -> Sequence[Text]:
    return [operands[0].typed, *operands[1:]] if all(each.fixed for each in operands) else operands


class Spelling:
    def __init__(self, names: Names) -> None:
        self.names, self.np = names, names.np
        self.variables: set[Buffer] = set()  # of rank 0, and held as a scalar
        self.may_warn = False  # whether NumPy would object to what the kernel does on ordinary data

    def node(self, node: Expr, operands: Sequence[Text]) -> Text:
        match node:
            case Int() | Float() | Complex():
                return self.literal(node)
            case Var():
                return Text(self.names[node])
            case Binary():
                return self._binary(node, *operands)
            case Call():
                return self._call(node, operands)
            case Cast(dtype, value):
                return self._cast(operands[0], value.dtype, dtype, node.lanes > 1)
            case View(dtype, value):
                x = self._as_data(operands[0], value.dtype)
                viewed = call(f"{x.at(Level.ATOM)}.view", self.names.type(dtype))
                return (
                    call(self.names.builtin("int"), viewed) if dtype == INDEX and node.lanes == 1 else viewed
                )
            case Select() if node.lanes > 1:
                return call(f"{self.np}.where", operands[0], *_one_typed(operands[1:]))
            case Select():
                return choice(*operands)
            case Load():
                return self._load(node, operands[:-1], operands[-1])
            case AddressOf(element):
                return call(self.names.imported("address"), self.names[element.buffer], *operands)
            case Ramp(_, stride, steps):
                is_regular = steps == tuple(range(len(steps)))
                lanes = Text(
                    f"{self.np}.arange({len(steps)})" if is_regular else f"{self.np}.array({list(steps)})"
                )
                lanes = lanes if stride is make.ONE else infix(operands[1], "*", lanes, Level.PRODUCT)
                return lanes if node.base is make.ZERO else infix(operands[0], "+", lanes, Level.SUM)
            case Dot():
                return call(self.names.imported("dot"), *(each.typed for each in operands))
            case Shuffle(_, picks):
                joined = ", ".join(each.typed.code for each in operands)
                source = f"{self.np}.hstack([{joined}])"
                source = operands[0].at(Level.ATOM) if len(operands) == 1 < node.vectors[0].lanes else source
                return Text(f"{source}[{list(picks) if picks[1:] else picks[0]}]")
        raise NotImplementedError(type(node).__name__)

    def literal(self, node: Int | Float | Complex) -> Text:
        dtype, value = node.dtype, node.value
        if isinstance(value, complex):
            parts = (value.real, value.imag)
            real, imag = (self._real(part, dtype.part) for part in parts)
            # Python's own arithmetic on the parts keeps neither an infinity nor the sign of a zero.
            if not all(math.isfinite(part) and repr(part) != "-0.0" for part in parts):
                return call(self.names.type(dtype), real, imag)
            code = (
                f"{imag}j"
                if value.real == 0 < value.imag
                else f"{real} {'+-'[value.imag < 0]} {imag.lstrip('-')}j"
            )
            plain = Text(code, Level.SUM if " " in code else Level.ATOM)
        else:
            code = (
                self._real(value, dtype)
                if isinstance(value, float)
                else str(bool(value) if dtype == BOOL else value)
            )
            plain = Text(code, Level.SIGN if code[0] == "-" else Level.ATOM)
        if dtype in (BOOL, INDEX):
            return plain
        fixed = call(self.names.type(dtype), "0" if code in ("0.0", "0.0 + 0.0j") else code)
        return fixed if dtype == BFLOAT16 else plain._replace(fixed=fixed)

    def _real(self, value: float, dtype: DType) -> str:
        if math.isfinite(value):
            return shortest(value, dtype)
        return f"{'-' * (value < 0)}{self.np}.{'nan' if math.isnan(value) else 'inf'}"

    def element(self, buffer: Buffer, indices: Sequence[Text]) -> Text:
        name = self.names[buffer]
        if buffer in self.variables:
            return Text(name)
        flat = ".flat" if len(indices) != len(buffer.shape) else ""
        return Text(f"{name}{flat}[{', '.join(each.code for each in indices) or '()'}]")

    def _load(self, node: Load, indices: Sequence[Text], mask: Text) -> Text:
        element = self.element(node.buffer, indices)
        if node.mask is TRUE:
            return element
        if node.lanes == 1:
            zero = make.const(0, node.dtype)
            assert isinstance(zero, Int | Float | Complex)
            return choice(mask, element, self.literal(zero))
        return call(self.names.imported("load"), self.names[node.buffer], *indices, mask)

    def _binary(self, node: Binary, a: Text, b: Text) -> Text:
        op, dtype, is_vector = node.op, node.a.dtype, node.lanes > 1
        if dtype == BOOL and not is_vector and op in (Op.AND, Op.OR, Op.XOR):
            sign, level = {Op.AND: ("and", Level.AND), Op.OR: ("or", Level.OR)}.get(
                op, ("!=", Level.COMPARISON)
            )
            return infix(a, sign, b, level)
        if op in (Op.MIN, Op.MAX) and not (dtype.is_float or is_vector):
            extreme = self.names.builtin(op)
            is_nested = isinstance(node.a, Binary) and node.a.op is op and a.code.startswith(f"{extreme}(")
            return _either(
                lambda a, b: call(extreme, a.code[len(extreme) + 1 : -1] if is_nested else a, b), a, b
            )
        if op is Op.NE and node.a is node.b and dtype.is_inexact:
            return call(f"{self.np}.isnan", a)
        a, b = _one_typed([a, b])
        if op in (Op.MIN, Op.MAX):
            return call(f"{self.np}.{name_of(op)}", a, b)
        if dtype.is_complex and op in (Op.MUL, Op.DIV):
            return call(self.names.imported(name_of(op)), a, b)
        wraps = dtype.is_integer and (dtype != INDEX or is_vector) and _LEVELS[op] >= Level.SUM
        self.may_warn |= wraps or (
            op in (Op.DIV, Op.FLOORDIV, Op.MOD) and dtype.is_float and bool(node.b.children)
        )
        return infix(a, op, b, _LEVELS[op])

    def _call(self, node: Call, operands: Sequence[Text]) -> Text:
        name, dtype, (x, *_) = node.name, node.dtype, _one_typed(operands)
        if name == "invert" and dtype == BOOL and node.lanes == 1:
            return Text(f"not {x.at(Level.NOT)}", Level.NOT)
        self.may_warn |= dtype != INDEX and (name in ("sqrt", "fmod") or dtype.is_integer)
        if name in ("negative", "invert"):
            return Text(f"{'-' if name == 'negative' else '~'}{x.at(Level.SIGN)}", Level.SIGN)
        if name in ("real", "imag"):
            return Text(f"{x.at(Level.ATOM)}.{name}")
        if name == "abs":
            return call(self.names.builtin("abs"), x)
        is_numpys = name in _EXACT_IN_NUMPY and dtype.is_float
        if len(operands) > 1 and name != "muladd":  # there a Python number stands for a literal
            operands = [
                x.typed if part.children else x for x, part in zip(operands, node.children, strict=True)
            ]
        return call(f"{self.np}.{name}" if is_numpys else self.names.imported(name), *_one_typed(operands))

    def _as_data(self, x: Text, dtype: DType) -> Text:
        return call(self.names.type(dtype), x) if dtype in (BOOL, INDEX) else x.typed

    def _cast(self, x: Text, source: DType, target: DType, is_vector: bool) -> Text:
        if target == BOOL and not source.is_quantized:
            return infix(x, "!=", Text("0"), Level.COMPARISON)
        if target == INDEX and not is_vector:
            is_held = not (source.is_inexact or source.is_quantized or source == UINT64)
            return call(self.names.builtin("int"), x if is_held else self._cast(x, source, INT64, is_vector))
        saturates = source.is_float and target.is_integer
        rounds_twice = BFLOAT16 in (source, target) and FLOAT32 not in (source, target)
        if saturates or rounds_twice or source.is_quantized or target.is_quantized:
            types = [self._described(target), *[self._described(source)] * source.is_quantized]
            return call(self.names.imported("astype"), self._as_data(x, source), *types)
        self.may_warn |= source.is_inexact and target.bits < source.bits
        if is_vector or (
            source == INDEX and target.is_integer and target != INT64
        ):  # a Python int would not wrap
            return call(
                f"{(x if is_vector else self._as_data(x, source)).at(Level.ATOM)}.astype",
                self.names.type(target),
            )
        return call(self.names.type(target), x.typed)

    def _described(self, dtype: DType) -> str:
        if not dtype.is_quantized:
            return self.names.type(dtype)
        return call(
            self.names.imported(f"{dtype.kind}8", "tensorlang"), repr(dtype.scale), str(dtype.zero_point)
        ).code
