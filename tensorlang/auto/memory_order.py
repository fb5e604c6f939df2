"""Turn a schedule's tensors so that their axes come in the order of memory, as the model assumes.

    B[i, j] = A[i, j] + A[i, j + 1], with A in Fortran order    becomes    B[j, i] = A[j, i] + A[j + 1, i]

An argument's order is given. Scratch and reductions follow what they read. The checks were made before, so
their messages keep the user's order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial

from tensorlang.auto.normalize import inline_for_free
from tensorlang.ir.expr import Buffer, Load, Var
from tensorlang.ir.layout import Layout, Layouts, on_twins
from tensorlang.lang.tensor import Tensor
from tensorlang.lowering.inline import inline_stages
from tensorlang.schedule.arguments import Signature, arguments
from tensorlang.schedule.body import Body
from tensorlang.schedule.restructure import cache_write
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage


def follow_layouts(schedule: Schedule, given: Sequence[Buffer] | None, layouts: Layouts) -> Signature:
    """Returns what its arguments have become. It has no steps yet, and later ones cannot be replayed."""
    inputs, outputs = arguments([each.buffer for each in schedule.outputs], schedule.results, given)
    twins = {
        b: (layout.twin(b), layout) for b, layout in zip(inputs + outputs, layouts, strict=True) if layout
    }
    turned = {twin for twin, layout in twins.values() if list(layout.order) != sorted(layout.order)}
    if turned:  # a stage that is free to inline must not come between two orders
        inline_for_free(schedule)
        for stage, body in inline_stages(schedule).items():
            stage.body = body
            schedule.add(stage)
    for stage in dict.fromkeys(map(schedule.stages.__getitem__, outputs)):
        orders = (
            twins[b][1].ordered(stage.body.axes) if b in twins else stage.body.axes
            for b in outputs
            if b in stage.body.buffers
        )
        if len(set(orders)) > 1:
            _copy_out(stage)
    stages = schedule.all_stages()

    def moved(buffer: Buffer) -> Buffer:
        return twins[buffer][0] if buffer in twins else buffer

    for stage in stages:
        old = stage.body
        body = old.map(partial(on_twins, twins=twins))
        axes = _in_order_of_reads(body.axes, body.loads, turned)
        if stage.is_output:
            layout = next((twins[each][1] for each in old.buffers if each in twins), None)
            axes = layout.ordered(body.axes) if layout else body.axes
        if axes != body.axes:
            layout = Layout(tuple(map(body.axes.index, axes)))
            own = [each for each in old.buffers + old.previous * bool(old.sweep) if each not in twins]
            twins |= {each: (layout.twin(each), layout) for each in own}
            turned.update(map(moved, old.buffers))
            body = dataclasses.replace(body, distances=tuple(map(layout.ordered, body.distances)))
        body = dataclasses.replace(body, buffers=tuple(map(moved, old.buffers)), axes=axes)
        stage.body = _with_reduction_in_order(body, turned)
        stage.loops = stage.plain_loops = stage.body.plain_loops()
        stage.hoisted = list(map(moved, stage.hoisted))
    states = {each: twins[each] for each in schedule.states if each in twins}
    for stage in (
        each for each in stages if each.body.previous
    ):  # the parts of a step came before their whole
        body = stage.body.map(partial(on_twins, twins=states))
        stage.body = dataclasses.replace(body, previous=tuple(map(moved, body.previous)))
    schedule.states = {moved(each): tuple(map(moved, own)) for each, own in schedule.states.items()}
    schedule.stages = {moved(buffer): stage for buffer, stage in schedule.stages.items()}
    schedule.tensors = {moved(buffer): number for buffer, number in schedule.tensors.items()}
    schedule.results = list(map(moved, schedule.results))
    for buffer, layout in zip(inputs, layouts, strict=False):
        is_read = any(moved(buffer) in stage.body.reads for stage in stages)
        if layout and layout.has_gaps_in_rows and not layout.repeats and is_read:
            schedule.cache_read(Tensor(moved(buffer)))  # the search inlines it, unless a dense copy pays
    return tuple(map(moved, inputs)), tuple(map(moved, outputs))


def _copy_out(stage: Stage) -> None:
    """The members of a tuple are stored in one order, so each gets to its own by a copy."""
    cache_write(stage, stage.body.buffers[0])
    for buffer, value in zip(stage.body.buffers, stage.body.values, strict=True):
        stage.schedule.add(Stage(stage.schedule, Body((buffer,), stage.body.axes, (value,))))


def _in_order_of_reads(axes: tuple[Var, ...], loads: Sequence[Load], turned: set[Buffer]) -> tuple[Var, ...]:
    """Those that the widest read mentions change places, to come as they do there."""
    widest = max(loads, key=lambda load: len(load.variables.intersection(axes)), default=None)
    if widest is None or widest.buffer not in turned:
        return axes
    wanted = iter(dict.fromkeys(axis for index in widest.indices for axis in axes if axis in index.variables))
    is_placed = frozenset[Var]().union(*(index.variables for index in widest.indices))
    return tuple(next(wanted) if axis in is_placed else axis for axis in axes)


def _with_reduction_in_order(body: Body, turned: set[Buffer]) -> Body:
    reduction, extents = body.reduction, body.extents
    if not (reduction and reduction.combiner.associative):
        return body
    if any(not extent.variables.isdisjoint(reduction.axes) for extent in reduction.extents):
        return body
    axes = _in_order_of_reads(reduction.axes, body.loads, turned)
    return body.with_reduction(reduction.replace(axes=axes, extents=tuple(extents[axis] for axis in axes)))
