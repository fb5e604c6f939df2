"""Count the elements that each stage computes, by compiling the skeleton with a counter for each mark."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tensorlang.compiler.compile import load_function
from tensorlang.display.skeleton import Skeleton, skeleton
from tensorlang.errors import BoundsError
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Buffer, Expr, Failure, Int, Load, Op, Var
from tensorlang.ir.stmt import Assert, Block, For, Function, If, LoopKind, Stmt, Store, block, statements_of
from tensorlang.ir.types import FLOAT64
from tensorlang.lang.expression import is_size
from tensorlang.lowering.inline import with_inlined_reads
from tensorlang.reference.sizes import size_at
from tensorlang.runtime.host import host_target
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage

_MOST_STEPS = 1 << 27  # a fraction of a second


def elements_computed(schedule: Schedule, sizes: Mapping[Var, int]) -> dict[Stage, float]:
    """A count is NaN where it depends on data, or would take too long to find."""
    counts = dict.fromkeys(schedule.all_stages(), 0.0)
    bare = skeleton(schedule, sizes, with_places=False)
    if bare is None:
        return dict.fromkeys(counts, math.nan)
    try:
        counts |= _run(bare)
    except BoundsError:
        return dict.fromkeys(counts, math.nan)
    for reader in bare.marks.values():
        body, reads = with_inlined_reads(reader)
        extents = body.reduction.extents if body.reduction else ()
        steps = math.prod(max(size_at(n, sizes), 0) if is_size(n) else math.nan for n in extents)
        for read in reads:
            is_inside = not read.variables.isdisjoint(body.reduce_axes)
            counts[schedule.stages[read.buffer]] += counts[reader] * (steps if is_inside else 1)
    return counts


def _run(bare: Skeleton) -> dict[Stage, float]:
    counters = Buffer("counters", FLOAT64, (Int(len(bare.marks) + 1),))
    *totals, steps = (Load(counters, (Int(n),)) for n in range(len(bare.marks) + 1))
    total_of = dict(zip(bare.marks, totals, strict=True))
    zero, one, limit = (make.const(value, FLOAT64) for value in (0, 1, _MOST_STEPS))

    def add(counter: Load, amount: Expr) -> Stmt:
        return Store(counters, counter.indices, Binary(Op.ADD, counter, amount))

    in_time = [add(steps, one), Assert(Binary(Op.LT, steps, limit), Failure("BoundsError", ("",), ()))]

    def counting(statement: Stmt, times: Expr) -> Stmt:
        match statement:
            case Block(statements):
                return block(counting(each, times) for each in statements)
            case If(condition, then, otherwise):
                return If(condition, counting(then, times), counting(otherwise, times))
            case For(var, start, extent, _, body) if var in body.variables or body.reads_memory:
                inner = block([*in_time, *statements_of(counting(body, times))])
                return For(var, start, extent, LoopKind.SERIAL, inner)
            case For(_, _, extent, _, body):  # its steps are all alike
                return counting(body, Binary(Op.MUL, times, make.cast(FLOAT64, make.maximum(extent, 0))))
            case Store(buffer) if buffer in total_of:
                return add(total_of[buffer], times)
        return statement

    start = [Store(counters, counter.indices, zero) for counter in (*totals, steps)]
    function = Function("count", (), (counters,), (), (), block([*start, counting(bare.body, one)]))
    kernel = load_function(function, host_target())
    return dict(zip(bare.marks.values(), kernel().tolist(), strict=False))
