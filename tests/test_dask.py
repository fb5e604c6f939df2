import sys

import dask.array as da
import numpy as np
import pytest
from dask.base import tokenize
from distributed import Client, LocalCluster

import tensorlang as tl
from tensorlang.runtime.support import get_num_threads
from tests.stored.programs import whole_numbers

IMAGE = whole_numbers(90, 70)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with pytest.MonkeyPatch.context() as environment:
        environment.delenv("TENSORLANG_NUM_THREADS", raising=False)
        for name in ("OMP", "MKL", "OPENBLAS"):  # Dask sets these in this process too
            environment.setenv(f"{name}_NUM_THREADS", "1")
            environment.delenv(f"{name}_NUM_THREADS")
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("dask"),
        )
        with cluster, Client(cluster) as connected:
            yield connected


def blur():
    image = tl.Placeholder(("H", "W"), name="image")
    padded = tl.pad(image, 1, mode="edge")
    box = tl.Compute(("H", "W"), lambda y, x: sum(padded[y + a, x + b] for a in range(3) for b in range(3)))
    s = tl.Schedule(box)
    y, x = s[box].axes
    s[box].parallel(y).vectorize(x, 8)
    return tl.build(s)


def test_a_stencil_runs_on_overlapping_blocks(client):
    blocks = da.from_array(IMAGE, chunks=32).map_overlap(blur(), depth=1, boundary="none")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(IMAGE, 1, mode="edge"), (3, 3))
    np.testing.assert_array_equal(client.compute(blocks).result(120), windows.sum(axis=(2, 3)))


def test_a_built_graph_runs_on_blocks(client):
    g, weights = tl.Graph(), whole_numbers(70, 70, seed=1)
    g.output(tl.ops.maximum(g.input(("rows", 70)) @ g.constant(weights), 0))
    blocks = da.from_array(IMAGE, chunks=(32, 70)).map_blocks(tl.build(g), dtype="float32")
    np.testing.assert_array_equal(client.compute(blocks).result(120), np.maximum(IMAGE @ weights, 0))


def test_a_jitted_function_from_a_notebook_runs_on_blocks(client, monkeypatch):
    notebook = {"__name__": "__main__", "tl": tl, "np": np}
    exec("@tl.jit\ndef ramp(x):\n    return np.maximum(x, 0) * 2", notebook)
    monkeypatch.setattr(sys.modules["__main__"], "ramp", notebook["ramp"], raising=False)
    blocks = da.from_array(IMAGE, chunks=(30, 70)).map_blocks(notebook["ramp"], meta=IMAGE[:0])
    np.testing.assert_array_equal(client.compute(blocks).result(120), np.maximum(IMAGE, 0) * 2)


def test_each_worker_keeps_to_its_share_of_the_cpus(client):
    assert list(client.run(get_num_threads).values()) == [1, 1]


def test_equal_kernels_have_one_token():
    A = tl.Placeholder("N")
    first, second = (tl.build(tl.Compute("N", lambda i, n=n: A[i] + tl.Constant(n)[()])) for n in (1.0, 2.0))
    assert tokenize(first, ensure_deterministic=True) != tokenize(second)
    assert tokenize(blur()) == tokenize(blur())
