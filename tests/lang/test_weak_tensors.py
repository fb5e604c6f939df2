"""A tensor of only Python numbers and indices is as weak as the same formula written inline."""

import pickle

import numpy as np
import pytest

import tensorlang as tl

TIMES = 1.7e9 + np.arange(4) * 0.5
THIRDS = np.arange(4) / 3
k = tl.ReduceAxis(4)


def times():
    return tl.Compute(4, lambda i: 1.7e9 + i * 0.5, "times")


def same(found, wanted):
    np.testing.assert_array_equal(found, wanted, strict=True)


# How to make a weak tensor of four elements, and its value in Python's numbers.
WEAK = {
    "float": (times, TIMES),
    "integer": (lambda: tl.Compute(4, lambda i: 2**24 + i), 2**24 + np.arange(4)),
    "read": (lambda: tl.Compute(4, lambda i: times()[i] - 1.7e9 + 0.1), TIMES - 1.7e9 + 0.1),
    "mask": (
        lambda: tl.Compute(4, lambda i: tl.where(tl.Compute(4, lambda j: j < 2)[i], 0.1, 0.2)),
        np.array([0.1, 0.1, 0.2, 0.2]),
    ),
    "sum": (lambda: tl.Compute(4, lambda i: tl.sum(1.7e9 + k * 0.5, k) + i), TIMES.sum() + np.arange(4)),
    "recurrence": (lambda: tl.Recurrence(4, lambda S, i: S[i - 1] + 0.5, 1.7e9 - 0.5), TIMES),
    "scatter": (lambda: tl.Scatter(4, 3 - k, 1.7e9 + k * 0.5, k), TIMES[::-1]),
    "pad": (lambda: tl.pad(tl.Compute(3, lambda i: i + 1), (1, 0), constant_values=0.1), [0.1, 1, 2, 3]),
    "edge": (lambda: tl.pad(tl.Compute(1, lambda i: 0.1), (1, 2), "edge"), [0.1] * 4),
    "elementwise": (lambda: tl.ops.subtract(times(), 1.7e9), TIMES - 1.7e9),
    "view": (lambda: tl.ops.slice(times(), None, None, -1), TIMES[::-1]),
    "take": (lambda: tl.ops.take(times(), np.array([1, 1, 0, 3])), TIMES[[1, 1, 0, 3]]),
    "cumsum": (lambda: tl.ops.cumsum(times()), TIMES.cumsum()),
    "mean": (lambda: tl.ops.mean(tl.ops.broadcast_to(times(), (2, 4)), 0), TIMES),
    "concatenate": (lambda: tl.ops.concatenate([tl.Compute(2, lambda i: i / 3)] * 2), THIRDS[[0, 1, 0, 1]]),
}


@pytest.mark.parametrize("name", WEAK)
def test_it_takes_the_type_that_it_meets(name):
    make, wanted = WEAK[name]
    T, wanted = pickle.loads(pickle.dumps(make())), np.array(wanted)
    A, B = tl.Placeholder(4, "float64"), tl.Placeholder(4, "float32")
    outputs = [T, tl.Compute(4, lambda i: A[i] + T[i]), tl.ops.multiply(B, T)]
    a, b = THIRDS, THIRDS.astype(np.float32)
    for found in (tl.build(outputs, [A, B])(a, b), tl.evaluate(outputs, {A: a, B: b})):
        for each, right in zip(found, (wanted, a + wanted, b * wanted.astype(np.float32)), strict=True):
            same(each, right)


def test_operators_of_several_tensors_promote_it_as_a_scalar():
    T, X = times(), tl.Placeholder(4, "float16")
    mixed = [tl.ops.matmul(X, T), tl.ops.einsum("i,i", T, X), tl.ops.concatenate([T, X])]
    mixed += [tl.ops.layer_norm(X, T), tl.ops.layer_norm(T, X), tl.ops.update_slice(T, X, 0, 4)]
    mixed += [tl.pad(T, 1, constant_values=np.float16(1)), tl.Scatter(4, k, 0.1, k, initial=X[0])]
    mixed += [tl.ops.pad(T, 1, constant_values=np.float16(1)), tl.ops.exp(T, dtype="float16")]
    assert [(each.dtype, each.weak) for each in mixed] == [(np.float16, False)] * len(mixed)


def test_a_dtype_fixes_the_type():
    X = tl.Placeholder(4, "float32")
    for T in (tl.Compute(4, lambda i: i * 0.5, dtype="float64"), tl.ops.cumsum(times(), dtype="float64")):
        assert tl.ops.add(X, T).dtype == np.float64


def test_a_view_has_all_the_bits():
    same(tl.evaluate(tl.Compute(4, lambda i: (i / 3).view("int64"))), THIRDS.view(np.int64))
    with pytest.raises(tl.DefinitionError, match="cannot view float64 as int32"):
        tl.Compute(4, lambda i: (i / 3).view("int32"))


def test_it_stays_weak_in_a_graph():
    g, P = tl.Graph(), tl.Placeholder(4)
    a, b, t = g.input(4, "float64"), g.input(4), g.compute(times(), {})
    g.output(t, a + t[::-1], b * (t - 1.7e9), g.compute(tl.Compute(4, lambda i: -P[i]), {P: t}))
    b32 = THIRDS.astype(np.float32)
    wanted = TIMES, THIRDS + TIMES[::-1], b32 * np.float32(TIMES - 1.7e9), -TIMES.astype(np.float32)
    loaded = pickle.loads(pickle.dumps(g))
    loaded.verify()
    for found, right in zip(tl.build(loaded)(THIRDS, b32), wanted, strict=True):
        same(found, right)


def test_a_table_beside_float32_data_is_stored_as_float32():
    X, n = tl.Placeholder((64, 64)), tl.ReduceAxis(64)

    def product(dtype):
        W = tl.Compute((64, 64), lambda i, j: tl.cos(i * j * 0.1), "W", dtype)
        return tl.Compute((64, 64), lambda i, j: tl.sum(X[i, n] * W[n, j], n))

    allocations = [line for line in str(tl.lower(product(None))).splitlines() if "allocate W" in line]
    assert allocations and all("float32" in line for line in allocations)
    x = np.eye(64, dtype=np.float32)
    same(tl.build(product(None))(x), tl.build(product("float32"))(x))
