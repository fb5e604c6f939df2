"""Loops for a stage with no long reduction: maps, stencils, small windows and transposes."""

from __future__ import annotations

import math

from tensorlang.arith.numeric import is_index_arithmetic
from tensorlang.auto.draft import Draft, Loop
from tensorlang.auto.model import MOST_LANES, Profile, power_of_two, scaled
from tensorlang.ir.expr import Var
from tensorlang.ir.linear import Linear
from tensorlang.target import CACHE_LINE

_CHANNELS = 4  # a last axis this short is unrolled, and its neighbour vectorized
_LONGEST_WINDOW = 32
_MOST_UNROLLED = 1500  # nodes


def is_window(profile: Profile) -> bool:
    """Whether its reduction, if any, is short enough to treat as part of one element's formula."""
    axes = profile.reduce_axes
    steps = profile.points(axes)
    along_memory = (
        axes and steps >= profile.lanes and profile.axes and not profile.is_dense(vector_axis(profile))
    )
    is_short = all(map(profile.is_static, axes)) and steps <= _LONGEST_WINDOW
    return is_short and profile.has_simple_extents and not along_memory and bool(profile.axes or not axes)


def vector_axis(profile: Profile) -> Var:
    *others, last = profile.axes
    is_channels = (
        profile.is_static(last) and profile.counts[last] <= _CHANNELS and profile.size < _MOST_UNROLLED // 4
    )
    return (
        others[-1] if is_channels and others and profile.counts[others[-1]] > profile.counts[last] else last
    )


def vector_lanes(profile: Profile, is_dense: bool) -> int:
    """Several registers at once hide the latency of a long formula, until its values no longer fit."""
    cost, loads = profile.cost * profile.points(profile.reduce_axes), len(profile.loads)
    is_one_long_chain = 24 <= cost <= 60 and loads <= 2 and not profile.reduce_axes
    registers = 4 if cost <= 12 or is_one_long_chain else 2 if profile.cost <= 120 and loads <= 24 else 1
    return min(
        profile.lanes * scaled(registers if is_dense else 1, profile.setting.knobs.vectors), MOST_LANES
    )


def shared_rows(profile: Profile, axis: Var) -> int:
    """How many steps of an outer axis to compute together, because they share reads or computed indices."""
    reads = {(load.buffer, tuple(map(Linear.of, load.indices))) for load in profile.loads}
    below = {
        (buffer, tuple(f + (f.slope(axis) or 0) for f in index))
        for buffer, index in reads
        if any(f.slope(axis) for f in index)
    }
    shared = len(below & reads)
    gathers = [
        i
        for load in profile.loads
        for i in load.indices
        if not is_index_arithmetic(i) and profile.axes[-1] in i.variables
    ]
    if (
        gathers
        and not any(axis in index.variables for index in gathers)
        and profile.size < _MOST_UNROLLED // 8
    ):
        return scaled(4, profile.setting.knobs.rows)
    # What they share has to stay in registers.
    fits = len(reads) < profile.setting.target.vector_registers and profile.size < _MOST_UNROLLED // 2
    return scaled(2 if shared >= 6 and fits else 1, profile.setting.knobs.rows)


def shape_elementwise(draft: Draft, alone: bool) -> tuple[list[Loop], list[Loop]]:
    """Its outer loops, which are independent, and its inner ones. `alone` is at the root, with no group."""
    profile = draft.profile
    axes = [axis for axis in profile.axes if axis in draft.loops]
    if not axes or profile.axes[-1] not in axes:
        return draft.take(axes), draft.take(profile.body.reduce_axes)
    if alone and not profile.body.reduction and len(merged := draft.merge_trailing(axes)) < len(axes):
        vectors, lane = draft.vectorize(merged[-1], vector_lanes(profile, profile.is_dense(axes[-1])))
        return [*draft.take(merged), *vectors], [lane]
    along = vector_axis(profile) if vector_axis(profile) in axes else axes[-1]
    if across := _transposed_axis(profile, along, axes):
        return _shape_transpose(draft, axes, along, across)
    before, channels = axes[: axes.index(along)], axes[axes.index(along) + 1 :]
    copies = profile.points(channels)
    unrolled = [loop for axis in channels for loop in _unroll_whole(draft, axis)]
    rows: list[Loop] = []
    outer = draft.take(before[:-1])
    if before:
        steps, rows = draft.unroll(before[-1], 1 if channels else shared_rows(profile, before[-1]))
        outer += steps
    window = draft.take(profile.body.reduce_axes)
    for loop in reversed(window):
        copies *= loop.steps
        if loop.steps > 1 and copies * profile.size <= _MOST_UNROLLED:
            draft.stage.unroll(loop.handle)
    vectors, lane = draft.vectorize(
        along, vector_lanes(profile, along is axes[-1] and profile.is_dense(along))
    )
    return [*outer, *vectors], [*rows, *unrolled, *window, lane]


def _unroll_whole(draft: Draft, axis: Var) -> list[Loop]:
    loops = draft.take([axis])
    draft.stage.unroll(loops[0].handle)
    return loops


def _transposed_axis(profile: Profile, along: Var, axes: list[Var]) -> Var | None:
    """An axis along which the reads that cut across `along` are contiguous."""
    if profile.body.reduction or profile.size > _MOST_UNROLLED // 8 or along is not axes[-1]:
        return None
    crossing = [load for load in profile.loads if _CHANNELS < profile.stride(load, along) < math.inf]
    found = (axis for axis in reversed(axes) for load in crossing if profile.stride(load, axis) == 1)
    return next(found, None)


def _shape_transpose(draft: Draft, axes: list[Var], along: Var, across: Var) -> tuple[list[Loop], list[Loop]]:
    """Tiles that write whole cache lines are turned in registers, in blocks that the cache holds."""
    profile, knobs = draft.profile, draft.setting.knobs
    itemsize = profile.body.buffers[0].dtype.itemsize
    lanes = min(max(CACHE_LINE // itemsize, profile.lanes), 32)
    side = power_of_two(scaled(256 // itemsize, knobs.block))
    is_static = profile.is_static(along) and profile.is_static(across)
    if is_static and profile.points(profile.axes) * itemsize < draft.setting.target.l3_bytes / 4:
        blocks = [*draft.block(across, max(side, 16)), *draft.block(along, max(side, lanes))]
    else:  # from memory, a few long rows are the fastest to read, and each line written is whole
        blocks = [*draft.block(along, lanes), *draft.block(across, 64 * side)]
    rows, unrolled = draft.unroll(across, max(16 // itemsize, 2))
    vectors, lane = draft.vectorize(along, lanes)
    return [*draft.take(axes), *blocks], [*vectors, *rows, *unrolled, lane]
