"""Recurrences that read any earlier element, step together, or start from a tensor."""

import pickle

import numpy as np
import pytest

import tensorlang as tl
from tests.lang.test_funcs import agree
from tests.samples import K, M, N, check, data, loops


def test_substitution_forward_and_backward():
    L, B = tl.Placeholder((N, N), "int64", name="L"), tl.Placeholder((N, M), "int64", name="B")
    table, b = data(9, 9, dtype="int64") % 3 - 1, data(9, 5, dtype="int64")

    def forward(X, i, c):
        k = tl.ReduceAxis(i)
        return B[i, c] - tl.sum(L[i, k] * X[k, c], axis=k)

    def backward(X, i, c):
        k = tl.ReduceAxis(N)
        return B[i, c] - tl.sum(tl.where(k > i, L[i, k] * X[k, c], 0), axis=k)

    for step, part in ((forward, np.tril(table, -1)), (backward, np.triu(table, 1))):
        expected = np.linalg.solve(part + np.eye(9), b).round().astype("int64")
        agree(tl.Recurrence((N, M), step), {L: table, B: b}, expected)


def test_a_cholesky_factor():
    A, factor = tl.Placeholder((N, N), "float64", name="A"), np.tril(data(7, 7, dtype="float64") + 1)

    def element(L, i, j):
        k = tl.ReduceAxis(j)
        rest = A[i, j] - tl.sum(L[i, k] * L[j, k], axis=k)
        return tl.where(j < i, rest / L[j, j], tl.where(j == i, tl.sqrt(rest), 0))

    agree(tl.Recurrence((N, N), element), {A: factor @ factor.T}, factor)


def test_a_filter_carries_its_state_from_block_to_block():
    X, Z, a = (
        tl.Placeholder(shape, "int64", name=n) for n, shape in zip("XZa", [(M, N), (M, K), (K,)], strict=True)
    )
    k = tl.ReduceAxis(K)
    Y = tl.Recurrence(
        (M, N), lambda Y, c, n: X[c, n] - tl.sum(a[k] * Y[c, n - 1 - k], axis=k), lambda c, n: Z[c, K + n]
    )
    x, taps, y = data(19, 12, dtype="int64"), np.int64([1, -2, 1]), data(19, 15, dtype="int64")
    for n in range(12):
        y[:, n + 3] = x[:, n] - y[:, n : n + 3] @ taps[::-1]
    agree(Y, {X: x[:, :5], Z: y[:, :3], a: taps}, y[:, 3:8])
    agree(Y, {X: x[:, 5:], Z: y[:, 5:8], a: taps}, y[:, 8:])


def test_members_step_together_and_take_each_others_types():
    F = tl.Placeholder((N,), name="F")

    def step(state, t):
        p, v = state
        return p[t - 1] + v[t - 1], v[t - 1] - p[t - 1] + F[t]

    members = pickle.loads(pickle.dumps(tl.Recurrence((N,), step, initial=(0.0, 1.0))))
    assert [each.dtype for each in members] == ["float32"] * 2 and len(loops(tl.Schedule(members))) == 1
    states = [(0, 1)]
    for force in data(9):
        states.append((states[-1][0] + states[-1][1], states[-1][1] - states[-1][0] + force))
    np.testing.assert_array_equal(tl.build(members)(data(9)), np.transpose(states[1:]))


def test_a_member_reads_another_in_the_same_step():
    start = tl.Placeholder((N,), "int32", name="start")
    E = tl.extend(start, "constant")

    def step(fields, t, x):
        p, v = fields
        return p[t - 1, x] + v[t, x] - v[t, x - 1], v[t - 1, x] + p[t - 1, x + 1] - p[t - 1, x]

    pressure, _ = tl.Recurrence((6, N), step, (lambda t, x: E[x], 0))
    p, v, steps = data(21, dtype="int32"), np.int32(0), []
    for _ in range(6):
        v = v + np.diff(p, append=np.int32(0))
        steps.append(p := p + np.diff(v, prepend=np.int32(0)))
    agree(pressure, {start: data(21, dtype="int32")}, np.stack(steps))


def adaptive():
    X, k = tl.Placeholder((N + 7,), "int64", name="X"), tl.ReduceAxis(8, name="k")

    def step(W, n, j):
        return W[n - 1, j] + (n - tl.sum(W[n - 1, k] * X[n + k], axis=k)) % 3 * X[n + j]

    x, weights = data(17, dtype="int64"), [np.zeros(8, "int64")]
    for n in range(10):
        weights.append(weights[-1] + (n - weights[-1] @ x[n : n + 8]) % 3 * x[n : n + 8])
    return X, tl.Recurrence((N, 8), step, name="W"), x, np.stack(weights[1:])


def test_a_sum_that_a_step_shares_is_computed_once_in_it():
    X, W, x, expected = adaptive()
    s = tl.Schedule(W)
    assert loops(s) == ["serial for (n", "serial for (k", "serial for (j"]
    (shared,) = s[W].reductions
    s[shared].vectorize(s[shared].reduce_axes[0])
    s[W].unroll(s[W].axes[0], 2).vectorize(s[W].axes[1])
    for what in (s, W):
        np.testing.assert_array_equal(tl.build(what, [X])(x, sizes={"N": 10}), expected)


def test_a_part_of_a_step_stays_inside_it():
    _, W, *_ = adaptive()
    s = tl.Schedule(W)
    outer, _ = s[W].split(s[W].axes[0], 4)
    s[s[W].reductions[0]].compute_at(W, outer)
    with pytest.raises(
        tl.ScheduleError, match="reads the earlier elements of W, so it must stay inside loop ni"
    ):
        tl.lower(s)


@pytest.mark.parametrize("step", [1, -1])
def test_steps_within_the_shortest_distance_run_at_once(step):
    A = tl.Placeholder((N,), name="A")
    S = tl.Recurrence((N,), lambda S, n: A[n] + S[n - 8 * step] - S[n - 20 * step], name="S")
    expected = np.append(np.zeros(20, "f4"), data(75)[::step])
    for n in range(20, 95):
        expected[n] += expected[n - 8] - expected[n - 20]
    s = tl.Schedule(S)
    with pytest.raises(tl.ScheduleError, match="Up to 8 steps may run at once"):
        s[S].vectorize(s[S].axes[0], 16)
    s[S].vectorize(s[S].axes[0], 8)
    for what in (s, S):
        check(tl.build(what), [data(75)], expected[20:][::step].copy())


def test_a_distance_that_only_the_call_knows_is_checked():
    parent = tl.Placeholder((N,), "int32", name="parent")
    depth = tl.Recurrence((N,), lambda S, i: S[parent[i]] + 1, name="depth")
    agree(depth, {parent: np.int32([-1, 0, 0, 2, -1, 3])}, np.int64([1, 2, 2, 3, 1, 4]))
    for run in (tl.build(depth), lambda given: tl.evaluate(depth, {parent: given})):
        with pytest.raises(tl.BoundsError, match=r"reads depth\[2\]"):
            run(np.int32([-1, 2, 0]))
    echo = tl.build(tl.Recurrence((5,), lambda S, n: S[n - K] + n, name="echo"))
    assert echo(sizes={"K": 2}).tolist() == [0, 1, 2, 4, 6]
    with pytest.raises(tl.BoundsError, match=r"echo\[0\] reads echo\[0\], which does not come before it"):
        echo(sizes={"K": 0})


def test_a_fixed_element_may_be_read_once_it_is_there():
    A = tl.Placeholder((N,), name="A")
    agree(
        tl.Recurrence((N,), lambda S, i: tl.where(i > 0, S[0] + i, A[0])),
        {A: data(4)},
        data(4)[0] + np.arange(4, dtype="f4"),
    )


def summing(extent):
    return lambda S, i: tl.sum(S[k := tl.ReduceAxis(extent(i), "k")], axis=k)


MISTAKES = {
    r"no order of the elements of S computes each before it is read, as in S\[k\]": (summing(lambda i: N), 0),
    "reads only earlier elements": (summing(lambda i: i + 1), 0),
    "no order": (lambda S, i: S[N - 1 - i], 0),
    "must agree on which way is back": (lambda S, i: S[i - K] + S[i + 1], 0),
    "no order of the elements of S_0": (lambda S, i: (S[1][i], S[0][i]), (0, 0)),
    "returns a tuple of 2, but its initial is one value": (lambda S, i: (S[i - 1], 1), 0),
    "returns one value, but its initial is a tuple of 2": (lambda S, i: S[0][i - 1], (0, 0)),
    "gets a tuple of tensors. Pick one": (lambda S, i: (S[i - 1], 1), (0, 0)),
    "own function can read it": (lambda S, i: tl.extend(S)[i - 1], 0),
    "To start from Z, write a lambda": (lambda S, i: S[i - 1], tl.Placeholder((N,), name="Z")),
    "initial value of S.* needs a function of 1 index": (lambda S, i: S[i - 1], lambda c, n: 0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake(message):
    with pytest.raises(tl.DefinitionError, match=message):
        tl.Recurrence((N,), *MISTAKES[message], name="S")


@pytest.mark.parametrize("orders", ["FCC", "FFF", "CFC"])
def test_arguments_in_any_order_of_memory(orders):
    A, k = tl.Placeholder((M, N), "int32", name="A"), tl.ReduceAxis(N)

    def step(fields, t, x):
        p, v = fields
        return v[t, x - 1] + tl.sum(p[t - 1, k], axis=k, dtype="int32"), v[t - 2, x] + A[t, x]

    members, a = tl.Recurrence((M, N), step, (0, 1)), data(40, 50, dtype="int32")
    given, *out = (a.copy(order) for order in orders)
    tl.build(members)(given, out=tuple(out))
    np.testing.assert_array_equal(out, tl.evaluate(members, {A: a}))


def test_a_block_of_steps_takes_the_terms_of_earlier_blocks_at_once():
    L, B = tl.Placeholder((N, N), "int64", name="L"), tl.Placeholder((N, M), "int64", name="B")

    def row(X, i, c):
        k = tl.ReduceAxis(i, name="k")
        return (B[i, c] - tl.sum(L[i, k] * X[k, c], axis=k)) % 101

    s = tl.Schedule(X := tl.Recurrence((N, M), row))
    s.rfactor(X, s[X].split(s[X].axes[0], 4)[0])
    assert [loop.split("(")[1] for loop in loops(s)] == ["io", "i", "c", "k", "ii", "c", "k"]
    kernels = tl.build(s), tl.build(X)
    for rows in (1, 4, 59):
        table, b = data(rows, rows, dtype="int64"), data(rows, 19, dtype="int64")
        for kernel in kernels:
            check(kernel, [table, b], tl.evaluate(X, {L: table, B: b}))


def test_a_literal_start_is_not_refused_where_a_step_guards_it():
    X = tl.Placeholder((N,), "int32", name="X")
    S = tl.Recurrence((N,), lambda S, i: tl.where(S[i - 1] > 0, 2 ** (S[i - 1] - 1), 0) + X[i])
    agree(S, {X: np.int32([0, 3, 1, 0])}, np.int64([0, 3, 5, 16]))
