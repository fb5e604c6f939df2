"""`x * x * gain` on 16 floats, as an operator of PyTorch that is made in two ways."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import tensorlang as tl
from benchmarks.harness.job import Array, Call, Job
from benchmarks.training import packed
from benchmarks.training.with_torch import timed


@torch.library.custom_op("benchmarks::scaled_square", mutates_args=())
def _forward(x: Tensor, gain: Tensor) -> Tensor:
    return torch.from_numpy(_formula(x.numpy(), gain.numpy()))


@torch.library.custom_op("benchmarks::d_scaled_square", mutates_args=())
def _backward(x: Tensor, gain: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor]:
    by_x, by_gain = _gradients(x.numpy(), gain.numpy(), cotangent.numpy())
    return torch.from_numpy(by_x), torch.from_numpy(by_gain)


_forward.register_autograd(
    lambda ctx, cotangent: _backward(*ctx.saved_tensors, cotangent),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def _formula(x: Any, gain: Any) -> Any:
    return x * x * gain


def _gradients(x: Array, gain: Array, cotangent: Array) -> tuple[Array, Array]:
    scaled = x * cotangent
    return 2 * gain * scaled, x * scaled


def expected(x: Array, gain: Array, cotangent: Array, passes: str) -> Array:
    return packed([_formula(x, gain), *_gradients(x, gain, cotangent) * (passes == "both")])


def _call(operator: Callable[..., Tensor], job: Job) -> Call:
    if job.workload.options["passes"] == "both":
        call = timed(operator, job)
        return Call(call.run, call.read)
    x, gain, _ = map(torch.from_numpy, job.inputs)
    return Call(lambda: operator(x, gain), lambda result: packed([result.numpy()]))


def around_numpy(job: Job) -> Call:
    return _call(_forward, job)


def of_a_kernel(job: Job) -> Call:
    inputs = [tl.Placeholder(each.shape) for each in job.inputs[:2]]
    return _call(tl.to_torch(tl.build(_formula(*inputs), inputs)), job)


def of_a_jitted_function(job: Job) -> Call:
    return _call(tl.to_torch(tl.jit(_formula)), job)
