"""A maximum gets no gradient where it changes no result, and only there."""

import numpy as np
import pytest

import tensorlang as tl
from tests.autodiff.support import by_differences, sample


def powers(x, ops, scale=1):
    return ops.exp((x - x.max(axis=1, keepdims=True)) * scale)


def total(x):
    return x.sum(axis=1, keepdims=True)


CANCELLED = {
    "softmax": lambda x, ops: (e := powers(x, ops, 2)) / total(e),
    "logsumexp": lambda x, ops: ops.log(total(ops.exp(x - (m := x.max(1, keepdims=True))))) + m,
}
KEPT = {
    "not added back": lambda x, ops: ops.log(total(powers(x, ops))),
    "summed across the rows": lambda x, ops: (e := powers(x, ops)) / e.sum(axis=0),
    "added to": lambda x, ops: (e := powers(x, ops)) / (1 + total(e)),
    "at another rate": lambda x, ops: ops.exp(2 * (z := x - x.max(1, keepdims=True))) / total(ops.exp(z)),
    "of another row": lambda x, ops: (e := powers(x, ops)) / total(e).T,
    "summed as it is": lambda x, ops: total(x - (m := x.max(1, keepdims=True))) + m,
}


@pytest.mark.parametrize("name", CANCELLED | KEPT)
def test_of_tensors_and_of_graphs(name):
    def loss(x, ops):
        return ops.sin(3 * (CANCELLED | KEPT)[name](x, ops)).sum()

    (x,), X, graph = sample((3, 3)), tl.Placeholder((3, 3), "float64"), tl.Graph()
    (expected,) = by_differences(lambda x: loss(x, np), x)
    gradient, given = tl.grad(loss(X, tl.ops), X), graph.input((3, 3), "float64")
    graph.output(tl.grad(loss(given, tl.ops), given))
    np.testing.assert_allclose(tl.evaluate(gradient, {X: x}), expected, atol=1e-7)
    assert any("ties" in each.name for each in tl.Schedule(gradient)) == (name in KEPT)
    assert any(node.attrs.get("of") == "max" for node in graph.nodes) == (name in KEPT)
