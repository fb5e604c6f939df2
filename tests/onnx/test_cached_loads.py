"""A file is imported and packed once, and no change to it or to the cache gives a stale result."""

import os
import pickle
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import tensorlang as tl
from tensorlang.executor import networks
from tensorlang.onnx import reader
from tensorlang.runtime import weights
from tests.onnx.models import model, normal

X, W = normal(3, 40), normal(40, 24)
PRODUCT = "m (float[n, 40] x) => (float[n, 24] y) { y = MatMul(x, w) }"


@pytest.fixture
def path(tmp_path):
    return saved(model(PRODUCT, w=W), tmp_path / "m.onnx")


def saved(proto, path, **options):
    onnx.save(proto, path, **options)
    time.sleep(0.03)  # a file that has only just been written is not remembered
    return path


def built(path, **options):
    return tl.build(tl.onnx.load(path, **options))


def from_the_cache(path):
    built(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(reader, "read_model"), patch.delattr(networks, "_build_case")
        return built(path)


def assert_product(run, w=W):
    np.testing.assert_allclose(run(X), X @ w, atol=1e-4)


def test_a_second_process_imports_neither_onnx_nor_sympy(path):
    script = f"""import sys, numpy, tensorlang as tl
print(tl.build(tl.onnx.load({str(path)!r}))(numpy.ones((1, 40), "f4")).sum())
assert not {{"onnx", "sympy"}} & sys.modules.keys()"""
    built(path)
    assert float(subprocess.check_output([sys.executable, "-c", script])) == pytest.approx(W.sum(), 1e-4)


def test_it_is_a_whole_model_with_its_file_gone(path):
    run = from_the_cache(path)
    path.unlink()
    assert_product(run), assert_product(pickle.loads(pickle.dumps(run)))
    assert run.graph.outputs[0].shape[1] == 24
    assert "fmul" in run.llvm_ir or "fma" in run.llvm_ir
    np.testing.assert_array_equal(run(np.asfortranarray(X)), run(X))


def test_options_and_edits_of_the_graph_count(path):
    from_the_cache(path)
    with pytest.raises(tl.ArgumentError, match="x"):
        built(path, sizes={"n": 2})(X)
    graph = tl.onnx.load(path)
    graph.inputs[0].name = "renamed"
    assert_product(lambda x: tl.build(graph)(renamed=x))
    graph = tl.onnx.load(path)
    graph.outputs[0] = (-graph.value(graph.outputs[0])).node
    assert_product(tl.build(graph), -W)


@pytest.mark.parametrize("name", ["m.onnx", "data"])
def test_a_write_that_keeps_the_size_and_the_time_is_noticed(path, name):
    saved(model(PRODUCT, w=W), path, save_as_external_data=name == "data", location="data")
    before, file = from_the_cache(path), path.with_name(name)
    status = file.stat()
    file.write_bytes(file.read_bytes().replace(W.tobytes(), (-W).tobytes()))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns + (os.name == "nt") * 10**9))
    assert_product(built(path), -W), assert_product(before)


@pytest.mark.parametrize("damage", [lambda x: x[:100], lambda x: bytes(len(x))])
def test_damaged_weights_are_a_miss(path, damage):
    others = set(weights._folder().glob("*"))
    built(path)
    time.sleep(0.03)
    for file in set(weights._folder().glob("*")) - others:
        (draft := file.with_name("draft")).write_bytes(damage(file.read_bytes()))
        draft.replace(file)
    assert_product(built(path))


def test_the_weights_keep_to_their_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "DISK_BYTES", 10 * W.nbytes)
    for n in range(8):
        assert_product(built(saved(model(PRODUCT, w=n * W), tmp_path / f"{n}.onnx")), n * W)
    assert 0 < sum(each.stat().st_size for each in weights._folder().iterdir()) <= 10 * W.nbytes


def test_a_decoder_and_a_size_that_depends_on_data(tmp_path):
    text = "m (float[n] x, float[old] past) => (float[?] y) { y = Concat<axis = 0>(past, x) }"
    run, cache = from_the_cache(saved(model(text), tmp_path / "a.onnx")), np.float32([])
    for n in range(4):
        cache = run(np.float32([n]), cache)
    assert cache.tolist() == [0, 1, 2, 3]
    text = "m (float[n] x) => (int64[1, ?] y) { y = NonZero(x) }"
    assert from_the_cache(saved(model(text), tmp_path / "b.onnx"))(cache).tolist() == [[1, 2, 3]]


def test_another_rank_reads_the_file_again(tmp_path):
    path = saved(model("m (float[n, 3] x) => (float[?, 3] y) { y = Squeeze(x) }"), tmp_path / "m.onnx")
    first, second = from_the_cache(path), from_the_cache(path)
    assert [first(normal(n, 3)).shape for n in (2, 1)] == [(2, 3), (3,)]
    path.unlink()
    with pytest.raises(tl.ArgumentError, match="has changed"):
        [second(normal(n, 3)) for n in (2, 1)]
