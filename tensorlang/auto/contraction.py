"""Find contractions, and choose their register tiles and cache blocks.

A contraction is a reduction with two operands, each the same along an axis that the other varies with:
a matrix product in any index order, a convolution, pairwise distances. A tile of accumulators lets each
vector of one operand meet several elements of the other.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from tensorlang.auto.model import DENSE_STRIDE, Profile
from tensorlang.ir.expr import Binary, Load, Op, Var
from tensorlang.ir.linear import Linear

_LARGEST_STEP = 24  # operations
_MOST_ROWS = 8  # each is a stream of its own, and they may all fall in one set of the L1 cache
_GATHERED_COPY = 0.7  # cycles for each element that packing has to transpose
_SPARSEST_COPY = 16  # elements copied for each that is read
_FEW_REUSES = 48
_TILE_OVERHEAD = 10  # cycles
_LATENCY = 4  # cycles, of a multiply-add; two can start in each, and so can two loads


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
    return is_plain and using[0].variables.intersection(others) == {axis} and _reads_most(load, profile)


def _reads_most(load: Load, profile: Profile) -> bool:
    """Whether a copy would be of use: it spans the rows that a gather, a stride or a slice leaves out."""
    if any(index.reads_memory for index in load.indices):
        return False
    setting, extents = profile.setting, profile.body.extents
    touched = math.prod(setting.usual(extents[axis]) for axis in load.variables & extents.keys())
    return setting.elements(load.buffer) <= _SPARSEST_COPY * touched


def _plans(profile: Profile, column: Var, row: Var) -> list[Plan]:
    registers = profile.setting.target.vector_registers - (_arithmetic(profile) > 1)
    # With lanes along the reduction nothing is blocked, so one operand has to stay in the cache.
    smaller = min(
        _touched(profile, load) * load.dtype.itemsize
        for load in profile.loads
        if {column, row} & load.variables
    )
    is_few = min(profile.counts[column], profile.counts[row]) <= _MOST_ROWS
    is_thin = profile.reduce_axes and (is_few or smaller <= profile.setting.target.l2_bytes)
    plans = []
    for vectors, rows in itertools.product(range(1, 9), range(1, _MOST_ROWS + 1)):
        if vectors * rows + (vectors if rows > 1 else 1) + 1 > registers:
            continue
        if profile.is_static(row) and rows > profile.counts[row]:
            continue
        if not profile.is_static(column) or (vectors - 1) * profile.lanes < profile.counts[column]:
            plans.append(_estimate(profile, column, row, vectors * profile.lanes, rows, False))
        if is_thin and vectors <= min(4, profile.counts[column]) and rows <= 4:
            plans.append(_estimate(profile, column, row, vectors, rows, True))
    return plans


def _estimate(
    profile: Profile, column: Var, row: Var, columns: int, rows: int, along_reduction: bool
) -> Plan:
    lanes, counts = profile.lanes, profile.counts
    along = profile.reduce_axes[-1] if along_reduction else column
    depth = profile.points(profile.reduce_axes)
    steps = depth // counts[along] * math.ceil(counts[along] / lanes) if along_reduction else depth
    packed = [load for load in profile.loads if _should_pack(profile, load, along, rows)]
    copying = sum(_copy_cycles(profile, load, along) for load in packed)
    reads = [
        (1 if load in packed else _load_count(profile, load, along), load.variables) for load in profile.loads
    ]

    def tile(wide: int, tall: int) -> float:
        vectors = wide if along_reduction else math.ceil(wide / lanes)
        loads = sum(
            n * (vectors if column in used else 1) * (tall if row in used else 1) for n, used in reads
        )
        # The busiest unit sets the pace. The small terms favour fewer loads and fewer steps in a tie.
        step = max(vectors * tall * _arithmetic(profile) / 2, loads / 2, _LATENCY) + loads / 32 + 0.1
        step += vectors / 5  # they come from the L2 cache
        # A row of results is stored as vectors, or one by one, or after adding up the lanes of each.
        storing = wide * 5 if along_reduction else vectors if column is profile.axes[-1] else wide * 1.5
        return steps * step + _TILE_OVERHEAD + tall * storing

    def pieces(axis: Var, size: int) -> list[tuple[int, float]]:
        if not profile.is_static(axis):  # a masked tail costs about a whole tile
            return [(size, counts[axis] / size + 0.5)]
        return [(size, counts[axis] // size), (counts[axis] % size, counts[axis] % size > 0)]

    tiles = sum(
        tile(w, t) * a * b for w, a in pieces(column, columns) for t, b in pieces(row, rows) if a and b
    )
    cycles = tiles * profile.points(profile.axes) / (counts[column] * counts[row]) + copying
    # Uneven columns make uneven tasks, and rows that lie close together share cache lines and pages.
    is_uneven = counts[column] % columns and counts[column] < 8 * columns
    cycles *= 1 + 0.04 * bool(is_uneven) + 0.001 * profile.axes[::-1].index(row)
    if not along_reduction and column is not profile.axes[-1] and copying:
        cycles *= 1.1  # the other operand and the result are then walked across their rows
    return Plan(column, row, columns, rows, lanes, along_reduction, tuple(packed), cycles)


def _should_pack(profile: Profile, load: Load, along: Var, rows: int) -> bool:
    """Whether vectors along that axis are better read from a copy."""
    stride = profile.stride(load, along)
    if not stride or not can_pack(load, along, profile):
        return False
    if stride != 1 or along in profile.reduce_axes:
        return stride != 1
    touched = _touched(profile, load)
    reuse = profile.points(profile.axes + profile.reduce_axes) / touched
    if reuse <= _FEW_REUSES and touched * load.dtype.itemsize >= profile.setting.target.l3_bytes / 4:
        return profile.is_constant(load.buffer)  # whole rows come from memory far faster than pieces
    is_scattered = reuse > 2 * rows and touched * load.dtype.itemsize > profile.setting.target.l1_bytes
    return is_scattered or profile.is_constant(load.buffer)


def _touched(profile: Profile, load: Load) -> int:
    return profile.points(load.variables & profile.counts.keys())


def _copy_cycles(profile: Profile, load: Load, along: Var) -> float:
    if profile.is_constant(load.buffer):
        return 0
    return _touched(profile, load) * (
        2 / profile.lanes if profile.stride(load, along) == 1 else _GATHERED_COPY
    )


def _load_count(profile: Profile, load: Load, along: Var) -> float:
    """Instructions that read one vector in place: a load, loads and shuffles, or a gather."""
    stride = profile.stride(load, along)
    return 1 if stride <= 1 else 2 * stride if stride <= DENSE_STRIDE else 2 * profile.lanes
