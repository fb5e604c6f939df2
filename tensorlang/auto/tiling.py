"""The loops and the packing of a contraction, by its plan.

task { depth block { pack panels;  rows { columns { depth { register tile } } } } }
"""

from __future__ import annotations

from collections.abc import Callable

from tensorlang.auto.contraction import Plan, depth_block, task_blocks
from tensorlang.auto.draft import Draft, Loop
from tensorlang.auto.model import Profile, Setting, operations
from tensorlang.auto.reductions import in_runs
from tensorlang.ir.expr import Buffer, Load, Var
from tensorlang.ir.linear import Linear
from tensorlang.lang.expression import Expr, Variable
from tensorlang.lang.tensor import Tensor
from tensorlang.lowering.inline import inlined_body
from tensorlang.schedule.stage import Stage

_ROWS_AHEAD = 8  # the pieces of rows that a block copies are too short for the CPU to fetch ahead by itself

Shaper = Callable[[Stage, bool], None]  # gives a new stage its loops, with threads if it is at the root


def shape_contraction(draft: Draft, plan: Plan, threaded: bool, shape: Shaper) -> None:
    profile, stage = draft.profile, draft.stage
    blocks = task_blocks(profile, plan) if threaded or not draft.fixed else {}
    tasks = [
        loop
        for axis, size in blocks.items()
        for loop in (draft.block(axis, size) if size > 1 else draft.take([axis]))
    ]
    depth = depth_block(profile, plan)
    passes = draft.block(profile.reduce_axes[0], depth) if depth else []
    rows, unrolled = draft.unroll(plan.row, plan.rows) if plan.row in draft.loops else ([], [])
    if plan.along_reduction:
        columns, tile = draft.unroll(plan.column, plan.columns) if plan.column in draft.loops else ([], [])
        vectors, lane = draft.vectorize(profile.reduce_axes[-1], plan.lanes)
        steps = in_runs(draft, [*draft.take(profile.reduce_axes), *vectors], (128, 32))
    else:
        columns = draft.block(plan.column, plan.columns)
        tile, lane = draft.vectorize(plan.column, plan.lanes)
        for loop in tile:
            stage.unroll(loop.handle)
        steps = draft.take(profile.reduce_axes)
        steps[-1:] = _unrolled_a_little(draft, steps[-1], plan) if steps else []
    others = draft.take(profile.axes)
    draft.arrange([*tasks, *passes, *others, *rows, *columns], [*steps, *unrolled, *tile, lane])
    if threaded and tasks:
        tasks = draft.share_all(tasks, int(plan.cycles) * 4)
    _stage_operands(draft, plan, [*draft.fixed, *tasks], passes, shape)


def _unrolled_a_little(draft: Draft, loop: Loop, plan: Plan) -> list[Loop]:
    """Fewer branches, where the tile is small enough for them to count."""
    is_static = all(map(draft.profile.is_static, draft.profile.counts))  # or else the tails multiply the code
    if not is_static or loop.steps < 2 or plan.rows * plan.columns > 12 * plan.lanes:
        return [loop]
    if loop.steps <= 3:
        draft.stage.unroll(loop.handle)
        return [loop]
    outer, inner = draft.split(loop, 2)
    draft.stage.unroll(inner.handle)
    return [outer, inner]


def _stage_operands(draft: Draft, plan: Plan, tasks: list[Loop], passes: list[Loop], shape: Shaper) -> None:
    """Copy the operands that the plan packs, and those that an inlined formula would make slow to read."""
    stage, profile, schedule = draft.stage, draft.profile, draft.stage.schedule
    along = profile.reduce_axes[-1] if plan.along_reduction else plan.column
    written = Profile(stage.body, draft.setting)
    for buffer in dict.fromkeys(load.buffer for load in written.loads):
        reads = [load for load in written.loads if load.buffer is buffer]
        sources = _sources(buffer, draft)
        packs = len(reads) == 1 and any(load.buffer in sources for load in plan.packed)
        dimension = _dimension(reads[0], along) if packs else None
        if dimension is None and not _is_slow_view(buffer, draft):
            continue
        copy = schedule[schedule.cache_read(Tensor(buffer), stage)]
        at_root = profile.is_constant(buffer) or not (tasks or passes)
        if not at_root:
            copy.compute_at(stage, (passes or tasks)[-1].handle)
        elif not profile.is_constant(buffer) and stage.compute_level:
            copy.compute_at(stage.compute_level.stage, Variable(stage.compute_level.loop))
        if dimension is None:
            shape(copy, copy.compute_level is None)
        else:
            _pack(copy, dimension, plan, _storage_order(reads[0], profile), draft.setting)


def _sources(buffer: Buffer, draft: Draft) -> list[Buffer]:
    producer = draft.stage.schedule.stages.get(buffer)
    return inlined_body(producer).reads if producer and producer.inlined else [buffer]


def _dimension(read: Load, axis: Var) -> int | None:
    using = [n for n, index in enumerate(read.indices) if axis in index.variables]
    return using[0] if len(using) == 1 and Linear.of(read.indices[using[0]]).slope(axis) == 1 else None


def _is_slow_view(buffer: Buffer, draft: Draft) -> bool:
    """Whether it is inlined, and more than a read at affine indices: a padding, a reshape, a conversion."""
    producer = draft.stage.schedule.stages.get(buffer)
    if not (producer and producer.inlined):
        return False
    (value,) = inlined_body(producer).values
    is_affine = isinstance(value, Load) and all(
        isinstance(a, Var) for i in value.indices for a in Linear.of(i).terms
    )
    return not is_affine or operations([value]) > 0


def _storage_order(read: Load, profile: Profile) -> list[int]:
    """Its dimensions in the order that the loops step through them."""
    order = [*profile.body.axes, *profile.body.reduce_axes]
    depths = [
        max((order.index(v) for v in index.variables if v in order), default=-1) for index in read.indices
    ]
    return sorted(range(len(depths)), key=depths.__getitem__)


def _pack(copy: Stage, dimension: int, plan: Plan, order: list[int], setting: Setting) -> None:
    """Lay it out in the order that tiles read it, and copy with vectors along the packed dimension."""
    axes = copy.axes
    along = axes[dimension]
    rest: list[Expr] = [axes[n] for n in order if n != dimension]
    if plan.along_reduction:
        copy.layout(*rest, along)
    else:
        before = sum(n != dimension for n in order[: order.index(dimension)])
        copy.layout(*rest[:before], along // plan.columns, *rest[before:], along % plan.columns)
    profile = Profile(inlined_body(copy), setting)
    panels, within = copy.split(along, plan.lanes if plan.along_reduction else plan.columns)
    copy.vectorize(within)
    outer = [axis for axis in axes if axis is not along]
    is_turned = bool(outer) and not profile.is_dense(along.node) and profile.is_dense(outer[-1].node)
    if is_turned and profile.size < 50:  # neighbouring rows together make the gathers a transposition
        steps, together = copy.split(outer.pop(), max(16 // copy.body.buffers[0].dtype.itemsize, 2))
        copy.unroll(together).reorder(*outer, panels, steps, together, within)
    else:
        copy.reorder(*outer, panels, within)
        if outer and copy.compute_level and len(profile.loads) == 1 and profile.is_dense(along.node):
            copy.prefetch(Tensor(profile.loads[0].buffer), outer[-1], _ROWS_AHEAD)
