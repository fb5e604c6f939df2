"""Matrix products and normalizations."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, along, cast, require, rounded_once, widened
from tensorlang.onnx.reader import element_type
from tensorlang.onnx.scaled import Scaled, product_of, transposed, with_bias
from tensorlang.onnx.sizes import common_size
from tensorlang.ops.contractions import axis_labels
from tensorlang.ops.sizes import Size, as_axes, as_axis, product


def agreeing_matrices(c: Context, a: GraphValue, b: GraphValue) -> tuple[GraphValue, GraphValue]:
    rows = -min(b.ndim, 2)
    inner = common_size([a.shape[-1], b.shape[rows]])
    a, b = c.sizes.resized(a, {-1: inner}), c.sizes.resized(b, {rows: inner})
    stack = c.sizes.broadcast_shape(a.shape[:-2], b.shape[:-2])
    return c.sizes.fitted(a, [*stack, *a.shape[-2:]]), c.sizes.fitted(b, [*stack, *b.shape[-2:]])


def matmul(c: Context, a: GraphValue, b: GraphValue) -> Any:
    return product_of(c, *agreeing_matrices(c, a, b))


def _einsum(c: Context, *inputs: GraphValue, equation: str) -> Any:
    """The axes of one letter are equal within an input, and broadcast between inputs."""
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    factors: list[tuple[GraphValue, list[str | int]]] = []
    met: dict[str | int, list[Size]] = defaultdict(list)
    for x, term in zip(inputs, terms, strict=True):
        labels = axis_labels(term, x.ndim)
        for label in dict.fromkeys(labels):
            axes = [n for n, each in enumerate(labels) if each == label]
            met[label].append(common_size([x.shape[n] for n in axes]))
            x = c.sizes.resized(x, dict.fromkeys(axes, met[label][-1]))
        factors.append((x, labels))
    whole = {label: c.sizes.broadcast(sizes) for label, sizes in met.items()}
    return ops.einsum(
        equation, *(c.sizes.fitted(x, [whole[each] for each in labels]) for x, labels in factors)
    )


def gemm(
    c: Context,
    a: GraphValue,
    b: GraphValue,
    addend: GraphValue | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    left = transposed(a, [*range(a.ndim - 2), -1, -2]) if transA and a.ndim > 1 else a
    result = matmul(c, left if isinstance(left, Scaled) else widened(left), transposed(b) if transB else b)
    result = result if alpha == 1 else result * alpha
    if addend is not None and beta != 0:
        result = with_bias(
            result, c.sizes.fitted(addend if beta == 1 else widened(addend) * beta, result.shape)
        )
    return cast(result, a.dtype)


def _by_channel(c: Context, x: GraphValue, *vectors: GraphValue) -> list[GraphValue]:
    """The images, and then each vector shaped to broadcast along their channels."""
    if x.ndim == 1:  # which is one channel
        return [x, *(each.reshape(()) for each in vectors)]
    channels = common_size([x.shape[1], *(each.shape[0] for each in vectors)])
    shaped = (along(c.sizes.resized(each, {0: channels}), 1, x.ndim) for each in vectors)
    return [c.sizes.resized(x, {1: channels}), *shaped]


def _batch_norm(
    c: Context,
    x: GraphValue,
    scale: GraphValue,
    bias: GraphValue,
    mean: GraphValue,
    variance: GraphValue,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    require(not training_mode and c.outputs == 1, "training mode")
    if not spatial:  # when each element of an image had its own statistics
        return (x - mean) * (scale / ops.sqrt(variance + epsilon)) + bias
    x, scale, bias, mean, variance = _by_channel(c, x, scale, bias, mean, variance)
    return (x - mean) * (scale / ops.sqrt(variance + epsilon)) + bias


def _instance_norm(
    c: Context, x: GraphValue, scale: GraphValue, bias: GraphValue, *, epsilon: float = 1e-5
) -> Any:
    return ops.layer_norm(*_by_channel(c, x, scale, bias), range(2, x.ndim), epsilon)


def group_norm(
    c: Context, x: GraphValue, scale: GraphValue, bias: GraphValue, count: int, epsilon: float
) -> Any:
    """With a scale and a bias for each channel."""
    x, scale, bias = _by_channel(c, x, scale, bias)
    return _by_group(x, scale.reshape(count, -1, 1), bias.reshape(count, -1, 1), count, epsilon)


def _by_group(x: GraphValue, scale: GraphValue, bias: GraphValue, count: int, epsilon: float) -> Any:
    groups = x.reshape(x.shape[0], count, x.shape[1] // count, product(x.shape[2:]))
    return ops.layer_norm(groups, scale, bias, (2, 3), epsilon).reshape(x.shape)


def _group_norm(
    c: Context,
    x: GraphValue,
    scale: GraphValue,
    bias: GraphValue,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    """ONNX's own definition takes the variance as a difference of squares, which cancels."""
    if c.opset >= 21:
        return group_norm(c, x, scale, bias, num_groups, epsilon)
    scale, bias = (c.sizes.resized(each, {0: num_groups}).reshape(-1, 1, 1) for each in (scale, bias))
    return _by_group(x, scale, bias, num_groups, epsilon)


def _mean_variance_norm(c: Context, x: GraphValue, *, axes: Any = (0, 2, 3), epsilon: float = 1e-9) -> Any:
    """Before opset 29, ONNX's own definition cancels in the same way."""
    over = as_axes(axes or None, x.ndim, "it")
    centered = x - ops.mean(x, over, True)
    return centered / (ops.sqrt(ops.mean(centered * centered, over, True)) + epsilon)


def _layer_norm(
    c: Context,
    x: GraphValue,
    scale: GraphValue,
    bias: GraphValue | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    axes = tuple(range(as_axis(axis, x.ndim, "it"), x.ndim))
    scale, bias = c.sizes.fitted(scale, x.shape), None if bias is None else c.sizes.fitted(bias, x.shape)
    result = ops.layer_norm(x, scale, bias, axes, epsilon)
    if c.outputs == 1:
        return result
    moments = ops.mean(widened(x), axes, True), 1 / ops.sqrt(ops.var(widened(x), axes, True) + epsilon)
    return result, *(cast(each, element_type(stash_type)) for each in moments)


def _lp_norm(c: Context, x: GraphValue, *, axis: int = -1, p: int = 2) -> Any:
    require(p in (1, 2), f"p={p}")
    norm = ops.sum(abs(x), axis, True) if p == 1 else ops.sqrt(ops.sum(x * x, axis, True))
    return ops.where(norm == 0, 0, x / norm)


def _lrn(
    c: Context, x: GraphValue, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    squares = (x * x).reshape(x.shape[0], 1, x.shape[1], product(x.shape[2:]))
    padding = (((size - 1) // 2, size // 2), (0, 0))
    means = ops.avg_pool2d(squares, (size, 1), 1, padding, count_padding=True)
    return x / (bias + alpha * means.reshape(x.shape)) ** beta


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": rounded_once(_batch_norm),
    "Einsum": _einsum,
    "Gemm": gemm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LRN": rounded_once(_lrn),
    "LayerNormalization": _layer_norm,
    "LpNormalization": rounded_once(_lp_norm),
    "MatMul": matmul,
    "MeanVarianceNormalization": rounded_once(_mean_variance_norm),
}
