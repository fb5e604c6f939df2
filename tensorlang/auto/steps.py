"""How much of its last stage a group computes in one step, and in one task.

task { step { each member's region;  the last stage's block } }
"""

from __future__ import annotations

import math

from tensorlang.auto.blocks import task_blocks
from tensorlang.auto.elementwise import is_window, shared_rows, vector_axis
from tensorlang.auto.groups import CONTRACTION_ROWS, Group
from tensorlang.auto.model import TASK_WORK, even_block, power_of_two, scaled
from tensorlang.ir.expr import Var

_STEP_ELEMENTS = 512  # a step does at least this much, to pay for entering its members' loops
_STREAK_VECTORS = 48  # shorter pieces of rows come slowly from memory
_MOST_SLIDING_ROWS = 16
_TILE_ROWS = 6  # of the usual register tile
_TASKS_PER_CORE = 4
# Bytes of the L2 cache for each element of a step: room for about four float32 tensors of its size.
_CACHE_PER_ELEMENT = 16
_CACHE_PER_PRODUCT = 14
# In halos, which are computed again by each task: the least width of a strip, and the heights of a band.
_STRIP_HALOS = 16
_BAND_HALOS = (8, 64)


def step_sizes(group: Group) -> dict[Var, int]:
    """How much of the last stage's axes one step takes. Any other axis is taken whole."""
    profile, axes = group.profiles[group.last], group.axes
    (first, reaches), *others = group.members.items()
    if (plan := group.plans[first]) and not others and axes == profile.axes and not profile.body.reduction:
        most = profile.setting.target.l2_bytes // _CACHE_PER_PRODUCT
        blocks = task_blocks(group.profiles[first], plan, True, most)  # an epilogue follows its contraction
        return {axis: blocks.get(reaches[axis].axis, 1) for axis in axes}
    along = vector_axis(profile) if is_window(profile) or not profile.reduce_axes else None
    if (sliding := group.sliding) and sliding is not along:
        return _sliding_rows(group, sliding)
    wanted = _strip_points(group, along) if along in axes else _least_points(group)
    return _trailing_block(group, wanted * profile.setting.knobs.block, along)


def band_rows(group: Group, axis: Var, step: int) -> int:
    """Rows for one task: enough that starting the windows is a small part, and a share for each core."""
    profile, halo = group.profiles[group.last], group.halo(axis)
    rows = profile.points(group.axes[: group.axes.index(axis) + 1])
    fewest = max(_BAND_HALOS[0] * halo, TASK_WORK * rows / group.work)
    share = rows / (_TASKS_PER_CORE * profile.setting.target.cores)
    most = scaled(max(min(share, _BAND_HALOS[1] * max(halo, 1)), fewest), profile.setting.knobs.block)
    if profile.is_static(axis):
        return even_block(profile.counts[axis], most, step)
    return math.ceil(most / step) * step


def _fitting_points(group: Group) -> float:
    """The most points of the group's axes whose regions the cache holds."""
    profile = group.profiles[group.last]
    largest = max(profile.setting.elements(stage.body.buffers[0]) for stage in group.stages)
    return profile.setting.target.l2_bytes / _CACHE_PER_ELEMENT / (largest / profile.points(group.axes))


def _least_points(group: Group) -> float:
    """How many points of the group's axes make a step worth its overhead."""
    profile = group.profiles[group.last]
    points = profile.points(group.axes)
    if group.contractions:
        share = points / (2 * profile.setting.target.cores)
        return max(min(_fitting_points(group), share, 4 * CONTRACTION_ROWS), CONTRACTION_ROWS)
    members = (group.profiles[stage] for stage in group.stages)
    longest = max(each.points(each.axes + each.reduce_axes) for each in members)
    return _STEP_ELEMENTS / (longest / points)


def _strip_points(group: Group, along: Var) -> float:
    """Where steps cut the vector axis: vectors need a run of it, and a cache line should be read once."""
    profile = group.profiles[group.last]
    share = profile.points(group.axes) / (_TASKS_PER_CORE * profile.setting.target.cores)
    streak = min(_STREAK_VECTORS * profile.lanes, share)
    return max(min(_fitting_points(group), 4 * _STEP_ELEMENTS), streak, _STRIP_HALOS * group.halo(along))


def _sliding_rows(group: Group, sliding: Var) -> dict[Var, int]:
    """A few whole rows, or strips of rows that are too long for the cache to hold their windows."""
    profile, at = group.profiles[group.last], group.axes.index(sliding)
    within = group.axes[at + 1 :]
    shared = shared_rows(profile, sliding) if profile.axes[-2:-1] == [sliding] else 1
    wanted = _least_points(group) / profile.points(within)
    rows = max(power_of_two(min(wanted, _MOST_SLIDING_ROWS)), shared)
    sizes = dict.fromkeys(group.axes[:at], 1) | {sliding: rows}
    if within and profile.points(within) > 2 * (fitting := _fitting_points(group)):
        axis = within[0]
        unit = 4 * profile.lanes if axis is vector_axis(profile) else 1
        most = max(int(fitting / 4 / profile.points(within[1:])), _STRIP_HALOS * group.halo(axis), unit)
        sizes[axis] = profile.block_size(axis, most, unit)
    return sizes


def _trailing_block(group: Group, wanted: float, along: Var | None) -> dict[Var, int]:
    """About `wanted` points: the last axes whole, a block of the one before, and one step of the others."""
    profile, axes = group.profiles[group.last], group.axes
    at = len(axes) - 1
    while at > 0 and profile.is_static(axes[at]) and wanted >= profile.counts[axes[at]]:
        wanted /= profile.counts[axes[at]]
        at -= 1
    axis = axes[at]
    unit = 4 * profile.lanes if axis is along else _TILE_ROWS if group.contractions else 1
    return dict.fromkeys(axes[:at], 1) | {axis: profile.block_size(axis, max(int(wanted), unit), unit)}
