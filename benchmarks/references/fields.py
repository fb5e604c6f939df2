"""The kernels of `fields` in NumPy. On float32 data they are peers too."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows

from benchmarks.harness.job import Array

LATTICE = (  # the x and y of each velocity, and its weight
    (0, 1, 0, -1, 0, 1, -1, -1, 1),
    (0, 0, 1, 0, -1, 1, 1, -1, -1),
    (4 / 9, *[1 / 9] * 4, *[1 / 36] * 4),
)


def price_paths(z: Array) -> Array:
    return 100 * np.cumprod(np.exp(0.0002 + 0.01 * z), axis=0)


def rolling_deviation(returns: Array, window: int) -> Array:
    return windows(returns, window, axis=1).std(axis=2)


def covariance(x: Array) -> Array:
    centred = x - x.mean(axis=0)
    return centred.T @ centred / len(x)


def haversine(a: Array, b: Array) -> Array:
    north, east = (np.sin((a[:, None, c] - b[:, c]) / 2) ** 2 for c in (0, 1))
    h = north + np.cos(a[:, :1]) * np.cos(b[:, 0]) * east
    return 2 * np.arctan2(np.sqrt(h), np.sqrt(1 - h))


def pair_energy(p: Array) -> Array:
    r2 = sum((p[:, None, c] - p[:, c]) ** 2 for c in range(3)) + 0.8
    inverse = 1 / (r2 * r2 * r2)
    return np.where(r2 < 6.25, 4 * inverse * (inverse - 1), 0).sum(axis=1)


def nearest_centre(x: Array, centres: Array) -> Array:
    return ((x[:, None] - centres) ** 2).sum(axis=2).min(axis=1)


def kernel_density(at: Array, x: Array) -> Array:
    return np.exp(-8 * (at[:, None] - x) ** 2).mean(axis=1)


def lattice_collision(f: Array) -> Array:
    ex, ey, weight = np.float32(LATTICE)[..., None, None]
    density = f.sum(axis=0)
    u, v = ((f * e).sum(axis=0) / density for e in (ex, ey))
    along = 3 * (ex * u + ey * v)
    return f + 0.6 * (weight * density * (1 + along + along * along / 2 - 1.5 * (u * u + v * v)) - f)


def life(cells: Array) -> Array:
    p = np.pad(cells, 1, "wrap")
    rows = p[:-2] + p[1:-1] + p[2:]
    around = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
    return ((around == 3) | ((around == 4) & (cells == 1))).view(np.uint8)


def logistic_map(r: Array, steps: int) -> Array:
    x = np.full_like(r, 0.5)
    for _ in range(steps):
        x = r * x * (1 - x)
    return x


def decimate(x: Array, weights: Array) -> Array:
    return windows(x, len(weights))[: (len(x) - len(weights)) // 4 * 4 : 4] @ weights


def mel_bands(spectrum: Array, bands: Array) -> Array:
    return np.log((spectrum[..., 0] ** 2 + spectrum[..., 1] ** 2) @ bands.T + 1e-6)


def descriptor_gaps(a: Array, b: Array) -> Array:
    return np.abs(np.int16(a)[:, None] - b).sum(axis=2, dtype=np.int32)


def disparity(left: Array, right: Array) -> Array:
    w = left.shape[1] - 15
    gaps = np.stack([np.abs(np.int16(left[:, :w]) - right[:, d : d + w]) for d in range(16)])
    return np.uint8(sum(gaps[..., k : k + w - 4] for k in range(5)).argmin(axis=0))


def viterbi(emitted: Array, moves: Array) -> Array:
    best, scores = np.zeros_like(emitted[0]), np.empty_like(emitted)
    for t, row in enumerate(emitted):
        best = scores[t] = (best[:, None] + moves).max(axis=0) + row
    return scores


def motif_scores(bases: Array, scores: Array, width: int) -> Array:
    return sum(scores[k][bases[k : len(bases) - width + 1 + k]] for k in range(width))


def determinants(m: Array) -> Array:
    return (m[:, 0] * np.cross(m[:, 1], m[:, 2])).sum(axis=1)


def cross_products(a: Array, b: Array) -> Array:
    return np.cross(a, b)


def embedding_bags(picks: Array, table: Array) -> Array:
    return table[picks].sum(axis=1)


def back_projection(sinogram: Array, theta: Array) -> Array:
    n = sinogram.shape[1] // 2
    u = np.arange(n, dtype=np.float32) - n / 2
    places = (u * np.cos(angle) + u[:, None] * np.sin(angle) + n for angle in theta)
    return sum(np.interp(at, np.arange(2 * n), row) for at, row in zip(places, sinogram, strict=True))
