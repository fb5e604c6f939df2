"""The steps that add a stage. Each returns the buffer that it makes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import cast

from tensorlang.arith.facts import Facts
from tensorlang.arith.simplify import Simplifier
from tensorlang.errors import ScheduleError
from tensorlang.ir import make
from tensorlang.ir.definition import buffers_read
from tensorlang.ir.expr import Buffer, Checked, Load, Reduced, Reduction, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import postorder, rewrite, substitute, walk
from tensorlang.schedule.body import Body, largest_extent, with_identity
from tensorlang.schedule.legality import check_loops, listed
from tensorlang.schedule.loops import Loops
from tensorlang.schedule.stage import Stage
from tensorlang.schedule.stage_graph import StageGraph


def _cache_of(buffer: Buffer) -> Buffer:
    return Buffer(f"{buffer.name}_cache", buffer.dtype, buffer.shape)


def cache_read(schedule: StageGraph[Stage], source: Buffer, readers: list[Stage] | None) -> Buffer:
    cache, producer = _cache_of(source), schedule.stages.get(source)
    axes = tuple(Var.fresh(a.name) for a in producer.body.axes) if producer else fresh_axes(len(source.shape))
    _redirect(_readers(schedule, source, readers, "cache"), {source: cache})
    schedule.add(Stage(schedule, Body.copy(source, cache, axes)))
    return cache


def duplicate(stage: Stage, source: Buffer, readers: list[Stage]) -> Buffer:
    schedule, body = stage.schedule, stage.body
    if body.previous:
        raise ScheduleError(
            f"cannot duplicate {stage.name}: a recurrence and the parts of its step run once."
        )
    direct = [each for each in readers if stage in schedule.producers(each)]
    others = [each for each in readers if each not in direct]
    chosen = direct + (_readers(schedule, source, others, "duplicate") if others or not direct else [])
    if stage.is_output or any(
        stage in schedule.producers(each) for each in schedule.all_stages() if each not in chosen
    ):
        copies = {each: Buffer(f"{each.name}_again", each.dtype, each.shape) for each in body.buffers}
        _redirect(chosen, copies)
        schedule.add(Stage(schedule, dataclasses.replace(body, buffers=tuple(copies.values()))))
        return copies[source]
    raise ScheduleError(
        f"cannot duplicate {stage.name} for all of its readers. Schedule {stage.name} itself."
    )


def _readers(
    schedule: StageGraph[Stage], source: Buffer, named: list[Stage] | None, action: str
) -> list[Stage]:
    def reading(stages: list[Stage]) -> list[Stage]:
        return [stage for stage in stages if source in stage.body.reads]

    chosen: list[Stage] = []
    for reader in reading(schedule.all_stages()) if named is None else named:
        family = [reader, *(schedule.stages[buffer] for buffer in reader.hoisted)]
        if not reading(family):  # it may read it through a pad, say
            family = list(postorder(family, lambda s: [p for p in schedule.producers(s) if p.inlined]))
        if not reading(family):
            raise ScheduleError(
                f"cannot {action} {label(source.name)} for {reader.name}, which does not read it. "
                f"Its readers are: {listed(stage.name for stage in reading(schedule.all_stages()))}."
            )
        chosen += family
    if not chosen:
        raise ScheduleError(f"cannot {action} {label(source.name)}: no reader of it was named or found.")
    return list(dict.fromkeys(chosen))


def _redirect(readers: Sequence[Stage], sources: Mapping[Buffer, Buffer]) -> None:
    def redirect(node: IRNode) -> IRNode:
        is_moved = isinstance(node, Load) and node.buffer in sources
        return node.replace(buffer=sources[cast(Load, node).buffer]) if is_moved else node

    for stage in readers:
        stage.body = stage.body.map(lambda value: rewrite(value, redirect, lambda node: node.reads_memory))


def fresh_axes(rank: int) -> tuple[Var, ...]:
    return tuple(map(Var.fresh, "uvwz"[:rank] if rank <= 4 else (f"u{n}" for n in range(rank))))


def cache_write(stage: Stage, wanted: Buffer) -> Buffer:
    body, loops = stage.body, stage.loops
    reducing = loops.without(body.loop_axes)
    inside = list(itertools.dropwhile(lambda loop: loop not in reducing.order, loops.order))
    caches = tuple(map(_cache_of, body.buffers))
    made = stage.schedule.add(Stage(stage.schedule, dataclasses.replace(body, buffers=caches)))
    # Loops over elements that stand inside the reduction are part of how it runs, so it keeps those too.
    is_interleaved = len(inside) > len(reducing.order)
    made.loops = loops if is_interleaved else made.loops.without(body.reduce_axes).around(reducing)
    made.hoisted = stage.hoisted.copy()
    _move_what_is_placed(stage, made, inside)
    stage.body = Body(body.buffers, body.axes, tuple(Load(cache, body.axes) for cache in caches))
    _replace_reduction_loops(stage.schedule.add(stage), body)
    return caches[body.buffers.index(wanted)]


def _replace_reduction_loops(stage: Stage, old: Body) -> None:
    """Keep the loops over elements, and add plain ones for the new body's other axes."""
    kept = stage.loops.without(old.reduce_axes)
    stage.plain_loops = stage.plain_loops.without(old.reduce_axes)
    added = Loops.over(axis for axis in stage.body.plain_loops().order if axis not in old.loop_axes)
    stage.loops, stage.plain_loops = kept.around(added), stage.plain_loops.around(added)


def _move_what_is_placed(old: Stage, new: Stage, loops: Sequence[Var]) -> None:
    """Producers and prefetches at these loops follow them to their new stage."""
    resolve = old.loops.resolve
    for stage in old.schedule.stages.values():
        stage.compute_level, stage.store_level = (
            level._replace(stage=new)
            if level and level.stage is old and resolve(level.loop) in loops
            else level
            for level in (stage.compute_level, stage.store_level)
        )
    new.prefetches = tuple(each for each in old.prefetches if resolve(each.loop) in loops)
    old.prefetches = tuple(each for each in old.prefetches if each not in new.prefetches)


def sums_earlier_steps(body: Body) -> bool:
    """Whether its reduction takes the steps of its sweep from the first on, as forward substitution does."""
    reduction = body.reduction
    if not (reduction and reduction.combiner.associative and len(reduction.combiner.identity) == 1):
        return False
    if [step for _, step in body.sweep] != [1] or reduction.axes[1:] or reduction.extents[0].reads_memory:
        return False
    nodes, dimension = (
        list(walk(*reduction.values, reduction.condition, reduction.combiner)),
        body.axes.index(body.sweep[0][0]),
    )
    loads = [node for node in nodes if isinstance(node, Load)]
    steps = {load.indices[dimension] for load in loads if load.buffer in body.previous}
    is_plain = not any(isinstance(node, Checked) for node in walk(reduction))
    return is_plain and steps == set(reduction.axes)


def _factor_earlier_blocks(stage: Stage, loop: Var) -> Buffer:
    """The terms from before a block of steps are there when it begins, so its steps take them at once."""
    body, schedule, block = stage.body, stage.schedule, stage.loops.stride(loop)
    whole, ((time, _),) = cast(Reduction, body.reduction), body.sweep
    producers = {schedule.stages.get(buffer) for buffer in buffers_read([*whole.values, whole.condition])}
    if any(each and (each.body.is_in_step or each.compute_level) for each in producers):
        raise ScheduleError(
            f"cannot rfactor {stage.name} by {loop}: "
            "it reads a stage that is placed, or is a part of its step."
        )
    (axis,), (extent,), combiner = whole.axes, whole.extents, whole.combiner
    known = Simplifier(Facts().inside(time, make.ZERO, body.extents[time]))
    cut = known(make.maximum(make.minimum(make.mul(block, make.floordiv(time, block)), extent), 0))
    twin = Var.fresh(axis.name)
    early = substitute(whole.replace(axes=()), {axis: twin})
    early = early.replace(axes=(twin,), extents=(cut,), initial=combiner.identity)
    buffer = Buffer(f"{body.buffers[0].name}_partial", Reduced(early).dtype, body.shape)
    part = schedule.add(Stage(schedule, Body((buffer,), body.axes, (Reduced(early),), body.previous)))
    part.block_loop = loop
    so_far = dict(
        zip(combiner.state + combiner.element, (*whole.initial, Load(buffer, body.axes)), strict=True)
    )
    late = substitute(whole.replace(axes=()), {axis: make.add(cut, axis)})
    late = late.replace(
        axes=(axis,),
        extents=(known(make.sub(extent, cut)),),
        initial=(substitute(combiner.results[0], so_far),),
    )
    # No step is dropped, so the sweep never resumes in the middle of a block.
    n = body.axes.index(time)
    distances = tuple(
        (*each[:n], each[n]._replace(least=-math.inf), *each[n + 1 :]) for each in body.distances
    )
    stage.body = dataclasses.replace(body.with_reduction(late), distances=distances, delay=None)
    return buffer


def rfactor(stage: Stage, loop: Var) -> Buffer:
    body, loops = stage.body, stage.loops
    if sums_earlier_steps(body) and loops.made_from(dict(body.sweep))[0] is loop and loops.stride(loop) > 1:
        return _factor_earlier_blocks(stage, loop)
    reducing = loops.made_from(body.reduce_axes)
    refusal = f"cannot rfactor {stage.name} by {loop}"
    if body.reduction is None or loop not in reducing:
        raise ScheduleError(f"{refusal}: it is not a reduction loop. Those are: {listed(reducing)}.")
    if not body.reduction.combiner.associative:
        raise ScheduleError(
            f"{refusal}: its combiner was not declared associative, so partial results cannot be joined. "
            "Pass associative=True to tl.reduce if any order and grouping will do."
        )
    if body.inner:
        raise ScheduleError(f"{refusal}: another sum is nested in it. Take this step first.")
    if body.sweep and body.reads_itself(body.reduction):
        raise ScheduleError(
            f"{refusal}: the reduction reads {stage.name} itself, so it cannot run before it."
        )
    reduction = with_identity(body.reduction)
    extents, conditions = body.extents, [reduction.condition]
    for axis, extent in zip(reduction.axes, reduction.extents, strict=True):
        if (largest := largest_extent(axis, body.extents)) is None:
            raise ScheduleError(
                f"{refusal}: the extent of {axis} depends on data, so the parts have no count."
            )
        extents[axis] = largest
        conditions += [make.lt(axis, extent)] * (largest is not extent)
    expansion = loops.expand(extents)
    conditions += [guard for whole, guard in expansion.guards if loops.origins[whole] <= set(reduction.axes)]
    positions = {axis: expansion.positions[axis] for axis in reduction.axes}
    rest = tuple(other for other in loops.order if other in reducing and other is not loop)
    inner = rest or (Var.fresh("once"),)
    partial = Reduction(
        reduction.combiner,
        tuple(substitute(value, positions) for value in reduction.values),
        reduction.combiner.identity,
        inner,
        tuple(expansion.extents.get(axis, make.ONE) for axis in inner),
        substitute(make.all_of(conditions), positions),
    )
    count, axes = expansion.extents[loop], (loop, *body.axes)
    buffers = tuple(
        Buffer(f"{body.buffers[0].name}_partial", start.dtype, (count, *body.shape))
        for start in partial.initial
    )
    targets = tuple((axis, substitute(target, positions)) for axis, target in body.targets)
    members = tuple(Reduced(partial, n) for n in range(len(buffers)))
    made = Body(buffers, axes, members, targets=targets)
    kinds = {other: kind for other, kind in loops.kinds.items() if other in reducing}
    aliases = {alias: other for alias, other in loops.aliases.items() if loops.resolve(other) in reducing}
    made_loops = dataclasses.replace(made.plain_loops(), kinds=kinds, aliases=aliases)
    check_loops(made, made_loops)
    partial_stage = stage.schedule.add(Stage(stage.schedule, made))
    partial_stage.loops = made_loops
    _move_what_is_placed(stage, partial_stage, reducing)
    values = tuple(Load(buffer, axes) for buffer in buffers)
    joined = Reduction(reduction.combiner, values, reduction.initial, (loop,), (count,))
    stage.body = dataclasses.replace(body, targets=()).with_reduction(joined)
    _replace_reduction_loops(stage, body)
    return buffers[0]
