"""`to_sympy` and `from_sympy`, with `lambdify` as the oracle."""

import random

import numpy as np
import pytest
import sympy as sp
from sympy.codegen import cfunctions, numpy_nodes

import tensorlang as tl
from benchmarks.references import symbolic
from tensorlang.ir.expr import Call
from tensorlang.ir.traverse import walk

x, y = sp.symbols("x y", real=True)
i, k, n = sp.symbols("i k N", integer=True)
N = tl.Dim("N")
X, Y = (tl.Placeholder((N,), "float64", name=name) for name in "XY")
F = tl.Placeholder((N,), name="F")
xs, ys = np.array([-2.5, -0.7, 0.0, 0.3, 1.0, 2.2]), np.array([0.4, 1.5, -2.0, 0.3, 3.0, -0.6])


def values_of(formula, given=lambda at: {x: X[at], y: Y[at]}):
    tensor = tl.Compute((N,), lambda at: tl.from_sympy(formula, given(at)))
    return tl.evaluate(tensor, {X: xs, Y: ys})


UNARY = """sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sec csc cot sech csch coth asec
    acsc acot asech acsch acoth exp log sqrt cbrt Abs sign floor ceiling frac erf erfc sinc Heaviside"""
FORMULAS = [
    *(getattr(sp, name)(x) for name in UNARY.split()),
    *(getattr(cfunctions, name)(x) for name in ["expm1", "log1p", "exp2", "log2", "log10", "Sqrt"]),
    *(f(x, y) for f in (sp.atan2, sp.Min, sp.Max, sp.Mod, cfunctions.hypot, numpy_nodes.logaddexp, sp.Pow)),
    *(sp.loggamma(x**2 + 1), sp.log(x, 3), sp.Heaviside(x, 1), sp.Max(x, y, 0.5), 2**x, sp.pi * x / 3 - sp.E),
    *(
        x**7 - y**-3,
        abs(x) ** sp.Rational(-5, 2),
        -x / (3 * y),
        (x - y) ** 2 / 7,
        sp.re(sp.exp(sp.I * x) / y),
    ),
    sp.Piecewise((0, x < 0), (x**2, (x < 1) & ~(y > 2)), (1, sp.Eq(x, 1) | (y < 0))),
    sp.Piecewise((x, sp.Xor(x > 0, y > 1)), (y, sp.ITE(x < 0, y < 1, y > 0)), (2, True)),
    sp.exp(sp.I * x) * sp.conjugate(x + sp.I * y),
    sp.Sum(x**k / (k + 1), (k, 1, 4)),
]


@pytest.mark.parametrize("formula", FORMULAS, ids=str)
def test_it_agrees_with_lambdify(formula):
    with np.errstate(all="ignore"):
        expected = sp.lambdify((x, y), formula)(xs, ys)
    np.testing.assert_allclose(values_of(formula), expected, rtol=1e-13)


@pytest.mark.parametrize("name", ["black_scholes", "double_pendulum", "cubic_spline"])
def test_derived_formulas_as_kernels(name):
    symbols, entries = symbolic.formula(name)
    inputs = [tl.Placeholder((N,), "float64") for _ in symbols]
    outputs = tl.Compute(
        (N,), lambda at: tl.from_sympy(entries, {s: T[at] for s, T in zip(symbols, inputs, strict=True)})
    )
    arrays = np.random.default_rng(0).uniform(0.5, 2, (len(symbols), 33))
    found = np.reshape(tl.build(list(outputs), inputs)(*arrays), (len(entries), -1))
    np.testing.assert_allclose(found, symbolic.expected(*arrays, name=name), rtol=1e-9, atol=1e-12)


def test_a_matrix_is_a_tuple_of_one_type_with_its_parts_shared():
    at = tl.Var("at")
    jacobian = sp.Matrix([sp.exp(x * y) * x, x + 3]).jacobian([x, y])
    entries = tl.from_sympy(jacobian, {x: F[at], "y": F[at + 1]})
    assert [entry.dtype for entry in entries] == [np.float32] * 4
    assert [str(entry) for entry in entries[2:]] == ["1.00000000f", "0.00000000f"]
    assert sum(isinstance(node, Call) for node in walk(*(entry.node for entry in entries))) == 1
    assert tl.from_sympy(x * sp.Piecewise((0.5, x > 0), (2, True)) / 3, {x: F[at]}).dtype == np.float32


def test_a_finite_difference_stencil():
    u, h = sp.Function("u"), sp.Symbol("h")
    stencil = u(i).diff(i, 2).as_finite_difference([i + step for step in range(-2, 3)]) / h**2
    curve = tl.Compute((N - 4,), lambda at: tl.from_sympy(stencil, {u: X, i: at + 2, h: 0.5}))
    np.testing.assert_allclose(tl.build(curve)((np.arange(9) / 2) ** 3), 6 * np.arange(2, 7) / 2)


def test_subscripts_guards_and_sums():
    A = sp.IndexedBase("A")
    cases = {
        A[sp.floor(i / 2)] + A[sp.ceiling(i / 3)]: lambda at: xs[at // 2] + xs[-(-at // 3)],
        A[sp.Mod(i * (i + 1) / 2, n)]: lambda at: xs[at * (at + 1) // 2 % 6],
        sp.Piecewise((A[i - 1] * A[i], i > 0), (0, True)): lambda at: xs[at - 1] * xs[at] * (at > 0),
        sp.Sum((A[k] + 1) ** 2 * sp.sin(A[k] + 1), (k, i, n - 1)): lambda at: sum(
            (xs[at:] + 1) ** 2 * np.sin(xs[at:] + 1)
        ),
        sp.Product(sp.Sum(A[k] - i, (k, 0, y)), (y, 0, 1)): lambda at: (
            (xs[0] - at) * (xs[0] + xs[1] - 2 * at)
        ),
        sp.KroneckerDelta(i, 2) + (-2) ** -i: lambda at: (at == 2) + (-2.0) ** -at,
    }
    for formula, expected in cases.items():
        found = values_of(formula, lambda at: {A: X, i: at})
        np.testing.assert_allclose(found, list(map(expected, range(6))), err_msg=str(formula))


def test_any_part_may_be_given_a_value():
    np.testing.assert_array_equal(values_of(sp.gamma(x) + 1, lambda at: {sp.gamma(x): Y[at]}), ys + 1)


def test_to_sympy():
    at, A, scale = tl.Var("i"), sp.IndexedBase("X"), tl.Placeholder((), name="scale")
    assert tl.to_sympy(2 * X[at + 1] / N - scale) == 2 * A[i + 1] / n - sp.Symbol("scale")
    assert tl.to_sympy(F[at] * 0.1) == 0.1 * sp.IndexedBase("F")[i]
    assert tl.to_sympy(tl.where(X[at] > 0, at // 2, at % 3)) == sp.Piecewise(
        (sp.floor(i / 2), A[i] > 0), (i % 3, True)
    )
    step = tl.ReduceAxis(N, name="k")
    assert tl.to_sympy([tl.sum(X[step], step), N]) == sp.Matrix([sp.Sum(A[k], (k, 0, n - 1)), n])


def random_element(rng, at, depth):
    def index(depth):
        if not depth:
            return rng.choice([at, N, at + 1, 3 - at])
        a, number = index(depth - 1), rng.choice([2, 3, -4, 5])
        return rng.choice([a // number, a % number, a * number + index(depth - 1), tl.minimum(a, number)])

    if not depth:
        return rng.choice([X, Y])[index(rng.randrange(3)) % N] + rng.choice([0, 0.25, index(2)])
    a, b = (random_element(rng, at, depth - 1) for _ in range(2))
    unary = rng.choice(
        [tl.sin, tl.sigmoid, tl.gelu, tl.cbrt, abs, tl.trunc, tl.square, tl.arctan, tl.hardswish]
    )
    return rng.choice(
        [a + b, a - b, a * b, a / (b * b + 1), unary(a), tl.maximum(a, b), tl.where(at % 2 > 0, a, b)]
    )


@pytest.mark.parametrize("seed", range(25))
def test_there_and_back(seed):
    def both(at):
        element = random_element(random.Random(seed), at, 2)
        bases = {sp.IndexedBase(each.name): each for each in (X, Y)}
        return element, tl.from_sympy(tl.to_sympy(element), {**bases, sp.Symbol("at", integer=True): at})

    np.testing.assert_allclose(*tl.evaluate(list(tl.Compute((N,), both)), {X: xs, Y: ys}), atol=1e-12)
