"""Turn a schedule into one statement: give each stage its region, its storage and its loops, in its place."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tensorlang.arith.regions import LARGEST_TILE, Box, intersect, whole
from tensorlang.arith.simplify import Simplifier
from tensorlang.errors import ScheduleError
from tensorlang.ir import make
from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Buffer, Expr, Int, Load, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label
from tensorlang.ir.stmt import Allocate, For, LoopKind, Prefetch, Stmt, Store, block, statements_of
from tensorlang.ir.traverse import rewrite, substitute
from tensorlang.lowering.bands import in_bands
from tensorlang.lowering.bounds_inference import BoundsInference, aligned, period_of
from tensorlang.lowering.checkpoints import Checkpoints, Place, plan_checkpoints
from tensorlang.lowering.live_steps import LiveSteps, StepPlanner, wrapped
from tensorlang.lowering.naming import BoundNames
from tensorlang.lowering.nest import Nest
from tensorlang.lowering.produce import Marker, produce
from tensorlang.lowering.sliding import SlidingWindow, find_window
from tensorlang.lowering.specialize import specialize
from tensorlang.schedule.body import Body
from tensorlang.schedule.layout import StorageDim
from tensorlang.schedule.placement import Path, Placement, innermost
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import LoopLevel, PrefetchDirective, Stage
from tensorlang.target import CACHE_LINE

_FEW_PREFETCHES = 4  # along one dimension; a loop over so few would cost more than they do

Wrapper = Callable[[Stage, Stmt], Stmt]  # adds to the loops of a stage, as the profiler does


class _Storage(NamedTuple):
    """Where the elements of a staged tensor lie."""

    buffer: Buffer
    origin: tuple[Expr, ...]
    folds: Mapping[int, Expr]  # dimensions that wrap around
    parts: tuple[StorageDim, ...]

    def place(self, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        inside = [
            wrapped(index, self.folds[n]) if n in self.folds else make.sub(index, first)
            for n, (index, first) in enumerate(zip(indices, self.origin, strict=True))
        ]
        return tuple(part.coordinate(inside) for part in self.parts) if self.parts else tuple(inside)


def realize(
    schedule: Schedule,
    bodies: Mapping[Stage, Body],
    root: Simplifier,
    wrap: Wrapper | None,
    mark: Marker | None,
) -> Stmt:
    return _Realizer(schedule, Placement(schedule, bodies), root, wrap, mark).statement()


def _has_clamped_vectors(stage: Stage, body: Body, axis: Var) -> bool:
    loops = stage.loops
    if not any(loops.kind(loop) is LoopKind.VECTORIZE for loop in loops.made_from([axis])):
        return False
    return any(Linear.of(index).slope(axis) is None for load in body.loads for index in load.indices)


def _first(folded: int, rank: int) -> tuple[StorageDim, ...]:
    """A folded dimension comes first in storage, so that each step is one block."""
    return tuple(map(StorageDim, sorted(range(rank), key=lambda each: each != folded)))


def _task_around_sweep(stage: Stage, body: Body) -> LoopLevel | None:
    """A parallel loop in each step of which some channels take their whole sweep."""
    loops, free = stage.loops, {axis for n, axis in enumerate(body.axes) if body.is_free(n)}
    outer = itertools.takewhile(lambda loop: loops.origins[loop] <= free, loops.nest)
    return next((LoopLevel(stage, loop) for loop in outer if loops.kind(loop) is LoopKind.PARALLEL), None)


class _Realizer:
    def __init__(
        self,
        schedule: Schedule,
        placement: Placement,
        root: Simplifier,
        wrap: Wrapper | None,
        mark: Marker | None,
    ) -> None:
        self.schedule, self.placement, self.wrap, self.mark = schedule, placement, wrap, mark
        self.regions = BoundsInference(placement, root)
        self.storage: dict[Buffer, _Storage] = {}
        recurrences = (body for body in placement.bodies.values() if body.sweep)
        self.written = {
            a: b for each in recurrences for a, b in zip(each.previous, each.buffers, strict=False)
        }
        self.windows: list[SlidingWindow] = []
        self.names = BoundNames()
        # What runs at the top of each loop: first what sets it up, then its producers in order.
        self.setup: dict[LoopLevel | None, list[Stmt]] = defaultdict(list)
        self.producers: dict[LoopLevel | None, list[Stmt]] = defaultdict(list)
        self.private: dict[Buffer, LoopLevel] = {}  # members of a recurrence that each task keeps for itself
        self.live: dict[Stage, LiveSteps] = {}
        self.checkpoints: dict[Stage, Checkpoints] = {}
        self.fetches: dict[Place, list[Stmt]] = defaultdict(list)
        self.resumptions: dict[Stage, list[Stmt]] = defaultdict(
            list
        )  # what runs just before a stage at the root

    def statement(self) -> Stmt:
        placement = self.placement
        fetches = [
            (placement.path_to_prefetch(stage, each), each)
            for stage in placement.bodies
            for each in stage.prefetches
            if not (isinstance(data := each.buffer.source, Data) and data.values)  # those are compiled in
        ]
        paths = [*placement.computed.values(), *placement.stored.values(), *(path for path, _ in fetches)]
        used = {path[-1] for path in paths if path}
        planner = StepPlanner(self.regions, self.names, used)
        for stage, body in reversed(list(placement.bodies.items())):
            levels = [level for level in placement.computed[stage] if level in used]
            periods = [period_of(stage, body, axis) for axis in body.axes]
            region = self.regions.infer(stage, levels, periods)
            if checkpoints := plan_checkpoints(stage, self.regions, planner.resumed):
                planner.checkpointed.add(stage)
                self._plan_checkpoints(stage, checkpoints)
            elif body.sweep and (live := planner.plan(stage, region)):
                self._plan_steps(stage, live)
            else:
                self._plan(stage, region, periods)
        for path, fetch in fetches:
            self.setup[path[-1]].append(self._prefetch(path, fetch))
        for stage in placement.bodies:
            self._emit(stage)
        return rewrite(block(self._prologue(None)), self._relocate)

    def _prologue(self, level: LoopLevel | None) -> list[Stmt]:
        return self.setup[level] + self.producers[level] + (self.fetches[level] if level else [])

    def _plan_checkpoints(self, stage: Stage, checkpoints: Checkpoints) -> None:
        body, n = checkpoints.body, checkpoints.back.dimension
        self.checkpoints[stage] = checkpoints
        kept = whole((*body.shape[:n], checkpoints.ring, *body.shape[n + 1 :]))
        self._store(body.buffers, kept, {n: checkpoints.ring}, stage.parts or _first(n, len(kept)))
        self.regions.nests[stage] = Nest(stage, body, checkpoints.region, self.regions.root)

    def _plan_steps(self, stage: Stage, live: LiveSteps) -> None:
        body, home = self.placement.bodies[stage], innermost(self.placement.stored[stage])
        self.live[stage], n = live, live.dimension
        self.setup[home] += live.start
        order = _first(n, len(body.axes))
        reach = tuple(span if body.is_free(m) else whole(body.shape)[m] for m, span in enumerate(live.region))
        inside = self.placement.computed[stage][len(self.placement.stored[stage]) :]
        self.regions.boxes.update({(stage, level): reach for level in inside})  # it may run outside them too
        self.regions.nests[stage] = Nest(stage, body, live.region, self.regions.known_at(home))
        read = {b for each in self.placement.readers[stage] for b in self.placement.bodies[each].reads}
        task = None if live.sites else _task_around_sweep(stage, body)
        for buffer in body.buffers:
            kept = list(reach)
            if task and buffer in live.folds and buffer not in read:  # or threads would fight over its lines
                own, self.private[buffer] = self._touched((task,), buffer), task
                kept = [own[m] if body.is_free(m) else span for m, span in enumerate(reach)]
            folds = {n: live.folds[buffer]} if buffer in live.folds else {}
            room = folds.get(n, kept[n].capacity)
            if isinstance(room, Int) and room.value > LARGEST_TILE:  # it may be far longer than the sweep
                room = make.minimum(body.shape[n], room)
            kept[n] = kept[n]._replace(capacity=room)
            self._store([buffer], tuple(kept), folds, stage.parts or order * bool(folds))

    def _plan(self, stage: Stage, region: Box, periods: Sequence[int]) -> None:
        body = self.placement.bodies[stage]
        computed, stored = self.placement.computed[stage], self.placement.stored[stage]
        kept = region
        free = [n for n in range(len(region)) if body.is_free(n)]
        between = [self.regions.variable(level) for level in computed[len(stored) :]]
        folds: dict[int, Expr] = {}
        if window := find_window(body.buffers[0].name, region, between, free, self.windows, self.names):
            n = window.dimension
            self.windows.append(window)
            self.setup[innermost(computed[: -window.loops])] += window.start()
            self.setup[computed[-1]] += window.advance()
            fresh = aligned(window.fresh, periods[n])._replace(capacity=window.fresh.capacity)
            region = self.regions.boxes[stage, computed[-1]] = (*kept[:n], fresh, *kept[n + 1 :])
            if self._can_fold(stage, window):
                folds[n] = window.needed.capacity
            else:
                swept = self.regions.boxes[stage, stored[-1]] if stored else whole(body.shape)
                kept = (*kept[:n], swept[n], *kept[n + 1 :])
        level = innermost(computed)
        dense = [n for n, axis in enumerate(body.axes) if _has_clamped_vectors(stage, body, axis)]
        short, lets, known = self.names.shorten(body.buffers[0], region, self.regions.known_at(level), dense)
        self.setup[level] += lets
        self._store(
            body.buffers,
            tuple(new if old is span else span for span, old, new in zip(kept, region, short, strict=True)),
            folds,
            stage.parts,
        )
        self.regions.nests[stage] = Nest(stage, body, short, known)

    def _can_fold(self, stage: Stage, window: SlidingWindow) -> bool:
        """Vectors along a dimension that wraps around would be gathers, and all of one needs no wrapping."""
        body = self.placement.bodies[stage]
        users = [stage, *self.placement.readers[stage]]
        vectorized = any(LoopKind.VECTORIZE in user.loops.kinds.values() for user in users)
        is_last = window.dimension == len(body.axes) - 1
        capacity = window.needed.capacity
        is_part = isinstance(capacity, Int) and capacity is not body.shape[window.dimension]
        return is_part and not (vectorized and is_last)

    def _store(
        self, buffers: Sequence[Buffer], box: Box, folds: Mapping[int, Expr], parts: tuple[StorageDim, ...]
    ) -> None:
        shape = [span.capacity for span in box]
        laid_out = tuple(self.regions.root(part.size(shape)) for part in parts) or tuple(shape)
        for buffer in buffers:
            if buffer in self.schedule.results:  # its siblings may still be scratch
                continue
            scratch = dataclasses.replace(buffer, shape=laid_out, source=None)
            self.storage[buffer] = _Storage(scratch, tuple(span.low.expr() for span in box), folds, parts)

    def _emit(self, stage: Stage) -> None:
        computed, stored = (innermost(t[stage]) for t in (self.placement.computed, self.placement.stored))
        buffers = [buffer for buffer in self.placement.bodies[stage].buffers if buffer in self.storage]
        for buffer in buffers:
            allocation = Allocate(self.storage[buffer].buffer)
            if task := self.private.get(buffer):  # ahead of the producers that are placed there
                self.setup[task].append(allocation)
            else:
                self.producers[stored].append(allocation)
        loops = produce(
            self.regions.nests[stage], lambda loop: self._prologue(LoopLevel(stage, loop)), self.mark
        )
        if stage.banding:
            loops = in_bands(loops, self.regions.nests[stage], stage.banding)
        if stage.specializations:
            loops = specialize(rewrite(loops, self._relocate), stage.specializations, self.regions.root)
        statements = [*self.fetches[stage], *statements_of(self.wrap(stage, loops) if self.wrap else loops)]
        if checkpoints := self.checkpoints.get(stage):
            for site in checkpoints.spans:  # ahead of those of its producers, whose rings it moves
                self.fetches[site].insert(0, checkpoints.fetch(site, statements))
            statements = checkpoints.start()
        live = self.live.get(stage)
        for place, prelude in live.sites if live else ():
            ahead = self.producers[place] if isinstance(place, LoopLevel) else self.resumptions[place]
            ahead.append(block([*prelude, *statements]))
        if not (live and live.sites):
            self.producers[stored if live else computed] += [*self.resumptions[stage], *statements]

    def _relocate(self, node: IRNode) -> IRNode:
        if isinstance(node, Load) and node.buffer in self.written:
            node = node.replace(buffer=self.written[node.buffer])
        if isinstance(node, Load | Store | Prefetch) and (storage := self.storage.get(node.buffer)):
            return node.replace(buffer=storage.buffer, indices=storage.place(node.indices))
        return node

    def _touched(self, path: Path, buffer: Buffer) -> Box:
        """What one step of the loop reads of a buffer, or writes of its own stage's."""
        placement, level = self.placement, path[-1]
        producer = self.schedule.stages.get(buffer)
        if producer is level.stage:
            nest = self.regions.nests[producer]
            ranges = nest.bounds_within(producer.loops.nest.index(level.loop)).ranges
            known = self.regions.known_at(level)
            return tuple(
                intersect(ranges[axis], span, span.capacity, known) for axis, span in nest.spans.items()
            )
        refusal = f"cannot prefetch {label(buffer.name)} at {level}"
        inside = [stage for stage in placement.bodies if level in placement.around(stage)]
        readers = [stage for stage in inside if buffer in placement.bodies[stage].reads]
        if not readers:
            raise ScheduleError(f"{refusal}: it is inlined, or nothing in that loop reads it.")
        if producer in inside:
            raise ScheduleError(
                f"{refusal}: it is computed in that loop, so there is nothing to fetch ahead."
            )
        return self.regions.read_within(level, [buffer], readers, whole(buffer.shape))

    def _prefetch(self, path: Path, fetch: PrefetchDirective) -> Stmt:
        level, buffer = path[-1], fetch.buffer
        box = self._touched(path, buffer)
        var = self.regions.variable(level)
        ahead = {var: make.add(var, fetch.distance)}
        steps = [Var.fresh("line" if n == len(box) - 1 else "row") for n in range(len(box))]
        strides = [1] * (len(box) - 1) + [CACHE_LINE // buffer.dtype.itemsize]
        indices = [
            make.add(substitute(span.low.expr(), ahead), make.mul(stride, step))
            for span, step, stride in zip(box, steps, strides, strict=False)
        ]
        statement: Stmt = Prefetch(buffer, tuple(indices))
        for span, step, stride in reversed(list(zip(box, steps, strides, strict=False))):
            count = span.capacity if isinstance(span.capacity, Int) else (span.high - span.low + 1).expr()
            count = make.ceildiv(count, stride)
            if isinstance(count, Int) and count.value <= _FEW_PREFETCHES:
                statement = block(substitute(statement, {step: Int(n)}) for n in range(count.value))
            else:
                statement = For(step, make.ZERO, count, LoopKind.SERIAL, statement)
        return statement
