"""Join the bodies of two stages, so that they share their loops."""

from __future__ import annotations

from dataclasses import replace

from tensorlang.errors import ScheduleError
from tensorlang.ir.expr import Combiner, Load, Reduction, Var
from tensorlang.ir.printer import label, show_shape
from tensorlang.ir.traverse import rewrite
from tensorlang.schedule.body import Body


def check_same_domain(first: Body, second: Body, refusal: str) -> None:
    if first.shape != second.shape:
        shapes = f"{show_shape(second.shape)} and {show_shape(first.shape)}"
        raise ScheduleError(f"{refusal}: their shapes, {shapes}, differ.")
    if first.targets or second.sweep or second.targets:
        raise ScheduleError(f"{refusal}: a recurrence or a scatter needs loops of its own.")
    if first.sweep and (second.reduction or second.previous):
        raise ScheduleError(f"{refusal}: only a stage with no reduction, outside any step, can join a sweep.")
    if first.inner or second.inner:
        raise ScheduleError(f"{refusal}: a sum with another nested in it needs loops of its own.")
    if first.previous != second.previous and not first.sweep:
        raise ScheduleError(f"{refusal}: only one of them is a part of that step of a recurrence.")


def reads_own_index(reader: Body, producer: Body) -> bool:
    """Whether each element of a plain map reads only that element of another, or of a recurrence."""
    maps = (reader,) if producer.sweep else (reader, producer)
    is_plain = not any(body.reduction or body.previous or body.targets for body in maps)
    reads = (load for load in reader.loads if load.buffer in producer.buffers)
    return is_plain and all(load.indices == reader.axes for load in reads)


def merge_bodies(first: Body, second: Body, refusal: str) -> tuple[Body, dict[Var, Var]]:
    """One body with the buffers of both, and the axis of it that each axis of the second has become."""
    renamed = dict(zip(second.axes, first.axes, strict=True))
    if second.reduction:
        fresh = [Var.fresh(axis.name) for axis in second.reduce_axes]
        taken = first.reduce_axes if len(first.reduce_axes) == len(fresh) else fresh
        renamed.update(zip(second.reduce_axes, taken, strict=True))
    second = second.map(
        lambda value: rewrite(value, lambda n: renamed.get(n, n) if isinstance(n, Var) else n)
    )
    own = dict(zip(first.buffers, first.values, strict=True))
    second = second.map(
        lambda value: rewrite(value, lambda n: own.get(n.buffer, n) if isinstance(n, Load) else n)
    )
    if (a := first.reduction) and (b := second.reduction):
        if (a.extents, a.condition, a.combiner.associative) != (
            b.extents,
            b.condition,
            b.combiner.associative,
        ):
            raise ScheduleError(f"{refusal}: their reductions differ in extent, or only one is associative.")
        both = side_by_side(a, b)
        first, second = first.with_reduction(both), second.with_reduction(both, len(a.initial))
    elif second.reduction:
        name = label(first.buffers[0].name)
        raise ScheduleError(f"{refusal}, which has no reduction loop. Compute {name} with it instead.")
    return replace(
        first, buffers=first.buffers + second.buffers, values=first.values + second.values
    ), renamed


def side_by_side(a: Reduction, b: Reduction) -> Reduction:
    """Two reductions over the same axes as one, with the members of `a` first."""
    own = {var: Var.fresh(var.name, var.dtype) for var in b.combiner.state + b.combiner.element}
    first = a.combiner
    second = rewrite(b.combiner, lambda node: own.get(node, node) if isinstance(node, Var) else node)
    combiner = Combiner(
        first.name if first.name == second.name == "sum" else "reduce",
        first.state + second.state,
        first.element + second.element,
        first.results + second.results,
        first.associative and second.associative,
        first.identity + second.identity if first.identity and second.identity else (),
    )
    return a.replace(combiner=combiner, values=a.values + b.values, initial=a.initial + b.initial)
