"""Tell the indices in a sum from the data: `int64(i) + D[k] - 1` is the index `i - 1`, moved by `D[k]`."""

from __future__ import annotations

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Cast, Expr, Int, Op
from tensorlang.ir.types import INDEX, INT64

_TALLEST = 32
_LARGEST_CONSTANT = 1 << 40


def split_offset(value: Expr) -> tuple[Expr, Expr]:
    """An index and an int64, whose wrapping sum is the int64 `value`."""
    match value:
        case Cast(_, inner) if inner.dtype == INDEX and not inner.reads_memory:
            return inner, make.const(0, INT64)
        case Int(number) if abs(number) <= _LARGEST_CONSTANT:
            return Int(number), make.const(0, INT64)
        case Binary(Op.ADD | Op.SUB as op, a, b) if value.height <= _TALLEST:
            (i, x), (j, y) = split_offset(a), split_offset(b)
            return make.binary(op, i, j), make.binary(op, x, y)
    return make.ZERO, value
