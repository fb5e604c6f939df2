"""Work that no lane needs is skipped: a costly side of a `where`, the rest of a triangle or of an `any`."""

import numpy as np
import pytest

import tensorlang as tl


def in_vectors(outputs, lanes=8):
    s = tl.Schedule(outputs)
    stage = s.all_stages()[-1]
    outer, lane = stage.split(stage.axes[0], lanes)
    stage.vectorize(lane)
    return s, stage, outer, lane


def costly(x):
    return tl.exp(-x) * tl.cos(tl.sqrt(tl.abs(x)))


TABLE = tl.Constant(np.arange(4, dtype="f4"))


def both_sides(x):
    return (tl.where(x < 1, costly(x), tl.where(x < 5, x, tl.log(x) ** x)),)


def shared_by_outputs(x):
    return tl.where(x < 1, costly(x) * x, 0), tl.where(x < 1, costly(x) + x, 2)


def also_used_outside(x):
    return (tl.where(x < 1, costly(x), 0) + costly(x),)


def an_index(x):
    place = tl.clip((9 * costly(x)).astype("int32"), 1 << 28, (1 << 28) + 3)
    return (tl.where(x < 1, TABLE[place - (1 << 28)] + place.astype("float32"), 0),)


def cheap(x):
    return (tl.where(x > 0, x, tl.exp(x) - 1),)


@pytest.mark.parametrize(
    ("formula", "skips"),
    [
        (both_sides, True),
        (shared_by_outputs, True),
        (also_used_outside, False),
        (an_index, False),
        (cheap, False),
    ],
)
def test_a_costly_side_is_computed_only_for_vectors_that_choose_it(formula, skips):
    X = tl.Placeholder((203,), name="X")
    outputs = list(tl.Compute(X.shape, lambda i: formula(X[i])))
    s = in_vectors(outputs)[0]
    assert ("if_needed" in str(tl.lower(s, after="math"))) == skips
    x = np.linspace(-2, 9, 203, dtype="f4")
    x[100], x[180:] = np.nan, np.random.default_rng(0).uniform(-2, 9, 23)
    found, expected = tl.build(s)(x), tl.evaluate(outputs, {X: x})
    np.testing.assert_allclose(np.ravel(found), np.ravel(expected), rtol=1e-5, atol=1e-6)


def test_lanes_across_a_triangle_stop_at_the_end_of_the_longest_row():
    X = tl.Placeholder((203,), "int32", name="X")

    def row(i):
        j = tl.ReduceAxis(i, name="j")
        return tl.sum(X[j] < X[i], axis=j)

    s, stage, outer, lane = in_vectors(tl.Compute(X.shape, row))
    run, step = stage.split(stage.reduce_axes[0], 16, names=("run", "step"))
    stage.reorder(outer, run, step, lane)
    (header,) = (line for line in str(tl.lower(s)).splitlines() if "for (run," in line)
    assert outer.name in header
    x = np.random.default_rng(0).integers(0, 99, 203, "i4")
    np.testing.assert_array_equal(tl.build(s)(x), np.tril(x[None] < x[:, None], -1).sum(1))


@pytest.mark.parametrize("count", [1003, "N"])
def test_a_tile_of_searches_ends_once_all_are_decided(count):
    X = tl.Placeholder((count, 3), "float64", name="X")
    j, c = tl.ReduceAxis(X.shape[0]), tl.ReduceAxis(3)
    s = tl.autoschedule(tl.Compute(X.shape[:1], lambda i: tl.any(tl.all(X[j, c] < X[i, c], c), j)))
    assert "is_open" in str(tl.lower(s))
    x = np.random.default_rng(0).random((1003, 3))
    np.testing.assert_array_equal(tl.build(s)(x), (x[None] < x[:, None]).all(2).any(1))
