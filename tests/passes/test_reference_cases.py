"""The behaviour of MIGraphX's fuse_reduce and of two passes of Samsung's ONE, by structure and by running."""

import numpy as np
import pytest

import tensorlang as tl
from tensorlang import ops, passes
from tests.graph.support import assert_runs, graph_of, op_names, operators


def total(x, axis=1):
    return x.sum(axis, keepdims=True)


def shared_sum(xp, spread, x):
    r = total(x)
    return total(spread(xp.sqrt(r)) + x) + r


# Each takes tl.ops or NumPy, and a way to broadcast. Then come the axes and the inputs of each fused node.
REDUCTIONS = {
    "two outputs": (lambda xp, spread, x, y: (total(x), total(y)), [(2, 3)] * 2, [((1,), "x"), ((1,), "y")]),
    "producer": (lambda xp, spread, x, y: total(x + y), [(2, 3)] * 2, [((1,), "xy")]),
    "consumer": (lambda xp, spread, x, y: spread(total(x)) + y, [(2, 3)] * 2, [((1,), "xy")]),
    "two sums": (lambda xp, spread, x: xp.sqrt(total(spread(total(x)) - x)), [(2, 3)], [((1,), "x")]),
    "other axes": (lambda xp, spread, x: total(total(x, 1), 2), [(4, 2, 3)], [((1,), "x"), ((2,), "sum")]),
    "shared sum": (shared_sum, [(2, 3)], [((1,), "x")]),
}


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("case", REDUCTIONS)
def test_fuse_reduce(case, explicit):
    function, shapes, expected = REDUCTIONS[case]

    def using(xp):
        return lambda *x: function(xp, lambda v: xp.broadcast_to(v, shapes[0]) if explicit else v, *x)

    graph = graph_of(using(ops), *shapes)
    fused = passes.eliminate_dead_code(passes.fuse_reduce(graph))
    nodes = operators(fused)
    assert [(node.attrs["axes"], "".join(x.name for x in node.inputs)) for node in nodes] == expected
    assert {node.op for node in nodes} == {"fused_reduce"}
    assert ":".join(node.name for node in nodes) == ":".join(node.name for node in operators(graph))
    assert [op for node in nodes for op in op_names(node.body)] == op_names(graph)
    assert all(set(x.inputs) <= set(node.body.nodes) for node in nodes for x in node.body.nodes)
    assert passes.fuse_reduce(fused) is fused
    assert passes.fuse_reduce(passes.fuse_pointwise(graph)) == fused
    assert_runs([graph, fused], using(np))


def test_nodes_that_are_fused_already_fuse_again():
    shape = (4, 2, 3)
    first = passes.fuse_reduce(graph_of(total, shape))
    second = passes.fuse_reduce(
        graph_of(lambda a, x: total(ops.broadcast_to(a, shape) + x), (4, 1, 3), shape)
    )
    graph = graph_of(lambda x: x.graph.call(second, x.graph.call(first, x), x), shape)
    assert op_names(graph) == ["fused_reduce"] * 2
    (node,) = operators(fused := passes.fuse_reduce(graph))
    assert ([x.name for x in node.inputs], op_names(node.body)) == (
        ["x"],
        ["sum", "broadcast_to", "add", "sum"],
    )
    assert_runs([graph, fused], lambda x: total(total(x) + x))


@pytest.mark.parametrize(
    ("function", "shape", "count"),
    [
        (lambda x: total(x - total(x, -1), -1), (3, 3), 1),
        (lambda x: (x - x.sum(0)).sum(0), (3, 3), 1),
        (lambda x: (x - x.sum(1)[:, None]).sum(1), (3, 3), 1),
        (lambda x: (x - x.sum(1)).sum(1), (3, 3), 2),  # the sums of the rows lie along a row
        (lambda x: total(x - total(x, 0), 1), (3, 3), 2),
        (lambda x: total(x - total(x, (1, 2)), 2), (2, 3, 3), 2),
        (lambda x: total(x - total(x).T), (3, 3), 2),
    ],
)
def test_reductions_fuse_only_where_rows_stay_rows(function, shape, count):
    fused = passes.fuse_reduce(graph_of(function, shape))
    assert op_names(fused).count("fused_reduce") == count
    assert_runs([fused], function)


def test_a_producer_that_something_else_needs_stays_outside():
    def function(x):
        doubled = x * 2
        return total(doubled), doubled

    assert op_names(passes.fuse_reduce(graph_of(function, (2, 3)))) == ["multiply", "fused_reduce"]


@pytest.mark.parametrize(
    ("first", "branches", "left"),
    [
        ((1, 0, 2, 3), [(1, 0, 2, 3)], []),
        ((0, 1, 3, 2), [(1, 0, 2, 3)], [(1, 0, 3, 2)]),
        ((0, 3, 2, 1), [(0, 2, 3, 1)], [(0, 2, 1, 3)]),
        ((1, 0, 2, 3), [(1, 0, 2, 3)] * 2, []),
        ((1, 0, 2, 3), [(1, 0, 2, 3), (0, 1, 3, 2)], [(1, 0, 3, 2)]),
        ((1, 0, 2, 3), [(1, 0, 2, 3), None], [(1, 0, 2, 3)]),
    ],
)
def test_remove_redundant_transpose(first, branches, left):
    def function(x):
        transposed = x.transpose(first)
        return [transposed.transpose(axes) if axes else transposed for axes in branches]

    graph = graph_of(function, (2, 3, 4, 5))
    result = passes.remove_redundant_transpose(graph)
    assert [(node.op, node.attrs["axes"]) for node in operators(result)] == [("transpose", x) for x in left]
    assert passes.remove_redundant_transpose(result) is result
    assert_runs([graph, result], function)


IMAGE, RAMP = (1, 4, 4, 3), np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)


def test_expand_broadcast_const():
    graph = graph_of(lambda x: x + RAMP, IMAGE)
    result = passes.expand_broadcast_const(graph)
    assert result == graph_of(lambda x: x + np.broadcast_to(RAMP, IMAGE), IMAGE)
    assert_runs([graph, result], lambda x: x + RAMP)


def test_another_user_keeps_the_small_constant():
    def function(x):
        c = x.graph.constant(RAMP)
        return x + c, ops.sqrt(c)

    result = passes.expand_broadcast_const(graph := graph_of(function, IMAGE))
    assert [node.inputs[-1].shape for node in result.outputs] == [IMAGE, RAMP.shape]
    assert_runs([graph, result], lambda x: (x + RAMP, np.sqrt(RAMP)))


def test_a_constant_that_cannot_broadcast():
    with pytest.raises(tl.DefinitionError, match=r"\(1, 4, 4, 3\) and \(1, 4, 4, 2\)"):
        graph_of(lambda x: x + np.ones((1, 4, 4, 2), np.float32), IMAGE)


@pytest.mark.parametrize("shape", [RAMP.shape, (1, 4, 4, "channels")])
def test_nothing_to_expand(shape):
    graph = graph_of(lambda x: x + RAMP, shape)
    assert passes.expand_broadcast_const(graph) is graph


@pytest.mark.parametrize(("shape", "pays"), [(IMAGE, True), ((1, 4, 4, 64), False), ((9999, 4, 4, 3), False)])
def test_by_default_it_expands_only_where_that_pays(shape, pays):
    result = passes.run(graph_of(lambda x: x + RAMP, shape))
    assert [node.shape for node in result.nodes if node.op == "constant"] == [shape if pays else RAMP.shape]
