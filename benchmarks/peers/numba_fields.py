"""Numba's loops for the kernels of `fields`, in the form of `numba_loops`, in the best order that we know."""

from __future__ import annotations

import math

import numpy as np
from numba import float32, int16, int32, prange, uint8, uint32

from benchmarks.harness.job import Array
from benchmarks.references.fields import LATTICE

_EX, _EY, _WEIGHTS = np.float32(LATTICE)
_STRIP = 512  # elements of a long row for one task


def price_paths(out: Array, z: Array) -> None:
    for strip in prange(-(-z.shape[1] // _STRIP)):
        first = strip * _STRIP
        price = np.full(min(_STRIP, z.shape[1] - first), 100, np.float32)
        for t in range(len(z)):
            row, result = z[t, first:], out[t, first:]
            for p in range(price.size):
                price[p] *= math.exp(float32(0.0002) + float32(0.01) * row[p])
                result[p] = price[p]


def rolling_deviation(out: Array, returns: Array, window: int) -> None:
    for a in prange(len(out)):
        mean, squares = np.zeros(out.shape[1], np.float32), np.zeros(out.shape[1], np.float32)
        share = float32(1 / window)
        for k in range(window):
            row = returns[a, k:]
            for t in range(mean.size):
                mean[t] += row[t] * share
        for k in range(window):
            row = returns[a, k:]
            for t in range(mean.size):
                squares[t] += (row[t] - mean[t]) ** 2
        for t in range(mean.size):
            out[a, t] = math.sqrt(squares[t] * share)


def haversine(out: Array, a: Array, b: Array) -> None:
    cosines, half = np.cos(b[:, 0]), float32(0.5)
    for i in prange(len(a)):
        own = math.cos(a[i, 0])
        for j in range(len(b)):
            north, east = math.sin((a[i, 0] - b[j, 0]) * half), math.sin((a[i, 1] - b[j, 1]) * half)
            h = north * north + own * cosines[j] * east * east
            out[i, j] = 2 * math.atan2(math.sqrt(h), math.sqrt(float32(1) - h))


def pair_energy(out: Array, p: Array) -> None:
    xs, ys, zs = p[:, 0].copy(), p[:, 1].copy(), p[:, 2].copy()
    for i in prange(len(p)):
        total = float32(0)
        for j in range(len(p)):
            r2 = (xs[i] - xs[j]) ** 2 + (ys[i] - ys[j]) ** 2 + (zs[i] - zs[j]) ** 2 + float32(0.8)
            inverse = float32(1) / (r2 * r2 * r2)
            total += float32(4) * inverse * (inverse - float32(1)) if r2 < float32(6.25) else float32(0)
        out[i] = total


def nearest_centre(out: Array, x: Array, centres: Array) -> None:
    for i in prange(len(x)):
        best = float32(1e30)
        for c in range(len(centres)):
            gap = float32(0)
            for k in range(x.shape[1]):
                gap += (x[i, k] - centres[c, k]) ** 2
            best = min(best, gap)
        out[i] = best


def kernel_density(out: Array, at: Array, x: Array) -> None:
    for i in prange(len(at)):
        total = float32(0)
        for k in range(len(x)):
            total += math.exp(float32(-8) * (at[i] - x[k]) ** 2)
        out[i] = total / len(x)


def lattice_collision(out: Array, f: Array) -> None:
    w = f.shape[2]
    for y in prange(f.shape[1]):
        density, u, v = np.zeros(w, np.float32), np.zeros(w, np.float32), np.zeros(w, np.float32)
        for n in range(9):
            for x in range(w):
                density[x] += f[n, y, x]
                u[x] += f[n, y, x] * _EX[n]
                v[x] += f[n, y, x] * _EY[n]
        for x in range(w):
            u[x] /= density[x]
            v[x] /= density[x]
        for n in range(9):
            for x in range(w):
                along = float32(3) * (_EX[n] * u[x] + _EY[n] * v[x])
                rest = float32(1) - float32(1.5) * (u[x] * u[x] + v[x] * v[x])
                settled = _WEIGHTS[n] * density[x] * (rest + along + along * along * float32(0.5))
                out[n, y, x] = f[n, y, x] + float32(0.6) * (settled - f[n, y, x])


def life(out: Array, cells: Array) -> None:
    h, w = cells.shape
    for y in prange(h):
        above, row, below = cells[(y + h - 1) % h], cells[y], cells[(y + 1) % h]
        columns = np.empty(w + 2, np.uint8)
        for x in range(w):
            columns[x + 1] = above[x] + row[x] + below[x]
        columns[0], columns[w + 1] = columns[w], columns[1]
        for x in range(w):
            around = uint8(columns[x] + columns[x + 1] + columns[x + 2])
            out[y, x] = (around == 3) | ((around == 4) & (row[x] == 1))


def logistic_map(out: Array, r: Array, steps: int) -> None:
    for strip in prange(-(-r.size // _STRIP)):
        x, rate = out[strip * _STRIP : (strip + 1) * _STRIP], r[strip * _STRIP :]
        x.fill(0.5)
        for _ in range(steps):
            for i in range(x.size):
                x[i] = rate[i] * x[i] * (float32(1) - x[i])


def decimate(out: Array, x: Array, weights: Array) -> None:
    for i in prange(out.size):
        part, total = x[4 * i :], float32(0)
        for k in range(weights.size):
            total += part[k] * weights[k]
        out[i] = total


def mel_bands(out: Array, spectrum: Array, bands: Array) -> None:
    for t in prange(len(out)):
        power = np.empty(bands.shape[1], np.float32)
        for f in range(power.size):
            power[f] = spectrum[t, f, 0] ** 2 + spectrum[t, f, 1] ** 2
        for b in range(len(bands)):
            total = float32(1e-6)
            for f in range(power.size):
                total += power[f] * bands[b, f]
            out[t, b] = math.log(total)


def descriptor_gaps(out: Array, a: Array, b: Array) -> None:
    for i in prange(len(a)):
        for j in range(len(b)):
            total = int32(0)
            for k in range(a.shape[1]):
                total = int32(total + abs(int32(int32(a[i, k]) - int32(b[j, k]))))
            out[i, j] = total


def disparity(out: Array, left: Array, right: Array) -> None:
    w = out.shape[1]
    for y in prange(len(out)):
        best, gaps = np.full(w, 9999, np.int16), np.empty(w + 4, np.int16)
        for d in range(16):
            moved = right[y, d:]
            for x in range(w + 4):
                gaps[x] = abs(int16(int16(left[y, x]) - int16(moved[x])))
            for x in range(w):
                cost = int16(gaps[x] + gaps[x + 1] + gaps[x + 2] + gaps[x + 3] + gaps[x + 4])
                out[y, x] = uint8(d) if cost < best[x] else out[y, x]
                best[x] = min(cost, best[x])


def viterbi(out: Array, emitted: Array, moves: Array) -> None:
    before, best = np.zeros(len(moves), np.float32), np.empty(len(moves), np.float32)
    for t in range(len(emitted)):
        best.fill(-1e30)
        for k in range(len(moves)):
            for s in range(len(moves)):
                best[s] = max(best[s], before[k] + moves[k, s])
        for s in range(len(moves)):
            before[s] = out[t, s] = best[s] + emitted[t, s]


def motif_scores(out: Array, bases: Array, scores: Array, width: int) -> None:
    for i in prange(out.size):
        part, total = bases[i:], float32(0)
        for k in range(width):
            total += scores[k, part[k]]
        out[i] = total


def determinants(out: Array, m: Array) -> None:
    for i in prange(len(m)):
        out[i] = (
            m[i, 0, 0] * (m[i, 1, 1] * m[i, 2, 2] - m[i, 1, 2] * m[i, 2, 1])
            + m[i, 0, 1] * (m[i, 1, 2] * m[i, 2, 0] - m[i, 1, 0] * m[i, 2, 2])
            + m[i, 0, 2] * (m[i, 1, 0] * m[i, 2, 1] - m[i, 1, 1] * m[i, 2, 0])
        )


def cross_products(out: Array, a: Array, b: Array) -> None:
    for i in prange(len(a)):
        out[i, 0] = a[i, 1] * b[i, 2] - a[i, 2] * b[i, 1]
        out[i, 1] = a[i, 2] * b[i, 0] - a[i, 0] * b[i, 2]
        out[i, 2] = a[i, 0] * b[i, 1] - a[i, 1] * b[i, 0]


def embedding_bags(out: Array, picks: Array, table: Array) -> None:
    for b in prange(len(picks)):
        total = out[b]
        total.fill(0)
        for pick in picks[b]:
            row = table[pick]
            for j in range(total.size):
                total[j] += row[j]


def back_projection(out: Array, sinogram: Array, theta: Array) -> None:
    n = len(out)
    cosines, sines, middle = np.cos(theta), np.sin(theta), float32(n / 2)
    for y in prange(n):
        out[y].fill(0)
        for a in range(len(theta)):
            row, start = sinogram[a], (float32(y) - middle) * sines[a] + float32(n)
            for x in range(n):
                place = (float32(x) - middle) * cosines[a] + start
                low = uint32(place)
                out[y, x] += row[low] + (row[low + uint32(1)] - row[low]) * (place - float32(low))
