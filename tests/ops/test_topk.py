import pickle

import ml_dtypes
import numpy as np
import pytest

import tensorlang as tl
from tensorlang.runtime.support import take_peak_scratch

RNG = np.random.default_rng(0)


def by_sorting(x, k, axis=-1, largest=True):
    def best(row):
        keys = [(v != v, 0 if v != v else v) for v in row.tolist()]
        return np.int64(sorted(range(len(row)), key=keys.__getitem__, reverse=largest)[:k])

    indices = np.apply_along_axis(best, axis, x)
    return np.take_along_axis(x, indices, axis), indices


def require_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert ours[ours == ours].tobytes() == theirs[theirs == theirs].tobytes()  # zeros keep their signs
        np.testing.assert_array_equal(ours == ours, theirs == theirs)


def sample(shape, dtype):
    """With many ties, and the ends of its type."""
    if np.dtype(dtype).kind in "iu":
        return RNG.choice(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, *range(20)], dtype), shape)
    return RNG.choice([np.nan, np.inf, -np.inf, -0.0, *range(-9, 9)], shape).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "k", "axis"),
    [
        ("float32", 8, -1),
        ("float64", 100, 1),
        (ml_dtypes.bfloat16, 3, 0),
        ("uint64", 20, 1),
        ("int8", 1, 0),
        ("bool", 5, 1),
    ],
)
@pytest.mark.parametrize("largest", [True, False])
def test_it_agrees_with_a_stable_sort(dtype, k, axis, largest):
    x = sample((7, 101), dtype)
    expected, X = by_sorting(x, k, axis, largest), tl.Placeholder(x.shape, dtype)
    require_same(tl.ops.topk(x, k, axis, largest), expected)
    outputs = tl.ops.topk(X, k, axis, largest)
    require_same(tl.evaluate(outputs, {X: x}), expected)
    require_same(tl.build(tl.Schedule(outputs))(x), expected)


def test_rows_that_are_sorted_whole_empty_or_strided():
    x = np.arange(3000, dtype="float32").reshape(30, 100)
    for given, k in ((x, 100), (x[0], 100), (x[:, ::-1], 100), (x.T, 8)):
        require_same(tl.ops.topk(given, k), by_sorting(given, k))
    assert [each.shape for each in tl.ops.topk(x, 0)] == [(30, 0)] * 2
    assert tl.ops.topk(x[:0], 8)[1].shape == (0, 8)


def test_quantized_values_keep_their_type():
    x = tl.QuantizedArray(np.int8([3, -7, 90, 3]), tl.qint8(0.1, 4))
    values, indices = tl.ops.topk(x, 3)
    assert (values.dtype, values.data.tolist(), indices.tolist()) == (x.dtype, [90, 3, 3], [2, 0, 3])


@pytest.mark.parametrize("depth", [3, 70])
def test_nearest_neighbours_never_store_all_the_distances(depth):
    g = tl.Graph()
    q, p = g.input(("M", depth)), g.input(("N", depth))
    gaps = q[:, None, :] - p[None, :, :]
    g.output(*tl.ops.topk((gaps * gaps).sum(axis=2), 8, largest=False))
    model = pickle.loads(pickle.dumps(tl.build(g)))
    queries, points = (RNG.integers(-9, 9, (n, depth)).astype("float32") for n in (1000, 2001))
    take_peak_scratch()
    values, indices = model(queries, points)
    assert take_peak_scratch() < 1000 * 2001
    require_same(
        (values[:9], indices[:9]), by_sorting(((queries[:9, None] - points) ** 2).sum(2), 8, 1, False)
    )


def test_it_is_traced_and_scheduled_by_hand():
    x = sample((5, 70), "float32")
    require_same(tl.jit(lambda x: tl.ops.topk(x * 2, 4))(x), by_sorting(x * 2, 4))
    s = tl.Schedule(tl.ops.topk(tl.Placeholder(("M", "N")), 4))
    stage = s[s.tensor("topk")]
    (row,), (column,) = stage.axes, stage.reduce_axes
    for step in (lambda: stage.vectorize(row, 4), lambda: stage.parallel(column)):
        with pytest.raises(tl.ScheduleError, match="ranks one row at a time"):
            step()
    stage.parallel(row).vectorize(column, 8)
    require_same(tl.build(s)(x), by_sorting(x, 4))


def test_mistakes():
    x, X = np.zeros((3, 4), "float32"), tl.Placeholder(("M", "N"))
    for k, message in ((5, "cannot take 5 elements from axis 1, whose size is 4"), (-1, "-1"), (2.5, "k of")):
        with pytest.raises(tl.ArgumentError, match=message):
            tl.ops.topk(x, k)
    with pytest.raises(tl.ArgumentError, match="real numbers"):
        tl.ops.topk(x.astype("complex64"), 1)
    with pytest.raises(tl.ArgumentError, match="axis"):
        tl.ops.topk(x, 1, axis=2)
    outputs = tl.ops.topk(X, 5)
    for run in (tl.build(outputs), lambda x: tl.evaluate(outputs, {X: x})):
        with pytest.raises(tl.BoundsError, match="cannot take 5 elements from axis 1, whose size is 4"):
            run(x)
