"""The loops of one stage while the scheduler is shaping them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensorlang.auto.model import TASK_WORK, Profile, even_block, power_of_two
from tensorlang.ir.expr import Var
from tensorlang.lang.expression import Variable
from tensorlang.schedule.stage import Stage


class Loop(NamedTuple):
    handle: Variable
    steps: int  # how many, usually
    bounded: bool  # whether it never has more


class Draft:
    """`loops` holds the innermost part of each axis that no step has used yet."""

    def __init__(self, stage: Stage, profile: Profile) -> None:
        self.stage, self.profile, self.setting = stage, profile, profile.setting
        self.loops = {
            axis: Loop(
                Variable(axis), profile.counts[axis], profile.is_static(axis) and profile.is_whole(axis)
            )
            for axis in stage.body.loop_axes + stage.body.reduce_axes
        }
        self.fixed: list[Loop] = []  # outer loops that its group has laid down

    def take(self, axes: Iterable[Var]) -> list[Loop]:
        return [self.loops.pop(axis) for axis in list(axes) if axis in self.loops]

    def block(self, axis: Var, size: int) -> list[Loop]:
        """Leave at most `size` steps of the axis, and return the loop over such blocks, if one is needed."""
        loop = self.loops[axis]
        if loop.bounded and loop.steps <= size:
            return []
        outer, self.loops[axis] = self.split(loop, size)
        return [outer]

    def step_by(self, axis: Var, size: int) -> list[Loop]:
        """As `block`, but single steps use the axis up."""
        return self.block(axis, size) if size > 1 else self.take([axis])

    def split(self, loop: Loop, size: int) -> tuple[Loop, Loop]:
        outer, inner = self.stage.split(loop.handle, size)
        return Loop(outer, math.ceil(loop.steps / size), loop.bounded), Loop(inner, size, True)

    def fuse(self, loops: Sequence[Loop]) -> Loop:
        whole = loops[0]
        for loop in loops[1:]:
            handle = self.stage.fuse(whole.handle, loop.handle)
            whole = Loop(handle, whole.steps * loop.steps, whole.bounded and loop.bounded)
        return whole

    def merge_trailing(self, axes: Sequence[Var]) -> list[Var]:
        """Fuse the last axes as far as memory is contiguous across them. The innermost names the result."""
        first = len(axes) - 1
        while first > 0 and self.profile.merge(axes[first - 1], axes[first]):
            first -= 1
        if first >= len(axes) - 1:
            return list(axes)
        order = list(self.loops)
        span = order[order.index(axes[first]) : order.index(axes[-1]) + 1]  # with any of one step between
        self.loops[axes[-1]] = self.fuse(self.take(span))
        return [*axes[:first], axes[-1]]

    def vectorize(self, axis: Var, lanes: int) -> tuple[list[Loop], Loop]:
        """The loop over vectors, if one is needed, and the vectorized loop."""
        outer = self.block(axis, lanes)
        (inner,) = self.take([axis])
        self.stage.vectorize(inner.handle)
        return outer, inner

    def unroll(self, axis: Var, copies: int) -> tuple[list[Loop], list[Loop]]:
        if copies == 1:
            return self.take([axis]), []
        outer = self.block(axis, copies)
        (inner,) = self.take([axis])
        self.stage.unroll(inner.handle)
        return outer, [inner]

    def arrange(self, outer: Sequence[Loop], inner: Sequence[Loop] = ()) -> None:
        """Put the loops in order. Those that are left have one step, so their place hardly matters."""
        elements = self.take(self.stage.body.loop_axes)
        loops = [*elements, *self.fixed, *outer, *self.take(self.loops), *inner]
        if tuple(loop.handle.node for loop in loops) != self.stage.loops.order:
            self.stage.reorder(*(loop.handle for loop in loops))

    def order_fixed(self) -> None:
        self.stage.reorder(*(loop.handle for loop in (*self.fixed, *self.loops.values())))

    def wants_threads(self, work: int) -> bool:
        may_grow = not all(map(self.profile.is_static, self.profile.counts))
        return self.setting.knobs.threads and (work >= 2 * TASK_WORK or may_grow)

    def share_all(self, outer: Sequence[Loop], work: int) -> list[Loop]:
        return self.share(outer, work, len(outer))

    def share(self, outer: Sequence[Loop], work: int, count: int = 1) -> list[Loop]:
        """Give the threads tasks of a worthwhile size from adjacent loops. Returns what they have become."""
        if not outer or not self.wants_threads(work):
            return list(outer)
        while count < len(outer) and not self._is_plenty(outer[:count]):
            count += 1
        loop, rest = self.fuse(outer[:count]), outer[count:]
        if loop.bounded and loop.steps == 1:
            return [loop, *rest]
        grain = TASK_WORK * loop.steps / work
        size = even_block(loop.steps, int(grain) + 1) if loop.bounded else power_of_two(2 * grain)
        parts = self.split(loop, size) if grain > 1 else (loop,)
        self.stage.parallel(parts[0].handle)
        return [*parts, *rest]

    def _is_plenty(self, loops: Sequence[Loop]) -> bool:
        """Enough steps to keep every core busy to the end. A size that is not known may be 1."""
        return math.prod(loop.steps if loop.bounded else 4 for loop in loops) >= 8 * self.setting.target.cores
