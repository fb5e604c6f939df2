"""Each unary operator and conversion gives the same bytes in a built graph as on arrays, NaNs included."""

import numpy as np
import pytest

import tensorlang as tl
from tests.mathlib import truth
from tests.ops.test_unary import (
    FLOAT_PAIRS,
    INTEGER_OPERATORS,
    OPERATORS,
    QUANTIZED,
    QUANTIZED_PAIRS,
    TYPES,
    quantizations,
)

PAIRS = [*FLOAT_PAIRS, *QUANTIZED_PAIRS, *((name, "int32") for name in INTEGER_OPERATORS)]


def element_type(name, which):
    return quantizations(name)[which] if name in QUANTIZED else np.dtype(name)


def applications(source):
    """Every operator of that type, and every conversion from it."""
    options = {"dtype": element_type(source, 2)} if source in QUANTIZED else {}
    unary = [(name, OPERATORS[name][0], options) for name, dtype in PAIRS if dtype == source]
    return unary + [("convert", (element_type(destination, 3),), {}) for destination in TYPES]


def assert_paths_agree(source, applied, shapes, rng):
    dtype = element_type(source, 0)
    g = tl.Graph()
    x = g.input([f"n{axis}" for axis in range(len(shapes[0]))] if shapes[1:] else shapes[0], dtype)
    g.output([getattr(tl.ops, name)(x, *parameters, **options) for name, parameters, options in applied])
    model = tl.build(g)
    for shape in shapes:
        data = truth.random_bits(rng, shape, dtype.numpy if source in QUANTIZED else dtype)
        array = tl.QuantizedArray(data, dtype) if source in QUANTIZED else data
        results = model(array) if applied[1:] else [model(array)]
        for (name, parameters, options), found in zip(applied, results, strict=True):
            wanted = getattr(tl.ops, name)(array, *parameters, **options)
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            stored = [each.data if isinstance(each, tl.QuantizedArray) else each for each in (found, wanted)]
            assert stored[0].tobytes() == stored[1].tobytes(), (name, source, parameters, shape)


@pytest.mark.parametrize("source", TYPES)
def test_every_pair(source):
    assert_paths_agree(source, applications(source), [(4096,)], np.random.default_rng(5))


@pytest.mark.parametrize("rank", range(7))
def test_every_rank(rank):
    rng, source = np.random.default_rng(rank), TYPES[rank % len(TYPES)]
    shapes = [tuple(rng.integers(1, 11, rank)) for _ in range(2)]
    assert_paths_agree(source, [applications(source)[rank]], shapes, rng)
