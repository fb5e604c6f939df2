"""While loops inside an expression, and the reductions that have to run inside those."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import cast

from tensorlang.ir import make
from tensorlang.ir.expr import (
    TRUE,
    Call,
    Cast,
    Checked,
    Combiner,
    Expr,
    Failure,
    Final,
    Int,
    Reduced,
    Reduction,
    Var,
    While,
)
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import AnyNode, rewrite, substitute, walk
from tensorlang.ir.types import BOOL, COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INDEX, INT64, DType

_WRITTEN_OUT = 32  # steps


def loops_in(*roots: IRNode) -> list[While]:
    return [node for node in walk(*roots) if isinstance(node, While)]


def last_state(state: Sequence[Var], initial: Sequence[Expr], results: Sequence[Expr]) -> list[Expr]:
    """Of a new loop. `initial` and `results` have one more member first, which says whether it goes on."""
    carriers = [[Var.fresh(var.name, part.dtype) for part in _taken_apart(var)] for var in state]
    seen = {var: _put_together(parts, var.dtype) for var, parts in zip(state, carriers, strict=True)}
    loop = While(
        (Var.fresh("go", BOOL), *itertools.chain(*carriers)),
        tuple(part for each in initial for part in _taken_apart(each)),
        tuple(part for each in results for part in _taken_apart(substitute(each, seen))),
    )
    loop = with_reductions_inside(loop)
    finals = {var: Final(loop, n) for n, var in enumerate(loop.state)}
    return [substitute(each, finals) for each in seen.values()]


def _taken_apart(value: Expr) -> list[Expr]:
    """A loop carries only what registers compute with."""
    if value.dtype.is_complex:
        return [Call("real", (value,)), Call("imag", (value,))]
    is_narrow = value.dtype.is_quantized or (value.dtype.is_float and value.dtype.bits < 32)
    return [make.cast(FLOAT32, value) if is_narrow else value]


def _put_together(parts: Sequence[Expr], dtype: DType) -> Expr:
    return Call("complex", tuple(parts)) if dtype.is_complex else make.cast(dtype, parts[0])


def only_if(loop: While, condition: Expr) -> While:
    """It takes no step where its result is not wanted, since there it might never end."""
    return loop.replace(initial=(make.all_of([condition, loop.initial[0]]), *loop.initial[1:]))


def with_reductions_inside(root: AnyNode) -> AnyNode:
    """One that depends on a loop's state cannot be a stage, so it becomes a part of that loop's step."""
    folded: dict[Reduction, Sequence[Expr]] = {}

    def expand(node: IRNode) -> IRNode:
        if not isinstance(node, Reduced) or node.variables.isdisjoint(state):
            return node
        if node.reduction not in folded:
            reduction = _widened(node.reduction)
            folded[node.reduction] = _folded(reduction, reduction.initial, 0)
        return make.cast(node.dtype, folded[node.reduction][node.position])

    while True:  # those inside one that has become a loop may depend on its steps
        state = {var for loop in loops_in(root) for var in loop.state}
        if not state or (expanded := rewrite(root, expand)) is root:
            return root
        root = expanded


def _widened(reduction: Reduction) -> Reduction:
    """A long sum in single precision would drift, since a loop adds its terms in order."""
    dtype = {FLOAT32: FLOAT64, COMPLEX64: COMPLEX128}.get(reduction.initial[0].dtype)
    if (
        reduction.combiner.name != "sum"
        or not dtype
        or len(reduction.initial) > 1
        or _is_short(reduction.extents)
    ):
        return reduction
    total, term = Var.fresh("total", dtype), Var.fresh("term", dtype)
    return reduction.replace(
        combiner=Combiner("sum", (total,), (term,), (make.add(total, term),), True),
        values=(make.cast(dtype, reduction.values[0]),),
        initial=(make.cast(dtype, reduction.initial[0]),),
    )


def _is_short(extents: Sequence[Expr]) -> bool:
    return math.prod(n.value if isinstance(n, Int) else math.inf for n in extents) <= _WRITTEN_OUT


def _folded(reduction: Reduction, so_far: Sequence[Expr], depth: int) -> Sequence[Expr]:
    """The state after the loops over its axes from that one on."""
    combiner, extents = reduction.combiner, reduction.extents[depth:]
    if not extents:
        given = dict(zip(combiner.state + combiner.element, (*so_far, *reduction.values), strict=True))
        return [substitute(result, given) for result in combiner.results]
    axis, state = reduction.axes[depth], [Var.fresh(each.name, each.dtype) for each in combiner.state]
    step = _folded(reduction, state, depth + 1)
    if reduction.needs_an_element:
        text = f"{combiner.name} over {axis} in a while_loop has no value: its extent is ", "."
        is_filled, failure = make.ge(extents[0], 1), Failure("ArgumentError", text, extents[:1])
        so_far = [each if is_filled is TRUE else Checked(each, is_filled, failure) for each in so_far]
    if _is_short(extents):
        for n in range(cast(Int, extents[0]).value):
            given = dict(zip((axis, *state), (Int(n), *so_far), strict=True))
            so_far = [substitute(each, given) for each in step]
        return so_far
    count, end = Var.fresh(axis.name, INT64), make.cast(INT64, extents[0])
    following = make.add(count, 1)
    results = (substitute(each, {axis: Cast(INDEX, count)}) for each in step)
    first, rest = (
        (make.gt(end, 0), make.const(0, INT64), *so_far),
        (make.lt(following, end), following, *results),
    )
    return last_state((count, *state), first, rest)[1:]
