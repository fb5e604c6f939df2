"""What definitions tell their user, and how each bad one is refused."""

import functools
import math
import operator

import numpy as np
import pytest

import tensorlang as tl

M, N = tl.Dim("M"), tl.Dim("N")
A = tl.Placeholder((M, N), name="A")
U = tl.Placeholder((N,), "uint8", name="U")
i, k = tl.Var("i"), tl.ReduceAxis(N, name="k")
under_k = tl.ReduceAxis(k, name="under_k")
x, u = A[i, 0], U[i]


def compute(fn, shape=(N,)):
    return tl.Compute(shape, fn, name="C")


def recurrence(fn):
    return tl.Recurrence((M, N), fn, name="S")


REFUSED = [
    (lambda: compute(lambda i: 1 if U[i] == 0 else 2), r"\(U\[i\] == 0\) has no value.*tl.where"),
    (lambda: compute(lambda i, j: 1 if i == j else 0, (N, N)), "tl.where"),
    (lambda: compute(lambda i: 1 if M == N else 0), "tl.where"),
    (lambda: (x > 0) and (x < 1), "&"),
    (lambda: 0 < i < N, "&"),
    (lambda: max(x, 0), "tl.maximum"),
    (lambda: math.exp(x), "not a Python number"),
    (lambda: round(x, 2), "not a Python number"),
    (lambda: range(N), "tl.ReduceAxis"),
    (lambda: [1, 2][i], "tl.Constant"),
    (lambda: np.arange(256)[u], "tl.Constant"),
    (lambda: np.interp(x, [0, 1], [0, 2]), "NumPy cannot use it"),
    (lambda: np.add.reduce(x), "np.sum takes arrays.*tl.sum"),
    (lambda: np.exp(x, dtype="f8"), "np.exp with dtype= takes arrays.*astype"),
    (lambda: np.matmul(x, x), "np.matmul takes arrays"),
    (lambda: np.ones(3) * x, "tl.Constant"),
    (lambda: x + "1", "found str"),
    (lambda: A + x, r"A has shape \(M, N\).*A\[i, j\]"),
    (lambda: list(U), "cannot be iterated"),
    (lambda: operator.setitem(U, 0, 1), "U cannot be assigned to"),
    (lambda: A[i], "takes 2 indices, not 1"),
    (lambda: U[i, i], "takes 1 index, not 2"),
    (lambda: A[i, :], "one element at a time"),
    (lambda: U[i / 2], "index 0 of U must be an integer, found float64.*//"),
    (lambda: U["i"], "index 0 of U must be an integer, found str"),
    (lambda: U[2**64], "does not fit 64 bits"),
    (lambda: u + 256, "256 does not fit uint8"),
    (lambda: x * 10**400, "does not fit float32"),
    (lambda: x & 1, "binds tighter"),
    (lambda: ~x, "~ takes an integer"),
    (lambda: -(x > 0), "Use ~"),
    (lambda: (x > 0) - (x > 1), "cannot be subtracted"),
    (lambda: x.view("int64"), "widths differ"),
    (lambda: x.astype("object"), "object is not an element type"),
    (lambda: tl.Placeholder((2,), "A"), "'A' is not an element type"),
    (lambda: tl.Placeholder((2,), name=3), "a name is a string"),
    (lambda: tl.Placeholder((-1,), name="P"), "axis 0 of P's shape must lie between 0 and 2"),
    (lambda: tl.Placeholder((2, 2.0)), "axis 1 .* must be an integer"),
    (lambda: tl.Placeholder((None, 2)), "axis 0 .* must be an integer, found NoneType"),
    (lambda: tl.Placeholder((i,)), "only integers and Dims"),
    (lambda: tl.Placeholder((1,) * 33), "the limit is 32"),
    (lambda: tl.Constant([[1], [2, 3]]), "not an array"),
    (lambda: tl.Constant(["a"]), "not an element type"),
    (lambda: tl.Constant(A), "found Placeholder"),
    (lambda: tl.Constant(np.ma.array([1], mask=[True])), "found MaskedArray"),
    (lambda: compute(x), "needs a function of 1 index.*Found Expr"),
    (lambda: compute(lambda i, j: 0), r"C has rank 1.*parameters are \(i, j\)"),
    (lambda: compute(lambda i: None), "must return one expression, found NoneType"),
    (lambda: compute(lambda i: [i, i]), "must return one expression, found list"),
    (lambda: compute(lambda i: U[k]), r"C uses k.*axis=k"),
    (lambda: tl.sum(x, axis=0), "must be a tl.ReduceAxis"),
    (lambda: tl.sum(x, axis=[k, k]), "names axis k twice"),
    (lambda: tl.sum(x, axis=[under_k, k]), "must name axis k before"),
    (lambda: tl.max(x, tl.ReduceAxis(0)), "has no value"),
    (lambda: tl.argmax(x, [k, under_k]), "depend on each other"),
    (lambda: tl.reduce(lambda s: s, x, k, 0), "function of the state and the next value"),
    (lambda: tl.reduce(operator.add, (), k, 0), "at least one value"),
    (lambda: tl.reduce(operator.add, (x, x), k, 0, associative=True), "like with like"),
    (lambda: tl.reduce(lambda s, v: v, x, k, (0, 0)), "must return 2 values"),
    (lambda: tl.reduce(operator.add, x, k, U[k]), "initial value of reduce cannot depend"),
    (lambda: tl.reduce(lambda s, v: s + k, x, k, 0, associative=True), "cannot use the reduction axis"),
    (lambda: tl.reduce(lambda s, v: tl.sum(s, k), x, k, 0), "cannot hold a reduction"),
    (lambda: tl.pad(np.ones(3), 1), "pad takes a tensor"),
    (lambda: tl.pad(A, 1, "mirror"), "mode 'mirror'"),
    (lambda: tl.pad(A, -1), "the width for padding A must lie between 0"),
    (lambda: tl.pad(A, (1, 2, 3)), "or 2 such pairs"),
    (lambda: tl.pad(A, 1, "edge", constant_values=5), "takes no constant_values"),
    (lambda: recurrence(lambda i, j: 0), "the tensor itself and then 2 indices"),
    (lambda: recurrence(lambda S, i, j: S[i, j]), "no order of the elements of S"),
    (lambda: recurrence(lambda S, i, j: S[i - 1, j] + S[i + 1, j]), "no order"),
    (lambda: recurrence(lambda S, i, j: compute(lambda n: S[0, n])[j]), "belongs to a schedule or a rec"),
    (lambda: tl.Scatter((4,), U[k], 1, k, "mean"), "cannot combine by 'mean'"),
    (lambda: tl.Scatter((4,), U[k], 1, k, initial=k), "cannot depend on a reduced axis"),
    (lambda: tl.evaluate(x), "must be a tensor or a list of them, found Expr"),
]


@pytest.mark.parametrize(("define", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_refused(define, message):
    with pytest.raises(tl.DefinitionError, match=message):
        define()


def test_shapes_compare_as_sizes():
    C = tl.Compute(("M", 2 * N - N + 1 - 1, np.int64(3), N + 1), lambda *ix: 0)
    assert C.shape == (M, N, 3, 1 + N)
    assert A.shape != (N, M)
    assert len({N + 1, 1 + N, N}) == 2
    assert str(np.prod(A.shape)) == "(M * N)"


def test_tensors_and_axes_are_found_in_lists():
    assert [A, U].index(U) == 1 and [k, under_k].index(under_k) == 1


def test_loops_take_the_names_of_parameters():
    def names(fn, rank):
        return [axis.name for axis in compute(fn, (2,) * rank).buffer.source.axes]

    assert names(lambda row, column, scale=2: scale, 2) == ["row", "column"]
    assert names(lambda batch, *ix: 0, 3) == ["batch", "ix0", "ix1"]
    assert names(functools.partial(lambda scale, y: scale, 2), 1) == ["y"]


def test_a_constant_keeps_its_own_copy():
    data = np.arange(3, dtype=">i4")
    table = tl.Constant(data)
    data[:] = 9
    assert table.dtype == np.int32 and tl.evaluate(table).tolist() == [0, 1, 2]


def test_an_empty_scatter_of_maxima_keeps_its_start():
    m = tl.ReduceAxis(M)
    S = tl.Scatter((M,), m, A[m, k], [m, k], "max", initial=5)
    assert tl.evaluate(S, {A: np.zeros((2, 0), np.float32)}).tolist() == [5, 5]
