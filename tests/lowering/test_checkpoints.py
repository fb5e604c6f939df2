"""A recurrence with checkpoints gives each reader its steps, in any order, from memory like their root."""

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.runtime.support import take_peak_scratch
from tests.autodiff.support import sample
from tests.samples import data

T = tl.Dim("T")


def peak(kernel, *arrays, steps):
    take_peak_scratch()
    kernel(*arrays, sizes={"T": steps})
    return take_peak_scratch()


def test_readers_in_any_order():
    A, order = tl.Placeholder((50,), "int32", "A"), tl.Placeholder((20,), "int32", "order")
    U = tl.Recurrence((T, 50), lambda U, t, x: U[t - 1, x + 1] * 3 - U[t - 2, x] + A[x], name="U")
    V = tl.Recurrence((T, 50), lambda V, t, x: V[t + 1, x - 1] + U[t, x], name="V")
    outputs = [
        tl.Compute((T,), lambda t: V[t, 7] * U[t, 2]),
        tl.Compute((T // 3,), lambda t: U[T - 1 - 3 * t, 1] - U[T - 2 - 3 * t, 2]),
        tl.Compute((20,), lambda n: U[(n * 37 + 5) % T, 9] + order[n]),
    ]
    s, arrays = tl.Schedule(outputs), (data(50, dtype="int32"), data(20, dtype="int32"))
    s[U].checkpoint().vectorize(s[U].axes[1], 8)
    s[V].checkpoint()
    kernel = tl.build(s, [A, order])
    for steps in (1, 2, 9, 150):
        expected = tl.evaluate(outputs, dict(zip([A, order], arrays, strict=True)), {"T": steps})
        np.testing.assert_equal(kernel(*arrays, sizes={"T": steps}), tuple(expected))
    assert peak(kernel, *arrays, steps=40_000) < 2 * 4 * np.sqrt(2 * 40_000) * 50 * 4


def test_what_cannot_have_checkpoints_is_refused():
    U = tl.Recurrence((T,), lambda U, t: U[t // 2 - 1] + 1, name="U")
    s = tl.Schedule(V := tl.Compute((T,), lambda t: U[t], name="V"))
    with pytest.raises(tl.ScheduleError, match="bounded number of steps back"):
        s[U].checkpoint()
    with pytest.raises(tl.ScheduleError, match="it is an output"):
        s[V].checkpoint()


def wave(speed, source, start):
    """It is heard at a few places in each step."""
    ears = tl.Constant(np.int32([3, 40, 41]))

    def step(U, t, x):
        bend = U[t - 1, x - 1] - 2 * U[t - 1, x] + U[t - 1, x + 1]
        return 2 * U[t - 1, x] - U[t - 2, x] + 0.2 * tl.tanh(speed[x]) ** 2 * bend + source[t] * (x == 20)

    U = tl.Recurrence((T, *speed.shape), step, name="U")
    return tl.Compute((T, 3), lambda t, n: U[t, ears[n]] - start[n]).var()


def growth(rate, source, start):
    """Only its last step counts."""
    U = tl.Recurrence(
        (T, *rate.shape),
        lambda U, t, x: U[t - 1, x] + 1e-3 * (rate[x] - U[t - 1, x]) * U[t - 1, x] * source[t] ** 2,
        lambda t, x: start[x],
        name="U",
    )
    return tl.Compute(rate.shape, lambda x: U[T - 1, x] ** 2).sum()


def mean_field(rate, source, start):
    """Each step has a sum over the one before."""
    k = tl.ReduceAxis(rate.shape[0])

    def step(state, t, x):
        p, v = state
        pull = tl.tanh(0.01 * tl.sum(p[t - 1, k] * rate[k], k) + source[t])
        return p[t - 1, x] + 0.01 * v[t - 1, x], 0.99 * v[t - 1, x] - 0.01 * (p[t - 1, x] - pull * start[x])

    p, _ = tl.Recurrence((T, *rate.shape), step, (0.5, 0.0), ["p", "v"], "float64")
    return tl.ops.sin(p.max(axis=1)).mean()


@pytest.mark.parametrize("loss", [wave, growth, mean_field])
def test_the_memory_of_a_gradient_grows_with_the_root_of_the_steps(loss):
    inputs = [tl.Placeholder((size,), "float64") for size in (200, T, 200)]
    outputs = [value := loss(*inputs), *tl.grad(value, inputs)]
    kernel = tl.build(outputs, inputs)
    for steps in (1, 60):
        arrays = sample(200, steps, 200)
        expected = tl.evaluate(outputs, dict(zip(inputs, arrays, strict=True)))
        for ours, theirs in zip(kernel(*arrays), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
    assert peak(kernel, *sample(200, 20_000, 200), steps=20_000) < 20 * np.sqrt(20_000) * 200 * 8
