"""Algebra on what users write, or on their loops."""

from __future__ import annotations

import dataclasses
from typing import TypeVar, cast

from tensorlang.errors import ArgumentError, user_facing
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.stmt import Function, Stmt
from tensorlang.lang.expression import Element, Expr, operand

Simplified = TypeVar("Simplified", Expr, Stmt, Function)


@user_facing
@in_default_float_mode
def simplify(what: Simplified) -> Simplified:
    """Fold constants, collect like terms and cancel in an expression, a statement or a lowered function.

    This is algebra over the real numbers, so a float result may round differently, or lose a NaN.
    """
    from tensorlang.arith.algebra import simplify_algebra
    from tensorlang.arith.simplify import simplify_indices

    if isinstance(what, Function):
        return dataclasses.replace(what, body=simplify(what.body))
    if isinstance(what, Stmt):
        return simplify_algebra(simplify_indices(what))
    if not isinstance(cast(object, what), Element | int | float | complex):
        raise ArgumentError(
            f"simplify takes an expression, a statement or a lowered function, found {type(what).__name__}."
        )
    value = operand(what)
    return Expr(value._replace(node=simplify_algebra(simplify_indices(value.node))))
