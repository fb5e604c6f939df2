"""Matrix products, normalizations and quantization."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import Value
from tensorlang.onnx.context import (
    Context,
    Converter,
    agreeing,
    along,
    cast,
    common_size,
    require,
    resized,
    rounded_once,
    widened,
)
from tensorlang.onnx.reader import element_type
from tensorlang.ops.sizes import as_axis, is_one


def _matmul(c: Context, a: Value, b: Value) -> Any:
    pairs = [(-1, -min(b.ndim, 2)), *((-n, -n) for n in range(3, min(a.ndim, b.ndim) + 1))]
    for left, right in pairs:
        if left == -1 or not (is_one(a.shape[left]) or is_one(b.shape[right])):
            common = common_size([a.shape[left], b.shape[right]])
            a, b = resized(a, {left: common}), resized(b, {right: common})
    return a @ b


def _gemm(
    c: Context,
    a: Value,
    b: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    a = a.transpose([*range(a.ndim - 2), -1, -2]) if transA and a.ndim > 1 else a
    result = _matmul(c, a, b.T if transB else b)
    result = result if alpha == 1 else result * alpha
    if addend is None or beta == 0:
        return result
    return ops.add(*agreeing(result, addend if beta == 1 else addend * beta))


def _centered(x: Value, zero: Value | None, axis: int) -> Any:
    """Quantized integers less their zero point, which is one number or one for each place on an axis."""
    if zero is None:
        return cast(x, np.int32)
    return cast(x, np.int32) - cast(along(zero, axis, x.ndim) if zero.ndim == 1 else zero, np.int32)


def _matmul_integer(
    c: Context, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Any:
    return _matmul(c, _centered(a, a_zero, -2), _centered(b, b_zero, -1))


def _batch_norm(
    c: Context,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Any:
    require(not training_mode and c.outputs == 1, "training mode")
    factor = scale / ops.sqrt(variance + epsilon)
    mean, factor, bias = (along(each, min(1, x.ndim - 1), x.ndim) for each in (mean, factor, bias))
    return (x - mean) * factor + bias


def _instance_norm(c: Context, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Any:
    return ops.layer_norm(x, along(scale, 1, x.ndim), along(bias, 1, x.ndim), range(2, x.ndim), epsilon)


def _layer_norm(
    c: Context,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    axes = tuple(range(as_axis(axis, x.ndim, "it"), x.ndim))
    result = ops.layer_norm(x, scale, bias, axes, epsilon)
    if c.outputs == 1:
        return result
    stashed = cast(x, element_type(stash_type))
    return result, ops.mean(stashed, axes, True), 1 / ops.sqrt(ops.var(stashed, axes, True) + epsilon)


def _lp_norm(c: Context, x: Value, *, axis: int = -1, p: int = 2) -> Any:
    require(p in (1, 2), f"p={p}")
    norm = ops.sum(abs(x), axis, True) if p == 1 else ops.sqrt(ops.sum(x * x, axis, True))
    return ops.where(norm == 0, 0, x / norm)


def _lrn(
    c: Context, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    squares = (x * x).reshape(x.shape[0], 1, x.shape[1], -1)
    padding = (((size - 1) // 2, size // 2), (0, 0))
    means = ops.avg_pool2d(squares, (size, 1), 1, padding, count_padding=True)
    return x / (bias + alpha * means.reshape(x.shape)) ** beta


def _spread(c: Context, parameter: Value, x: Value, axis: int, block_size: int) -> Any:
    """A scale or a zero point, for each element of `x`."""
    if block_size:
        return ops.take(parameter, c.graph.arange(x.shape[axis]) // block_size, axis)
    return parameter.reshape(()) if is_one(parameter.size) else along(parameter, axis, x.ndim)


def _quantize(
    c: Context,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype: Any = zero.dtype if zero is not None else element_type(output_dtype) if output_dtype else np.uint8
    working = element_type(precision) if precision else scale.dtype
    steps = widened(ops.rint(cast(x, working) / cast(_spread(c, scale, x, axis, block_size), working)))
    if zero is not None:
        steps += cast(_spread(c, zero, x, axis, block_size), steps.dtype)
    return steps.astype(dtype)  # which saturates


def _dequantize(
    c: Context,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    steps = cast(x, np.int32)
    if zero is not None:
        steps -= cast(_spread(c, zero, x, axis, block_size), np.int32)
    real = steps.astype(np.float32) * _spread(c, scale, x, axis, block_size)
    return cast(real, element_type(output_dtype) if output_dtype else scale.dtype)


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": rounded_once(_batch_norm),
    "DequantizeLinear": _dequantize,
    "Einsum": lambda c, *inputs, equation: ops.einsum(equation, *inputs),
    "Gemm": rounded_once(_gemm),
    "InstanceNormalization": _instance_norm,
    "LRN": rounded_once(_lrn),
    "LayerNormalization": _layer_norm,
    "LpNormalization": rounded_once(_lp_norm),
    "MatMul": _matmul,
    "MatMulInteger": _matmul_integer,
    "QuantizeLinear": _quantize,
}
