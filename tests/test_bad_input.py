"""Each mistake raises its own error, in the user's words, before any output is written."""

import re

import numpy as np
import pytest

import tensorlang as tl
from tests.samples import data, matmul

A, B, C = matmul()
a, b = data(4, 5), data(5, 3)


@pytest.fixture(scope="module")
def kernel():
    return tl.build(tl.Schedule(C), [A, B], name="matmul")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((a.astype("d"), b), ["A", "float32", "float64"]),
        ((a, b[0]), ["B", "(K, N)", "(3,)"]),
        ((a, data(7, 3)), ["K", "A", "B", "5", "7"]),
        ((a, data(5, 4)), ["N", "B", "C", "4", "3"]),
        ((a,), ["input B is missing"]),
        ((a, None), ["B", "None"]),
    ],
)
def test_a_bad_call(kernel, arguments, words):
    out = np.full((4, 3), 77, "f")
    with pytest.raises(tl.ArgumentError) as raised:
        kernel(*arguments, out=out)
    assert [word for word in words if word not in str(raised.value)] == []
    assert (out == 77).all()


def test_a_read_only_output(kernel):
    out = np.zeros((4, 3), "f")
    out.flags.writeable = False
    with pytest.raises(tl.ArgumentError, match=r"C.*read-only"):
        kernel(a, b, out=out)
    assert not out.any()


def test_outputs_in_a_list(kernel):
    with pytest.raises(tl.ArgumentError, match="an array or a tuple of them, found a list"):
        kernel(a, b, out=[data(4, 3)])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tl.ReduceAxis((0, 5)), "must be its number of steps, found (0, 5). It starts at 0"),
        (lambda: A[0, 0] & 1, "not float32 and int64"),
    ],
)
def test_a_bad_definition(mistake, message):
    with pytest.raises(tl.DefinitionError, match=re.escape(message)):
        mistake()


@pytest.mark.parametrize("entry", [tl.lower, tl.build])
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([A], "C cannot be computed without B, which the inputs (A) leave out"),
        ([A, B, A], "the inputs list A twice"),
        ([A, C, B], "may be followed by all the outputs (C), but the list ends with C, B"),
    ],
)
def test_a_bad_list_of_inputs(entry, inputs, message):
    with pytest.raises(tl.ArgumentError, match=re.escape(message)):
        entry(tl.Schedule(C), inputs)


def test_the_errors_are_pythons_too():
    errors = tl.DefinitionError, tl.ScheduleError, tl.BoundsError, tl.ArgumentError
    assert all(issubclass(error, tl.TensorlangError) for error in errors)
    assert issubclass(tl.BoundsError, IndexError)
    assert issubclass(tl.ArgumentError, TypeError) and issubclass(tl.ArgumentError, ValueError)
