"""Twenty kernels written with no knowledge of the scheduler. Tuning for one would spoil its figure."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorlang as tl
from benchmarks.catalog.case import Case
from benchmarks.definitions import Definition, Size
from benchmarks.references.fresh import CHACHA, DOWN, NEIGHBOURS, QAM, QUARTERS, UP


def flow_directions(h: Size, w: Size) -> Definition:
    """Hydrology: which of its eight neighbours each cell of a terrain drains to."""
    Z, k = tl.Placeholder((h, w), "int16", name="Z"), tl.ReduceAxis(8)
    dy, dx = (tl.Constant(np.int32(each)) for each in NEIGHBOURS)
    distance = tl.Constant(np.hypot(*np.float32(NEIGHBOURS)))

    def element(y: Any, x: Any) -> Any:
        drop = Z[y + 1, x + 1] - Z[y + 1 + dy[k], x + 1 + dx[k]]
        return tl.argmax(drop / distance[k], k).astype("uint8")

    return Definition(tl.Compute((h - 2, w - 2), element), [Z])


def snow_pack(days: Size, h: Size, w: Size) -> Definition:
    """Climate: the degree-day model of snow on the ground."""
    T, P = tl.Placeholder((days, h, w), name="T"), tl.Placeholder((days, h, w), name="P")

    def step(S: Any, t: Any, y: Any, x: Any) -> Any:
        change = tl.where(T[t, y, x] < 0, P[t, y, x], -3 * T[t, y, x])
        return tl.maximum(S[t - 1, y, x] + change, 0)

    return Definition(tl.Recurrence(T.shape, step), [T, P])


def clear_greenness(dates: Size, h: Size, w: Size) -> Definition:
    """Remote sensing: the mean vegetation index over the dates with no cloud."""
    bands = tl.Placeholder((dates, 2, h, w), "uint16", name="bands")
    flags, t = tl.Placeholder((dates, h, w), "uint8", name="flags"), tl.ReduceAxis(dates)

    def element(y: Any, x: Any) -> Any:
        red, infrared = (bands[t, b, y, x].astype("float32") for b in (0, 1))
        clear = (flags[t, y, x] & 8) == 0
        count = tl.sum(clear.astype("float32"), t)
        return tl.sum(tl.where(clear, (infrared - red) / (infrared + red), 0), t) / tl.maximum(count, 1)

    return Definition(tl.Compute((h, w), element), [bands, flags])


def structure_factors(reflections: Size, atoms: Size) -> Definition:
    """Crystallography: the wave that a unit cell scatters into each reflection."""
    H, R = tl.Placeholder((reflections, 3), "int32", name="H"), tl.Placeholder((atoms, 3), name="R")
    F, a, c = tl.Placeholder((atoms,), name="F"), tl.ReduceAxis(atoms), tl.ReduceAxis(3)

    def element(r: Any) -> Any:
        return tl.sum(F[a] * tl.exp(2j * math.pi * tl.sum(H[r, c].astype("float32") * R[a, c], c)), a)

    return Definition(tl.Compute((reflections,), element), [H, R, F])


def tanimoto(queries: Size, molecules: Size, words: int) -> Definition:
    """Drug discovery: the similarity of fingerprints."""
    Q = tl.Placeholder((queries, words), "uint64", name="Q")
    M, k = tl.Placeholder((molecules, words), "uint64", name="M"), tl.ReduceAxis(words)

    def element(q: Any, m: Any) -> Any:
        both, either = tl.sum(tl.popcount(Q[q, k] & M[m, k]), k), tl.sum(tl.popcount(Q[q, k] | M[m, k]), k)
        return both.astype("float32") / either.astype("float32")

    return Definition(tl.Compute((queries, molecules), element), [Q, M])


def soft_bits(n: Size) -> Definition:
    """Radio: the max-log likelihood ratio of each bit of a 16-QAM symbol."""
    Y, points, s = tl.Placeholder((n,), "complex64", name="Y"), tl.Constant(QAM), tl.ReduceAxis(16)

    def element(i: Any, bit: Any) -> Any:
        error = Y[i] - points[s]
        gap = tl.real(error) ** 2 + tl.imag(error) ** 2
        zero, one = (tl.min(tl.where((s >> bit) & 1 == value, gap, np.inf), s) for value in (0, 1))
        return one - zero

    return Definition(tl.Compute((n, 4), element), [Y])


def visibilities(channels: Size, antennas: Size, samples: Size) -> Definition:
    """Radio astronomy: the correlation of each pair of antennas."""
    V, t = tl.Placeholder((channels, antennas, samples), "complex64", name="V"), tl.ReduceAxis(samples)
    out = tl.Compute(
        (channels, antennas, antennas), lambda f, a, b: tl.sum(V[f, a, t] * tl.conj(V[f, b, t]), t)
    )
    return Definition(out, [V])


def resample(n: Size, taps: int) -> Definition:
    """Audio: from 44.1 to 48 kHz with a polyphase filter. The first 147 samples are history."""
    X, bank = tl.Placeholder((n,), name="X"), tl.Placeholder((UP, taps), name="bank")
    k = tl.ReduceAxis(taps)
    out = tl.Compute(
        ((n // DOWN - 1) * UP,), lambda i: tl.sum(bank[i * DOWN % UP, k] * X[DOWN + i * DOWN // UP - k], k)
    )
    return Definition(out, [X, bank])


def envelope(tracks: Size, n: Size) -> Definition:
    """Audio: a compressor's level detector, which rises fast and falls slowly."""
    X = tl.Placeholder((tracks, n), name="X")

    def step(E: Any, c: Any, t: Any) -> Any:
        gap = tl.abs(X[c, t]) - E[c, t - 1]
        return E[c, t - 1] + tl.where(gap > 0, 0.1 * gap, 0.002 * gap)

    return Definition(tl.Recurrence(X.shape, step), [X])


def particle_scores(particles: Size, beams: Size, side: Size) -> Definition:
    """Robotics: how well a laser scan fits a map of likelihoods, from each pose (x, y, heading)."""
    poses, scan = tl.Placeholder((particles, 3), name="poses"), tl.Placeholder((beams, 2), name="scan")
    field, b = tl.Placeholder((side, side), name="field"), tl.ReduceAxis(beams)

    def element(p: Any) -> Any:
        cos, sin = tl.cos(poses[p, 2]), tl.sin(poses[p, 2])
        x = poses[p, 0] + cos * scan[b, 0] - sin * scan[b, 1]
        y = poses[p, 1] + sin * scan[b, 0] + cos * scan[b, 1]
        row, column = (tl.clip((20 * each).astype("int32"), 0, side - 1) for each in (y, x))
        return tl.sum(field[row, column], b)

    return Definition(tl.Compute((particles,), element), [poses, scan, field])


def kalman_predict(tracks: Size) -> Definition:
    """Tracking: F P Fᵀ + Q, for each target's own Jacobian and covariance."""
    F, P = (tl.Placeholder((tracks, 6, 6), "float64", name=name) for name in "FP")
    Q, k = tl.Placeholder((6, 6), "float64", name="Q"), tl.ReduceAxis(6)
    FP = tl.Compute(P.shape, lambda n, i, j: tl.sum(F[n, i, k] * P[n, k, j], k))
    return Definition(
        tl.Compute(P.shape, lambda n, i, j: tl.sum(FP[n, i, k] * F[n, j, k], k) + Q[i, j]), [F, P, Q]
    )


def volume_rendering(depth: Size, h: Size, w: Size) -> Definition:
    """Medical imaging: a scan composited front to back, through a table of brightness and opacity."""
    V, table = tl.Placeholder((depth, h, w), "uint8", name="V"), tl.Placeholder((256, 2), name="table")
    z = tl.ReduceAxis(depth)

    def over(ray: Any, voxel: Any) -> Any:
        (light, through), (brightness, opacity) = ray, voxel
        return light + through * opacity * brightness, through * (1 - opacity)

    def element(y: Any, x: Any) -> Any:
        voxel = table[V[z, y, x], 0], table[V[z, y, x], 1]
        return tl.reduce(over, voxel, z, (np.float32(0), np.float32(1)))[0]

    return Definition(tl.Compute((h, w), element), [V, table])


def joint_histogram(depth: Size, h: Size, w: Size) -> Definition:
    """Medical imaging: of two 12-bit scans, for their mutual information."""
    A, B = (tl.Placeholder((depth, h, w), "uint16", name=name) for name in "AB")
    z, y, x = map(tl.ReduceAxis, A.shape)
    out = tl.Scatter((64, 64), (A[z, y, x] >> 6, B[z, y, x] >> 6), 1, axis=[z, y, x], dtype="int32")
    return Definition(out, [A, B])


def bootstrap_slopes(draws: Size, n: Size) -> Definition:
    """Statistics: the slope of a least-squares line through each resampling of the data."""
    picks, k = tl.Placeholder((draws, n), "int64", name="picks"), tl.ReduceAxis(n)
    X, Y = (tl.Placeholder((n,), "float64", name=name) for name in "XY")

    def element(d: Any) -> Any:
        x, y = X[picks[d, k]], Y[picks[d, k]]
        sx, sy = tl.sum(x, k), tl.sum(y, k)
        return (n * tl.sum(x * y, k) - sx * sy) / (n * tl.sum(x * x, k) - sx * sx)

    return Definition(tl.Compute((draws,), element), [picks, X, Y])


def skinning(vertices: Size, bones: Size) -> Definition:
    """Animation: each vertex follows a blend of four bones."""
    P, M = tl.Placeholder((vertices, 3), name="P"), tl.Placeholder((bones, 3, 4), name="M")
    joints, W = tl.Placeholder((vertices, 4), "uint8", name="joints"), tl.Placeholder((vertices, 4), name="W")
    j, k = tl.ReduceAxis(4), tl.ReduceAxis(3)

    def element(v: Any, c: Any) -> Any:
        bone = joints[v, j]
        return tl.sum(W[v, j] * (tl.sum(M[bone, c, k] * P[v, k], k) + M[bone, c, 3]), j)

    return Definition(tl.Compute(P.shape, element), [P, M, joints, W])


def chacha20(blocks: Size) -> Definition:
    """Cryptography: a message plus the key stream. The block's number counts from 0."""
    message = tl.Placeholder((blocks, 16), "uint32", name="message")
    key, nonce = tl.Placeholder((8,), "uint32", name="key"), tl.Placeholder((3,), "uint32", name="nonce")

    def double_round(state: Any, _: Any) -> Any:
        x = list(state)
        for a, b, c, d in QUARTERS:
            for p, q, r, turn in (a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7):
                x[p] = x[p] + x[q]
                mixed = x[r] ^ x[p]
                x[r] = (mixed << turn) | (mixed >> (32 - turn))
        return tuple(x)

    def block(n: Any) -> Any:
        start = (*CHACHA, *(key[i] for i in range(8)), n.astype("uint32"), *(nonce[i] for i in range(3)))
        end = tl.reduce(double_round, key[0], tl.ReduceAxis(10), start)
        return tuple(a + b for a, b in zip(end, start, strict=True))

    stream = tl.Compute((blocks,), block)
    out = tl.Compute(message.shape, lambda n, i: message[n, i] ^ tl.choose(i, [word[n] for word in stream]))
    return Definition(out, [message, key, nonce])


def grouped_revenue(rows: Size) -> Definition:
    """Databases: a filtered sum, grouped by two columns, as in the first query of TPC-H."""
    flag, status = (tl.Placeholder((rows,), "int8", name=name) for name in ("flag", "status"))
    shipped, r = tl.Placeholder((rows,), "int32", name="shipped"), tl.ReduceAxis(rows)
    price, discount = (tl.Placeholder((rows,), "float64", name=name) for name in ("price", "discount"))
    out = tl.Scatter(
        (3, 2), (flag[r], status[r]), price[r] * (1 - discount[r]), axis=r, where=shipped[r] <= 2400
    )
    return Definition(out, [flag, status, shipped, price, discount])


def range_join(n: Size, ranges: Size) -> Definition:
    """Databases: how many of the sorted offsets are at or below each key, by bisection."""
    keys, offsets = (
        tl.Placeholder((n,), "int64", name="keys"),
        tl.Placeholder((ranges,), "int64", name="offsets"),
    )

    def element(i: Any) -> Any:
        def halve(state: Any) -> Any:
            low, high = state
            middle = (low + high) // 2
            is_above = offsets[middle] <= keys[i]
            return tl.where(is_above, middle + 1, low), tl.where(is_above, high, middle)

        return tl.while_loop(lambda state: state[0] < state[1], halve, (0, ranges))[0]

    return Definition(tl.Compute((n,), element), [keys, offsets])


def kepler(orbits: Size, times: Size) -> Definition:
    """Astronomy: the eccentric anomaly, by five of Newton's steps."""
    e, rate = (tl.Placeholder((orbits,), "float64", name=name) for name in ("e", "rate"))
    T = tl.Placeholder((times,), "float64", name="T")

    def element(n: Any, t: Any) -> Any:
        anomaly = mean = rate[n] * T[t]
        for _ in range(5):
            anomaly = anomaly - (anomaly - e[n] * tl.sin(anomaly) - mean) / (1 - e[n] * tl.cos(anomaly))
        return anomaly

    return Definition(tl.Compute((orbits, times), element), [e, rate, T])


def two_opt(cities: Size) -> Definition:
    """Routing: the most that a tour gains by swapping each edge with a later one."""
    D, tour = (
        tl.Placeholder((cities, cities), "int32", name="D"),
        tl.Placeholder((cities,), "int32", name="tour"),
    )

    def element(i: Any) -> Any:
        later = tl.ReduceAxis(cities - i - 2)
        j = i + 2 + later
        a, b, c, d = tour[i], tour[i + 1], tour[j], tour[(j + 1) % cities]
        return tl.max(D[a, b] + D[c, d] - D[a, c] - D[b, d], later)

    return Definition(tl.Compute((cities - 2,), element), [D, tour])


def _case(define: Callable[..., Definition], sizes: dict[str, int], **rest: Any) -> tuple[str, Case]:
    return define.__name__, Case(define, sizes, f"benchmarks.references.fresh:{define.__name__}", **rest)


CASES = dict(
    [
        _case(flow_directions, {"h": 1201, "w": 1201}, spans={"Z": (0, 1000)}, tolerance=0),
        _case(snow_pack, {"days": 365, "h": 60, "w": 90}, spans={"T": (-12, 4), "P": (0, 10)}),
        _case(clear_greenness, {"dates": 12, "h": 512, "w": 512}, spans={"bands": (1, 10_000)}),
        _case(
            structure_factors,
            {"reflections": 1500, "atoms": 300},
            spans={"H": (-12, 13), "R": (0, 1), "F": (1, 16)},
            tolerance=1e-4,
        ),
        _case(tanimoto, {"queries": 10, "molecules": 20_000}, options={"words": 32}),
        _case(soft_bits, {"n": 200_000}),
        _case(visibilities, {"channels": 64, "antennas": 27, "samples": 256}),
        _case(resample, {"n": 220_500}, options={"taps": 32}, small={"n": 600}),
        _case(envelope, {"tracks": 24, "n": 48_000}),
        _case(
            particle_scores,
            {"particles": 5000, "beams": 360, "side": 600},
            spans={"poses": (0, 30), "scan": (-5, 5), "field": (0, 1)},
            tolerance=1e-2,  # rounding may move the end of a beam into the next cell
        ),
        _case(kalman_predict, {"tracks": 10_000}, tolerance=1e-12),
        _case(volume_rendering, {"depth": 64, "h": 256, "w": 256}, spans={"table": (0, 0.1)}),
        _case(
            joint_histogram,
            {"depth": 40, "h": 192, "w": 192},
            spans={"A": (0, 4096), "B": (0, 4096)},
            tolerance=0,
        ),
        _case(bootstrap_slopes, {"draws": 2000, "n": 750}, spans={"picks": (0, "n")}, tolerance=1e-10),
        _case(skinning, {"vertices": 150_000, "bones": 60}, spans={"joints": (0, "bones"), "W": (0, 0.5)}),
        _case(chacha20, {"blocks": 32_768}, tolerance=0),
        _case(
            grouped_revenue,
            {"rows": 1_000_000},
            spans={
                "flag": (0, 3),
                "status": (0, 2),
                "shipped": (0, 2500),
                "price": (900, 100_000),
                "discount": (0, 0.1),
            },
            tolerance=1e-10,
        ),
        _case(
            range_join,
            {"n": 100_000, "ranges": 5000},
            spans={"keys": (0, 10**9), "offsets": (0, 10**9)},
            tolerance=0,
        ),
        _case(
            kepler,
            {"orbits": 100, "times": 400},
            spans={"e": (0, 0.6), "rate": (0.01, 0.5), "T": (0, 365)},
            tolerance=1e-12,
        ),
        _case(two_opt, {"cities": 1200}, spans={"D": (1, 10_000), "tour": (0, "cities")}, tolerance=0),
    ]
)
