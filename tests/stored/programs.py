"""Small programs for the tests of storing, caching and exporting."""

from typing import NamedTuple

import numpy as np

import tensorlang as tl


def whole_numbers(*shape, seed=0, dtype="float32"):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


class Layer(NamedTuple):
    s: tl.Schedule
    A: tl.Tensor
    C: tl.Tensor
    k: tl.ReduceAxis


def packed_layer(weights, lanes=8):
    """`A @ weights`, with the weights packed into panels and the rows in parallel."""
    depth, width = weights.shape
    A, W, k = tl.Placeholder(("M", depth), name="A"), tl.Constant(weights, "W"), tl.ReduceAxis(depth, "k")
    C = tl.Compute(("M", width), lambda i, j: tl.sum(A[i, k] * W[k, j], axis=k), name="C")
    s = tl.Schedule(C)
    packed = s.cache_read(W)
    u, v = s[packed].axes
    s[packed].layout(v // lanes, u, v % lanes)
    i, j = s[C].axes
    _, ji = s[C].split(j, lanes)
    s[C].reorder(k, ji).vectorize(ji).parallel(i)
    return Layer(s, A, C, k)


def assorted():
    """Outputs that use every part of the language, and their inputs."""
    X, scale = tl.Placeholder("N", name='x "é"\n'), tl.Placeholder((), name="scale")
    table = tl.Constant(np.array([0, 2, 1, 2], np.uint8), "table")
    k, padded = tl.ReduceAxis("N"), tl.pad(X, 1, mode="edge")
    return [
        tl.Recurrence("N", lambda S, i: S[i - 1] + padded[i + 2] * scale, name="running"),
        tl.Scatter(3, table[X[k].astype("uint8") & 3], 1, axis=k, name="counts"),
        tl.Compute((), lambda: tl.argmax(X[k], axis=k), name="best"),
        tl.Compute((), lambda: tl.reduce(lambda a, b: a - b, X[k], axis=k, initial=0.0), name="fold"),
        tl.Compute("N", lambda i: tl.where(X[i] > 0, np.inf, tl.where(X[i] < 0, np.nan, -0.0)), name="odd"),
        tl.Compute("N", lambda i: X[i].astype(tl.qint8(0.25, 3)).view("int8"), name="raw"),
    ], [X, scale]


def network(weights):
    """A graph with each kind of node, operand and attribute, on an input of shape (batch, 5)."""
    g, (s, A, *_) = tl.Graph(), packed_layer(weights)
    x = g.input(("batch", 5), name="x")
    quantized = g.constant(tl.QuantizedArray(weights[0].astype("int8"), tl.qint8(0.5)))
    hidden = tl.ops.maximum(g.compute(s, {A: x}) * np.float32(2), -1.5) + tl.ops.convert(quantized, "float32")
    flat = tl.ops.reshape(hidden @ g.constant(weights.T), (x.shape[0] * 5,))
    g.output(flat + x.shape[0], tl.ops.max(hidden, axis=0))
    return g


def network_in_numpy(weights, x):
    hidden = np.maximum(x @ weights * 2, -1.5) + weights[0] / 2
    return (hidden @ weights.T).ravel() + len(x), hidden.max(axis=0)


def assert_same_bits(found, expected):
    assert [each.tobytes() for each in found] == [each.tobytes() for each in expected]
