"""What each of Python's operators builds, on operands of any types.

Nothing is folded here, so that a definition is what its author wrote.
"""

from __future__ import annotations

import math

from tensorlang.errors import DefinitionError
from tensorlang.ir import make
from tensorlang.ir.expr import COMPARISONS, Binary, Call, Cast, Complex, Expr, Float, Int, Op, Select, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.traverse import rewrite
from tensorlang.ir.types import BOOL, FLOAT32, FLOAT64, INDEX, INT8, INT64, UINT64, DType
from tensorlang.lang.promotion import Operand, cast, common_type, convert, require_real, stored_type

_BITWISE = (Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR)
_ON_COMPLEX = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.EQ, Op.NE)
_ON_BOOLS = {Op.ADD: Op.OR, Op.MAX: Op.OR, Op.MUL: Op.AND, Op.MIN: Op.AND}


def binary(op: Op, a: Operand, b: Operand) -> Operand:
    weak = a.weak and b.weak
    dtype = common_type(a, b)
    if dtype.is_complex and op not in _ON_COMPLEX:
        require_real(op, a, b)
    if op in COMPARISONS:
        return Operand(_compare(op, a, b, dtype), weak)
    if op is Op.XOR and dtype.is_float and isinstance(b.node, Int | Float) and b.weak:
        raise DefinitionError(
            f"^ is exclusive or, which takes no {stored_type(a)}. For a power, write x ** {b.node}."
        )
    if op in _BITWISE and dtype.is_float:
        raise DefinitionError(
            f"{op} takes integers or bools, not {stored_type(a)} and {stored_type(b)}. It binds tighter than "
            f"a comparison, so write (a < b) {op} (c < d), or convert with astype."
        )
    if op is Op.DIV and not dtype.is_inexact:
        dtype = FLOAT64
    elif dtype == BOOL and weak and op not in (Op.AND, Op.OR, Op.XOR, Op.MIN, Op.MAX):
        dtype = INDEX  # as Python's own bools do
    elif dtype == BOOL and op is Op.SUB:
        raise DefinitionError("bools cannot be subtracted. Use ^, or convert with astype.")
    elif dtype == BOOL and op in (Op.FLOORDIV, Op.MOD, Op.SHL, Op.SHR):
        dtype = INT8
    if dtype == BOOL:
        op = _ON_BOOLS.get(op, op)
    if dtype == INDEX and op in _BITWISE:
        if arithmetic := _bits_as_arithmetic(op, convert(a, INDEX), b.literal):
            return Operand(arithmetic, weak)
        dtype = INT64
    return Operand(Binary(op, convert(a, dtype), convert(b, dtype)), weak)


def _bits_as_arithmetic(op: Op, a: Expr, b: int | None) -> Binary | None:
    """`i >> 1` as `i // 2`, and so on, which bounds inference understands."""
    if b is not None and op in (Op.SHL, Op.SHR) and 0 <= b < 62:
        return Binary(Op.MUL if op is Op.SHL else Op.FLOORDIV, a, Int(1 << b))
    if b is not None and op is Op.AND and 0 <= b < 1 << 62 and b & (b + 1) == 0:
        return Binary(Op.MOD, a, Int(b + 1))
    return None


def _compare(op: Op, a: Operand, b: Operand, dtype: DType) -> Expr:
    """Integers compare exactly, even where no integer type holds both sides."""
    if not (a.node.dtype.is_integer and b.node.dtype.is_integer):
        return Binary(op, convert(a, dtype), convert(b, dtype))
    literals = (a.literal, b.literal)
    if dtype.is_integer and any(n is not None and dtype.wrap(n) != n for n in literals):
        answer = make.INTEGER_OPERATIONS[op](literals[0] or 0, literals[1] or 0)
        # Still a function of the operand, so that a definition reads what its author wrote.
        other = cast(b if literals[1] is None else a, dtype)
        return Binary(Op.EQ if answer else Op.NE, other, other)
    if dtype.is_integer:
        return Binary(op, convert(a, dtype), convert(b, dtype))
    a_is_signed = a.node.dtype.is_signed
    signed = (a if a_is_signed else b).node
    when_negative = make.INTEGER_OPERATIONS[op](*((-1, 0) if a_is_signed else (0, -1)))
    unsigned = Binary(op, cast(a, UINT64), cast(b, UINT64))
    return Select(Binary(Op.LT, signed, Int(0, signed.dtype)), make.const(when_negative, BOOL), unsigned)


def negative(x: Operand) -> Operand:
    dtype = common_type(x)
    if dtype == BOOL:
        raise DefinitionError("a bool cannot be negated with -. Use ~, or convert with astype.")
    return Operand(Call("negative", (convert(x, dtype),)), x.weak)


def invert(x: Operand) -> Operand:
    dtype = common_type(x)
    if dtype.is_inexact:
        raise DefinitionError(f"~ takes an integer or a bool, not {x.node.dtype}.")
    if dtype == INDEX:
        return Operand(Binary(Op.SUB, Int(-1), x.node), x.weak)
    return Operand(Call("invert", (x.node,)), x.weak)


def absolute(x: Operand) -> Operand:
    dtype = common_type(x)
    if dtype == INDEX:
        return binary(Op.MAX, x, negative(x))
    if dtype.is_complex:
        return Operand(Call("hypot", (Call("real", (x.node,)), Call("imag", (x.node,)))), x.weak)
    if not (dtype.is_float or dtype.is_signed):
        return x
    return Operand(Call("abs", (convert(x, dtype),)), x.weak)


def power(base: Operand, exponent: Operand) -> Operand:
    """A small constant exponent becomes products, wherever those are as accurate as `pow`."""
    weak, dtype = base.weak and exponent.weak, common_type(base, exponent)
    dtype = INT8 if dtype == BOOL else dtype
    if weak and not dtype.is_complex and _is_negated_count(exponent.node):
        dtype = FLOAT64  # `2 ** -i` is a fraction, as in Python
    x, y = convert(base, dtype), convert(exponent, dtype)
    folded = y if y.variables or y.reads_memory else rewrite(y, make.fold)
    count = folded.value if isinstance(folded, Int | Float) else math.nan
    if isinstance(folded, Complex) and not folded.value.imag:
        count = folded.value.real
    if not dtype.is_inexact and count < 0:
        raise DefinitionError(f"an integer cannot be raised to the power {count}. Convert it with astype.")
    if count == 0.5:
        return Operand(Call("sqrt", (x,)), weak)
    working = _type_for_products(dtype, count)
    if working is None:
        dtype = INT64 if dtype == INDEX else dtype
        return Operand(Call("pow", (convert(base, dtype), convert(exponent, dtype))), weak)
    factor = cast(Operand(x, False), working)
    result = one = make.const(1, working)
    if count < 0:  # inverted last, a product could overflow where its inverse does not vanish
        factor = Binary(Op.DIV, one, factor)
    for bit in reversed(f"{abs(int(count)):b}"):
        if bit == "1":
            result = factor if result is one else Binary(Op.MUL, result, factor)
        factor = Binary(Op.MUL, factor, factor)
    return Operand(result if working == dtype else Cast(dtype, result), weak)


def _is_negated_count(node: Expr) -> bool:
    """Whether it is at most 0, and falls as loop variables and Dims grow."""
    if node.dtype != INDEX or not node.variables:
        return False
    form = Linear.of(node)
    return form.constant <= 0 and all(isinstance(term, Var) and n < 0 for term, n in form.terms.items())


def _type_for_products(dtype: DType, count: float) -> DType | None:
    if count % 1 != 0:
        return None
    if dtype.is_complex:  # as in NumPy
        return dtype if abs(count) < 100 else None
    if not dtype.is_float or -1 <= count <= 2:  # at most one rounding, as in NumPy
        return dtype
    if -2 <= count <= 4:  # at most 2.5 ULP
        return FLOAT32 if dtype.bits < 32 else dtype
    return FLOAT64 if dtype.bits < 64 and abs(count) <= 1024 else None
