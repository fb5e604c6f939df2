"""The value of index arithmetic at given points."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Expr, Int, Op, Select, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import BOOL, INDEX

_ON_ARRAYS: dict[Op, Callable[[Any, Any], Any]] = {
    **make.INTEGER_OPERATIONS,
    Op.FLOORDIV: np.floor_divide,
    Op.MOD: np.mod,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
}


def is_index_arithmetic(expr: Expr) -> bool:
    """Whether it is made of nothing but indices and conditions on them."""
    if expr.reads_memory:
        return False
    for node in walk(expr, enter=lambda node: "is_arithmetic" not in vars(node)):
        is_index = isinstance(node, Expr) and node.dtype in (INDEX, BOOL)
        vars(node)["is_arithmetic"] = is_index and all(vars(c)["is_arithmetic"] for c in node.children)
    return bool(vars(expr)["is_arithmetic"])


def value_at(expr: Expr, values: Mapping[Var, Any], done: dict[IRNode, Any] | None = None) -> Any:
    """The value of index arithmetic, given an integer or an array of them for each variable.

    Calls at one point that share `done` share their work.
    """
    results = {} if done is None else done
    with np.errstate(all="ignore"):
        for node in walk(expr, enter=lambda node: node not in results):
            operands = [results[child] for child in node.children]
            match node:
                case Int(value, dtype):
                    results[node] = np.bool_(value) if dtype == BOOL else np.int64(value)
                case Var():
                    results[node] = np.asarray(values[node], np.int64)
                case Binary(op):
                    results[node] = _ON_ARRAYS[op](*operands)
                case Select():
                    results[node] = np.where(*operands)
                case Call(name):
                    results[node] = getattr(np, name)(*operands)
                case _:
                    results[node] = operands[0].astype(node.dtype.numpy)  # type: ignore[attr-defined]
    return results[expr]
