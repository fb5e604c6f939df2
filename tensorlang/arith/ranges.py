"""What types and operations alone say about integer data, such as `clip(x, 0, 255)` or `x >> 4`."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Cast, Checked, Expr, Float, Int, Op, Select
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import BOOL, INDEX

Range = tuple[int, int]  # both ends included


class DataRanges:
    """Constant bounds on integer expressions that may wrap. `of_index` bounds those that do not."""

    def __init__(self, of_index: Callable[[Expr], Range]) -> None:
        self.of_index = of_index
        self.ranges: dict[Expr, Range] = {}
        self.exact: set[Expr] = set()  # the operations that cannot wrap

    def __call__(self, expr: Expr) -> Range:
        for node in postorder([expr], self._operands):
            if node not in self.ranges:
                whole = node.dtype.lowest, node.dtype.highest
                found = self.of_index(node) if node.dtype == INDEX else self._unwrapped(node)
                fits = found is not None and whole[0] <= found[0] and found[1] <= whole[1]
                self.ranges[node] = found if found and fits else whole
                if fits:
                    self.exact.add(node)
        return self.ranges[expr]

    def as_index(self, data: Expr) -> Expr | None:
        """The same value with its outermost operation done on indices, if that cannot differ."""

        def fits(operand: Expr) -> bool:
            return self(operand)[1] <= INDEX.highest

        if not fits(data) or data not in self.exact:
            return None
        match data:
            case Cast(_, inner) if inner.dtype.is_integer:
                return make.cast(INDEX, inner)
            case Binary(Op.ADD | Op.SUB | Op.MUL | Op.MIN | Op.MAX | Op.MOD | Op.FLOORDIV as op, a, b):
                return (
                    make.binary(op, make.cast(INDEX, a), make.cast(INDEX, b)) if fits(a) and fits(b) else None
                )
            case Select(condition, a, b):
                return make.select(condition, make.cast(INDEX, a), make.cast(INDEX, b))
        return None

    def _operands(self, node: Expr) -> list[Expr]:
        if node in self.ranges or node.dtype in (INDEX, BOOL):
            return []
        return [c for c in node.children if isinstance(c, Expr) and (c.dtype.is_integer or c.dtype == BOOL)]

    def _unwrapped(self, node: Expr) -> Range | None:
        ranges = self.ranges
        match node:
            case Int(value):
                return value, value
            case _ if node.dtype == BOOL:
                return 0, 1
            case Binary(op, a, b):
                return binary_range(op, ranges[a], ranges[b])
            case Select(_, a, b):
                return min(ranges[a][0], ranges[b][0]), max(ranges[a][1], ranges[b][1])
            case Cast(dtype, inner) if inner.dtype.is_float:
                low, high = (int(min(max(end, dtype.lowest), dtype.highest)) for end in _float_range(inner))
                return min(low, 0), max(high, 0)  # NaN gives 0
            case Cast(_, inner) | Checked(inner):
                return ranges.get(inner)
            case Call("abs", (inner,)):
                return 0, max(map(abs, ranges[inner]))
            case Call("negative", (inner,)):
                return -ranges[inner][1], -ranges[inner][0]
            case Call("popcount" | "count_leading_zeros"):
                return 0, node.dtype.bits
        return None


def binary_range(op: Op, a: Range, b: Range) -> Range | None:
    """Bounds on the result before any wrapping."""
    monotonic = (
        op in (Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX)
        or (op is Op.FLOORDIV and b[0] > 0)
        or (op in (Op.SHL, Op.SHR) and 0 <= b[0] <= b[1] < 64)
    )
    if monotonic:
        corners = [make.INTEGER_OPERATIONS[op](x, y) for x in a for y in b]
        return min(corners), max(corners)
    if op is Op.FLOORDIV:
        return (0, a[1]) if a[0] >= 0 and b[0] >= 0 else (-max(map(abs, a)), max(map(abs, a)))
    if op is Op.MOD:
        return min(b[0] + 1, 0), max(b[1] - 1, 0)
    if op is Op.AND and (a[0] >= 0 or b[0] >= 0):
        return 0, min(high for low, high in (a, b) if low >= 0)
    if op in (Op.OR, Op.XOR) and a[0] >= 0 and b[0] >= 0:
        return 0, (1 << max(a[1], b[1]).bit_length()) - 1
    return None


def _float_range(value: Expr, depth: int = 4) -> tuple[float, float]:
    """Bounds on a clipped float, NaN aside."""
    match value:
        case Float(number) if not math.isnan(number):
            return number, number
        case Binary(Op.MIN | Op.MAX as op, a, b) if depth:
            pick = min if op is Op.MIN else max
            (a_low, a_high), (b_low, b_high) = _float_range(a, depth - 1), _float_range(b, depth - 1)
            return pick(a_low, b_low), pick(a_high, b_high)
        case Call("floor" | "ceil" | "rint" | "trunc", (inner,)) if depth:
            low, high = _float_range(inner, depth - 1)
            if math.isfinite(low) and math.isfinite(high):
                return math.floor(low), math.ceil(high)
    return -math.inf, math.inf
