"""Steps that take work out of the terms of a reduction."""

import pickle

import numpy as np
import pytest

import tensorlang as tl

A, B = tl.Placeholder((20, 70), "uint8", name="A"), tl.Placeholder((70, 18), "int8", name="B")
Z, k = tl.Placeholder((18,), "int32", name="Z"), tl.ReduceAxis(70, name="k")
rng = np.random.default_rng(0)
DATA = {X: rng.integers(-(2**31), 2**31, tuple(map(int, X.shape))).astype(str(X.dtype)) for X in (A, B, Z)}


def summed(term, **options):
    return tl.Compute((20, 18), lambda i, j: tl.sum(term(A[i, k], B[k, j], Z[j]), k, **options), name="C")


def assert_keeps_result(s, C):
    for each in (s, pickle.loads(pickle.dumps(s))):
        inputs = [each.tensor(X.name) if any(t.name == X.name for t in each.tensors) else X for X in DATA]
        np.testing.assert_array_equal(tl.build(each, inputs)(*DATA.values()), tl.evaluate(C, DATA))


@pytest.mark.parametrize("flip", [None, A, B])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_offsets_leave_the_sum(flip, dtype):
    C = summed(lambda a, b, z: (5 + a.astype(dtype) - 9) * (b.astype(dtype) - z), dtype=dtype)
    s = tl.Schedule(C)
    s.factor_offsets(C, flip)
    assert [T.name for T in s] == ["C_offsets", "C_offsets", "C"]
    assert_keeps_result(s, C)


def test_an_offset_that_wraps_stays_in_its_factor():
    C = summed(lambda a, b, z: (a - 9).astype("int32") * b.astype("int32"))
    s = tl.Schedule(C)
    s.factor_offsets(C)
    assert [T.name for T in s] == ["C"]
    assert_keeps_result(s, C)


def test_a_product_that_wraps_before_a_wider_sum_is_refused():
    C = summed(lambda a, b, z: a.astype("int32") * (b - z))
    with pytest.raises(tl.ScheduleError, match="not a sum of products of two integers"):
        tl.Schedule(C).factor_offsets(C)
    assert_keeps_result(tl.autoschedule(C), C)


def test_precompute_takes_the_largest_function_of_one_element():
    C = summed(lambda a, b, z: (a.astype("int32") ** 2 // 3) * b + a)
    s = tl.Schedule(C)
    assert s.precompute(A, C).shape == A.shape
    assert str(tl.lower(s)).count("// 3") == 1
    assert_keeps_result(s, C)
    with pytest.raises(tl.ScheduleError, match="cache_read"):
        s.precompute(s.tensor("A_precomputed"), C)


def test_half_floats_are_widened_once_and_constant_ones_stay_narrow():
    X, W = tl.Placeholder((256, 70), "float16", name="X"), tl.Constant(np.ones((70, 256), "f2"), name="W")
    Y = tl.Compute((256, 256), lambda i, j: tl.sum(X[i, k].astype("f4") * W[k, j].astype("f4"), k))
    s = tl.autoschedule(Y, target="avx2")
    assert not s[s.tensor("X_precomputed")].inlined and "W_precomputed" not in str(s)


@pytest.mark.parametrize("rows", [4, 130])
def test_many_rows_share_a_panel_of_widened_weights(rows):
    x, w = (rng.standard_normal(shape).astype("f2") for shape in ((rows, 300), (300, 200)))
    X, W, r = tl.Placeholder(x.shape, "float16"), tl.Constant(w, name="W"), tl.ReduceAxis(300)
    Y = tl.Compute((rows, 200), lambda i, j: tl.sum(X[i, r].astype("f4") * W[r, j], r))
    s = tl.autoschedule(Y)
    panels = [s[T] for T in s if T.name.startswith("W") and str(T.dtype) == "float32"]
    assert [bool(each.compute_level) for each in panels] == [True] * (rows > 4)
    np.testing.assert_allclose(tl.build(s)(x), x.astype("f8") @ w, atol=1e-4)


def test_an_input_of_bytes_is_flipped_as_it_is_packed():
    P, Q = (tl.Placeholder((256, 256), "int8", name=name) for name in "PQ")
    r, (p, q) = tl.ReduceAxis(256), rng.integers(-128, 128, (2, 256, 256), "i1")
    C = tl.Compute((256, 256), lambda i, j: tl.sum(P[i, r].astype("i4") * Q[r, j], r, dtype="int32"))
    s = tl.autoschedule(C, target="avx512-vnni")
    assert "Q_precomputed_cache" in [T.name for T in s]
    np.testing.assert_array_equal(
        tl.build(tl.Schedule.replay([C], s.steps), [P, Q])(p, q), p.astype("i4") @ q
    )
