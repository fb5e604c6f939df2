"""Sliding windows: compute only what the steps before have not, and keep only what is still needed.

    for (y) { compute P[y .. y + 2]; use it }    becomes
    for (y) { compute P[max(y, resume) .. y + 2] into rows modulo 3; use it }

The window notes at run time which rows it holds, and starts afresh whenever the next region begins before
them. So it is right for any pattern of reads, with no proof that they move one way.
"""

from __future__ import annotations

from dataclasses import dataclass

from tensorlang.arith.numeric import value_at
from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Expr, Int, Load, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.stmt import Allocate, Let, Stmt, Store
from tensorlang.ir.types import INDEX, MAX_SIZE
from tensorlang.lowering.nest import Box, Span


@dataclass(frozen=True)
class Window:
    dimension: int
    loops: int  # how many of the innermost loops it slides along
    step: int  # 1 if it moves toward higher indices, else -1
    needed: Span
    held: Buffer  # the first index held and the one after the last, both times `step`
    resume: Var

    @property
    def fresh(self) -> Span:
        """What this step has to compute."""
        low, high, _ = self.needed
        if self.step > 0:
            return self.needed._replace(low=Linear.of(make.maximum(low.expr(), self.resume)))
        return self.needed._replace(high=Linear.of(make.minimum(high.expr(), make.sub(0, self.resume))))

    def start(self) -> list[Stmt]:
        return [Allocate(self.held), *(Store(self.held, (Int(n),), Int(2 * MAX_SIZE)) for n in (0, 1))]

    def advance(self) -> list[Stmt]:
        first, last = (end * self.step for end in self.needed[:2][:: self.step])
        begin, end = Load(self.held, (Int(0),)), Load(self.held, (Int(1),))
        return [
            Let(self.resume, make.select(make.le(begin, first.expr()), end, first.expr())),
            Store(self.held, (Int(0),), first.expr()),
            Store(self.held, (Int(1),), make.maximum(self.resume, (last + 1).expr())),
        ]


def find_window(
    name: str, needed: Box, loops: list[Var], free: list[int], others: list[Window]
) -> Window | None:
    """A window along the innermost of `loops` that move the region in one free dimension at most."""
    earlier = {window.resume: window for window in others}
    depends = [_variables(span, earlier) for span in needed]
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
    span = needed[dimension]
    movers = [loop for loop in loops if loop in depends[dimension]]
    step = _direction(span, movers[-1], earlier) if movers else 1
    held = Buffer(f"{name}_window", INDEX, (Int(2),))
    return Window(dimension, count, step, span, held, Var.fresh(f"{name}_resume"))


def _variables(span: Span, windows: dict[Var, Window]) -> set[Var]:
    """Those that it depends on, through the windows of its readers too."""
    found: set[Var] = set()
    pending = [span]
    while pending:
        low, high, _ = pending.pop()
        new = (low.expr().variables | high.expr().variables) - found
        found |= new
        pending += [windows[var].needed for var in new if var in windows]
    return found


def _direction(span: Span, loop: Var, windows: dict[Var, Window]) -> int:
    """A guess from two sample steps. A wrong one costs only the reuse."""
    middle: Expr = make.add(span.low.expr(), span.high.expr())
    sample = {var: -MAX_SIZE if var in windows else 1 << 20 if var.is_size else 0 for var in middle.variables}
    return 1 if value_at(middle, sample | {loop: 16}) >= value_at(middle, sample) else -1
