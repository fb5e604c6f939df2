"""The evaluator against plain NumPy and Python loops."""

import functools
import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorlang as tl
from tensorlang.reference import fold, interpreter

pytestmark = pytest.mark.filterwarnings("error")

M, N = tl.Dim("M"), tl.Dim("N")
A = tl.Placeholder((M, N), "int64", name="A")
V = tl.Placeholder((N,), "int64", name="V")
m, n = tl.ReduceAxis(M, name="m"), tl.ReduceAxis(N, name="n")


@pytest.fixture(params=[1, 6, 1 << 16], ids="batches of {}".format)
def any_batch(request, monkeypatch):
    """Small batches put the seams between them inside small arrays."""
    monkeypatch.setattr(interpreter, "_LARGEST_BATCH", request.param)


def integers(*shape, low=-9, high=10):
    return np.random.default_rng(shape).integers(low, high, shape)


def same(found, expected):
    assert isinstance(found, np.ndarray)
    assert_array_equal(found, np.asarray(expected), strict=True)


@pytest.mark.usefixtures("any_batch")
class TestReductions:
    @pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "argmax", "argmin", "any", "all"])
    @pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float32"])
    def test_standard(self, name, dtype):
        X, x = tl.Placeholder((M, N), dtype), integers(5, 7, low=-2, high=3).astype(dtype)
        ours, numpys = getattr(tl, name), getattr(np, name)
        rows = tl.Compute((M,), lambda i: ours(X[i, n], axis=n))
        columns = tl.Compute((N,), lambda j: ours(X[m, j], axis=m))
        whole = tl.Compute((), lambda: ours(X[m, n], axis=[m, n]))
        for found, axis in zip(tl.evaluate([rows, columns, whole], {X: x}), (1, 0, None), strict=True):
            same(found, numpys(x, axis))

    @pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
    def test_nan_and_infinity(self, name):
        X = tl.Placeholder((M, N))
        x = np.float32([[2, np.nan, 3, np.nan], [-np.inf] * 4, [np.inf] * 4, [np.nan, 1, 5, 5], [1, 5, 5, 1]])
        found = tl.evaluate(tl.Compute((M,), lambda i: getattr(tl, name)(X[i, n], axis=n)), {X: x})
        same(found, getattr(np, name)(x, 1))

    def test_anywhere_in_an_expression(self):
        a = integers(4, 5)
        C = tl.Compute(
            (M, N), lambda i, j: A[i, j] * tl.sum(A[i, n], n) - tl.max(A[m, j], m) + tl.min(A[m, n], [m, n])
        )
        same(tl.evaluate(C, {A: a}), a * a.sum(1, keepdims=True) - a.max(0) + a.min())

    def test_nested_and_shadowed(self):
        a = integers(4, 5)
        C = tl.Compute((M,), lambda i: tl.sum(A[i, n] * tl.max(A[i, n], n) + tl.sum(A[m, n], m), n))
        same(tl.evaluate(C, {A: a}), (a * a.max(1, keepdims=True) + a.sum(0)).sum(1))

    def test_as_an_index(self):
        a = integers(4, 5)
        same(tl.evaluate(tl.Compute((M,), lambda i: A[i, tl.argmin(A[i, n], n)]), {A: a}), a.min(1))

    def test_value_that_ignores_its_axis(self):
        v = integers(5)
        same(tl.evaluate(tl.Compute((N,), lambda i: tl.sum(V[i], n)), {V: v}), v * 5)

    def test_extent_from_an_outer_index(self):
        def before(i):
            k = tl.ReduceAxis(i - 2)
            return tl.sum(V[k], k)

        v = integers(9)
        same(tl.evaluate(tl.Compute((N,), before), {V: v}), [v[: max(i - 2, 0)].sum() for i in range(9)])

    def test_extent_from_an_earlier_axis(self):
        k, a = tl.ReduceAxis(m + 1), integers(5, 5)
        same(tl.evaluate(tl.Compute((), lambda: tl.sum(A[m, k], [m, k])), {A: a}), np.tril(a).sum())

    def test_extent_from_data(self):
        starts = tl.Constant(np.array([0, 3, 3, 4, 9]))

        def segment(i):
            k = tl.ReduceAxis(starts[i + 1] - starts[i])
            return tl.prod(V[starts[i] + k], k)

        v = integers(9)
        same(tl.evaluate(tl.Compute((4,), segment), {V: v}), [p.prod() for p in np.split(v, [3, 3, 4])])

    def test_extent_is_read_only_where_earlier_axes_reach(self):
        def nested(i):
            outer = tl.ReduceAxis(i + 1)
            return tl.sum(1, [outer, tl.ReduceAxis(V[i - outer])])

        v = integers(6, low=0)
        same(tl.evaluate(tl.Compute((N,), nested), {V: v}), v.cumsum())

    def test_combiner_runs_in_order(self):
        a = integers(3, 4)
        C = tl.Compute((), lambda: tl.reduce(lambda s, x: 3 * s - x + n, A[m, n], [m, n], initial=7))
        expected = functools.reduce(lambda s, at: 3 * s - a[at] + at[1], np.ndindex(3, 4), 7)
        same(tl.evaluate(C, {A: a}), expected)

    @pytest.mark.parametrize("longest_in_order", [0, 100])
    def test_initial_is_used_once(self, longest_in_order, monkeypatch):
        monkeypatch.setattr(fold, "_LONGEST_IN_ORDER", longest_in_order)

        def prefix(i):
            k = tl.ReduceAxis(i)
            return tl.reduce(lambda s, x: s + x, V[k], k, initial=100 * V[i], associative=True)

        v = integers(11)
        same(tl.evaluate(tl.Compute((N,), prefix), {V: v}), 99 * v + v.cumsum())

    def test_welford(self):
        def step(state, x):
            count, mean, squares = state
            moved = mean + (x - mean) / (count + 1)
            return count + 1, moved, squares + (x - mean) * (x - moved)

        def variance(i):
            count, _, squares = tl.reduce(step, X[i, n], n, initial=(0, 0.0, 0.0))
            return squares / count

        X, x = tl.Placeholder((M, N), "float64"), np.random.default_rng(0).normal(1e6, 1, (3, 20))
        assert_allclose(tl.evaluate(tl.Compute((M,), variance), {X: x}), x.var(1), rtol=1e-8)

    def test_empty(self):
        total = tl.Compute((M,), lambda i: tl.sum(A[i, n] + A[99, 99], n))
        same(tl.evaluate(total, {A: integers(3, 0)}), [0, 0, 0])
        same(tl.evaluate(total, {A: integers(0, 3)}), integers(0))

    def test_empty_maximum_is_an_error_only_where_chosen(self):
        def before(i):
            k = tl.ReduceAxis(i, name="k")
            return tl.max(V[k], k)

        v = integers(5)
        with pytest.raises(tl.ArgumentError, match=r"C takes the max over k < i, which is empty"):
            tl.evaluate(tl.Compute((N,), before, name="C"), {V: v})
        guarded = tl.Compute((N,), lambda i: tl.where(i > 0, before(i), -99))
        same(tl.evaluate(guarded, {V: v}), [-99, *np.maximum.accumulate(v)[:-1]])

    def test_negative_extent(self):
        k = tl.ReduceAxis(N - 3, name="k")
        with pytest.raises(tl.ArgumentError, match=r"axis k of C has extent \(N - 3\), which is -1"):
            tl.evaluate(tl.Compute((), lambda: tl.sum(V[k], k), name="C"), {V: integers(2)})


@pytest.mark.usefixtures("any_batch")
class TestBounds:
    @pytest.mark.parametrize(
        ("fn", "read"),
        [
            (lambda i: A[1, i + 1], r"A\[1, 4\]"),
            (lambda i: A[i - 1, 2], r"A\[-1, 2\]"),
            (lambda i: A[0, -5], r"A\[0, -1\]"),
            (lambda i: 0 * A[0, i + 1], r"A\[0, 4\]"),
            (lambda i: tl.sum(A[2, n + 1], n), r"A\[2, 4\]"),
            (lambda i: tl.where(i > 0, A[0, i + 1], 0), r"A\[0, 4\]"),
            (lambda i: tl.where(A[0, i + 1] > 0, 1, 1), r"A\[0, 4\]"),
            (lambda i: A[0, A[0, i] * 0 + 77], r"A\[0, 77\]"),
            (lambda i: tl.sum(1, tl.ReduceAxis(A[0, i + 1])), r"A\[0, 4\]"),
            (lambda i: tl.reduce(lambda s, x: s + A[0, x], n + 1, n, initial=0), r"A\[0, 4\]"),
            (lambda i: tl.reduce(lambda s, x: x, n, n, initial=A[0, i + 1]), r"A\[0, 4\]"),
        ],
    )
    def test_names_the_read(self, fn, read):
        with pytest.raises(tl.BoundsError, match=rf"C reads {read}, which is outside its shape \(3, 4\)"):
            tl.evaluate(tl.Compute((N,), fn, name="C"), {A: integers(3, 4)})

    def test_only_the_chosen_side_counts(self):
        v = np.array([2, -1, 7, 0])
        C = tl.Compute((N,), lambda i: tl.where((V[i] >= 0) & (V[i] < N), V[V[i]], -5))
        same(tl.evaluate(C, {V: v}), [7, -5, -5, 2])

    def test_a_shared_read_counts_wherever_one_use_is_chosen(self):
        C = tl.Compute((N,), lambda i: tl.where(i > 0, V[i - 1], 0) + tl.where(i < 2, V[i - 1], 0))
        with pytest.raises(tl.BoundsError, match=r"V\[-1\]"):
            tl.evaluate(C, {V: integers(4)})

    def test_where_guards_a_whole_reduction(self):
        a = integers(3, 4)
        C = tl.Compute((M,), lambda i: tl.where(i == 0, 0, tl.sum(A[i - 1, n], n)))
        same(tl.evaluate(C, {A: a}), [0, *a.sum(1)[:-1]])

    def test_where_guards_a_read_of_nothing(self):
        same(tl.evaluate(tl.Compute((2,), lambda i: tl.where(i < N, V[i], 3)), {V: integers(0)}), [3, 3])

    def test_every_tensor_is_computed_whole(self):
        shifted = tl.Compute((N,), lambda i: V[i + 1], name="shifted")
        with pytest.raises(tl.BoundsError, match="shifted reads V"):
            tl.evaluate(tl.Compute((), lambda: shifted[0]), {V: integers(4)})


@pytest.mark.usefixtures("any_batch")
class TestRecurrences:
    def test_cumulative_sums(self):
        a = integers(4, 5)
        down = tl.Recurrence((M, N), lambda S, i, j: S[i - 1, j] + A[i, j])
        leftward = tl.Recurrence((M, N), lambda S, i, j: S[i, j + 1] + A[i, j], initial=10)
        same(tl.evaluate(down, {A: a}), a.cumsum(0))
        same(tl.evaluate(leftward, {A: a}), 10 + a[:, ::-1].cumsum(1)[:, ::-1])

    def test_summed_area_table(self):
        a = integers(5, 6)
        table = tl.Recurrence((M, N), lambda S, i, j: A[i, j] + S[i - 1, j] + S[i, j - 1] - S[i - 1, j - 1])
        same(tl.evaluate(table, {A: a}), a.cumsum(0).cumsum(1))

    @pytest.mark.parametrize("above", [lambda j: j + 1, lambda j: j + 3, lambda j: 5 - j, lambda j: j + 99])
    def test_reads_ahead_in_the_row_above(self, above):
        a, expected = integers(5, 6), {}
        for i, j in np.ndindex(a.shape):
            expected[i, j] = a[i, j] + 2 * expected.get((i - 1, above(j)), 0) - expected.get((i, j - 1), 0)
        S = tl.Recurrence((M, N), lambda S, i, j: A[i, j] + 2 * S[i - 1, above(j)] - S[i, j - 1])
        same(tl.evaluate(S, {A: a}), np.reshape(list(expected.values()), a.shape))

    def test_reduces_over_its_last_row(self):
        a = integers(4, 3)
        best = tl.Recurrence((M, N), lambda S, t, j: A[t, j] + tl.max(S[t - 1, n] - abs(n - j), n))
        expected = a.copy()
        for t in range(1, 4):
            expected[t] += (expected[t - 1] - abs(np.arange(3) - np.arange(3)[:, None])).max(1)
        same(tl.evaluate(best, {A: a}), expected)


@pytest.mark.usefixtures("any_batch")
class TestScatters:
    @pytest.mark.parametrize(
        ("combine", "ufunc"),
        [("sum", np.add), ("prod", np.multiply), ("max", np.maximum), ("min", np.minimum)],
    )
    def test_as_ufunc_at(self, combine, ufunc):
        a, expected = integers(4, 5), np.full((7, 2), 2)
        ufunc.at(expected, (a % 7, np.arange(5) % 2), a)
        S = tl.Scatter((7, 2), (A[m, n] % 7, n % 2), A[m, n], [m, n], combine, initial=2)
        same(tl.evaluate(S, {A: a}), expected)

    def test_free_axis(self):
        a = integers(4, 9, low=0, high=3)
        counts = np.array([np.bincount(row, minlength=3) for row in a])
        same(tl.evaluate(tl.Scatter((M, 3), (m, A[m, n]), 1, [m, n]), {A: a}), counts)
        same(tl.evaluate(tl.Scatter((3, M), (A[m, n], m), 1, [m, n], initial=m), {A: a}), counts.T + range(4))

    def test_dependent_extent(self):
        k = tl.ReduceAxis(n)
        same(tl.evaluate(tl.Scatter((N,), n - k - 1, 1, [n, k]), sizes={"N": 4}), [3, 2, 1, 0])

    def test_untouched_elements_keep_the_identity(self):
        X = tl.Placeholder((N,), "float16")
        S = tl.Scatter((2,), 0 * n, X[n], n, "max")
        same(tl.evaluate(S, {X: np.float16([1, 3])}), np.float16([3, -np.inf]))
        same(tl.evaluate(S, {X: np.float16([])}), np.float16([-np.inf, -np.inf]))

    @pytest.mark.parametrize(("bins", "index"), [(3, 3), (3, -1), (0, 0)])
    def test_out_of_range(self, bins, index):
        with pytest.raises(tl.BoundsError, match=rf"scatters to H\[{index}\]"):
            tl.evaluate(tl.Scatter((bins,), V[n], 1, n, name="H"), {V: np.array([index])})


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("width", [0, 1, (2, 0), ((0, 3), (1, 1)), 11])
@pytest.mark.parametrize("shape", [(1, 2), (4, 5)])
def test_pad(mode, width, shape):
    a = integers(*shape)
    for X in (A, tl.Placeholder(shape, "int64")):
        same(tl.evaluate(tl.pad(X, width, mode), {X: a}), np.pad(a, width, mode))


@pytest.mark.parametrize(
    "values", [7, (1, 2), ((1, 2), (3, 4)), ((1, 1), (1, 2)), np.array([[1, 2], [3, 4]])]
)
def test_pad_values(values):
    a = integers(2, 3)
    same(
        tl.evaluate(tl.pad(A, (1, 2), constant_values=values), {A: a}),
        np.pad(a, (1, 2), constant_values=values),
    )


def test_outputs_are_arrays_of_their_own():
    v, table = integers(3), tl.Constant([1, 2])
    twice = tl.Compute((N,), lambda i: 2 * V[i])
    results = tl.evaluate([V, twice, twice, table, tl.Compute((), lambda: twice[-1])], {V: v})
    for found, expected in zip(results, [v, 2 * v, 2 * v, [1, 2], 2 * v[-1]], strict=True):
        same(found, expected)
        assert found.flags.writeable and found.flags.owndata
    assert results[0] is not v and results[1] is not results[2]


def test_scalar_parameters_and_given_sizes():
    scale = tl.Placeholder(())
    C = tl.Compute((N // 2, (N & 5) + 1), lambda i, j: scale * (i + j))
    same(tl.evaluate(C, {scale: 0.5}, sizes={N: 3}), np.float32([[0, 0.5]]))


def test_highest_rank():
    shape = (2, *[1] * 29, 3, 2)
    X, x = tl.Placeholder(shape, "int64"), integers(*shape)
    axes = [tl.ReduceAxis(size) for size in shape]
    same(tl.evaluate(tl.Compute(shape, lambda *ix: X[ix] - tl.sum(X[axes], axes)), {X: x}), x - x.sum())


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "input V is missing"),
        ([np.arange(3)], "placeholder: array"),
        ({"V": np.arange(3)}, "must be a Placeholder, found 'V'"),
        ({V: np.zeros(3)}, "must have dtype int64"),
        ({V: np.arange(1)}, r"axis 0 of C has size \(N - 2\), which is -1"),
    ],
)
def test_bad_inputs(inputs, message):
    with pytest.raises(tl.ArgumentError, match=message):
        tl.evaluate(tl.Compute((N - 2,), lambda i: V[i], name="C"), inputs)


def test_output_too_large():
    with pytest.raises(MemoryError):
        tl.evaluate(tl.Compute((N, N), lambda i, j: 0), sizes={"N": 1 << 40})


def test_float_sums_are_accurate():
    X, x = tl.Placeholder((N,)), np.full(1 << 20, 0.1, np.float32)
    for total in (tl.Compute((1,), lambda i: tl.sum(X[n], n)), tl.Scatter((1,), 0, X[n], n)):
        assert_allclose(tl.evaluate(total, {X: x}), x.sum(dtype=np.float64), rtol=1e-6)


def test_memory_does_not_grow_with_the_steps():
    a = integers(200, 200)
    product = tl.Compute((M, M), lambda i, j: tl.sum(A[i, n] * A[j, n], n))
    tracemalloc.start()
    found = tl.evaluate(product, {A: a})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    same(found, a @ a.T)
    assert peak < 8 * 200**3 // 8


def test_deep_expression():
    v = integers(3)
    same(tl.evaluate(tl.Compute((N,), lambda i: sum([V[i]] * 5000)), {V: v}), 5000 * v)


def test_shared_at_every_level_under_wheres():
    def levels(x, where):
        for level in range(500):
            x = where(x % 3 == level % 3, x + x, x - level)
        return x

    v = integers(5)
    C = tl.Compute((N,), lambda i: tl.where(i > 0, levels(V[i - 1], tl.where), 0))
    same(tl.evaluate(C, {V: v}), [0, *levels(v, np.where)[:-1]])


def test_deeply_nested_reductions():
    a = integers(2, 2)
    axes = [m, n] * 600
    expected, value = np.ones(2, np.int64), 1
    for inner, outer in itertools.pairwise(axes):
        expected, value = a @ expected, tl.sum(A[outer, inner] * value, inner)
    same(tl.evaluate(tl.Compute((), lambda: tl.sum(value, n)), {A: a}), expected.sum())
