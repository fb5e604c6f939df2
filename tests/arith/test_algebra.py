"""Real-number algebra: what it prints, and that it keeps values and never costs more."""

import functools
import operator
import os
import random
import subprocess
import sys
from fractions import Fraction

import pytest

import tensorlang as tl
from tensorlang.arith.algebra import simplify_algebra
from tensorlang.arith.contract import contract
from tensorlang.ir.expr import Binary, Call, Float, Int, Load, Op, Ramp
from tensorlang.ir.stmt import For, LoopKind, Store
from tensorlang.ir.traverse import walk

a, b, c, d, x, y = (tl.Placeholder((), name=name)[()] for name in "abcdxy")
p, q = (tl.Placeholder((), "uint8", name=name)[()] for name in "pq")
X = tl.Placeholder((100, 20), name="X")
i, k = tl.Var("i"), tl.ReduceAxis(20, name="k")

CASES = [
    (X[i, 0] + 1.0 * 0.0 + 100.0 + 24.5, "(124.500000f + X[i, 0])"),
    (x + y * 1.0 + 0.0 * a + 25.0 + 100.0 - 0.0, "(125.000000f + (x + y))"),
    (x + y / (1.0 + 2.0) + 0.0 * a + 25.0 + 100.0, "((y / 3.00000000f) + (125.000000f + x))"),
    (d + b + c + a, "(d + (b + (c + a)))"),
    (a - b + c, "(a - (b - c))"),
    (c - a / b, "(c - (a / b))"),
    (-(a - b), "(b - a)"),
    (x * 2 * y * 3, "(6.00000000f * (x * y))"),
    (x + x + x, "(3.00000000f * x)"),
    (1.0 / x, "(1.00000000f / x)"),
    (x / 2.0, "(x / 2.00000000f)"),
    (x / 3 * 3, "x"),
    (x / 3 / 5, "(x / 15.0000000f)"),
    (x * y / y, "x"),
    (a / b * (c / d), "((a / b) * (c / d))"),
    ((a + b) * c / (a + b), "c"),
    ((a * b + a * c) / a, "(b + c)"),
    ((a + b) - a, "b"),
    (a * b - b * a, "0.00000000f"),
    (2 * (a + b) - 2 * b, "(2.00000000f * a)"),
    ((a + b) * (a - b) + b * b, "(a * a)"),
    ((a + b) * (c + d), "((a + b) * (c + d))"),
    ((a + b) * (c + d) + 2 * (x + y) - 2 * y, "(((a + b) * (c + d)) + (2.00000000f * x))"),
    (tl.sqrt(a + b - b) - tl.sqrt(a), "0.00000000f"),
    (tl.where(a - a < b, x + 1 + 1, y), "where((0.00000000f < b), (2.00000000f + x), y)"),
    (tl.sum(X[i, k] * 2 * 2, k), "sum((4.00000000f * X[i, k]) for k < 20)"),
    (X[i + 0, i - i] + 0, "X[(i + 0), (i - i)]"),
    (x / (y - y), "(x / 0.00000000f)"),
    (x + float("inf") - float("inf"), "((x + inf) - inf)"),
    (x * 1e30 * 1e30, "((x * 1.00000002e+30f) * 1.00000002e+30f)"),
    (x * 1e-30 * 1e-30, "((x * 1.00000000e-30f) * 1.00000000e-30f)"),
    (x + 3e38 + 3e38, "((x + 3.00000001e+38f) + 3.00000001e+38f)"),
    (p * 16 * 16 + q, "q"),
    (p + 200 + 100, "(p + 44)"),
    (p - 3 + q - p, "(q - 3)"),
    (p * 2 // 2, "((2 * p) // 2)"),
    ((p + q).astype("int32") - q, "(int32((p + q)) - int32(q))"),
]


@pytest.mark.parametrize(("source", "expected"), CASES, ids=[expected for _, expected in CASES])
def test_prints(source, expected):
    assert str(simplify_algebra(source.node)) == expected


def test_statement():
    def loop(value):
        return For(i.node, Int(0), Int(9), LoopKind.SERIAL, Store(X.buffer, (i.node, Int(0)), value.node))

    assert simplify_algebra(loop(a + b - a)) is loop(b)


def test_keeps_the_lanes():
    vector = Load(X.buffer, (Int(0), Ramp(Int(0), Int(1), (0, 1))))
    assert simplify_algebra(Binary(Op.SUB, vector, vector)).lanes == 2


def operations(node, op=None):
    return sum(isinstance(n, Binary | Call) and op in (None, n.fields[0]) for n in walk(node))


def exact_value(node, inputs):
    functions = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
    functions |= {"max": max, "negative": operator.neg}
    values = dict(inputs)
    for part in walk(node, enter=lambda part: part not in inputs):
        if isinstance(part, Int | Float):
            values[part] = Fraction(part.value)
        else:
            value = functions[part.fields[0]](*(values[child] for child in part.children))
            values[part] = value if part.dtype.is_float else part.dtype.wrap(int(value))
    return values[node]


def random_expression(rng, dtype):
    inputs = [tl.Placeholder((), dtype, name=name)[()] for name in "abc"]
    functions = [operator.add, operator.sub, operator.mul] * 3 + [tl.maximum, lambda u, _: -u]
    functions += [operator.truediv] * 2 * (dtype == "float64")
    pool = list(inputs)
    for _ in range(rng.randint(2, 14)):
        pair = [rng.choice(pool[-3:]), rng.choice([*pool, *inputs, 0, 1, 2, 3, 100])]
        function = rng.choice(functions)
        pool.append(function(*pair[:: rng.choice([1, -1]) if function in functions[:9] else 1]))
    return pool[-1].node, [each.node for each in inputs]


@pytest.mark.parametrize("dtype", ["float64", "int8", "uint8", "int64"])
def test_random_expressions_keep_their_value_and_cost_no_more(dtype):
    rng = random.Random(dtype)
    compared = shortened = 0
    for _ in range(250):
        source, inputs = random_expression(rng, dtype)
        result = simplify_algebra(source)
        assert operations(result) <= operations(source), source
        assert operations(result, Op.DIV) <= operations(source, Op.DIV), source
        shortened += operations(result) < operations(source)
        for _ in range(4):
            numbers = [rng.randint(-999, 999) for _ in inputs]
            point = {
                each: Fraction(n, 101) if dtype == "float64" else each.dtype.wrap(n)
                for each, n in zip(inputs, numbers, strict=True)
            }
            try:
                expected = exact_value(source, point)
            except ZeroDivisionError:
                continue
            slack = 1e-9 * (1 + abs(expected)) if dtype == "float64" else 0  # coefficients are rounded
            assert abs(exact_value(result, point) - expected) <= slack, source
            compared += 1
    assert compared > 800 and shortened > 100


@pytest.mark.parametrize(
    ("levels", "step"),
    [
        (5000, lambda e, n: e + X[n, 0]),
        (400, lambda e, n: e * x + X[n, 0]),
        (300, lambda e, n: e * e + e),
        (300, lambda e, n: (e + X[n, 0]) * (e - y)),
        (300, lambda e, n: e * 1.0001 + tl.sqrt(e)),
        (300, lambda e, n: e / X[n, 0]),
    ],
    ids=["sum", "horner", "squares", "binomials", "scaled", "quotients"],
)
def test_deep_and_shared_expressions_do_not_grow(levels, step):
    source = functools.reduce(step, range(levels), a).node
    assert operations(simplify_algebra(source)) <= operations(source)


def test_a_long_sum_cancels():
    terms = [X[n, 0] for n in range(300)]
    assert simplify_algebra((sum(terms) + a - sum(reversed(terms))).node) is a.node


def test_a_factor_cancels_beside_a_large_one():
    large = functools.reduce(lambda e, n: e * x / x + X[n, 0], range(60), a)
    assert x.node not in walk(simplify_algebra(large.node))


def test_order_ignores_hashes_and_sympy_loads_late():
    script = (
        "import sys, tensorlang as tl; from tensorlang.arith.algebra import simplify_algebra\n"
        "assert 'sympy' not in sys.modules\n"
        "d, b, c, a = (tl.Placeholder((), name=name) for name in 'dbca')\n"
        "print(simplify_algebra(((d + b) * (c + a) - d * c - b * a).node))"
    )
    for seed in "12":
        printed = subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        assert printed.decode().strip() == "((d * a) + (b * c))"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (a * b + c, "muladd(a, b, c)"),
        (c + a * b, "muladd(a, b, c)"),
        (a * b - 2, "muladd(a, b, -2.00000000f)"),
        (c - a * b, "muladd(-a, b, c)"),
        ((a * x + b) * x + c, "muladd(muladd(a, x, b), x, c)"),
        ((a * b + c) / (a * b), "(((a * b) + c) / (a * b))"),
        (p * q + p, "((p * q) + p)"),
    ],
)
def test_contract(source, expected):
    assert str(contract(source.node)) == expected
