"""Which arrays a call accepts."""

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.lang.arguments import as_argument

M, N = tl.Dim("M"), tl.Dim("N")
A = tl.Placeholder((M, N), name="A").buffer
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


class Foreign:
    """Another library's tensor."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def scalar(dtype):
    return tl.Placeholder((), dtype, name="s").buffer


@pytest.mark.parametrize(
    "value", [MATRIX, MATRIX.T[::-1], np.broadcast_to(MATRIX[0], (5, 4)), Foreign(MATRIX)]
)
def test_arrays_are_not_copied(value):
    assert np.shares_memory(as_argument(value, A, "input"), MATRIX)


def test_the_other_byte_order():
    swapped = MATRIX.astype(MATRIX.dtype.newbyteorder())
    np.testing.assert_array_equal(as_argument(swapped, A, "input"), MATRIX, strict=True)
    assert as_argument(swapped, A, "output") is swapped


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(0.1, "float32"), (3, "float64"), (255, "uint8"), (True, "bool"), (np.int8(-1), "int8")],
)
def test_numbers(value, dtype):
    np.testing.assert_array_equal(
        as_argument(value, scalar(dtype), "input"), np.array(value, dtype), strict=True
    )


@pytest.mark.parametrize(
    ("value", "buffer", "role", "message"),
    [
        (MATRIX.astype(np.float64), A, "input", "input A must have dtype float32, found float64"),
        (MATRIX[0], A, "input", r"rank 2 and shape \(M, N\), found shape \(4,\)"),
        (MATRIX.tolist(), A, "input", "found list"),
        (1.0, A, "input", "found float"),
        (np.ma.array(MATRIX), A, "input", "masked"),
        (Foreign(MATRIX.astype(MATRIX.dtype.newbyteorder())), A, "input", "through DLPack"),
        (np.broadcast_to(MATRIX, (3, 4)), A, "output", "output A is read-only"),
        (1.0, scalar("float32"), "output", "an array to fill"),
        (np.float64(1), scalar("float32"), "input", "found float64"),
        (10**400, scalar("float32"), "input", "cannot hold"),
        (256, scalar("uint8"), "input", "0 to 255, found 256"),
        (1.0, scalar("int32"), "input", "must be int32, found the float 1.0"),
        (1, scalar("bool"), "input", "must be bool"),
    ],
)
def test_refused_arguments(value, buffer, role, message):
    with pytest.raises(tl.ArgumentError, match=message):
        as_argument(value, buffer, role)
