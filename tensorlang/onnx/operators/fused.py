"""The operators into which ONNX Runtime's optimizer fuses several. Each is spelled out again."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, cast, require, rounded_once, widened
from tensorlang.onnx.operators import elementwise
from tensorlang.onnx.operators.layers import gemm, group_norm, matmul
from tensorlang.onnx.operators.windows import conv
from tensorlang.ops.sizes import as_axis

_Optional = GraphValue | None
_TO_FIRST, _TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def _total(c: Context, *terms: _Optional) -> Any:
    first, *others = c.sizes.agreeing(*(widened(each) for each in terms if each is not None))
    return sum(others, first)


def root_mean_square_norm(x: GraphValue, scale: GraphValue, axes: Any, epsilon: float) -> tuple[Any, Any]:
    """With the factor of each row."""
    x = widened(x)
    factor = 1 / ops.sqrt(ops.mean(x * x, axes, True) + epsilon)
    return x * factor * widened(scale), factor


def _simplified_norm(
    c: Context,
    x: GraphValue,
    scale: GraphValue,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    axes = range(as_axis(axis, x.ndim, "it"), x.ndim)
    result, factor = root_mean_square_norm(x, c.sizes.fitted(scale, x.shape), axes, epsilon)
    return cast(result, scale.dtype), factor


def _skip_norm(
    c: Context,
    x: GraphValue,
    skip: GraphValue,
    scale: GraphValue,
    shift: _Optional = None,
    bias: _Optional = None,
    *,
    epsilon: float = 1e-12,
) -> Any:
    total = c.sizes.resized(_total(c, x, bias, skip), {-1: scale.shape[-1]})
    moments = ops.mean(total, -1, True), 1 / ops.sqrt(ops.var(total, -1, True) + epsilon)
    return cast(ops.layer_norm(total, scale, shift, -1, epsilon), x.dtype), *moments, cast(total, x.dtype)


def _skip_simplified_norm(
    c: Context,
    x: GraphValue,
    skip: GraphValue,
    scale: GraphValue,
    bias: _Optional = None,
    *,
    epsilon: float = 1e-12,
) -> Any:
    total = c.sizes.resized(_total(c, x, bias, skip), {-1: scale.shape[-1]})
    result, factor = root_mean_square_norm(total, scale, -1, epsilon)
    return (
        cast(result, x.dtype),
        ops.broadcast_to(c.constant(0, factor.dtype), factor.shape),
        factor,
        cast(total, x.dtype),
    )


def _embed_norm(
    c: Context,
    tokens: GraphValue,
    segments: _Optional,
    by_token: GraphValue,
    by_position: GraphValue,
    by_segment: _Optional,
    scale: GraphValue,
    shift: GraphValue,
    mask: _Optional = None,
    positions: _Optional = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Any:
    positions = c.graph.arange(tokens.shape[1]) if positions is None else positions
    tables = (by_token, tokens), (by_position, positions), (by_segment, segments)
    total = _total(
        c, *(ops.take(table, rows, 0) for table, rows in tables if table is not None and rows is not None)
    )
    lengths = ops.sum(tokens * 0 if mask is None else mask == 1, 1, dtype=np.int32)
    return (
        cast(ops.layer_norm(total, scale, shift, -1, epsilon), scale.dtype),
        lengths,
        cast(total, scale.dtype),
    )


def _activated(c: Context, x: GraphValue, name: str, parameters: Any) -> Any:
    require(not name or name in elementwise.CONVERTERS, f"the activation {name}")
    named = dict(zip(("min", "max") if name == "Clip" else ("alpha", "beta"), parameters, strict=False))
    return elementwise.CONVERTERS[name](c, x, **named) if name else x


def _fused_conv(
    c: Context,
    x: GraphValue,
    w: GraphValue,
    bias: _Optional = None,
    addend: _Optional = None,
    *,
    activation: str = "",
    activation_params: Any = (),
    **rest: Any,
) -> Any:
    return _activated(
        c, cast(_total(c, conv(c, x, w, bias, **rest), addend), x.dtype), activation, activation_params
    )


def _fused_gemm(c: Context, *given: Any, activation: str = "", **rest: Any) -> Any:
    parameters = {key: rest.pop(key) for key in list(rest) if key.startswith("activation_")}
    require(activation in elementwise.CONVERTERS, f"the activation {activation}")
    named = {key.removeprefix("activation_"): value for key, value in parameters.items()}
    return elementwise.CONVERTERS[activation](c, gemm(c, *given, **rest), **named)


def _fused_matmul(c: Context, a: GraphValue, b: GraphValue, *, alpha: float = 1.0, **turns: int) -> Any:
    def turned(x: GraphValue, side: str) -> GraphValue:
        x = x.transpose(*range(1, x.ndim - 1), 0, -1) if turns.get(f"transBatch{side}") else x
        return x.transpose(*range(x.ndim - 2), -1, -2) if turns.get(f"trans{side}") and x.ndim > 1 else x

    total = matmul(c, turned(a, "A"), turned(b, "B"))
    return total if alpha == 1 else total * alpha


def _group_norm(
    c: Context,
    x: GraphValue,
    scale: GraphValue,
    shift: GraphValue,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Any:
    images = x.transpose(_TO_FIRST) if channels_last else x
    result = group_norm(c, images, scale, shift, groups, epsilon)
    result = result * ops.sigmoid(result) if activation else result
    return result.transpose(_TO_LAST) if channels_last else result


def _split_gelu(c: Context, x: GraphValue, bias: GraphValue) -> Any:
    total = _total(c, x, bias)
    return total[..., : total.shape[-1] // 2] * ops.gelu(total[..., total.shape[-1] // 2 :])


def _last_conv(c: Context, x: GraphValue, w: GraphValue, bias: _Optional = None, **rest: Any) -> Any:
    return conv(c, x.transpose(_TO_FIRST), w.transpose(_TO_FIRST), bias, **rest).transpose(_TO_LAST)


def _gelu(approximate: str) -> Converter:
    return rounded_once(lambda c, *terms: elementwise.gelu(c, _total(c, *terms), approximate=approximate))


CONVERTERS: dict[str, Converter] = {"SimplifiedLayerNormalization": _simplified_norm}

MICROSOFT: dict[str, Converter] = {
    "BiasAdd": rounded_once(_total),
    "BiasGelu": _gelu("none"),
    "BiasSplitGelu": rounded_once(_split_gelu),
    "EmbedLayerNormalization": _embed_norm,
    "FastGelu": _gelu("tanh"),
    "FusedConv": _fused_conv,
    "FusedGemm": _fused_gemm,
    "FusedMatMul": _fused_matmul,
    "Gelu": _gelu("none"),
    "GroupNorm": rounded_once(_group_norm),
    "NhwcConv": _last_conv,
    "QuickGelu": rounded_once(lambda c, x, *, alpha=1.702: x * ops.sigmoid(alpha * x)),
    "SkipLayerNormalization": _skip_norm,
    "SkipSimplifiedLayerNormalization": _skip_simplified_norm,
}
