"""Programs that need stages with no shape, tuples, or recurrences that read more than the step before."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorlang as tl
from benchmarks.catalog.case import IMAGE, Case
from benchmarks.definitions import Definition, Size
from benchmarks.formulas import total
from benchmarks.references.stages import COURANT, ECHO_GAIN, LEARNING_RATE, butterworth
from benchmarks.workloads import LUMA, SOFTENING


def unshaped_laplacian(h: Size, w: Size, depth: int, levels: int) -> Definition:
    """The local Laplacian filter of an image that goes on for ever. Only the input has a border."""
    image, steps = tl.Placeholder((h, w, 3), name="image"), 256 * (levels - 1)
    remap = tl.Func(lambda n: n / 256 * tl.exp(-((n / 256) ** 2) / 2) / (levels - 1), "remap", "float32")
    edged = tl.extend(image)
    gray = tl.Func(lambda y, x: total(LUMA[c] * edged[y, x, c] for c in range(3)), "gray")

    def remapped(k: Any, y: Any, x: Any) -> Any:
        return gray[y, x] + remap[tl.clip((gray[y, x] * steps).astype("int32"), 0, steps) - 256 * k]

    def down(f: tl.Func) -> tl.Func:
        def taps(read: Callable[[int], Any]) -> Any:
            return (read(-1) + 3 * (read(0) + read(1)) + read(2)) * 0.125

        rows = tl.Func(lambda k, y, x: taps(lambda n: f[k, 2 * y + n, x]), "rows")
        return tl.Func(lambda k, y, x: taps(lambda n: rows[k, y, 2 * x + n]), "down")

    def up(f: tl.Func) -> tl.Func:
        def between(index: Any, read: Callable[[Any], Any]) -> Any:
            return 0.75 * read(index // 2) + 0.25 * read((index - 1 + 2 * (index % 2)) // 2)

        wide = tl.Func(lambda k, y, x: between(x, lambda n: f[k, y, n]), "wide")
        return tl.Func(lambda k, y, x: between(y, lambda n: wide[k, n, x]), "up")

    def level(j: int, stack: tl.Func, guide: tl.Func) -> tl.Func:
        smaller, is_last = down(stack), j == depth - 1
        blurred, base = up(smaller), None if is_last else up(level(j + 1, smaller, down(guide)))

        def element(_: Any, y: Any, x: Any) -> Any:
            k = tl.clip((place := guide[0, y, x] * (levels - 1)).astype("int32"), 0, levels - 2)
            sharp = [stack[n, y, x] if j else remapped(n, y, x) for n in (k, k + 1)]
            a, b = sharp if is_last else (sharp[n] - blurred[k + n, y, x] for n in (0, 1))
            value = a + (b - a) * (place - k.astype("float32"))
            return value if base is None else base[0, y, x] + value

        return tl.Func(element, "result")

    result = level(0, tl.Func(remapped, "stack"), tl.Func(lambda _, y, x: gray[y, x], "guide"))
    gain = tl.Func(lambda y, x: (result[0, y, x] + 0.01) / (gray[y, x] + 0.01), "gain")
    out = tl.Compute(image.shape, lambda y, x, c: tl.clip(image[y, x, c] * gain[y, x], 0, 1), name="out")
    return Definition(out, [image])


def accelerations(n: Size) -> Definition:
    """Three sums that share a distance."""
    P, mass, j = tl.Placeholder((3, n), name="P"), tl.Placeholder((n,), name="mass"), tl.ReduceAxis(n, "j")

    def pull(i: Any) -> Any:
        gaps = [P[c, j] - P[c, i] for c in range(3)]
        squared = total(gap * gap for gap in gaps) + SOFTENING
        return tuple(tl.sum(gap * (mass[j] / (squared * tl.sqrt(squared))), axis=j) for gap in gaps)

    return Definition(list(tl.Compute((n,), pull, name=["ax", "ay", "az"])), [P, mass])


def triangular_solve(n: Size, columns: Size, dtype: str) -> Definition:
    """Forward substitution. The matrix is `L` below the diagonal, and `1 + L` on it."""
    L, B = tl.Placeholder((n, n), dtype, name="L"), tl.Placeholder((n, columns), dtype, name="B")

    def row(X: tl.Tensor, i: Any, c: Any) -> Any:
        k = tl.ReduceAxis(i, name="k")
        return (B[i, c] - tl.sum(L[i, k] * X[k, c], axis=k)) / (1 + L[i, i])

    return Definition(tl.Recurrence((n, columns), row, name="X"), [L, B])


def batched_filter(channels: Size, n: Size, order: int) -> Definition:
    """An IIR filter of any order along each row."""
    X = tl.Placeholder((channels, n), name="X")
    b, a = (tl.Constant(each, name) for each, name in zip(butterworth(order), "ba", strict=True))
    E, j, k = tl.extend(X, "constant"), tl.ReduceAxis(order + 1, "j"), tl.ReduceAxis(order, "k")

    def sample(Y: tl.Tensor, c: Any, t: Any) -> Any:
        return tl.sum(b[j] * E[c, t - j], axis=j) - tl.sum(a[k + 1] * Y[c, t - 1 - k], axis=k)

    return Definition(tl.Recurrence((channels, n), sample, name="Y"), [X])


def echo(n: Size, delay: int) -> Definition:
    X = tl.Placeholder((n,), name="X")
    return Definition(tl.Recurrence((n,), lambda Y, t: X[t] + ECHO_GAIN * Y[t - delay], name="Y"), [X])


def _adaptive(n: Size, taps: int) -> tuple[tl.Tensor, Callable[..., Any], list[tl.Tensor]]:
    X, wanted = tl.Placeholder((n + taps - 1,), name="X"), tl.Placeholder((n,), name="wanted")
    k = tl.ReduceAxis(taps, name="k")

    def error(W: tl.Tensor, t: Any) -> Any:
        return wanted[t] - tl.sum(W[t - 1, k] * X[t + k], axis=k)

    W = tl.Recurrence(
        (n, taps), lambda W, t, j: W[t - 1, j] + LEARNING_RATE * error(W, t) * X[t + j], name="W"
    )
    return W, error, [X, wanted]


def lms_weights(n: Size, taps: int) -> Definition:
    """The last weights of a least-mean-squares filter."""
    W, _, inputs = _adaptive(n, taps)
    return Definition(tl.Compute((taps,), lambda j: W[n - 1, j], name="weights"), inputs)


def lms_errors(n: Size, taps: int) -> Definition:
    """Its error at each step."""
    W, error, inputs = _adaptive(n, taps)
    before = tl.extend(W, "constant")
    return Definition(tl.Compute((n,), lambda t: error(before, t), name="errors"), inputs)


def _acoustic(h: Size, w: Size, steps: Size) -> tuple[tl.Tensor, list[tl.Tensor]]:
    """Pressure and velocity on a staggered grid, each half a step after the other."""
    start, stiffness = tl.Placeholder((h, w), name="start"), tl.Placeholder((h, w), name="stiffness")
    E = tl.extend(start, "constant")

    def step(fields: Any, t: Any, y: Any, x: Any) -> Any:
        p, u, v = fields
        return (
            p[t - 1, y, x] - stiffness[y, x] * (u[t, y, x] - u[t, y, x - 1] + v[t, y, x] - v[t, y - 1, x]),
            u[t - 1, y, x] - COURANT * (p[t - 1, y, x + 1] - p[t - 1, y, x]),
            v[t - 1, y, x] - COURANT * (p[t - 1, y + 1, x] - p[t - 1, y, x]),
        )

    p, _, _ = tl.Recurrence((steps, h, w), step, (lambda t, y, x: E[y, x], 0.0, 0.0), name=[*"puv"])
    return p, [start, stiffness]


def wave(h: Size, w: Size, steps: int) -> Definition:
    p, inputs = _acoustic(h, w, steps)
    return Definition(tl.Compute((h, w), lambda y, x: p[steps - 1, y, x], name="last"), inputs)


def seismogram(h: Size, w: Size, steps: int) -> Definition:
    """One row of the pressure at each step."""
    p, inputs = _acoustic(h, w, steps)
    return Definition(tl.Compute((steps, w), lambda t, x: p[t, h // 2, x], name="traces"), inputs)


def _case(define: Callable[..., Definition], sizes: dict[str, int], **rest: Any) -> Case:
    return Case(define, sizes, f"benchmarks.references.stages:{define.__name__}", **rest)


_WEAK = {"L": (-0.002, 0.002)}
_MEDIUM = {"stiffness": (0.2, 0.5)}
CASES = {
    "unshaped_laplacian": _case(unshaped_laplacian, IMAGE, options={"depth": 8, "levels": 8}, tolerance=5e-3),
    "accelerations": _case(accelerations, {"n": 2000}, spans={"mass": (0, 1)}, tolerance=1e-4),
    **{
        f"triangular_solve_{dtype}": _case(
            triangular_solve, {"n": 1000, "columns": 64}, options={"dtype": dtype}, spans=_WEAK
        )
        for dtype in ("float32", "float64")
    },
    **{
        f"batched_filter_{order}": _case(
            batched_filter, {"channels": 64, "n": n}, options={"order": order}, tolerance=1e-4
        )
        for order, n in ((2, 48_000), (4, 32_768), (8, 48_000))
    },
    "echo": _case(echo, {"n": 1_000_000}, options={"delay": 1024}, small={"n": 3000}),
    **{
        f"{define.__name__}_{taps}": _case(define, {"n": 100_000}, options={"taps": taps}, tolerance=1e-4)
        for define in (lms_weights, lms_errors)
        for taps in (32, 256)
    },
    **{
        f"wave_{side}": _case(
            wave, {"h": side, "w": side}, options={"steps": steps}, spans=_MEDIUM, tolerance=1e-4
        )
        for side, steps in ((200, 500), (1000, 50))
    },
    "seismogram": _case(
        seismogram, {"h": 400, "w": 600}, options={"steps": 200}, spans=_MEDIUM, tolerance=1e-4
    ),
}
