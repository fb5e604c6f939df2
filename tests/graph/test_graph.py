import dataclasses

import numpy as np
import pytest

import tensorlang as tl
from tests.graph.fuzz import Interpreter
from tests.graph.support import assert_close, graph_of, normal, op_names

N = tl.Dim("N")


def test_nodes_and_printed_form():
    g = tl.Graph()
    x = g.input(("batch", 3), "float32", name="x")
    y = tl.ops.sum(x * g.constant(np.float32([1, 2, 3]), "w"), axis=-1, keepdims=True)
    g.output(y + 1)
    assert [node.op for node in g.nodes] == ["input", "constant", "multiply", "sum", "add"]
    assert (y.shape, y.dtype, y.node.attrs["axes"]) == ((tl.Dim("batch"), 1), np.float32, (1,))
    assert x in g.nodes[2].inputs and g.nodes[1].attrs["value"].tolist() == [1, 2, 3]
    assert str(tl.passes.fuse_reduce(g)) == (
        "graph (x: float32(batch, 3)) {\n"
        "  w: float32(3,) = constant([1.0, 2.0, 3.0])\n"
        "  'multiply:sum:add': float32(batch, 1) = fused_reduce(x, w, axes=(1,))"
        " graph (x: float32(batch, 3), w: float32(3,)) {\n"
        "    multiply: float32(batch, 3) = multiply(x, w)\n"
        "    sum: float32(batch, 1) = sum(multiply, axes=(1,), keepdims=True)\n"
        "    add: float32(batch, 1) = add(sum, 1)\n"
        "    return add\n"
        "  }\n"
        "  return 'multiply:sum:add'\n"
        "}"
    )


def test_numpy_on_a_value_records_or_is_refused():
    x, array = tl.Graph().input(3), normal(3)
    values = np.exp(x), array**x, array @ x, array / x, np.float32(2) - x, array < x
    assert [value.node.op for value in values] == ["exp", "pow", "matmul", "divide", "subtract", "less"]
    with pytest.raises(tl.DefinitionError, match=r"np\.isnat"):
        np.isnat(x)
    with pytest.raises(tl.DefinitionError, match="a = a"):
        array += x
    with pytest.raises(tl.DefinitionError, match="never changes"):
        x[0] = 1


def test_equality_is_by_structure():
    def other_order(x, y):
        b, a = -y, abs(x)
        a.name = "renamed"
        return a - b

    assert graph_of(lambda x, y: abs(x) - -y, 3, 3) == graph_of(other_order, 3, 3)
    functions = [
        *(
            lambda x, y, c=c: x + c
            for c in (1, 1.0, 0.0, -0.0, np.float64(1), np.ones(3, "f"), np.zeros(3, "f"))
        ),
        lambda x, y: x - y,
        lambda x, y: y - x,
        lambda x, y: x.sum(0),
        lambda x, y: x.sum(1),
        lambda x, y: (x.sum(1), x),
    ]
    graphs = [graph_of(function, (3, 3), (3, 3)) for function in functions]
    graphs += [tl.passes.fuse_reduce(graph) for graph in graphs[-3:]]
    assert [[a == b for b in graphs] for a in graphs] == np.eye(len(graphs), dtype=bool).tolist()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, y: x + y, r"add cannot broadcast the shapes \(N, 3\) and \(4, 3\)"),
        (lambda x, y: y + np.ones((2, 3)), r"\(4, 3\) and \(2, 3\)"),
        (lambda x, y: x @ y, r"\(N, 3\) and \(4, 3\): the inner sizes, 3 and 4"),
        (lambda x, y: y.reshape(5, -1), r"cannot reshape \(4, 3\) to \(5, -1\)"),
        (lambda x, y: y.sum(2), "sum names axis 2, but the rank is 2"),
        (lambda x, y: y.transpose(0, 0), "names an axis twice"),
        (lambda x, y: tl.ops.concatenate([x, y], 1), r"\(N, 3\) and \(4, 3\)"),
        (lambda x, y: tl.ops.broadcast_to(x, (4, 3)), r"\(N, 3\) to \(4, 3\)"),
        (lambda x, y: y[0, 0, 0], "too many indices"),
        (lambda x, y: x + tl.Graph().input(3), "another graph"),
        (lambda x, y: x + tl.Placeholder(3), "g.compute"),
        (lambda x, y: x + tl.Var("i"), "only numbers and Dims"),
        (lambda x, y: bool(x), "branch on data"),
    ],
)
def test_a_mistake_is_refused_as_it_is_made_and_leaves_no_node(function, words):
    g = tl.Graph()
    x, y = g.input((N, 3)), g.input((4, 3))
    with pytest.raises(tl.DefinitionError, match=words):
        function(x, y)
    assert len(g.nodes) == 2


def test_the_verifier():
    g = tl.passes.fuse_pointwise(graph_of(lambda x: abs(-x), 3))
    g.verify()
    x, fused = g.nodes
    wide = dataclasses.replace(x, type=x.type._replace(sizes=(N.node,)))
    broken = {
        "before one of its inputs": ([fused, x], [fused]),
        "not a node of this graph": ([x], [fused]),
        "must take its inputs": ([wide, fused.reading({x: wide})], []),
        r"claims to be float32\(N,\), but it is float32\(3,\)": (
            [x, dataclasses.replace(fused, type=wide.type)],
            [],
        ),
    }
    for words, (nodes, outputs) in broken.items():
        with pytest.raises(tl.DefinitionError, match=words):
            g.with_nodes(nodes, outputs).verify()


def test_sizes_have_one_spelling():
    B, S = tl.Dim("B"), tl.Dim("S")
    x = tl.Graph().input((B, S, 384))
    assert x.reshape(B, S, -1, 32).shape[2] == 12
    assert x.reshape(S * B, 384).node.type == x.reshape(-1, 384).node.type
    assert x[1:, 2:].reshape(-1).reshape(B - 1, S - 2, -1).shape[2] == 384
    assert x[:, 2:].node.type == x[:, 1:-1].node.type


def test_sizes_are_values():
    g = graph_of(lambda x: (N * x / (N - 1) ** 0.5, x.graph.arange(N) + x.graph.constant(2 * N)), N)
    x = normal(5)
    assert_close(Interpreter({"N": 5})(g, x), (5 * x / 2, np.arange(5) + 10))


KEYS = [
    1, -1, (0, -2, 3), np.s_[1:], np.s_[::-1, 1::2], np.s_[:, -1:0:-2], np.s_[2:2], np.s_[-9:9],
    np.s_[..., 0], np.s_[None, :, None, 1], (), ([2, -3],), np.s_[:, np.int8([[0], [3]])],
    np.s_[0, :, [1, 2]], np.s_[:, 0, [1, 2]],
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_subscripts_are_numpys(key):
    x = normal(3, 4, 5)
    assert_close(Interpreter({})(graph_of(lambda v: v[key], x.shape), x), x[key], 0)


def test_a_graph_takes_in_another():
    inner = graph_of(lambda x: abs(x), 3)
    assert op_names(graph_of(lambda x: x.graph.call(inner, x.graph.call(inner, -x)), 3)) == [
        "negative",
        "abs",
        "abs",
    ]
    with pytest.raises(tl.DefinitionError, match=r"takes \(float32\(3,\)\), found \(float32\(4,\)\)"):
        graph_of(lambda x: x.graph.call(inner, x), 4)
