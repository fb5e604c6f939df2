"""What each element function costs, counted from its expansion."""

from __future__ import annotations

import functools

from tensorlang.ir.expr import Binary, Call, Cast, Float, Op, Select, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import DType
from tensorlang.mathlib.expand import expand_node
from tensorlang.mathlib.table import TABLE
from tensorlang.target import Target

_TYPICAL = Target("x86_64", "x86-64-v3", frozenset({"sse4.1", "avx2", "fma", "f16c"}))
_ROW_OF_PRIMITIVE = {"muladd": "fma", "invert": "bitwise_not"}
_SLOW_PRIMITIVES = {"sqrt": 10, "popcount": 10, "count_leading_zeros": 20, "fmod": 200}
_DIVISION = 6


@functools.lru_cache(1024)
def cost(name: str, dtype: DType, last: Float | None = None) -> int:
    """Roughly how many vector instructions one Call takes, on inputs that are not rare.

    `last` is its last argument, where that is a constant.
    """
    row = TABLE[_ROW_OF_PRIMITIVE.get(name, name)]
    variables = [Var.fresh(each, dtype) for each in row.parameters]
    arguments = (*variables[:-1], last or variables[-1])
    return sum(map(_own_cost, postorder([expand_node(Call(name, arguments), _TYPICAL)], _usual_children)))


def _usual_children(node: IRNode) -> tuple[IRNode, ...]:
    return (node.condition, node.otherwise) if isinstance(node, Select) and node.rare else node.children


def _own_cost(node: IRNode) -> int:
    match node:
        case Call(name):
            return _SLOW_PRIMITIVES.get(name, 1)
        case Binary(Op.DIV | Op.FLOORDIV):
            return _DIVISION
    return int(isinstance(node, Binary | Cast | Select))
