"""The long pipelines, a whole image at a time."""

from __future__ import annotations

import itertools

import numpy as np

from benchmarks.harness.job import Array
from benchmarks.workloads import COLOUR_MATRIX, LUMA, TONE_CURVE


def _correlated(a: Array, weights: tuple[float, ...], axis: int, step: int = 1) -> Array:
    """Where the window fits."""
    a = np.moveaxis(a, axis, 0)
    count = len(a) - len(weights) + 1
    return np.moveaxis(sum(weight * a[n : n + count : step] for n, weight in enumerate(weights)), 0, axis)


def _down(a: Array) -> Array:
    taps = 1 / 8, 3 / 8, 3 / 8, 1 / 8
    return _correlated(_correlated(np.pad(a, 1, "edge"), taps, 0, 2), taps, 1, 2)


def _up(a: Array) -> Array:
    doubled, taps = np.pad(a.repeat(2, 0).repeat(2, 1), 1, "edge"), (1 / 4, 1 / 2, 1 / 4)
    return _correlated(_correlated(doubled, taps, 0), taps, 1)


def _pyramid(a: Array, depth: int) -> list[Array]:
    return [a] if depth == 1 else [a, *_pyramid(_down(a), depth - 1)]


def local_laplacian(image: Array, depth: int, levels: int) -> Array:
    gray = image.astype(np.float64) @ LUMA
    guides = _pyramid(gray, depth)
    details = [np.zeros_like(guide) for guide in guides]
    for k in range(levels):
        offset = np.floor(gray * 256 * (levels - 1)) / 256 - k
        stack = _pyramid(gray + offset * np.exp(-(offset**2) / 2) / (levels - 1), depth)
        for j, guide in enumerate(guides):
            share = np.maximum(1 - np.abs(guide * (levels - 1) - k), 0)
            details[j] += share * (stack[j] - _up(stack[j + 1]) if j + 1 < depth else stack[j])
    result = details.pop()
    while details:
        result = _up(result) + details.pop()
    return np.clip(image * ((result + 0.01) / (gray + 0.01))[..., None], 0, 1)


def bilateral_grid(image: Array, cell: int, bins: int) -> Array:
    h, w = image.shape
    shape = h // cell + 5, w // cell + 5, bins + 6
    padded = np.pad(image, 2 * cell + cell // 2, "edge").clip(0, 1)
    y, x = np.indices(padded.shape, sparse=True)
    places = np.ravel_multi_index(
        (y // cell, x // cell, (padded * bins + 0.5).astype(int) + 2), shape
    ).ravel()
    y, x = np.indices(image.shape, sparse=True)
    coordinates = y / cell, x / cell, image.astype(np.float64).clip(0, 1) * bins

    def sliced(weights: Array | None) -> Array:
        grid = np.bincount(places, weights, np.prod(shape)).reshape(shape)
        for axis in range(3):
            grid = _correlated(grid, (1, 4, 6, 4, 1), axis)
        result = np.zeros(image.shape)
        for corner in itertools.product((0, 1), repeat=3):
            at = [place.astype(int) + step for place, step in zip(coordinates, corner, strict=True)]
            fy, fx, fz = (1 - np.abs(place - index) for place, index in zip(coordinates, at, strict=True))
            result += fy * fx * fz * grid[*at]
        return result

    return sliced(padded.ravel()) / sliced(None)


def nl_means(image: Array, patch: int, search: int, sigma: float) -> Array:
    (h, w, _), near, far = image.shape, patch // 2, search // 2
    planes = np.pad(image.transpose(2, 0, 1).astype(np.float64), [(0, 0), *[(near + far,) * 2] * 2], "edge")
    sums, weights, ones = np.zeros((3, h, w)), np.zeros((h, w)), (1,) * patch
    for dy, dx in np.ndindex(search, search):
        other = planes[:, dy : dy + h + 2 * near, dx : dx + w + 2 * near]
        gaps = ((planes[:, far:-far, far:-far] - other) ** 2).sum(0)
        weight = np.exp(-_correlated(_correlated(gaps, ones, 0), ones, 1) / (sigma * patch) ** 2)
        sums += weight * other[:, near:-near, near:-near]
        weights += weight
    return (sums / weights).transpose(1, 2, 0)


def camera(image: Array) -> Array:
    """Every pixel is worked out as each kind of site, and the wrapped borders are cut off at the end."""

    def at(a: Array, dy: int, dx: int) -> Array:
        return np.roll(a, (-dy, -dx), (0, 1))

    def mean(p: Array, q: Array) -> Array:
        return (p + q + 1) // 2

    def across(a: Array, dy: int, dx: int) -> Array:
        return mean(at(a, dy, dx), at(a, -dy, -dx))

    def smoother(a: Array, first: tuple[int, int], second: tuple[int, int]) -> Array:
        one, other = (np.abs(at(a, dy, dx) - at(a, -dy, -dx)) for dy, dx in (first, second))
        return np.where(one < other, across(a, *first), across(a, *second))

    raw = image.astype(np.int32)
    clean = np.minimum(raw, np.max([at(raw, *step) for step in ((2, 0), (-2, 0), (0, 2), (0, -2))], axis=0))
    y, x = np.indices(raw.shape, sparse=True)
    site = 2 * (y % 2) + x % 2  # green, red, blue, green
    green = np.where((site == 0) | (site == 3), clean, smoother(clean, (0, 1), (1, 0)))
    gap = clean - green
    level, upright, slanted = across(gap, 0, 1), across(gap, 1, 0), smoother(gap, (1, -1), (1, 1))
    red = green + np.choose(site, [level, gap, slanted, upright])
    blue = green + np.choose(site, [upright, slanted, gap, level])
    corrected = np.stack([red, green, blue], axis=2) @ np.int32(COLOUR_MATRIX).T // 256
    toned = np.int32(TONE_CURVE)[corrected.clip(0, 1023)]
    soft = mean(across(toned, 1, 0), toned)
    return (2 * toned - mean(across(soft, 0, 1), soft)).clip(0, 255)[8:-8, 8:-8]


def stencil_chain(image: Array, length: int) -> Array:
    result, taps = np.pad(image, 2 * length, "edge"), (1, 2, 3, 4, 5)
    for _ in range(length):
        result = _correlated(_correlated(result, taps, 0), taps, 1)
    return result
