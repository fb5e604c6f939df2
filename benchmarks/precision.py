"""Products in low precision with constant weights, each as a model of one operator."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.harness.job import Array, Call, Job, ufunc_call
from benchmarks.models.runtimes import Runner, listed, with_onnxruntime, with_tensorlang

BLOCK = 32  # weights that share a scale
_ZERO, _SCALE = 128, 1 / 64  # of the bytes that go in and come out


def _weight_scale(weights: Array) -> float:
    """One that keeps the results mostly within a byte."""
    return 1 / (150 * (weights.size / weights.shape[-1]) ** 0.5)


def _quantized_operands(weights: Array, stored: Array) -> list[Array]:
    scale, zero = np.float32(_SCALE), np.uint8(_ZERO)
    return [scale, zero, stored, np.float32(_weight_scale(weights)), np.int8(0), scale, zero]


def _model(op: str, x: Array, weights: Array, *scales: Array, accuracy_level: int = 0) -> onnx.ModelProto:
    """Images come and go with their channels last, as each library prefers."""
    constants = _quantized_operands(weights, weights.transpose(3, 2, 0, 1) if op == "int8_conv" else weights)
    constants = [weights, *scales] if op == "int4_matmul" else constants
    names = [f"constant{n}" for n in range(len(constants))]
    if op == "int8_conv":
        nodes = [
            helper.make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]),
            helper.make_node("QLinearConv", ["planes", *names], ["result"], pads=[len(weights) // 2] * 4),
            helper.make_node("Transpose", ["result"], ["y"], perm=[0, 2, 3, 1]),
        ]
    elif op == "int8_matmul":
        nodes = [helper.make_node("QLinearMatMul", ["x", *names], ["y"])]
    else:
        sizes = {"K": x.shape[1], "N": len(weights), "block_size": BLOCK, "accuracy_level": accuracy_level}
        nodes = [
            helper.make_node("MatMulNBits", ["x", *names], ["y"], domain="com.microsoft", bits=4, **sizes)
        ]
    dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        nodes,
        op,
        [helper.make_tensor_value_info("x", dtype, x.shape)],
        [helper.make_tensor_value_info("y", dtype, [None] * x.ndim)],
        [
            numpy_helper.from_array(np.array(a, order="C"), name)
            for a, name in zip(constants, names, strict=True)
        ],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def _as_model(job: Job, runtime: Callable[[Path, int], Runner]) -> Call:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "product.onnx")
        onnx.save(_model(job.workload.op, *job.inputs, **job.workload.options), path)
        run = runtime(path, job.threads)
    return Call(lambda: run(job.inputs[0]), read=lambda results: listed(results)[0])


def ours(job: Job) -> Call:
    return _as_model(job, with_tensorlang)


def onnx_runtime(job: Job) -> Call:
    return _as_model(job, with_onnxruntime)


def onednn(job: Job) -> Call:
    """Through PyTorch's quantized operators, with the weights packed beforehand."""
    import torch

    torch.backends.quantized.engine = "onednn"
    (x, weights), ops = map(torch.from_numpy, job.inputs), torch.ops.quantized
    quantized = torch._make_per_tensor_quantized_tensor
    if job.workload.op == "int8_matmul":
        packed = ops.linear_prepack(quantized(weights.T.contiguous(), _weight_scale(job.inputs[1]), 0), None)
        rows = quantized(x, _SCALE, _ZERO)
        return Call(lambda: ops.linear(rows, packed, _SCALE, _ZERO), lambda y: y.int_repr().numpy())
    filters = quantized(weights.permute(3, 2, 0, 1).contiguous(), _weight_scale(job.inputs[1]), 0)
    packed = ops.conv2d_prepack(filters, None, [1, 1], [len(weights) // 2] * 2, [1, 1], 1)
    image = quantized(x, _SCALE, _ZERO).permute(0, 3, 1, 2)
    return Call(
        lambda: ops.conv2d(image, packed, _SCALE, _ZERO), lambda y: y.int_repr().permute(0, 2, 3, 1).numpy()
    )


def in_floats(job: Job) -> Call:
    """A user's own Compute, in the type of its arrays."""
    import tensorlang as tl

    x, weights = job.inputs
    X, W, k = tl.Placeholder(x.shape, x.dtype), tl.Constant(weights), tl.ReduceAxis(len(weights))
    Y = tl.Compute(job.out.shape, lambda i, j: tl.sum(X[i, k].astype("float32") * W[k, j], k), dtype=x.dtype)
    return Call(ufunc_call(tl.build(Y), [x], job.out))


def _requantized(totals: Array, weights: Array) -> Array:
    return np.clip(np.rint(totals * _weight_scale(weights)) + _ZERO, 0, 255)


def int8_matmul(x: Array, weights: Array) -> Array:
    return _requantized((x - float(_ZERO)) @ weights, weights)


def int8_conv(x: Array, weights: Array) -> Array:
    side = len(weights)
    padded = np.pad(x - float(_ZERO), [(0, 0), *[(side // 2,) * 2] * 2, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2))
    return _requantized(np.einsum("nyxcpq,pqco->nyxo", windows, weights, optimize=True), weights)


def int4_matmul(x: Array, weights: Array, scales: Array, accuracy_level: int) -> Array:
    steps = np.stack([weights & 15, weights >> 4], -1).reshape(*scales.shape, BLOCK) - 8.0
    return x @ (steps * scales[..., None]).reshape(len(weights), -1).T


def float_matmul(x: Array, weights: Array) -> Array:
    return x.astype(np.float64) @ weights.astype(np.float64)
