"""Products with weights that are quantized in blocks, each of which has its own scale."""

from __future__ import annotations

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

    def within_block(*i: Expr) -> Expr:
        row, block, column = i[:-1], *i[-2:]
        stored = weights[block, k, column]
        parts = [(k, stored)] if is_whole else [(k, stored & 15), (k + depth, stored >> 4)]
        first, *second = (a[(*row, at)].astype(working) * weight.astype(working) for at, weight in parts)
        if second and a_scales is None:  # a float product is fused with its addition only as a term by itself
            half = ReduceAxis(2, "half")
            steps = choose(half, [weight for _, weight in parts]).astype(working)
            return reductions.sum(a[(*row, k + depth * half)] * steps, [k, half])
        return reductions.sum(sum(second, first), k, working)

    dots = Compute((*a.shape[:-1], columns), within_block, "blocks")

    def element(*i: Expr) -> Expr:
        row, place = (*i[:-1], b), (b, i[-1])
        total = dots[(*row, i[-1])] - sums[row] * broadcast_read(zeros, place).astype(working)
        scale = scales[place].astype(FLOAT32)
        return reductions.sum(
            total.astype(FLOAT32) * (scale if a_scales is None else a_scales[row] * scale), b
        )

    return Definition(Compute((*a.shape[:-2], columns), element, "block_matmul"), {})
