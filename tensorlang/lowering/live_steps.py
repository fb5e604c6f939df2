"""Keep only the steps of a recurrence that are still to be read, in storage that wraps around.

    S[t] = f(S[t - 1]);  use S[T - 1]    becomes    S[t % 2] = f(S[(t - 1) % 2]);  use S[(T - 1) % 2]

One that is stored outside the loop where it is computed stops and resumes. Before each read it takes the
steps up to the last that is needed, and starts again from its first if an earlier one is gone:

    for (i) { for (t, done, i + 1 - done) { S[t % 2] = f(S[(t - 1) % 2]) };  use S[i % 2] }

Where a body has a `delay`, steps are counted beyond that: `S[t - D]` keeps `D + 1`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorlang.arith.monotonic import never_falls
from tensorlang.arith.regions import AxisBounds, Box, whole
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Buffer, Call, Cast, Expr, Int, Load, Op, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.stmt import Allocate, Let, LoopKind, Stmt, Store
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import INDEX, INT64
from tensorlang.lowering.bounds_inference import BoundsInference
from tensorlang.lowering.naming import BoundNames
from tensorlang.schedule.body import Body
from tensorlang.schedule.placement import Path, innermost
from tensorlang.schedule.stage import LoopLevel, Stage
from tensorlang.schedule.sweeps import Lookback, live_lookback_of

_SMALL_STEP = 256  # elements; in such a step a remainder costs more than a few spare rows do
_MOST_KEPT = 1 << 24  # steps; a higher bound says only how wide the type of an index is


class Site(NamedTuple):
    """Where a recurrence resumes: in a loop, or else just before a stage at the root."""

    place: LoopLevel | Stage
    prelude: list[Stmt]


@dataclass
class LiveSteps:
    dimension: int
    region: Box
    folds: dict[Buffer, Expr]  # how many steps each member keeps, if not all
    start: list[Stmt] = field(default_factory=list)  # where it is stored
    sites: list[Site] = field(default_factory=list)  # none if it is computed in one go, where it is stored


def in_order_of_steps(bodies: Mapping[Stage, Body]) -> dict[Stage, Body]:
    """With each nest in which a recurrence resumes as early as can be, ahead of what reads its last step."""

    def root_of(stage: Stage) -> Stage:
        while stage.compute_level and stage.compute_level.stage in bodies:
            stage = stage.compute_level.stage
        return stage

    first = [root_of(stage) for stage, body in bodies.items() if body.sweep and stage.stored_apart]
    early = [each for stage in first for each in stage.schedule.upstream(stage) if each in bodies]
    return {stage: bodies[stage] for stage in (*early, *bodies)}


class StepPlanner:
    def __init__(self, regions: BoundsInference, names: BoundNames, used: Collection[LoopLevel]) -> None:
        self.regions, self.placement, self.names, self.used = regions, regions.placement, names, used
        self.resumed: set[Stage] = set()
        self.checkpointed: set[Stage] = set()

    def plan(self, stage: Stage, region: Box) -> LiveSteps | None:
        """`region` is what the loop where it is computed needs. None leaves it as any other stage."""
        placement = self.placement
        body, computed, stored = placement.bodies[stage], placement.computed[stage], placement.stored[stage]
        back = live_lookback_of(body) if _steps_are_whole(stage, body) else None
        if computed == stored:
            return back and self._in_one_go(stage, region, back)
        if not placement.can_resume(stage):
            return None
        is_shared = bool(placement.readers_outside(stage))
        needed = self._needed(innermost(stored), body.buffers, placement.readers[stage])
        home = tuple(a if body.is_free(n) else b for n, (a, b) in enumerate(zip(needed, region, strict=True)))
        if (
            back
            and (is_shared or self._stays_put(region, stored))
            and (steps := self._resuming(stage, home, back))
        ):
            self.resumed.add(stage)
            return steps
        return LiveSteps(0, home, {}) if is_shared else None

    def _needed(self, level: LoopLevel | None, buffers: Sequence[Buffer], readers: Sequence[Stage]) -> Box:
        return self.regions.read_within(level, buffers, readers, whole(buffers[0].shape))

    def _in_one_go(self, stage: Stage, region: Box, back: Lookback) -> LiveSteps | None:
        """It stops at the last step that is read."""
        body, readers = self.placement.bodies[stage], self.placement.readers[stage]
        level, n = innermost(self.placement.computed[stage]), back.dimension
        span = region[n] if stage.is_output else self._needed(level, body.buffers, readers)[n]
        last = ends_of(span, body, back)[1]
        folds = {}
        for buffer in (each for each in body.buffers if each not in stage.schedule.results):
            kept: float = 0
            if any(buffer in self.placement.bodies[reader].reads for reader in readers):
                first = ends_of(self._needed(level, [buffer], readers)[n], body, back)[0]
                kept = min(self._most(last - first + 1, body, level), _count(span))
            if fold := _fold(max(kept, self._steps_in_use(stage, buffer, back)), region, body, back):
                folds[buffer] = fold
        return LiveSteps(n, between_steps(Linear(), last, region, body, back), folds) if folds else None

    def _most(self, steps: Linear, body: Body, level: LoopLevel | None) -> float:
        return self.regions.known_at(level).facts.greatest(steps - Linear.of(body.delay or make.ZERO))

    def _steps_in(self, span: AxisBounds, body: Body, place: LoopLevel | Stage | None) -> float:
        if not body.delay:
            return _count(span)
        level = place if isinstance(place, LoopLevel) else None
        return max(min(self._most(span.high - span.low + 1, body, level), _count(span)), 1)

    def _steps_in_use(self, stage: Stage, member: Buffer, back: Lookback) -> int:
        """While one is computed. It can replace the oldest, if that is read only where it is replaced."""
        placement, body = self.placement, self.placement.bodies[stage]
        if member in body.buffers[len(body.previous) :]:  # a map that has joined the sweep
            return 1
        previous, step = body.previous[body.buffers.index(member)], placement.step_around(stage)
        parts = [
            each
            for each, part in placement.bodies.items()
            if part.is_in_step and part.previous == body.previous
        ]
        is_safe = all(placement.computed[part] == step for part in parts) and not (parts and body.sweep[1:])
        oldest = Linear.of(body.axes[back.dimension]) - back.step * back.steps

        replaced = [oldest if n == back.dimension else Linear.of(axis) for n, axis in enumerate(body.axes)]
        for number, value in enumerate(body.values):
            for read in (node for node in walk(value) if isinstance(node, Load) and node.buffer is previous):
                indices = list(map(Linear.of, read.indices))
                is_newer = not (gap := indices[back.dimension] - oldest).terms and gap.constant != 0
                is_safe &= is_newer or (indices == replaced and number <= body.buffers.index(member))
        return max(back.steps, 1) if is_safe else back.steps + 1

    def _stays_put(self, region: Box, stored: Path) -> bool:
        """Whether no loop inside its storage moves its free axes, along which it would rather slide."""
        outer = {self.regions.variable(level) for level in stored}
        ends = (self.names.spelled_out(end) for span in region for end in (span.low, span.high))
        return all(var.is_size or var in outer for end in ends for var in end.variables)

    def _resuming(self, stage: Stage, region: Box, back: Lookback) -> LiveSteps | None:
        placement, body = self.placement, self.placement.bodies[stage]
        depth = len(placement.stored[stage])
        nests: dict[Stage, list[Stage]] = defaultdict(list)
        for reader in placement.readers[stage]:
            around = placement.around(reader)
            if (self.resumed | self.checkpointed) & {reader, *(level.stage for level in around)}:
                return None
            nests[around[depth].stage if around else reader].append(reader)
        found = [self._site(stage, root, readers, back) for root, readers in nests.items()]
        spans = dict(filter(None, found))
        if len(spans) < len(nests):
            return None
        kept = max(self._steps_in(span, body, place) for place, span in spans.items())
        counts = {b: max(kept, self._steps_in_use(stage, b, back)) for b in body.buffers}
        folds = {b: fold for b, count in counts.items() if (fold := _fold(count, region, body, back))}
        if len(folds) < len(counts):
            return None
        fewest = Linear.of(folds[min(counts, key=counts.__getitem__)])
        name = body.buffers[0].name
        done, resume, until = (
            Buffer(f"{name}_done", INDEX, ()),
            *map(Var.fresh, (f"{name}_resume", f"{name}_until")),
        )
        sites = []
        for place, span in spans.items():
            first, last = ends_of(span, body, back)
            is_held = make.le(Load(done, ()), (first + fewest).expr())
            prelude: list[Stmt] = [
                Let(resume, make.select(is_held, Load(done, ()), make.ZERO)),
                Let(until, last.expr()),
                Store(done, (), make.maximum(resume, make.add(until, 1))),
            ]
            sites.append(Site(place, prelude))
        end = make.sub(body.shape[back.dimension], 1)  # the clamps only tell the prover
        first, last = Linear.of(make.maximum(resume, 0)), Linear.of(make.minimum(until, end))
        return LiveSteps(
            back.dimension,
            between_steps(first, last, region, body, back),
            folds,
            [Allocate(done), Store(done, (), make.ZERO)],
            sites,
        )

    def _site(
        self, stage: Stage, root: Stage, readers: Sequence[Stage], back: Lookback
    ) -> tuple[LoopLevel | Stage, AxisBounds] | None:
        """The loop that the schedule names, or in another nest the outermost that reads only a few steps."""
        placement, body = self.placement, self.placement.bodies[stage]
        computed, depth = placement.computed[stage], len(placement.stored[stage])
        shared = placement.around_all_reads(readers, stage)
        is_named = shared[: len(computed)] == computed
        for path in [computed] if is_named else [shared[:n] for n in range(len(shared) + 1)]:
            level = innermost(path)
            if level and level not in self.used and any(reader is not level.stage for reader in readers):
                continue
            span = self._needed(level, body.buffers, readers)[back.dimension]
            if _fold(self._steps_in(span, body, level), (), body, back):
                is_forward = self._moves_on(ends_of(span, body, back)[0], path[depth:])
                return (level or root, span) if is_forward else None
        return None

    def _moves_on(self, first: Linear, path: Path) -> bool:
        """Whether the loops never go back to an earlier step, which would start the sweep again."""
        axes = {(level.stage, level.stage.loops.origins[level.loop]) for level in path}
        is_serial = all(stage.loops.kind(loop) in (LoopKind.SERIAL, LoopKind.UNROLL) for stage, loop in path)
        is_one_axis = len(axes) <= 1 and all(
            len(own) == 1 and stage.loops.is_in_order([*own]) for stage, own in axes
        )
        variables = frozenset(map(self.regions.variable, path))
        return is_serial and is_one_axis and never_falls(Linear.of(self.names.spelled_out(first)), variables)


def _steps_are_whole(stage: Stage, body: Body) -> bool:
    """Whether each step along the outermost axis of its sweep ends before the next begins."""
    loops, (axis, _) = stage.loops, body.sweep[0]
    own = loops.made_from([axis])
    tied = loops.made_from([each for n, each in enumerate(body.axes) if not body.is_free(n)])
    is_serial = all(loops.kind(loop) in (LoopKind.SERIAL, LoopKind.UNROLL) for loop in own)
    reducing = loops.made_from(body.reduce_axes)
    return (
        is_serial
        and tied[: len(own)] == own
        and all(loops.nest.index(x) > loops.nest.index(own[-1]) for x in reducing)
    )


def _count(span: AxisBounds) -> float:
    return span.capacity.value if isinstance(span.capacity, Int) else math.inf


def ends_of(span: AxisBounds, body: Body, back: Lookback) -> tuple[Linear, Linear]:
    """The first step and the last, counted in the order of the sweep."""
    end = Linear.of(body.shape[back.dimension]) - 1
    return (span.low, span.high) if back.step > 0 else (end - span.high, end - span.low)


def between_steps(first: Linear, last: Linear, region: Box, body: Body, back: Lookback) -> Box:
    n, size = back.dimension, body.shape[back.dimension]
    low, high = ends_of(AxisBounds(first, last, size), body, back)
    return (*region[:n], AxisBounds(low, high, size), *region[n + 1 :])


def _fold(steps: float, region: Box, body: Body, back: Lookback) -> Expr | None:
    """How many to store so as to keep that many steps, or None if that is not far fewer than all."""
    size = body.shape[back.dimension]
    if steps > _MOST_KEPT or (isinstance(size, Int) and 2 * steps > size.value):
        return None
    is_small = math.prod(_count(span) for n, span in enumerate(region) if n != back.dimension) <= _SMALL_STEP
    if not body.delay:
        return Int(1 << (int(steps) - 1).bit_length() if is_small else int(steps))
    count = make.maximum(make.minimum(make.add(body.delay, int(steps)), size), 1)
    spare_bits = Call("count_leading_zeros", (make.cast(INT64, make.sub(count, 1)),))
    power = make.binary(Op.SHL, Int(1, INT64), make.sub(Int(64, INT64), spare_bits))
    return Cast(INDEX, power) if is_small else count


def wrapped(index: Expr, fold: Expr) -> Expr:
    """The remainder. One by a power of two that only the call knows takes no division either."""
    match fold:
        case Cast(_, Binary(Op.SHL, Int(1)) as power):
            return Cast(INDEX, make.binary(Op.AND, make.cast(INT64, index), make.sub(power, 1)))
    return make.mod(index, fold)
