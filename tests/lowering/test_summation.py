"""Long float32 sums stay within 1e-5 under every schedule. Equal terms are the worst case."""

import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorlang as tl
from tests.samples import matmul, runnable

TENTH = float(np.float32(0.1))
LONG = 100_003


def tenths(*shape):
    return np.full(shape, 0.1, np.float32)


def total_of(shape, dtype="float32"):
    A = tl.Placeholder(shape, dtype, name="A")
    axes = [tl.ReduceAxis(size) for size in A.shape]
    return tl.Compute((), lambda: tl.sum(A[tuple(axes)], axes), name="S")


def column_sums(shape):
    A = tl.Placeholder(shape, name="A")
    k = tl.ReduceAxis(A.shape[0])
    return tl.Compute(A.shape[1:], lambda j: tl.sum(A[k, j], k), name="S")


@pytest.mark.parametrize("schedule", [tl.Schedule, tl.autoschedule])
def test_ten_million_terms(schedule):
    kernel = tl.build(schedule(total_of(("N",))))
    assert_allclose(kernel(tenths(10**7)), 1e6, rtol=1e-5)
    assert kernel(np.ones(4 * 10**7, np.float32)) == 4e7


def test_every_term_counts_once_and_no_constant_is_far_off():
    kernel = tl.build(tl.Schedule(total_of(("N",))))
    for n in (0, 1, 511, 512, 513, 1024, 1025, 5000):
        assert kernel(np.arange(n, dtype=np.float32)) == n * (n - 1) // 2
    for value in np.random.default_rng(0).uniform(1, 2, 500).astype(np.float32):
        assert_allclose(kernel(np.full(2048, value)), 2048 * float(value), rtol=1e-5)


def test_infinities_and_nans_come_through():
    kernel = tl.build(tl.Schedule(total_of(("N",))))
    for first, last in [(np.inf, 1), (1, -np.inf), (np.inf, -np.inf), (np.nan, 1), (3e38, 3e38)]:
        x = np.float32([first, *[1] * 2000, last])
        with np.errstate(all="ignore"):
            assert_array_equal(kernel(x), x.sum())


STEPS = {
    "plain": lambda s, S, k: None,
    "short blocks": lambda s, S, k: s[S].split(k, 2),
    "long blocks": lambda s, S, k: s[S].split(k, 50_000),
    "strided": lambda s, S, k: s[S].reorder(*reversed(s[S].split(k, 2))),
    "unrolled": lambda s, S, k: s[S].unroll(k, 3),
    "unrolled blocks": lambda s, S, k: s[S].unroll(s[S].split(s[S].split(k, 1000)[1], 250)[0]),
    "vectorized": lambda s, S, k: s[S].vectorize(k, 4),
    "long parts": lambda s, S, k: s.rfactor(S, s[S].split(k, 2)[1]),
    "many parts": lambda s, S, k: s.rfactor(S, s[S].split(k, 2)[0]),
    "cached": lambda s, S, k: s.cache_write(S),
}


@pytest.mark.parametrize("size", ["N", LONG])
@pytest.mark.parametrize("steps", STEPS)
def test_under_each_step(steps, size):
    s = tl.Schedule(S := total_of((size,)))
    STEPS[steps](s, S, *s[S].reduce_axes)
    kernel = tl.build(s)
    assert_allclose(kernel(tenths(LONG)), LONG * TENTH, rtol=1e-5)
    assert kernel(np.arange(LONG, dtype=np.float32) % 7) == (np.arange(LONG) % 7).sum()


@pytest.mark.parametrize("shape", [(50_000, 3), (3, 50_000), (300, 400), (40, 50, 60)])
@pytest.mark.parametrize("symbolic", [False, True])
def test_several_axes(shape, symbolic):
    kernel = tl.build(tl.Schedule(total_of(tuple("LMN"[: len(shape)]) if symbolic else shape)))
    assert_allclose(kernel(tenths(*shape)), np.prod(shape) * TENTH, rtol=1e-5)


ORDERS = {
    "rows": lambda stage, j, k: stage.reorder(k, j),
    "parallel rows": lambda stage, j, k: stage.reorder(k, j).vectorize(j, 2).parallel(j),
    "registers": lambda stage, j, k: stage.reorder(k, lane := stage.split(j, 4)[1]).vectorize(lane),
    "passes": lambda stage, j, k: stage.reorder(*(parts := stage.split(k, 4))[:1], j, parts[1]),
    "long passes": lambda stage, j, k: stage.reorder(*(parts := stage.split(k, 40_000))[:1], j, parts[1]),
}


@pytest.mark.parametrize("shape", [("M", "N"), (LONG, 5)])
@pytest.mark.parametrize("order", ORDERS)
def test_an_array_of_accumulators(order, shape):
    s = tl.Schedule(S := column_sums(shape))
    ORDERS[order](s[S], *s[S].axes, *s[S].reduce_axes)
    kernel, x = tl.build(s), tenths(LONG, 5) * np.arange(5, dtype=np.float32)
    for rows in [LONG, 600, 3, 0] if shape[0] == "M" else [LONG]:
        assert_allclose(kernel(x[:rows]), x[:rows].sum(0, np.float64), rtol=1e-5)


def test_an_extent_that_is_data():
    counts, A = tl.Placeholder((4,), "int32"), tl.Placeholder(("N",))
    S = tl.Compute((4,), lambda i: tl.sum(A[(k := tl.ReduceAxis(counts[i]))], k))
    lengths = np.int32([LONG, 0, 3, 513])
    assert_allclose(tl.build(tl.Schedule(S), [counts, A])(lengths, tenths(LONG)), lengths * TENTH, rtol=1e-5)


def test_inner_sums_siblings_and_a_sum_written_with_reduce():
    A, k = tl.Placeholder((LONG,)), tl.ReduceAxis(LONG)
    inner = tl.Compute((2,), lambda i: tl.sum(A[k], k) + tl.sum(A[k] * A[k], k) * i)
    total, most = tl.Compute((), lambda: tl.sum(A[k], k)), tl.Compute((), lambda: tl.max(A[k], k))
    folded = tl.Compute((), lambda: tl.reduce(lambda a, b: a + b, A[k], k, 7.0, associative=True))
    s = tl.Schedule([inner, total, most, folded])
    s[most].compute_with(total)
    s[folded].split(k, 300)
    exact = LONG * TENTH
    expected = [[exact, exact * (1 + TENTH)], exact, TENTH, exact + 7]
    for found, value in zip(tl.build(s)(tenths(LONG)), expected, strict=True):
        assert_allclose(found, value, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats(dtype):
    x = np.full(1 << 23, 0.0071, dtype)
    assert tl.build(tl.Schedule(total_of(("N",), dtype)))(x) == dtype(x.sum(dtype=np.float64))


def test_what_numpy_adds_in_order_is_added_in_order():
    A, k, x = tl.Placeholder((LONG,)), tl.ReduceAxis(LONG), tenths(LONG)
    folded = tl.Compute((), lambda: tl.reduce(lambda a, b: a + b, A[k], k, 0.0))
    for total in (folded, tl.Scatter((1,), 0, A[k], k)):
        assert tl.build(tl.Schedule(total))(x) == np.cumsum(x)[-1]
    assert_array_equal(tl.ops.cumsum(x), np.cumsum(x))


def test_a_short_static_sum_has_no_total():
    s = tl.Schedule(S := total_of((16, 32)))
    assert "S_total" not in str(tl.lower(s))
    s.rfactor(S, s[S].reduce_axes[1])
    assert "_total" not in str(tl.lower(s))


def test_a_register_tile_keeps_its_inner_loop():
    *_, C = matmul()
    s = tl.Schedule(C)
    _, _, ii, ji = s[C].tile(*s[C].axes, 6, 16)
    s[C].reorder(*s[C].reduce_axes, ii, ji).unroll(ii).vectorize(ji)
    kernel = tl.build(s, target=runnable("avx2"))
    assert_allclose(kernel(tenths(7, LONG), tenths(LONG, 17)), LONG * TENTH**2, rtol=1e-5)
    loops = [block.partition("\tj")[0] for block in re.split(r"^\.LBB\w+:", kernel.assembly, flags=re.M)]
    assert any(
        loop.count("vfmadd") == 12 and not re.search(r"ymm.*%r[sb]p|%r[sb]p.*ymm", loop) for loop in loops
    )


def test_automatic_products_and_windows_of_any_depth():
    *_, C = matmul()
    deep = 1_000_003
    assert_allclose(tl.build(C)(tenths(2, deep), tenths(deep, 3)), deep * TENTH**2, rtol=1e-5)
    X, W = tl.Placeholder((2048, 3, 18)), tl.Placeholder((4, 2048, 3, 3))
    c, y, x = map(tl.ReduceAxis, W.shape[1:])
    conv = tl.Compute((4, 16), lambda o, j: tl.sum(X[c, y, j + x] * W[o, c, y, x], [c, y, x]))
    found = tl.build(conv, [X, W])(tenths(*X.shape), np.ones(W.shape, np.float32))
    assert_allclose(found, 2048 * 9 * TENTH, rtol=1e-5)
