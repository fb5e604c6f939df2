"""Numba's loops for the fresh kernels, in the form of `numba_loops`, in the best order that we know."""

from __future__ import annotations

import math
from typing import Any

import numba
import numpy as np
from numba import float32, int32, prange, uint8, uint32, uint64
from numba.extending import intrinsic

from benchmarks.harness.job import Array
from benchmarks.references.fresh import CHACHA, DOWN, QAM, QUARTERS, UP

_STRIP = 512  # elements of a long row for one task
_PARTS = 8  # private copies of a histogram
_QAM_X, _QAM_Y, _QUARTERS = QAM.real.copy(), QAM.imag.copy(), np.array(QUARTERS)

_inlined = numba.njit(fastmath=True, error_model="numpy", inline="always")


@intrinsic
def _popcount(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


def flow_directions(out: Array, z: Array) -> None:
    for y in prange(len(out)):
        up, row, down, result = z[y], z[y + 1], z[y + 2], out[y]
        for x in range(result.size):
            here, slant = float32(row[x + 1]), float32(0.5**0.5)
            slopes = (
                here - float32(row[x + 2]),
                (here - float32(down[x + 2])) * slant,
                here - float32(down[x + 1]),
                (here - float32(down[x])) * slant,
                here - float32(row[x]),
                (here - float32(up[x])) * slant,
                here - float32(up[x + 1]),
                (here - float32(up[x + 2])) * slant,
            )
            best, steepest = uint8(0), slopes[0]
            for k in range(1, 8):
                if slopes[k] > steepest:
                    best, steepest = uint8(k), slopes[k]
            result[x] = best


def snow_pack(out: Array, temperature: Array, fall: Array) -> None:
    days, cells = len(out), out[0].size
    results, ts, ps = out.reshape(days, cells), temperature.reshape(days, cells), fall.reshape(days, cells)
    for half in prange(2):
        first = half * cells // 2
        snow = np.zeros((half + 1) * cells // 2 - first, np.float32)
        for day in range(days):
            t, p, result = ts[day, first:], ps[day, first:], results[day, first:]
            for x in range(snow.size):
                gain, loss = p[x], float32(-3) * t[x]
                result[x] = snow[x] = max(snow[x] + (gain if t[x] < 0 else loss), float32(0))


def clear_greenness(out: Array, bands: Array, flags: Array) -> None:
    for y in prange(len(out)):
        total, count = np.zeros(out.shape[1], np.float32), np.zeros(out.shape[1], np.float32)
        for t in range(len(bands)):
            reds, infrareds, marks = bands[t, 0, y], bands[t, 1, y], flags[t, y]
            for x in range(total.size):
                red, infrared = float32(reds[x]), float32(infrareds[x])
                clear = float32(0) if marks[x] & 8 else float32(1)
                total[x] += clear * (infrared - red) / (infrared + red)
                count[x] += clear
        for x in range(total.size):
            out[y, x] = total[x] / max(count[x], float32(1))


def structure_factors(out: Array, indices: Array, places: Array, strengths: Array) -> None:
    xs, ys, zs = places[:, 0].copy(), places[:, 1].copy(), places[:, 2].copy()
    for r in prange(len(out)):
        u, v, w = float32(indices[r, 0]), float32(indices[r, 1]), float32(indices[r, 2])
        real = imag = float32(0)
        for a in range(strengths.size):
            phase = float32(2 * math.pi) * (u * xs[a] + v * ys[a] + w * zs[a])
            real += strengths[a] * math.cos(phase)
            imag += strengths[a] * math.sin(phase)
        out[r] = complex(real, imag)


def tanimoto(out: Array, queries: Array, molecules: Array, words: int) -> None:
    own = np.zeros(len(queries), np.uint64)
    for q in range(len(queries)):
        for k in range(words):
            own[q] += _popcount(queries[q, k])
    for m in prange(len(molecules)):
        other = uint64(0)
        for k in range(words):
            other += _popcount(molecules[m, k])
        for q in range(len(queries)):
            both = uint64(0)
            for k in range(words):
                both += _popcount(queries[q, k] & molecules[m, k])
            out[q, m] = float32(both) / float32(own[q] + other - both)


def soft_bits(out: Array, y: Array) -> None:
    for strip in prange(-(-y.size // _STRIP)):
        symbols, result = y[strip * _STRIP : (strip + 1) * _STRIP], out[strip * _STRIP :].reshape(-1)
        xs, ys = symbols.real.copy(), symbols.imag.copy()
        least, gaps = np.full((8, xs.size), 1e30, np.float32), np.empty(xs.size, np.float32)
        for s in range(16):
            for i in range(xs.size):
                dx, dy = xs[i] - _QAM_X[s], ys[i] - _QAM_Y[s]
                gaps[i] = dx * dx + dy * dy
            for bit in range(4):
                row = least[2 * bit + (s >> bit & 1)]
                for i in range(xs.size):
                    row[i] = min(row[i], gaps[i])
        for i in range(xs.size):
            for bit in range(4):
                result[4 * i + bit] = least[2 * bit + 1, i] - least[2 * bit, i]


def visibilities(out: Array, v: Array) -> None:
    """Half of the pairs are the conjugates of the others."""
    for f in prange(len(v)):
        xs, ys = v[f].real.copy(), v[f].imag.copy()
        for a in range(len(xs)):
            for b in range(a + 1):
                real = imag = float32(0)
                for t in range(xs.shape[1]):
                    real += xs[a, t] * xs[b, t] + ys[a, t] * ys[b, t]
                    imag += ys[a, t] * xs[b, t] - xs[a, t] * ys[b, t]
                out[f, a, b], out[f, b, a] = complex(real, imag), complex(real, -imag)


def resample(out: Array, x: Array, bank: Array, taps: int) -> None:
    backwards = bank[:, ::-1].copy()
    for i in prange(out.size):
        place = uint64(i) * uint64(DOWN)
        phase, first, total = place % uint64(UP), place // uint64(UP) + uint64(DOWN + 1 - taps), float32(0)
        for k in range(taps):
            total += backwards[phase, k] * x[first + uint64(k)]
        out[i] = total


@_inlined
def _follow(level: Any, sample: Any) -> Any:
    gap = abs(sample) - level
    return level + max(float32(0.1) * gap, float32(0.002) * gap)


def envelope(out: Array, x: Array) -> None:
    """Four tracks at a time, so that their chains overlap."""
    for group in prange(-(-len(x) // 4)):
        a, last = 4 * group, len(x) - 1
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        p = q = r = s = float32(0)
        for t in range(x.shape[1]):
            p, q, r, s = _follow(p, x[a, t]), _follow(q, x[b, t]), _follow(r, x[c, t]), _follow(s, x[d, t])
            out[a, t], out[b, t], out[c, t], out[d, t] = p, q, r, s


def particle_scores(out: Array, poses: Array, scan: Array, field: Array) -> None:
    us, vs, cells, side = scan[:, 0].copy(), scan[:, 1].copy(), field.reshape(-1), len(field)
    for p in prange(len(poses)):
        cos, sin, last, total = math.cos(poses[p, 2]), math.sin(poses[p, 2]), float32(side - 1), float32(0)
        for b in range(us.size):
            x = float32(20) * (poses[p, 0] + cos * us[b] - sin * vs[b])
            y = float32(20) * (poses[p, 1] + sin * us[b] + cos * vs[b])
            row, column = int32(min(max(y, float32(0)), last)), int32(min(max(x, float32(0)), last))
            total += cells[uint32(row * side + column)]
        out[p] = total


def kalman_predict(out: Array, f: Array, p: Array, q: Array) -> None:
    fs, ps, results = f.reshape(-1), p.reshape(-1), out.reshape(-1)
    for n in prange(len(f)):
        at = 36 * uint32(n)
        for i in range(6):
            a = b = c = d = e = g = 0.0
            for k in range(6):
                factor, row = fs[at + 6 * i + k], at + 6 * k
                a, b, c = a + factor * ps[row], b + factor * ps[row + 1], c + factor * ps[row + 2]
                d, e, g = d + factor * ps[row + 3], e + factor * ps[row + 4], g + factor * ps[row + 5]
            for j in range(6):
                row = at + 6 * j
                total = q[i, j] + a * fs[row] + b * fs[row + 1] + c * fs[row + 2]
                results[at + 6 * i + j] = total + d * fs[row + 3] + e * fs[row + 4] + g * fs[row + 5]


def volume_rendering(out: Array, volume: Array, table: Array) -> None:
    glow, clearness = np.empty(256, np.float32), np.empty(256, np.float32)
    for level in range(256):
        glow[level], clearness[level] = table[level, 0] * table[level, 1], 1 - table[level, 1]
    for y in prange(len(out)):
        light, through = np.zeros(out.shape[1], np.float32), np.ones(out.shape[1], np.float32)
        for z in range(len(volume)):
            row = volume[z, y]
            for x in range(row.size):
                voxel, left = row[x], through[x]
                light[x] += left * glow[voxel]
                through[x] = left * clearness[voxel]
        for x in range(light.size):
            out[y, x] = light[x]


def joint_histogram(out: Array, a: Array, b: Array) -> None:
    counts = np.zeros((_PARTS, 4096), np.int32)
    for part in prange(_PARTS):
        first, end, own = part * a.size // _PARTS, (part + 1) * a.size // _PARTS, counts[part]
        xs, ys = a.reshape(-1)[first:end], b.reshape(-1)[first:end]
        for i in range(xs.size):
            own[uint32((xs[i] >> 6) * 64 + (ys[i] >> 6))] += 1
    totals = out.reshape(-1)
    totals[:] = 0
    for part in range(_PARTS):
        for i in range(4096):
            totals[i] += counts[part, i]


def bootstrap_slopes(out: Array, picks: Array, xs: Array, ys: Array) -> None:
    for d in prange(len(picks)):
        sx = sy = sxx = sxy = 0.0
        for k in range(xs.size):
            x, y = xs[uint64(picks[d, k])], ys[uint64(picks[d, k])]
            sx, sy, sxx, sxy = sx + x, sy + y, sxx + x * x, sxy + x * y
        out[d] = (xs.size * sxy - sx * sy) / (xs.size * sxx - sx * sx)


def skinning(out: Array, points: Array, bones: Array, joints: Array, weights: Array) -> None:
    m = bones.reshape(-1)
    for v in prange(len(points)):
        x, y, z = points[v, 0], points[v, 1], points[v, 2]
        a = b = c = float32(0)
        for j in range(4):
            at, weight = 12 * joints[v, j], weights[v, j]
            a += weight * (m[at] * x + m[at + 1] * y + m[at + 2] * z + m[at + 3])
            b += weight * (m[at + 4] * x + m[at + 5] * y + m[at + 6] * z + m[at + 7])
            c += weight * (m[at + 8] * x + m[at + 9] * y + m[at + 10] * z + m[at + 11])
        out[v, 0], out[v, 1], out[v, 2] = a, b, c


@_inlined
def _mix(p: Any, q: Any, r: Any, turn: int) -> Any:
    total = uint32(p + q)
    mixed = uint32(r ^ total)
    return total, uint32((mixed << uint32(turn)) | (mixed >> uint32(32 - turn)))


def chacha20(out: Array, message: Array, key: Array, nonce: Array) -> None:
    """A strip of blocks goes through each quarter round together, so that the rounds are vector code."""
    start, width = np.concatenate((CHACHA, key, np.zeros(1, np.uint32), nonce)), 256
    for strip in prange(-(-len(out) // width)):
        first, x = strip * width, np.empty((16, width), np.uint32)
        for word in range(16):
            for n in range(width):
                x[word, n] = first + n if word == 12 else start[word]
        for step in range(80):
            rows = _QUARTERS[step % 8]
            xa, xb, xc, xd = x[rows[0]], x[rows[1]], x[rows[2]], x[rows[3]]
            for n in range(width):
                a, d = _mix(xa[n], xb[n], xd[n], 16)
                c, b = _mix(xc[n], d, xb[n], 12)
                a, d = _mix(a, b, d, 8)
                c, b = _mix(c, d, b, 7)
                xa[n], xb[n], xc[n], xd[n] = a, b, c, d
        for n in range(width):
            x[12, n] += first + n
        plain, result = message[first : first + width], out[first : first + width]
        for n in range(len(plain)):
            for word in range(16):
                result[n, word] = plain[n, word] ^ (x[word, n] + start[word])


def grouped_revenue(
    out: Array, flag: Array, status: Array, shipped: Array, price: Array, discount: Array
) -> None:
    sums = np.zeros((_PARTS, 32))  # each on cache lines of its own
    for part in prange(_PARTS):
        own = sums[part]
        for r in range(uint64(part * flag.size // _PARTS), uint64((part + 1) * flag.size // _PARTS)):
            revenue = price[r] * (1 - discount[r])
            own[uint8(2 * flag[r] + status[r])] += revenue if shipped[r] <= 2400 else 0.0
    for group in range(6):
        out[group // 2, group % 2] = sums[:, group].sum()


def range_join(out: Array, keys: Array, offsets: Array) -> None:
    """A strip of keys takes each step together and with no branch, so that their loads overlap."""
    for strip in prange(-(-keys.size // _STRIP)):
        own = keys[strip * _STRIP : (strip + 1) * _STRIP]
        low, length = np.zeros(own.size, np.uint64), offsets.size
        while length > 1:
            half = uint64(length // 2)
            for i in range(own.size):
                low[i] += half * uint64(offsets[low[i] + half] <= own[i])
            length -= length // 2
        for i in range(own.size):
            out[strip * _STRIP + i] = low[i] + uint64(offsets[low[i]] <= own[i])


def kepler(out: Array, eccentricity: Array, rate: Array, times: Array) -> None:
    for n in prange(len(out)):
        e, speed, row = eccentricity[n], rate[n], out[n]
        for t in range(times.size):
            row[t] = speed * times[t]
        for _ in range(5):
            for t in range(times.size):
                row[t] -= (row[t] - e * math.sin(row[t]) - speed * times[t]) / (1 - e * math.cos(row[t]))


def two_opt(out: Array, distances: Array, tour: Array) -> None:
    n = tour.size
    closed, edges = np.concatenate((tour, tour[:1])).astype(np.uint32), np.empty(n, np.int32)
    for j in range(n):
        edges[j] = distances[closed[j], closed[j + 1]]
    for task in prange(n - 2):
        turn = np.int64(task)
        i = n - 3 - turn // 2 if turn % 2 else turn // 2  # long and short rows by turns, to share the work
        from_a, from_b, best = distances[closed[i]], distances[closed[i + 1]], int32(-(2**31))
        later, stops = edges[i + 2 :], closed[i + 2 :]
        for j in range(later.size):
            best = max(best, int32(later[j] - from_a[stops[j]] - from_b[stops[j + 1]]))
        out[i] = best + edges[i]
