"""Reductions, running sums and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, along, cast, rounded_once, widened
from tensorlang.onnx.operators.indexing import reversed_along
from tensorlang.ops.imported import running_product
from tensorlang.ops.sizes import as_axes, as_axis, product

_Axes = tuple[int, ...]


def _reducing(function: Callable[[GraphValue, _Axes, bool], Any]) -> Converter:
    def convert(
        c: Context, x: GraphValue, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        listed = c.numbers(axes) or ([] if noop_with_empty_axes else None)
        return cast(function(widened(x), as_axes(listed, x.ndim, "it"), bool(keepdims)), x.dtype)

    return convert


def _extreme(x: GraphValue, axes: _Axes, keepdims: bool, greatest: bool = True) -> Any:
    """In ONNX that of nothing is the far end of the type."""
    element = x.node.type.element
    ends = (element.lowest, element.highest) if element.is_integer else (-math.inf, math.inf)
    end = not greatest if x.dtype == np.bool_ else ends[not greatest]
    return (ops.max if greatest else ops.min)(x, axes, keepdims, end)


def _real(x: GraphValue) -> GraphValue:
    return x if x.node.type.element.is_float else x.astype(np.float64)


def _mean(x: GraphValue, axes: _Axes, keepdims: bool) -> Any:
    """That of integers is exact, and rounds toward zero."""
    if x.node.type.element.is_float:
        return ops.mean(x, axes, keepdims)
    total = ops.sum(x, axes, keepdims)
    count = cast(x.graph.constant(product(x.shape[n] for n in axes)), total.dtype)
    return ops.where(total < 0, -(-total // count), total // count)


def _log_sum_exp(x: GraphValue, axes: _Axes, keepdims: bool) -> Any:
    x = _real(x)
    peak = _extreme(x, axes, True)
    shift = ops.where(ops.isfinite(peak), peak, 0)
    total = ops.sum(ops.exp(x - shift), axes, keepdims)
    return ops.log(total) + shift.reshape(total.shape)


def _position(function: Callable[..., Any]) -> Converter:
    def convert(
        c: Context, x: GraphValue, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Any:
        if not select_last_index:
            return function(x, axis, bool(keepdims))
        return (
            x.shape[as_axis(axis, x.ndim, "it")] - 1 - function(reversed_along(x, axis), axis, bool(keepdims))
        )

    return convert


def _running(function: Callable[[GraphValue, int], Any], identity: int) -> Converter:
    def convert(c: Context, x: GraphValue, axis: GraphValue, *, exclusive: int = 0, reverse: int = 0) -> Any:
        chosen = as_axis(c.number(axis), x.ndim, "it")
        terms = widened(reversed_along(x, chosen) if reverse else x)
        if exclusive:
            shifted = ops.pad(terms, [(int(n == chosen), 0) for n in range(x.ndim)], "constant", identity)
            terms = ops.slice(shifted, [0], [x.shape[chosen]], axes=[chosen])
        total = cast(function(terms, chosen), x.dtype)
        return reversed_along(total, chosen) if reverse else total

    return convert


def _by_rows(function: Callable[[Context, GraphValue, _Axes], Any]) -> Converter:
    """Before opset 13, a row was all the axes from `axis` on."""

    def convert(c: Context, x: GraphValue, *, axis: int | None = None) -> Any:
        first = as_axis((-1 if c.opset >= 13 else 1) if axis is None else axis, x.ndim, "it")
        return function(c, x, (first,) if c.opset >= 13 else tuple(range(first, x.ndim)))

    return convert


def _log_softmax(c: Context, x: GraphValue, axes: _Axes) -> Any:
    shifted = x - _extreme(x, axes, True)
    # The greatest term is 1, beside which the others would round away.
    others = ops.sum(ops.where(shifted == 0, 0, ops.exp(shifted)), axes, True)
    ties = ops.sum(shifted == 0, axes, True, x.dtype) - 1
    return shifted - ops.log1p(others + ties)


def _hardmax(c: Context, x: GraphValue, axes: _Axes) -> Any:
    rows = x.reshape([*x.shape[: axes[0]], product(x.shape[n] for n in axes), *x.shape[axes[-1] + 1 :]])
    places = along(c.graph.arange(rows.shape[axes[0]]), axes[0], rows.ndim)
    never_empty = ops.pad(
        rows, [(0, c.sizes.is_less(n, 1) if axis == axes[0] else 0) for axis, n in enumerate(rows.shape)]
    )
    return (places == ops.argmax(never_empty, axes[0], True)).reshape(x.shape)


_REDUCTIONS: dict[str, Callable[[GraphValue, _Axes, bool], Any]] = {
    "ReduceL1": lambda x, *over: ops.sum(abs(x), *over),
    "ReduceL2": lambda x, *over: ops.sqrt(ops.sum(ops.square(_real(x)), *over)),
    "ReduceLogSum": lambda x, *over: ops.log(ops.sum(_real(x), *over)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _extreme,
    "ReduceMean": _mean,
    "ReduceMin": lambda x, axes, keepdims: _extreme(x, axes, keepdims, greatest=False),
    "ReduceProd": ops.prod,
    "ReduceSum": ops.sum,
    "ReduceSumSquare": lambda x, *over: ops.sum(x * x, *over),
}

CONVERTERS: dict[str, Converter] = {
    **{name: _reducing(function) for name, function in _REDUCTIONS.items()},
    "ArgMax": _position(ops.argmax),
    "ArgMin": _position(ops.argmin),
    "CumProd": _running(running_product, 1),
    "CumSum": _running(lambda x, axis: ops.cumsum(x, axis, x.dtype), 0),
    "Hardmax": rounded_once(_by_rows(_hardmax)),
    "LogSoftmax": rounded_once(_by_rows(_log_softmax)),
    "Softmax": _by_rows(lambda c, x, axes: ops.softmax(x, axes)),
}
