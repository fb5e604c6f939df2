"""What the tests of graphs share."""

import numpy as np

import tensorlang as tl


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def graph_of(function, *shapes):
    graph = tl.Graph()
    graph.output(
        function(*(graph.input(shape, name=name) for shape, name in zip(shapes, "xyzw", strict=False)))
    )
    return graph


def operators(graph):
    return [node for node in graph.nodes if node.op not in ("input", "constant")]


def op_names(graph):
    return [node.op for node in operators(graph)]


def assert_close(found, expected, tolerance=1e-5):
    found, expected = (each if isinstance(each, tuple | list) else [each] for each in (found, expected))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)


def assert_runs(graphs, reference):
    """Each graph, built exactly as it is, gives what a NumPy function gives."""
    arrays = [normal(*node.shape, seed=n) for n, node in enumerate(graphs[0].inputs)]
    with np.errstate(invalid="ignore"):
        expected = reference(*arrays)
    for graph in graphs:
        assert_close(tl.build(graph, passes=[])(*arrays), expected)
