"""Funcs and extended tensors, against NumPy."""

import pickle

import numpy as np
import pytest

import tensorlang as tl
from tests.samples import M, N, check, data, scratch

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def agree(output, given, expected):
    """By the evaluator, by plain loops and by the automatic schedule."""
    np.testing.assert_array_equal(tl.evaluate(output, given), expected)
    for what in (tl.Schedule(output), output):
        check(tl.build(what, list(given)), list(given.values()), expected)


@pytest.mark.parametrize("mode", MODES)
def test_extend_is_a_pad_of_any_width(mode):
    A = tl.Placeholder((M, N), name="A")
    E = tl.extend(A, mode)
    kernel = tl.build(out := tl.Compute((M + 9, N + 25), lambda y, x: E[y - 7, x - 11]))
    for a in (data(1, 1), data(2, 3), data(8, 40)):
        expected = np.pad(a, [(7, 2), (11, 14)], mode)
        check(kernel, [a], expected)
        np.testing.assert_array_equal(tl.evaluate(out, {A: a}), expected)


@pytest.mark.parametrize(("size", "width"), [(4, (4, 3)), (4, (9, 5)), (1, (1, 2)), ("N", (6, 2))])
def test_a_symmetric_pad(size, width):
    A, a = tl.Placeholder((size,), name="A"), data(3 if size == "N" else size)
    agree(tl.pad(A, width, "symmetric"), {A: a}, np.pad(a, width, "symmetric"))


def test_a_choice_and_a_max_need_a_value_only_where_they_are_read():
    A, codes = tl.Placeholder((N,), name="A"), tl.Placeholder((N,), "int32", name="codes")
    by_place = tl.Func(lambda x: tl.choose(x, [A[0], A[1]]))
    by_data = tl.Func(lambda x: tl.choose(codes[x], [1, A[x]]))
    peak = tl.Func(lambda x: tl.max(A[k := tl.ReduceAxis(x)], k))
    a, given = np.float32([3, 1, 4, 1, 5]), np.int32([1, 7, 0, 7, 1])
    for func, is_read, expected in (
        (by_place, lambda i: i < 2, [3, 1, 0, 0, 0]),
        (by_data, lambda i: i % 2 == 0, [3, 0, 1, 0, 5]),
        (peak, lambda i: i > 0, [0, 3, 3, 4, 4]),
    ):
        out = tl.Compute((N,), lambda i, func=func, is_read=is_read: tl.where(is_read(i), func[i], 0))
        agree(out, {A: a, codes: given}, np.float32(expected))
        with pytest.raises(tl.TensorlangError, match=r"index of choose|has no value"):
            tl.build(tl.Compute((N,), lambda i, func=func: func[i]), [A, codes])(a, given)


def test_each_member_has_to_be_in_range_only_where_it_is_read():
    A, k, a = tl.Placeholder((N,), name="A"), tl.ReduceAxis(2), np.float32([3, 1, 4])
    here, ahead, pair = tl.Func(lambda x: (A[x], A[x + 1], tl.sum(A[x - 1 + k], k)))
    out = tl.Compute((N,), lambda i: here[i] + ahead[i - 1] + tl.where(i > 0, pair[i], 0))
    agree(out, {A: a}, np.float32([6, 6, 13]))
    for outside in (lambda i: here[i] + ahead[i], lambda i: here[i] + pair[i]):
        with pytest.raises(tl.BoundsError, match="reads A out of range"):
            tl.build(tl.Compute((N,), outside))(a)


def test_a_masked_read_with_a_huge_stride_compiles():
    A = tl.Placeholder((N,), name="A")
    E = tl.extend(A, "constant")
    s = tl.Schedule(out := tl.Compute((N,), lambda i: E[i * 10**9]))
    s[out].vectorize(s[out].axes[0], 16)
    check(tl.build(s), [np.float32([3, 1, 4])], np.float32([3, 0, 0]))


def test_constant_corners_are_numpys():
    A, a, values = tl.Placeholder((2, 3), name="A"), data(2, 3), [(1, 2), (3, 4)]
    E = tl.extend(A, "constant", values)
    agree(tl.Compute((6, 7), lambda y, x: E[y - 2, x - 2]), {A: a}, np.pad(a, 2, constant_values=values))


def pyramid():
    A = tl.Placeholder((N,), name="A")
    E = tl.extend(A)
    down = tl.Func(lambda x: E[2 * x - 1] + 2 * E[2 * x] + E[2 * x + 1], name="down")
    return A, down, tl.Compute(A.shape, lambda x: A[x] - down[(x - 1) // 2] + down[-1], name="out")


def numpy_pyramid(a):
    padded = np.pad(a, 3, "edge")
    down = padded[:-2:2] + 2 * padded[1:-1:2] + padded[2::2]
    return a - down[(np.arange(len(a)) + 1) // 2] + down[0]


def test_it_is_computed_over_what_its_readers_need():
    A = tl.Placeholder((20,), name="A")
    F = tl.Func(lambda x: x * x, name="F")
    out = tl.Compute((20,), lambda i: A[i] * F[i - 3] + F[2 * i + 1])
    assert scratch(tl.Schedule(out)) == {"F": "43"}
    i = np.arange(20, dtype="f4")
    agree(out, {A: data(20)}, data(20) * (i - 3) ** 2 + (2 * i + 1) ** 2)


def test_it_is_scheduled_pickled_and_printed_like_any_stage():
    _, down, out = pickle.loads(pickle.dumps(pyramid()))
    s = tl.Schedule(out)
    outer, _ = s[out].split(s[out].axes[0], 16)
    s[down].compute_at(out, outer).store_root().vectorize(s[down].axes[0], 4)
    names = {"tl": tl, "out": out}
    exec(str(s), names)
    assert down in s and str(tl.lower(names["s"])) == str(tl.lower(s))
    kernel = pickle.loads(pickle.dumps(tl.build(s)))
    for size in (1, 2, 37):
        check(kernel, [data(size)], numpy_pyramid(data(size)))
    assert kernel(data(0)).shape == (0,)
    assert "down[x] = " in str(tl.show(out)) and repr(down) == "Func(rank 1, float32, name='down')"


def test_only_the_points_that_are_read_must_be_in_range():
    A, where = tl.Placeholder((M,), name="A"), tl.Placeholder((N,), "uint8", name="where")
    F = tl.Func(lambda x: A[x] * 2, name="F")
    G = tl.Func(lambda x: F[x] + F[x + 1], name="G")
    a, places = data(5), np.uint8([3, 0, 9])
    guarded = tl.Compute((N,), lambda i: tl.where(where[i] < 4, G[where[i]], -1))
    agree(guarded, {A: a, where: places}, np.float32([2 * (a[3] + a[4]), 2 * (a[0] + a[1]), -1]))
    shifted = tl.Compute((M,), lambda i: tl.where(i > 0, G[i - 1], 0))
    agree(shifted, {A: a}, np.append(np.float32(0), 2 * (a[1:] + a[:-1])))
    for bad in (tl.Compute((N,), lambda i: G[where[i]]), tl.Compute((M,), lambda i: G[i])):
        with pytest.raises(tl.BoundsError, match="F reads A"):
            tl.evaluate(bad, {A: a, where: places})
        with pytest.raises(tl.BoundsError, match="F reads A"):
            tl.build(tl.Schedule(bad), [A, where])(a, places)


def test_a_read_with_no_bound_is_inlined():
    A, offsets = tl.Placeholder((N,), name="A"), tl.Placeholder((N,), "int32", name="offsets")
    E, k = tl.extend(A, "wrap"), tl.ReduceAxis(3)
    F = tl.Func(lambda x: tl.sum(E[x + k], axis=k), name="F")
    out = tl.Compute((N,), lambda i: tl.sum(F[i + offsets[i] + k], axis=k), name="out")
    a, moves = data(5), np.int32([0, -(2**31), 2**31 - 1, 7, -3])
    taps = (np.arange(5) + moves)[:, None] + np.add.outer(range(3), range(3)).ravel()
    agree(out, {A: a, offsets: moves}, a[taps % 5].sum(1))
    with pytest.raises(tl.ScheduleError, match="F has no stage: no index at which it is read has a bound"):
        tl.Schedule(out)[F]


A, places = tl.Placeholder((N,), name="A"), tl.Placeholder((N,), "int64", name="I")
k = tl.ReduceAxis(N)
F = tl.Func(lambda x: tl.sum(A[k] * x, axis=k), name="F")
MISTAKES = {
    "F is a Func.*cannot be an output": lambda: tl.build(F),
    "cannot be an output. Take a part": lambda: tl.evaluate(F, {A: data(3)}),
    "so it cannot be an output": lambda: tl.Graph().compute(F, {}),
    "it has no shape": lambda: F.shape,
    "F is a Func": lambda: F + A,
    "F is a Func.*no shape": lambda: tl.ops.topk(F, 1),
    "no border to pad": lambda: tl.pad(F, 1),
    "no border to extend": lambda: tl.extend(F),
    "cannot extend A in mode 'mirror'": lambda: tl.extend(A, "mirror"),
    "takes no constant_values": lambda: tl.extend(A, constant_values=1),
    "F has rank 1, so it takes 1 index, not 2": lambda: F[0, 0],
    "rank unknown": lambda: tl.Func(lambda *i: 0),
    "Found tuple": lambda: tl.Func((3, 4), lambda y, x: 0),
    r"out reads F\[.*I\[i\].*\], whose index has no bound": lambda: tl.build(
        tl.Compute((N,), lambda i: F[places[i]], name="out")
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake(message):
    with pytest.raises(tl.DefinitionError, match=message):
        MISTAKES[message]()


def test_a_coordinate_past_int64_is_not_taken_for_a_negative_one():
    X, D = tl.Placeholder(3), tl.Placeholder(1, "uint64")
    kernel, x = tl.build(tl.Compute(1, lambda i: tl.extend(X)[D[i]]), [X, D]), np.float32([1, 2, 3])
    assert kernel(x, np.uint64([2**62])) == [3]
    with pytest.raises(tl.BoundsError, match=r"2\*\*63 or more"):
        kernel(x, np.uint64([2**63]))


@pytest.mark.parametrize("size", [200, N])
def test_a_pyramid_computes_little_of_a_border_that_no_longer_changes(size):
    A, k = tl.Placeholder((size,), "int32", name="A"), tl.ReduceAxis(4)
    levels = [tl.extend(A)]
    for n in range(6):
        levels.append(
            tl.Func(lambda x, f=levels[-1]: tl.sum(f[2 * x + k - 1] * (k + 1), k), name=f"level{n}")
        )
    out = tl.Compute(((size + 63) // 64 + 8,), lambda x: levels[-1][x - 4])
    s = tl.Schedule(out)
    for length in [1, 7, 200] if size is N else [200]:
        a = data(length, dtype="int32")
        check(tl.build(s), [a], tl.evaluate(out, {A: a}))
    assert tl.build(tl.Compute((), lambda: A[0] * 0 + s.tensor("level0").shape[0]))(a) < 120
