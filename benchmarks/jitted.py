"""The jit suite's contenders. Each allocates its result, as the NumPy function does."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.harness.job import Call, Job
from benchmarks.programs import programs


def _call(function: Callable[..., Any], inputs: Sequence[Any]) -> Callable[[], Any]:
    return lambda: function(*inputs)


def plain(job: Job) -> Call:
    return Call(_call(programs(np)[job.workload.op], job.inputs), np.asarray)


def with_jax(job: Job) -> Call:
    import jax

    inputs = [jax.numpy.from_dlpack(array, copy=False) for array in job.inputs]
    run = _call(jax.jit(programs(jax.numpy)[job.workload.op]), inputs)
    return Call(lambda: jax.block_until_ready(run()), np.asarray)


def with_torch(job: Job) -> Call:
    import torch

    from benchmarks.peers.with_torch import COMPILE_OPTIONS

    torch.compiler.reset()
    function = torch.compile(
        programs(np)[job.workload.op], fullgraph=True, dynamic=False, options=COMPILE_OPTIONS
    )
    return Call(_call(function, job.inputs), np.asarray)


def ours(job: Job) -> Call:
    import tensorlang as tl
    from tensorlang.runtime.support import take_peak_scratch

    run = _call(tl.jit(programs(np)[job.workload.op]), job.inputs)
    run()

    def scratch() -> int:
        """All that one call allocates, less its results."""
        take_peak_scratch()
        tracemalloc.start()
        results = run()
        _, allocated = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return take_peak_scratch() + allocated - np.asarray(results).nbytes

    return Call(run, np.asarray, scratch)


def with_passes(job: Job) -> Call:
    """The program as it was traced, and then through only the passes that the workload names."""
    import tensorlang as tl
    from tensorlang.tracing.trace import Trace

    trace, given = Trace({}), list(zip(job.inputs, job.workload.operands, strict=True))
    values = [trace.constant(x) if operand.constant else trace.input(x.shape) for x, operand in given]
    trace.output(programs(np)[job.workload.op](*values))
    model = tl.build(trace, passes=[getattr(tl.passes, name) for name in job.workload.passes])
    inputs = [x for x, operand in given if not operand.constant]
    return Call(lambda: model(*inputs, out=job.out))
