"""A ranking with many places sorts its values in batches, and keeps the order of a stable sort."""

import numpy as np
import pytest

import tensorlang as tl


@pytest.mark.parametrize(
    ("dtype", "k", "largest"),
    [("float32", 200, True), ("float64", 64, False), ("int8", 33, True)],
)
def test_ties_extremes_and_every_length_of_the_last_batch(dtype, k, largest):
    outputs = tl.ops.topk(tl.Placeholder((4, "N"), dtype), k, largest=largest)
    lowered = tl.lower(list(outputs))
    assert "_waiting" in str(lowered)
    kernel, random = tl.build(lowered), np.random.default_rng(0)
    is_float = "float" in dtype
    ends = [np.nan, np.inf, -np.inf, -0.0, 0.0] if is_float else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    for length in (k, k + 1, 256, 3001):
        x = random.integers(0, 250, (4, length)).astype(dtype)
        x[1], x[2], x[3] = np.sort(x[1]), np.sort(x[2])[::-1], random.choice(np.array(ends, dtype), length)
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
        values, indices = kernel(x)
        np.testing.assert_array_equal(indices, order)
        assert values.tobytes() == np.take_along_axis(x, order, 1).tobytes()
