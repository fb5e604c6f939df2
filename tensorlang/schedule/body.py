"""What a stage computes, and how a tensor's formula divides into stages."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tensorlang.arith.facts import Facts
from tensorlang.arith.interval import Interval, Intervals
from tensorlang.arith.simplify import Simplifier
from tensorlang.errors import DefinitionError
from tensorlang.ir import make
from tensorlang.ir.definition import Formula, buffers_read, self_distances
from tensorlang.ir.expr import (
    FALSE,
    TRUE,
    Buffer,
    Checked,
    Combiner,
    Expr,
    Int,
    Load,
    Reduced,
    Reduction,
    Var,
)
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import postorder, rewrite, walk
from tensorlang.ir.types import BOOL
from tensorlang.schedule.guards import scope_nodes
from tensorlang.schedule.loops import Loops
from tensorlang.schedule.safety import owned_reduction, reductions_in

LONGEST_WINDOW = 64  # steps


@dataclass(frozen=True, eq=False)
class Body:
    """A Formula with at most one reduction, and a value for each of several buffers of one shape."""

    buffers: tuple[Buffer, ...]
    axes: tuple[Var, ...]
    values: tuple[Expr, ...]
    previous: Buffer | None = None
    sweep: tuple[tuple[Var, int], ...] = ()
    targets: tuple[tuple[Var, Expr], ...] = ()

    @staticmethod
    def copy(source: Buffer, destination: Buffer, axes: tuple[Var, ...]) -> Body:
        return Body((destination,), axes, (Load(source, axes),))

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.buffers[0].shape

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.values, *(target for _, target in self.targets))

    @property
    def loop_axes(self) -> tuple[Var, ...]:
        scattered = dict(self.targets)
        return tuple(axis for axis in self.axes if axis not in scattered)

    @property
    def reduce_axes(self) -> tuple[Var, ...]:
        return self.reduction.axes if self.reduction else ()

    @property
    def extents(self) -> dict[Var, Expr]:
        extents = self.reduction.extents if self.reduction else ()
        return dict(zip(self.axes + self.reduce_axes, self.shape + extents, strict=True))

    @functools.cached_property
    def reduction(self) -> Reduction | None:
        return next(iter(reductions_in(self.values)), None)

    @functools.cached_property
    def step(self) -> tuple[Expr, ...]:
        """What its innermost loop evaluates."""
        targets = [target for _, target in self.targets]
        reduction = self.reduction
        return (*reduction.values, *reduction.combiner.results, *targets) if reduction else self.values

    @property
    def is_window(self) -> bool:
        """Whether it has a reduction that is short enough to write out."""
        if not self.reduction or self.targets:
            return False
        steps = (n.value if isinstance(n, Int) and n.value > 0 else math.inf for n in self.reduction.extents)
        return math.prod(steps) <= LONGEST_WINDOW

    @functools.cached_property
    def ends_early(self) -> bool:
        """Whether one true or false term decides its reduction, and skipping the rest hides no error."""
        if not (reduction := self.reduction) or self.targets or reduction.initial[0].dtype != BOOL:
            return False
        has_checks = any(isinstance(node, Checked) for node in walk(reduction))
        return reduction.combiner.name in ("any", "all", "max", "min", "argmax", "argmin") and not has_checks

    @property
    def can_inline(self) -> bool:
        return len(self.buffers) == 1 and not self.sweep and (self.is_window or not self.reduction)

    @functools.cached_property
    def loads(self) -> list[Load]:
        """Its reads of other tensors."""
        nodes = walk(*self.expressions, enter=lambda node: node.reads_memory)
        return [node for node in nodes if isinstance(node, Load) and node.buffer is not self.previous]

    @functools.cached_property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(load.buffer for load in self.loads))

    @functools.cached_property
    def reads_around_reduction(self) -> list[Buffer]:
        """What it reads before its reduction's loops begin or after they end."""
        reduction = self.reduction
        if reduction is None:
            return []
        outer = (*reduction.initial, *reduction.extents, *reduction.combiner.results)
        nodes = scope_nodes(self.values)
        return buffers_read(outer) + [node.buffer for node in nodes if isinstance(node, Load)]

    @functools.cached_property
    def distances(self) -> list[tuple[int | None, ...]]:
        return self_distances(self.values, self.previous, self.axes) if self.previous else []

    def is_free(self, dimension: int) -> bool:
        """Whether part of that dimension can be computed without the rest."""
        return self.axes[dimension] in self.loop_axes and all(d[dimension] == 0 for d in self.distances)

    def plain_loops(self) -> Loops:
        """In the order of its axes, except that a recurrence's sweep goes before the axes that it ties."""
        tied = [axis for n, axis in enumerate(self.axes) if axis in self.loop_axes and not self.is_free(n)]
        swept_first = list(dict.fromkeys([*dict(self.sweep), *tied]))
        return Loops.over(self.loop_axes + self.reduce_axes).reorder(swept_first)

    def map(self, change: Callable[[Expr], Expr]) -> Body:
        targets = tuple((axis, change(target)) for axis, target in self.targets)
        return dataclasses.replace(self, values=tuple(map(change, self.values)), targets=targets)

    def with_values(self, values: tuple[Expr, ...]) -> Body:
        return dataclasses.replace(self, values=values)

    def with_reduction(self, reduction: Reduction, offset: int = 0) -> Body:
        """The same expressions around another reduction, whose members from `offset` on are the old ones."""
        members = range(len(self.reduction.initial)) if self.reduction else ()
        done: dict[IRNode, IRNode] = {
            Reduced(self.reduction, n): Reduced(reduction, n + offset) for n in members if self.reduction
        }
        return self.map(lambda value: rewrite(value, lambda node: node, done=done))


def split_into_bodies(buffer: Buffer, formula: Formula, written: Formula) -> list[Body]:
    """A body for each reduction that is a stage of its own, and last the tensor's.

    `formula` is `written` made safe; the checks that this adds have no say in which reduction is owned.
    """
    reductions = reductions_in([*(target for _, target in formula.targets), formula.value])
    owned = None
    if owned_reduction(written):
        owned = reductions[-1] if len(reductions) == 1 else owned_reduction(formula)
    extents = dict(zip(formula.axes, buffer.shape, strict=True))
    for reduction in reversed(reductions):
        extents.update(zip(reduction.axes, reduction.extents, strict=True))
    used = {node for node in walk(*formula.expressions) if isinstance(node, Reduced)}
    bodies: list[Body] = []
    done: dict[IRNode, IRNode] = {}

    def lifted(expr: Expr) -> Expr:
        return rewrite(expr, lambda node: node, done=done)

    for reduction in reductions:
        if reduction is owned:
            continue
        axes = tuple(var for var in extents if var in reduction.variables)
        shape = tuple(_size_of(axis, extents, buffer) for axis in axes)
        members = [m for n in range(len(reduction.initial)) if (m := Reduced(reduction, n)) in used]
        name = f"{buffer.name}_{reduction.combiner.name}"
        buffers = tuple(Buffer(name, member.dtype, shape) for member in members)
        bodies.append(Body(buffers, axes, tuple(map(lifted, members))))
        done.update({member: Load(stored, axes) for member, stored in zip(members, buffers, strict=True)})
    whole = Body((buffer,), formula.axes, (formula.value,), formula.previous, formula.sweep, formula.targets)
    return [*bodies, whole.map(lifted)]


def _size_of(axis: Var, extents: Mapping[Var, Expr], buffer: Buffer) -> Expr:
    if (size := largest_extent(axis, extents)) is None:
        raise DefinitionError(
            f"in {label(buffer.name)}, an inner reduction uses {axis}, whose extent depends on data. "
            "Define the inner reduction as a Compute of its own, and read that."
        )
    return size


def largest_extent(axis: Var, extents: Mapping[Var, Expr]) -> Expr | None:
    """A bound in sizes alone on an extent that may depend on other axes; None if data decides it."""
    extent = extents[axis]
    if not extent.reads_memory and extent.variables.isdisjoint(extents):
        return extent
    bounds = Intervals(Simplifier(Facts()), {})
    for var in postorder([axis], lambda var: extents[var].variables & extents.keys()):
        extent = extents[var]
        if extent.reads_memory or extent.variables.isdisjoint(extents):  # unsimplified, so without sympy
            steps = Interval(Linear(), None if extent.reads_memory else Linear.of(extent) - 1)
            bounds = Intervals(bounds.simplifier, {**bounds.ranges, var: steps})
        else:
            bounds = bounds.with_axis(var, extent)
    last = bounds.ranges[axis].high
    return make.maximum((last + 1).expr(), 0) if last else None


def with_identity(reduction: Reduction) -> Reduction:
    """The same reduction, able to start partial results from nothing.

    A combiner with no known identity gets one more member, which says whether it has seen a value.
    """
    old = reduction.combiner
    if old.identity:
        return reduction
    has_state, has_element = Var.fresh("has_a", BOOL), Var.fresh("has_b", BOOL)
    results = [
        make.select(has_element, make.select(has_state, result, element), state)
        for result, state, element in zip(old.results, old.state, old.element, strict=True)
    ]
    combiner = Combiner(
        old.name,
        (*old.state, has_state),
        (*old.element, has_element),
        (*results, make.any_of([has_state, has_element])),
        associative=True,
        identity=(*(make.const(0, state.dtype) for state in old.state), FALSE),
    )
    return reduction.replace(
        combiner=combiner, values=(*reduction.values, TRUE), initial=(*reduction.initial, TRUE)
    )
