"""Which sizes a call accepts."""

import numpy as np
import pytest

import tensorlang as tl
from tensorlang.reference.sizes import bind_sizes, shape_at

M, N = tl.Dim("M"), tl.Dim("N")
A = tl.Placeholder((M, N), name="A").buffer
B = tl.Placeholder((N, M - 2, 3), name="B").buffer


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
