"""Operators that write elements at places that are data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, along, cast, require, widened
from tensorlang.onnx.operators.windows import window_of, windows_over
from tensorlang.ops.advanced import scatter
from tensorlang.ops.sizes import as_axis, as_integer, product, size

_COMBINERS = {"none": "last", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


def _combined(c: Context, x: GraphValue, values: GraphValue, indices: Sequence[Any], reduction: str) -> Any:
    if reduction != "mean":
        require(reduction in _COMBINERS, f"reduction={reduction!r}")
        return scatter([x, values, *indices], 0, _COMBINERS[reduction])
    is_float = x.node.type.element.is_float
    exact = widened(x).dtype if is_float else np.uint64 if x.dtype == np.uint64 else np.int64
    one = c.constant(1, exact)
    total = scatter([cast(x, exact), cast(values, exact), *indices], 0, "sum")
    counts = scatter([ops.broadcast_to(one, x.shape), one, *indices], 0, "sum")
    return cast(total / counts if is_float else total // counts, x.dtype)


def _scatter_elements(
    c: Context,
    x: GraphValue,
    indices: GraphValue,
    values: GraphValue,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Any:
    places = [along(c.graph.arange(count), n, x.ndim) for n, count in enumerate(indices.shape)]
    places[as_axis(axis, x.ndim, "it")] = indices
    return _combined(c, x, c.sizes.resized(values, dict(enumerate(indices.shape))), places, reduction)


def _scatter_nd(
    c: Context, x: GraphValue, indices: GraphValue, values: GraphValue, *, reduction: str = "none"
) -> Any:
    depth = as_integer(x.ndim + indices.ndim - 1 - values.ndim, "the last size of the indices", 0)
    indices = c.sizes.resized(indices, {-1: depth})
    values = c.sizes.resized(values, dict(enumerate([*indices.shape[:-1], *x.shape[depth:]])))
    if not depth:  # each update is of the whole
        return _combined(c, x[None], values, [ops.broadcast_to(c.size(0), indices.shape[:-1])], reduction)[0]
    return _combined(c, x, values, [indices[..., n] for n in range(depth)], reduction)


def _tensor_scatter(
    c: Context,
    x: GraphValue,
    values: GraphValue,
    starts: GraphValue | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Any:
    chosen = as_axis(axis, x.ndim, "it")
    values = c.sizes.resized(values, {n: own for n, own in enumerate(x.shape) if n != chosen})
    places = [along(c.graph.arange(values.shape[n]), n, chosen + 1) for n in range(chosen + 1)]
    if starts is not None:
        places[-1] += along(c.sizes.resized(starts, {0: x.shape[0]}), 0, chosen + 1)
    if mode == "circular":
        places[-1] %= x.shape[chosen]
    return scatter([x, values, *places])


def _zeros(c: Context, like: GraphValue, shape: Sequence[Any]) -> Any:
    return ops.broadcast_to(c.constant(0, like.dtype), shape)


def _max_unpool(
    c: Context,
    x: GraphValue,
    indices: GraphValue,
    shape: GraphValue | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Any:
    rank = x.ndim - 2
    spans = zip(x.shape[2:], kernel_shape, strides or [1] * rank, strict=True)
    usual = [
        size((n - 1) * step + extent - sum(pads[axis::rank])) for axis, (n, extent, step) in enumerate(spans)
    ]
    wanted = c.numbers(shape) or [*x.shape[:2], *usual]
    places = c.sizes.resized(indices, dict(enumerate(x.shape)))
    return scatter([_zeros(c, x, [product(wanted)]), x, places]).reshape(wanted)


def _col2im(c: Context, x: GraphValue, image_shape: GraphValue, block_shape: GraphValue, **rest: Any) -> Any:
    image, block = c.numbers(image_shape), c.numbers(block_shape)
    pixels = c.graph.arange(product(image)).reshape([1, 1, *image])
    places = windows_over(pixels, window_of(c, pixels, kernel_shape=block, **rest), -1)
    count, area = product(places.shape[2 : pixels.ndim]), product(block)
    places, lead = places.reshape([count, area]).T, [x.shape[0], size(x.shape[1] // area)]
    sums = _zeros(c, widened(x), [*lead, product(image)])
    sums = scatter([sums, widened(x).reshape([*lead, area, count]), places, places >= 0], 2, "sum", True)
    return cast(sums, x.dtype).reshape([*lead, *image])


CONVERTERS: dict[str, Converter] = {
    "Col2Im": _col2im,
    "MaxUnpool": _max_unpool,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
}
