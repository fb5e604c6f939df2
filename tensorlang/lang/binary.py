"""Python's binary operators as element functions, under NumPy's names."""

from __future__ import annotations

from collections.abc import Callable

from tensorlang.ir.expr import Op
from tensorlang.lang import operators
from tensorlang.lang.expression import Expr, ExprLike, operand


def _function(name: str, op: Op) -> Callable[[ExprLike, ExprLike], Expr]:
    def function(x: ExprLike, y: ExprLike) -> Expr:
        return Expr(operators.binary(op, operand(x), operand(y)))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`x {op} y`."
    return function


add = _function("add", Op.ADD)
subtract = _function("subtract", Op.SUB)
multiply = _function("multiply", Op.MUL)
divide = _function("divide", Op.DIV)
floor_divide = _function("floor_divide", Op.FLOORDIV)
remainder = _function("remainder", Op.MOD)
bitwise_and = _function("bitwise_and", Op.AND)
bitwise_or = _function("bitwise_or", Op.OR)
bitwise_xor = _function("bitwise_xor", Op.XOR)
left_shift = _function("left_shift", Op.SHL)
right_shift = _function("right_shift", Op.SHR)
less = _function("less", Op.LT)
less_equal = _function("less_equal", Op.LE)
greater = _function("greater", Op.GT)
greater_equal = _function("greater_equal", Op.GE)
equal = _function("equal", Op.EQ)
not_equal = _function("not_equal", Op.NE)
