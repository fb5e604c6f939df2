"""The cache blocks and the tasks of a contraction, around its register tile."""

from __future__ import annotations

import math

from tensorlang.auto.contraction import Plan
from tensorlang.auto.model import TASK_WORK, Profile, even_block, scaled
from tensorlang.ir.expr import Var

_DEPTH_BYTES = 2048  # of one row of the broadcast operand in one block
_STREAMED_ROWS = 8  # of an operand that is read in place, in one block
_WIDEST_BLOCK = 4096  # columns
# The fewest tiles down a task that pay for packing the shared operand, and for only reading it.
_TILES_PER_PACK, _TILES_PER_READ = 80, 8


def depth_block(profile: Profile, plan: Plan) -> int | None:
    """How many steps of the first reduction axis a tile takes before its accumulators go back to memory."""
    if not profile.reduce_axes or plan.along_reduction:
        return None
    first, *inner = profile.reduce_axes
    itemsize = profile.setting.target.vector_bytes // plan.lanes
    most = scaled(_DEPTH_BYTES // itemsize, profile.setting.knobs.depth)
    if inner:  # a convolution's window is blocked only where one panel would overflow the cache
        most = max(
            profile.setting.target.l2_bytes * 2 // 3 // (plan.columns * itemsize * profile.points(inner)), 1
        )
    elif streams_operand(profile, plan):
        most = _STREAMED_ROWS * (2 if profile.counts[plan.row] > 2 * plan.rows else 1)
    if not profile.is_static(first):
        return most
    return (
        even_block(profile.counts[first], most, 1 if inner else 4) if profile.counts[first] > most else None
    )


def streams_operand(profile: Profile, plan: Plan) -> bool:
    """Whether a large operand is read about once, so that it is best read in place, a few rows at a time."""
    wide = [load for load in profile.loads if plan.column in load.variables and load not in plan.packed]
    large = any(profile.setting.bytes(load.buffer) > profile.setting.target.l2_bytes for load in wide)
    return large and len(profile.reduce_axes) == 1 and profile.counts[plan.column] > 4 * plan.columns


def panel_bytes(profile: Profile, plan: Plan, columns: int) -> int:
    """Of the operand that the rows share, in one block of the reduction."""
    depth = profile.points(profile.reduce_axes[1:]) * (
        depth_block(profile, plan) or profile.points(profile.reduce_axes[:1])
    )
    return depth * columns * profile.setting.target.vector_bytes // plan.lanes


def task_blocks(
    profile: Profile, plan: Plan, threaded: bool, most_elements: float = math.inf
) -> dict[Var, int]:
    """How much of each axis one task takes. Its shared operand fits the L2 cache, and the cores stay busy."""
    task = _Task(profile, plan)
    if not threaded:
        return {a: size for a, size in task.sizes.items() if size < profile.counts[a] and a not in task.rows}
    task.limit_rereading()
    while math.prod(task.sizes.values()) > most_elements or not task.suits_threads():
        if not task.shrink():
            break
    return task.sizes


class _Task:
    """A block of the result. It starts as all the rows of as many columns as the cache holds."""

    def __init__(self, profile: Profile, plan: Plan) -> None:
        self.profile, self.plan = profile, plan
        setting, counts, column = profile.setting, profile.counts, plan.column
        uses = (load.variables for load in profile.loads)
        shared = {axis for used in uses if column in used and plan.row not in used for axis in used}
        self.rows = [axis for axis in profile.axes if axis not in shared]  # all that reuse the shared operand
        self.units = dict.fromkeys(profile.axes, 1) | {column: plan.columns, plan.row: plan.rows}
        widest = scaled(setting.target.l2_bytes / 4 / panel_bytes(profile, plan, 1), setting.knobs.block)
        limits = dict.fromkeys(profile.axes, 1) | {axis: counts[axis] + plan.rows for axis in self.rows}
        limits[column] = min(widest, _WIDEST_BLOCK, counts[column] + plan.columns)
        self.sizes = {axis: profile.block_size(axis, most, self.units[axis]) for axis, most in limits.items()}

    def limit_rereading(self) -> None:
        """Each block of columns reads the other operand's rows again, so those must stay in the L3 cache."""
        profile, plan = self.profile, self.plan
        target = profile.setting.target
        row_bytes = profile.points(profile.reduce_axes) * target.vector_bytes // plan.lanes
        most = max(target.l3_bytes // 8 // row_bytes, _TILES_PER_PACK * plan.rows)
        if self.sizes[plan.column] < profile.counts[plan.column] and self.sizes[plan.row] > 1.25 * most:
            self.sizes[plan.row] = profile.block_size(plan.row, most + plan.rows, plan.rows)

    def suits_threads(self) -> bool:
        """Whether the cores would finish together, or smaller tasks would not be worth handing out."""
        profile, setting = self.profile, self.profile.setting
        cores = setting.target.cores if setting.knobs.threads else 1
        tasks = math.prod(math.ceil(profile.counts[axis] / size) for axis, size in self.sizes.items())
        is_even = all(map(profile.is_static, profile.axes)) and tasks % cores == 0
        return (
            cores == 1 or tasks >= (2 if is_even else 8) * cores or self.plan.cycles / tasks < TASK_WORK / 2
        )

    def shrink(self) -> bool:
        """Halve one axis, if any can be."""
        plan = self.plan
        # Fewer rows pack the shared operand again, and fewer columns read the other one again.
        repacks = any(not self.profile.is_constant(load.buffer) for load in plan.packed)
        fewest_rows = (_TILES_PER_PACK if repacks else _TILES_PER_READ) * plan.rows
        rows, columns = math.prod(self.sizes[axis] for axis in self.rows), self.sizes[plan.column]
        is_tall = rows >= 2 * fewest_rows or (rows > 2 * columns and columns <= 4 * plan.columns)
        order = sorted(self.rows, key=lambda axis: axis is plan.row)
        return any(map(self._halve, [*order, plan.column] if is_tall else [plan.column, *order]))

    def _halve(self, axis: Var) -> bool:
        before, unit = self.sizes[axis], self.units[axis]
        half = math.ceil(min(before, self.profile.counts[axis]) / unit / 2) * unit
        self.sizes[axis] = self.profile.block_size(axis, half, unit)
        return self.sizes[axis] < before
