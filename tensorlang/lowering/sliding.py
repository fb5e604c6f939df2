"""Sliding windows: compute only what the steps before have not, and keep only what is still needed.

    for (y) { compute P[y .. y + 2]; use it }    becomes
    for (y) { compute P[max(y, resume) .. y + 2] into rows modulo 3; use it }

The window notes at run time which rows it holds, and starts afresh whenever the next region begins before
them. So it is right for any pattern of reads, with no proof that they move one way.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from tensorlang.arith.facts import least_of
from tensorlang.arith.numeric import is_index_arithmetic, value_at
from tensorlang.arith.regions import AxisBounds, Box
from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Expr, Int, Load, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.stmt import Allocate, Let, Stmt, Store
from tensorlang.ir.types import INDEX, MAX_SIZE
from tensorlang.lowering.naming import BoundNames


@dataclass(frozen=True)
class SlidingWindow:
    dimension: int
    loops: int  # how many of the innermost loops it slides along
    step: int  # 1 if it moves toward higher indices, else -1
    needed: AxisBounds
    held: Buffer  # the first index held and the one after the last, both times `step`
    resume: Var  # the first index to compute, times `step`
    variables: frozenset[Var]  # those that move it

    @property
    def fresh(self) -> AxisBounds:
        """What this step has to compute."""
        low, high, _ = self.needed
        if self.step > 0:
            return self.needed._replace(low=Linear.of(functools.reduce(make.maximum, self._starts(low))))
        ends = (make.sub(0, start) for start in self._starts(-high))
        return self.needed._replace(high=Linear.of(functools.reduce(make.minimum, ends)))

    def _starts(self, first: Linear) -> list[Expr]:
        """`resume` is their maximum. The others tell the prover so, and leave out the readers' windows."""
        bounds = [(-part).expr() for part in least_of(-first)]
        return [*(b for b in bounds if not b.variables or b.variables & self.variables), self.resume]

    def start(self) -> list[Stmt]:
        return [Allocate(self.held), *(Store(self.held, (Int(n),), make.ZERO) for n in (0, 1))]

    def advance(self) -> list[Stmt]:
        low, high, _ = self.needed
        first, last = (low, high) if self.step > 0 else (-high, -low)  # in the order of the sweep
        begin, end = Load(self.held, (Int(0),)), Load(self.held, (Int(1),))
        further = make.maximum(first.expr(), end)
        return [
            Let(self.resume, make.select(make.le(begin, first.expr()), further, first.expr())),
            Store(self.held, (Int(0),), first.expr()),
            Store(self.held, (Int(1),), make.maximum(self.resume, (last + 1).expr())),
        ]


def find_window(
    name: str, needed: Box, loops: list[Var], free: list[int], others: list[SlidingWindow], names: BoundNames
) -> SlidingWindow | None:
    """A window along the innermost of `loops` that move the region in one free dimension at most."""
    earlier = {window.resume: window for window in others}
    ends = [(names.spelled_out(span.low), names.spelled_out(span.high)) for span in needed]
    depends = [_variables(low.variables | high.variables, earlier) for low, high in ends]
    moving: set[int] = set()
    count = 0
    for loop in reversed(loops):
        wider = moving | {n for n, variables in enumerate(depends) if loop in variables}
        if len(wider) > 1:
            break
        moving, count = wider, count + 1
    if not count or not free:
        return None
    dimension = moving.pop() if moving else free[0]
    movers = [loop for loop in loops if loop in depends[dimension]]
    step = _direction(make.add(*ends[dimension]), movers[-1], earlier) if movers else 1
    held = Buffer(f"{name}_window", INDEX, (Int(2),))
    variables = depends[dimension].union(
        loops[-count:]
    )  # a loop that leaves it in place still moves `resume`
    return SlidingWindow(
        dimension, count, step, needed[dimension], held, Var.fresh(f"{name}_resume"), variables
    )


def _variables(own: frozenset[Var], windows: dict[Var, SlidingWindow]) -> frozenset[Var]:
    """The loops and sizes behind a bound's own variables, among which are the windows of its readers."""
    return own.difference(windows).union(*(windows[var].variables for var in own if var in windows))


def _direction(middle: Expr, loop: Var, windows: dict[Var, SlidingWindow]) -> int:
    """A guess from two sample steps. A wrong one costs only the reuse."""
    if not is_index_arithmetic(middle):
        return 1
    sample = {var: -MAX_SIZE if var in windows else 1 << 20 if var.is_size else 0 for var in middle.variables}
    return 1 if value_at(middle, sample | {loop: 16}) >= value_at(middle, sample) else -1
