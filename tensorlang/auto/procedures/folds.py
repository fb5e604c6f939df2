"""Elements that each step of a loop updates, as reductions and while loops.

A step is a Fill whose value mentions a variable for the old contents of each such element.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

from tensorlang.ir import make
from tensorlang.ir.expr import (
    TRUE,
    Binary,
    Call,
    Cast,
    Checked,
    Combiner,
    Expr,
    Int,
    Load,
    Op,
    Reduced,
    Reduction,
    Select,
    Var,
)
from tensorlang.ir.loops import last_state
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import FOREVER, Fill
from tensorlang.ir.traverse import rewrite, substitute, walk
from tensorlang.ir.types import BOOL, INDEX, INT64, DType
from tensorlang.lang.reductions import standard_combiner, working_type

_NAMES = {Op.ADD: "sum", Op.MUL: "prod", Op.MIN: "min", Op.MAX: "max", Op.OR: "any", Op.AND: "all"}
_PICKS = {Op.GT: Op.MAX, Op.GE: Op.MAX, Op.LT: Op.MIN, Op.LE: Op.MIN}
_MIRRORED = {Op.GT: Op.LT, Op.GE: Op.LE, Op.LT: Op.GT, Op.LE: Op.GE}


class _Accumulation(NamedTuple):
    """`state = op(state, term)`. With `skips_nan` it is Python's `min` or `max`, where a NaN never wins."""

    op: Op
    skips_nan: bool = False

    def combiner(self, dtype: DType) -> Combiner:
        combiner = standard_combiner(_NAMES[self.op], dtype)
        return combiner.replace(name="reduce") if self.op in (Op.MIN, Op.MAX) else combiner  # it may be empty

    def identity(self, dtype: DType) -> Expr:
        return self.combiner(dtype).identity[0]

    def joined(self, state: Expr, term: Expr) -> Expr:
        if self.skips_nan:
            return Select(make.binary(Op.GT if self.op is Op.MAX else Op.LT, term, state), term, state)
        return make.binary(self.op, state, term)

    def term(self, value: Expr, state: Var) -> Expr | None:
        """What a step joins to the state, if it does nothing else."""
        identity = self.identity(state.dtype)
        if value is state:
            return identity
        if state not in value.variables:
            return None
        match value:
            case Checked(inner, ok) if state not in ok.variables:
                return (found := self.term(inner, state)) and value.replace(value=found)
            case Select(condition, then, otherwise) if state not in condition.variables:
                a, b = self.term(then, state), self.term(otherwise, state)
                return a and b and make.select(condition, a, b)
            case Binary(Op.SUB, inner, other) if self.op is Op.ADD and state not in other.variables:
                return self._with(self.term(inner, state), Call("negative", (other,)))
            case Binary(op, a, b) if op is self.op and not self.skips_nan:
                inner, other = (a, b) if state in a.variables else (b, a)
                return None if state in other.variables else self._with(self.term(inner, state), other)
            case Select(Binary(op, a, b), new, inner) if op in _PICKS and state not in new.variables:
                order = op if (a, b) == (new, inner) else _MIRRORED[op] if (b, a) == (new, inner) else None
                if order and _PICKS[order] is self.op and self.skips_nan == state.dtype.is_float:
                    other = make.select(make.eq(new, new), new, identity) if self.skips_nan else new
                    return self._with(self.term(inner, state), other)
        return None

    def _with(self, term: Expr | None, other: Expr) -> Expr | None:
        return term and (other if term is self.identity(term.dtype) else make.binary(self.op, term, other))


def _accumulations(dtype: DType) -> list[_Accumulation]:
    if dtype == BOOL:
        return [_Accumulation(Op.OR), _Accumulation(Op.AND)]
    if working_type(dtype) != dtype:  # each step rounds
        return []
    extremes = [] if dtype.is_complex else [Op.MAX, Op.MIN]
    skipping = [_Accumulation(op, skips_nan=True) for op in extremes if dtype.is_float]
    return [*map(_Accumulation, (Op.ADD, Op.MUL, *extremes)), *skipping]


def _place(fill: Fill) -> Load:
    return Load(fill.buffer, fill.indices)


def folded(steps: Mapping[Var, Fill], var: Var, extent: Expr) -> list[Fill] | None:
    """Their last contents. A sum, a product or an extreme takes its terms in any order."""
    shared = {
        state
        for own, fill in steps.items()
        for state in fill.value.variables & steps.keys()
        if state is not own
    }
    fills, coupled = [], {}
    for state, fill in steps.items():
        used = fill.value.variables & steps.keys()
        if state not in shared and not used:
            last = substitute(fill.value, {var: make.sub(extent, 1)})
            fills.append(fill.replace(value=make.select(make.gt(extent, 0), last, _place(fill))))
        elif state not in shared and used == {state} and (total := _accumulated(state, fill, var, extent)):
            fills.append(fill.replace(value=total))
        else:
            coupled[state] = fill
    for _, group in itertools.groupby(
        sorted(coupled, key=lambda x: len(coupled[x].axes)), lambda x: coupled[x].extents
    ):
        if (in_order := _in_order({state: coupled[state] for state in group}, steps, var, extent)) is None:
            return None
        fills += in_order
    return fills


def _accumulated(state: Var, fill: Fill, var: Var, extent: Expr) -> Expr | None:
    for way in _accumulations(state.dtype):
        if term := way.term(_as_logic(fill.value), state):
            combiner, is_negated = way.combiner(state.dtype), False
            if way.op is Op.ADD and isinstance(term, Call) and term.name == "negative":
                (term,), is_negated = term.args, True
            total = Reduced(_over(combiner, term, var, extent))
            return make.binary(Op.SUB, _place(fill), total) if is_negated else way.joined(_place(fill), total)
    return None


def _as_logic(value: Expr) -> Expr:
    """`if c: found = True` is an `|`, whose other side reads nothing."""
    match value:
        case Select(condition, Int(flag), Var() as state) if value.dtype == BOOL:
            return make.any_of([state, condition]) if flag else make.all_of([state, make.negate(condition)])
    return value


def _over(combiner: Combiner, term: Expr, var: Var, extent: Expr) -> Reduction:
    """A sum of sums is one sum over more axes."""
    match term:
        case Reduced(inner) if inner.combiner is combiner and inner.initial == combiner.identity:
            return inner.replace(axes=(var, *inner.axes), extents=(extent, *inner.extents))
    return Reduction(combiner, (term,), combiner.identity, (var,), (extent,))


def _in_order(group: dict[Var, Fill], steps: Mapping[Var, Fill], var: Var, extent: Expr) -> list[Fill] | None:
    first = next(iter(group.values()))
    fills = [substitute(x, dict(zip(x.axes, first.axes, strict=True))) for x in group.values()]
    results = tuple(each.value for each in fills)
    others = steps.keys() - group.keys()
    if any(isinstance(x, Reduction) and not x.variables.isdisjoint(steps) for x in walk(*results)):
        return None
    if any(not each.variables.isdisjoint(others) for each in results):
        return None
    step = Var.fresh("step", INT64)
    combiner = Combiner("reduce", tuple(group), (step,), results, False)
    reduction = Reduction(combiner, (Cast(INT64, var),), tuple(map(_place, fills)), (var,), (extent,))
    return [each.replace(value=Reduced(reduction, n)) for n, each in enumerate(fills)]


def repeated(
    steps: Mapping[Var, Fill],
    var: Var,
    extent: Expr,
    condition: Expr,
    first: Expr,
    checking: Callable[[Expr], Expr],
) -> tuple[Fill, ...]:
    """Their last contents after a Repeat. `condition` is on their variables, and `first` on memory."""
    count = Var.fresh(var.name, INT64)
    results = {state: substitute(fill.value, {var: Cast(INDEX, count)}) for state, fill in steps.items()}
    following, end = make.add(count, 1), make.cast(INT64, extent)
    has_first, has_next = (TRUE if extent is FOREVER else make.lt(n, end) for n in (Int(0, INT64), following))
    goes_on = substitute(
        checking(make.all_of([substitute(condition, results), has_next])), {var: Cast(INDEX, count)}
    )
    initial = [make.all_of([first, has_first]), Int(0, INT64), *map(_place, steps.values())]
    _, *last = last_state([count, *steps], initial, [goes_on, following, *results.values()])
    return tuple(fill.replace(value=value) for fill, value in zip(steps.values(), last, strict=True))


def without_short_reductions(value: Expr, most_steps: int) -> Expr:
    def written_out(node: IRNode) -> IRNode:
        if not isinstance(node, Reduced) or node.reduction.condition is not TRUE:
            return node
        combiner, values, state, axes, extents, _ = node.reduction.fields
        if (
            math.prod(n.value if isinstance(n, Int) and n.value > 0 else math.inf for n in extents)
            > most_steps
        ):
            return node
        for point in itertools.product(*(map(Int, range(n.value)) for n in extents)):
            at = dict(zip(axes, point, strict=True))
            given = dict(
                zip(
                    combiner.state + combiner.element,
                    (*state, *(substitute(x, at) for x in values)),
                    strict=True,
                )
            )
            state = tuple(substitute(result, given | at) for result in combiner.results)
        return cast(Expr, state[node.position])

    return rewrite(value, written_out)
