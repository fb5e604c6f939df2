"""A 3×3 convolution by Winograd's F(2×2, 3×3), which takes 16 products for a tile of outputs instead of 36.

Along one axis, four inputs d and three weights g give two outputs:

    m = (d0 - d2, d1 + d2, d1 - d2, d1 - d3) * (g0, (g0 + g1 + g2) / 2, (g1 - g0 - g2) / 2, g2)
    y = (m0 + m1 + m2, m1 - m2 - m3)

The sum over the channels lies between the two lines, so it is 16 matrix products.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorlang.lang import reductions
from tensorlang.lang.expression import Expr
from tensorlang.lang.functions import isfinite, maximum, minimum, where
from tensorlang.lang.pad import pad
from tensorlang.lang.reductions import ReduceAxis
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops.sizes import Size, same_size, size

_Read = Callable[[Expr | int], Expr]


def can_use_winograd(weights: Sequence[Size], attributes: Mapping[str, Any]) -> bool:
    """Given the weights' shape, and the attributes of `conv2d`."""
    plain = {"stride": (1, 1), "dilation": (1, 1), "groups": 1, "layout": "NHWC"}
    return all(same_size(n, 3) for n in weights[:2]) and plain.items() <= attributes.items()


def by_winograd(
    x: Tensor, weights: Tensor, padding: Sequence[Sequence[Size]], shape: Sequence[Size]
) -> Tensor:
    """`shape` is the result's."""
    (batch, height, width, filters), channels = shape, x.shape[3]
    down, across = size((height + 1) // 2), size((width + 1) // 2)
    ((top, bottom), (left, right)), tiles = padding, size(down * across)
    widths = [(0, 0), (top, bottom + height % 2), (left, right + width % 2), (0, 0)]
    padded = pad(x, widths, name="padded")

    def sign(is_plus: Expr) -> Expr:
        return where(is_plus, 1, -1).astype(x.dtype)

    def spread(a: Expr, d: _Read) -> Expr:
        return d(minimum(a, 1)) + sign(a == 1) * d(maximum(a, 2))

    def blend(a: Expr, g: _Read) -> Expr:
        return where(a == 0, g(0), where(a == 3, g(2), (g(1) + sign(a == 1) * (g(0) + g(2))) / 2))

    def gather(p: Expr, m: _Read) -> Expr:
        return m(p) + sign(p == 0) * (m(p + 1) + m(p + 2))

    def patch(n: Expr, a: Expr, b: Expr, t: Expr, c: Expr) -> Expr:
        top, left = t // across * 2, t % across * 2
        return spread(a, lambda i: spread(b, lambda j: padded[n, top + i, left + j, c]))

    def output(n: Expr, y: Expr, x: Expr, k: Expr) -> Expr:
        t = y // 2 * across + x // 2
        return gather(y % 2, lambda a: gather(x % 2, lambda b: products[n, a, b, t, k]))

    patches = Compute((batch, 4, 4, tiles, channels), patch, "patches")
    blended = Compute(
        (4, 4, channels, filters),
        lambda a, b, c, k: blend(a, lambda i: blend(b, lambda j: weights[i, j, c, k])),
        "blended",
    )
    c = ReduceAxis(channels, "c")
    products = Compute(
        (batch, 4, 4, tiles, filters),
        lambda n, a, b, t, k: reductions.sum(patches[n, a, b, t, c] * blended[a, b, c, k], c),
        "products",
    )
    quick = Compute(shape, output, "winograd")

    # Differences of infinities are NaN, so where any value is not finite, the plain sum is taken after all.
    every = [ReduceAxis(extent, f"e{n}") for n, extent in enumerate(shape)]
    is_sound = Compute((), lambda: isfinite(reductions.sum(quick[every], every)), "is_sound")
    ky, kx = ReduceAxis(where(is_sound[()], 0, 3), "ky"), ReduceAxis(3, "kx")

    def element(n: Expr, y: Expr, x: Expr, k: Expr) -> Expr:
        plain = reductions.sum(padded[n, y + ky, x + kx, c] * weights[ky, kx, c, k], [ky, kx, c])
        return where(is_sound[()], quick[n, y, x, k], plain)

    return Compute(shape, element, "convolved")
