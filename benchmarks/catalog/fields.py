"""Twenty kernels from other fields, which the scheduler has since been developed on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorlang as tl
from benchmarks.catalog.case import Case
from benchmarks.definitions import Definition, Size
from benchmarks.formulas import total
from benchmarks.references.fields import LATTICE


def price_paths(steps: Size, paths: Size) -> Definition:
    Z = tl.Placeholder((steps, paths), name="Z")
    S = tl.Recurrence(Z.shape, lambda S, t, p: S[t - 1, p] * tl.exp(0.0002 + 0.01 * Z[t, p]), initial=100.0)
    return Definition(S, [Z])


def rolling_deviation(assets: Size, days: Size, window: int) -> Definition:
    R, k = tl.Placeholder((assets, days), name="R"), tl.ReduceAxis(window)

    def element(a: Any, t: Any) -> Any:
        mean = tl.sum(R[a, t + k], k) / window
        return tl.sqrt(tl.sum((R[a, t + k] - mean) ** 2, k) / window)

    return Definition(tl.Compute((assets, days - window + 1), element), [R])


def covariance(n: Size, d: Size) -> Definition:
    X, k = tl.Placeholder((n, d), name="X"), tl.ReduceAxis(n)
    mean = tl.Compute((d,), lambda j: tl.sum(X[k, j], k) / n)
    centred = tl.Compute((n, d), lambda i, j: X[i, j] - mean[j])
    return Definition(tl.Compute((d, d), lambda i, j: tl.sum(centred[k, i] * centred[k, j], k) / n), [X])


def haversine(m: Size, n: Size) -> Definition:
    A, B = tl.Placeholder((m, 2), name="A"), tl.Placeholder((n, 2), name="B")

    def element(i: Any, j: Any) -> Any:
        north, east = (tl.sin((A[i, c] - B[j, c]) / 2) ** 2 for c in (0, 1))
        h = north + tl.cos(A[i, 0]) * tl.cos(B[j, 0]) * east
        return 2 * tl.atan2(tl.sqrt(h), tl.sqrt(1 - h))

    return Definition(tl.Compute((m, n), element), [A, B])


def pair_energy(n: Size) -> Definition:
    """Softened Lennard-Jones, with a cutoff."""
    P, j = tl.Placeholder((n, 3), name="P"), tl.ReduceAxis(n)

    def element(i: Any) -> Any:
        r2 = total((P[i, c] - P[j, c]) ** 2 for c in range(3)) + 0.8
        inverse = 1 / (r2 * r2 * r2)
        return tl.sum(tl.where(r2 < 6.25, 4 * inverse * (inverse - 1), 0), j)

    return Definition(tl.Compute((n,), element), [P])


def nearest_centre(n: Size, centres: Size, d: Size) -> Definition:
    """The squared distance to it."""
    X, C = tl.Placeholder((n, d), name="X"), tl.Placeholder((centres, d), name="C")
    c, k = tl.ReduceAxis(centres), tl.ReduceAxis(d)
    return Definition(tl.Compute((n,), lambda i: tl.min(tl.sum((X[i, k] - C[c, k]) ** 2, k), c)), [X, C])


def kernel_density(m: Size, n: Size) -> Definition:
    at, X, k = tl.Placeholder((m,), name="at"), tl.Placeholder((n,), name="X"), tl.ReduceAxis(n)
    return Definition(tl.Compute((m,), lambda i: tl.sum(tl.exp(-8 * (at[i] - X[k]) ** 2), k) / n), [at, X])


def lattice_collision(h: Size, w: Size) -> Definition:
    F, q = tl.Placeholder((9, h, w), name="F"), tl.ReduceAxis(9)
    ex, ey, weight = (tl.Constant(np.float32(each)) for each in LATTICE)

    def element(n: Any, y: Any, x: Any) -> Any:
        density = tl.sum(F[q, y, x], q)
        u, v = (tl.sum(F[q, y, x] * e[q], q) / density for e in (ex, ey))
        along = 3 * (ex[n] * u + ey[n] * v)
        settled = weight[n] * density * (1 + along + along * along / 2 - 1.5 * (u * u + v * v))
        return F[n, y, x] + 0.6 * (settled - F[n, y, x])

    return Definition(tl.Compute(F.shape, element), [F])


def life(h: Size, w: Size) -> Definition:
    cells = tl.Placeholder((h, w), "uint8", name="cells")
    P, dy, dx = tl.pad(cells, 1, mode="wrap"), tl.ReduceAxis(3), tl.ReduceAxis(3)

    def element(y: Any, x: Any) -> Any:
        around = tl.sum(P[y + dy, x + dx], [dy, dx])
        return ((around == 3) | ((around == 4) & (cells[y, x] == 1))).astype("uint8")

    return Definition(tl.Compute((h, w), element), [cells])


def logistic_map(n: Size, steps: int) -> Definition:
    R, k = tl.Placeholder((n,), name="R"), tl.ReduceAxis(steps)
    out = tl.Compute((n,), lambda i: tl.reduce(lambda x, r: r * x * (1 - x), R[i], k, np.float32(0.5)))
    return Definition(out, [R])


def decimate(n: Size, taps: Size) -> Definition:
    X, W, k = tl.Placeholder((n,), name="X"), tl.Placeholder((taps,), name="W"), tl.ReduceAxis(taps)
    return Definition(tl.Compute(((n - taps) // 4,), lambda i: tl.sum(X[4 * i + k] * W[k], k)), [X, W])


def mel_bands(frames: Size, bins: Size, bands: Size) -> Definition:
    S, M = tl.Placeholder((frames, bins, 2), name="S"), tl.Placeholder((bands, bins), name="M")
    k = tl.ReduceAxis(bins)
    power = tl.Compute((frames, bins), lambda t, f: S[t, f, 0] ** 2 + S[t, f, 1] ** 2)
    out = tl.Compute((frames, bands), lambda t, b: tl.log(tl.sum(power[t, k] * M[b, k], k) + 1e-6))
    return Definition(out, [S, M])


def descriptor_gaps(m: Size, n: Size, d: Size) -> Definition:
    A, B = tl.Placeholder((m, d), "uint8", name="A"), tl.Placeholder((n, d), "uint8", name="B")
    k = tl.ReduceAxis(d)
    out = tl.Compute((m, n), lambda i, j: tl.sum(tl.abs(A[i, k].astype("int32") - B[j, k]), k, dtype="int32"))
    return Definition(out, [A, B])


def disparity(h: Size, w: Size) -> Definition:
    L, R = tl.Placeholder((h, w), "uint8", name="L"), tl.Placeholder((h, w), "uint8", name="R")
    d, k = tl.ReduceAxis(16), tl.ReduceAxis(5)

    def element(y: Any, x: Any) -> Any:
        return tl.argmin(tl.sum(tl.abs(L[y, x + k].astype("int32") - R[y, x + k + d]), k), d).astype("uint8")

    return Definition(tl.Compute((h, w - 19), element), [L, R])


def viterbi(steps: Size, states: Size) -> Definition:
    E, T = tl.Placeholder((steps, states), name="E"), tl.Placeholder((states, states), name="T")
    k = tl.ReduceAxis(states)
    return Definition(
        tl.Recurrence(E.shape, lambda V, t, s: tl.max(V[t - 1, k] + T[k, s], k) + E[t, s]), [E, T]
    )


def motif_scores(n: Size, width: int) -> Definition:
    bases, M = tl.Placeholder((n,), "uint8", name="bases"), tl.Placeholder((width, 4), name="M")
    k = tl.ReduceAxis(width)
    return Definition(tl.Compute((n - width + 1,), lambda i: tl.sum(M[k, bases[i + k]], k)), [bases, M])


def determinants(n: Size) -> Definition:
    M = tl.Placeholder((n, 3, 3), name="M")

    def element(i: Any) -> Any:
        orders = (0, 1, 2), (1, 2, 0), (2, 0, 1)
        return total(M[i, 0, a] * (M[i, 1, b] * M[i, 2, c] - M[i, 1, c] * M[i, 2, b]) for a, b, c in orders)

    return Definition(tl.Compute((n,), element), [M])


def cross_products(n: Size) -> Definition:
    A, B = tl.Placeholder((n, 3), name="A"), tl.Placeholder((n, 3), name="B")

    def element(i: Any, c: Any) -> Any:
        return A[i, (c + 1) % 3] * B[i, (c + 2) % 3] - A[i, (c + 2) % 3] * B[i, (c + 1) % 3]

    return Definition(tl.Compute((n, 3), element), [A, B])


def embedding_bags(bags: Size, size: Size, words: Size, d: Size) -> Definition:
    picks, table = (
        tl.Placeholder((bags, size), "int32", name="picks"),
        tl.Placeholder((words, d), name="table"),
    )
    k = tl.ReduceAxis(size)
    return Definition(tl.Compute((bags, d), lambda b, j: tl.sum(table[picks[b, k], j], k)), [picks, table])


def back_projection(angles: Size, n: Size) -> Definition:
    """With linear interpolation, onto a square that every projection covers."""
    S, theta = tl.Placeholder((angles, 2 * n), name="S"), tl.Placeholder((angles,), name="theta")
    a = tl.ReduceAxis(angles)

    def element(y: Any, x: Any) -> Any:
        u, v = (each.astype("float32") - n / 2 for each in (x, y))
        place = u * tl.cos(theta[a]) + v * tl.sin(theta[a]) + n
        low = place.astype("int32")
        return tl.sum(S[a, low] + (S[a, low + 1] - S[a, low]) * (place - tl.floor(place)), a)

    return Definition(tl.Compute((n, n), element), [S, theta])


def _case(define: Callable[..., Definition], sizes: dict[str, int], **rest: Any) -> tuple[str, Case]:
    return define.__name__, Case(define, sizes, f"benchmarks.references.fields:{define.__name__}", **rest)


CASES = dict(
    [
        _case(price_paths, {"steps": 250, "paths": 10_000}),
        _case(rolling_deviation, {"assets": 500, "days": 2500}, options={"window": 20}),
        _case(covariance, {"n": 5000, "d": 200}),
        _case(haversine, {"m": 1000, "n": 1000}, spans={"A": (-1, 1), "B": (-1, 1)}),
        _case(pair_energy, {"n": 2000}, spans={"P": (0, 12)}),
        _case(nearest_centre, {"n": 50_000, "centres": 20, "d": 16}),
        _case(kernel_density, {"m": 500, "n": 10_000}),
        _case(lattice_collision, {"h": 400, "w": 600}, spans={"F": (0.05, 0.2)}),
        _case(life, {"h": 2000, "w": 2000}, spans={"cells": (0, 2)}, tolerance=0),
        _case(logistic_map, {"n": 50_000}, options={"steps": 200}, spans={"R": (1.5, 2.8)}),
        _case(decimate, {"n": 1_000_000, "taps": 63}, small={"n": 100}),
        _case(mel_bands, {"frames": 3000, "bins": 257, "bands": 40}, spans={"M": (0, 1)}),
        _case(descriptor_gaps, {"m": 500, "n": 500, "d": 128}, tolerance=0),
        _case(disparity, {"h": 480, "w": 640}, tolerance=0),
        _case(viterbi, {"steps": 2000, "states": 50}, tolerance=1e-4),
        _case(motif_scores, {"n": 1_000_000}, options={"width": 12}, spans={"bases": (0, 4)}),
        _case(determinants, {"n": 300_000}),
        _case(cross_products, {"n": 500_000}),
        _case(
            embedding_bags,
            {"bags": 4000, "size": 30, "words": 50_000, "d": 64},
            spans={"picks": (0, "words")},
        ),
        _case(back_projection, {"angles": 90, "n": 256}, spans={"theta": (0, 3.14)}, tolerance=1e-4),
    ]
)
