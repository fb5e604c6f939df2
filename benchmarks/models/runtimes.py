"""The two ways to run a model: each is a function from a file to a function of its inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness.job import Array, Call, Job
from benchmarks.models import model_path

Runner = Callable[..., Array]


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
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


RUNTIMES = {"tensorlang": with_tensorlang, "onnxruntime": with_onnxruntime}


@functools.lru_cache(1)  # one build serves every size
def loaded(library: str, model: str, threads: int) -> Runner:
    return RUNTIMES[library](model_path(model), threads)


def _call(library: str, job: Job) -> Call:
    runner = loaded(library, str(job.workload.options["model"]), job.threads)
    return Call(functools.partial(runner, *job.inputs), read=lambda result: result)


ours, theirs = (functools.partial(_call, library) for library in RUNTIMES)
