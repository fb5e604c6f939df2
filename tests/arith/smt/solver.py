"""Expressions in z3's integers, which have no bounds. Only "unsat" is a proof."""

import z3

from tensorlang.ir.expr import Binary, Call, Cast, Checked, Int, Op, Select, Var
from tensorlang.ir.make import INTEGER_OPERATIONS
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import BOOL, INDEX

PROVED, UNDECIDED = "proved", "undecided"

# In z3's own steps, so that a verdict does not depend on the machine. Many short searches beat a long one.
_ATTEMPTS = [(solver, steps) for steps in (100_000, 300_000, 1_000_000, 10_000_000) for solver in (6, 2)]


def div(a, b):
    """Python's `//`, and 0 for a divisor of 0. z3's own rounds so that the remainder is not negative."""
    return z3.simplify(z3.If(b > 0, a / b, z3.If(b < 0, -a / -b, 0)))


def mod(a, b):
    return z3.simplify(z3.If(b > 0, a % b, z3.If(b < 0, -(-a % -b), 0)))


def least(a, b):
    return z3.If(a < b, a, b)


def most(a, b):
    return z3.If(a < b, b, a)


def _bitwise(operation):
    def apply(a, b):
        if z3.is_bool(a):
            return operation(a, b)
        return z3.BV2Int(operation(z3.Int2BV(a, 17), z3.Int2BV(b, 17)), is_signed=True)  # data has 16 at most

    return apply


_OPERATIONS = INTEGER_OPERATIONS | {
    Op.FLOORDIV: div,
    Op.MOD: mod,
    Op.MIN: least,
    Op.MAX: most,
    Op.SHL: lambda a, b: a * 2 ** b.as_long(),
    Op.SHR: lambda a, b: a / 2 ** b.as_long(),
    **{op: _bitwise(INTEGER_OPERATIONS[op]) for op in (Op.AND, Op.OR, Op.XOR)},
}
_FUNCTIONS = {"negative": lambda a: -a, "abs": z3.Abs, "invert": z3.Not}


def term(expr):
    """Integer data wraps, and an index does not."""
    terms = {}
    for node in walk(expr):
        operands = [terms.get(child) for child in node.children]
        match node:
            case Int(value):
                terms[node] = z3.BoolVal(bool(value)) if node.dtype == BOOL else z3.IntVal(value)
            case Var(name):
                terms[node] = z3.Int(name)
            case Binary(op):
                terms[node] = _wrapped(_OPERATIONS[op](*operands), node.dtype)
            case Call(name):
                terms[node] = _wrapped(_FUNCTIONS[name](*operands), node.dtype)
            case Cast(dtype):
                terms[node] = _wrapped(operands[0], dtype)
            case Select():
                terms[node] = z3.If(*operands)
            case Checked():
                terms[node] = operands[0]
    return terms[expr]


def _wrapped(value, dtype):
    return value if dtype in (INDEX, BOOL) else (value - dtype.lowest) % 2**dtype.bits + dtype.lowest


def verdict(claim, *given):
    """PROVED, UNDECIDED, or the values at which the claim is false."""
    for seed, (arithmetic, steps) in enumerate(_ATTEMPTS):
        solver = z3.SimpleSolver()
        solver.set("rlimit", steps, "random_seed", seed, "arith.solver", arithmetic, "timeout", 10_000)
        if (answer := solver.check(*given, z3.Not(claim))) != z3.unknown:
            return PROVED if answer == z3.unsat else f"false at {solver.model()}"
    return UNDECIDED
