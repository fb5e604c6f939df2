"""Python that would mean something else on symbolic values is refused, or means what it does on numbers."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import tensorlang as tl

N = tl.Dim("N")
A, scale, k = tl.Placeholder(N, name="A"), tl.Placeholder((), name="scale"), tl.ReduceAxis(N)


@pytest.mark.parametrize(
    "formula",
    [
        lambda i: i in {0, 1},
        lambda i: i not in frozenset([0]),
        lambda i: i in [0, 1],
        lambda i: i in range(2),
        lambda i: (i, 0) in {(0, 0)},
        lambda i: {0: 5}.get(i, 0),
        lambda i: A[i] in {0.0},
        lambda i: N in {4},
        lambda i: scale in {1.0},
        lambda i: len({i, 0}),
        lambda i: tl.reduce(lambda a, b: a + (b in {1.0}), A[k], k, 0),
    ],
)
def test_a_look_up_of_a_symbol_is_refused(formula):
    with pytest.raises(tl.DefinitionError, match="has no value until the kernel runs"):
        tl.Compute(N, formula)


def test_an_element_is_no_key_outside_a_compute_either():
    with pytest.raises(tl.DefinitionError, match="a set or a dict"):
        tl.Scatter(2, 0, A[k] in {0.0}, k)


def test_sizes_axes_and_tensors_are_keys_outside_a_compute():
    assert {N + 1: 2}[1 + N] == 2 and k in {k} and k in [tl.ReduceAxis(2), k] and scale in {scale}
    weights = {A: 2}
    assert tl.evaluate(tl.Compute(N, lambda i: i * weights[A]), sizes={N: 3}).tolist() == [0, 2, 4]


@pytest.mark.parametrize("number", [Fraction(1, 2), Decimal("0.5")])
def test_other_numbers_are_not_just_unequal(number):
    with pytest.raises(tl.DefinitionError, match=type(number).__name__):
        tl.Compute(N, lambda i: A[i] == number)


@pytest.mark.parametrize("formula", [lambda i: 2**-i, lambda i: 10 ** (-i - 1)])
def test_a_negative_power_of_a_python_integer_is_a_fraction(formula):
    np.testing.assert_allclose(tl.build(tl.Compute(4, formula))(), [formula(i) for i in range(4)], rtol=1e-15)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: tl.ops.sum(x, 0, np.float32), "keepdims"),
        (lambda x: tl.ops.mean(x, 0, "float64"), "keepdims"),
        (lambda x: tl.ops.var(x, 0, 1), "keepdims"),
        (lambda x: tl.ops.max(x, 0, np.empty(4)), "keepdims"),
        (lambda x: tl.ops.any(x, keepdims="no"), "keepdims"),
        (lambda x: tl.ops.var(x, 0, False, True), "ddof"),
        (lambda x: tl.ops.cumsum(x, False), "axis"),
        (lambda x: tl.ops.take(x, np.arange(2), ""), "axis"),
        (lambda x: tl.ops.avg_pool2d(x, 2, count_padding="same"), "count_padding"),
        (lambda x: tl.ops.conv2d(x, x, winograd="auto"), "winograd"),
        (lambda x: tl.Graph().input(x.shape).sum(0, np.float32), "keepdims"),
        (lambda x: tl.reduce(tl.add, A[k], k, 0, np.float32), "associative"),
    ],
)
def test_an_argument_in_the_wrong_place_is_not_taken_for_its_truth(call, name):
    for x in (np.ones((1, 1, 4, 4), np.float32), tl.Placeholder((1, 1, 4, 4))):
        with pytest.raises(tl.TensorlangError, match=name):
            call(x)


def test_a_flag_takes_numpys_bools_and_a_named_bit():
    X = tl.Placeholder((2, 3))
    assert tl.ops.sum(X, 0, np.True_).shape == tl.ops.sum(X, 0, keepdims=1).shape == (1, 3)
