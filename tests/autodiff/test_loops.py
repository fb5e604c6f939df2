"""Gradients through the loops, branches and writes of jitted functions."""

import pickle

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.graph.control import all_nodes
from tensorlang.runtime.support import take_peak_scratch
from tests.autodiff.support import by_differences, sample


def scalar_sum(x, y):
    total = 0.0
    for i in range(len(x)):
        total += np.sin(x[i, 0] * total) + y[i, 1] ** 2
    return total


def rnn(x, y):
    h = np.zeros(4)
    for t in range(len(x)):
        h = np.tanh(y[:4] @ h + x[t])
    return np.sum(h * h)


def diffusion(x, y):
    u = x.copy()
    for _ in range(70):
        u[1:-1] += 0.1 * np.tanh(y[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2]))
    return np.sum(u**2)


def triangle(x, y):
    total = 0.0
    for i in range(len(x)):
        for j in range(i):
            if x[i, 0] > x[j, 1]:
                total += np.sqrt(x[i, 0] - x[j, 1] + 0.1) * y[j, 0]
            else:
                total *= 1 + 0.001 * y[i, 1]
    return total


def sweep_in_place(x, y):
    for i in range(1, len(x)):
        for j in range(1, 4):
            x[i, j] = np.tanh(x[i - 1, j] * x[i, j - 1] + y[i, j])
    return x.sum()


def early_exit(x, y):
    total = 0.0
    for i in range(len(x)):
        if x[i, 0] < -0.5:
            continue
        total += np.abs(x[i, 1] * y[i, 1]) + 0.01 * total
        if total > 5:
            break
    return total


def newton(x, y):
    root, target = 1.0, np.sum(x * x) + np.sum(y)
    while abs(root * root - target) > 1e-9:
        root = (root + target / root) / 2
    return root


def branch(x, y):
    if x.sum() > 100:
        z = np.log(-np.abs(x))
    elif y[0, 0] < 100:
        z = x * np.exp(y)
    else:
        z = y
    return z.max() + z.sum()


def histogram(x, y):
    bins = np.zeros(5)
    for i in range(len(x)):
        bins[int(2.5 * (x[i, 0] + 1))] += x[i, 1] * y[i, 2]
    return np.sum(bins**2)


def leapfrog(x, y):
    path = np.zeros((len(x), 4))
    p, v = x[0], y[0]
    for t in range(len(x)):
        v = v - 0.1 * np.sin(p) * y[t]
        p = p + 0.1 * v
        path[t] = p
    return np.sum(path * x)


def growing_slice(x, y):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = np.tanh(x[i, 0] - 0.1 * (out[:i] @ y[:i, 0]))
    return out @ out


def swaps(x, y):
    a, b = x[0], y[0]
    for t in range(len(x) - 1, -1, -2):
        a, b = b, np.sin(a * x[t] + b)
    return a @ b


def two_loops(x, y):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[i] * y[i - 1]
    best = -np.inf
    for i in range(len(x)):
        best = max(best, out[i].sum())
    return best


PROGRAMS = [scalar_sum, rnn, diffusion, triangle, sweep_in_place, early_exit, newton, branch, histogram]
PROGRAMS += [leapfrog, growing_slice, swaps, two_loops]


def check(gradient, function, *arrays):
    """Along a random direction of each array."""
    for n, ours in enumerate(gradient(*arrays)):
        direction = np.random.default_rng(n).normal(size=ours.shape)

        def along(distance, n=n, direction=direction):
            return function(*(x + distance * direction if m == n else x.copy() for m, x in enumerate(arrays)))

        expected = by_differences(along, np.zeros(()))[0]
        assert np.sum(ours * direction) == pytest.approx(expected, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("function", PROGRAMS)
def test_against_finite_differences(function):
    arrays, gradient = sample((40, 4), (40, 4)), tl.grad(function, (0, 1))
    check(gradient, function, *arrays)
    assert {"loop", "branch"} & {node.op for node in all_nodes(gradient.graph(*arrays))}


def pendulums(length, angle, steps):
    speed = np.zeros_like(angle)
    for _ in range(steps):
        speed -= 1e-3 * angle * (1 - angle * angle / 6) / (2 + length)
        angle = angle + 1e-3 * speed
    return np.sum(angle * angle)


def test_memory_grows_with_the_root_of_the_steps():
    arrays, gradient, steps = sample(500, 500), tl.grad(pendulums, (0, 1)), np.int64(10_000)
    check(lambda *x: gradient(*x, steps // 10), lambda *x: pendulums(*x, steps // 10), *arrays)
    take_peak_scratch()
    gradient(*arrays, steps)
    assert 0 < take_peak_scratch() < 8 * np.sqrt(steps) * arrays[0].nbytes


def test_other_sizes_and_no_steps_at_all():
    gradient = tl.grad(rnn, (0, 1))
    for steps in (7, 9, 30, 0):
        check(gradient, rnn, *sample((steps, 4), (4, 4)))
    check(pickle.loads(pickle.dumps(gradient)), rnn, *sample((7, 4), (4, 4)))


def test_the_gradient_of_a_gradient():
    def size_of_gradient(x, y):
        return np.sum(tl.grad(scalar_sum)(x, y) ** 2)

    check(tl.grad(size_of_gradient, (0, 1)), tl.jit(size_of_gradient), *sample((9, 4), (9, 4)))


def test_a_step_in_numpy_is_named_where_the_gradient_needs_it():
    def spectrum(x, y):
        for _ in range(10):
            x = np.linalg.eigvalsh(y * x)
        return x.sum()

    with pytest.raises(tl.DefinitionError, match=r"eigvalsh.* has no gradient: it runs in NumPy"):
        tl.grad(spectrum)(*sample(3, (3, 3)))
