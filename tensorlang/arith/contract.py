"""Fuse a float product into the sum that is its only user, for `fast_math`.

a * b + c    becomes    muladd(a, b, c)
"""

from __future__ import annotations

from collections import Counter
from typing import cast

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Expr, Op
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import AnyNode, walk


def contract(node: AnyNode) -> AnyNode:
    nodes = list(walk(node))
    uses = Counter(child for parent in nodes for child in parent.children)
    results: dict[IRNode, IRNode] = {}
    for source in nodes:
        result = source.with_children([results[child] for child in source.children])
        if isinstance(result, Binary) and result.op in (Op.ADD, Op.SUB) and result.dtype.is_float:
            result = _fused(result, *(uses[child] == 1 for child in source.children))
        results[source] = result
    return cast(AnyNode, results[node])


def _fused(total: Binary, owns_left: bool, owns_right: bool) -> Expr:
    def signed(value: Expr) -> Expr:
        return value if total.op is Op.ADD else cast(Expr, make.fold(Call("negative", (value,))))

    match total.a, total.b:
        case Binary(Op.MUL, a, b), c if owns_left:
            return Call("muladd", (a, b, signed(c)))
        case c, Binary(Op.MUL, a, b) if owns_right:
            return Call("muladd", (signed(a), b, c))
    return total
