"""An online softmax becomes a maximum and plain sums, with the same special values."""

import pickle

import numpy as np
import pytest

import tensorlang as tl

S, V = tl.Placeholder((6, "N"), name="S"), tl.Placeholder(("N", 20), name="V")
N = S.shape[1]


def merge(a, b):
    top = tl.maximum(a[0], b[0])
    old, new = tl.exp(a[0] - top), tl.exp(b[0] - top)
    return top, a[1] * old + b[1] * new, a[2] * old + b[2] * new


def step(state, element):
    (weight, value, best), (score, v) = state, element
    top = tl.maximum(score, best)
    p, rescale = tl.exp2(score - top), tl.exp2(best - top)
    return p + rescale * weight, value * rescale + p * v, top


def members(spelling, start, total, steps):
    start, total = np.float32(start), np.float32(total)

    def element(i, j):
        t = tl.ReduceAxis(steps(i))
        if spelling is merge:
            values = S[i, t], np.float32(1), V[t, j]
            return tl.reduce(merge, values, t, (start, total, total), associative=True)
        return tl.reduce(step, (S[i, t] * 2, V[t, j]), t, (total, total, start))

    return tl.Compute((6, 20), element, name="out")


def data(n):
    rng = np.random.default_rng(n)
    scores = 3 * rng.standard_normal((6, n), "float32")
    for row, (column, value) in enumerate([(0, -np.inf), (1, -np.inf), (1, np.inf), (2, np.nan)]):
        scores[row, column : column + 1] = value
    return {S: scores, V: rng.standard_normal((n, 20), "float32")}


@pytest.mark.parametrize(
    ("spelling", "start", "total", "steps"),
    [
        (merge, -1e30, 0, lambda i: N),
        (merge, -np.inf, 0, lambda i: tl.minimum(2 * i, N)),
        (step, -np.inf, 3, lambda i: N),
        (step, 1, 3, lambda i: tl.minimum(5 - i, N)),
    ],
)
def test_it_keeps_the_result(spelling, start, total, steps):
    outputs = members(spelling, start, total, steps)
    s = tl.autoschedule(outputs)
    assert "factor_maximum" in repr(s)
    kernel = pickle.loads(pickle.dumps(tl.build(s, [S, V])))
    for given in map(data, (0, 1, 37)):
        for found, expected in zip(kernel(*given.values()), tl.evaluate(outputs, given), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "other",
    [
        lambda m, total, x, top: total * tl.exp(m - top) + tl.exp(x - m),
        lambda m, total, x, top: total * tl.exp(m - top) + total * tl.exp(x - top),
        lambda m, total, x, top: total + tl.exp(x - top),
        lambda m, total, x, top: total * tl.exp2(m - top) + tl.exp(x - top),
    ],
)
def test_another_reducer_is_refused(other):
    def reducer(state, x):
        return (top := tl.maximum(state[0], x)), other(*state, x, top)

    t = tl.ReduceAxis(N)
    out = tl.Compute((6,), lambda i: tl.reduce(reducer, S[i, t], t, (np.float32(0), np.float32(1)))[1])
    with pytest.raises(tl.ScheduleError, match="cannot factor the maximum"):
        tl.Schedule(out).factor_maximum(out)
