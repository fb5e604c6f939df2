"""The fresh kernels in NumPy. They keep the types of their inputs, so they are peers too."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.harness.job import Array

NEIGHBOURS = (0, 1, 1, 1, 0, -1, -1, -1), (1, 1, 0, -1, -1, -1, 0, 1)  # the y and x of each
UP, DOWN = 160, 147
_LEVELS = np.array([-3, -1, 3, 1]) / 10**0.5  # in Gray code
QAM = np.add.outer(_LEVELS, 1j * _LEVELS).ravel().astype(np.complex64)
CHACHA = np.frombuffer(b"expand 32-byte k", "<u4")
QUARTERS = tuple(
    tuple(4 * row + (n + slant * row) % 4 for row in range(4)) for slant in (0, 1) for n in range(4)
)


def flow_directions(z: Array) -> Array:
    h, w = z.shape
    slopes = [
        (z[1:-1, 1:-1] - z[1 + dy : h - 1 + dy, 1 + dx : w - 1 + dx]) / np.float32(np.hypot(dy, dx))
        for dy, dx in zip(*NEIGHBOURS, strict=True)
    ]
    return np.argmax(slopes, axis=0).astype(np.uint8)


def snow_pack(temperature: Array, fall: Array) -> Array:
    out, snow = np.where(temperature < 0, fall, -3 * temperature), 0
    for day in out:
        snow = np.maximum(snow + day, 0, out=day)
    return out


def clear_greenness(bands: Array, flags: Array) -> Array:
    red, infrared = bands.astype(np.float32).swapaxes(0, 1)
    clear = (flags & 8) == 0
    return ((infrared - red) / (infrared + red) * clear).sum(0) / np.maximum(clear.sum(0, np.float32), 1)


def structure_factors(indices: Array, places: Array, strengths: Array) -> Array:
    phases = indices.astype(np.float32) @ (2 * np.pi * places.T)
    return np.cos(phases) @ strengths + 1j * (np.sin(phases) @ strengths)


def tanimoto(queries: Array, molecules: Array, words: int) -> Array:
    both = np.array([np.bitwise_count(query & molecules).sum(1, np.float32) for query in queries])
    own, other = (np.bitwise_count(each).sum(1, np.float32) for each in (queries, molecules))
    return both / (own[:, None] + other - both)


def soft_bits(y: Array) -> Array:
    gaps = (y.real - QAM.real[:, None]) ** 2 + (y.imag - QAM.imag[:, None]) ** 2
    ones = [(np.arange(16) >> bit) & 1 == 1 for bit in range(4)]
    return np.stack([gaps[one].min(0) - gaps[~one].min(0) for one in ones], axis=1)


def visibilities(v: Array) -> Array:
    return v @ v.conj().swapaxes(1, 2)


def resample(x: Array, bank: Array, taps: int) -> Array:
    whole, phase = np.divmod(np.arange((x.size // DOWN - 1) * UP) * DOWN, UP)
    return np.vecdot(sliding_window_view(x, taps)[DOWN + whole - taps + 1], bank[phase, ::-1])


def envelope(x: Array) -> Array:
    out, level = np.abs(x), 0
    for sample in out.T:
        gap = sample - level
        sample[:] = level = level + np.maximum(0.1 * gap, 0.002 * gap)
    return out


def particle_scores(poses: Array, scan: Array, field: Array) -> Array:
    cos, sin = np.cos(poses[:, 2:]), np.sin(poses[:, 2:])
    x = poses[:, :1] + cos * scan[:, 0] - sin * scan[:, 1]
    y = poses[:, 1:2] + sin * scan[:, 0] + cos * scan[:, 1]
    row, column = ((20 * each).astype(np.int32).clip(0, len(field) - 1) for each in (y, x))
    return field[row, column].sum(1)


def kalman_predict(f: Array, p: Array, q: Array) -> Array:
    return f @ p @ f.swapaxes(1, 2) + q


def volume_rendering(volume: Array, table: Array) -> Array:
    glow, clearness = table[:, 0] * table[:, 1], 1 - table[:, 1]
    light, through = np.zeros(volume.shape[1:], np.float32), np.ones(volume.shape[1:], np.float32)
    for plane in volume:
        light += through * glow.take(plane)
        through *= clearness.take(plane)
    return light


def joint_histogram(a: Array, b: Array) -> Array:
    return np.bincount(((a >> 6) * 64 + (b >> 6)).ravel(), minlength=4096).reshape(64, 64).astype(np.int32)


def bootstrap_slopes(picks: Array, xs: Array, ys: Array) -> Array:
    x, y = xs[picks], ys[picks]
    sx, sy = x.sum(1), y.sum(1)
    return (xs.size * np.vecdot(x, y) - sx * sy) / (xs.size * np.vecdot(x, x) - sx * sx)


def skinning(points: Array, bones: Array, joints: Array, weights: Array) -> Array:
    blend = np.einsum("vj,vjck->vck", weights, bones[joints])
    return np.einsum("vck,vk->vc", blend[..., :3], points) + blend[..., 3]


def chacha20(message: Array, key: Array, nonce: Array) -> Array:
    start = np.repeat(np.concatenate([CHACHA, key, CHACHA[:1], nonce])[:, None], len(message), axis=1)
    start[12] = np.arange(len(message))
    x = start.copy()
    for a, b, c, d in QUARTERS * 10:
        for p, q, r, turn in (a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7):
            x[p] += x[q]
            mixed = x[r] ^ x[p]
            x[r] = (mixed << turn) | (mixed >> (32 - turn))
    return message ^ (x + start).T


def grouped_revenue(flag: Array, status: Array, shipped: Array, price: Array, discount: Array) -> Array:
    return np.bincount(2 * flag + status, price * (1 - discount) * (shipped <= 2400), 6).reshape(3, 2)


def range_join(keys: Array, offsets: Array) -> Array:
    return np.searchsorted(offsets, keys, "right")


def kepler(eccentricity: Array, rate: Array, times: Array) -> Array:
    anomaly = mean = np.outer(rate, times)
    e = eccentricity[:, None]
    for _ in range(5):
        anomaly = anomaly - (anomaly - e * np.sin(anomaly) - mean) / (1 - e * np.cos(anomaly))
    return anomaly


def two_opt(distances: Array, tour: Array) -> Array:
    closed = np.append(tour, tour[0])
    ordered = distances[closed][:, closed]
    edges = ordered.diagonal(1)
    gains = edges[:, None] + edges - ordered[:-1, :-1] - ordered[1:, 1:]
    return gains.max(1, where=~np.tri(len(tour), k=1, dtype=bool), initial=-(2**31))[:-2]
