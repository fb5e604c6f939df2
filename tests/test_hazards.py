"""The kinds of fault that users report most against tensor compilers, each by a small sample."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir.stmt import Store
from tests.platforms import on_posix
from tests.samples import M, N, blur, check, data, final, matmul, nodes, numpy_blur, scratch, vectorized


def elementwise(formula, *arrays):
    """The results of scalar code and of vector code."""
    inputs = [tl.Placeholder(array.shape, array.dtype) for array in arrays]
    out = tl.Compute(arrays[0].shape, lambda i: formula(*[A[i] for A in inputs]))
    return [tl.build(s, inputs)(*arrays) for s in (tl.Schedule(out), vectorized(out))]


@pytest.mark.parametrize(
    "formula",
    [
        lambda i: (-3 * (i - 4 + 5)) // 6,
        lambda i: i // -2,
        lambda i: i % -3,
        lambda i: (4 * (i // 8) + i % 8) % 8,
    ],
)
def test_indices_floor_as_in_python(formula):
    out = tl.Compute((24,), lambda i: formula(i))
    for s in (tl.Schedule(out), vectorized(out)):
        assert tl.build(s)().tolist() == [formula(i) for i in range(24)]


@pytest.mark.parametrize("index", [lambda i: (i - 1) % 4, lambda i: (4 * (i // 8) + i % 8) % 8])
def test_subscripts_floor_as_in_python(index):
    A, a = tl.Placeholder((8,)), np.arange(8, dtype="f")
    check(tl.build(vectorized(tl.Compute((24,), lambda i: A[index(i)]))), [a], a[index(np.arange(24))])


def test_data_floors_as_in_numpy_and_never_traps():
    assert np.all(np.equal(elementwise(lambda a, b: a % b, np.float32([5]), np.float32([-3])), -1))
    a, b = np.int32([-(2**31), 7, -7, 7]), np.int32([-1, 0, 2, -2])
    for formula in (lambda a, b: a // b, lambda a, b: a % b):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(elementwise(formula, a, b), [formula(a, b)] * 2)


def test_an_inner_part_split_by_more_than_it_has_writes_each_item_once():
    A = tl.Placeholder((16,))
    B = tl.Compute((16,), lambda i: A[i] + 1)
    s = tl.Schedule(B)
    outer, inner = s[B].split(s[B].axes[0], 2)
    middle, last = s[B].split(inner, 4)
    s[B].reorder(last, middle, outer)
    a = data(16)
    tl.build(s)(a, out=a)  # in place, so that a second write would add again
    np.testing.assert_array_equal(a, data(16) + 1)


def test_tails_touch_no_byte_past_the_end():
    A, B = tl.Placeholder((N,), "int8"), tl.Placeholder((N,), "int8")
    kernel = tl.build(vectorized(tl.Compute((N,), lambda i: A[i] + B[i]), 32))
    for n in (1, 9):
        check(kernel, [data(n, dtype="int8")] * 2, 2 * data(n, dtype="int8"))


def test_255_items_split_by_64_are_vector_code_throughout():
    A = tl.Placeholder((255,))
    s = vectorized(tl.Compute((255,), lambda i: A[i] * 2), 64)
    assert {store.value.lanes for store in nodes(final(s), Store)} <= {64, 63}  # the last may be under a mask
    check(tl.build(s), [data(255)], data(255) * 2)


def test_a_vectorized_window_that_slides_backward():
    A = tl.Placeholder((1026,))
    f = tl.Compute((1026,), lambda x: A[x] * 2)
    g = tl.Compute((1024,), lambda x: f[1023 - x] + f[1024 - x] + f[1025 - x])
    s = vectorized(g)
    s[f].store_root().compute_at(g, s[g].axes[0]).vectorize(s[f].axes[0], 8)
    check(tl.build(s), [data(1026)], np.convolve(2 * data(1026), np.ones(3, "f"), "valid")[::-1])


def test_a_producer_inside_only_one_of_its_consumers():
    _, P, Q = blur()
    s = tl.Schedule([Q, tl.Compute((M,), lambda y: P[y, 0], name="other")])
    s[P].compute_at(Q, s[Q].axes[0])
    with pytest.raises(tl.ScheduleError, match="other reads it outside that loop"):
        tl.lower(s)


def test_sliding_across_a_parallel_loop():
    _, P, Q = blur()
    s = tl.Schedule(Q)
    y, _ = s[Q].axes
    s[P].store_root().compute_at(s[Q].parallel(y), y)
    with pytest.raises(tl.ScheduleError, match=r"threads would share its window.\n.*store_at\(Q, y\)"):
        tl.lower(s)


def test_a_cached_sum_ordered_space_reduce_space():
    X, k = tl.Placeholder((4, 5, 6)), tl.ReduceAxis(5)
    total = tl.Compute((4, 6), lambda i, j: tl.sum(X[i, k, j], axis=k))
    s = tl.Schedule(total)
    local = s[s.cache_write(total)]
    local.reorder(local.axes[0], k, local.axes[1]).compute_at(total, s[total].axes[0])
    check(tl.build(s), [data(4, 5, 6)], data(4, 5, 6).sum(1))


def reduced(reduction, a):
    A, k = tl.Placeholder((N,), a.dtype), tl.ReduceAxis(N)
    out = tl.Compute((), lambda: reduction(A[k], axis=k))
    s = tl.Schedule(out)
    s[out].vectorize(k, 8)
    return tl.build(s)(a)


def test_reductions_start_right():
    check(tl.build(matmul()[2]), [data(4, 0), data(0, 4)], np.zeros((4, 4), "f"))
    assert reduced(tl.max, np.full(11, -np.inf, "f")) == -np.inf


@pytest.mark.parametrize("dtype", ["int32", "uint8", "float32"])
def test_a_masked_lane_never_enters_a_min(dtype):
    assert reduced(tl.min, np.arange(5, 16).astype(dtype)) == 5


def test_a_fold_by_subtraction_has_no_rfactor():
    A, k = tl.Placeholder((N,)), tl.ReduceAxis(N)
    fold = tl.Compute((), lambda: tl.reduce(lambda a, b: a - b, A[k], k, 0.0))
    with pytest.raises(tl.ScheduleError, match="not declared associative"):
        tl.Schedule(fold).rfactor(fold, k)


def test_nan_wins_a_maximum():
    assert np.isnan(elementwise(tl.maximum, np.float32([np.nan, 1]), np.float32([1, np.nan]))).all()
    assert np.isnan(reduced(tl.max, np.float32([2, np.nan])))


def test_over_two_to_the_31_elements():
    """The zeros are pages that nobody has touched, and only every millionth element is read."""
    step = 1 << 20
    A = tl.Placeholder((N,), "uint8")
    a = np.zeros((1 << 31) + 2 * step + 1, np.uint8)
    a[-1], a[1 << 31] = 7, 5
    out = tl.Compute(((N + step - 1) // step,), lambda i: A[step * i] + A[N - 1 - i])
    np.testing.assert_array_equal(tl.build(vectorized(out))(a), a[::step] + a[::-1][:2051])
    k = tl.ReduceAxis(N)
    total = tl.Compute((), lambda: tl.sum((k % 256).astype("uint8"), axis=k, dtype="uint8") + A[-1])
    s = tl.Schedule(total)
    s[total].vectorize(k, 256)
    assert tl.build(s)(a[:-step]) == 0 and tl.build(s)(a[: (1 << 31) + 4]) == 6


def test_a_stride_over_two_to_the_31_bytes():
    a = np.zeros((2, (1 << 31) + 8), np.uint8)
    a[1, -3:] = 1, 2, 3
    A = tl.Placeholder((M, N), "uint8")
    kernel = tl.build(vectorized(tl.Compute((3, M), lambda x, y: A[y, N - 3 + x])))
    for given in (a, a[:, -3:]):
        assert kernel(given).tolist() == [[0, 1], [0, 2], [0, 3]]


def test_the_call():
    A = tl.Placeholder((N,))
    np.testing.assert_array_equal(
        tl.build(vectorized(tl.Compute((N,), lambda i: 2 * A[i])))(data(40)[1:]), 2 * data(40)[1:]
    )
    with pytest.raises(tl.ArgumentError, match=r"K"):
        tl.build(tl.Schedule(matmul()[2]))(data(4, 5), data(7, 4))
    P = tl.pad(A, 1)
    a = data(40)
    tl.build(vectorized(tl.Compute((N,), lambda i: P[i] + P[i + 1] + P[i + 2])))(a, out=a)
    np.testing.assert_array_equal(a, np.convolve(data(40), np.ones(3), "same"))


@pytest.fixture(scope="module")
def parallel_blur():
    _, P, Q = blur()
    s = vectorized(Q)
    band, row = s[Q].split(s[Q].axes[0], 8)
    s[P].store_at(s[Q].parallel(band), band).compute_at(Q, row)
    kernel = tl.build(s)
    return lambda rows: np.array_equal(kernel(data(rows, 300)), numpy_blur(data(rows, 300)))


@pytest.mark.filterwarnings("ignore:.*fork")
@on_posix
def test_a_parallel_kernel_runs_after_a_fork(parallel_blur):
    assert parallel_blur(200)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not parallel_blur(201)))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_eight_threads_call_one_kernel(parallel_blur):
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(parallel_blur, range(100, 180)))


def test_many_live_scratch_buffers_on_a_small_stack():
    A = tl.Placeholder((2048,))
    parts = [tl.Compute((2048,), lambda i, n=n: A[i] + n) for n in range(40)]
    s = tl.Schedule(tl.Compute((2048,), lambda i: sum(part[2047 - i] for part in parts)))
    assert len(scratch(s)) == 40
    kernel, a = tl.build(s), data(2048)
    usual = threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            np.testing.assert_array_equal(pool.submit(kernel, a).result(), 40 * a[::-1] + 780)
    finally:
        threading.stack_size(usual)


@pytest.mark.parametrize(
    "habit", [lambda x: 1.0 if x == 0 else x, lambda x: max(x, 0), lambda x: x > 0 and x < 1, lambda x: not x]
)
def test_python_habits(habit):
    A = tl.Placeholder((N,))
    with pytest.raises(tl.DefinitionError, match=r"tl\.where.*&.*tl\.maximum"):
        tl.Compute((N,), lambda i: habit(A[i]))


@pytest.mark.parametrize(("dtype", "count"), [("uint64", 2**63), ("uint64", 2**64 - 1), ("int64", 2**41)])
def test_an_extent_from_data_is_never_cut_short(dtype, count):
    counts, is_wanted = tl.Placeholder(2, dtype), tl.Placeholder(2, "bool")
    totals = tl.Compute(2, lambda i: tl.where(is_wanted[i], tl.sum(1, axis=tl.ReduceAxis(counts[i])), -1))
    given = np.array([3, count], dtype)

    def evaluated(*arrays):
        return tl.evaluate(totals, dict(zip((counts, is_wanted), arrays, strict=True)))

    for call in (tl.build(totals), tl.build(tl.Schedule(totals)), evaluated):
        assert call(given, np.array([True, False])).tolist() == [3, -1]
        with pytest.raises(tl.BoundsError, match=r"extent .* over 2\*\*40"):
            call(given, np.array([True, True]))
