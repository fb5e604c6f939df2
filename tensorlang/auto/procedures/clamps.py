"""A Fill without the clamps that only broadcasting needs, where a size that is data may be 1.

B[i] = A[min(i, n - 1)] for i < m    is    B[i] = A[i] for i < m    if m <= n
"""

from __future__ import annotations

from tensorlang.arith.simplify import Simplifier
from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, Binary, Expr, Op, Reduction
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Fill
from tensorlang.ir.traverse import rewrite, walk


def unclamped(fill: Fill, known: Simplifier) -> tuple[Expr, Fill]:
    """With the condition under which it does the same."""
    loops: list[Fill | Reduction] = [
        fill,
        *(node for node in walk(fill.value) if isinstance(node, Reduction)),
    ]
    pairs = [pair for loop in loops for pair in zip(loop.axes, loop.extents, strict=True)]
    free, conditions = fill.variables.difference(fill.axes), list[Expr]()

    def is_fixed(expr: Expr) -> bool:
        return not expr.reads_memory and expr.variables <= free

    def without_clamp(node: IRNode) -> IRNode:
        if not (isinstance(node, Binary) and node.op is Op.MIN):
            return node
        for axis, limit in ((node.a, node.b), (node.b, node.a)):
            extents = [extent for each, extent in pairs if each is axis]
            is_data = not all(var.is_size for each in (limit, *extents) for var in each.variables)
            if extents and is_data and all(map(is_fixed, (limit, *extents))):
                fits = known(make.all_of(make.le(extent, make.add(limit, 1)) for extent in extents))
                if fits is not FALSE:
                    conditions.append(fits)
                    return axis
        return node

    value = rewrite(fill.value, without_clamp)
    return make.all_of(conditions), fill.replace(value=value)
