"""`fast_math` divides by a square root through `rsqrt`, which keeps NumPy's special values."""

import numpy as np
import pytest

import tensorlang as tl
from tests.samples import runnable

FORMULAS = {
    "quotient": lambda m, x: m / np.sqrt(x),
    "three roots": lambda m, x: m / (x * np.sqrt(x)),
    "cube": lambda m, x: m / np.sqrt(x) ** 3,
    "power": lambda m, x: m * x**-1.5,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_no_division_is_left(formula, dtype):
    M, X = tl.Placeholder(("N",), dtype), tl.Placeholder(("N",), dtype)
    Y = tl.Compute(X.shape, lambda i: formula(M[i], X[i]))
    text = str(tl.lower(tl.Schedule(Y), fast_math=True))
    assert "rsqrt(" in text
    assert " / " not in text
    x = np.concatenate([[0, np.inf, -1, np.nan], np.geomspace(1e-20, 1e20, 99)]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = formula(3, x.astype(np.longdouble))
    found = tl.build(Y, fast_math=True)(np.full_like(x, 3), x)
    np.testing.assert_allclose(found, expected.astype(dtype), rtol=4 * np.finfo(dtype).eps)


def test_a_root_beside_another_divisor_stays():
    M, X = tl.Placeholder((8,)), tl.Placeholder((8,))
    Y = tl.Compute(X.shape, lambda i: 1 / (M[i] * tl.sqrt(X[i])))
    assert "rsqrt" not in str(tl.lower(tl.Schedule(Y), fast_math=True))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_of_four_have_exact_roots(dtype):
    exponents = np.arange(-74, 64)
    np.testing.assert_array_equal(tl.ops.rsqrt((4.0**exponents).astype(dtype)), 2.0**-exponents)


@pytest.mark.parametrize("target", ["host", "avx2"])
def test_a_negative_subnormal_has_no_root(target):
    X = tl.Placeholder((4,))
    kernel = tl.build(tl.Compute(X.shape, lambda i: tl.rsqrt(X[i])), target=runnable(target))
    found = kernel(np.float32([-(2.0**-140), 2.0**-140, -0.0, 4]))
    np.testing.assert_array_equal(found, [np.nan, 2.0**70, -np.inf, 0.5])
