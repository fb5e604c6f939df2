"""Everyday image filters as a newcomer writes them, with OpenCV's borders and rounding.

An image is (H, W), or (H, W, 3) with `rgb`, and `*c` is the channel if there is one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorlang as tl
from benchmarks.catalog.case import IMAGE, Case
from benchmarks.definitions import Definition, Size
from benchmarks.workloads import LUMA

BINOMIAL = np.array([1, 4, 6, 4, 1], np.int32)
SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], np.int16)


def _image(h: Size, w: Size, rgb: bool = False, dtype: str = "uint8") -> tl.Tensor:
    return tl.Placeholder((h, w, 3) if rgb else (h, w), dtype, name="image")


def _bordered(image: tl.Tensor, width: int, mode: str = "reflect") -> tl.Tensor:
    return tl.pad(image, [(width, width)] * 2 + [(0, 0)] * (image.ndim - 2), mode=mode)


def _window(size: int) -> list[tl.ReduceAxis]:
    return [tl.ReduceAxis(size, name="dy"), tl.ReduceAxis(size, name="dx")]


def _correlation(image: tl.Tensor, weights: Any, dtype: str | None = None) -> Callable[..., Any]:
    W = weights if isinstance(weights, tl.Tensor) else tl.Constant(weights, name="W")
    P, (dy, dx) = _bordered(image, W.shape[0] // 2), _window(W.shape[0])
    return lambda y, x, *c: tl.sum(P[y + dy, x + dx, *c] * W[dy, dx], [dy, dx], dtype=dtype)


def _separable(image: tl.Tensor, weights: Any, step: int = 1) -> Callable[..., Any]:
    P, W = _bordered(image, len(weights) // 2), tl.Constant(weights, name="W")
    k, dtype = tl.ReduceAxis(len(weights), name="k"), weights.dtype
    across = tl.Compute(
        (P.shape[0], image.shape[1] // step, *image.shape[2:]),
        lambda y, x, *c: tl.sum(P[y, step * x + k, *c] * W[k], k, dtype=dtype),
        name="across",
    )
    return lambda y, x, *c: tl.sum(across[step * y + k, x, *c] * W[k], k, dtype=dtype)


def _filter(
    image: tl.Tensor, element: Callable[..., Any], shape: Any = None, dtype: Any = None
) -> Definition:
    """The result has the image's shape and type unless they are given."""
    out = tl.Compute(shape or image.shape, element, name="out", dtype=dtype or image.dtype)
    return Definition(out, [image])


def box(h: Size, w: Size, size: int, rgb: bool = False, dtype: str = "uint8") -> Definition:
    image = _image(h, w, rgb, dtype)
    P, (dy, dx), area = _bordered(image, size // 2), _window(size), size * size

    def mean(y: Any, x: Any, *c: Any) -> Any:
        total = tl.sum(P[y + dy, x + dx, *c], [dy, dx])
        return (total + area // 2) // area if dtype == "uint8" else total / area

    return _filter(image, mean)


def wide_box(h: Size, w: Size, size: int, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    total, area = _separable(image, np.ones(size, np.int32)), size * size
    return _filter(image, lambda y, x, *c: (total(y, x, *c) + area // 2) // area)


def gaussian3(h: Size, w: Size, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    total = _correlation(image, np.outer([1, 2, 1], [1, 2, 1]).astype(np.int32))
    return _filter(image, lambda y, x, *c: (total(y, x, *c) + 8) // 16)


def gaussian5(h: Size, w: Size, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    total = _separable(image, BINOMIAL)
    return _filter(image, lambda y, x, *c: (total(y, x, *c) + 128) >> 8)


def gaussian(
    h: Size, w: Size, size: int, sigma: float, rgb: bool = False, dtype: str = "uint8"
) -> Definition:
    image, bell = _image(h, w, rgb, dtype), np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    smooth = _separable(image, np.float32(bell / bell.sum()))
    return _filter(image, lambda y, x, *c: tl.convert(smooth(y, x, *c), dtype))


def sobel(h: Size, w: Size, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    return _filter(image, _correlation(image, SOBEL), dtype="int16")


def gradient_magnitude(h: Size, w: Size) -> Definition:
    image = _image(h, w, dtype="float32")
    gx, gy = (_correlation(image, np.float32(weights)) for weights in (SOBEL, SOBEL.T))
    return _filter(image, lambda y, x: tl.sqrt(gx(y, x) ** 2 + gy(y, x) ** 2))


def _cross(image: tl.Tensor) -> Callable[..., Any]:
    P = _bordered(image, 1)

    def element(y: Any, x: Any, *c: Any) -> Any:
        def at(dy: int, dx: int) -> Any:
            return P[y + dy, x + dx, *c].astype("int32")

        return at(0, 1) + at(1, 0) + at(1, 2) + at(2, 1) - 4 * at(1, 1)

    return element


def laplacian(h: Size, w: Size, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    return _filter(image, _cross(image), dtype="int16")


def sharpen(h: Size, w: Size, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    edges = _cross(image)
    return _filter(image, lambda y, x, *c: tl.clip(image[y, x, *c] - edges(y, x, *c), 0, 255))


def filter2d(h: Size, w: Size, rgb: bool = False, dtype: str = "uint8") -> Definition:
    image, weights = _image(h, w, rgb, dtype), tl.Placeholder((5, 5), name="weights")
    total = _correlation(image, weights)
    out = tl.Compute(image.shape, lambda y, x, *c: tl.convert(total(y, x, *c), dtype), name="out")
    return Definition(out, [image, weights])


def bilateral(h: Size, w: Size, sigma_colour: float, sigma_space: float) -> Definition:
    """Over a disc of radius 2."""
    image = _image(h, w)
    P, (dy, dx) = _bordered(image, 2), _window(5)
    squares = np.add.outer(np.arange(-2, 3) ** 2, np.arange(-2, 3) ** 2)
    near = tl.Constant(np.float32(np.exp(-0.5 * squares / sigma_space**2) * (squares <= 4)), name="near")

    def element(y: Any, x: Any) -> Any:
        other = P[y + dy, x + dx].astype("float32")
        weight = near[dy, dx] * tl.exp((other - image[y, x]) ** 2 * (-0.5 / sigma_colour**2))
        return tl.convert(tl.sum(weight * other, [dy, dx]) / tl.sum(weight, [dy, dx]), "uint8")

    return _filter(image, element)


def _bilinear(image: tl.Tensor, y: Any, x: Any, *c: Any) -> Any:
    """At float coordinates, which stop at the edges."""
    h, w = image.shape[:2]
    top, left = tl.floor(y), tl.floor(x)

    def at(dy: int, dx: int) -> Any:
        row, column = (
            tl.clip(top.astype("int32") + dy, 0, h - 1),
            tl.clip(left.astype("int32") + dx, 0, w - 1),
        )
        return image[row, column, *c].astype("float32")

    upper, lower = (at(dy, 0) + (at(dy, 1) - at(dy, 0)) * (x - left) for dy in (0, 1))
    return tl.convert(upper + (lower - upper) * (y - top), image.dtype)


def resize_linear(
    h: Size, w: Size, up: int, down: int, rgb: bool = False, dtype: str = "uint8"
) -> Definition:
    image = _image(h, w, rgb, dtype)

    def source(index: Any) -> Any:
        return (index.astype("float32") + 0.5) * (down / up) - 0.5

    shape = h * up // down, w * up // down, *image.shape[2:]
    return _filter(image, lambda y, x, *c: _bilinear(image, source(y), source(x), *c), shape)


def double_nearest(h: Size, w: Size, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    return _filter(image, lambda y, x, *c: image[y // 2, x // 2, *c], (2 * h, 2 * w, *image.shape[2:]))


def halve_area(h: Size, w: Size, rgb: bool = False) -> Definition:
    image, (dy, dx) = _image(h, w, rgb), _window(2)
    shape = h // 2, w // 2, *image.shape[2:]
    return _filter(
        image, lambda y, x, *c: (tl.sum(image[2 * y + dy, 2 * x + dx, *c], [dy, dx]) + 2) // 4, shape
    )


def warp_affine(h: Size, w: Size, degrees: float, rgb: bool = False) -> Definition:
    image, cos, sin = _image(h, w, rgb), math.cos(math.radians(degrees)), math.sin(math.radians(degrees))

    def element(y: Any, x: Any, *c: Any) -> Any:
        v, u = y.astype("float32") - h / 2, x.astype("float32") - w / 2
        return _bilinear(image, sin * u + cos * v + h / 2, cos * u - sin * v + w / 2, *c)

    return _filter(image, element)


def pyramid_down(h: Size, w: Size, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    total = _separable(image, BINOMIAL, step=2)
    return _filter(image, lambda y, x, *c: (total(y, x, *c) + 128) >> 8, (h // 2, w // 2, *image.shape[2:]))


def pyramid_up(h: Size, w: Size, rgb: bool = False) -> Definition:
    """Zeros between the pixels, then a blur."""
    image = _image(h, w, rgb)
    spread = tl.Compute(
        (2 * h, 2 * w, *image.shape[2:]),
        lambda y, x, *c: tl.where((y % 2 == 0) & (x % 2 == 0), image[y // 2, x // 2, *c], 0),
        name="spread",
    )
    total = _separable(spread, BINOMIAL)
    return _filter(image, lambda y, x, *c: (total(y, x, *c) + 32) >> 6, spread.shape)


def _luma(image: tl.Tensor, y: Any, x: Any) -> Any:
    r, g, b = (image[y, x, c].astype("float32") for c in range(3))
    return LUMA[0] * r + LUMA[1] * g + LUMA[2] * b


def _channel(c: Any, first: Any, second: Any, third: Any) -> Any:
    return tl.where(c == 0, first, tl.where(c == 1, second, third))


def rgb_to_gray(h: Size, w: Size, dtype: str = "uint8") -> Definition:
    image = _image(h, w, True, dtype)
    return _filter(image, lambda y, x: tl.convert(_luma(image, y, x), dtype), (h, w))


def gray_to_rgb(h: Size, w: Size) -> Definition:
    image = _image(h, w)
    return _filter(image, lambda y, x, c: image[y, x], (h, w, 3))


def rgb_to_bgr(h: Size, w: Size) -> Definition:
    image = _image(h, w, True)
    return _filter(image, lambda y, x, c: image[y, x, 2 - c])


def rgb_to_rgba(h: Size, w: Size) -> Definition:
    image = _image(h, w, True)
    return _filter(image, lambda y, x, c: tl.where(c < 3, image[y, x, c], 255), (h, w, 4))


def rgb_to_ycrcb(h: Size, w: Size) -> Definition:
    image = _image(h, w, True)

    def element(y: Any, x: Any, c: Any) -> Any:
        luma = _luma(image, y, x)
        red, blue = (image[y, x, 0] - luma) * 0.713 + 128, (image[y, x, 2] - luma) * 0.564 + 128
        return tl.convert(_channel(c, luma, red, blue), "uint8")

    return _filter(image, element)


def rgb_to_hsv(h: Size, w: Size) -> Definition:
    image, tiny = _image(h, w, True, "float32"), float(np.finfo(np.float32).eps)

    def element(y: Any, x: Any, c: Any) -> Any:
        r, g, b = (image[y, x, n] for n in range(3))
        value = tl.maximum(tl.maximum(r, g), b)
        spread = value - tl.minimum(tl.minimum(r, g), b)
        scale = 60 / (spread + tiny)
        hue = tl.where(
            value == r, (g - b) * scale, tl.where(value == g, (b - r) * scale + 120, (r - g) * scale + 240)
        )
        return _channel(c, tl.where(hue < 0, hue + 360, hue), spread / (value + tiny), value)

    return _filter(image, element)


def median3(h: Size, w: Size, rgb: bool = False) -> Definition:
    """With each column sorted, it is the middle of the greatest low, the middles and the least high."""
    image = _image(h, w, rgb)
    P = _bordered(image, 1, "edge")

    def ordered(a: Any, b: Any, c: Any) -> tuple[Any, Any, Any]:
        low, high = tl.minimum(a, b), tl.maximum(a, b)
        return tl.minimum(low, c), tl.maximum(low, tl.minimum(high, c)), tl.maximum(high, c)

    def element(y: Any, x: Any, *c: Any) -> Any:
        columns = (ordered(*(P[y + dy, x + dx, *c] for dy in range(3))) for dx in range(3))
        lows, middles, highs = zip(*columns, strict=True)
        return ordered(ordered(*lows)[2], ordered(*middles)[1], ordered(*highs)[0])[1]

    return _filter(image, element)


def _extreme(image: tl.Tensor, size: int, pick: Callable[..., Any]) -> Callable[..., Any]:
    P, (dy, dx) = _bordered(image, size // 2, "edge"), _window(size)
    return lambda y, x, *c: pick(P[y + dy, x + dx, *c], [dy, dx])


def dilate(h: Size, w: Size, size: int, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    return _filter(image, _extreme(image, size, tl.max))


def erode(h: Size, w: Size, size: int, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    return _filter(image, _extreme(image, size, tl.min))


def opening(h: Size, w: Size, size: int) -> Definition:
    image = _image(h, w)
    eroded = tl.Compute(image.shape, _extreme(image, size, tl.min), name="eroded")
    return _filter(image, _extreme(eroded, size, tl.max))


def integral(h: Size, w: Size) -> Definition:
    image = _image(h, w)
    area = tl.Recurrence(
        (h, w),
        lambda S, y, x: image[y, x].astype("int32") + S[y - 1, x] + S[y, x - 1] - S[y - 1, x - 1],
        name="area",
        dtype="int32",
    )
    return Definition(area, [image])


def threshold(h: Size, w: Size) -> Definition:
    image = _image(h, w)
    return _filter(image, lambda y, x: tl.where(image[y, x] > 127, 255, 0))


def adaptive_threshold(h: Size, w: Size) -> Definition:
    image = _image(h, w)
    P, (dy, dx) = _bordered(image, 2, "edge"), _window(5)
    mean = tl.Compute(
        (h, w), lambda y, x: (tl.sum(P[y + dy, x + dx], [dy, dx], dtype="int32") + 12) // 25, name="mean"
    )
    return _filter(image, lambda y, x: tl.where(image[y, x] > mean[y, x] - 2, 255, 0))


def look_up(h: Size, w: Size, rgb: bool = False) -> Definition:
    image, table = _image(h, w, rgb), tl.Placeholder((256,), "uint8", name="table")
    return Definition(
        tl.Compute(image.shape, lambda y, x, *c: table[image[y, x, *c]], name="out"), [image, table]
    )


def blend(h: Size, w: Size, rgb: bool = False) -> Definition:
    a, b = _image(h, w, rgb), _image(h, w, rgb)

    def element(y: Any, x: Any, *c: Any) -> Any:
        return tl.convert(0.7 * a[y, x, *c].astype("float32") + 0.3 * b[y, x, *c].astype("float32"), "uint8")

    return Definition(tl.Compute(a.shape, element, name="out"), [a, b])


def rotate90(h: Size, w: Size, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    return _filter(image, lambda y, x, *c: image[h - 1 - x, y, *c], (w, h, *image.shape[2:]))


def mirror(h: Size, w: Size, rgb: bool = False) -> Definition:
    image = _image(h, w, rgb)
    return _filter(image, lambda y, x, *c: image[y, w - 1 - x, *c])


_KINDS = {
    "gray": {},
    "rgb": {"rgb": True},
    "float": {"dtype": "float32"},
    "rgb_float": {"rgb": True, "dtype": "float32"},
}
_ONE_LEVEL = 1.5 / 200  # OpenCV rounds in fixed point, and a result's brightest level is over 200


def _cases(
    name: str, define: Callable[..., Definition], kinds: str = "", tolerance: float = 0, **options: Any
) -> dict[str, Case]:
    """`tolerance` is for bytes. Floats have the usual one, unless their coordinates are floats too."""
    floats = 1e-3 if define is resize_linear else 1e-5
    return {
        f"{name}_{kind}" if kind else name: Case(
            define,
            IMAGE,
            f"benchmarks.peers.with_opencv:{define.__name__}",
            options | _KINDS.get(kind, {}),
            spans={"weights": (0, 0.08)},
            tolerance=floats if "float" in kind else tolerance,
        )
        for kind in kinds.split() or [""]
    }


CASES = {
    **_cases("box3", box, "gray rgb float", _ONE_LEVEL, size=3),
    **_cases("box5", box, "gray rgb", _ONE_LEVEL, size=5),
    **_cases("box15", wide_box, "gray", _ONE_LEVEL, size=15),
    **_cases("gaussian3", gaussian3, "gray rgb"),
    **_cases("gaussian5", gaussian5, "gray rgb"),
    **_cases("gaussian9", gaussian, "gray rgb float rgb_float", 2 * _ONE_LEVEL, size=9, sigma=1.5),
    **_cases("sobel", sobel, "gray rgb"),
    **_cases("gradient_magnitude", gradient_magnitude, tolerance=1e-5),
    **_cases("laplacian", laplacian, "gray rgb"),
    **_cases("sharpen", sharpen, "rgb"),
    **_cases("filter2d", filter2d, "gray rgb float", _ONE_LEVEL),
    **_cases("bilateral", bilateral, "gray", _ONE_LEVEL, sigma_colour=25, sigma_space=2),
    **_cases("enlarge", resize_linear, "gray rgb float", _ONE_LEVEL, up=3, down=2),
    **_cases("shrink", resize_linear, "gray rgb", _ONE_LEVEL, up=5, down=8),
    **_cases("double_nearest", double_nearest, "gray rgb"),
    **_cases("halve_area", halve_area, "gray rgb"),
    **_cases("warp_affine", warp_affine, "gray rgb", 2 * _ONE_LEVEL, degrees=10),
    **_cases("pyramid_down", pyramid_down, "gray rgb"),
    **_cases("pyramid_up", pyramid_up, "gray", _ONE_LEVEL),
    **_cases("rgb_to_gray", rgb_to_gray, tolerance=_ONE_LEVEL),
    **_cases("rgb_to_gray", rgb_to_gray, "float"),
    **_cases("gray_to_rgb", gray_to_rgb),
    **_cases("rgb_to_bgr", rgb_to_bgr),
    **_cases("rgb_to_rgba", rgb_to_rgba),
    **_cases("rgb_to_ycrcb", rgb_to_ycrcb, tolerance=_ONE_LEVEL),
    **_cases("rgb_to_hsv", rgb_to_hsv, tolerance=1e-5),
    **_cases("median3", median3, "gray rgb"),
    **_cases("dilate3", dilate, "gray rgb", size=3),
    **_cases("erode7", erode, "gray rgb", size=7),
    **_cases("opening5", opening, "gray", size=5),
    **_cases("integral", integral, "gray"),
    **_cases("threshold", threshold, "gray"),
    **_cases("adaptive_threshold", adaptive_threshold, "gray"),
    **_cases("look_up", look_up, "gray rgb"),
    **_cases("blend", blend, "rgb", _ONE_LEVEL),
    **_cases("rotate90", rotate90, "gray rgb"),
    **_cases("mirror", mirror, "gray rgb"),
}
