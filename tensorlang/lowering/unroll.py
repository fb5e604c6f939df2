"""Unroll loops that the schedule marks.

unroll for (i, 0, min(2, N)) { B[i] = A[i] }    becomes    if (0 < N) B[0] = A[0]; if (1 < N) B[1] = A[1]
"""

from __future__ import annotations

from tensorlang.errors import ScheduleError
from tensorlang.ir import make
from tensorlang.ir.node import Node
from tensorlang.ir.stmt import For, If, LoopKind, Stmt, block
from tensorlang.ir.traverse import rewrite, substitute
from tensorlang.lowering.statements import statements_in, unrolled_size

MOST_OPERATIONS = 50_000  # in one loop, once it is written out


def check_unrolled_size(body: Stmt) -> None:
    for loop in statements_in(body):
        if (
            isinstance(loop, For)
            and loop.kind is LoopKind.UNROLL
            and (size := unrolled_size(loop)) > MOST_OPERATIONS
        ):
            raise ScheduleError(
                f"unrolling loop {loop.var} would write out about {size:,} operations; "
                f"the limit is {MOST_OPERATIONS:,}. Unroll fewer loops, or by smaller factors."
            )


def unroll_loops(body: Stmt) -> Stmt:
    def unroll(node: Node) -> Node:
        match node:
            case For(var, start, extent, LoopKind.UNROLL, inner, width):
                steps = (substitute(inner, {var: make.add(start, n)}) for n in range(width))
                return block(If(make.lt(n, extent), step) for n, step in enumerate(steps))
        return node

    return rewrite(body, unroll, enter=lambda node: isinstance(node, Stmt))
