"""Between element expressions and sympy's formulas."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlang.arith.from_sympy import translate
from tensorlang.arith.to_sympy import as_formula
from tensorlang.errors import ArgumentError, DefinitionError, user_facing
from tensorlang.ir.types import DType
from tensorlang.lang.expression import Dim, Element, Expr, ExprLike, operand
from tensorlang.lang.promotion import Operand, common_type, promote_types
from tensorlang.lang.reductions import ReduceAxis
from tensorlang.lang.syntax import on_elements
from tensorlang.lang.tensor import Tensor


@user_facing
def to_sympy(expr: ExprLike | Sequence[ExprLike]) -> Any:
    """An expression as a sympy formula, or several as a Matrix. Its types are forgotten.

    A Var or Dim becomes an integer Symbol of its name, a read an `Indexed`, and a scalar parameter a Symbol.

    >>> import sympy
    >>> A, i = tl.Placeholder((8,), name="A"), tl.Var("i")
    >>> formula = tl.to_sympy(tl.sin(A[i]) * A[i + 1])
    >>> sympy.diff(formula, tl.to_sympy(A[i + 1]))
    sin(A[i])
    """
    is_matrix = isinstance(expr, tuple | list)
    return as_formula(
        [operand(each).node for each in (expr if isinstance(expr, tuple | list) else [expr])], is_matrix
    )


@user_facing
def from_sympy(formula: Any, symbols: Mapping[Any, Any] | None = None) -> Any:
    """A sympy formula as an element expression, or a Matrix as a tuple of them, in row-major order.

    `symbols` maps each Symbol to an element or a number, and each IndexedBase or undefined Function to a
    tensor or a Python function. A key may also be a name, or any part of the formula.

    >>> import sympy
    >>> x, X = sympy.Symbol("x"), tl.Placeholder(("N",), name="X")
    >>> slope = tl.Compute(X.shape, lambda i: tl.from_sympy(sympy.diff(x**3 + x), {x: X[i]}))
    >>> tl.build(slope)(np.float32([0, 1, 2]))
    array([ 1.,  4., 13.], dtype=float32)
    """
    if not isinstance(symbols, Mapping | None):
        raise ArgumentError(
            f"from_sympy takes a mapping from each symbol to its value, as in {{x: A[i]}}, "
            f"found {type(symbols).__name__}."
        )
    result = translate(formula, symbols or {}, _Language(list((symbols or {}).values())))
    return (
        tuple(Expr(operand(each)) for each in result) if isinstance(result, tuple) else Expr(operand(result))
    )


class _Language:
    def __init__(self, values: Sequence[object]) -> None:
        tensors = [each for each in values if isinstance(each, Tensor)]
        elements = [each.any_element for each in tensors]
        elements += [operand(each) for each in values if isinstance(each, Expr | np.generic)]
        types = [common_type(each) for each in elements if not each.weak]
        floats = [dtype.part for dtype in types if dtype.is_inexact]
        self._float: DType | None = functools.reduce(promote_types, floats) if floats else None
        nodes = [*(size for each in tensors for size in each.buffer.shape), *(each.node for each in elements)]
        self._sizes = {var.name for node in nodes for var in node.variables if var.is_size}

    def call(self, name: str, *arguments: Any) -> Any:
        return on_elements(name, *arguments)

    def element(self, value: Any) -> Any:
        return Expr(operand(value))

    def is_integer(self, value: Any) -> bool:
        return operand(value).node.dtype.is_integer

    def as_real(self, value: Any) -> Any:
        found: Operand = operand(value)
        takes_it = found.weak and (found.node.dtype.is_float or found.node.dtype.is_integer)
        return Expr(found).astype(self._float) if takes_it and self._float else value

    def applied(self, name: str, function: Any, arguments: list[Any]) -> Any:
        if isinstance(function, Tensor):
            return function[tuple(arguments)]
        if isinstance(function, Element) or not callable(function):
            raise DefinitionError(
                f"the formula gives {name} indices, so it needs a tensor or a function, found "
                f"{type(function).__name__}. Map it to the whole tensor, or wrap an array in tl.Constant."
            )
        return Expr(operand(function(*arguments)))

    def reduced(self, name: str, axis: str, count: Any, term: Callable[[Any], Any]) -> Any:
        step = ReduceAxis(max(count, 0) if isinstance(count, int) else count, axis)
        return on_elements(name, term(step), step)

    def size(self, name: str) -> Any:
        return Dim(name) if name in self._sizes else None
