"""A recurrence that keeps a segment of its steps, and the state before each segment. Readers may go any way.

    for (t, last to first) { use S[t] }    becomes
    for (t, last to first) { if (S[t] is gone) { go back to the checkpoint before t }
                             take the steps up to t;  use S[t % ring] }

A segment has about as many steps as there are segments, so memory grows with the square root of the steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import cast

from tensorlang.arith.regions import AxisBounds, Box, whole
from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Call, Expr, Int, Load, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.stmt import Allocate, For, If, Let, LoopKind, Stmt, Store, block
from tensorlang.ir.types import FLOAT64, INDEX
from tensorlang.lowering.bounds_inference import BoundsInference
from tensorlang.lowering.live_steps import between_steps, ends_of
from tensorlang.schedule.body import Body
from tensorlang.schedule.placement import Placement, innermost
from tensorlang.schedule.stage import LoopLevel, Stage
from tensorlang.schedule.sweeps import Lookback, lookback_of

Place = LoopLevel | Stage  # the end of a loop's producers, or just before a stage

MOST_AT_ONCE = 32  # steps that a reader fetches, beyond those that a step reads
_SERIAL = (LoopKind.SERIAL, LoopKind.UNROLL)


def segment_length(steps: Expr, kept: int) -> Expr:
    """At which the checkpoints, of `kept` steps each, take as much memory as the ring."""
    kept = max(kept, 1)
    if isinstance(steps, Int):
        return Int(max(math.isqrt(max(steps.value, 0) * kept), kept))
    root = Call("sqrt", (make.cast(FLOAT64, make.mul(make.maximum(steps, 0), kept)),))
    return make.maximum(make.cast(INDEX, root), kept)


@dataclass
class Checkpoints:
    body: Body
    back: Lookback
    spans: dict[Place, AxisBounds]  # the steps that are read after each place

    def __post_init__(self) -> None:
        name, shape, n = self.body.buffers[0].name, self.body.shape, self.back.dimension
        self.length = segment_length(shape[n], self.back.steps)
        widest = (span.capacity.value for span in self.spans.values() if isinstance(span.capacity, Int))
        self.ring = make.add(self.length, max(self.back.steps + 1, *widest))
        rows = make.add(make.floordiv(shape[n], self.length), 1), Int(self.back.steps)
        self._saved = {
            member: Buffer(f"{member.name}_checkpoints", member.dtype, (*rows, *shape[:n], *shape[n + 1 :]))
            for member in self.body.buffers
        }
        # The ring has the steps from `oldest` up to `done`. Those before `reached` have run at least once.
        self._counts = [Buffer(f"{name}_{role}", INDEX, ()) for role in ("oldest", "done", "reached")]
        self._resume, self._until = Var.fresh(f"{name}_resume"), Var.fresh(f"{name}_until")

    @property
    def region(self) -> Box:
        """What its loops compute each time that they run. The clamps only tell the prover."""
        end = make.sub(self.body.shape[self.back.dimension], 1)
        first, last = Linear.of(make.maximum(self._resume, 0)), Linear.of(make.minimum(self._until, end))
        return between_steps(first, last, whole(self.body.shape), self.body, self.back)

    def start(self) -> list[Stmt]:
        allocations = map(Allocate, (*self._saved.values(), *self._counts))
        return [*allocations, *(Store(count, (), make.ZERO) for count in self._counts)]

    def fetch(self, place: Place, steps: Sequence[Stmt]) -> Stmt:
        """Fill the ring with what is read after that place."""
        name = self.body.buffers[0].name
        oldest, done, reached = (Load(count, ()) for count in self._counts)
        roles = ("first", "last", "length", "nearest", "begun", "segment")
        first, last, length, nearest, begun, segment = (Var.fresh(f"{name}_{role}") for role in roles)
        ends = (end.expr() for end in ends_of(self.spans[place], self.body, self.back))
        there, own = make.mul(nearest, length), make.mul(segment, length)
        is_gone = make.lt(first, make.maximum(oldest, make.sub(done, self.ring)))
        restore = [
            self._copies(nearest, there, lambda saved, step: Store(step.buffer, step.indices, saved)),
            Store(oldest.buffer, (), make.sub(there, self.back.steps)),
            Store(done.buffer, (), there),
        ]
        save = self._copies(segment, own, lambda saved, step: Store(saved.buffer, saved.indices, step))
        run = [
            Let(self._resume, done),
            Let(self._until, make.minimum(last, make.add(own, make.sub(length, 1)))),
            If(make.eq(self._resume, own), save),
            *steps,
            Store(done.buffer, (), make.add(self._until, 1)),
            Store(reached.buffer, (), make.maximum(reached, done)),
        ]
        count = make.sub(make.add(make.floordiv(last, length), 1), begun)
        onward = [
            Let(begun, make.floordiv(done, length)),
            For(segment, begun, count, LoopKind.SERIAL, block(run)),
        ]
        known = make.maximum(make.minimum(first, make.sub(reached, 1)), 0)
        return block(
            [
                *map(Let, (first, last, length), (*ends, self.length)),
                Let(nearest, make.floordiv(known, length)),
                If(make.any_of([is_gone, make.gt(there, done)]), block(restore)),
                If(make.le(done, last), block(onward)),
            ]
        )

    def _copies(self, segment: Var, start: Expr, copy: Callable[[Load, Load], Stmt]) -> Stmt:
        """Between a checkpoint and the steps before its segment."""
        n, step, kept = self.back
        shape, row = self.body.shape, Var.fresh("row")
        axes = [Var.fresh(axis.name) for axis in self.body.axes]
        number = make.add(make.sub(start, kept), row)
        at = (*axes[:n], number if step > 0 else make.sub(make.sub(shape[n], 1), number), *axes[n + 1 :])
        saved = (segment, row, *axes[:n], *axes[n + 1 :])
        statement = block(copy(Load(own, saved), Load(member, at)) for member, own in self._saved.items())
        for axis, size in reversed(
            list(zip(saved[1:], self._saved[self.body.buffers[0]].shape[1:], strict=True))
        ):
            statement = For(axis, make.ZERO, size, LoopKind.SERIAL, statement)
        return If(make.gt(segment, 0), statement)


def plan_checkpoints(stage: Stage, regions: BoundsInference, resumed: Set[Stage]) -> Checkpoints | None:
    """None unless each reader has a serial loop that reads only a few steps."""
    placement = regions.placement
    if not (back := _lookback(stage, placement)):
        return None
    spans = {}
    for reader in placement.readers[stage]:
        if not (site := _site(reader, regions, resumed)):
            return None
        spans[site[0]] = site[1][stage]
    return Checkpoints(placement.bodies[stage], back, spans)


def _lookback(stage: Stage, placement: Placement) -> Lookback | None:
    is_apart = stage.has_checkpoints and not (stage.compute_level or stage.is_output)
    return lookback_of(placement.bodies[stage]) if is_apart else None


def _site(
    reader: Stage, regions: BoundsInference, resumed: Set[Stage]
) -> tuple[Place, dict[Stage, AxisBounds]] | None:
    """One fetch may undo another, so a reader has one place for all of its own, with no other inside it."""
    placement = regions.placement
    readers = {x: placement.readers[x] for x in placement.bodies if _lookback(x, placement)}
    own = [each for each in readers if reader in readers[each]]
    inner = (placement.computed[each] for others in readers.values() for each in others)
    depths = (n + 1 for path in inner for n, level in enumerate(path) if level.stage is reader)
    outside = len(placement.computed[reader])
    around = min((placement.around_all_reads([reader], each) for each in own), key=len)
    for depth in range(max(depths, default=outside), len(around) + 1):
        path = around[:depth]
        is_serial = all(x.loops.kind(loop) in _SERIAL and not x.banding for x, loop in path)
        if not (is_serial and resumed.isdisjoint([reader, *(level.stage for level in path)])):
            return None
        spans = {each: _few_steps(each, reader, innermost(path), regions) for each in own}
        if all(spans.values()):
            return path[-1] if depth > outside else reader, cast(dict[Stage, AxisBounds], spans)
    return None


def _few_steps(
    stage: Stage, reader: Stage, level: LoopLevel | None, regions: BoundsInference
) -> AxisBounds | None:
    body, back = regions.placement.bodies[stage], cast(Lookback, _lookback(stage, regions.placement))
    span = regions.read_within(level, body.buffers, [reader], whole(body.shape))[back.dimension]
    is_part = isinstance(span.capacity, Int) and span.capacity is not body.shape[back.dimension]
    return span if is_part and cast(Int, span.capacity).value <= back.steps + MOST_AT_ONCE else None
