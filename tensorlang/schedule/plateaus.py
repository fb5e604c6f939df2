"""Where a Func stops changing, since all that it reads is clamped there.

    F[x] = A[clip(2 * x, 0, 9)] + A[clip(2 * x + 1, 0, 9)]    equals    F[clip(x, -1, 5)]

The border that a pyramid needs doubles with each level, and nearly all of it lies on such plateaus.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorlang.arith.interval import Intervals
from tensorlang.arith.normal import divmod_forms, extreme
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Buffer, Expr, Load, Op, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import INDEX
from tensorlang.schedule.body import Body


class Plateaus(NamedTuple):
    """Along one axis, they begin at these coordinates."""

    low: Linear
    high: Linear
    stride: int = 1  # the most steps that its reads move in one of its own

    def clipped(self, index: Expr) -> Expr:
        return make.minimum(make.maximum(index, self.low.expr()), self.high.expr())


Known = Mapping[Buffer, tuple[Plateaus | None, ...]]


def plateaus_along(func: Body, axis: Var, known: Known, ranges: Intervals) -> Plateaus | None:
    """`known` has those of the Funcs that it reads, and `ranges` the axes of its reductions."""
    clamps: list[tuple[Expr, Plateaus]] = []

    def unclamped(node: IRNode) -> list[IRNode]:
        if clamp := _as_clamp(node):
            clamps.append(clamp)
            return []
        if not (isinstance(node, Load) and node.buffer in known):
            return list(node.children)
        pairs = [
            pair for pair in zip(node.indices, known[node.buffer], strict=True) if axis in pair[0].variables
        ]
        clamps.extend((index, own) for index, own in pairs if own)
        return [index for index, own in pairs if not own]

    values: Sequence[IRNode] = func.values
    if axis in postorder(values, unclamped, lambda node: axis in node.variables) or not clamps:
        return None
    found = []
    for index, own in clamps:
        slope = Linear.of(index).slope(axis)
        if not slope or slope < 0:
            return None
        least, most = ranges((Linear.of(index) - Linear.of(axis) * slope).expr())
        if not (least and most and _is_of_sizes(least.expr(), most.expr())):
            return None
        ends = own.low - most, own.high - least + (slope - 1)
        low, high = (divmod_forms(ranges.facts, end, Linear(None, slope))[0] for end in ends)
        found.append(Plateaus(low, high, slope))
    lows, highs, strides = zip(*found, strict=True)
    return Plateaus(extreme(ranges.facts, Op.MIN, *lows), extreme(ranges.facts, Op.MAX, *highs), max(strides))


def _as_clamp(node: IRNode) -> tuple[Expr, Plateaus] | None:
    match node:
        case Binary(Op.MIN, Binary(Op.MAX, index, low), high) | Binary(
            Op.MAX, Binary(Op.MIN, index, high), low
        ):
            if node.dtype == INDEX and _is_of_sizes(low, high):
                return index, Plateaus(Linear.of(low), Linear.of(high))
    return None


def _is_of_sizes(*parts: Expr) -> bool:
    return not any(part.reads_memory or not all(var.is_size for var in part.variables) for part in parts)
