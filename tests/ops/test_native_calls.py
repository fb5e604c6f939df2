"""Once an operator has a kernel, native code serves the calls that it fits, and must leave all others."""

import itertools
import sys

import numpy as np
import pytest

import tensorlang as tl

SQUARE = np.arange(16, dtype=np.float32).reshape(4, 4)


def python_frames(function, *arguments, **named):
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        function(*arguments, **named)
    finally:
        sys.setprofile(None)
    return events.count("call")


@pytest.mark.parametrize(
    "operands", [(SQUARE, SQUARE), (SQUARE, 2.5), (2, SQUARE), (SQUARE.astype(np.int8), 3)], ids=range(4)
)
def test_dense_arrays_of_any_rank_and_numbers_enter_no_python(operands):
    out = tl.ops.subtract(*operands)
    assert python_frames(tl.ops.subtract, *operands) == 0
    assert python_frames(tl.ops.subtract, *operands, out=out) == 0
    np.testing.assert_array_equal(out, np.subtract(*operands), strict=True)


def test_each_call_gets_numpys_answer_whichever_kernels_exist():
    firsts = [SQUARE, SQUARE.T, SQUARE.astype(np.int8)]
    seconds = [SQUARE, SQUARE[0], 0.1, 3, np.array(0.1), np.array(3, np.int8)]
    for a, b in [*itertools.product(firsts, seconds), (SQUARE[:0], 2), (SQUARE, 2**70)] * 2:
        np.testing.assert_array_equal(tl.ops.subtract(a, b), np.subtract(a, b), strict=True)
    with pytest.raises(tl.ArgumentError, match="cannot broadcast"):
        tl.ops.subtract(SQUARE, SQUARE.reshape(2, 8))
    with pytest.raises(tl.ArgumentError, match="must have shape"):
        tl.ops.subtract(SQUARE, SQUARE, out=np.empty(16, np.float32))
    with pytest.raises(tl.TensorlangError, match="int8"):
        tl.ops.subtract(firsts[2], 300)


def test_an_exponent_that_is_compiled_in_is_never_passed():
    x = np.float32([[-0.0, -np.inf]])
    tl.ops.pow(x, 0.7)
    np.testing.assert_array_equal(tl.ops.pow(x, 0.5), [[-0.0, np.nan]])
