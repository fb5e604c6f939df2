"""Python's operators on one scalar IR expression, so that an algorithm reads as its formula.

Unlike the expressions that users write, nothing is promoted: a Python number takes the type that it meets.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tensorlang.ir import make
from tensorlang.ir.expr import Call, Expr, Op
from tensorlang.ir.types import BOOL, DType


def _operator(op: Op, reflected: bool = False) -> Callable[[Lane, Lane | float], Lane]:
    def apply(self: Lane, other: Lane | float) -> Lane:
        a, b = self.node, self.like(other).node
        return Lane(make.binary(op, b, a) if reflected else make.binary(op, a, b))

    return apply


class Lane:
    def __init__(self, node: Expr) -> None:
        self.node = node
        self.dtype = node.dtype

    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, reflected=True)
    __sub__, __rsub__ = _operator(Op.SUB), _operator(Op.SUB, reflected=True)
    __mul__, __rmul__ = _operator(Op.MUL), _operator(Op.MUL, reflected=True)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _operator(Op.DIV, reflected=True)
    __floordiv__ = _operator(Op.FLOORDIV)
    __and__, __or__, __xor__ = _operator(Op.AND), _operator(Op.OR), _operator(Op.XOR)
    __lshift__, __rshift__ = _operator(Op.SHL), _operator(Op.SHR)
    __lt__, __le__, __gt__, __ge__ = _operator(Op.LT), _operator(Op.LE), _operator(Op.GT), _operator(Op.GE)
    equals, differs = _operator(Op.EQ), _operator(Op.NE)
    minimum, maximum = _operator(Op.MIN), _operator(Op.MAX)

    def like(self, other: Lane | float) -> Lane:
        return other if isinstance(other, Lane) else constant(other, self.dtype)

    def __neg__(self) -> Lane:
        return call("negative", self)

    def __invert__(self) -> Lane:
        return Lane(make.negate(self.node)) if self.dtype == BOOL else call("invert", self)

    def __abs__(self) -> Lane:
        return call("abs", self)

    def astype(self, dtype: DType) -> Lane:
        return Lane(make.cast(dtype, self.node))

    def view(self, dtype: DType) -> Lane:
        return Lane(make.view(dtype, self.node))


def constant(value: float, dtype: DType) -> Lane:
    return Lane(make.const(value, dtype))


def _alike(values: Sequence[Lane | float]) -> tuple[Expr, ...]:
    typed = next(value for value in values if isinstance(value, Lane))
    return tuple(typed.like(value).node for value in values)


def call(name: str, *arguments: Lane | float) -> Lane:
    return Lane(Call(name, _alike(arguments)))


def where(condition: Lane, then: Lane | float, otherwise: Lane | float) -> Lane:
    a, b = _alike((then, otherwise))
    return Lane(make.select(condition.node, a, b))


def rarely(condition: Lane, then: Lane, otherwise: Lane) -> Lane:
    """`where`, but `then` costs nothing unless some lane of the vector needs it."""
    return Lane(make.select(condition.node, then.node, otherwise.node, rare=True))


def at_most(x: Lane, limit: Lane | float) -> Lane:
    """It keeps a NaN in `x` alone, which makes it one instruction where `minimum` is three."""
    return where(x > limit, limit, x)


def at_least(x: Lane, limit: Lane | float) -> Lane:
    return where(x < limit, limit, x)


def muladd(a: Lane | float, b: Lane | float, c: Lane | float) -> Lane:
    """`a * b + c`, rounded once or twice."""
    return call("muladd", a, b, c)


def copysign(magnitude: Lane | float, sign: Lane) -> Lane:
    return call("copysign", magnitude, sign)


def polynomial(x: Lane, coefficients: Sequence[float]) -> Lane:
    """Horner's rule. The constant term comes first."""
    highest, *others = reversed(coefficients)
    return functools.reduce(lambda total, term: muladd(total, x, term), others, x.like(highest))
