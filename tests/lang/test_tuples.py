"""Tuples from Compute and Func, and `choose`."""

import pickle

import numpy as np
import pytest

import tensorlang as tl
from tests.lang.test_funcs import agree
from tests.samples import M, N, data, loops

A, B = tl.Placeholder((N,), name="A"), tl.Placeholder((N,), "int32", name="B")


def test_the_members_share_one_nest_even_after_a_pickle():
    low, high = pickle.loads(pickle.dumps(tl.Compute((N,), lambda i: (B[i] % 4, B[i] / 4), name="parts")))
    assert (low.name, low.dtype, high.name, high.dtype) == ("parts_0", "int32", "parts_1", "float64")
    assert len(loops(tl.Schedule([low, high]))) == 1
    b = data(9, dtype="int32")
    np.testing.assert_array_equal(tl.build([high, low])(b), (b / 4, b % 4))


def test_an_unused_member_is_not_computed():
    first, _ = tl.Compute(
        (N,), lambda i: (A[i] + 1, B[i + 1]), name=("first", "rest"), dtype=("float64", None)
    )
    agree(first, {A: data(5)}, data(5).astype("float64") + 1)


def test_reductions_over_one_axis_share_their_loop_and_their_terms():
    X, k = tl.Placeholder((M, N), name="X"), tl.ReduceAxis(N)

    def moments(i):
        weight = tl.sqrt(X[i, k] * X[i, k])
        return tl.sum(weight, axis=k), tl.sum(weight * k, axis=k), tl.argmax(weight, axis=k)

    outputs, x = tl.Compute((M,), moments), data(5, 37)
    assert len(loops(tl.Schedule(outputs))) == 2
    assert tl.build(tl.Schedule(outputs)).llvm_ir.count("call float @llvm.sqrt") <= 1
    np.testing.assert_array_equal(tl.build(outputs)(x), (x.sum(1), x @ np.arange(37), x.argmax(1)))


def test_the_members_of_a_func_share_a_box():
    E = tl.extend(A)
    total, gap = tl.Func(lambda x: (E[x] + E[x + 1], E[x] - E[x + 1]))
    out = tl.Compute((N,), lambda i: total[i - 1] * gap[i + 1])
    a = np.pad(data(9), 2, "edge")
    assert len(loops(tl.Schedule(out))) == 2
    agree(out, {A: data(9)}, (a[1:-3] + a[2:-2]) * (a[3:-1] - a[4:]))


def test_choose_promotes_and_reads_only_the_chosen():
    out = tl.Compute((N,), lambda i: tl.choose(B[i], [A[i - 1], 7, A[i + 1], B[i]]))
    a, b = data(4), np.int32([2, 1, 3, 0])
    agree(out, {A: a, B: b}, np.float64([a[1], 7, 3, a[2]]))
    agree(tl.Compute((N, 2), lambda i, c: tl.choose(c, [A[i], -A[i]])), {A: a}, np.stack([a, -a], 1))
    agree(tl.Compute((N,), lambda i: tl.choose(B[i] > 1, [A[i], 0.5])), {A: a, B: b}, np.where(b > 1, 0.5, a))


@pytest.mark.parametrize("index", [-1, 2])
def test_choose_refuses_an_index_with_no_choice(index):
    out, b = tl.Compute((N,), lambda i: tl.choose(B[i], [1.0, 2.0])), np.int32([0, index])
    for run in (tl.build(out), lambda b: tl.evaluate(out, {B: b})):
        with pytest.raises(tl.BoundsError, match=f"the index of choose is {index}, but its 2 choices"):
            run(b)


MISTAKES = {
    "empty tuple": lambda: tl.Compute((N,), lambda i: ()),
    "found tuple": lambda: tl.Compute((N,), lambda i: (i, (i, i))),
    "a tuple of 2, but name= is a sequence of 3": lambda: tl.Compute((N,), lambda i: (i, i), name=[*"abc"]),
    "one value, but dtype=": lambda: tl.Func(lambda i: i, dtype=["int8", "int8"]),
    "one or more choices": lambda: tl.choose(0, []),
    "index of choose must be an integer": lambda: tl.choose(A[0], [1, 2]),
    "index of choose is 2": lambda: tl.choose(2, [1, 2]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake(message):
    with pytest.raises(tl.DefinitionError, match=message):
        MISTAKES[message]()
