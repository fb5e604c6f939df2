import pickle

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.expr import While
from tests.samples import final, innermost_loops, nodes

X = tl.Placeholder("N", "int32", name="X")
T = tl.Placeholder("M", "int32", name="T")


def kernels(output, inputs):
    """The evaluator, plain loops, vectors with a tail, and the automatic schedule."""
    yield lambda *arrays: tl.evaluate(output, dict(zip(inputs, arrays, strict=True)))
    yield tl.build(tl.Schedule(output), inputs)
    s = tl.Schedule(output)
    s[output].vectorize(s[output].axes[-1], 8)
    yield tl.build(s, inputs)
    yield tl.build(output, inputs)


def agree(output, given, expected):
    for kernel in kernels(output, list(given)):
        found = kernel(*given.values())
        assert found.dtype == np.asarray(expected).dtype
        np.testing.assert_array_equal(found, expected)


def collatz(n):
    step = lambda s: (tl.where(s[0] % 2 == 0, s[0] // 2, 3 * s[0] + 1), s[1] + 1)  # noqa: E731
    return tl.while_loop(lambda s: s[0] != 1, step, (n, 0))[1]


def collatz_in_python(n):
    return 0 if n == 1 else 1 + collatz_in_python(3 * n + 1 if n % 2 else n // 2)


def test_mandelbrot():
    re, im = tl.Placeholder("W", name="re"), tl.Placeholder("H", name="im")

    def escape(y, x):
        def step(z):
            return z[0] * z[0] - z[1] * z[1] + re[x], 2 * z[0] * z[1] + im[y], z[2] + 1

        return tl.while_loop(lambda z: (z[0] * z[0] + z[1] * z[1] <= 4) & (z[2] < 90), step, (0.0, 0.0, 0))[2]

    a, b = np.linspace(-2, 1, 43, dtype="float32"), np.linspace(-1, 1, 9, dtype="float32")
    p, q, count = *np.zeros((2, 9, 43), "float32"), np.zeros((9, 43), "int64")
    for _ in range(90):
        inside = p * p + q * q <= 4
        p, q = np.where(inside, p * p - q * q + a, p), np.where(inside, 2 * p * q + b[:, None], q)
        count += inside
    counts = tl.Compute(("H", "W"), escape)
    agree(counts, {re: a, im: b}, count)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tl.build(counts)))(a, b), count)
    assert "while (go)" in str(tl.lower(tl.Schedule(counts)))


def test_a_loop_that_would_not_end_does_not_run_where_it_is_not_chosen():
    x = np.int32([0, 27, -1, 6, 0, 1, 97, 0, 7, 3, -5])
    expected = np.int64([collatz_in_python(n) if n > 0 else -1 for n in x])
    agree(tl.Compute("N", lambda i: tl.where(X[i] > 0, collatz(X[i]), -1)), {X: x}, expected)
    nested = tl.Compute(
        "N", lambda i: tl.where(X[i] > 0, tl.where(collatz(X[i]) < 9, X[collatz(X[i])], 0), 0)
    )
    agree(nested, {X: x}, np.where((expected >= 0) & (expected < 9), x[expected % 9], 0))


def test_a_loop_in_a_padded_or_shapeless_stage_runs_only_at_real_points():
    x = np.int32([3, 27, 1, 6, 9])
    expected = np.int64([0, *map(collatz_in_python, x), 0])
    steps = tl.Compute("N", lambda i: collatz(X[i]))
    padded = tl.pad(steps, 1)
    agree(tl.Compute(padded.shape, lambda i: padded[i]), {X: x}, expected)
    func = tl.Func(lambda i: collatz(X[i]))
    further = tl.Func(lambda i: func[i - 1])
    inside = tl.Compute(padded.shape, lambda i: tl.where((i > 0) & (i <= X.shape[0]), further[i], 0))
    agree(inside, {X: x}, expected)


def test_a_finished_lane_reads_nothing():
    """A finished search stands one past the end, or at -1."""

    def search(i):
        def halve(s):
            middle = (s[0] + s[1]) // 2
            return tl.where(T[middle] < X[i], middle + 1, s[0]), tl.where(T[middle] < X[i], s[1], middle)

        return tl.while_loop(lambda s: s[0] < s[1], halve, (0, T.shape[0]))[0]

    x, table = np.arange(-3, 40, dtype="int32"), np.arange(0, 33, 3, dtype="int32")
    agree(tl.Compute("N", search), {X: x, T: table}, np.searchsorted(table, x))
    agree(tl.Compute("N", search), {X: x, T: table[:0]}, np.zeros(43, "int64"))
    length = tl.Compute(
        "N", lambda i: tl.while_loop(lambda s: s[0] >= 0, lambda s: (T[s[0]], s[1] + 1), (X[i], 0))[1]
    )
    agree(length, {X: np.int32([2, -1, 0, 1]), T: np.int32([-1, 0, 1])}, np.int64([3, 0, 1, 2]))


def test_a_read_outside_an_array_ends_the_loop_with_an_error():
    found = tl.Compute("N", lambda i: tl.while_loop(lambda k: T[k] != X[i], lambda k: k + 1, 0), name="found")
    for kernel in kernels(found, [X, T]):
        np.testing.assert_array_equal(kernel(np.int32([7, 5, 6]), np.int32([5, 6, 7])), [2, 0, 1])
        with pytest.raises(tl.BoundsError, match=r"found reads T.*3"):
            kernel(np.int32([7, 9, 6]), np.int32([5, 6, 7]))


@pytest.mark.parametrize("extent", [5, "M"])
def test_loops_nest_in_loops_and_reductions(extent):
    k = tl.ReduceAxis(extent)

    def element(i):
        level = tl.while_loop(lambda n: tl.sum(tl.minimum(T[k], n), k) < X[i], lambda n: n + 1, 0)

        def digits(n):
            return tl.while_loop(lambda s: s[0] > 0, lambda s: (s[0] // 10, s[1] + s[0] % 10), (n, 0))[1]

        return (
            level * 1000 + tl.while_loop(lambda n: n > 9, digits, X[i] * 991) * 100 + tl.max(collatz(T[k]), k)
        )

    x, table = np.arange(1, 24, dtype="int32"), np.int32([3, 9, 1, 6, 4])
    levels = [next(n for n in range(99) if np.minimum(table, n).sum() >= want) for want in x]
    agree(
        tl.Compute("N", element),
        {X: x, T: table},
        np.int64(levels) * 1000 + ((x * 991 - 1) % 9 + 1) * 100 + 19,
    )


def test_a_reduction_in_a_loop_that_takes_no_step_reads_nothing():
    k = tl.ReduceAxis(3)

    def repeated(i):
        step = lambda s: (s[0] + 1, s[1] + tl.sum(T[X[i] + k], k) + collatz(tl.max(X[i] + k - 2, k)))  # noqa: E731
        return tl.while_loop(lambda s: s[0] < X[i], step, (0, 0))[1]

    x, t = np.int32([-9, 2, 0, 1, -1] * 4), np.int32([3, 1, 4, 1, 5])
    expected = [n * (t[n : n + 3].sum() + collatz_in_python(n)) if n > 0 else 0 for n in x.tolist()]
    output = tl.Compute("N", repeated)
    agree(output, {X: x, T: t}, expected)
    with pytest.raises(tl.BoundsError, match="reads T out of range"):
        tl.build(output, [X, T])(x + 1, t)


def test_a_recurrence_reads_itself_where_a_loop_leads():
    def last_smaller(S, i):
        is_no_smaller = lambda j: tl.where(j >= 0, X[j] >= X[i], False)  # noqa: E731
        return tl.while_loop(is_no_smaller, lambda j: S[j], i - 1)

    def ones(S, i):
        return S[i - tl.while_loop(lambda bit: 2 * bit <= i, lambda bit: 2 * bit, 1)] + (i > 0) + X[i] * 0

    x = np.random.default_rng(0).integers(0, 20, 50, "int32")
    smaller = [max((j for j in range(i) if x[j] < x[i]), default=-1) for i in range(50)]
    for fn, expected in ((last_smaller, smaller), (ones, [n.bit_count() for n in range(50)])):
        S = tl.Recurrence("N", fn, dtype="int64")
        for found in (tl.evaluate(S, {X: x}), tl.build(S)(x), tl.build(tl.Schedule(S))(x)):
            np.testing.assert_array_equal(found, expected)
    ahead = tl.Recurrence("N", lambda S, i: tl.while_loop(lambda j: j < X[i], lambda j: j + 1 + S[j] % 2, 0))
    for run in (tl.build(ahead), lambda x: tl.evaluate(ahead, {X: x})):
        with pytest.raises(tl.BoundsError, match=r"before.*sweep"):
            run(x)


def test_an_extent_that_a_loop_finds_is_data():
    def up_to_the_root(i):
        k = tl.ReduceAxis(tl.while_loop(lambda n: n * n < i, lambda n: n + 1, 0))
        return tl.sum(X[k].astype("float32"), k)

    output, x = tl.Compute("N", up_to_the_root), np.arange(40, dtype="int32")
    s = tl.Schedule(output)
    s[output].reorder(*s[output].reduce_axes, *s[output].axes)
    with pytest.raises(tl.ScheduleError, match="depends on data"):
        tl.lower(s)
    np.testing.assert_array_equal(tl.build(output)(x), [x[x * x < i].sum() for i in x])


def test_a_start_is_a_computed_index():
    output = tl.Compute("N", lambda i: tl.while_loop(lambda j: T[j] < X[i], lambda j: j + 1, -1))
    for kernel in kernels(output, [X, T]):
        with pytest.raises(tl.BoundsError, match="reads T"):
            kernel(np.int32([1, 2]), np.int32([0, 5]))


def test_an_empty_max_in_a_step_is_an_error():
    def climb(i):
        step = lambda n: n + 1 + tl.max(T[k := tl.ReduceAxis(n)], k)  # noqa: E731
        return tl.while_loop(lambda n: n < 3, step, X[i])

    output, t = tl.Compute("N", climb), np.int32([0, 5])
    agree(output, {X: np.int32([1, 2, 9]), T: t}, np.int32([8, 8, 9]))
    for kernel in kernels(output, [X, T]):
        with pytest.raises(tl.ArgumentError, match="has no value"):
            kernel(np.int32([1, 0]), t)


def test_a_combiner_may_hold_a_loop():
    def gcd(a, b):
        return tl.while_loop(lambda s: s[1] != 0, lambda s: (s[1], s[0] % s[1]), (a, b))[0]

    k, x = tl.ReduceAxis("N"), np.arange(12, 900, 18, dtype="int32")
    common = tl.Compute((1,), lambda i: tl.reduce(gcd, X[k], k, X[0], associative=True))
    agree(common, {X: x}, np.int32([6]))


def test_a_stage_with_a_loop_may_be_inlined_into_itself():
    halved = tl.Compute("N", lambda i: tl.while_loop(lambda n: n > i, lambda n: n // 2, X[i]))
    twice = tl.Compute("N", lambda i: halved[halved[i]])
    s, x = tl.Schedule(twice), np.arange(50, 70, dtype="int32")
    s[halved].inline()
    np.testing.assert_array_equal(tl.build(s)(x), tl.evaluate(twice, {X: x}))


def test_the_state_may_be_complex():
    C = tl.Placeholder("N", "complex64", name="C")

    def turns(i):
        return tl.while_loop(lambda s: s[0].real > -9, lambda s: (s[0] * C[i], s[1] + 1), (1 + 0j, 0))

    c = np.complex64([1 + 1j, 2j, -3, 1 - 1j, -10] * 4)
    agree(tl.Compute("N", lambda i: turns(i)[0]), {C: c}, c ** np.tile([11, 6, 3, 11, 1], 4).astype("int8"))


def test_the_state_keeps_its_type():
    H = tl.Placeholder("N", "float16", name="H")
    grown = tl.Compute("N", lambda i: tl.while_loop(lambda v: v < 100, lambda v: v * H[i], 1.0))
    h, expected = np.float16([1.1, 1.7, 3]), np.float16([1, 1, 1])
    while (expected < 100).any():
        expected = np.where(expected < 100, expected * h, expected)
    agree(grown, {H: h}, expected)


@pytest.mark.parametrize(
    ("body", "initial", "message"),
    [
        (lambda n: n / 2, X[0], "the state of while_loop starts as int32, but the body makes it float64"),
        (lambda n: n + 0.5, 0, "starts as int64, but the body makes it float64"),
        (lambda s: (s[0], s[1].astype("int8")), (0, X[0]), "member 1 of the state .* int32, .* int8"),
        (lambda s: s[0], (0, 1), "must return a tuple of 2, as initial is, not one value"),
        (lambda a, b: (a, b), (0, 1), "the body of while_loop must be a function of the state"),
        (lambda n: n + 1 if n > 3 else n, X[0], "tl.where"),
        (lambda s: s, (), "at least one value"),
    ],
)
def test_mistakes(body, initial, message):
    with pytest.raises(tl.DefinitionError, match=message):
        tl.Compute((1,), lambda i: tl.while_loop(lambda s: X[i] > 0, body, initial))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_long_sum_inside_a_loop_keeps_its_accuracy(dtype):
    X, k = tl.Placeholder(200_000, dtype), tl.ReduceAxis(200_000)

    def step(state):
        return state[0] + 1, tl.sum(X[k] * state[1], k)

    Y = tl.Compute(1, lambda _: tl.while_loop(lambda state: state[0] < 1, step, (0, X[0]))[1])
    np.testing.assert_allclose(tl.build(Y)(np.full(200_000, 0.1, dtype)), [2000], rtol=1e-6)


def test_a_literal_start_is_not_refused_where_a_step_guards_it():
    def step(state, *_):
        return state[0] + 1, state[1] + tl.where(state[0] > 0, 2 ** (state[0] - 1), 0)

    looped = tl.Compute((), lambda: tl.while_loop(lambda s: s[0] < 4, step, (0, 0))[1])
    folded = tl.Compute((), lambda: tl.reduce(step, 0, tl.ReduceAxis(4), (0, 0))[1])
    assert tl.build([looped, folded])() == (7, 7)


def test_unrolled_channels_share_one_run():
    out = tl.Compute((*X.shape, 3), lambda i, c: collatz(X[i]) * c)
    s = tl.Schedule(out)
    (vectors, lanes), c = s[out].split(s[out].axes[0], 8), s[out].axes[1]
    s[out].reorder(vectors, c, lanes).unroll(c).vectorize(lanes)
    x = np.arange(1, 22, dtype="int32")
    np.testing.assert_array_equal(tl.build(s)(x), np.outer(list(map(collatz_in_python, x)), range(3)))
    assert len(nodes(innermost_loops(final(s))[0], While)) == 1


def test_the_members_of_a_tuple_and_their_checks_share_one_run():
    def found(i):
        at, steps = tl.while_loop(lambda s: s[0] > 2, lambda s: (s[0] // 2, s[1] + 1), (X[i], 0))
        return T[at] + T[at + 1], steps

    outputs = tl.Compute(X.shape, found)
    s = tl.Schedule(outputs)
    s[outputs[0]].vectorize(s[outputs[0]].axes[0], 8)
    kernel = tl.build(s, [X, T])
    given = {X: np.arange(21, dtype="int32"), T: np.int32([1, 10, 100, 1000])}
    np.testing.assert_equal(kernel(*given.values()), tl.evaluate(outputs, given))
    assert {len(nodes(loop, While)) for loop in innermost_loops(final(s))} == {1}
