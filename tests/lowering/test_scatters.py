"""A scatter computes its indices and terms in vectors, and still adds them in order."""

import numpy as np
import pytest

import tensorlang as tl


@pytest.mark.parametrize("size", [48, "N"])
def test_it_gives_the_bits_of_add_at(size):
    X = tl.Placeholder((size,), name="X")
    k = tl.ReduceAxis(X.shape[0])
    place = tl.clip(tl.floor(X[k] * 3 + 4).astype("int32"), 0, 7)
    s = tl.Schedule(tl.Scatter((8,), place, X[k] / (2 + tl.abs(X[k])), k, name="bins"))
    assert "bins_early" in str(tl.lower(s, after="vectorize"))
    kernel = tl.build(s)
    for count in [48] if size == 48 else [0, 5, 16, 1001]:
        x, expected = np.random.default_rng(0).normal(size=count).astype("f4"), np.zeros(8, "f4")
        np.add.at(expected, np.clip(np.floor(x * 3 + 4).astype(int), 0, 7), x / (2 + np.abs(x)))
        np.testing.assert_array_equal(kernel(x), expected)


def test_checks_run_ahead_in_the_vectors():
    A, k = tl.Placeholder(("N",), "uint16", name="A"), tl.ReduceAxis(tl.Dim("N"))
    s = tl.Schedule(tl.Scatter((8, 40), (A[k] >> 6, A[k] % 40), 1, k, dtype="int32"))
    assert "_early" in str(tl.lower(s, after="vectorize"))
    kernel, a = tl.build(s), np.random.default_rng(0).integers(0, 512, 539).astype("u2")
    np.testing.assert_array_equal(kernel(a).ravel(), np.bincount((a >> 6) * 40 + a % 40, minlength=320))
    for place in (0, 300, 538):
        with pytest.raises(tl.BoundsError, match="9"):
            kernel(np.where(np.arange(539) == place, 9 << 6, a).astype("u2"))


@pytest.mark.parametrize("term", [lambda x: x, lambda x: tl.rint(99 * tl.exp(tl.sin(x)))])
def test_a_condition_on_data_lists_the_steps_that_pass(term):
    X, P = tl.Placeholder(("N",), name="X"), tl.Placeholder(("N",), "int32", name="P")
    k = tl.ReduceAxis(X.shape[0])
    bins = tl.Scatter((8,), P[k], term(X[k]), k, where=X[k] > 0, name="bins")
    s = tl.Schedule(bins)
    assert "bins_passes_listed" in str(tl.lower(s, after="vectorize"))
    kernel, random = tl.build(s, [X, P]), np.random.default_rng(0)
    for count, least in [(0, 0), (5, -9), (1001, -9), (1001, 1), (5000, 1), (700, -9999)]:
        x = random.integers(least, 9, count).astype("f4")
        p = np.where(x > 0, random.integers(0, 8, count), 1 << 30).astype("i4")
        np.testing.assert_array_equal(kernel(x, p), tl.evaluate(bins, {X: x, P: p}))
    x[600], p[600] = 1, 77
    with pytest.raises(tl.BoundsError, match="77"):
        kernel(x, p)
