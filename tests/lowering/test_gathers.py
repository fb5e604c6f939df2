"""Reads at computed places: whole vectors where they can be, and the right elements always."""

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.stmt import For


def vectorized(output, lanes=8):
    s = tl.Schedule(output)
    s[output].vectorize(s[output].axes[-1], lanes)
    return s


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_offset_that_is_the_same_in_every_lane_reads_whole_vectors(dtype):
    X, D = tl.Placeholder(50, name="X"), tl.Placeholder(2, dtype)
    s = vectorized(tl.Compute((2, 37), lambda b, t: X[t + D[b]]))
    assert "X[ramp(" in str(tl.lower(s, after="memory"))
    kernel, x = tl.build(s, [X, D]), np.arange(50, dtype=np.float32)
    np.testing.assert_array_equal(kernel(x, np.array([0, 13], dtype)), [x[:37], x[13:]])
    for bad in (-1, 14, np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 7):
        with pytest.raises(tl.BoundsError):
            kernel(x, np.array([0, bad], dtype))


def test_such_an_offset_may_run_out_under_a_where():
    X, D = tl.Placeholder(50), tl.Placeholder(3, "int32")
    Y = tl.Compute((3, 50), lambda b, t: tl.where((t + D[b] < 50) & (t + D[b] >= 0), X[t + D[b]], -1))
    x, d = np.arange(50, dtype=np.float32), np.int32([-11, 0, 29])
    np.testing.assert_array_equal(tl.build(vectorized(Y), [X, D])(x, d), tl.evaluate(Y, {X: x, D: d}))


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 1), ("uint8", 3), ("int16", 2), ("float32", 1)])
@pytest.mark.parametrize("scale", [0.3, 1.6, 7, -0.5])
def test_resampling_picks_from_near_by_or_else_gathers(dtype, channels, scale):
    X = tl.Placeholder(("w", channels), dtype)

    def element(c, x):
        return X[tl.clip((x.astype("float32") * scale + 20).astype("int32"), 0, X.shape[0] - 1), c]

    Y = tl.Compute((channels, 64), element)
    kernel = tl.build(vectorized(Y, 16))
    for w in (1, 5, 30, 120):
        x = np.random.default_rng(w).integers(0, 100, (w, channels)).astype(dtype)
        np.testing.assert_array_equal(kernel(x), tl.evaluate(Y, {X: x}))


def test_a_recurrence_along_rows_may_have_lanes_across_them():
    X = tl.Placeholder((19, 22))
    S = tl.Recurrence(X.shape, lambda S, y, x: 0.5 * S[y, x - 1] - 0.25 * S[y, x - 2] + X[y, x], name="S")
    s = tl.Schedule(S)
    s[S].vectorize(s[S].axes[0], 8).unroll(s[S].axes[1], 4)
    assert "stored" in str(tl.lower(s, after="memory"))
    x = np.random.default_rng(0).random((19, 22), np.float32)
    np.testing.assert_array_equal(tl.build(s)(x), tl.evaluate(S, {X: x}))


def test_a_triangular_sum_does_not_search_its_whole_domain_at_each_call():
    X = tl.Placeholder("n")
    Y = tl.Compute(1024, lambda lag: tl.sum(X[k := tl.ReduceAxis(X.shape[0] - lag)] * X[k + lag], k))
    assert not isinstance(tl.lower(Y).checks, For)
