"""All that `arith` says about one expression, as claims for the solver."""

import ast
import math

import z3

from tensorlang.arith.facts import Facts
from tensorlang.arith.interval import Interval, Intervals
from tensorlang.arith.monotonic import never_falls
from tensorlang.arith.simplify import Simplifier
from tensorlang.ir.expr import TRUE, Binary, Call, Cast, Checked, Failure, Int, Op, Select, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.types import BOOL, INDEX, INT8, INT16, INT64, MAX_SIZE, UINT8
from tests.arith.smt.solver import term

# Sizes, free indices, loop variables from the outside in, and data.
NAMES = {name: Var.size(name) for name in "MN"} | {name: Var.fresh(name) for name in "xyijk"}
NAMES |= {"u": Var.fresh("u", UINT8), "s": Var.fresh("s", INT8)}
LOOPS = {"i": ("0", "N"), "j": ("0", "4"), "k": ("-5", "8")}  # the start and the extent

_TYPES = {"index": INDEX, "int8": INT8, "uint8": UINT8, "int16": INT16, "int64": INT64}
_NODES = "Add Sub Mult FloorDiv Mod BitAnd BitOr BitXor LShift RShift Lt LtE Gt GtE Eq NotEq"
_SIGNS = "+ - * // % & | ^ << >> < <= > >= == !="
_OPS = dict(zip(_NODES.split(), map(Op, _SIGNS.split()), strict=True))


def parse(text):
    """As it is written, with nothing folded. A number on the right takes the type of the left side."""
    return _node(ast.parse(text, mode="eval").body)


def _node(tree, dtype=INDEX):
    match tree:
        case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
            return Int(dtype.wrap(ast.literal_eval(tree)), dtype)
        case ast.Name(name):
            return NAMES[name]
        case ast.UnaryOp(sign, a):
            return Call("negative" if isinstance(sign, ast.USub) else "invert", (_node(a),))
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
            return Binary(_OPS[type(op).__name__], left := _node(a), _node(b, left.dtype))
        case ast.Call(ast.Name("min" | "max" as name), [a, b]):
            return Binary(Op(name), left := _node(a), _node(b, left.dtype))
        case ast.Call(ast.Name("where"), [condition, a, b]):
            return Select(_node(condition), left := _node(a), _node(b, left.dtype))
        case ast.Call(ast.Name("checked"), [a, ok]):
            return Checked(_node(a), _node(ok), Failure("BoundsError", ("",), ()))
        case ast.Call(ast.Name("abs"), [a]):
            return Call("abs", (_node(a),))
        case ast.Call(ast.Name(name), [a]):
            return Cast(_TYPES[name], _node(a))
    raise ValueError(ast.unparse(tree))


def _inside(loops):
    """What the simplifier knows in those loops, and the same for the solver, which is told apart."""
    known, given = Simplifier(Facts()), [z3.Int(size) >= 0 for size in "MN"]
    for data in (NAMES["u"], NAMES["s"]):
        given += [term(data) >= data.dtype.lowest, term(data) <= data.dtype.highest]
    for name in loops:
        var, (start, extent) = NAMES[name], map(parse, LOOPS[name])
        known = known.inside(var, start, extent)
        given += [term(start) <= term(var), term(var) < term(start) + term(extent)]
    return known, given


def claims_about(text):
    """Each is a sentence, a formula and what it may assume. The text may end in `if condition`."""
    subject, _, condition = text.partition(" if ")
    expr, assumed = parse(subject), parse(condition) if condition else TRUE
    known, given = _inside("ijk")
    known, given, value = known.assuming(assumed), [*given, term(assumed)], term(expr)
    if "int64" in text:  # that it does not wrap rests on the limit of sizes
        given.append(z3.Int("N") <= MAX_SIZE)
    if (simple := known(expr)) is not expr:
        yield f"it simplifies to {simple}", term(simple) == value, given
    if expr.dtype == BOOL:
        if known.proves(expr):
            yield "it holds", value, given
        return
    for form in dict.fromkeys([Linear.of(expr), known.form(expr)]):
        if (low := known.facts.least(form)) > -math.inf:
            yield f"it is at least {low}", value >= int(low), given
        if (high := known.facts.greatest(form)) < math.inf:
            yield f"it is at most {high}", value <= int(high), given
    if NAMES["x"] in expr.variables and never_falls(Linear.of(expr), frozenset([NAMES["x"]])):
        x = z3.Int("x")
        yield "it never falls as x rises", value <= z3.substitute(value, (x, x + 1)), []
    if not condition:
        yield from _claims_of_intervals(expr, given)


def _claims_of_intervals(expr, given):
    ranging = Intervals(_inside("")[0], {NAMES["k"]: Interval(Linear(None, -5), Linear(None, 2))})
    ranging = ranging.with_axis(NAMES["i"], NAMES["N"]).with_axis(NAMES["j"], Int(4))
    for end, side, sign in zip(ranging(expr), ("starts", "ends"), (1, -1), strict=True):
        if end is not None and end.expr() is not expr:
            is_fixed = not end.mentions(NAMES[name] for name in "ijkus")
            yield (
                f"its interval {side} at {end}",
                z3.And(sign * term(end.expr()) <= sign * term(expr), is_fixed),
                given,
            )
