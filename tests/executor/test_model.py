import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorlang as tl
from tensorlang import ops
from tensorlang.compiler import regions
from tensorlang.runtime.support import scratch_in_use, take_peak_scratch
from tests.graph.support import assert_close, graph_of, normal, operators


@pytest.fixture
def compiles(monkeypatch):
    seen, original = [], regions.lower_recipe
    monkeypatch.setattr(regions, "lower_recipe", lambda *given: seen.append(1) or original(*given))
    return seen


def scans(x):
    for _ in range(5):
        x = x.cumsum(0)
    return x


@pytest.fixture(scope="module")
def scanning():
    return tl.build(graph_of(scans, "n"))


def test_one_build_serves_every_size(compiles):
    graph = graph_of(ops.abs, ("n", 3, 4))
    assert [(node.op, len(node.inputs)) for node in operators(graph)] == [("abs", 1)]
    model = tl.build(graph)
    compiles.clear()
    small, large = normal(2, 3, 4), normal(7, 3, 4)
    old = model(small)
    assert model.output_shapes((7, 3, 4)) == [(7, 3, 4)]
    assert_close((old, model(x=large)), (abs(small), abs(large)), 0)
    with pytest.raises(tl.ArgumentError, match="n is 7 by axis 0 of x, but 2 by axis 0 of abs"):
        model(large, out=old)
    assert model(large, out=large) is large and (large >= 0).all() and not compiles


def test_intermediates_take_turns_in_a_workspace_that_grows(scanning):
    for size in (1024, 1 << 16):
        x = np.zeros(size, np.float32)
        take_peak_scratch()
        scanning(x)
        assert 2 * x.nbytes <= take_peak_scratch() <= 2.5 * x.nbytes
    assert scratch_in_use() == 0


def test_concurrent_callers(scanning):
    def agrees(n):
        x = normal(2000 + n % 3, seed=n)
        return np.array_equal(scanning(x), scans(x))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(200)))


def test_equal_kernels_compile_once_whatever_their_weights(compiles):
    weights = [normal(1100, 1100, seed=n) / 30 for n in range(4)]

    def network(xp, x):
        for w in weights:
            x = xp.maximum(x @ w + w[0], 0)
        return x

    model = tl.build(graph_of(lambda x: network(ops, x), (3, 1100)))
    assert (len(model.kernels), len(compiles)) == (4, 1)
    np.testing.assert_allclose(model(normal(3, 1100)), network(np, normal(3, 1100)), atol=1e-4)
    assert str(model.kernels[0]).startswith("function 'matmul:add:maximum' (x, ")
    assert model.llvm_ir.count("@nest_") == model.kernels[0].kernel.llvm_ir.count("@nest_") > 0
    assert "tensorlang_run" in model.assembly


def test_the_builtin_keeps_all_that_it_points_to_alive():
    call = tl.build(graph_of(lambda x: x + np.arange(50_000, dtype="f"), 50_000)).__call__
    gc.collect()
    assert_close(call(np.ones(50_000, "f")), np.arange(1, 50_001, dtype="f"), 0)


def test_outputs_never_share_memory():
    def function(x):
        y = -x
        return x, y.reshape(2, 3), y, x.graph.constant(np.ones(6, "f"))

    model, x = tl.build(graph_of(function, 6)), normal(6)
    results = model(x)
    assert_close(results, (x, -x.reshape(2, 3), -x, np.ones(6, "f")), 0)
    assert not any(np.shares_memory(a, b) for n, a in enumerate(results) for b in (x, *results[:n]))


def test_maps_of_one_shape_share_a_kernel_and_a_reshape_needs_none():
    def function(x):
        shared = abs(x) + 1
        return (shared * 2).reshape(-1), shared / 3

    model = tl.build(graph_of(function, (4, 5)))
    assert len(model.kernels) == 1
    assert_close(model(normal(4, 5)), function(normal(4, 5)), 0)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_compute_of_ones_own_is_a_node(by_hand):
    A, W = tl.Placeholder("N", name="A"), tl.Placeholder(2, name="W")
    what = C = tl.Compute((tl.Dim("N") - 1,), lambda i: A[i] * W[0] + A[i + 1] * W[1], name="C")
    if by_hand:
        what = tl.Schedule(C)
        what[C].vectorize(what[C].axes[0], 5)
    weights = np.float32([-1, 1])
    graph = graph_of(
        lambda x: x.graph.compute(what, {A: x.graph.compute(what, {A: x, W: weights}), W: weights}), "n"
    )
    model = tl.build(graph)
    assert ("vectorize[5]" in str(model.kernels[1])) == by_hand
    assert_close(model(normal(23)), np.diff(normal(23), 2), 0)
    with pytest.raises(tl.DefinitionError, match=r"W of C must be float32\(2,\), but x is float32\(3,\)"):
        graph_of(lambda x: x.graph.compute(what, {A: x, W: x}), 3)
    with pytest.raises(tl.DefinitionError, match="C reads W"):
        graph_of(lambda x: x.graph.compute(what, {A: x}), 3)


def test_sizes_are_checked_even_where_the_node_that_needed_it_is_gone():
    model = tl.build(graph_of(lambda x: (x[:3], x.reshape(-1, 2).reshape(x.shape))[1], "n"))
    assert_close(model(normal(4)), normal(4), 0)
    with pytest.raises(tl.BoundsError, match="from 0 to 3, which does not fit its size, 2"):
        model(normal(2))
    with pytest.raises(tl.ArgumentError, match="the first holds 5 elements, and the second 4"):
        model(normal(5))


def test_a_kernels_failure_names_the_node_and_frees_the_workspace():
    g = tl.Graph()
    picked = ops.take(g.constant(normal(5), "table"), g.input("n", "int32").cumsum(0))
    picked.name = "look_up"
    g.output(picked)
    model = tl.build(g)
    assert_close(model(np.int32([-5, 9])), normal(5)[[0, 4]], 0)
    with pytest.raises(
        tl.BoundsError, match=r"in look_up: take reads table out of range: index -6 .* size is 5"
    ):
        model(np.int32([-5, -1]))
    assert scratch_in_use() == 0


def test_a_workspace_too_large_is_a_memory_error():
    g = tl.Graph()
    g.output(g.arange("n", "float32").cumsum(0).cumsum(0)[:1])
    with pytest.raises(MemoryError, match=r"workspace, which is [0-9]{7} MiB"):
        tl.build(g)(sizes={"n": 1 << 40})


def test_what_build_refuses():
    with pytest.raises(tl.DefinitionError, match="no outputs"):
        tl.build(tl.Graph())
    with pytest.raises(tl.ArgumentError, match="has its inputs already"):
        tl.build(graph_of(abs, 3), [tl.Placeholder(3)])
    with pytest.raises(tl.ArgumentError, match="only to a Graph"):
        tl.build(tl.Placeholder(3), passes=[])
