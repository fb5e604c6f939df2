"""Products with weights that are quantized in blocks, each of which has its own scale."""

from __future__ import annotations

import math

from tensorlang.ir.types import FLOAT32, INT32
from tensorlang.lang import reductions
from tensorlang.lang.choose import choose
from tensorlang.lang.expression import Expr
from tensorlang.lang.reductions import ReduceAxis
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops.broadcast import broadcast_read
from tensorlang.ops.operator import Definition, Kind
from tensorlang.ops.sizes import same_size
from tensorlang.ops.structured import operator

_MANY_ROWS = 4


@operator(Kind.CONTRACTION, operands=6, takes_any_size=False)
def block_matmul(
    a: Tensor, weights: Tensor, scales: Tensor, zeros: Tensor, sums: Tensor, a_scales: Tensor | None = None
) -> Definition:
    """`a` (..., blocks, size) times `(weights - zeros) * scales`, where each block of `a` adds up to `sums`.

    The weights are bytes (blocks, size, columns), or (blocks, size / 2, columns) with the first half of a
    block in the low four bits. If `a` holds integers, `a_scales` has the scale of each of its blocks.
    """
    blocks, depth, columns = weights.shape
    b, k = ReduceAxis(blocks, "b"), ReduceAxis(depth, "k")
    working, is_whole = FLOAT32 if a_scales is None else INT32, same_size(depth, a.shape[-1])

    def real(value: Expr, row: tuple[Expr, ...]) -> Expr:
        return value if a_scales is None else value.astype(FLOAT32) * a_scales[row]

    values = Compute(a.shape, lambda *i: real(a[i], i[:-1]), "values")

    def weight_by_weight(*i: Expr) -> Expr:
        """Rows share the work of scaling each weight, and the rest is a plain product."""
        row, stored, half = (*i[:-1], b), weights[b, k, i[-1]], ReduceAxis(1 if is_whole else 2, "half")
        steps = stored if is_whole else choose(half, [stored & 15, stored >> 4])
        scale, zero = (each.astype(FLOAT32) for each in (scales[b, i[-1]], broadcast_read(zeros, (b, i[-1]))))
        products = reductions.sum(
            values[(*row, k + depth * half)] * (steps.astype(FLOAT32) * scale), [b, k, half]
        )
        return products - reductions.sum(real(sums[row], row) * (zero * scale), b)

    def block_by_block(*i: Expr) -> Expr:
        row, stored = (*i[:-1], b), weights[b, k, i[-1]]
        parts = [(k, stored)] if is_whole else [(k, stored & 15), (k + depth, stored >> 4)]
        first, *second = (a[(*row, at)].astype(working) * weight.astype(working) for at, weight in parts)
        block = reductions.sum(sum(second, first), k, working)
        block -= sums[row] * broadcast_read(zeros, (b, i[-1])).astype(working)
        scale = scales[b, i[-1]].astype(FLOAT32)
        return reductions.sum(
            block.astype(FLOAT32) * (scale if a_scales is None else a_scales[row] * scale), b
        )

    rows = math.prod(size for size in a.shape[:-2] if isinstance(size, int))
    element = weight_by_weight if rows >= _MANY_ROWS else block_by_block
    return Definition(Compute((*a.shape[:-2], columns), element, "block_matmul"), {})
