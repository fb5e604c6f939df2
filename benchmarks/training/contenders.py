"""tensorlang's contenders, and the operator that a small call of `to_torch` is held against."""

from __future__ import annotations

import tensorlang as tl
from benchmarks.harness.job import Call, Job
from benchmarks.ours import with_scratch
from benchmarks.training import definitions, packed


def as_one_kernel(job: Job) -> Call:
    kernel = tl.build(*definitions.forward_and_backward(job.workload))
    return Call(run := lambda: kernel(*job.inputs), packed, with_scratch(run).scratch)


def inside_pytorch(job: Job) -> Call:
    from benchmarks.training.with_torch import timed  # the other contender does without PyTorch

    (result, *_), (*inputs, _) = definitions.forward_and_backward(job.workload)
    call = timed(tl.to_torch(tl.build(result, inputs)), job)
    return Call(call.run, call.read, with_scratch(call.run).scratch)
