"""What types and operations alone say about integer data, such as `clip(x, 0, 255)` or `x >> 4`.

A clamped float converts to a clamped integer, since no conversion changes the order of two numbers:

    int32(floor(min(f, 9.5)))    is    where(isnan(f), 0, min(int32(floor(f)), 9))
"""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from tensorlang.ir import make
from tensorlang.ir.expr import ROUNDINGS, Binary, Call, Cast, Checked, Expr, Float, Int, Op, Select
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INDEX

Range = tuple[int, int]  # both ends included

_EXACT_UP_TO = {BFLOAT16: 1 << 8, FLOAT16: 1 << 11, FLOAT32: 1 << 24, FLOAT64: 1 << 53}  # every integer
_DEEPEST_FLOAT = 6  # operations between a conversion and the ends of its clamp
_TALLEST_FLOAT = 16  # that is tested for being an integer, which recurses through its conversions


class DataRanges:
    """Constant bounds on integer expressions that may wrap. `of_index` bounds those that do not."""

    def __init__(self, of_index: Callable[[Expr], Range]) -> None:
        self.of_index = of_index
        self.ranges: dict[Expr, Range] = {}
        self.conversions: dict[Expr, Expr | None] = {}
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
            case Cast() if same := self._in_integers(data):
                return make.cast(INDEX, same)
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
        if same := self._in_integers(node):
            return [same]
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
            case Cast() if same := self._in_integers(node):
                return ranges[same]
            case Cast(_, inner) | Checked(inner):
                return ranges.get(inner)
            case Call("abs", (inner,)):
                return 0, max(map(abs, ranges[inner]))
            case Call("negative", (inner,)):
                return -ranges[inner][1], -ranges[inner][0]
            case Call("popcount" | "count_leading_zeros"):
                return 0, node.dtype.bits
        return None

    def _in_integers(self, node: Expr) -> Expr | None:
        """A conversion from a float as operations on integers, if those say more about it."""
        if not (isinstance(node, Cast) and node.value.dtype.is_float and node.dtype.is_integer):
            return None
        if node not in self.conversions:
            value, dtype, largest = node.value, node.dtype, _EXACT_UP_TO[FLOAT64]
            if value.height <= _TALLEST_FLOAT and (whole := self._as_integer(value, _DEEPEST_FLOAT)):
                raised = make.maximum(whole, max(dtype.lowest, -largest))
                self.conversions[node] = make.cast(dtype, make.minimum(raised, min(dtype.highest, largest)))
            elif (moved := _moved_inward(lambda x: make.cast(dtype, x), value, _DEEPEST_FLOAT)) is not node:
                self.conversions[node] = make.select(make.ne(value, value), make.const(0, dtype), moved)
        return self.conversions.setdefault(node, None)

    def _as_integer(self, value: Expr, depth: int) -> Expr | None:
        """The index that a float equals, where it is made of integers and nothing has rounded them."""
        whole: Expr | None = None
        match value:
            case Float(number) if number.is_integer() and abs(number) <= _EXACT_UP_TO[FLOAT64]:
                return Int(int(number))
            case Cast(_, inner) if inner.dtype.is_integer and self(inner)[1] <= INDEX.highest:
                whole = make.cast(INDEX, inner)
            case Cast(_, inner) if inner.dtype.is_float and depth:
                whole = self._as_integer(inner, depth - 1)
            case Call(name, (inner,)) if name in ROUNDINGS and depth:
                return self._as_integer(inner, depth - 1)
            case Binary(Op.ADD | Op.SUB as op, a, b) if depth:
                if (x := self._as_integer(a, depth - 1)) and (y := self._as_integer(b, depth - 1)):
                    whole = make.binary(op, x, y)
        return whole if whole and max(map(abs, self(whole))) <= _EXACT_UP_TO[value.dtype] else None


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


def _moved_inward(convert: Callable[[Expr], Expr], value: Expr, depth: int) -> Expr:
    """`convert(value)`, unless the value is NaN, for a conversion that never decreases."""
    match value:
        case Binary(Op.MIN | Op.MAX as op, a, b) if depth:
            return make.binary(op, _moved_inward(convert, a, depth - 1), _moved_inward(convert, b, depth - 1))
        case Select(condition, a, b) if depth:
            then, otherwise = (_moved_inward(convert, side, depth - 1) for side in (a, b))
            return make.select(condition, then, otherwise)
        case Cast(dtype, inner) if depth and inner.dtype.is_float:
            return _moved_inward(lambda x: convert(make.cast(dtype, x)), inner, depth - 1)
        case Call(name, (inner,)) if depth and name in ROUNDINGS:
            return _moved_inward(lambda x: convert(cast(Expr, make.fold(Call(name, (x,))))), inner, depth - 1)
    return convert(value)
