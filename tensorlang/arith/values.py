"""What a reader would fold in functions of real numbers. As in `algebra.py`, a NaN may be lost.

maximum(maximum(x, 0), 0)    becomes    maximum(x, 0)
abs(exp(log(x * x)))         becomes    x * x
"""

from __future__ import annotations

import math

from tensorlang.ir import make
from tensorlang.ir.expr import COMPARISONS, ROUNDINGS, Binary, Call, Expr, Float, Int, Op, Select
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import BOOL, INDEX

Span = tuple[float, float]

_ANY: Span = (-math.inf, math.inf)
_SPANS: dict[str, Span] = {
    **dict.fromkeys(("abs", "cosh", "exp", "exp2", "hypot", "rsqrt", "sqrt"), (0, math.inf)),
    **dict.fromkeys(("cos", "erf", "sin", "tanh"), (-1, 1)),
    "sigmoid": (0, 1),
}
_INVERSES = (("exp", "log"), ("exp2", "log2"), ("expm1", "log1p"), ("sinh", "arcsinh"), ("tanh", "arctanh"))
_UNDOES = {
    *_INVERSES,
    *((b, a) for a, b in _INVERSES),
    ("sin", "arcsin"),
    ("cos", "arccos"),
    ("tan", "arctan"),
}
_EVEN = ("abs", "cos", "cosh")
_DEEPEST = 6  # levels of an operand that its span is worked out from, which keeps the work linear


def fold_values(node: IRNode) -> IRNode:
    """A rule for `rewrite`."""
    node = make.fold(node)
    match node:
        case Binary(op, a, b) if a.dtype == BOOL and op in (Op.AND, Op.OR) and make.negate(a) is b:
            return make.const(op is Op.OR, BOOL)
        case Binary(Op.MIN | Op.MAX, a) if _is_real(a):
            return _extreme(node)
        case Binary(op, a, b) if op in COMPARISONS and _is_real(a):
            return _comparison(node)
        case Call("invert", (Call("invert", (x,)),)):
            return x
        case Call(name, (x,)) if _is_real(x):
            return _call(name, x)
        case Select(condition, then, otherwise):
            then = then.then if isinstance(then, Select) and then.condition is condition else then
            if isinstance(otherwise, Select) and otherwise.condition is condition:
                otherwise = otherwise.otherwise
            return make.select(condition, then, otherwise, node.rare)
    return node


def _is_real(x: Expr) -> bool:
    return (x.dtype.is_float or x.dtype.is_integer) and x.dtype != INDEX and x.lanes == 1


def _span(x: Expr, depth: int = _DEEPEST) -> Span:
    match x:
        case Int(value) | Float(value) if not math.isnan(value):
            return value, value
        case Call(name) if name in _SPANS and x.dtype.is_float:
            return _SPANS[name]
        case Binary(Op.MUL, a, b) if a is b and x.dtype.is_float:
            return 0, math.inf
        case Binary(Op.MIN | Op.MAX as op, a, b) if depth:
            low, high = map(min if op is Op.MIN else max, _span(a, depth - 1), _span(b, depth - 1))
            return low, high
        case Binary(Op.ADD, a, b) if depth and x.dtype.is_float:
            (low, high), (other_low, other_high) = _span(a, depth - 1), _span(b, depth - 1)
            return low + other_low, high + other_high
        case Binary(Op.MOD, _, Int(divisor)) if divisor > 0:
            return 0, divisor - 1
        case Select(_, then, otherwise) if depth:
            lows, highs = zip(_span(then, depth - 1), _span(otherwise, depth - 1), strict=True)
            return min(lows), max(highs)
    return (x.dtype.lowest, x.dtype.highest) if x.dtype.is_integer else _ANY


def _extreme(node: Binary) -> Expr:
    """Without the operands that never decide it."""

    def nested(x: Expr) -> tuple[Expr, ...]:
        is_near = x.height > node.height - _DEEPEST
        return (x.a, x.b) if isinstance(x, Binary) and x.op is node.op and is_near else ()

    def beats(a: Expr, b: Expr) -> bool:
        return _span(a)[0] >= _span(b)[1] if node.op is Op.MAX else _span(a)[1] <= _span(b)[0]

    operands = [x for side in (node.a, node.b) for x in postorder([side], nested) if not nested(x)]
    kept: list[Expr] = []
    for operand in operands:
        if not any(other is operand or beats(other, operand) for other in kept):
            kept = [other for other in kept if not beats(operand, other)] + [operand]
    if len(kept) == len(operands):
        return node
    result, *others = kept
    for other in others:
        result = Binary(node.op, result, other)
    return result


def _comparison(node: Binary) -> Expr:
    holds = make.INTEGER_OPERATIONS[node.op]
    if node.a is node.b and node.op not in (Op.EQ, Op.NE):  # those two are how one asks about NaN
        return make.const(holds(0, 0), BOOL)
    (low, high), (other_low, other_high) = _span(node.a), _span(node.b)
    answers = {holds(low, other_high), holds(high, other_low)}  # type: ignore[arg-type]
    is_apart = high < other_low or other_high < low
    is_bounded = all(map(math.isfinite, (max(low, other_low), min(high, other_high))))
    is_known = len(answers) == 1 and (is_apart or (is_bounded and node.op not in (Op.EQ, Op.NE)))
    return make.const(answers.pop(), BOOL) if is_known else node


def _call(name: str, x: Expr) -> Expr:
    match x:
        case Call(inner, (y,)) if (name, inner) in _UNDOES:
            return y
        case Call(inner) if name in ROUNDINGS and inner in ROUNDINGS:
            return x
        case Call("negative" | "abs", (y,)) if name in _EVEN:
            return _call(name, y)
        case Binary(Op.MUL, a, b) if name == "sqrt" and a is b:
            return _call("abs", a)
    return x if name == "abs" and _span(x)[0] >= 0 else Call(name, (x,))
