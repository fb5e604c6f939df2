"""The two ways to run a model: each is a function from a file to a function of its inputs."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness.job import Array, Call, Job
from benchmarks.models.zoo import SAMPLES, folder, model_path

Runner = Callable[..., Array | Sequence[Array]]


def listed(results: Array | Sequence[Array]) -> list[Array]:
    return list(results) if isinstance(results, tuple | list) else [results]


def generate(run: Runner, inputs: Sequence[Array], steps: int) -> list[Array]:
    """The last step's outputs. The tokens are set beforehand, so that rounding cannot lead two runs apart."""
    results = listed(run(*inputs))
    for step in range(1, steps):
        cache = results[1:]
        results = listed(run(np.array([[step]]), np.ones((1, cache[0].shape[2] + 1), np.int64), *cache))
    return results


def with_tensorlang(path: Path, threads: int) -> Runner:
    import tensorlang as tl

    tl.set_num_threads(threads)
    return tl.build(tl.onnx.load(path))


def with_onnxruntime(path: Path, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = [each.name for each in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


RUNTIMES = {"tensorlang": with_tensorlang, "onnxruntime": with_onnxruntime}


@functools.lru_cache(2)  # one build serves every size
def loaded(library: str, model: str, threads: int) -> Runner:
    return RUNTIMES[library](model_path(model), threads)


def keep_builds() -> None:
    """Beside the models, so that a second run waits for no compile."""
    os.environ["TENSORLANG_CACHE_DIR"] = str(folder() / "builds")


def prepared(library: str, name: str, threads: int) -> Callable[[], list[Array]]:
    sample = SAMPLES[name]
    return functools.partial(generate, loaded(library, sample.model, threads), sample.inputs(), sample.steps)


def expected(sample: str) -> Array:
    return prepared("onnxruntime", sample, 1)()[0]


def _call(library: str, job: Job) -> Call:
    keep_builds()
    run = prepared(library, str(job.workload.options["sample"]), job.threads)
    return Call(run, read=lambda results: results[0])


ours, theirs = (functools.partial(_call, library) for library in RUNTIMES)
