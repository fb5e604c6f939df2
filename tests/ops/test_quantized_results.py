"""A result is real unless it is asked to be quantized, or its elements are only moved or picked."""

import pickle

import numpy as np
import pytest

import tensorlang as tl
from tensorlang import ops

TENTHS = tl.quint8(0.1)
U = tl.QuantizedArray(np.uint8([10, 100, 200]), TENTHS)
REAL = np.float32([1, 10, 20])

# The function, its real value, and whether that keeps the operand's type.
CASES = {
    "negative": (ops.negative, -REAL, False),
    "square": (ops.square, REAL**2, False),
    "variance": (lambda u: ops.mean(ops.square(ops.subtract(u, ops.mean(u)))), REAL.var(), False),
    "maximum": (lambda u: ops.maximum(u, 5), [5, 10, 20], True),
    "maximum between steps": (lambda u: ops.maximum(u, 1.05), [1.05, 10, 20], False),
    "minimum below the range": (lambda u: ops.minimum(u, -1), [-1, -1, -1], False),
    "minimum of two types": (
        lambda u: ops.minimum(u, ops.convert(u, tl.quint8(0.03))),
        [0.99, 7.65, 7.65],
        False,
    ),
    "clip": (lambda u: ops.clip(u, 2, np.inf), [2, 10, 20], True),
    "clip above the range": (lambda u: ops.clip(u, 30, None), [30, 30, 30], False),
    "where": (lambda u: ops.where(ops.less(u, 5), 0, u), [0, 10, 20], True),
    "where beside floats": (lambda u: ops.where(ops.less(u, 5), -REAL, u), [-1, 10, 20], False),
    "where as a condition": (lambda u: ops.where(u, -REAL, 0), -REAL, False),
    "max": (ops.max, 20, True),
    "pool": (lambda u: ops.max_pool2d(ops.reshape(u, (1, 1, 1, 3)), 2, padding=1), [[[[1, 20]]]], True),
    "pad": (lambda u: ops.pad(u, (1, 0)), [0, 1, 10, 20], True),
    "pad below the range": (lambda u: ops.pad(u, (1, 0), constant_values=-1), [-1, 1, 10, 20], False),
    "take": (lambda u: ops.take(ops.concatenate([u, u]), np.array([5, 0])), [20, 1], True),
}


def real(result):
    return result.data * np.float32(result.dtype.scale) if isinstance(result, tl.QuantizedArray) else result


@pytest.mark.parametrize("name", CASES)
def test_every_route_gives_the_same_type_and_value(name):
    function, wanted, is_kept = CASES[name]
    graph, X = tl.Graph(), tl.Placeholder(3, TENTHS)
    graph.output(function(graph.input(3, TENTHS)))
    loaded = pickle.loads(pickle.dumps(graph))
    assert str(loaded) == str(graph)
    for found in (function(U), tl.evaluate(function(X), {X: U}), tl.build(loaded)(U)):
        assert found.dtype == (TENTHS if is_kept else np.float32)
        np.testing.assert_allclose(real(found), wanted, rtol=1e-6)


def test_numpy_code_computes_on_the_real_values():
    def function(u):
        return ((u - u.mean()) ** 2).mean(), -u, np.sinh(u), np.reciprocal(u), np.std(u), np.fmax(u, 1.05)

    for found, wanted in zip(tl.jit(function)(U), function(REAL), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["abs", "maximum", "cumsum", "transpose"])
def test_out_says_whether_the_result_is_quantized(name):
    operands, wanted = (U,) * (1 + (name == "maximum")), REAL.cumsum() if name == "cumsum" else REAL
    for out in (np.zeros(3, np.float32), tl.QuantizedArray(np.zeros(3, np.int8), tl.qint8(0.5))):
        assert getattr(ops, name)(*operands, out=out) is out
        np.testing.assert_allclose(real(out), wanted, rtol=1e-6)
