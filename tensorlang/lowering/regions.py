"""Bounds inference: the part of a tensor that one step of a loop reads.

    for (yo) { for (yi, 0, 8) { out[8 * yo + yi] = P[8 * yo + yi] + P[8 * yo + yi + 2] } }

One step of `yo` reads P from `8 * yo` to `8 * yo + 9`, cut to P's shape.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from tensorlang.arith.interval import Interval, Intervals
from tensorlang.arith.normal import extreme
from tensorlang.arith.simplify import Simplifier
from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Expr, Int, Op
from tensorlang.ir.linear import Linear
from tensorlang.lowering.nest import LARGEST_TILE, AxisBounds, Box, Nest, whole
from tensorlang.schedule.placement import Placement
from tensorlang.schedule.stage import LoopLevel, Stage

_UNREAD = Interval(Linear(), Linear(None, -1))  # its only read was in an index that an inlined stage ignores


class BoundsInference:
    """Filled in from the outputs back, so that a stage's readers are known before it is."""

    def __init__(self, placement: Placement, root: Simplifier) -> None:
        self.placement, self.root = placement, root
        self.nests: dict[Stage, Nest] = {}
        self.boxes: dict[
            tuple[Stage, LoopLevel], Box
        ] = {}  # what a stage computes in one step of a loop around it
        self._readers: dict[tuple[Stage, LoopLevel], tuple[Intervals, bool]] = {}

    def known_at(self, level: LoopLevel | None) -> Simplifier:
        return (
            self.nests[level.stage].inside[level.stage.loops.nest.index(level.loop)] if level else self.root
        )

    def infer(self, stage: Stage, levels: Sequence[LoopLevel]) -> Box:
        """Find its region at each of these loops around it, outermost first, and return the last."""
        body = self.placement.bodies[stage]
        box = everything = whole(body.shape)
        for level in levels:
            needed = self.read_within(level, body.buffers, self.placement.readers[stage], box)
            box = tuple(span if body.is_free(n) else everything[n] for n, span in enumerate(needed))
            self.boxes[stage, level] = box
        return box

    def read_within(
        self, level: LoopLevel, buffers: Sequence[Buffer], readers: Iterable[Stage], outer: Box
    ) -> Box:
        """What the readers read of the buffers in one step of the loop. It lies within `outer`."""
        known, shape = self.known_at(level), buffers[0].shape
        reads: list[list[Interval]] = [[] for _ in shape]
        monotonic = True
        for reader in readers:
            bounds, steady = self._bounds(reader, level)
            loads = [load for load in self.placement.bodies[reader].loads if load.buffer in buffers]
            for n, intervals in enumerate(reads):
                intervals += map(bounds, dict.fromkeys(known(load.indices[n]) for load in loads))
            monotonic &= steady and bounds.monotonic
        union = Intervals(known, {}).union
        # Monotonic bounds lie within those of the outer loops by themselves.
        limits = whole(shape) if monotonic else outer
        return tuple(
            cut(functools.reduce(union, intervals or [_UNREAD]), limit, around.capacity, known)
            for intervals, limit, around in zip(reads, limits, outer, strict=True)
        )

    def _bounds(self, reader: Stage, level: LoopLevel) -> tuple[Intervals, bool]:
        if (reader, level) not in self._readers:
            known, body = self.known_at(level), self.placement.bodies[reader]
            if reader is level.stage:
                ranges, monotonic = self.nests[reader].ranges_within(reader.loops.nest.index(level.loop))
            else:
                spans = zip(body.axes, self.boxes[reader, level], strict=True)
                ranges, monotonic = {axis: Interval(span.low, span.high) for axis, span in spans}, True
                for axis in body.reduce_axes:
                    bounds = Intervals(known, ranges)
                    most = bounds(body.extents[axis]).high
                    ranges[axis], monotonic = (
                        Interval(Linear(), most and most - 1),
                        monotonic and bounds.monotonic,
                    )
            self._readers[reader, level] = Intervals(known, ranges), monotonic
        return self._readers[reader, level]


def cut(needed: Interval, limit: AxisBounds, capacity: Expr, known: Simplifier) -> AxisBounds:
    facts = known.facts
    low = extreme(facts, Op.MAX, limit.low, *filter(None, [needed.low]))
    high = extreme(facts, Op.MIN, limit.high, *filter(None, [needed.high]))
    counts = [high - low + 1]
    if needed.low and needed.high:
        counts.append(known.form((needed.high - needed.low + 1).expr()))
    if (most := min(map(facts.greatest, counts))) < math.inf:
        fixed = max(int(most), 1)
        is_tile = fixed <= LARGEST_TILE and not isinstance(capacity, Int)
        return AxisBounds(low, high, Int(fixed) if is_tile else make.minimum(capacity, fixed))
    for count in (known(count.expr()) for count in counts):
        if all(var.is_size for var in count.variables) and not isinstance(capacity, Int):
            return AxisBounds(low, high, known(make.minimum(count, capacity)))
    return AxisBounds(low, high, capacity)
