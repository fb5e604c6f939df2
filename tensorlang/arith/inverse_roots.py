"""Multiply by a reciprocal square root where a quotient would take a root and a division, for `fast_math`.

m / (r2 * sqrt(r2))    becomes    m * (rsqrt(r2) * rsqrt(r2) * rsqrt(r2))
"""

from __future__ import annotations

import functools

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Expr, Float, Op
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import AnyNode, rewrite

_MOST_ROOTS = 7


def use_inverse_roots(node: AnyNode) -> AnyNode:
    return rewrite(node, _by_inverse_root)


def _by_inverse_root(node: IRNode) -> IRNode:
    match node:
        case Call("pow", (base, Float(exponent))) if exponent < 0:
            return _inverse({base: -2 * exponent}) or node
        case Binary(Op.DIV, dividend, divisor) if inverse := _inverse(_roots_in(divisor)):
            return inverse if dividend is make.const(1, dividend.dtype) else make.mul(dividend, inverse)
    return node


def _roots_in(product: Expr, depth: int = 0) -> dict[Expr, float]:
    """How many square roots of each base it is the product of."""
    match product:
        case Binary(Op.MUL, a, b) if depth < _MOST_ROOTS:
            left, right = _roots_in(a, depth + 1), _roots_in(b, depth + 1)
            return {base: left.get(base, 0) + right.get(base, 0) for base in left | right}
        case Call("sqrt", (base,)):
            return {base: 1}
        case Call("pow", (base, Float(exponent))):
            return {base: 2 * exponent}
    return {product: 2}


def _inverse(roots: dict[Expr, float]) -> Expr | None:
    (base, count), *others = roots.items()
    if others or count not in range(1, _MOST_ROOTS + 1, 2) or not base.dtype.is_float or base.dtype.bits < 32:
        return None
    root: Expr = Call("rsqrt", (base,))
    return functools.reduce(make.mul, [make.mul(root, root)] * (int(count) // 2), root)
