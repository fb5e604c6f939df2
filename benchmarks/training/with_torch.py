"""The layers in PyTorch, each with the most fused operators that it has."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.harness.job import Array, Call, Job
from benchmarks.training import CORE, SIGMA, packed
from benchmarks.workloads import EPSILON

_COMPILE_OPTIONS: dict[str, Any] = {"cpp.dynamic_threads": True, "compile_threads": 1}


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[1:], gain, bias, EPSILON)


def gelu_mlp(x: Tensor, up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor) -> Tensor:
    return torch.addmm(down_bias, functional.gelu(torch.addmm(up_bias, x, up)), down)


def convolution(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    filters = weights.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return functional.conv2d(x.permute(0, 3, 1, 2), filters, bias, padding=1).permute(0, 2, 3, 1)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q[None], k[None], v[None])[0]


def _centres(like: Tensor) -> Sequence[Tensor]:
    """Of the pixels along each axis, from -1 to 1."""
    axes = ((2 * torch.arange(n, dtype=like.dtype) + 1) / n - 1 for n in like.shape[:2])
    return torch.meshgrid(*axes, indexing="ij")


def bilateral_slice(grid: Tensor, guide: Tensor, image: Tensor) -> Tensor:
    y, x = _centres(guide)
    places, volume = torch.stack([x, y, 2 * guide - 1], -1), grid.flatten(3).permute(3, 2, 0, 1)
    sliced = functional.grid_sample(volume[None], places[None, None], "bilinear", "border", False)
    affine = sliced.reshape(3, 4, *guide.shape)
    return ((affine[:, :3] * image.permute(2, 0, 1)).sum(1) + affine[:, 3]).permute(1, 2, 0)


def flow_warp(image: Tensor, flow: Tensor) -> Tensor:
    (y, x), (h, w, _) = _centres(flow), flow.shape
    places = torch.stack([x, y], -1) + flow * torch.tensor([2 / w, 2 / h], dtype=flow.dtype)
    return functional.grid_sample(image[None], places[None], "bilinear", "border", False)[0]


def pair_potential(x: Tensor) -> Tensor:
    near = (SIGMA**2 / (sum((row[:, None] - row) ** 2 for row in x.T.contiguous()) + CORE)) ** 3
    index = torch.arange(len(x))
    return torch.where(index[:, None] != index, near * near - near, 0).sum()


def linear_recurrence(decay: Tensor, x: Tensor) -> Tensor:
    """In blocks of steps, since one step at a time is slower, and too long for torch.compile to unroll."""
    if len(x) <= 8:
        steps = itertools.accumulate(zip(decay[1:], x[1:], strict=True), _step, initial=x[0])
        return torch.stack(list(steps))
    decays, terms = (each.unflatten(0, (-1, 8)).unbind(1) for each in (decay, x))
    within = list(itertools.accumulate(zip(decays[1:], terms[1:], strict=True), _step, initial=terms[0]))
    products = list(itertools.accumulate(decays, torch.mul))
    before = functional.pad(linear_recurrence(products[-1], within[-1])[:-1], (0, 0, 1, 0))
    return torch.stack([_step(before, pair) for pair in zip(products, within, strict=True)], 1).flatten(0, 1)


def _step(state: Tensor, pair: tuple[Tensor, Tensor]) -> Tensor:
    return torch.addcmul(pair[1], pair[0], state)


cross_entropy = functional.cross_entropy


def _both_passes(layer: Callable[..., Tensor], given: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
    *inputs, cotangent = given
    wrt = [each.requires_grad_() for each in inputs if each.is_floating_point()]

    def run() -> list[Tensor]:
        with torch.enable_grad():
            result = layer(*inputs)
            return [result.detach(), *torch.autograd.grad(result, wrt, cotangent)]

    return run


def expected(*arrays: Array, name: str) -> Array:
    given = [torch.tensor(x, dtype=torch.float64 if x.dtype.kind == "f" else None) for x in arrays]
    return packed(each.numpy() for each in _both_passes(globals()[name], given)())


def timed(layer: Callable[..., Tensor], job: Job) -> Call:
    run = _both_passes(layer, list(map(torch.from_numpy, job.inputs)))

    def peak_bytes() -> int:
        with torch.profiler.profile(profile_memory=True) as profile:
            run()
        events = [each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        return max(itertools.accumulate(event.nbytes() for event in events), default=0)

    return Call(run, lambda results: packed(each.numpy() for each in results), peak_bytes)


def eager(job: Job) -> Call:
    return timed(globals()[job.workload.op], job)


def compiled(job: Job) -> Call:
    torch.compiler.reset()  # or it stops compiling after a few workloads
    return timed(torch.compile(globals()[job.workload.op], dynamic=False, options=_COMPILE_OPTIONS), job)
