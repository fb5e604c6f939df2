"""NumPy's spelling on elements and on whole Tensors."""

import pickle

import numpy as np
import pytest
import scipy.special

import tensorlang as tl

A, B = tl.Placeholder((3, 4), name="A"), tl.Placeholder((3, 4), name="B")
I = tl.Placeholder(5, "int32", name="I")  # noqa: E741
a, b = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 4)).astype(np.float32)
GIVEN = {A: a, B: b, I: np.int32([2, 0, 1, 1, 2])}

PROGRAMS = [
    "A @ B.T",
    "a.T @ B",
    "np.matmul(A, b.T)",
    "A + B * 2 - 1 / A",
    "b - A ** 2 + 2 ** -B",
    "np.float64(3) * A % B // 0.25",
    "+abs(-A)",
    "divmod(7, A)[1]",
    "~(A < B) & (1 <= B) | (A == B) ^ (A != 1)",
    "1 << I >> 1",
    "A.sum(0) + A.prod(axis=0) + B.mean() + np.mean(B, axis=0)",
    "A.max(1, keepdims=True) - A.var(0, ddof=1) + np.min(A)",
    "A.argmax(0) + A.argmin() + (A > 1).any(0) + (A > 1).all()",
    "A.cumsum(1).reshape(2, -1).transpose(1, 0)",
    "A.clip(1, 1.5).astype('float64') + np.clip(B, 1, None)",
    "A[1:, ::-2] * B[:-1, None, 0]",
    "A[I] + B.take(I, 0) + A[0, ...]",
    "np.exp(A) + np.arctan2(A, b) + scipy.special.erf(A)",
    "np.where(A == B, 0, A)",
    "np.reshape(np.concatenate([A, B], axis=1), -1)",
    "np.einsum('ij,kj', A, np.broadcast_to(B[0, :], (2, 4))) + B.std()",
    "A / (A.sum() / A.shape[0])",
    "np.sqrt((A * A).sum()) / 2",
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_means_what_it_does_on_arrays(program):
    expected = eval(program, globals(), {tensor.name: array for tensor, array in GIVEN.items()})
    np.testing.assert_allclose(tl.evaluate(eval(program), GIVEN), expected, rtol=2e-6, strict=True)


def test_the_results_build_and_mix_with_computes():
    X = tl.Placeholder(("M", "N"), name="X")
    gram = X.T @ X * X.shape[0]
    diagonal = tl.Compute("N", lambda i: gram[i, i] - X.sum(0)[i])
    found, mean = tl.build([diagonal, X.sum() / 12], [X])(a)
    np.testing.assert_allclose(found, 3 * (a * a).sum(0) - a.sum(0), rtol=1e-5)
    np.testing.assert_allclose([mean, tl.build(X.max() / 2)(a)], [a.mean(), a.max() / 2], rtol=1e-5)


def test_a_comparison_has_elements_and_the_truth_of_identity():
    assert A in [I, B, A] and A not in [I, B] and A != I
    assert tl.evaluate(pickle.loads(pickle.dumps(tl.Constant(a) == tl.Constant(a)))).all()
    with pytest.raises(tl.DefinitionError, match="cannot broadcast"):
        tl.evaluate(A == I, GIVEN)


def test_numpys_functions_take_elements():
    x, y = A[0, tl.Var("i")], B[1, 1]
    found = np.exp(x), np.arctan2(2, x), np.where(x > y, x, 0), np.clip(x, 0, y), scipy.special.expit(x)
    expected = tl.exp(x), tl.atan2(2, x), tl.where(x > y, x, 0), tl.clip(x, 0, y), tl.sigmoid(x)
    assert [each.node for each in found] == [each.node for each in expected]


def test_a_constant_stays_an_array_under_jit():
    W = tl.Constant(b)
    found = tl.jit(lambda x: x @ W.T + W.sum(1) + W[:, 0].astype("f8"))(a)
    np.testing.assert_allclose(found, a @ b.T + b.sum(1) + b[:, 0], rtol=1e-5)


@pytest.mark.parametrize("function", [np.dot, np.inner, np.outer, np.kron, np.append, np.allclose])
def test_numpy_does_not_take_a_tensor_for_one_object(function):
    with pytest.raises(tl.DefinitionError, match="this function of NumPy cannot use it"):
        function(A, B)


def test_a_ufunc_that_has_no_function_is_named():
    with pytest.raises(tl.DefinitionError, match="no function for the ufunc j0"):
        scipy.special.j0(A)
