import copy
import functools
import multiprocessing
import operator
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import tensorlang as tl
from tensorlang.ir import plain
from tensorlang.runtime import host
from tests.platforms import on_posix
from tests.stored.programs import (
    assert_same_bits,
    assorted,
    network,
    network_in_numpy,
    packed_layer,
    whole_numbers,
)

STORED = Path(__file__).with_name("stored")
WEIGHTS, ROWS = whole_numbers(5, 11), whole_numbers(7, 5, seed=1)


def reloaded(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("form", [lambda x: x.s, lambda x: x.C, lambda x: tl.lower(x.s)])
def test_a_kernel_pickles_however_it_was_built(form, monkeypatch):
    kernel = tl.build(form(packed_layer(WEIGHTS)), name="layer")
    monkeypatch.setenv("TENSORLANG_CACHE", "off")
    loaded = reloaded(kernel)
    np.testing.assert_array_equal(loaded(A=ROWS), ROWS @ WEIGHTS)
    assert (repr(loaded), loaded.llvm_ir) == (repr(kernel), kernel.llvm_ir)
    assert copy.copy(kernel) is copy.deepcopy(kernel) is kernel


def test_later_steps_do_not_change_a_kernels_pickle():
    s, _, C, k = packed_layer(WEIGHTS)
    kernel = tl.build(s)
    s[C].unroll(k)
    assert reloaded(kernel).llvm_ir == kernel.llvm_ir != tl.build(s).llvm_ir


def test_narrow_constants_survive():
    narrow = WEIGHTS[0].astype(tl.Placeholder((), "bfloat16").dtype)
    raw = tl.QuantizedArray(WEIGHTS[1].astype("int8"), tl.qint8(0.5))
    B, Q = tl.Constant(narrow), tl.Constant(raw)
    kernel = tl.build(tl.Compute(11, lambda i: B[i].astype("float32") + Q[i]))
    np.testing.assert_array_equal(reloaded(kernel)(), WEIGHTS[0] + WEIGHTS[1] / 2)


@pytest.mark.skipif(
    not host.host_target().converts_float16 or not host.host_target().is_x86, reason="needs AVX2"
)
def test_another_cpu_chooses_its_own_schedule(monkeypatch):
    A = tl.Placeholder("N")
    B = tl.Compute("N", lambda i: A[i] * 2)
    stored = [pickle.dumps(tl.build(B, target=target)) for target in (None, "avx2")]
    assert "x86-64-v3" in repr(pickle.loads(stored[1]))
    lesser = tl.build(B, target="x86-64")
    monkeypatch.setattr(host, "host_target", lambda: lesser._compiled.target)
    for kernel in map(pickle.loads, stored):
        assert kernel.llvm_ir == lesser.llvm_ir
        np.testing.assert_array_equal(kernel(ROWS[0]), ROWS[0] * 2)


def test_tensors_axes_and_a_schedule_in_one_pickle_still_belong_together():
    original = packed_layer(WEIGHTS)
    s, A, C, k = reloaded(original)
    assert (str(s), repr(A)) == (str(original.s), repr(original.A))
    s[C].unroll(k)
    np.testing.assert_array_equal(tl.build(s, [A])(ROWS), ROWS @ WEIGHTS)


def test_loaded_inputs_keep_their_order_of_creation():
    A, B = tl.Placeholder(1), tl.Placeholder(1)
    *_, difference = reloaded((B, A, tl.Compute(1, lambda i: -B[i] + A[i])))
    assert tl.build(difference)(np.float32([5]), np.float32([3])) == 2


def test_a_deep_copy_of_a_schedule_takes_the_same_tensors_and_its_own_steps():
    s, A, C, k = packed_layer(WEIGHTS)
    before, twin = str(s), copy.deepcopy(s)
    twin[C].unroll(k)
    assert str(s) == before != str(twin)
    assert copy.deepcopy(A).buffer is A.buffer


def test_long_pipelines_and_deep_expressions_pickle():
    A = tl.Placeholder(2, "int32")
    chain = functools.reduce(lambda T, _: tl.Compute(2, lambda i: T[i] + 1), range(1500), A)
    deep = tl.Compute(2, lambda i: functools.reduce(lambda x, _: 1 - x, range(3000), chain[i]))
    last, first = reloaded((deep, A))
    assert tl.evaluate(last, {first: np.int32([1, 2])}).tolist() == [1501, 1502]


def test_pickles_of_format_1_still_load():
    """Never write this file again. A new version of the format gets a file of its own."""
    stored = pickle.loads((STORED / "format-1.pickle").read_bytes())
    weights, s, A = stored["weights"], stored["schedule"], stored["input"]
    for kernel in (stored["scheduled"], tl.build(s, [A]), tl.build(stored["function"])):
        np.testing.assert_array_equal(kernel(ROWS), ROWS @ weights)
    outputs, inputs = assorted()
    expected = tl.evaluate(outputs, dict(zip(inputs, (ROWS[0], 2.0), strict=True)))
    assert_same_bits(stored["automatic"](ROWS[0], 2.0), expected)


def test_a_graph_pickles_with_its_names_and_requirements():
    graph = network(WEIGHTS)
    loaded = reloaded(graph)
    assert (str(loaded), loaded.requirements) == (str(graph), graph.requirements)
    for found, expected in zip(tl.build(loaded)(ROWS), network_in_numpy(WEIGHTS, ROWS), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_built_graph_pickles_with_its_options():
    model = tl.build(network(WEIGHTS), name="net", fast_math=True, sizes={"batch": 7})
    loaded = reloaded(model)
    assert (repr(loaded), loaded.llvm_ir) == (repr(model), model.llvm_ir)
    assert loaded.kernels[0].recipe.fast_math and ("batch", 7) in loaded.kernels[0].recipe.sizes
    assert_same_bits(loaded(x=ROWS), model(ROWS))


def test_a_built_graph_of_format_1_still_loads():
    weights, model = pickle.loads((STORED / "graph-format-1.pickle").read_bytes())
    for found, expected in zip(model(ROWS), network_in_numpy(weights, ROWS), strict=True):
        np.testing.assert_array_equal(found, expected)


@tl.jit(fast_math=True)
def shifted(x, *, by=2.0):
    return x - x.max(axis=-1, keepdims=True) + by


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_a_jitted_function_pickles_by_name_and_is_compiled_once_where_it_arrives(protocol):
    loaded = pickle.loads(pickle.dumps(shifted, protocol))
    assert (loaded.__name__, loaded.build(ROWS).kernels[0].recipe.fast_math) == ("shifted", True)
    np.testing.assert_array_equal(loaded(ROWS), ROWS - ROWS.max(axis=-1, keepdims=True) + 2)
    assert pickle.loads(pickle.dumps(loaded, protocol)).build(ROWS) is loaded.build(ROWS)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_cloudpickle_sends_a_notebook_function_that_mentions_the_package(protocol, monkeypatch):
    notebook = {"__name__": "__main__", "tl": tl, "scale": 2}
    exec("@tl.jit\ndef ramp(x):\n    return tl.ops.maximum(x, 0) * scale", notebook)
    monkeypatch.setattr(sys.modules["__main__"], "ramp", notebook["ramp"], raising=False)
    before = cloudpickle.dumps(notebook["ramp"], protocol)
    notebook["scale"] = 5
    copies = pickle.loads(before), pickle.loads(cloudpickle.dumps(notebook["ramp"], protocol))
    assert [each(np.float32([-1, 1])).tolist() for each in copies] == [[0, 2], [0, 5]]


def test_a_jitted_function_of_format_1_still_loads():
    negative = pickle.loads((STORED / "jit-format-1.pickle").read_bytes())
    np.testing.assert_array_equal(negative(ROWS), -ROWS)


def test_a_kernel_from_a_later_release_is_refused():
    stored = pickle.dumps(tl.build(packed_layer(WEIGHTS).s))
    with pytest.raises(tl.DefinitionError, match="format version 9"):
        pickle.loads(stored.replace(b'{"version":%d' % plain.VERSION, b'{"version":9'))


@pytest.mark.parametrize("method", [pytest.param("fork", marks=on_posix), "spawn"])
def test_a_process_pool_runs_a_parallel_kernel(method):
    kernel = tl.build(packed_layer(WEIGHTS).s)
    batches = [whole_numbers(300, 5, seed=seed) for seed in range(6)]
    kernel(batches[0])  # so that this process has threads to lose in a fork
    with multiprocessing.get_context(method).Pool(2) as pool:
        np.testing.assert_array_equal(
            pool.map_async(kernel, batches).get(120), [a @ WEIGHTS for a in batches]
        )


def test_a_kernel_that_is_built_in_another_process_comes_back():
    with ProcessPoolExecutor(1, multiprocessing.get_context()) as pool:
        kernel = pool.submit(tl.build, packed_layer(WEIGHTS).s).result(120)
        with pytest.raises(tl.ArgumentError, match="must have dtype float32"):
            pool.submit(operator.call, kernel, ROWS.astype("f8")).result(120)
    np.testing.assert_array_equal(kernel(ROWS), ROWS @ WEIGHTS)
