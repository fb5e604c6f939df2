"""Arithmetic on loop variables that is meant to wrap, such as a hash of the position.

The compiler reasons about `index` values as if they had no limit. Constants that no array could need are
the sign of such arithmetic, and it becomes int64 data, which wraps.
"""

from __future__ import annotations

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Expr, Int, Op
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import INDEX, INT64, MAX_SIZE


def wrapping_if_large(node: Binary) -> Expr:
    if node.dtype == INDEX and node.op in (Op.ADD, Op.SUB, Op.MUL) and _scale(node) > 4 * MAX_SIZE:
        return Binary(node.op, make.cast(INT64, node.a), make.cast(INT64, node.b))
    return node


def _scale(index: Expr) -> int:
    """A bound on its magnitude if every variable is 1. Each node keeps its own, as expressions grow."""

    def operands(node: Expr) -> list[Expr]:
        return [child for child in node.children if isinstance(child, Expr) and child.dtype == INDEX]

    for node in postorder([index], lambda node: () if "scale" in vars(node) else operands(node)):
        if "scale" not in vars(node):
            vars(node)["scale"] = _combined(node, [vars(child)["scale"] for child in operands(node)])
    return int(vars(index)["scale"])


def _combined(node: Expr, scales: list[int]) -> int:
    match node:
        case Int(value):
            return abs(value)
        case Binary(Op.ADD | Op.SUB):
            return sum(scales)
        case Binary(Op.MUL):
            return scales[0] * scales[1]
        case Binary(Op.MOD):
            return scales[1]
    return max(scales, default=1)
