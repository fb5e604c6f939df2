"""Algebra on what users write, or on their loops."""

from __future__ import annotations

import dataclasses
from typing import TypeVar, cast

import numpy as np

from tensorlang.errors import ArgumentError, user_facing
from tensorlang.ir import make
from tensorlang.ir.expr import Call, Float, Int
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.linear import age
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Function, Stmt
from tensorlang.ir.traverse import AnyNode, postorder
from tensorlang.lang.expression import Element, Expr, operand
from tensorlang.reference import arithmetic

Simplified = TypeVar("Simplified", Expr, Stmt, Function)


@user_facing
@in_default_float_mode
def simplify(what: Simplified) -> Simplified:
    """Fold constants, collect like terms and cancel in an expression, a statement or a lowered function.

    This is algebra over the real numbers, so a float result may round differently, or lose a NaN.

    >>> A, i = tl.Placeholder((8,), name="A"), tl.Var("i", extent=8)
    >>> tl.simplify(tl.maximum(tl.maximum(A[i % 8], 0), 0) * tl.exp(0 * A[0]))
    max(A[i], 0.00000000f)
    """
    if isinstance(what, Function):
        return dataclasses.replace(what, body=simplify(what.body))
    if isinstance(what, Stmt):
        return _simplified(what)
    if not isinstance(cast(object, what), Element | int | float | complex):
        hint = " For a schedule, simplify tl.lower(s); for a sympy formula, tl.from_sympy(formula, symbols)."
        raise ArgumentError(
            "simplify takes an expression, a statement or a lowered function, "
            f"found {type(what).__name__}.{hint}"
        )
    value = operand(what)
    return Expr(value._replace(node=_simplified(value.node)))


def _simplified(node: AnyNode) -> AnyNode:
    from tensorlang.arith.algebra import simplify_algebra
    from tensorlang.arith.facts import Facts
    from tensorlang.arith.simplify import simplify_indices

    facts = Facts()
    for var in postorder(
        sorted(node.variables, key=age), lambda var: var.extent.variables if var.extent else ()
    ):
        facts = facts.inside(var, make.ZERO, var.extent) if var.extent else facts
    return simplify_algebra(simplify_indices(node, facts), _fold)


def _fold(node: IRNode) -> IRNode:
    from tensorlang.arith.values import fold_values

    node = fold_values(node)
    if isinstance(node, Call) and node.name in arithmetic.FUNCTIONS and not node.dtype.is_complex:
        numbers = [np.array(x.value, x.dtype.numpy) for x in node.args if isinstance(x, Int | Float)]
        if len(numbers) == len(node.args):
            with np.errstate(all="ignore"):
                return make.const(arithmetic.call(node.name, node.dtype, *numbers).item(), node.dtype)
    return node
