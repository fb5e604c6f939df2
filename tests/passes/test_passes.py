import sys

import numpy as np
import pytest

import tensorlang as tl
from tensorlang import ops, passes
from tests.graph.fuzz import PASSES
from tests.graph.support import assert_runs, graph_of, normal, op_names, operators


def bodies(graph):
    return [op_names(node.body) if node.body else node.op for node in operators(graph)]


@pytest.mark.parametrize("name", [name for name in passes.__all__ if name != "DEFAULT"])
def test_a_pass_takes_only_a_graph(name):
    with pytest.raises(tl.ArgumentError, match="Graph, found GraphValue"):
        getattr(passes, name)(tl.Graph().input(3))


def test_pointwise_fusion_changes_no_bit():
    graph = graph_of(lambda x, y: ops.exp((x * y + x).astype("float16")) * y - x / 3, (5, 37), (37,))
    fused = passes.fuse_pointwise(graph)
    assert op_names(fused) == ["pointwise"]
    x, y = normal(5, 37), normal(37)
    one_by_one = ops.exp((x * y + x).astype("float16")) * y - x / 3
    assert tl.build(fused, passes=[])(x, y).tobytes() == one_by_one.tobytes()


def test_fusion_makes_no_cycle():
    def function(x):
        shared = abs(x) + 1
        return shared * 2 + ops.cumsum(shared, 0)

    fused = passes.run(graph_of(function, 4))
    assert bodies(fused) == [["abs", "add"], "cumsum", ["multiply", "add"]]


def test_dead_code_and_common_subexpressions():
    def function(x, unused):
        ops.exp(x)
        return (x + np.ones(3, "f")) * (x + np.ones(3, "f"))

    graph = graph_of(function, 3, 3)
    live = passes.eliminate_dead_code(graph)
    assert (op_names(live), len(live.inputs)) == (["add", "add", "multiply"], 2)
    shared = passes.eliminate_common_subexpressions(live)
    assert [node.op for node in shared.nodes] == ["input", "input", "constant", "add", "multiply"]


def test_large_constants_that_differ_in_one_element_stay_apart():
    a, b = np.zeros((2, 100_000), np.float32)
    b[1] = -0.0
    graph = graph_of(lambda x: (x + a, x + b), 1)
    assert passes.eliminate_common_subexpressions(graph) is graph


def test_folded_constants_have_the_bits_of_a_kernel():
    w = normal(50, 4)
    folded = passes.fold_constants(graph_of(lambda x: x * ops.exp(x.graph.constant(w).T + 1), 50))
    assert folded == graph_of(lambda x: x * ops.exp(np.ascontiguousarray(w.T) + 1), 50)


def test_what_is_large_or_holds_a_dim_is_not_folded():
    def function(x):
        one = x.graph.constant(np.float32(1))
        return ops.broadcast_to(one, (1000, 1000)), one * x.shape[0]

    graph = graph_of(function, "n")
    assert passes.fold_constants(graph) is graph


def test_views_go_into_each_reader():
    def function(x, y):
        transposed = x.T[1:]
        return transposed @ y, transposed.sum(0), (transposed + 1)[:, None] * 2

    result = passes.run(graph_of(function, (5, 4), (5, 2)))
    view = ["transpose", "slice"]
    assert bodies(result) == [[*view, "matmul"], [*view, "sum"], [*view, "add", "reshape", "multiply"]]
    assert_runs([result], function)


def test_epilogues_join_a_contraction_and_its_operands_do_not():
    def function(x, y, z):
        return ops.maximum(ops.exp(x) @ y + z, 0), ops.sigmoid(ops.conv2d(x[None, None], y[None, None]))

    result = passes.run(graph_of(function, (6, 4), (4, 3), 3))
    assert bodies(result) == [
        "exp",
        ["matmul", "add", "maximum"],
        ["reshape", "reshape", "conv2d", "sigmoid"],
    ]


def test_a_contraction_that_is_broadcast_is_computed_once():
    graph = graph_of(lambda x, y: x @ x + y, (3, 3), (9, 3, 3))
    assert passes.fuse_epilogues(graph) is graph


def test_reshapes_that_cancel_go():
    graph = graph_of(lambda x: -x.reshape(-1).reshape(x.shape)[:].astype("float32"), ("n", 4))
    assert op_names(passes.remove_redundant_reshape(graph)) == ["negative"]


def test_the_manager_runs_a_pass_of_ones_own_and_shows_each_graph(capsys):
    def add_twice(graph):
        def rule(node, new):
            is_doubling = node.op == "multiply" and node.operands[1] == 2
            return new.value(node.inputs[0]) + new.value(node.inputs[0]) if is_doubling else None

        return graph.rewrite(rule)

    result = passes.run(graph_of(lambda x: x * 2, 3), [add_twice, passes.fuse_reduce], show=True)
    assert result == graph_of(lambda x: x + x, 3)
    assert capsys.readouterr().out == f"# after add_twice\n{result}\n# fuse_reduce: no change\n"


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (lambda g: None, "must return a Graph"),
        (lambda g: g.with_nodes(g.nodes[::-1], g.outputs), "broke the graph"),
        (lambda g: g.with_nodes(g.nodes, []), "must keep"),
        (
            lambda g: g.rewrite(lambda node, new: new.value(node.inputs[0])[1:]),
            r"replacement is float32\(2,\)",
        ),
        ("fuse_reduce", "a pass is a function"),
    ],
)
def test_a_wrong_pass_is_named(wrong, words):
    with pytest.raises(tl.TensorlangError, match=words):
        passes.run(graph_of(lambda x: -x, 3), [wrong])


def layers(count):
    """Each has ten nodes, which give every pass something to do."""
    g = tl.Graph()
    x, c = g.input((4, 4)), g.constant(normal(4, 1))
    for _ in range(count // 10):
        x = (x.T.T - x.sum(1, keepdims=True) * c).T @ x + abs(x) / abs(x)
    g.output(x)
    return g


def chain(count):
    """All of it fuses into one node."""
    g = tl.Graph()
    x = g.input((4, 4))
    for _ in range(count // 4):
        x = x * x + -x.sum(1, keepdims=True)
    g.output(x)
    return g


def calls_made(function):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("make", [layers, chain])
def test_the_work_of_the_passes_grows_in_step_with_the_graph(make):
    passes.run(make(20), PASSES)
    small, large = (calls_made(lambda g=g: passes.run(g, PASSES)) for g in (make(60), make(240)))
    assert large < 4.5 * small


def test_ten_thousand_nodes_deep():
    graph = chain(10_000)
    (node,) = operators(fused := passes.fuse_reduce(graph))
    assert node.body == graph and str(fused).count("\n") > 10_000
