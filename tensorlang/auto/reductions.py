"""Loops for long reductions, scatters and recurrences."""

from __future__ import annotations

import math
from typing import cast

from tensorlang.auto.draft import Draft, Loop
from tensorlang.auto.model import MOST_LANES, TASK_WORK, Profile, even_block, power_of_two, scaled
from tensorlang.ir.expr import Var
from tensorlang.ir.types import FLOAT32
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage

# A float sum adds no more terms than this in a row, so its error grows as a pairwise sum's does.
_RUNS = (16, 32, 32)
_FEW_ELEMENTS = 1 << 14
_FEW_ROWS = 8
_WIDEST_SWEEP = 1024  # elements of a row that one task carries down
_SMALL_STEP = 60  # nodes


def reduces_along_lanes(profile: Profile) -> bool:
    """Whether vectors run along the reduction, rather than across the elements."""
    reduction = profile.body.reduction
    if not (reduction and reduction.combiner.associative and profile.reduce_axes) or profile.body.targets:
        return False
    if not profile.axes:
        return True
    last = profile.axes[-1]
    is_contiguous = profile.is_dense(profile.reduce_axes[-1])
    if profile.sets_an_extent(last):  # gathers would not repay the lanes that a sparse row leaves empty
        return is_contiguous or not any(extent.reads_memory for extent in profile.body.extents.values())
    return is_contiguous and (not profile.is_dense(last) or profile.counts[last] < profile.lanes // 2 + 1)


def partial_results(draft: Draft) -> Stage | None:
    """Where there are too few elements to share among threads, share blocks of the reduction."""
    profile, body = draft.profile, draft.profile.body
    if not (body.reduction and body.reduction.combiner.associative and profile.reduce_axes) or body.sweep:
        return None
    elements = profile.points(body.axes)
    by_rows = reduces_along_lanes(profile) or bool(body.targets)
    is_few = profile.points(profile.axes) < _FEW_ROWS if by_rows else elements <= _FEW_ELEMENTS
    if not (is_few and profile.has_simple_extents and draft.wants_threads(profile.work)):
        return None
    steps = profile.points(profile.reduce_axes)
    # A part is worth a task, and is far more work than its partial result.
    least = max(2 * TASK_WORK * steps / profile.work, 64 * elements / profile.points(profile.axes), 256)
    if steps < 2 * least and (body.targets or all(map(profile.is_static, profile.reduce_axes))):
        return None
    loop = draft.loops[(draft.merge_trailing(profile.reduce_axes) if by_rows else profile.reduce_axes)[0]]
    size = power_of_two(2 * least * loop.steps / steps - 1)
    schedule = cast(Schedule, draft.stage.schedule)
    return schedule[schedule.rfactor(draft.stage, draft.split(loop, size)[0].handle)]


def _sums_floats(profile: Profile) -> bool:
    reduction = profile.body.reduction
    return bool(reduction and reduction.combiner.name == "sum" and reduction.initial[0].dtype.is_float)


def in_runs(draft: Draft, loops: list[Loop], runs: tuple[int, ...] = _RUNS) -> list[Loop]:
    """Split a float sum's loops so that each accumulator takes a short run of terms."""
    if not _sums_floats(draft.profile):
        return loops
    inner: list[Loop] = []
    terms, limits = 1, list(runs)
    is_flushed = draft.profile.body.reduction and draft.profile.body.reduction.initial[0].dtype == FLOAT32
    while loops and limits:
        if is_flushed and len(limits) == 1 and terms == 1 and inner and not loops[-1].bounded:
            break  # lowering ends the outermost run
        *loops, loop = loops
        if loop.bounded and terms * loop.steps <= max(limits[0], _RUNS[-1]):
            inner, terms = [loop, *inner], terms * loop.steps
        else:
            outer, run = draft.split(loop, max(limits.pop(0) // terms, 1))
            loops, inner, terms = [*loops, outer], [run, *inner], 1
            if not limits and (outer.bounded or len(loops) > 1):
                limits.append(_RUNS[-1])
                if not outer.bounded:  # no number of splits would use it up
                    inner.insert(0, loops.pop())
    return loops + inner


def _accumulators(profile: Profile) -> int:
    """Enough registers of partial results to hide the latency of one step."""
    members = len(profile.body.reduction.initial) if profile.body.reduction else 1
    return scaled(
        4 if profile.cost * members <= 12 else 2 if profile.cost <= 120 else 1, profile.setting.knobs.vectors
    )


def shape_reduction(draft: Draft, alone: bool) -> tuple[list[Loop], list[Loop]]:
    profile = draft.profile
    axes = [axis for axis in profile.axes if axis in draft.loops]
    if reduces_along_lanes(profile):
        return _along_lanes(draft, axes, alone)
    if not axes or axes[-1] is not profile.axes[-1] or profile.sets_an_extent(axes[-1]):
        return draft.take(axes), in_runs(draft, draft.take(profile.reduce_axes))
    last, steps = axes[-1], draft.take(profile.body.reduce_axes)
    lanes = profile.lanes * (_accumulators(profile) if profile.is_dense(last) else 1)
    far = [load for load in profile.loads if profile.stride(load, profile.reduce_axes[-1]) > profile.lanes]
    streams = any(profile.stride(load, last) == 1 for load in far)
    if not streams and profile.cost <= 6:  # a filter: only the latency of its multiply-adds holds it back
        lanes = min(2 * lanes, MOST_LANES)
    is_wide = not draft.loops[last].bounded or draft.loops[last].steps > 2 * lanes
    if not (streams and is_wide and profile.body.reduction and profile.body.reduction.combiner.associative):
        vectors, lane = draft.vectorize(last, lanes)
        return [*draft.take(axes), *vectors], [*in_runs(draft, steps), lane]
    # Read a few whole rows at a time, as memory lies, into accumulators that stay in the nearest cache.
    width = draft.setting.target.l1_bytes // 2 * profile.lanes // draft.setting.target.vector_bytes
    blocks = draft.block(last, power_of_two(scaled(width, draft.setting.knobs.block)))
    few: list[Loop] = steps[-1:]
    if not few[0].bounded or few[0].steps > 8:
        steps[-1], few[0] = draft.split(few[0], 8)
    else:
        steps.pop()
    vectors, lane = draft.vectorize(last, lanes)
    return [*draft.take(axes), *blocks], [*in_runs(draft, steps, _RUNS[1:]), *vectors, *few, lane]


def _along_lanes(draft: Draft, axes: list[Var], alone: bool) -> tuple[list[Loop], list[Loop]]:
    profile = draft.profile
    reducing = (
        draft.merge_trailing(profile.reduce_axes) if profile.has_simple_extents else profile.reduce_axes
    )
    last = draft.loops[reducing[-1]]
    # Rows side by side share what they all read, and keep more reads in flight.
    together = (
        alone and axes and profile.has_simple_extents and profile.size <= _SMALL_STEP and profile.lanes >= 4
    )
    count = scaled(4, draft.setting.knobs.rows) if together and profile.counts[axes[-1]] >= 16 else 1
    registers = max(_accumulators(profile) // min(count, 2), 1) if profile.is_dense(reducing[-1]) else 1
    if last.bounded:
        registers = min(registers, power_of_two(last.steps / profile.lanes / 2))
    outer = draft.take(axes[:-1])
    steps, rows = draft.unroll(axes[-1], count) if axes else ([], [])
    vectors, lane = draft.vectorize(reducing[-1], min(profile.lanes * registers, MOST_LANES))
    return outer + steps, [*in_runs(draft, [*draft.take(reducing), *vectors]), *rows, lane]


def shape_sweep(draft: Draft) -> tuple[list[Loop], list[Loop]]:
    """A recurrence or a scatter: threads and lanes go along its free axes."""
    profile, body = draft.profile, draft.profile.body
    free = [a for n, a in enumerate(body.axes) if body.is_free(n) and a in profile.axes and a in draft.loops]
    tied = [axis for axis in draft.stage.plain_loops.order if axis not in free and axis in draft.loops]
    swept = [axis for axis in tied if axis in body.axes or body.targets]
    last = body.axes[-1] if body.axes else None
    has_lanes = last in profile.axes and last in draft.loops and last not in dict(body.sweep)
    if last and has_lanes and profile.has_simple_extents:
        lanes = profile.lanes * (2 if profile.is_dense(last) else 1)
        blocks = []
        if last in free:
            share = math.ceil(profile.points([*free[:-1], last]) / draft.setting.target.cores)
            most = min(max(share, 4 * lanes), _WIDEST_SWEEP)
            blocks = draft.block(last, even_block(profile.counts[last], most, lanes))
        vectors, lane = draft.vectorize(last, lanes)
        outer = [*draft.take(free), *blocks]
        return outer, [*draft.take(swept), *vectors, *in_runs(draft, draft.take(tied)), lane]
    if not free or body.reduction or profile.size > _SMALL_STEP:
        return draft.take(free), [*draft.take(swept), *in_runs(draft, draft.take(tied))]
    outer = draft.take(free[:-1])
    steps, rows = draft.unroll(free[-1], 4)  # independent chains fill each other's latency
    return outer + steps, [*draft.take(tied), *rows]
