"""PyTorch, eager and compiled. Images are channels-last, which is its fastest layout on a CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks import formulas
from benchmarks.harness.job import Call, Job
from benchmarks.workloads import EPSILON

torch.set_grad_enabled(False)

# Every thread count then shares one entry in the disk cache, and no compiler process stays behind.
COMPILE_OPTIONS: dict[str, Any] = {"cpp.dynamic_threads": True, "compile_threads": 1}

# These write to `out=`.
_FILLING: dict[str, Callable[..., Tensor]] = {
    **{op: getattr(torch, op) for op in ("exp", "tanh", "sigmoid", "log", "sin")},
    **dict.fromkeys(("matmul", "dense"), torch.mm),
    "gelu": functional.gelu,
    "matvec": torch.mv,
    "int8_matmul": torch._int_mm,
    "softmax": lambda x, out=None: torch.softmax(x, 1, out=out),
    "chain": lambda a, b, c, d, out=None: torch.mul(a, b, out=out).addcmul_(c, d).sub_(a.abs().sqrt_()),
    "row_sums": lambda x, out=None: torch.sum(x, 1, out=out),
    "column_sums": lambda x, out=None: torch.sum(x, 0, out=out),
    "transpose": lambda x, out=None: x.T if out is None else out.copy_(x.T),
}
# For these torch.compile calls the same library as eager code does, and a copy to `out` would be extra work.
_LIBRARY_CALLS = {"matmul", "dense", "conv", "depthwise", "attention", "int8_matmul", "distances"}


def _on_image(layer: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: layer(x[None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[0]


def _function(job: Job) -> tuple[Callable[..., Tensor] | None, list[Tensor], Tensor]:
    """The operation, its arguments and its output."""
    # PyTorch cannot add uint16, and the blur's sums fit int16.
    *arguments, out = (
        torch.from_numpy(array.view("int16") if array.dtype == "uint16" else array)
        for array in (*job.inputs, job.out)
    )
    match job.workload.op, arguments:
        case "conv", [x, weights, bias]:
            filters = weights.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
            stride = job.workload.options["stride"]
            return _on_image(lambda x: functional.conv2d(x, filters, bias, stride, 1).relu_()), [x], out
        case "depthwise", [x, weights]:
            filters = weights.permute(2, 0, 1)[:, None].contiguous()
            return (
                _on_image(lambda x: functional.conv2d(x, filters, padding=1, groups=len(filters))),
                [x],
                out,
            )
    allocating: dict[str, Callable[..., Tensor]] = {
        **{op: getattr(formulas, op) for op in ("blur", "harris", "stencil_3d", "n_body")},
        "layer_norm": lambda x, gain, bias: functional.layer_norm(x, x.shape[1:], gain, bias, EPSILON),
        "rms_norm": lambda x, gain: functional.rms_norm(x, x.shape[1:], gain, EPSILON),
        "attention": lambda q, k, v: functional.scaled_dot_product_attention(q[None], k[None], v[None])[0],
        "distances": torch.cdist,
        "resize": lambda x: functional.interpolate(x[None], out.shape[1:], mode="bilinear")[0],
        "max_pool": _on_image(lambda x: functional.max_pool2d(x, 3, 2)),
    }
    return (allocating | _FILLING).get(job.workload.op), arguments, out


def eager(job: Job) -> Call | None:
    function, arguments, out = _function(job)
    if function is None:
        return None
    if job.workload.op in _FILLING:
        return Call(lambda: function(*arguments, out=out))
    return Call(lambda: function(*arguments), Tensor.numpy)


def compiled(job: Job) -> Call | None:
    function, arguments, out = _function(job)
    if function is None:
        return None
    torch.compiler.reset()  # or it stops compiling after a few workloads
    if job.workload.op in _LIBRARY_CALLS:
        returning = torch.compile(function, dynamic=False, options=COMPILE_OPTIONS)
        return Call(lambda: returning(*arguments), Tensor.numpy)

    def fill(out: Tensor, *arguments: Tensor) -> None:
        out.copy_(function(*arguments))

    filling = torch.compile(fill, dynamic=False, options=COMPILE_OPTIONS)
    return Call(lambda: filling(out, *arguments))
