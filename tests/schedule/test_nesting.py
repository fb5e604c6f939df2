"""A sum within a sum, as one stage."""

import pickle
import random

import numpy as np
import pytest

import tensorlang as tl

rng = np.random.default_rng(0)
A = tl.Placeholder(("M", 5, 20), "int8", name="A")
W = tl.Constant(rng.integers(0, 256, (5, 10, 37), "u1"), name="W")
S = tl.Constant(rng.random((5, 37), "f4"), name="S")
b, k = tl.ReduceAxis(5, name="b"), tl.ReduceAxis(10, name="k")


def nibbles(i, block, j):
    low, high = (each.astype("int32") for each in (W[block, k, j] & 15, W[block, k, j] >> 4))
    return tl.sum(A[i, block, k] * low + A[i, block, k + 10] * high, k, dtype="int32")


T = tl.Compute((A.shape[0], 5, 37), nibbles, name="T")
U = tl.Compute((5, 37), lambda block, j: S[block, j] * 2, name="U")
C = tl.Compute((A.shape[0], 37), lambda i, j: tl.sum(T[i, b, j].astype("f4") * U[b, j], b) + 1, name="C")


def assert_right(s):
    kernel = tl.build(s)
    for rows in (0, 1, 11):
        a = rng.integers(-128, 128, (rows, 5, 20), "i1")
        np.testing.assert_allclose(kernel(a), tl.evaluate(C, {A: a}), rtol=1e-5, atol=1e-2)


@pytest.mark.parametrize("seed", range(8))
def test_any_legal_order_of_split_loops(seed):
    choice, s = random.Random(seed), tl.Schedule(C)
    stage = s[s.nest(T, C)]
    (i, j), reducing = stage.axes, [x for axis in (b, k) for x in stage.split(axis, choice.randint(2, 4))]
    elements, order = [*stage.split(i, 3), *stage.split(j, 8)], list(reducing)
    for loop in elements:
        order.insert(choice.randint(0, len(order)), loop)
    stage.reorder(*order).unroll(choice.choice([elements[1], reducing[1], reducing[3]]))
    if seed % 2:
        stage.vectorize(elements[3])
    s[U].compute_at(C, reducing[0])
    assert_right(pickle.loads(pickle.dumps(s)))


def test_the_scheduler_tiles_both_sums_and_takes_dot_products():
    s = tl.autoschedule(C, {"M": 64}, target="avx512-vnni")
    assert "T" not in [each.name for each in s]
    assert "dot(" in str(tl.lower(s, target="avx512-vnni", after="shuffles"))
    assert_right(tl.Schedule.replay([C], s.steps))
    assert_right(tl.autoschedule(C, {"M": 1}))


def test_a_cut_of_the_outer_sum_leaves_the_inner_one_wide():
    X = tl.Placeholder((5, 10, 16), "int64")
    inner = tl.Compute((5, 16), lambda block, j: tl.sum(X[block, k, j], k))
    outer = tl.Compute((16,), lambda j: tl.sum(inner[b, j] >> 32, b).astype("int32"))
    s, x = tl.Schedule(outer), rng.integers(2**40, size=(5, 10, 16))
    s[s.nest(inner, outer)].vectorize(s[outer].axes[0])
    np.testing.assert_array_equal(tl.build(s)(x), (x.sum(1) >> 32).sum(0))


def test_both_sums_may_use_one_axis():
    X = tl.Placeholder((10, 10), "int32")
    inner = tl.Compute((10,), lambda i: tl.sum(X[i, k], k))
    outer = tl.Compute((), lambda: tl.sum(inner[k] ** 2, k))
    s, x = tl.Schedule(outer), rng.integers(99, size=(10, 10), dtype="i4")
    s.nest(inner, outer)
    assert tl.build(s)(x) == (x.sum(1) ** 2).sum()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: s[C].reorder(k, b), "must stay inside"),
        (lambda s: s[C].fuse(b, k), "must stay inside"),
        (lambda s: s[C].vectorize(k), "may be vectorized"),
        (lambda s: s.rfactor(C, b), "another sum is nested"),
        (lambda s: tl.lower(s[U].compute_at(C, k).schedule), "outside that loop"),
        (lambda s: s.nest(U, C), "each must be one sum"),
    ],
)
def test_refusals(step, message):
    s = tl.Schedule(C)
    s.nest(T, C)
    with pytest.raises(tl.ScheduleError, match=message):
        step(s)
