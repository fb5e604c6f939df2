"""`tl.simplify` and the printer, to the letter."""

import numpy as np
import pytest

import tensorlang as tl

X, y = (tl.Placeholder((100, 20), name=name) for name in "Xy")


def with_idle_terms(first_terms):
    def element(i, j):
        return first_terms(i, j) + 0.0 * X[i, j] + 25.0 + 100.0 - 0.0 + 9.0 * 10000.0 * 0.0

    return tl.lower(tl.Schedule(tl.Compute((100, 20), element, name="B")), name="func")


def test_constants_fold_and_lead():
    C, i = tl.Compute((100, 20), lambda i, j: X[i, j] + y[i, j], name="C"), tl.Var("i")
    assert str(tl.simplify(C[i, 0] + 1.0 * 0.0 + 100.0 + 24.5)) == "(124.500000f + C[i, 0])"


def test_a_body():
    function = with_idle_terms(lambda i, j: X[i + 0, j + 0] + y[i, j * 0] * 1.0)
    assert str(function).startswith("function func (X, y, B)\n{")
    assert str(tl.simplify(function.body)).splitlines() == [
        "{",
        "  serial for (i, 0, 100)",
        "  {",
        "    serial for (j, 0, 20)",
        "    {",
        "      B[i, j] = (125.000000f + (X[i, j] + y[i, 0]))",
        "    }",
        "  }",
        "}",
    ]


def test_a_read_out_of_range_prints_and_does_not_build():
    function = with_idle_terms(lambda i, j: X[100 * 10 * 1 * i + 0, j * 0] + y[i, j * 0] / (1.0 + 2.0))
    store = "      B[i, j] = ((y[i, 0] / 3.00000000f) + (125.000000f + X[(1000 * i), 0]))"
    assert store in str(tl.simplify(function.body)).splitlines()
    with pytest.raises(tl.BoundsError, match=r"B reads X out of range: index 1000 .* whose size is 100"):
        tl.build(function)


def test_a_reciprocal_stays_a_division():
    function = tl.simplify(tl.lower(tl.Schedule(tl.Compute((100, 20), lambda i, j: 1.0 / X[i, j], name="B"))))
    assert "B[i, j] = (1.00000000f / X[i, j])" in str(function)
    x = np.arange(1, 2001, dtype=np.float32).reshape(100, 20)
    np.testing.assert_array_equal(tl.build(function)(x), 1 / x, strict=True)


def test_lowering_alone_keeps_every_bit():
    function = with_idle_terms(lambda i, j: X[i, j] * 1.0 + y[i, j])
    x = np.full((100, 20), np.inf, np.float32)
    assert np.isnan(tl.build(function)(x, x)).all()
    assert np.isinf(tl.build(tl.simplify(function))(x, x)).all()
