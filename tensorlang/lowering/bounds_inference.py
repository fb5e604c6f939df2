"""Bounds inference: the part of a tensor that one step of a loop reads.

    for (yo) { for (yi, 0, 8) { out[8 * yo + yi] = P[8 * yo + yi] + P[8 * yo + yi + 2] } }

One step of `yo` reads P from `8 * yo` to `8 * yo + 9`, cut to P's shape.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorlang.arith.interval import Intervals
from tensorlang.arith.regions import AxisBounds, Box, intersect, region_read, whole
from tensorlang.arith.simplify import Simplifier
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Buffer, Int, Op, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.stmt import LoopKind
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import INDEX
from tensorlang.lowering.nest import Nest
from tensorlang.schedule.body import Body
from tensorlang.schedule.loops import Fuse, Split
from tensorlang.schedule.placement import Placement
from tensorlang.schedule.stage import LoopLevel, Stage


def period_of(stage: Stage, body: Body, axis: Var) -> int:
    """The factor of an axis's first split, if the body divides by it and the rest is unrolled or fused."""
    split = next((r for r in stage.loops.relations if isinstance(r, Split) and r.whole is axis), None)
    fused = {part for r in stage.loops.relations if isinstance(r, Fuse) for part in (r.outer, r.inner)}
    if not split or not (split.inner in fused or stage.loops.kind(split.inner) is LoopKind.UNROLL):
        return 1
    nodes = walk(*body.values, enter=lambda node: axis in node.variables)
    divisors = (
        n.b for n in nodes if isinstance(n, Binary) and n.op in (Op.FLOORDIV, Op.MOD) and n.dtype == INDEX
    )
    return split.factor if Int(split.factor) in divisors else 1


def aligned(span: AxisBounds, period: int, has_parts: bool = False) -> AxisBounds:
    """From a multiple of the period, so that each unrolled step knows its remainder.

    One that knows it already stays as it is, unless it must hold parts that are aligned in their turn.
    """
    if not (rest := span.low.multiples(period)[1]).terms:
        early = rest.constant * has_parts
        return AxisBounds(span.low - early, span.high, make.add(span.capacity, early))
    low = Linear.of(make.floordiv(span.low.expr(), period)) * period
    return AxisBounds(low, span.high, make.add(span.capacity, period - 1))


class BoundsInference:
    """Filled in from the outputs back, so that a stage's readers are known before it is."""

    def __init__(self, placement: Placement, root: Simplifier) -> None:
        self.placement, self.root = placement, root
        self.nests: dict[Stage, Nest] = {}
        self.boxes: dict[tuple[Stage, LoopLevel], Box] = {}  # what it computes in one step of that loop
        self._readers: dict[tuple[Stage, LoopLevel | None], Intervals] = {}

    def known_at(self, level: LoopLevel | None) -> Simplifier:
        return (
            self.nests[level.stage].inside[level.stage.loops.nest.index(level.loop)] if level else self.root
        )

    def variable(self, level: LoopLevel) -> Var:
        return self.nests[level.stage].headers[level.stage.loops.nest.index(level.loop)].var

    def infer(self, stage: Stage, levels: Sequence[LoopLevel], periods: Sequence[int]) -> Box:
        """Find its region at each of these loops around it, outermost first, and return the last."""
        body = self.placement.bodies[stage]
        box = everything = whole(body.shape)
        for level in levels:
            readers = self.placement.readers[stage]
            if body.sweep:  # it may have readers in other nests too
                readers = [each for each in readers if level in self.placement.around(each)]
            needed = self.read_within(level, body.buffers, readers, box)
            has_parts = level != levels[-1] or self.placement.stored[stage] != self.placement.computed[stage]
            box = tuple(
                aligned(span, periods[n], has_parts) if body.is_free(n) else everything[n]
                for n, span in enumerate(needed)
            )
            self.boxes[stage, level] = box
        return box

    def read_within(
        self, level: LoopLevel | None, buffers: Sequence[Buffer], readers: Iterable[Stage], outer: Box
    ) -> Box:
        """What the readers read of the buffers in one step of the loop. It lies within `outer`."""
        known, shape = self.known_at(level), buffers[0].shape
        bounds = {reader: self._bounds(reader, level) for reader in readers}
        loads = ((load, bounds[reader]) for reader in bounds for load in self.placement.bodies[reader].loads)
        needed = region_read((read for read in loads if read[0].buffer in buffers), len(shape), known)
        # Monotonic bounds lie within those of the outer loops by themselves.
        limits = whole(shape) if all(each.monotonic for each in bounds.values()) else outer
        return tuple(
            intersect(interval, limit, around.capacity, known)
            for interval, limit, around in zip(needed, limits, outer, strict=True)
        )

    def _bounds(self, reader: Stage, level: LoopLevel | None) -> Intervals:
        if (reader, level) not in self._readers:
            body = self.placement.bodies[reader]
            if level and reader is level.stage:
                bounds = self.nests[reader].bounds_within(reader.loops.nest.index(level.loop))
            else:
                spans = zip(body.axes, self.boxes[reader, level] if level else whole(body.shape), strict=True)
                bounds = Intervals(self.known_at(level), {axis: span.interval for axis, span in spans})
                for axis in body.reduce_axes:
                    bounds = bounds.with_axis(axis, body.extents[axis])
            self._readers[reader, level] = bounds
        return self._readers[reader, level]
