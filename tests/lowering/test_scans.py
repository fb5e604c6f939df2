"""A recurrence along its innermost loop gives the same values, whether it is carried or scanned."""

import operator

import numpy as np
import pytest

import tensorlang as tl

OPERATIONS = {
    np.add: operator.add,
    np.multiply: operator.mul,
    np.minimum: tl.minimum,
    np.maximum: tl.maximum,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
}


def loops(output):
    return str(tl.lower(tl.Schedule(output), after="memory"))


@pytest.mark.parametrize(
    ("ufunc", "dtype"), list(zip(OPERATIONS, ["i4", "u1", "i2", "u4", "i1", "u2", "i4"], strict=True))
)
@pytest.mark.parametrize("step", [1, -1])
def test_an_integer_scan_takes_a_vector_at_a_time(ufunc, dtype, step):
    X, limits = tl.Placeholder("n", dtype), np.iinfo(dtype)
    first = np.dtype(dtype).type(101)
    S = tl.Recurrence(X.shape, lambda S, i: OPERATIONS[ufunc](X[i], S[i - step]), initial=first, name="S")
    assert "S_terms" in loops(S)
    kernel = tl.build(tl.Schedule(S))
    for n in (0, 1, 16, 17, 18, 100):
        x = np.random.default_rng(n).integers(limits.min, limits.max, n, dtype) | 65
        expected = ufunc.accumulate(np.append(first, x[::step]), dtype=dtype)[1:][::step]
        np.testing.assert_array_equal(kernel(x), expected)


def test_a_summed_area_table_reads_the_row_above_at_any_width():
    X = tl.Placeholder(("h", "w"), "int32")
    S = tl.Recurrence(
        X.shape, lambda S, y, x: X[y, x] + S[y - 1, x] + S[y, x - 1] - S[y - 1, x - 1], name="S"
    )
    assert "S_terms" in loops(S)
    kernel = tl.build(tl.Schedule(S))
    for w in (1, 3, 16, 17, 18, 50):
        x = np.random.default_rng(w).integers(-99, 99, (5, w), np.int32)
        np.testing.assert_array_equal(kernel(x), x.cumsum(0).cumsum(1))


@pytest.mark.parametrize(
    ("dtype", "element"),
    [
        ("int32", lambda S, X, i: X[i] - S[i - 1]),
        ("int32", lambda S, X, i: S[i - 1] + S[i - 3] + X[i]),
        ("int32", lambda S, X, i: S[i - 1] + S[i - 1] * X[i]),
        ("float32", lambda S, X, i: S[i - 1] + X[i] / 7),
        ("float32", lambda S, X, i: tl.minimum(S[i - 1] + 1, X[i])),
    ],
)
def test_any_other_is_carried_in_order(dtype, element):
    X = tl.Placeholder(70, dtype)
    S = tl.Recurrence(70, lambda S, i: element(S, X, i), name="S", dtype=dtype)
    assert "S_carry" in loops(S) and "S_terms" not in loops(S)
    x = np.random.default_rng(0).integers(-99, 99, 70).astype(dtype)
    np.testing.assert_array_equal(tl.build(tl.Schedule(S))(x), tl.evaluate(S, {X: x}))


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_the_carried_value_joins_a_chain_of_minima_last(dtype):
    A, B = (tl.Placeholder((99,), dtype, name=name) for name in "AB")
    S = tl.Recurrence((99,), lambda S, i: tl.minimum(tl.minimum(A[i], S[i - 1] + 1), B[i]), dtype=dtype)
    assert "min(A[i], B[i]))" in str(tl.lower(tl.Schedule(S), after="vectorize"))
    a, b = np.random.default_rng(0).integers(0, 20, (2, 99)).astype(dtype)
    b[90] = np.nan if dtype == "float32" else 0
    np.testing.assert_array_equal(tl.build(tl.Schedule(S), [A, B])(a, b), tl.evaluate(S, {A: a, B: b}))
