"""Pairs of ways to write one computation. Each function takes the name of the spelling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorlang as tl
from benchmarks import definitions
from benchmarks.catalog.case import IMAGE, Case
from benchmarks.definitions import Definition, Size
from benchmarks.formulas import total


def transposed_conv(h: Size, w: Size, c: Size, f: Size, spelling: str) -> Definition:
    """4×4 with a stride of 2."""
    X, W = tl.Placeholder((h, w, c), name="X"), tl.Placeholder((4, 4, c, f), name="W")
    shape, k = (2 * h + 2, 2 * w + 2, f), tl.ReduceAxis(c, name="k")
    if spelling == "scatter":
        y, x, dy, dx, o = (tl.ReduceAxis(extent) for extent in (h, w, 4, 4, f))
        out = tl.Scatter(
            shape, (2 * y + dy, 2 * x + dx, o), X[y, x, k] * W[dy, dx, k, o], [y, x, dy, dx, k, o]
        )
    else:
        P, a, b = tl.pad(X, [(1, 1), (1, 1), (0, 0)]), tl.ReduceAxis(2), tl.ReduceAxis(2)
        out = tl.Compute(
            shape,
            lambda y, x, o: tl.sum(
                P[y // 2 + 1 - a, x // 2 + 1 - b, k] * W[y % 2 + 2 * a, x % 2 + 2 * b, k, o], [a, b, k]
            ),
        )
    return Definition(out, [X, W])


def row_range(m: Size, n: Size, spelling: str) -> Definition:
    X, k = tl.Placeholder((m, n), name="X"), tl.ReduceAxis(n, name="k")

    def element(i: Any) -> Any:
        if spelling == "two_reductions":
            return tl.max(X[i, k], k) - tl.min(X[i, k], k)
        low, high = tl.reduce(
            lambda a, b: (tl.minimum(a[0], b[0]), tl.maximum(a[1], b[1])),
            (X[i, k], X[i, k]),
            k,
            (np.float32(np.inf), np.float32(-np.inf)),
            associative=True,
        )
        return high - low

    return Definition(tl.Compute((m,), element), [X])


def mean_square_gap(m: Size, n: Size, spelling: str) -> Definition:
    """The variance of each row, from its sum and its sum of squares."""
    X, k, zero = tl.Placeholder((m, n), name="X"), tl.ReduceAxis(n, name="k"), np.float32(0)

    def element(i: Any) -> Any:
        terms = X[i, k], X[i, k] ** 2
        if spelling == "two_sums":
            first, second = (tl.sum(term, k) for term in terms)
        else:
            first, second = tl.reduce(
                lambda a, b: (a[0] + b[0], a[1] + b[1]), terms, k, (zero, zero), associative=True
            )
        return second / n - (first / n) ** 2

    return Definition(tl.Compute((m,), element), [X])


def triangular_product(n: Size, m: Size, spelling: str) -> Definition:
    L, B = tl.Placeholder((n, n), name="L"), tl.Placeholder((n, m), name="B")

    def element(i: Any, j: Any) -> Any:
        if spelling == "short_axis":
            k = tl.ReduceAxis(i + 1)
            return tl.sum(L[i, k] * B[k, j], k)
        k = tl.ReduceAxis(n)
        return tl.sum(tl.where(k <= i, L[i, k], 0) * B[k, j], k)

    return Definition(tl.Compute((n, m), element), [L, B])


def few_rows(k: Size, n: Size, spelling: str) -> Definition:
    rows = (8, 1) if spelling == "8x1" else (1, 8)
    A, B, r = tl.Placeholder((*rows, k), name="A"), tl.Placeholder((k, n), name="B"), tl.ReduceAxis(k)
    return Definition(tl.Compute((*rows, n), lambda b, i, j: tl.sum(A[b, i, r] * B[r, j], r)), [A, B])


def softmax_attention(heads: Size, n: Size, d: Size, spelling: str) -> Definition:
    if spelling == "three_passes":
        return definitions.attention(heads, n, d)
    Q, K, V = (tl.Placeholder((heads, n, d), name=name) for name in "QKV")
    c, t = tl.ReduceAxis(d, name="c"), tl.ReduceAxis(n, name="t")
    S = tl.Compute(
        (heads, n, n), lambda h, i, j: tl.sum(Q[h, i, c] * K[h, j, c], c) / tl.sqrt(d), name="scores"
    )

    def merge(a: Any, b: Any) -> Any:
        top = tl.maximum(a[0], b[0])
        old, new = tl.exp(a[0] - top), tl.exp(b[0] - top)
        return top, a[1] * old + b[1] * new, a[2] * old + b[2] * new

    def element(h: Any, i: Any, j: Any) -> Any:
        start = np.float32(-1e30), np.float32(0), np.float32(0)
        _, weight, value = tl.reduce(
            merge, (S[h, i, t], np.float32(1), V[h, t, j]), t, start, associative=True
        )
        return value / weight

    return Definition(tl.Compute(Q.shape, element, name="attention"), [Q, K, V])


def matrix_chain(n: Size, m: Size, spelling: str) -> Definition:
    A, B, C = (
        tl.Placeholder(shape, name=name) for name, shape in zip("ABC", ((n, n), (n, n), (n, m)), strict=True)
    )
    if spelling == "einsum":
        return Definition(tl.ops.einsum("ij,jk,kl->il", A, B, C), [A, B, C])
    return Definition(tl.ops.matmul(A, tl.ops.matmul(B, C)), [A, B, C])


def product_by_transpose(m: Size, k: Size, n: Size, spelling: str) -> Definition:
    A, B, r = tl.Placeholder((m, k), name="A"), tl.Placeholder((n, k), name="B"), tl.ReduceAxis(k)
    if spelling == "direct":
        return Definition(tl.Compute((m, n), lambda i, j: tl.sum(A[i, r] * B[j, r], r)), [A, B])
    terms = tl.Compute((m, n, k), lambda i, j, c: A[i, c] * B[j, c], name="terms")
    return Definition(tl.Compute((m, n), lambda i, j: tl.sum(terms[i, j, r], r)), [A, B])


def window_sum(h: Size, w: Size, spelling: str) -> Definition:
    X, dy, dx = tl.Placeholder((h, w), name="X"), tl.ReduceAxis(3), tl.ReduceAxis(3)
    element = {
        "reduction": lambda y, x: tl.sum(X[y + dy, x + dx], [dy, dx]),
        "written_out": lambda y, x: total(X[y + i, x + j] for i in range(3) for j in range(3)),
    }
    return Definition(tl.Compute((h - 2, w - 2), element[spelling]), [X])


def _five_points(read: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda y, x: read(y - 1, x) + read(y + 1, x) + read(y, x - 1) + read(y, x + 1) - 4 * read(y, x)


def edge_border(h: Size, w: Size, spelling: str) -> Definition:
    X = tl.Placeholder((h, w), name="X")
    P = tl.pad(X, 1, mode="edge")
    read = {
        "pad": lambda y, x: P[y + 1, x + 1],
        "clip": lambda y, x: X[tl.clip(y, 0, h - 1), tl.clip(x, 0, w - 1)],
    }
    return Definition(tl.Compute((h, w), _five_points(read[spelling])), [X])


def zero_border(h: Size, w: Size, spelling: str) -> Definition:
    X = tl.Placeholder((h, w), name="X")
    P = tl.pad(X, 1)
    read = {
        "pad": lambda y, x: P[y + 1, x + 1],
        "where": lambda y, x: tl.where((y >= 0) & (y < h) & (x >= 0) & (x < w), X[y, x], 0),
    }
    return Definition(tl.Compute((h, w), _five_points(read[spelling])), [X])


def periodic_border(h: Size, w: Size, spelling: str) -> Definition:
    X = tl.Placeholder((h, w), name="X")
    P = tl.pad(X, 1, mode="wrap")
    read = {"pad": lambda y, x: P[y + 1, x + 1], "modulo": lambda y, x: X[y % h, x % w]}
    return Definition(tl.Compute((h, w), _five_points(read[spelling])), [X])


def rgb_rows(h: Size, w: Size, spelling: str) -> Definition:
    """The mean of each pixel and its right neighbour."""

    def mean(a: Any, b: Any) -> Any:
        return ((a.astype("uint16") + b + 1) // 2).astype("uint8")

    X = tl.Placeholder((h, w, 3), "uint8", name="X")
    if spelling == "channels":
        return Definition(tl.Compute((h, w - 1, 3), lambda y, x, c: mean(X[y, x, c], X[y, x + 1, c])), [X])
    flat = tl.Compute((h, 3 * w), lambda y, i: X[y, i // 3, i % 3], name="flat")
    return Definition(tl.Compute((h, 3 * w - 3), lambda y, i: mean(flat[y, i], flat[y, i + 3])), [X])


def unit_axes(n: Size, spelling: str) -> Definition:
    X = tl.Placeholder((n,) if spelling == "flat" else (1, n, 1), name="X")
    return Definition(tl.Compute(X.shape, lambda *i: tl.sqrt(X[i] * X[i] + 1)), [X])


def pooling(h: Size, w: Size, spelling: str) -> Definition:
    X = tl.Placeholder((h, w), name="X")
    if spelling == "scatter":
        y, x = tl.ReduceAxis(h), tl.ReduceAxis(w)
        return Definition(tl.Scatter((h // 2, w // 2), (y // 2, x // 2), X[y, x], [y, x]), [X])
    dy, dx = tl.ReduceAxis(2), tl.ReduceAxis(2)
    return Definition(
        tl.Compute((h // 2, w // 2), lambda y, x: tl.sum(X[2 * y + dy, 2 * x + dx], [dy, dx])), [X]
    )


def column_totals(m: Size, n: Size, spelling: str) -> Definition:
    X, k = tl.Placeholder((m, n), name="X"), tl.ReduceAxis(m)
    if spelling == "direct":
        return Definition(tl.Compute((n,), lambda j: tl.sum(X[k, j], k)), [X])
    T = tl.Compute((n, m), lambda j, i: X[i, j], name="T")
    return Definition(tl.Compute((n,), lambda j: tl.sum(T[j, k], k)), [X])


def grand_total(m: Size, n: Size, spelling: str) -> Definition:
    X, i, j = tl.Placeholder((m, n), name="X"), tl.ReduceAxis(m), tl.ReduceAxis(n)
    if spelling == "two_axes":
        return Definition(tl.Compute((1,), lambda _: tl.sum(X[i, j] ** 2, [i, j])), [X])
    flat = tl.ReduceAxis(m * n)
    return Definition(tl.Compute((1,), lambda _: tl.sum(X[flat // n, flat % n] ** 2, flat)), [X])


def summed_area(h: Size, w: Size, spelling: str) -> Definition:
    X = tl.Placeholder((h, w), "int32", name="X")
    if spelling == "one_sweep":
        out = tl.Recurrence((h, w), lambda S, y, x: X[y, x] + S[y - 1, x] + S[y, x - 1] - S[y - 1, x - 1])
    else:
        rows = tl.Recurrence((h, w), lambda S, y, x: S[y, x - 1] + X[y, x], name="rows")
        out = tl.Recurrence((h, w), lambda S, y, x: S[y - 1, x] + rows[y, x])
    return Definition(out, [X])


def polynomial(n: Size, spelling: str) -> Definition:
    X, C = tl.Placeholder((n,), name="X"), tl.Placeholder((8,), name="C")

    def element(i: Any) -> Any:
        if spelling == "reduce":
            k = tl.ReduceAxis(8)
            return tl.reduce(lambda value, c: value * X[i] + c, C[k], k, np.float32(0))
        value = C[0]
        for power in range(1, 8):
            value = value * X[i] + C[power]
        return value

    return Definition(tl.Compute((n,), element), [X, C])


def patches_conv(h: Size, w: Size, c: Size, f: Size, spelling: str) -> Definition:
    X, W = tl.Placeholder((h, w, c), name="X"), tl.Placeholder((3, 3, c, f), name="W")
    shape = h - 2, w - 2, f
    if spelling == "direct":
        dy, dx, k = tl.ReduceAxis(3), tl.ReduceAxis(3), tl.ReduceAxis(c)
        out = tl.Compute(shape, lambda y, x, o: tl.sum(X[y + dy, x + dx, k] * W[dy, dx, k, o], [dy, dx, k]))
    else:
        r = tl.ReduceAxis(9 * c)
        patches = tl.Compute(
            (*shape[:2], 9 * c), lambda y, x, i: X[y + i // c // 3, x + i // c % 3, i % c], name="patches"
        )
        matrix = tl.Compute((9 * c, f), lambda i, o: W[i // c // 3, i // c % 3, i % c, o], name="matrix")
        out = tl.Compute(shape, lambda y, x, o: tl.sum(patches[y, x, r] * matrix[r, o], r))
    return Definition(out, [X, W])


def _pair(
    define: Callable[..., Definition], spellings: str, sizes: dict[str, int], **rest: Any
) -> tuple[str, dict[str, Case]]:
    reference = f"benchmarks.references.spellings:{define.__name__}"
    return define.__name__, {
        spelling: Case(define, sizes, reference, {"spelling": spelling}, **rest)
        for spelling in spellings.split()
    }


_ROWS = {"m": 2048, "n": 1024}

PAIRS = dict(
    [
        _pair(
            transposed_conv, "gather scatter", {"h": 32, "w": 32, "c": 64, "f": 64}, small={"h": 3, "w": 4}
        ),
        _pair(row_range, "two_reductions tuple_reduce", _ROWS),
        _pair(mean_square_gap, "two_sums tuple_reduce", _ROWS),
        _pair(triangular_product, "mask short_axis", {"n": 512, "m": 512}),
        _pair(few_rows, "1x8 8x1", {"k": 1024, "n": 2048}),
        _pair(softmax_attention, "three_passes online", {"heads": 4, "n": 512, "d": 64}, small={"heads": 2}),
        _pair(matrix_chain, "ordered einsum", {"n": 768, "m": 8}),
        _pair(product_by_transpose, "direct broadcast", {"m": 512, "k": 256, "n": 512}),
        _pair(window_sum, "written_out reduction", IMAGE),
        _pair(edge_border, "pad clip", IMAGE),
        _pair(zero_border, "pad where", IMAGE),
        _pair(periodic_border, "pad modulo", IMAGE),
        _pair(rgb_rows, "flat channels", IMAGE, tolerance=0),
        _pair(unit_axes, "flat column", {"n": 1 << 20}),
        _pair(pooling, "gather scatter", IMAGE),
        _pair(column_totals, "direct transposed", _ROWS),
        _pair(grand_total, "two_axes flat", {"m": 2000, "n": 1000}),
        _pair(summed_area, "two_sweeps one_sweep", IMAGE, spans={"X": (0, 256)}, tolerance=0),
        _pair(polynomial, "written_out reduce", {"n": 1 << 20}, spans={"X": (-1, 1)}),
        _pair(patches_conv, "direct patches", {"h": 58, "w": 58, "c": 64, "f": 64}, small={"h": 5, "w": 6}),
    ]
)
