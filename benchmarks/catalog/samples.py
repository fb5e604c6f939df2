"""Small programs of kinds that are easy to compile badly."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorlang as tl
from benchmarks import definitions
from benchmarks.catalog.case import IMAGE, Case
from benchmarks.definitions import Definition, Size
from benchmarks.workloads import SOFTENING


def _gravity(n: Size, inverse_cube: Callable[[Any], Any]) -> Definition:
    P, mass = tl.Placeholder((n, 3), name="position"), tl.Placeholder((n,), name="mass")
    j, k = tl.ReduceAxis(n, name="j"), tl.ReduceAxis(3, name="k")

    def acceleration(i: Any, c: Any) -> Any:
        r2 = tl.sum((P[j, k] - P[i, k]) ** 2, k) + SOFTENING
        return tl.sum(mass[j] * (P[j, c] - P[i, c]) * inverse_cube(r2), j)

    return Definition(tl.Compute((n, 3), acceleration, name="acceleration"), [P, mass])


def gravity(n: Size) -> Definition:
    return _gravity(n, lambda r2: 1 / (r2 * tl.sqrt(r2)))


def gravity_by_power(n: Size) -> Definition:
    return _gravity(n, lambda r2: r2**-1.5)


def fir(n: Size, taps: Size) -> Definition:
    X, W, k = tl.Placeholder((n,), name="X"), tl.Placeholder((taps,), name="W"), tl.ReduceAxis(taps, name="k")
    return Definition(tl.Compute((n - taps + 1,), lambda i: tl.sum(X[i + k] * W[k], k), name="out"), [X, W])


def channel_gains(h: Size, w: Size, channels: Size) -> Definition:
    X, gain = tl.Placeholder((h, w, channels), name="X"), tl.Placeholder((channels,), name="gain")
    return Definition(tl.Compute(X.shape, lambda y, x, c: X[y, x, c] * gain[c], name="out"), [X, gain])


def rgb_stencil(h: Size, w: Size) -> Definition:
    X = tl.Placeholder((h, w, 3), "uint8", name="X")
    P = tl.pad(X, [(1, 1), (1, 1), (0, 0)], mode="edge")

    def element(y: Any, x: Any, c: Any) -> Any:
        around = P[y, x + 1, c].astype("uint16") + P[y + 2, x + 1, c] + P[y + 1, x, c] + P[y + 1, x + 2, c]
        return (around // 4).astype("uint8")

    return Definition(tl.Compute(X.shape, element, name="out"), [X])


def einsum_chain(n: Size) -> Definition:
    A, B, v = (
        tl.Placeholder((n, n), name="A"),
        tl.Placeholder((n, n), name="B"),
        tl.Placeholder((n,), name="v"),
    )
    return Definition(tl.ops.einsum("ij,jk,k->i", A, B, v), [A, B, v])


def einsum_bilinear(n: Size, d: Size) -> Definition:
    X, Y, M = (
        tl.Placeholder((n, d), name="X"),
        tl.Placeholder((n, d), name="Y"),
        tl.Placeholder((d, d), name="M"),
    )
    return Definition(tl.ops.einsum("ni,nj,ij->n", X, Y, M), [X, Y, M])


def block_reader(blocks: Size, n: Size, block: int) -> Definition:
    """Each row of a costly producer, less a row of the same block that depends on the column."""
    X = tl.Placeholder((blocks, block, n), name="X")
    P = tl.Recurrence(X.shape, lambda S, b, i, j: S[b, i - 1, j] + X[b, i, j], name="P")
    out = tl.Compute(
        (blocks * block, n),
        lambda i, j: P[i // block, i % block, j] - P[i // block, tl.minimum(j, block - 1), j],
        name="out",
    )
    return Definition(out, [X])


def heat(d: Size, h: Size, w: Size) -> Definition:
    """With a border of zeros, so that rows and planes of the input and the output are all 4 KiB apart."""
    u = tl.Placeholder((d, h, w), name="u")
    P = tl.pad(u, 1)

    def element(z: Any, y: Any, x: Any) -> Any:
        z, y, x = z + 1, y + 1, x + 1
        around = (
            P[z - 1, y, x]
            + P[z + 1, y, x]
            + P[z, y - 1, x]
            + P[z, y + 1, x]
            + P[z, y, x - 1]
            + P[z, y, x + 1]
        )
        return 0.4 * P[z, y, x] + 0.1 * around

    return Definition(tl.Compute(u.shape, element, name="next"), [u])


def sparse_rows(n: Size, entries: Size) -> Definition:
    """A matrix in compressed rows, times a vector."""
    offsets, columns = (
        tl.Placeholder((n + 1,), "int32", name="offsets"),
        tl.Placeholder((entries,), "int32", name="columns"),
    )
    values, v = tl.Placeholder((entries,), name="values"), tl.Placeholder((n,), name="v")

    def row(i: Any) -> Any:
        k = tl.ReduceAxis(offsets[i + 1] - offsets[i], name="k")
        return tl.sum(values[offsets[i] + k] * v[columns[offsets[i] + k]], k)

    return Definition(tl.Compute((n,), row, name="out"), [offsets, columns, values, v])


def wave(h: Size, w: Size) -> Definition:
    u, v = tl.Placeholder((h, w), name="u"), tl.Placeholder((h, w), name="v")
    P = tl.pad(u, 1)
    speed = tl.Compute(
        (h, w),
        lambda y, x: (
            v[y, x] + 0.1 * (P[y, x + 1] + P[y + 2, x + 1] + P[y + 1, x] + P[y + 1, x + 2] - 4 * u[y, x])
        ),
        name="speed",
    )
    return Definition(
        [tl.Compute((h, w), lambda y, x: u[y, x] + 0.1 * speed[y, x], name="height"), speed], [u, v]
    )


def delay_and_sum(beams: Size, sensors: Size, n: Size, longest: int, guarded: bool) -> Definition:
    X, D = tl.Placeholder((sensors, n), name="X"), tl.Placeholder((beams, sensors), "int32", name="D")
    m = tl.ReduceAxis(sensors, name="m")
    if guarded:
        out = tl.Compute((beams, n), lambda b, t: tl.sum(tl.where(t + D[b, m] < n, X[m, t + D[b, m]], 0), m))
    else:
        out = tl.Compute((beams, n - longest), lambda b, t: tl.sum(X[m, t + D[b, m]], m))
    return Definition(out, [X, D])


def running_minimum(n: Size) -> Definition:
    """A distance transform's sweep."""
    X = tl.Placeholder((n,), name="X")
    return Definition(
        tl.Recurrence((n,), lambda S, i: tl.minimum(S[i - 1] + 0.125, X[i]), initial=np.inf), [X]
    )


def time_warp(m: Size, n: Size) -> Definition:
    """The table of dynamic time warping, with a free start."""
    a, b = tl.Placeholder((m,), name="a"), tl.Placeholder((n,), name="b")
    cost = tl.Recurrence(
        (m, n),
        lambda S, i, j: (
            tl.abs(a[i] - b[j]) + tl.minimum(tl.minimum(S[i - 1, j], S[i - 1, j - 1]), S[i, j - 1])
        ),
    )
    return Definition(cost, [a, b])


def any_above(m: Size, n: Size, level: float) -> Definition:
    X, k = tl.Placeholder((m, n), name="X"), tl.ReduceAxis(n, name="k")
    return Definition(tl.Compute((m,), lambda i: tl.any(X[i, k] > level, k), name="found"), [X])


def first_above(m: Size, n: Size, level: float) -> Definition:
    X, k = tl.Placeholder((m, n), name="X"), tl.ReduceAxis(n, name="k")
    return Definition(tl.Compute((m,), lambda i: tl.argmax(X[i, k] > level, k), name="first"), [X])


def float_remainder(n: Size) -> Definition:
    X = tl.Placeholder((n,), name="X")
    return Definition(tl.Compute((n,), lambda i: X[i] % 6.25, name="out"), [X])


def row_argmax(m: Size, n: Size) -> Definition:
    X, k = tl.Placeholder((m, n), name="X"), tl.ReduceAxis(n, name="k")
    return Definition(tl.Compute((m,), lambda i: tl.argmax(X[i, k], k), name="best"), [X])


def autocorrelation(n: Size, lags: int) -> Definition:
    X = tl.Placeholder((n,), name="X")

    def at(lag: Any) -> Any:
        k = tl.ReduceAxis(n - lag, name="k")
        return tl.sum(X[k] * X[k + lag], k)

    return Definition(tl.Compute((lags,), at, name="out"), [X])


def _case(define: Callable[..., Definition], sizes: dict[str, int], **rest: Any) -> Case:
    return Case(define, sizes, f"benchmarks.references.samples:{define.__name__}", **rest)


_BEAMS, _ROWS = {"beams": 64, "sensors": 32, "n": 8192}, {"m": 2048, "n": 2048}

CASES = {
    "gravity": _case(gravity, {"n": 2048}, spans={"mass": (0, 1)}, tolerance=1e-4),
    "gravity_by_power": _case(gravity_by_power, {"n": 2048}, spans={"mass": (0, 1)}, tolerance=1e-4),
    "symbolic_taps": _case(fir, {"n": 1 << 20, "taps": 5}, dims=("n", "taps")),
    "symbolic_channels": _case(
        channel_gains, {"h": 768, "w": 1280, "channels": 3}, dims=("h", "w", "channels")
    ),
    "symbolic_rgb_stencil": _case(rgb_stencil, IMAGE, dims=("h", "w"), tolerance=0),
    "einsum_chain": _case(einsum_chain, {"n": 1024}),
    "einsum_bilinear": _case(einsum_bilinear, {"n": 2048, "d": 128}),
    "block_reader": _case(block_reader, {"blocks": 32, "n": 512}, options={"block": 64}, small={"blocks": 2}),
    **{
        f"{define.__name__}_{n}": Case(define, {"m": (1 << 22) // n, "n": n})
        for define in (definitions.softmax, definitions.layer_norm)
        for n in (10, 100, 768, 50_000)
    },
    "heat": _case(heat, {"d": 256, "h": 256, "w": 256}),
    "sparse_rows": _case(
        sparse_rows,
        {"n": 100_000, "entries": 700_000},
        spans={"offsets": (0, "entries"), "columns": (0, "n")},
        small={"entries": 112},
    ),
    "wave": _case(wave, {"h": 2048, "w": 4096}),
    **{
        name: _case(
            delay_and_sum,
            _BEAMS,
            options={"longest": 64, "guarded": guarded},
            spans={"D": (0, 64)},
            small={"n": 80},
        )
        for name, guarded in (("delay_and_sum", False), ("guarded_delay_and_sum", True))
    },
    "running_minimum": _case(running_minimum, {"n": 1 << 20}),
    "time_warp": _case(time_warp, {"m": 1024, "n": 1024}),
    "any_above": _case(any_above, _ROWS, options={"level": 2.0}, tolerance=0),
    "first_above": _case(first_above, _ROWS, options={"level": 2.0}, tolerance=0),
    "float_remainder": _case(float_remainder, {"n": 1 << 20}, spans={"X": (-100, 100)}, tolerance=0),
    "row_argmax": _case(row_argmax, _ROWS, tolerance=0),
    "autocorrelation": _case(autocorrelation, {"n": 16384}, options={"lags": 1024}, small={"n": 1100}),
}
