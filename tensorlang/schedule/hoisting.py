"""Divide a body into stages: one reduction may run in its own loops, and each other one is hoisted out."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tensorlang.errors import DefinitionError
from tensorlang.ir.expr import Buffer, Expr, Load, Reduced, Reduction, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import rewrite, walk
from tensorlang.schedule.body import Body, largest_extent, reductions_in
from tensorlang.schedule.siblings import side_by_side


def owned_reductions(body: Body) -> list[Reduction]:
    """Those that run in the body's own loops. The members of a tuple may have several, side by side."""
    if body.targets:
        return reductions_in(body.values)[-1:]
    reductions = reductions_in(body.values)
    reductions = [each for each in reductions if body.reads_itself(each)] or reductions
    is_one = len(reductions) == 1 or (len(body.values) > 1 and len(_alike(reductions)) == 1)
    return reductions if is_one and all(each.variables >= set(body.axes) for each in reductions) else []


def _alike(reductions: Sequence[Reduction]) -> list[list[Reduction]]:
    """In groups that can share their loops."""
    groups: dict[object, list[Reduction]] = defaultdict(list)
    for each in reductions:
        inner = frozenset(reductions_in([Reduced(each)])[:-1]).intersection(reductions)
        indices = frozenset(var for var in each.variables if not var.is_size)
        groups[each.axes, each.extents, each.condition, each.combiner.associative, indices, inner].append(
            each
        )
    return list(groups.values())


def _joined(body: Body, reductions: Sequence[Reduction]) -> Body:
    both = functools.reduce(side_by_side, reductions)
    members = [Reduced(each, n) for each in reductions for n in range(len(each.initial))]
    done: dict[IRNode, IRNode] = {member: Reduced(both, n) for n, member in enumerate(members)}
    return body.map(lambda value: rewrite(value, lambda node: node, done=done))


def split_into_bodies(body: Body, written: Body) -> list[Body]:
    """A body for each reduction that is a stage of its own, and last the tensor's.

    `body` is `written` made safe; the checks that this adds never make it own a reduction that it did not.
    """
    owns = bool(owned_reductions(written))
    if owns and len(together := owned_reductions(body)) > 1:
        body = _joined(body, together)
    reductions = reductions_in([*(target for _, target in body.targets), *body.values])
    owned = [] if not owns else reductions if len(reductions) == 1 else owned_reductions(body)
    extents, tensor = body.all_extents, body.buffers[0]
    used = {node for node in walk(*body.expressions) if isinstance(node, Reduced)}
    bodies: list[Body] = []
    done: dict[IRNode, IRNode] = {}

    def lifted(expr: Expr) -> Expr:
        return rewrite(expr, lambda node: node, done=done)

    for reduction in reductions:
        if reduction in owned:
            continue
        axes = tuple(var for var in extents if var in reduction.variables)
        shape = tuple(_size_of(axis, extents, tensor) for axis in axes)
        members = [m for n in range(len(reduction.initial)) if (m := Reduced(reduction, n)) in used]
        name = f"{tensor.name}_{reduction.combiner.name}"
        buffers = tuple(Buffer(name, member.dtype, shape) for member in members)
        bodies.append(Body(buffers, axes, tuple(map(lifted, members))))
        done.update({member: Load(stored, axes) for member, stored in zip(members, buffers, strict=True)})
    return [*bodies, body.map(lifted)]


def _size_of(axis: Var, extents: Mapping[Var, Expr], buffer: Buffer) -> Expr:
    if (size := largest_extent(axis, extents)) is None:
        raise DefinitionError(
            f"in {label(buffer.name)}, an inner reduction uses {axis}, whose extent depends on data. "
            "Define the inner reduction as a Compute of its own, and read that."
        )
    return size
