"""A decoder's cache grows in place, and no caller can tell."""

import pickle

import numpy as np
import pytest

import tensorlang as tl
from tests.onnx.models import model, normal

DECODER = """m (float[b, new, 4] x, float[b, old, 4] past) => (float[b, 4] y, float[b, ?, 4] present) {
    keys = Add(x, x)  present = Concat<axis = 1>(past, keys)
    y = ReduceSum<keepdims = 0>(present, axes) }"""


@pytest.fixture(scope="module")
def decoder():
    return tl.build(tl.onnx.load(model(DECODER, axes=np.int64([1]))))


def step(decoder, past, value, count=1):
    """The new cache, once it and the result are checked."""
    x = np.full((len(past), count, 4), value, "f4")
    expected = np.concatenate([past, 2 * x], 1)
    y, present = decoder(x, past)
    np.testing.assert_array_equal(present, expected, strict=True)
    np.testing.assert_allclose(y, expected.sum(1), rtol=1e-5, atol=1e-5)
    return present


def test_a_cache_that_is_fed_back_is_seldom_copied(decoder):
    caches = [np.zeros((2, 0, 4), "f4")]
    for n in range(200):
        caches.append(step(decoder, caches[-1], n))
    assert len({each.ctypes.data for each in caches}) < 8
    assert all(np.array_equal(each, caches[-1][:, :n]) for n, each in enumerate(caches))


def test_no_way_of_reusing_caches_changes_an_earlier_one(decoder):
    rng, caches = np.random.default_rng(0), [normal(2, 3, 4)]
    copies = [caches[0].copy()]
    for n in range(300):
        past = caches[-1 if rng.random() < 0.7 else rng.integers(len(caches))]
        past = [past, past, past, past[:, :-1], past[::-1], past[:1], past.copy()][rng.integers(7)]
        caches.append(step(decoder, past, n, rng.integers(4)))
        copies.append(caches[-1].copy())
    assert all(map(np.array_equal, caches, copies))


def test_a_refused_call_names_the_input_and_spoils_nothing(decoder):
    cache = step(decoder, step(decoder, normal(2, 3, 4), 1), 2)
    with pytest.raises(tl.ArgumentError, match="past"):
        decoder(normal(3, 1, 4), cache)
    with pytest.raises(tl.ArgumentError, match="float64"):
        decoder(normal(2, 1, 4, dtype="f8"), cache)
    step(decoder, cache, 3)


def test_a_decoder_is_a_model_in_all_else(decoder):
    x, past, out = normal(2, 1, 4), normal(2, 3, 4), (np.empty((2, 4), "f4"), np.empty((2, 4, 4), "f4"))
    decoder(past=past, x=x, out=out)
    np.testing.assert_array_equal(out[1], np.concatenate([past, 2 * x], 1))
    step(pickle.loads(pickle.dumps(decoder)), past, 1)
