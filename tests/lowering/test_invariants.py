"""A read that leaves a loop must not pass the check that keeps it in range."""

import numpy as np
import pytest

import tensorlang as tl

FAR = 1 << 38  # elements, so that the read would fault
A, W = tl.Placeholder((3, 67), name="A"), tl.Placeholder((50,), name="W")
FLAGS = tl.Placeholder((3,), "bool", name="flags")
VALUES = np.ones((3, 67), np.float32), np.arange(50, dtype=np.float32)


def build(factor):
    out = tl.Compute(A.shape, lambda i, j: A[i, j] * tl.sin(factor(i)))
    s = tl.Schedule(out)
    s[out].vectorize(s[out].split(s[out].axes[1], 16)[1])
    return tl.build(s, [A, W, FLAGS])


@pytest.mark.parametrize(
    "factor",
    [
        lambda i: W[(i.astype("float32") * FAR).astype("int64")],
        lambda i: W[(i.astype("int64") * FAR) ^ 5],
        lambda i: tl.where(FLAGS[i], W[i * FAR], 0),
    ],
    ids=["from a float", "from bits", "chosen by data"],
)
def test_an_index_that_reads_no_data_is_checked_before_its_read(factor):
    kernel = build(factor)
    with pytest.raises(tl.BoundsError):
        kernel(*VALUES, np.ones(3, bool))


def test_a_read_that_data_rules_out_is_not_made():
    found = build(lambda i: tl.where(FLAGS[i], W[i * FAR + 1], 0))(*VALUES, np.array([True, False, False]))
    np.testing.assert_allclose(found, np.sin([[1], [0], [0]]) * VALUES[0], rtol=1e-6)
