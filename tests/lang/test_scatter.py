"""A Scatter that starts from a tensor, and one that skips points."""

import ctypes
import pickle
import tracemalloc

import numpy as np
import pytest

import tensorlang as tl
from tests.fuzz.harness import fenced
from tests.platforms import on_linux

FIELD = tl.Placeholder(("H", "W"), name="field")
AT, AMOUNT = tl.Placeholder(("P", 2), "int32", name="at"), tl.Placeholder("P", name="amount")
POINT = tl.ReduceAxis("P", name="p")
PLACE = AT[POINT, 0], AT[POINT, 1]
INSIDE = (PLACE[0] >= 0) & (PLACE[0] < FIELD.shape[0]) & (PLACE[1] >= 0) & (PLACE[1] < FIELD.shape[1])
INPUTS = [FIELD, AT, AMOUNT]


def arrays(shape=(37, 53), margin=0):
    rng = np.random.default_rng(0)
    at = rng.integers(-margin, np.add(shape, margin), (200, 2), "int32")
    return rng.integers(-9, 9, shape).astype("float32"), at, rng.integers(-9, 9, 200).astype("float32")


def kernels(result, inputs):
    yield lambda *given: tl.evaluate(result, dict(zip(inputs, given, strict=True)))
    yield tl.build(tl.Schedule(result), inputs)
    yield pickle.loads(pickle.dumps(tl.build(result, inputs)))


@pytest.mark.parametrize(("combine", "ufunc"), [("sum", np.add), ("max", np.maximum)])
def test_points_outside_are_skipped(combine, ufunc):
    result = tl.Scatter(FIELD.shape, PLACE, AMOUNT[POINT], POINT, combine, initial=FIELD, where=INSIDE)
    field, at, amount = arrays(margin=9)
    expected, inside = field.copy(), ((at >= 0) & (at < field.shape)).all(axis=1)
    ufunc.at(expected, tuple(at[inside].T), amount[inside])
    assert "check" not in str(tl.lower(result))
    s = tl.Schedule(result)
    s[s.rfactor(result, s[result].split(POINT, 64)[0])].parallel(s[result].reduce_axes[0])
    for kernel in (*kernels(result, INPUTS), tl.build(s, INPUTS)):
        np.testing.assert_array_equal(kernel(field, at, amount), expected)
        assert kernel(field[:0], at, amount).shape == (0, 53)


@pytest.mark.parametrize(
    "test", [lambda x: x >= 0, lambda x: (x >= 0) & (x <= 4), lambda x: (x >= 0) & (x + 1 < 5)]
)
def test_a_condition_that_lets_a_bad_point_through_keeps_the_check(test):
    X, k = tl.Placeholder("N", "int8"), tl.ReduceAxis("N")
    with pytest.raises(tl.BoundsError):
        tl.build(tl.Scatter((4,), X[k], 1, k, where=test(X[k])))(np.int8([1, 4, 127]))


def test_a_skipped_point_reads_nothing_and_a_taken_one_is_checked():
    X, k = tl.Placeholder("N", "int32", name="X"), tl.ReduceAxis("N")
    last = X.shape[0] - 1
    pairs = tl.Scatter((4,), X[k + 1], X[X[k]], k, where=tl.where(k < last, X[k] >= 0, False), name="pairs")
    for kernel in kernels(pairs, [X]):
        np.testing.assert_array_equal(kernel(np.int32([3, 1, 2, 1])), [0, 3, 1, 0])
        np.testing.assert_array_equal(kernel(np.int32([-1, -5, 0, 3])), [0, 0, 0, -1])
        with pytest.raises(tl.BoundsError, match="pairs"):
            kernel(np.int32([0, 4]))


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[3:, 5:].T])
def test_in_place_it_touches_only_its_points_and_nothing_if_one_is_bad(view):
    kernel = tl.build(tl.Scatter(FIELD.shape, PLACE, AMOUNT[POINT], POINT, initial=FIELD), INPUTS)
    field, at, amount = arrays((300, 300))
    field, at = view(field), at % 290
    expected = field.copy()
    for _ in range(2):
        np.add.at(expected, tuple(at.T), amount)
        tracemalloc.start()
        kernel(field, at, amount, out=field)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4096
    at[-1] = 300
    with pytest.raises(tl.BoundsError, match="index 300"):
        kernel(field, at, amount, out=field)
    np.testing.assert_array_equal(field, expected)


def test_a_failure_leaves_a_start_whole_that_was_read_through_a_copy():
    kernel = tl.build(tl.Scatter(FIELD.shape, PLACE, AMOUNT[POINT], POINT, initial=FIELD), INPUTS)
    field, at, amount = arrays((9, 9))
    before, at[-1] = field.copy(), 9
    with pytest.raises(tl.BoundsError):
        kernel(field.T, at, amount, out=field)
    np.testing.assert_array_equal(field, before)


@on_linux
def test_in_place_it_makes_no_pass_over_the_field():
    """Only the pages of its points may be touched."""

    def protect(array, access):
        start, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
        assert ctypes.pythonapi.mprotect(start, size, access) == 0

    patch, (y, x) = tl.Placeholder((2, 3), name="patch"), (tl.ReduceAxis(2), tl.ReduceAxis(3))
    field, (_, at, amount) = fenced(np.zeros((64, 4096), "float32"), at_end=False), arrays((2, 9))
    protect(field[16:], 0)
    tl.build(tl.Scatter(FIELD.shape, PLACE, AMOUNT[POINT], POINT, initial=FIELD))(
        field, at, amount, out=field
    )
    added = tl.Scatter(FIELD.shape, (y + 1, x + 5), patch[y, x], [y, x], initial=FIELD)
    tl.build(added)(field, np.ones((2, 3), "float32"), out=field)
    total = field[:16].sum()
    protect(field[16:], 3)
    assert total == amount.sum() + 6


def test_values_that_read_the_field_see_it_as_it_was():
    result = tl.Scatter(FIELD.shape, PLACE, FIELD[PLACE], POINT, initial=FIELD)
    field, at, _ = arrays((5, 5))
    expected = field.copy()
    np.add.at(expected, tuple(at.T), field[tuple(at.T)])
    np.testing.assert_array_equal(tl.build(result)(field, at, out=field), expected)


def test_rows_are_added_to_a_table_that_is_computed():
    rows, column = tl.Placeholder(("P", "W"), name="rows"), tl.ReduceAxis("W")
    decayed = tl.Compute(FIELD.shape, lambda y, x: FIELD[y, x] / 2)
    field, at, _ = arrays()
    given = np.arange(200 * 53, dtype="float32").reshape(200, 53) % 7
    for start, expected in ((FIELD, field.copy()), (decayed, field / 2)):
        keeps = rows[POINT, column] != 3
        index = PLACE[0], column
        result = tl.Scatter(
            FIELD.shape, index, rows[POINT, column], [POINT, column], initial=start, where=keeps
        )
        np.add.at(expected, at[:, 0], given * (given != 3))
        for kernel in kernels(result, [FIELD, AT, rows]):
            np.testing.assert_array_equal(kernel(field, at, given), expected)
        out = field.copy()
        np.testing.assert_array_equal(kernel(out, at, given, out=out), expected)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16", "complex64"])
def test_the_result_has_the_type_of_its_start(dtype):
    counts = tl.Placeholder((9,), dtype)
    result, at = tl.Scatter((9,), PLACE[0], 1, POINT, initial=counts), arrays((9, 9))[1]
    found = np.ones(9, dtype)
    tl.build(result, [counts, AT])(found, at, out=found)
    np.testing.assert_array_equal(found, 1 + np.bincount(at[:, 0]))


def test_mistakes():
    with pytest.raises(tl.DefinitionError, match=r"shape \(4, 4\), so it cannot start from field"):
        tl.Scatter((4, 4), PLACE, 1, POINT, initial=FIELD)
    with pytest.raises(tl.DefinitionError, match="at, which is int32, so it cannot take values of float"):
        tl.Scatter(AT.shape, PLACE, AMOUNT[POINT], POINT, initial=AT)
    with pytest.raises(tl.DefinitionError, match="uses other"):
        tl.Scatter(FIELD.shape, PLACE, 1, POINT, where=tl.ReduceAxis(3, name="other") > 0)
