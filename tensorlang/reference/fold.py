"""A reduction, computed at a batch of points and over a run of its steps at once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorlang.ir.expr import TRUE, Expr
from tensorlang.reference.arithmetic import Array
from tensorlang.reference.batch import SOUND, Batch, Faults, chosen, earliest, stretched, with_rank
from tensorlang.reference.faults import FaultFinder
from tensorlang.reference.plan import ExprPlan, FoldPlan

Result = TypeVar("Result")
Scope = Mapping[Expr, Batch]
# Yields another task and is sent its result, so that nested reductions need no Python stack.
Task = Generator[Any, Any, Result]

# The user's combiner runs in order. Only where that would be slow is a promise of associativity used.
_LONGEST_IN_ORDER = 4096


def complete(task: Task[Result]) -> Result:
    stack: list[Task[Any]] = [task]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result  # type: ignore[no-any-return]


class Partial(NamedTuple):
    """An element, or several already combined. It counts only where `present` holds; None is everywhere."""

    members: list[Array]
    present: Array | None
    faults: Faults

    def arranged(self, arrange: Callable[[Array], Array]) -> Partial:
        present, faults = (None if array is None else arrange(array) for array in self[1:])
        return Partial(list(map(arrange, self.members)), present, faults)

    def at(self, rows: int | slice) -> Partial:
        return self.arranged(operator.itemgetter(rows))


class Fold:
    """Its steps run along a new first dimension, before those of `points`."""

    def __init__(
        self,
        run: Callable[[ExprPlan, Scope], Task[list[Batch]]],
        finder: FaultFinder,
        batch_size: int,
        plan: FoldPlan,
        scope: Scope,
        points: Sequence[int],
    ) -> None:
        self.run, self.finder, self.plan, self.scope = run, finder, plan, scope
        self.rank = 1 + len(points)
        self.run_length = max(batch_size // math.prod(points), 1)

    def box(self) -> Task[tuple[list[int], Faults]]:
        """The most steps along each axis at any of the points, and the faults in their extents."""
        box: list[int] = []
        faults = None
        for extent, written in zip(self.plan.extents, self.plan.reduction.extents, strict=True):
            most = 0
            varies = not extent.roots[0].variables.isdisjoint(self.plan.reduction.axes)
            for _, scope in self.runs(box) if varies or 0 in box else [(1, self.scope)]:
                ((steps, bad),) = yield from self.run(extent, scope)
                bad = earliest([bad, self.finder.too_long(written, steps)])
                if bad is not None:
                    steps = np.where(bad < SOUND, 0, steps)
                    faults = earliest([faults, with_rank(bad, self.rank).min(axis=0)])
                most = max(most, int(steps.max()))
            box.append(most)
        return box, faults

    def runs(self, box: list[int]) -> Iterator[tuple[int, Scope]]:
        """The steps of the box in row-major order: how many, and a scope with the axes bound to them."""
        count = math.prod(box)
        axes = self.plan.reduction.axes[: len(box)]
        for start in range(0, count, self.run_length):
            steps = np.arange(start, min(start + self.run_length, count))
            steps = steps.reshape((-1,) + (1,) * (self.rank - 1))
            scope = dict(self.scope)
            for axis, extent in zip(axes[:0:-1], box[:0:-1], strict=True):
                steps, position = np.divmod(steps, extent)
                scope[axis] = Batch(position)
            scope[axes[0]] = Batch(steps)
            yield len(steps), scope

    def elements(self, length: int, scope: Scope) -> Task[tuple[Partial, Scope]]:
        """The values at a run of steps, and everything else that the body computes there."""
        plan = self.plan
        body = dict(zip(plan.body.roots, (yield from self.run(plan.body, scope)), strict=True))
        active, values = body[plan.active], [body[value] for value in plan.reduction.values]
        faults = earliest([active.faults, chosen(active.data, earliest(value.faults for value in values))])
        found = Partial(
            [value.data for value in values], None if plan.active is TRUE else active.data, faults
        )
        return found.arranged(partial(stretched, length=length, rank=self.rank)), body

    def result(self) -> Task[list[Batch]]:
        reduction = self.plan.reduction
        box, faults = yield from self.box()
        initial = [self.scope[start] for start in reduction.initial]
        faults = earliest([faults, *(start.faults for start in initial)])
        state = Partial([start.data for start in initial], None, faults)
        is_short = reduction.combiner.name == "reduce" and math.prod(box) <= _LONGEST_IN_ORDER
        groups: list[Partial] = []  # of runs; they pair up as the bits of a counter carry
        is_empty: Array = np.array(True)
        for number, (length, scope) in enumerate(self.runs(box), start=1):
            elements, body = yield from self.elements(length, scope)
            is_empty = is_empty & (False if elements.present is None else ~elements.present.any(axis=0))
            if is_short or not reduction.combiner.associative:
                state = yield from self._in_order(state, elements, length, body)
                continue
            group = yield from self._pairwise(elements, length)
            for _ in range((number & -number).bit_length() - 1):
                group = yield from self._combine(groups.pop(), group, self.scope)
            groups.append(group)
        for group in groups:
            state = yield from self._combine(state, group, self.scope)
        unfilled = self.finder.empty(reduction, is_empty) if reduction.needs_an_element else None
        return [Batch(member, earliest([state.faults, unfilled])) for member in state.members]

    def _in_order(self, state: Partial, elements: Partial, length: int, body: Scope) -> Task[Partial]:
        rows = partial(stretched, length=length, rank=self.rank)
        captured = {node: body[node].arranged(rows) for node in self.plan.combine.captured}
        for step in range(length):
            scope = {node: batch.arranged(operator.itemgetter(step)) for node, batch in captured.items()}
            state = yield from self._combine(state, elements.at(step), scope)
        return state

    def _pairwise(self, elements: Partial, length: int) -> Task[Partial]:
        """Neighbours combine, so the order is kept and a float sum's error grows only as a logarithm."""
        left_over = []
        while length > 1:
            if length % 2:
                left_over.append(elements.at(length - 1))
            evens, odds = elements.at(slice(0, length - 1, 2)), elements.at(slice(1, length, 2))
            length //= 2
            pairs = yield from self._combine(evens, odds, self.scope)
            elements = pairs.arranged(partial(stretched, length=length, rank=self.rank))
        total = elements.at(0)
        for element in reversed(left_over):
            total = yield from self._combine(total, element, self.scope)
        return total

    def _combine(self, left: Partial, right: Partial, scope: Scope) -> Task[Partial]:
        combiner = self.plan.reduction.combiner
        members = map(Batch, (*left.members, *right.members))
        arguments: Scope = dict(zip((*combiner.state, *combiner.element), members, strict=True))
        results = yield from self.run(self.plan.combine, {**scope, **arguments})
        combined, faults = [result.data for result in results], earliest(result.faults for result in results)
        for present, other in ((right.present, left), (left.present, right)):
            if present is not None:
                combined = [np.where(present, *pair) for pair in zip(combined, other.members, strict=True)]
                faults = chosen(present, faults)
        either = None if left.present is None or right.present is None else left.present | right.present
        return Partial(combined, either, earliest([left.faults, right.faults, faults]))
