"""Find contractions, and choose their register tiles and cache blocks.

A contraction is a reduction with two operands, each the same along an axis that the other varies with:
a matrix product in any index order, a convolution, pairwise distances. A tile of accumulators lets each
vector of one operand meet several elements of the other.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from tensorlang.auto.model import TASK_WORK, Profile, even_block, scaled
from tensorlang.ir.expr import Binary, Load, Op, Var
from tensorlang.ir.linear import Linear

_LARGEST_STEP = 24  # operations
_MOST_ROWS = 8  # each is a stream of its own, and they may all fall in one set of the L1 cache
_LATENCY = 4  # cycles, of a multiply-add; two can start in each, and so can two loads
_DEPTH_BYTES = 2048  # of one row of the broadcast operand in one block


@dataclass(frozen=True)
class Plan:
    """`columns` steps of `column` by `rows` steps of `row` fill the registers."""

    column: Var
    row: Var
    columns: int
    rows: int
    lanes: int
    along_reduction: bool  # whether lanes run along the reduction instead of the columns
    packed: tuple[Load, ...]  # the operands that are copied into panels
    cycles: float  # an estimate for the whole


def plan_contraction(profile: Profile) -> Plan | None:
    body = profile.body
    if not body.reduction or body.targets or body.sweep or not profile.has_simple_extents:
        return None
    if (
        not body.reduction.combiner.associative
        or len(body.reduction.initial) > 1
        or profile.cost > _LARGEST_STEP
    ):
        return None
    uses = [load.variables for load in profile.loads]
    plans = [
        plan
        for column, row in itertools.permutations(profile.axes[-5:], 2)
        if any(column in used and row not in used for used in uses)
        and any(row in used and column not in used for used in uses)
        for plan in _plans(profile, column, row)
    ]
    plans.sort(key=lambda plan: plan.cycles)
    return plans[min(profile.setting.knobs.tile_rank, len(plans) - 1)] if plans else None


def _arithmetic(profile: Profile) -> float:
    """Instructions for each accumulator in one step."""
    reduction = profile.body.reduction
    assert reduction
    value = reduction.values[0]
    fused = (
        isinstance(value, Binary)
        and value.op is Op.MUL
        and value.dtype.is_float
        and profile.setting.target.has_fma
    )
    return 1 if fused else 2


def can_pack(load: Load, axis: Var, profile: Profile) -> bool:
    """Whether a copy can give the axis a dimension of its own, with nothing else moving along it."""
    using = [index for index in load.indices if axis in index.variables]
    others = (*profile.body.axes, *profile.body.reduce_axes)
    is_plain = len(using) == 1 and Linear.of(using[0]).slope(axis) == 1
    return is_plain and using[0].variables.intersection(others) == {axis} and not using[0].reads_memory


def _plans(profile: Profile, column: Var, row: Var) -> list[Plan]:
    registers = profile.setting.target.vector_registers - (_arithmetic(profile) > 1)
    plans = []
    for vectors, rows in itertools.product(range(1, 9), range(1, _MOST_ROWS + 1)):
        if vectors * rows + (vectors if rows > 1 else 1) + 1 > registers:
            continue
        if profile.is_static(row) and rows > profile.counts[row]:
            continue
        if not profile.is_static(column) or (vectors - 1) * profile.lanes < profile.counts[column]:
            plans.append(_estimate(profile, column, row, vectors * profile.lanes, rows, False))
        if profile.reduce_axes and vectors <= min(4, profile.counts[column]) and rows <= 4:
            plans.append(_estimate(profile, column, row, vectors, rows, True))
    return plans


def _estimate(
    profile: Profile, column: Var, row: Var, columns: int, rows: int, along_reduction: bool
) -> Plan:
    lanes, setting, counts = profile.lanes, profile.setting, profile.counts
    along = profile.reduce_axes[-1] if along_reduction else column
    depth = profile.points(profile.reduce_axes)
    steps = depth // counts[along] * math.ceil(counts[along] / lanes) if along_reduction else depth
    elements = profile.points(profile.axes)
    packed, copying, weights = [], 0.0, []
    for load in profile.loads:
        stride = profile.stride(load, along)
        touched = profile.points(load.variables & counts.keys())
        reuse = elements * depth / touched
        is_free = profile.is_constant(load.buffer)
        is_scattered = (
            not along_reduction
            and reuse > 2 * rows
            and touched * load.dtype.itemsize > setting.target.l1_bytes
        )
        if (
            stride
            and (stride != 1 or is_scattered or (is_free and not along_reduction))
            and can_pack(load, along, profile)
        ):
            packed.append(load)
            copying += 0 if is_free else touched * (2 / lanes if stride == 1 else 0.7)
            stride = 1
        weights.append((1 if stride <= 1 else 2 * stride if stride <= 4 else 2 * lanes, load.variables))

    def tile(wide: int, tall: int) -> float:
        vectors = wide if along_reduction else math.ceil(wide / lanes)
        loads = sum(
            w * (vectors if column in used else 1) * (tall if row in used else 1) for w, used in weights
        )
        step = max(vectors * tall * _arithmetic(profile) / 2, loads / 2, _LATENCY) + loads / 32 + 0.1
        step += vectors / 5  # they come from the L2 cache
        is_dense = column is profile.axes[-1] and not along_reduction
        return steps * step + 10 + tall * (vectors if is_dense else wide * (5 if along_reduction else 1.5))

    def pieces(axis: Var, size: int) -> list[tuple[int, float]]:
        if not profile.is_static(axis):  # a masked tail costs about a whole tile
            return [(size, counts[axis] / size + 0.5)]
        return [(size, counts[axis] // size), (counts[axis] % size, counts[axis] % size > 0)]

    tiles = sum(
        tile(w, t) * a * b for w, a in pieces(column, columns) for t, b in pieces(row, rows) if a and b
    )
    cycles = tiles * elements / (counts[column] * counts[row]) + copying
    # Uneven columns make uneven tasks, and rows that lie close together share cache lines and pages.
    cycles *= 1 + 0.04 * bool(counts[column] % columns) + 0.001 * profile.axes[::-1].index(row)
    return Plan(column, row, columns, rows, lanes, along_reduction, tuple(packed), cycles)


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
        most = 8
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
    setting, counts = profile.setting, profile.counts
    column, row = plan.column, plan.row
    sharing = [
        load.variables for load in profile.loads if column in load.variables and row not in load.variables
    ]
    row_like = [
        axis for axis in profile.axes if axis is not column and not any(axis in used for used in sharing)
    ]
    widest = scaled(setting.target.l2_bytes / 4 / panel_bytes(profile, plan, 1), setting.knobs.block)
    limits = (
        dict.fromkeys(profile.axes, 1)
        | {axis: counts[axis] + plan.rows for axis in row_like}
        | {column: min(widest, 4096, counts[column] + plan.columns)}
    )
    units = dict.fromkeys(profile.axes, 1) | {column: plan.columns, row: plan.rows}
    repacks = any(not profile.is_constant(load.buffer) for load in plan.packed)
    fewest_rows = 80 * plan.rows if repacks else 8 * plan.rows

    def sizes() -> dict[Var, int]:
        return {
            axis: even_block(counts[axis], limit, units[axis])
            if profile.is_static(axis)
            else max(limit // units[axis], 1) * units[axis]
            for axis, limit in limits.items()
        }

    def halve(axis: Var) -> bool:
        before = sizes()[axis]
        limits[axis] = max(math.ceil(min(before, counts[axis]) / units[axis] / 2), 1) * units[axis]
        return sizes()[axis] < before

    if not threaded:
        return {axis: size for axis, size in sizes().items() if size < counts[axis] and axis not in row_like}
    cores = setting.target.cores if setting.knobs.threads else 1
    while True:
        blocks = sizes()
        tasks = math.prod(math.ceil(counts[axis] / size) for axis, size in blocks.items())
        is_known = all(map(profile.is_static, profile.axes))
        is_balanced = tasks >= 8 * cores or (is_known and tasks % cores == 0 and tasks >= 2 * cores)
        is_small = plan.cycles / tasks < TASK_WORK / 2
        if math.prod(blocks.values()) <= most_elements and (is_balanced or is_small or cores == 1):
            return blocks
        # Fewer rows pack the shared operand again, and fewer columns read the other one again.
        rows = math.prod(blocks[axis] for axis in row_like)
        by_rows = rows >= 2 * fewest_rows or (
            rows > 2 * blocks[column] and blocks[column] <= 4 * plan.columns
        )
        order = sorted(row_like, key=lambda axis: axis is row)
        if not any(map(halve, [*order, column] if by_rows else [column, *order])):
            return blocks
