"""OpenCV's own call for each filter, into a given array. With none given, it is the filter's reference.

Its default border is NumPy's "reflect". Where it has a faster, approximate form, that is asked for.
"""

from __future__ import annotations

import functools
from typing import Any

import cv2
import numpy as np

from benchmarks.harness.job import Array, Call, Job

_APPROXIMATE = {"hint": cv2.ALGO_HINT_APPROX}
_SHARPEN = np.float32([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])


@functools.lru_cache(1)
def _spare(shape: tuple[int, ...], dtype: Any) -> Array:
    return np.empty(shape, dtype)


@functools.cache
def _square(size: int) -> Array:
    return np.ones((size, size), np.uint8)


def _scaled(image: Array, up: int, down: int) -> tuple[int, int]:
    return image.shape[1] * up // down, image.shape[0] * up // down


def box(image: Array, size: int, out: Any = None, **_: Any) -> Array:
    return cv2.blur(image, (size, size), out)


wide_box = box


def gaussian(image: Array, size: int, sigma: float = 0, out: Any = None, **_: Any) -> Array:
    """With no `sigma`, the weights are binomial and the result is exact."""
    return cv2.GaussianBlur(image, (size, size), sigma, out, **(_APPROXIMATE if sigma else {}))


gaussian3, gaussian5 = functools.partial(gaussian, size=3), functools.partial(gaussian, size=5)


def sobel(image: Array, out: Any = None, **_: Any) -> Array:
    return cv2.Sobel(image, cv2.CV_16S, 1, 0, out)


def gradient_magnitude(image: Array, out: Any = None) -> Array:
    gx, gy = _spare((2, *image.shape), image.dtype)
    return cv2.magnitude(cv2.Sobel(image, -1, 1, 0, gx), cv2.Sobel(image, -1, 0, 1, gy), out)


def laplacian(image: Array, out: Any = None, **_: Any) -> Array:
    return cv2.Laplacian(image, cv2.CV_16S, out)


def filter2d(image: Array, weights: Array, out: Any = None, **_: Any) -> Array:
    return cv2.filter2D(image, -1, weights, out)


sharpen = functools.partial(filter2d, weights=_SHARPEN)


def bilateral(image: Array, sigma_colour: float, sigma_space: float, out: Any = None) -> Array:
    return cv2.bilateralFilter(image, 5, sigma_colour, sigma_space, out)


def resize_linear(image: Array, up: int, down: int, out: Any = None, **_: Any) -> Array:
    return cv2.resize(image, _scaled(image, up, down), out, interpolation=cv2.INTER_LINEAR)


def double_nearest(image: Array, out: Any = None, **_: Any) -> Array:
    return cv2.resize(image, _scaled(image, 2, 1), out, interpolation=cv2.INTER_NEAREST)


def halve_area(image: Array, out: Any = None, **_: Any) -> Array:
    return cv2.resize(image, _scaled(image, 1, 2), out, interpolation=cv2.INTER_AREA)


def warp_affine(image: Array, degrees: float, out: Any = None, **_: Any) -> Array:
    h, w = image.shape[:2]
    to_source = cv2.getRotationMatrix2D((w / 2, h / 2), -degrees, 1)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, to_source, (w, h), out, flags, cv2.BORDER_REPLICATE)


def pyramid_down(image: Array, out: Any = None, **_: Any) -> Array:
    return cv2.pyrDown(image, out)


def pyramid_up(image: Array, out: Any = None, **_: Any) -> Array:
    return cv2.pyrUp(image, out)


def _converted(code: int, image: Array, out: Any = None, **_: Any) -> Array:
    return cv2.cvtColor(image, code, out, **_APPROXIMATE)


rgb_to_gray = functools.partial(_converted, cv2.COLOR_RGB2GRAY)
gray_to_rgb = functools.partial(_converted, cv2.COLOR_GRAY2RGB)
rgb_to_bgr = functools.partial(_converted, cv2.COLOR_RGB2BGR)
rgb_to_rgba = functools.partial(_converted, cv2.COLOR_RGB2RGBA)
rgb_to_ycrcb = functools.partial(_converted, cv2.COLOR_RGB2YCrCb)
rgb_to_hsv = functools.partial(_converted, cv2.COLOR_RGB2HSV)


def median3(image: Array, out: Any = None, **_: Any) -> Array:
    return cv2.medianBlur(image, 3, out)


def dilate(image: Array, size: int, out: Any = None, **_: Any) -> Array:
    return cv2.dilate(image, _square(size), out)


def erode(image: Array, size: int, out: Any = None, **_: Any) -> Array:
    return cv2.erode(image, _square(size), out)


def opening(image: Array, size: int, out: Any = None) -> Array:
    return cv2.morphologyEx(image, cv2.MORPH_OPEN, _square(size), out)


def integral(image: Array, out: Any = None) -> Array:
    """OpenCV's table starts with a row and a column of zeros, so it does not fit `out`."""
    return cv2.integral(image, _spare((image.shape[0] + 1, image.shape[1] + 1), np.int32))[1:, 1:]


def threshold(image: Array, out: Any = None) -> Array:
    return cv2.threshold(image, 127, 255, cv2.THRESH_BINARY, out)[1]


def adaptive_threshold(image: Array, out: Any = None) -> Array:
    return cv2.adaptiveThreshold(image, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 5, 2, out)


def look_up(image: Array, table: Array, out: Any = None, **_: Any) -> Array:
    return cv2.LUT(image, table, out)


def blend(a: Array, b: Array, out: Any = None, **_: Any) -> Array:
    return cv2.addWeighted(a, 0.7, b, 0.3, 0, out)


def rotate90(image: Array, out: Any = None, **_: Any) -> Array:
    return cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE, out)


def mirror(image: Array, out: Any = None, **_: Any) -> Array:
    return cv2.flip(image, 1, out)


def prepare(job: Job) -> Call:
    cv2.setNumThreads(job.threads)
    run = functools.partial(globals()[job.workload.op], *job.inputs, out=job.out, **job.workload.options)
    return Call(run, np.asarray)
