"""One loop nest for all the outputs of one shape, so that each can replace an input that the others read.

U[i] = A[i] + B[i];  W[i] = U[i] * A[i]    becomes    U[i], W[i] = t, t * A[i], with t = A[i] + B[i]
"""

from __future__ import annotations

from functools import partial

from tensorlang.ir.expr import Expr, Load, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import rewrite, substitute
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage


def join_outputs(schedule: Schedule) -> None:
    """The schedule has no steps yet, and later ones cannot be replayed."""
    stages = [s for s in schedule.all_stages() if not (s.body.reduction or s.body.previous)]
    axes: dict[tuple[Expr, ...], tuple[Var, ...]] = {}  # one set for each shape, so that equal work is shared
    elements: dict[IRNode, Expr] = {}
    for stage in stages:
        body = stage.body
        shared = axes.setdefault(body.shape, body.axes)
        for buffer, value in zip(body.buffers, body.values, strict=True):
            moved = substitute(value, dict(zip(body.axes, shared, strict=True)))
            elements[Load(buffer, shared)] = rewrite(moved, lambda node: elements.get(node, node))
    leaders: list[Stage] = []
    for stage in (each for each in stages if each.is_output):
        body = stage.body
        own = dict(zip(axes[body.shape], body.axes, strict=True))
        stage.body = body.with_values(
            tuple(substitute(elements[Load(b, axes[body.shape])], own) for b in body.buffers)
        )
        schedule.add(stage)
        if leader := next(filter(partial(_is_independent, stage), leaders), None):
            stage.compute_with(leader)
        else:
            leaders.append(stage)


def _is_independent(stage: Stage, leader: Stage) -> bool:
    upstream = stage.schedule.upstream
    is_alike = stage.body.shape == leader.body.shape
    return is_alike and leader not in upstream(stage) and stage not in upstream(leader)
