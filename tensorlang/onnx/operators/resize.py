"""Resize, one axis at a time: a few whole rows are picked, weighted and added."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter, along, cast, require, widened
from tensorlang.ops.sizes import Size, as_axes, same_size, size

_LONGEST_UNROLLED = 8  # taps

_NEAREST: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}


def cubic_weight(distance: Any, a: float = -0.75) -> Any:
    """Keys' kernel, at a distance that is not negative."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return ops.where(distance <= 1, near, ops.where(distance < 2, far, 0))


def _scaled(length: Size, scale: float) -> Size:
    """As in float32, where 10 * 0.7 is 7."""
    require(0 < scale < math.inf, f"a scale of {scale}")
    if isinstance(length, int):
        return int(np.float32(length) * np.float32(scale))
    simple = Fraction(scale).limit_denominator(1 << 12)
    ratio = simple if np.float32(simple) == scale else Fraction(scale)
    return size(length * ratio.numerator // ratio.denominator)


def _source(mode: str, i: Any, scale: Any, old: Any, new: Any, region: Sequence[float]) -> Any:
    """Where each element of the result lies in the input."""
    centred, span = (i + 0.5) / scale - 0.5, ops.maximum(new - 1, 1)
    match mode:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return centred + old / 2 * (1 - new / (scale * old))
        case "pytorch_half_pixel":
            return ops.where(new > 1, centred, 0)
        case "align_corners":
            return i * (old - 1) / span
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / scale
        case "tf_crop_and_resize":
            width = (region[1] - region[0]) * (old - 1)
            return region[0] * (old - 1) + ops.where(new > 1, i * width / span, width / 2)
    require(mode == "asymmetric", f"coordinate_transformation_mode={mode!r}")
    return i / scale


def _resize(
    c: Context,
    x: GraphValue,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str = "nearest",
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    extrapolation_value: float = 0.0,
) -> Any:
    require(mode in ("nearest", "linear", "bilinear", "cubic"), f"mode={mode!r}")
    chosen, crops = as_axes(axes, x.ndim, "it"), coordinate_transformation_mode == "tf_crop_and_resize"
    regions = c.numbers(roi) if crops else [0.0] * len(chosen) + [1.0] * len(chosen)

    def real(n: Size) -> GraphValue:
        return cast(c.size(n), np.float64)

    olds = [x.shape[axis] for axis in chosen]
    if news := c.numbers(sizes):
        ratios: list[tuple[Any, Any]] = list(zip(news, olds, strict=True))
        if keep_aspect_ratio_policy != "stretch":
            ratios = [_common_ratio(c, ratios, keep_aspect_ratio_policy == "not_larger")] * len(chosen)
            news = [
                size((2 * old * top + bottom) // (2 * bottom))
                for old, (top, bottom) in zip(olds, ratios, strict=True)
            ]
    else:
        ratios = [(float(each), 1) for each in c.numbers(scales)]
        news = [_scaled(old, top) for old, (top, _) in zip(olds, ratios, strict=True)]
    result: Any = (
        x if mode == "nearest" else cast(x, np.result_type(widened(x).node.type.element.numpy, np.float32))
    )
    outside = []
    for n, (axis, old, new, (top, bottom)) in enumerate(zip(chosen, olds, news, ratios, strict=True)):
        region = regions[n :: len(chosen)]
        if region == [0, 1] and (top == 1 if isinstance(top, float) else same_size(top, bottom)):
            continue
        scale = c.constant(top, np.float64) if isinstance(top, float) else real(top) / real(bottom)
        places = c.graph.arange(new, np.float64)
        source = _source(coordinate_transformation_mode, places, scale, real(old), real(new), region)
        outside += [along((source < 0) | (source > real(old) - 1), axis, x.ndim)] * crops
        if mode == "nearest":
            rounding = nearest_mode if nearest_mode != "simple" else "floor" if top >= 1 else "ceil"
            result = ops.take(result, ops.clip(_NEAREST[rounding](source).astype(np.int64), 0, old - 1), axis)
            continue
        reach: Any = 2 if mode == "cubic" else 1
        if antialias and isinstance(top, float):
            reach = math.ceil(reach / min(top, 1))
        elif antialias:
            reach = c.sizes.greatest((reach * bottom + top - 1) // c.sizes.greatest(top, 1), reach)
        taps = ops.floor(source) + (c.graph.arange(2 * reach, np.float64) + (1 - reach))[:, None]
        distance = abs(taps - source) * (ops.minimum(scale, 1) if antialias else 1)
        weights = cubic_weight(distance, cubic_coeff_a) if mode == "cubic" else ops.maximum(1 - distance, 0)
        weights = ops.where((taps < 0) | (taps >= real(old)), 0, weights) if exclude_outside else weights
        weights = weights / ops.sum(weights, 0, True) if exclude_outside or antialias else weights
        rows = ops.clip(taps.astype(np.int64), 0, old - 1)
        result = _weighted(result, axis, rows, cast(weights, result.dtype))
    for is_outside in outside:
        result = ops.where(is_outside, np.array(extrapolation_value).astype(result.dtype)[()], result)
    return cast(
        result if result.dtype == x.dtype or x.node.type.element.is_float else ops.rint(result), x.dtype
    )


def _common_ratio(c: Context, ratios: Sequence[tuple[Size, Size]], is_least: bool) -> tuple[Size, Size]:
    best = ratios[0]
    for other in ratios[1:]:
        is_less = c.sizes.is_less(other[0] * best[1], best[0] * other[1])
        best = other if c.sizes.decide_equal(is_less, 1, "which axis limits the scale") == is_least else best
    return best


def _weighted(x: GraphValue, axis: int, rows: GraphValue, weights: GraphValue) -> Any:
    """`rows` and `weights` have a row for each tap."""
    count = rows.shape[0]
    if isinstance(count, int) and count <= _LONGEST_UNROLLED:
        first, *others = (ops.take(x, rows[n], axis) * along(weights[n], axis, x.ndim) for n in range(count))
        return sum(others, first)
    return ops.sum(ops.take(x, rows, axis) * weights.reshape([*rows.shape, *[1] * (x.ndim - 1 - axis)]), axis)


def _upsample(c: Context, x: GraphValue, scales: Any, *, mode: str = "nearest") -> Any:
    return _resize(
        c, x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="simple"
    )


CONVERTERS: dict[str, Converter] = {
    "Resize": lambda c, *given, **rest: (_upsample if c.opset < 11 else _resize)(c, *given, **rest),
    "Upsample": _upsample,
}
