"""What `tl.simplify` folds beyond polynomials."""

import pickle
import random

import numpy as np
import pytest

import tensorlang as tl

A, Q, N = tl.Placeholder((2,), name="A"), tl.Placeholder((2,), "int8", name="Q"), tl.Dim("N")
NAMES = {"x": A[0], "y": A[1], "q": Q[0], "N": N, "i": tl.Var("i"), "j": tl.Var("j", 4), "n": tl.Var("n", N)}
NAMES["below_j"] = tl.Var("below_j", extent=NAMES["j"])
FOLDS = """
    exp(0 * x) = x * 0 + 1
    cos(x - x) * y + log(y / y) = y
    maximum(maximum(x, 0), 0) = maximum(x, 0)
    maximum(1, maximum(x, 2)) = maximum(x, 2)
    minimum(minimum(x, y), x) = minimum(x, y)
    clip(clip(x, 0, 1), -1, 2) = clip(x, 0, 1)
    minimum(maximum(q, 5), 3) = q * 0 + 3
    maximum(exp(x), 0) = exp(x)
    abs(abs(-x)) = abs(x)
    abs(x * x + 1) = x * x + 1
    log(exp(x + y)) - x = y
    sqrt(x * x) = abs(x)
    floor(ceil(x)) = ceil(x)
    where(x < x, x, y) = y
    where(tanh(x) <= 1, x, y) = x
    where(x > 0, where(x > 0, x, y), 1) = where(x > 0, x, 1)
    where((x > 0) | ~(x > 0), x, y) = x
    (4 * i + j) // 4 = i
    (4 * i + j) % 4 = j
    (8 * i + 2 * j + 1) % 8 // 2 = j
    j // 4 + below_j // 3 = 0 * i
    (i * N + n) // N = i
    (i * N + n) % N = n
    i // 4 * 4 + i % 4 = i
    minimum(n, N - 1) = n
    where(j < 4, x, y) = x
"""


@pytest.mark.parametrize("fold", FOLDS.strip().splitlines(), ids=str.strip)
def test_folds(fold):
    written, folded = (tl.simplify(eval(side.strip(), vars(tl) | NAMES)) for side in fold.split(" = "))
    assert str(written) == str(folded)


@pytest.mark.parametrize(
    "kept", ["i // 4", "j // 2", "n % 4", "abs(q)", "x != x", "isinf(exp(x))", "arcsin(sin(x))"]
)
def test_what_stays(kept):
    expr = eval(kept, vars(tl) | NAMES)
    assert tl.simplify(expr).node.height >= expr.node.height - 1 > -1
    assert tl.simplify(expr).node.children


def test_an_extent_pickles():
    var = pickle.loads(pickle.dumps(tl.Var("j", N + 1)))
    assert (var.extent, str(tl.simplify(var % (N + 1)))) == (N + 1, "j")


@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_random_folds_keep_the_value(dtype):
    X, rng = tl.Placeholder((40, 2), dtype), random.Random(0)
    unary = [
        abs,
        tl.negative,
        tl.square,
        *([tl.floor, tl.tanh, tl.cos] if dtype == "float64" else [lambda a: a % 3]),
    ]

    def value(at, depth):
        if not depth:
            return rng.choice([X[at, 0], X[at, 1], X[at, 0] * 0 + rng.randrange(-2, 3)])
        a, b = value(at, depth - 1), value(at, rng.randrange(depth))
        tests = [a < b, a <= b, a == b, a != b, a >= b]
        return rng.choice(
            [tl.minimum(a, b), tl.maximum(a, b), rng.choice(unary)(a), tl.where(rng.choice(tests), a, b - 1)]
        )

    data = np.random.default_rng(0).choice([-128, -2, -1, 0, 0.5, 1, 2, 127], (40, 2)).astype(dtype)
    for _ in range(150):
        pair = tl.Compute((40,), lambda at: (element := value(at, 3), tl.simplify(element)))
        np.testing.assert_allclose(*tl.evaluate(list(pair), {X: data}), atol=1e-9)
