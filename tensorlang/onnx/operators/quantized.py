"""Quantization. An operator on quantized data is its float form between a dequantizer and a quantizer."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.ir.arrays import Array
from tensorlang.onnx.context import Context, Converter, along, cast, require, widened
from tensorlang.onnx.narrow import (
    Narrow,
    decoded,
    encoded,
    integer_range,
    is_narrow_float,
    marked,
    storage_type,
    type_of,
)
from tensorlang.onnx.operators.layers import agreeing_matrices, gemm, matmul
from tensorlang.onnx.operators.shapes import concat
from tensorlang.onnx.operators.windows import average_pool, conv, integer_conv
from tensorlang.onnx.reader import element_type
from tensorlang.onnx.scaled import (
    Blocks,
    Scaled,
    are_equal,
    as_blocks,
    as_weight,
    block_product,
    fixed,
    flipped,
    folded,
    in_type,
    integer_matmul,
)
from tensorlang.ops.imported import byte_scale, to_bytes
from tensorlang.ops.sizes import as_axis, is_one

_Optional = GraphValue | None


def _spread(c: Context, parameter: _Optional, x: GraphValue, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point, for each element of `x`."""
    if parameter is None:
        return None
    parameter = decoded(parameter)
    if block_size and parameter.ndim == x.ndim:
        return c.sizes.fitted(ops.take(parameter, c.graph.arange(x.shape[axis]) // block_size, axis), x.shape)
    if is_one(parameter.size) or not -x.ndim <= axis < x.ndim:
        return parameter.reshape(()) if parameter.ndim else parameter
    lifted = [*[1] * (x.ndim - parameter.ndim), *parameter.shape]
    return c.sizes.fitted(
        along(parameter, axis, x.ndim) if parameter.ndim == 1 else parameter.reshape(lifted), x.shape
    )


def quantize(
    c: Context,
    x: GraphValue,
    scale: GraphValue,
    zero: _Optional = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = np.dtype(type_of(zero) if zero is not None else element_type(output_dtype or 2))
    scale, zero = (_spread(c, each, x, axis, block_size) for each in (scale, zero))
    working = element_type(precision) if precision else scale.dtype
    if (
        isinstance(x, Scaled)
        and x.is_in_bytes
        and dtype in (np.int8, np.uint8)
        and not (scale.ndim or x.scale.ndim)
    ):
        (own, own_zero), (_, wanted) = in_type(dtype, x.steps, x.zero), in_type(x.steps.dtype, x.steps, zero)
        if x.dtype == np.float32 and are_equal(x.scale, scale) and are_equal(own_zero, wanted):
            return own
    if isinstance(x, Scaled) and x.steps.dtype == np.int32 and not precision:
        steps = x.centered * as_weight(folded(lambda a, b: a / b.astype(np.float32), x.scale, scale), x)
    else:
        steps = widened(cast(x, working) / as_weight(cast(scale, working), x))
    if is_narrow_float(dtype):
        return encoded(
            steps if zero is None else ops.where(zero == 0, steps, steps + zero), dtype, bool(saturate)
        )
    shift = 128 * (dtype == np.int8)  # products want uint8, and then nothing needs the int8
    zero = c.constant(0, steps.dtype) if zero is None else zero
    steps = ops.rint(steps) + as_weight(folded(lambda given: given.astype(steps.dtype) + shift, zero), x)
    if (stored := storage_type(dtype)) != dtype:
        return marked(ops.clip(steps, *integer_range(dtype)).astype(stored), dtype)
    return flipped(steps.astype(np.uint8)) if shift else steps.astype(dtype)  # which saturates


def dequantize(
    c: Context,
    x: GraphValue,
    scale: GraphValue,
    zero: _Optional = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> GraphValue:
    dtype = element_type(output_dtype) if output_dtype else decoded(scale).dtype
    steps, factor, offset = decoded(x), *(_spread(c, each, x, axis, block_size) for each in (scale, zero))
    if steps.node.type.element.is_float:
        return cast((steps if offset is None else steps - offset) * factor, dtype)
    if steps.dtype == np.int8 and fixed(steps) is None and steps.node.op == "astype":
        steps, offset = in_type(np.uint8, steps, offset)
    result = Scaled(steps, factor, offset, dtype)
    arrays: list[Any] = [fixed(each) for each in (x, scale, zero)]
    is_fixed = all(
        (array is None) == (given is None) for array, given in zip(arrays, (x, scale, zero), strict=True)
    )
    is_by_column = block_size and x.ndim == scale.ndim == 2 and axis % 2 == 0
    if is_by_column and is_fixed and result.is_in_bytes and not isinstance(scale, Narrow):
        result.blocks = as_blocks(arrays[0], arrays[1], arrays[2], block_size)
    return result


def dynamically_quantized(c: Context, x: GraphValue) -> tuple[GraphValue, GraphValue, GraphValue]:
    real = widened(x if x.ndim else x[None])
    both = byte_scale(real)
    return to_bytes(real, both).reshape(x.shape), both[0], both[1].astype(np.uint8)


def _matmul_integer(
    c: Context, a: GraphValue, b: GraphValue, a_zero: _Optional = None, b_zero: _Optional = None
) -> Any:
    left, right = agreeing_matrices(c, a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None])
    total = integer_matmul(c, left, _spread(c, a_zero, left, -2), right, _spread(c, b_zero, right, -1))
    total = total if a.ndim > 1 else total[..., 0, :]
    return total if b.ndim > 1 else total[..., 0]


def _conv_integer(
    c: Context, x: GraphValue, w: GraphValue, x_zero: _Optional = None, w_zero: _Optional = None, **rest: Any
) -> Any:
    return integer_conv(
        c, x, None if x_zero is None else x_zero.reshape(()), w, _spread(c, w_zero, w, 0), **rest
    )


def _real(c: Context, quantized: Sequence[Any], axis: int | None = None) -> Any:
    """In float32. With no axis, there is one scale for the whole."""
    x, scale, zero = quantized
    return dequantize(c, x, scale, zero, axis=x.ndim if axis is None else axis, output_dtype=1)


def _requantized(c: Context, x: GraphValue, scale: GraphValue, zero: _Optional, like: GraphValue) -> Any:
    return quantize(c, x, widened(scale), c.constant(0, like.dtype) if zero is None else zero, axis=x.ndim)


def _bias(c: Context, bias: _Optional, a: Scaled, b: Scaled) -> _Optional:
    if bias is None:
        return None
    scale = folded(lambda x, y: (x * y).reshape(-1) if y.ndim else x * y, a.scale, b.scale)
    return Scaled(bias, _spread(c, scale, bias, -1), None, np.float32)


def _linear_matmul(c: Context, *given: Any) -> Any:
    a, b = _real(c, given[:3], -2), _real(c, given[3:6], -1)
    return _requantized(c, matmul(c, a, b), given[6], given[7], given[0])


def _linear_conv(c: Context, *given: Any, **rest: Any) -> Any:
    x, w = _real(c, given[:3]), _real(c, given[3:6], 0)
    total = conv(c, x, w, _bias(c, given[8] if given[8:] else None, x, w), **rest)
    return _requantized(c, total, given[6], given[7], given[0])


def _linear_gemm(c: Context, *given: Any, alpha: float = 1.0, **rest: Any) -> Any:
    addend, scale, zero = (*given[6:], None, None, None)[:3]
    a, b = _real(c, given[:3]), _real(c, given[3:6], 0 if rest.get("transB") else 1)
    total = gemm(c, a, b, _bias(c, addend, a, b), alpha=alpha, beta=alpha, **rest)
    return total if scale is None else _requantized(c, total, scale, zero, given[0])


def matmul_to_float(
    c: Context,
    a: GraphValue,
    b: GraphValue,
    a_scale: GraphValue,
    b_scale: GraphValue,
    a_zero: _Optional = None,
    b_zero: _Optional = None,
    bias: _Optional = None,
) -> Any:
    total = matmul(c, _real(c, (a, a_scale, a_zero), -2), _real(c, (b, b_scale, b_zero), -1))
    return cast(total if bias is None else total + c.sizes.fitted(bias, total.shape), a_scale.dtype)


def _dynamic_matmul(c: Context, a: GraphValue, b: GraphValue, b_scale: GraphValue, *rest: Any) -> Any:
    steps, scale, zero = dynamically_quantized(c, a)
    return matmul_to_float(c, steps, b, scale, b_scale, zero, *rest)


def _between(operands: int, converter: Callable[..., Any]) -> Converter:
    """Its inputs are each operand with its scale and zero point, and then those of the result."""

    def convert(c: Context, *given: Any, channels_last: int = 0, **rest: Any) -> Any:
        given = (*given, None)
        reals = [_real(c, given[3 * n : 3 * n + 3]) for n in range(operands)]
        if channels_last:
            reals = [x.transpose(0, -1, *range(1, x.ndim - 1)) for x in reals]
        result = converter(c, *reals, **rest)
        result = result.transpose(0, *range(2, result.ndim), 1) if channels_last else result
        return _requantized(c, result, given[3 * operands], given[3 * operands + 1], given[0])

    return convert


def _linear_concat(c: Context, scale: GraphValue, zero: GraphValue, *given: Any, axis: int) -> Any:
    reals = (_real(c, given[n : n + 3]) for n in range(0, len(given), 3))
    return concat(c, *(_requantized(c, each, scale, zero, zero) for each in reals), axis=axis)


def _linear_where(c: Context, condition: GraphValue, *given: Any) -> Any:
    return _between(2, lambda c, a, b: ops.where(*c.sizes.agreeing(condition, a, b)))(c, *given)


def _linear_softmax(c: Context, x: GraphValue, *, axis: int = -1, opset: int = 13) -> Any:
    return ops.softmax(x, axis if opset >= 13 else range(as_axis(axis, x.ndim, "it"), x.ndim))


def _weights(x: GraphValue, role: str) -> Array:
    if (array := fixed(x)) is None:
        raise DefinitionError(f"its {role} must be constant. Fix them with load(..., constants=).")
    return array


def _unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis, from the low bits up."""
    parts = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], -1)


def _matmul_bits(
    c: Context,
    a: GraphValue,
    b: GraphValue,
    scales: GraphValue,
    zeros: _Optional = None,
    groups: _Optional = None,
    bias: _Optional = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Any:
    require(bits in (2, 4, 8) and not weight_prepacked, f"bits={bits}, weight_prepacked={weight_prepacked}")
    require(groups is None, "g_idx")
    count, points = math.ceil(K / block_size), np.array(2 ** (bits - 1), np.uint8)
    if zeros is not None:
        points = _weights(zeros, "zero points").reshape(N, -1)
        points = (_unpacked(points, bits)[:, :count] if points.dtype == np.uint8 else points).T
    steps = _unpacked(_weights(b, "weights").reshape(N, count, -1), bits).transpose(1, 2, 0)
    weights = Blocks(steps, _weights(scales, "scales").reshape(N, count).T, points)
    total = block_product(
        c, c.sizes.resized(a, {-1: K}), weights, accuracy_level == 4 and points.dtype == np.uint8
    )
    return cast(total if bias is None else total + bias, a.dtype)


def _gather_blocks(
    c: Context,
    table: GraphValue,
    indices: GraphValue,
    scales: GraphValue,
    zeros: _Optional = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Any:
    rows, columns = (as_axis(each, table.ndim, "it") for each in (gather_axis, quantize_axis))
    require(rows != columns and block_size, "one axis for both gathering and blocks, or a block_size of 0")
    is_packed, length = not isinstance(table, Narrow), table.shape[rows]
    is_inside, axis = (
        (indices >= -length) & (indices < length),
        columns + (indices.ndim - 1) * (columns > rows),
    )

    def picked(x: GraphValue, is_packed: bool) -> Any:
        taken = decoded(
            marked(ops.take(x.graph.value(x.node), ops.where(is_inside, indices, 0), rows), type_of(x))
        )
        if not is_packed or bits == 8:
            return taken
        parts = (taken[..., None] >> c.constant(range(0, 8, bits), np.uint8)) & (2**bits - 1)
        return parts.reshape([*taken.shape[:-1], taken.shape[-1] * (8 // bits)])

    steps = picked(table, is_packed)
    block = c.graph.arange(steps.shape[axis]) // block_size
    zero = 2 ** (bits - 1) * is_packed if zeros is None else ops.take(picked(zeros, is_packed), block, axis)
    real = (steps.astype(np.float32) - zero) * ops.take(picked(scales, False), block, axis)
    is_inside = is_inside.reshape([*indices.shape, *[1] * (table.ndim - 1 - rows)])
    return cast(ops.where(is_inside, real, 0), scales.dtype)


CONVERTERS: dict[str, Converter] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLinear": dynamically_quantized,
    "MatMulInteger": _matmul_integer,
    "QLinearConv": _linear_conv,
    "QLinearMatMul": _linear_matmul,
    "QuantizeLinear": quantize,
}

MICROSOFT: dict[str, Converter] = {
    "DequantizeLinear": dequantize,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "GatherBlockQuantized": _gather_blocks,
    "MatMulIntegerToFloat": matmul_to_float,
    "MatMulNBits": _matmul_bits,
    "QGemm": _linear_gemm,
    "QLinearAdd": _between(2, lambda c, a, b: ops.add(*c.sizes.agreeing(a, b))),
    "QLinearAveragePool": _between(1, average_pool),
    "QLinearConcat": _linear_concat,
    "QLinearGlobalAveragePool": _between(1, lambda c, x: ops.mean(x, range(2, x.ndim), True)),
    "QLinearLeakyRelu": _between(1, lambda c, x, *, alpha=0.01: ops.leaky_relu(x, alpha)),
    "QLinearMul": _between(2, lambda c, a, b: ops.multiply(*c.sizes.agreeing(a, b))),
    "QLinearSigmoid": _between(1, lambda c, x: ops.sigmoid(x)),
    "QLinearSoftmax": _between(1, _linear_softmax),
    "QLinearWhere": _linear_where,
    "QuantizeLinear": quantize,
}
