"""Expand what code generation does not know into what it does."""

from __future__ import annotations

from tensorlang.ir.expr import Binary, Op
from tensorlang.ir.node import Node
from tensorlang.ir.stmt import Stmt
from tensorlang.ir.traverse import rewrite
from tensorlang.mathlib.lane import Lane, call, where
from tensorlang.target import Target


def expand_math(body: Stmt, target: Target) -> Stmt:
    def expand(node: Node) -> Node:
        match node:
            case Binary(Op.FLOORDIV | Op.MOD as op, a, b) if a.dtype.is_float:
                return _divmod(Lane(a), Lane(b))[op is Op.MOD].node
        return node

    return rewrite(body, expand)


def _divmod(a: Lane, b: Lane) -> tuple[Lane, Lane]:
    rest = call("fmod", a, b)
    overshoots = rest.differs(0) & ((b < 0) ^ (rest < 0))
    remainder = where(rest.equals(0), call("copysign", 0, b), where(overshoots, rest + b, rest))
    near = (a - rest) / b
    near = where(overshoots, near - 1, near)
    whole = call("floor", near)
    whole = where(near - whole > 0.5, whole + 1, whole)
    quotient = where(near.equals(0), call("copysign", 0, a / b), whole)
    return where(b.equals(0), a / b, quotient), remainder
