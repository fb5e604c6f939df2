"""Which arrays and sizes a call accepts."""

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.lang.arguments import as_argument, bind_sizes, shape_at

M, N = tl.Dim("M"), tl.Dim("N")
A = tl.Placeholder((M, N), name="A").buffer
B = tl.Placeholder((N, M - 2, 3), name="B").buffer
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


def test_a_later_argument_binds_a_size_that_an_earlier_one_uses():
    assert bind_sizes([(B, (4, 3, 3)), (A, (5, 4))], []) == {M.node: 5, N.node: 4}
    assert bind_sizes([(B, (4, 3, 3))], [], {M: np.int32(5), "N": 4}) == {M.node: 5, N.node: 4}


@pytest.mark.parametrize(
    ("shapes", "sizes", "message"),
    [
        ([(A, (5, 4)), (B, (7, 3, 3))], None, "N is 4 by axis 1 of A, but 7 by axis 0 of B"),
        ([(A, (5, 4)), (B, (4, 4, 3))], None, "axis 1 of B must have size 3, found 4.*M is 5 by axis 0 of A"),
        ([(A, (5, 4)), (B, (4, 3, 2))], None, "axis 2 of B must have size 3, found 2"),
        ([(B, (4, 3, 3))], None, r"size M is unknown.*sizes=\{'M'"),
        ([(A, (5, 4))], {"N": 6}, "N is 6 by sizes=, but 4 by axis 1 of A"),
        ([(A, (5, 4))], {"K": 6}, "names 'K'.*sizes are M, N"),
        ([(A, (5, 4))], {"N": 4, N: 5}, "gives N twice"),
        ([(A, (5, 4))], [("N", 4)], "must be a dict"),
        ([(A, (5,))], None, r"shape like \(M, N\)"),
        ([(A, (5, -4))], None, "axis 1 of A must be an integer between"),
        *(([], {"N": size}, "size N must be an integer between") for size in (-1, 2**40 + 1, 2.0, True)),
    ],
)
def test_refused_sizes(shapes, sizes, message):
    with pytest.raises(tl.ArgumentError, match=message):
        bind_sizes(shapes, [N.node], sizes)


def test_shape_at():
    assert shape_at(B, {M.node: 2, N.node: 7}) == (7, 0, 3)
    with pytest.raises(tl.ArgumentError, match=r"axis 1 of B has size \(M - 2\), which is -1 where M is 1"):
        shape_at(B, {M.node: 1, N.node: 7})
    with pytest.raises(tl.ArgumentError, match=str(2**64)):  # which int64 would take for 0
        shape_at(tl.Placeholder((N * N,)).buffer, {N.node: 2**32})
