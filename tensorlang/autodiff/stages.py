"""Take a formula apart, so that each reduction in it has an adjoint of its own.

    X[i, j] - sum(X[i, k] for k)    becomes    X[i, j] - total[i]

A reduction with a combiner of the user's becomes the recurrence of its states.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from tensorlang.arith.dependence import Domain
from tensorlang.autodiff.activity import active_nodes, mark_active
from tensorlang.autodiff.terms import Guard, boxed, guarded, holds, kept, reads_a_step, with_own_axes
from tensorlang.ir import make
from tensorlang.ir.definition import Formula
from tensorlang.ir.expr import Binary, Buffer, Call, Expr, Int, Load, Op, Reduced, Reduction, Select, Var
from tensorlang.ir.guards import Guards, also, either, guards_within, keeping
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import rewrite, substitute
from tensorlang.schedule.body import reductions_in

_KINDS = {Op.ADD: "sum", Op.MUL: "prod", Op.MAX: "max", Op.MIN: "min"}
_WRITTEN_OUT = 64  # steps of a fold that cannot be a recurrence


def kind_of(reduction: Reduction) -> str | None:
    """Whatever its combiner is called, if that is one of the standard operations."""
    combiner = reduction.combiner
    match combiner.results:
        case (Binary(op, a, b),) if len(combiner.element) == 1 and {a, b} == {
            *combiner.state,
            *combiner.element,
        }:
            return _KINDS.get(op)
        case (result,) if (result,) == combiner.element:
            return "last"
    return None


def own_reduction(value: Expr) -> Reduced | None:
    """The one that a formula is, wherever it is not simply a constant."""
    while isinstance(value, Select) and not value.otherwise.children and not reductions_in([value.condition]):
        value = value.then
    return value if isinstance(value, Reduced) else None


class Stager:
    """`tensors` are the new ones, producers first. Those that are active are added to the set."""

    def __init__(self, name: str, active: set[Buffer]) -> None:
        self.name, self.active = name, active
        self.tensors: list[Buffer] = []

    def apart(
        self, roots: Sequence[Expr], domain: Domain, outer: Guards, own: Reduced | None = None
    ) -> tuple[Expr, ...]:
        """`own` stays in the formula."""
        if not reductions_in(roots):
            return tuple(roots)
        guards = guards_within(roots, outer, with_steps=False)
        members: dict[Reduction, list[Reduced]] = {}
        for node in guards:
            if isinstance(node, Reduced):
                members.setdefault(node.reduction, []).append(node)
        done: dict[IRNode, IRNode] = {}

        def staged(expr: Expr) -> Expr:
            return rewrite(expr, lambda node: node, lambda node: node in guards, done)

        for reduction, used in members.items():

            def is_usable(condition: Expr, reduction: Reduction = reduction) -> bool:
                is_in_scope = all(var.is_size or var in reduction.variables for var in condition.variables)
                return is_in_scope and all(
                    members[r][0] in done for r in reductions_in([condition]) if r in members
                )

            ways = functools.reduce(either, (guards[each] for each in used))
            ways = keeping(tuple(tuple(x for c in way for x in make.conjuncts(c)) for way in ways), is_usable)
            ways = tuple(tuple(map(staged, way)) for way in ways)
            done.update(zip(used, self._reduction(used, domain, ways, own in used), strict=True))
        return tuple(map(staged, roots))

    def _reduction(self, used: list[Reduced], domain: Domain, ways: Guards, stays: bool) -> Sequence[Expr]:
        reduction, guard = used[0].reduction, (make.any_of(map(holds, ways)),) if ways[1:] else ways[0]
        if not kind_of(reduction) and not active_nodes(used, self.active).isdisjoint(used):
            reduction = with_own_axes(reduction)
            if states := self._as_recurrence(reduction, domain, guard):
                return [states[each.position] for each in used]
            if states := _written_out(reduction):
                return self.apart([states[each.position] for each in used], domain, ways)
        elif not stays:
            name = f"{self.name}_{reduction.combiner.name}"
            reads = [kept(name, each, domain, guard, is_written=True) for each in used]
            if all(isinstance(read, Load) for read in reads):
                self._add([read.buffer for read in reads if isinstance(read, Load)])
                return reads
        inner = domain + tuple(zip(reduction.axes, reduction.extents, strict=True))
        staged = reduction.replace(
            values=self.apart(reduction.values, inner, also(ways, make.conjuncts(reduction.condition))),
            initial=self.apart(reduction.initial, domain, ways),
        )
        return [Reduced(staged, each.position) for each in used]

    def _add(self, tensors: Sequence[Buffer]) -> None:
        self.tensors += tensors
        mark_active(tensors, self.active)

    def _as_recurrence(self, reduction: Reduction, domain: Domain, guard: Guard) -> list[Expr] | None:
        """The last of its states. It has one step for each point of a box around the reduction's axes."""
        inner = tuple(zip(reduction.axes, reduction.extents, strict=True))
        box = boxed(domain + inner, [*reduction.variables, *reduction.axes])
        if box is None or any(map(reads_a_step, (Reduced(reduction), *guard))):
            return None
        sizes, combiner, step = dict(box[0]), reduction.combiner, Var.fresh(reduction.axes[0].name)
        free = {var: Var.fresh(var.name) for var in sizes if var not in reduction.axes}
        places: dict[Var, Expr] = dict(free.items())
        count = make.ONE
        for axis in reversed(reduction.axes):
            quotient = make.floordiv(step, count)
            places[axis] = quotient if axis is reduction.axes[0] else make.mod(quotient, sizes[axis])
            count = make.mul(count, sizes[axis])
        shape = (count, *map(sizes.__getitem__, free))
        previous = [Buffer(f"{self.name}_state", each.dtype, shape) for each in reduction.initial]
        wanted = (*(each for each in box[1] if each.variables.isdisjoint(reduction.axes)), *guard)
        before = [
            make.select(make.ge(step, 1), Load(state, (make.sub(step, 1), *free)), guarded(wanted, start))
            for state, start in zip(previous, reduction.initial, strict=True)
        ]
        given = dict(zip(combiner.state + combiner.element, (*before, *reduction.values), strict=True))
        taken = (*box[1], *guard, *make.conjuncts(reduction.condition))
        values = [
            guarded(taken, substitute(x, given), old) for x, old in zip(combiner.results, before, strict=True)
        ]
        together = with_own_axes(substitute(Call("tuple", tuple(values)), places))
        coupled, group = tuple(zip(previous, together.args, strict=True)), Var.fresh("tuple")
        axes, sweep = (step, *free.values()), ((step, 1),)
        states = [
            Buffer(own.name, own.dtype, shape, Formula(axes, value, own, sweep, group=group, coupled=coupled))
            for own, value in coupled
        ]
        self._add(states)
        return [
            make.select(make.ge(count, 1), Load(state, (make.sub(count, 1), *free)), start)
            for state, start in zip(states, reduction.initial, strict=True)
        ]


def _written_out(reduction: Reduction) -> list[Expr] | None:
    counts = [extent.value for extent in reduction.extents if isinstance(extent, Int)]
    if len(counts) < len(reduction.extents) or math.prod(counts) > _WRITTEN_OUT:
        return None
    combiner, state = reduction.combiner, list(reduction.initial)
    for point in itertools.product(*map(range, counts)):
        place: dict[Var, Expr] = dict(zip(reduction.axes, map(Int, point), strict=True))
        elements = (substitute(value, place) for value in reduction.values)
        given = place | dict(zip(combiner.state + combiner.element, (*state, *elements), strict=True))
        taken = substitute(reduction.condition, place)
        state = [
            make.select(taken, substitute(x, given), old)
            for x, old in zip(combiner.results, state, strict=True)
        ]
    return state
