"""The loops and the packing of a contraction, by its plan.

task { depth block { pack panels;  rows { columns { depth { register tile } } } } }
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from tensorlang.auto.blocks import depth_block, task_blocks
from tensorlang.auto.contraction import Plan, can_pack
from tensorlang.auto.draft import Draft, Loop
from tensorlang.auto.model import Profile, Setting, operations
from tensorlang.auto.reductions import in_runs
from tensorlang.ir.expr import Buffer, Load, Reduced, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.traverse import postorder, substitute, walk
from tensorlang.lang.expression import Variable
from tensorlang.lang.tensor import Tensor
from tensorlang.lowering.inline import inlined_body
from tensorlang.schedule.body import Body
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage

_ROWS_AHEAD = 8  # the pieces of rows that a block copies are too short for the CPU to fetch ahead by itself
_MOST_PASSES = 512  # that are added up in a row
_STEPS_AHEAD = 64
_COLD_BYTES = 1 << 19

Shaper = Callable[[Stage, bool], None]  # gives a new stage its loops, with threads if it is at the root


def shape_contraction(draft: Draft, plan: Plan, threaded: bool, shape: Shaper) -> None:
    profile, stage = draft.profile, draft.stage
    blocks = {} if draft.fixed else task_blocks(profile, plan, threaded)
    tasks = [loop for axis, size in blocks.items() for loop in draft.step_by(axis, size)]
    depth = depth_block(profile, plan)
    passes = draft.block(profile.reduce_axes[0], depth) if depth else []
    if passes and passes[0].steps > _MOST_PASSES:
        passes = in_runs(draft, passes)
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
    if (
        threaded
        and passes
        and columns
        and plan.column is profile.axes[-1]
        and draft.setting.is_large(stage.body.buffers[0])
    ):
        stage.prefetch(stage, columns[0].handle, 0)  # the tile that this pass adds to has left the cache
    if threaded and tasks:
        tasks = draft.share_all(tasks, int(plan.cycles) * 4)
    width = min(blocks.get(plan.column, math.inf), profile.counts[plan.column])
    _stage_operands(draft, plan, _Nest([*draft.fixed, *tasks], passes, steps, width), shape)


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


class _Nest(NamedTuple):
    tasks: list[Loop]
    passes: list[Loop]
    steps: list[Loop]  # of the reduction, within one pass
    width: float  # how many columns one task takes


def _operands(stage: Stage, loads: Sequence[Load], plan: Plan) -> list[tuple[Stage, Load]]:
    """Each read, with its reader. An inlined stage that combines rows with columns gives its own reads."""

    def within(read: tuple[Stage, Load]) -> list[tuple[Stage, Load]]:
        _, load = read
        producer = stage.schedule.stages.get(load.buffer)
        if not (producer and producer.inlined and {plan.row, plan.column} <= load.variables):
            return []
        if sum(load.buffer in each.body.reads for each in stage.schedule.all_stages()) > 1:
            return []  # the copy would have to serve its other readers too
        index = dict(zip(producer.body.axes, load.indices, strict=True))
        return [(producer, substitute(each, index)) for each in producer.body.loads]

    return [read for read in postorder([(stage, load) for load in loads], within) if not within(read)]


def _stage_operands(draft: Draft, plan: Plan, nest: _Nest, shape: Shaper) -> None:
    """Copy the operands that the plan packs, and those that an inlined formula would make slow to read."""
    stage, profile, schedule = draft.stage, draft.profile, cast(Schedule, draft.stage.schedule)
    along = profile.reduce_axes[-1] if plan.along_reduction else plan.column
    written = Profile(stage.body, draft.setting)
    operands = _operands(stage, written.loads, plan)
    around = _read_around_reduction(written.body) | _read_around_reduction(profile.body)
    for buffer in dict.fromkeys(load.buffer for _, load in operands):
        reads = list(dict.fromkeys(load for _, load in operands if load.buffer is buffer))
        readers = list(dict.fromkeys(reader for reader, load in operands if load.buffer is buffer))
        sources = _sources(buffer, draft)
        own = [load for load in profile.loads if load.buffer in sources]
        if any(load in plan.packed for load in own):
            panel = _Panel.of(reads, along, 0 if plan.along_reduction else plan.columns, profile)
            is_small = draft.setting.bytes(buffer) <= draft.setting.target.l2_bytes
            is_shared = len(reads) > 1 or (plan.along_reduction and is_small)
        elif is_shared := any(_is_read_across_rows(load, plan, profile) for load in own):
            panel = _Panel.of(reads, plan.row, plan.rows, profile)
        else:
            panel = None
        if panel is None and not _is_slow_view(buffer, draft):
            continue
        copy = schedule[schedule.cache_read(Tensor(buffer), readers if readers[1:] else readers[0])]
        # Every task would copy a shared one again. A read around the reduction shares it too.
        is_shared |= not around.isdisjoint([buffer, *sources])
        inside = draft.fixed if is_shared else [*nest.tasks, *nest.passes]
        is_copied_once = (
            panel is None
            and written.counts[plan.column] > 2 * nest.width
            and not any(plan.column in load.variables for load in reads)
            and not any(source in schedule.stages for source in sources)
        )
        if profile.is_constant(buffer):
            # A network reads its other weights between two calls, so these come from memory.
            if panel and panel.width and nest.steps and draft.setting.bytes(buffer) >= _COLD_BYTES:
                stage.prefetch(copy, nest.steps[-1].handle, _STEPS_AHEAD)
        elif inside and not is_copied_once:
            copy.compute_at(stage, inside[-1].handle)
        elif stage.compute_level and not is_copied_once:
            copy.compute_at(stage.compute_level.stage, Variable(stage.compute_level.loop))
        if panel is None:
            shape(copy, copy.compute_level is None)
        else:
            _pack(copy, panel, draft.setting)


def _read_around_reduction(body: Body) -> set[Buffer]:
    assert body.reduction
    nodes = walk(*body.values, *body.reduction.initial, enter=lambda node: not isinstance(node, Reduced))
    return {node.buffer for node in nodes if isinstance(node, Load)}


def _is_read_across_rows(load: Load, plan: Plan, profile: Profile) -> bool:
    """Whether each step of the reduction takes a few elements from another page, again and again."""
    if plan.along_reduction or plan.column in load.variables or not profile.reduce_axes:
        return False
    jump = profile.stride(load, profile.reduce_axes[-1]) * load.dtype.itemsize
    is_reread = (
        profile.counts[plan.column] > 4 * plan.columns and profile.counts[profile.reduce_axes[-1]] >= 64
    )
    return jump >= 1024 and is_reread and can_pack(load, plan.row, profile)


class _Panel(NamedTuple):
    dimension: int  # the one that is cut in panels
    width: int  # 0 leaves it whole, and only makes it the last
    order: list[int]  # of the dimensions, as the loops step through them

    @staticmethod
    def of(reads: list[Load], axis: Var, width: int, profile: Profile) -> _Panel | None:
        loops = [*profile.body.axes, *profile.body.reduce_axes]
        for read in reads:
            using = [n for n, index in enumerate(read.indices) if axis in index.variables]
            if len(using) == 1 and Linear.of(read.indices[using[0]]).slope(axis) == 1:
                depths = [
                    max((loops.index(v) for v in i.variables if v in loops), default=-1) for i in read.indices
                ]
                return _Panel(using[0], width, sorted(range(len(depths)), key=depths.__getitem__))
        return None


def _sources(buffer: Buffer, draft: Draft) -> list[Buffer]:
    producer = draft.stage.schedule.stages.get(buffer)
    return inlined_body(producer).reads if producer and producer.inlined else [buffer]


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


def _pack(copy: Stage, panel: _Panel, setting: Setting) -> None:
    """Lay it out in the order that tiles read it, and copy with vectors along the packed dimension."""
    axes, width = copy.axes, panel.width
    at = panel.order.index(panel.dimension)
    before, along, after = (
        [axes[n] for n in panel.order[:at]],
        axes[panel.dimension],
        [axes[n] for n in panel.order[at + 1 :]],
    )
    if width:
        copy.layout(*before, along // width, *after, along % width)
    else:
        copy.layout(*before, *after, along)
    profile = Profile(inlined_body(copy), setting)
    draft = Draft(copy, profile)
    panels, lane = draft.vectorize(along.node, width or profile.lanes)
    others = [axis for axis in profile.axes if axis is not along.node]
    is_turned = others and not profile.is_dense(along.node) and profile.is_dense(others[-1])
    if is_turned and profile.size < 50:  # neighbouring rows together make the gathers a transposition
        steps, together = draft.unroll(others[-1], max(16 // copy.body.buffers[0].dtype.itemsize, 2))
        outer, inner = [*draft.take(others), *panels], [*steps, *together, lane]
    else:
        outer, inner = draft.take(others), [*panels, lane]
        if outer and copy.compute_level and len(profile.loads) == 1 and profile.is_dense(along.node):
            copy.prefetch(Tensor(profile.loads[0].buffer), outer[-1].handle, _ROWS_AHEAD)
    draft.arrange(outer, inner)
    if copy.compute_level is None:
        draft.share(outer, profile.work)
