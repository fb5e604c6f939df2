"""A recurrence keeps only the steps that are still to be read, and may take several at a time in bands."""

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.runtime.support import take_peak_scratch
from tests.samples import M, N, data, scratch

T = tl.Dim("T")
A = tl.Placeholder((M, N), "int32", name="A")
E = tl.extend(A, "constant")
U = tl.Recurrence(
    (T, M, N),
    lambda U, t, y, x: U[t - 1, y - 1, x] - U[t - 2, y, x + 1] + U[t - 1, y + 1, x],
    lambda t, y, x: E[y, x],
    name="U",
)
k, column = tl.ReduceAxis(T), tl.ReduceAxis(N)
squares = tl.Compute(U.shape, lambda t, y, x: U[t, y, x] * U[t, y, x])
last = tl.Compute((M, N), lambda y, x: U[T - 1, y, x], name="last")
trace = tl.Compute((T,), lambda t: U[t, 2, 3] - U[tl.maximum(t - 1, 0), 0, 0], name="trace")
READERS = {
    "the last step": [last],
    "a step in the middle": [tl.Compute((M, N), lambda y, x: U[T // 2, y, x])],
    "each step": [trace],
    "every 100th step": [tl.Compute((T // 100, N), lambda s, x: U[100 * s + 99, 1, x])],
    "a sum over the steps": [tl.Compute((M, N), lambda y, x: tl.sum(U[k, y, x], axis=k))],
    "three in different nests": [
        last,
        trace,
        tl.Compute((T, M), lambda t, y: tl.max(squares[t, y, column], column)),
    ],
}


@pytest.mark.parametrize("readers", READERS)
def test_memory_does_not_grow_with_the_steps(readers):
    outputs, a, peaks = READERS[readers], data(40, 50, dtype="int32"), []
    kernel = tl.build(outputs, sizes={"T": 10_000})
    for steps in (1, 230):
        np.testing.assert_equal(kernel(a, sizes={"T": steps}), tl.evaluate(outputs, {A: a}, {"T": steps}))
    for steps in (1000, 4000):
        take_peak_scratch()
        kernel(a, sizes={"T": steps})
        peaks.append(take_peak_scratch())
    assert max(peaks) < 10 * a.nbytes


def test_plain_loops_keep_what_is_read_and_replace_what_they_can():
    X = tl.Placeholder((T, 1000), name="X")

    def step(state, t, x):
        p, v = state
        return p[t - 1, x] + v[t - 1, x], v[t - 1, x] - p[t - 1, x] + X[t, x]

    p, v = tl.Recurrence(X.shape, step, (0.0, 0.0), name=["p", "v"])
    s = tl.Schedule(out := tl.Compute((1000,), lambda x: v[T - 1, x]))
    assert scratch(s) == {"p": "2, 1000", "v": "1, 1000"}
    np.testing.assert_array_equal(tl.build(s)(data(9, 1000)), tl.evaluate(out, {X: data(9, 1000)}))
    assert scratch(tl.Schedule(p)) == {"v": "1, 1000"}


def test_a_reader_that_goes_back_gets_every_step():
    backward = tl.Compute((T,), lambda t: U[T - 1 - t, 0, 0])
    for out, kept in ((trace, "3, M, N"), (backward, "T, M, N")):
        s = tl.Schedule(out)
        s[U].compute_at(out, s[out].axes[0]).store_root()
        assert scratch(s)["U"] == kept
        a = data(4, 5, dtype="int32")
        np.testing.assert_array_equal(tl.build(s)(a, sizes={"T": 11}), tl.evaluate(out, {A: a}, {"T": 11}))


def test_an_input_that_a_step_still_needs_is_not_replaced():
    k = tl.ReduceAxis(N)
    S = tl.Recurrence(
        A.shape, lambda S, t, x: tl.sum(S[t - 1, k] + A[0, k], axis=k, dtype="int32") + x, dtype="int32"
    )
    a = data(5, 6, dtype="int32")
    expected = tl.evaluate(S, {A: a})
    np.testing.assert_array_equal(tl.build(S)(a, out=a), expected)


@pytest.mark.parametrize(("size", "steps"), [(4, 3), (9, 2)])
def test_bands_give_the_same_result(size, steps):
    s = tl.Schedule(last)
    _, y, x = s[U].axes
    s[U].bands(y, size, steps).parallel(y).vectorize(x, 4)
    kernel = tl.build(s)
    for rows, count in ((1, 1), (8, 7), (29, 12)):
        a = data(rows, 6, dtype="int32")
        np.testing.assert_array_equal(kernel(a, sizes={"T": count}), tl.evaluate(last, {A: a}, {"T": count}))


def test_bands_that_could_change_the_result_are_refused():
    s = tl.Schedule(last)
    t, y, x = s[U].axes
    for stage, loop, size, message in [
        (U, y, 5, "4 steps need a size of 6"),
        (U, x, 8, "just inside t"),
        (last, s[last].axes[0], 8, "takes a recurrence"),
    ]:
        with pytest.raises(tl.ScheduleError, match=message):
            s[stage].bands(loop, size, 4)
    s[U].bands(y, 8, 4)
    s[E].compute_at(U, t)
    with pytest.raises(tl.ScheduleError, match="another stage is computed or stored in each step of t"):
        tl.lower(s)


def test_it_resumes_though_what_it_reads_has_stages_inside_it():
    X = tl.Placeholder((N,), "int32", name="X")
    P = tl.Compute((N,), lambda x: X[x] * 3)
    Q = tl.Compute((N,), lambda x: P[x] + 1)
    S = tl.Recurrence((T, N), lambda S, t, x: S[t - 1, x] + Q[x], name="S")
    outputs = [tl.Compute((N,), lambda x: S[T - 1, x]), each := tl.Compute((T,), lambda t: S[t, 0])]
    s = tl.Schedule(outputs)
    s[P].compute_at(Q, s[Q].axes[0])
    s[S].compute_at(each, s[each].axes[0]).store_root()
    assert scratch(s)["S"] == "1, N"
    x = data(7, dtype="int32")
    np.testing.assert_equal(tl.build(s)(x, sizes={"T": 9}), tl.evaluate(outputs, {X: x}, {"T": 9}))


D = tl.Dim("D")
lag = tl.ReduceAxis(D)
DELAYED = {
    "a delay": lambda S, t, x: S[t - D, x] - S[t - 1, x - 1] + A[0, x] * t,
    "a filter": lambda S, t, x: tl.sum(S[t - 1 - lag, x] * (lag - 1), lag) + A[0, x],
    "from the end": lambda S, t, x: S[t + 2 * D, x] - S[t + 3, x] + A[0, x] * t,
}


@pytest.mark.parametrize("step", DELAYED)
def test_a_distance_that_is_a_dim_keeps_that_many_steps(step):
    S, a = tl.Recurrence((T, N), DELAYED[step], name="S"), data(1, 50, dtype="int32")

    def nth(t):
        return T - 1 - t if step == "from the end" else t

    state = tl.Compute((D, N), lambda d, x: S[nth(tl.maximum(T - D + d, 0)), x])
    echo = tl.Compute((T,), lambda t: S[nth(t), 3] - S[nth(tl.maximum(t - D, 0)), 4])
    s = tl.Schedule(echo)
    s[S].compute_at(echo, s[echo].axes[0]).store_root()
    automatic = tl.build(echo, sizes={"T": 10_000}) if step == "a delay" else None
    for out, kernel in ((state, tl.build(tl.Schedule(state))), (echo, automatic or tl.build(s))):
        for sizes in ({"T": 1, "D": 1}, {"T": 5, "D": 9}, {"T": 40, "D": 1}, {"T": 40, "D": 7}):
            np.testing.assert_array_equal(kernel(a, sizes=sizes), tl.evaluate(out, {A: a}, sizes))
        take_peak_scratch()
        kernel(a, sizes={"T": 20_000, "D": 7})
        assert take_peak_scratch() < 200 * a.nbytes
