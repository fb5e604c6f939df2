"""Keep the promise of the `index` type, that it never wraps.

Arithmetic on loop variables that could pass 64 bits, as a hash of them does, is redone in wrapping int64.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Cast, Expr, Float, Int, Op, Select, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import FLOAT64, INDEX, INT64, MAX_SIZE

LARGEST_INDEX = Float(2.0**62, FLOAT64)
MODEST_SIZE = 1 << 12

_OF_BOUNDS: dict[Op, Callable[[float, float], float]] = {
    Op.ADD: operator.add,
    Op.MUL: operator.mul,
    Op.MAX: max,
}


def _index_operands(node: IRNode) -> list[Expr]:
    return [child for child in node.children if isinstance(child, Expr) and child.dtype == INDEX]


class Magnitudes:
    """Bounds on the absolute value of an index and of each step toward it, as float64 formulas in sizes."""

    def __init__(self, extents: Mapping[Var, Expr]) -> None:
        self.extents = extents
        self.known: dict[Expr, Expr] = {}
        self._values: dict[int, dict[Expr, float]] = {}  # of those bounds, where all sizes are one number

    def __call__(self, index: Expr) -> Expr:
        for node in postorder([index], self._parts):
            if node not in self.known:
                self.known[node] = self._bound(node, [self.known[part] for part in self._parts(node)])
        return self.known[index]

    def may_wrap(self, index: Expr, sizes: int = MAX_SIZE) -> bool:
        """Whether it could, with no size above `sizes`."""
        form = Linear.of(index)
        small = abs(form.constant) <= MAX_SIZE and sum(map(abs, form.terms.values())) < 1 << 20
        if small and all(isinstance(atom, Var | Cast) for atom in form.terms):
            return False
        bound, values = self(index), self._values.setdefault(sizes, {})

        def operands(node: Expr) -> tuple[Expr, ...]:
            return (node.a, node.b) if isinstance(node, Binary) and node not in values else ()

        for node in postorder([bound], operands):
            if isinstance(node, Binary) and node not in values:
                values[node] = _OF_BOUNDS[node.op](values[node.a], values[node.b])
            elif node not in values:
                values[node] = node.value if isinstance(node, Float) else float(sizes)
        return not values[bound] < LARGEST_INDEX.value

    def _parts(self, node: Expr) -> list[Expr]:
        if node in self.known:
            return []
        return (
            [self.extents[node]] if isinstance(node, Var) and node in self.extents else _index_operands(node)
        )

    def _bound(self, node: Expr, parts: list[Expr]) -> Expr:
        match node:
            case Int(value):
                return Float(float(abs(value)), FLOAT64)
            case Var() if node.is_size:
                return Cast(FLOAT64, node)
            case Binary(Op.ADD | Op.SUB):
                return make.add(*parts)
            case Binary(Op.MUL):
                return make.mul(*(make.maximum(part, 1) for part in parts))
            case Binary() | Select():
                return make.maximum(*parts)
        return parts[0] if parts else Float(float(MAX_SIZE), FLOAT64)  # data, which is clamped or checked


def wrapping(index: Expr) -> Expr:
    """The same arithmetic in int64."""
    results: dict[IRNode, IRNode] = {}
    for node in postorder([index], _index_operands):
        if isinstance(node, Binary | Select | Call):
            results[node] = node.with_children(results.get(child, child) for child in node.children)
        else:
            results[node] = make.cast(INT64, node)
    result = results[index]
    assert isinstance(result, Expr)
    return result
