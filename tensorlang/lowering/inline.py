"""Put the formulas of inlined stages in place of their reads.

    B[i] = A[i + 1] * 2, inlined;  C[i] = B[i] + B[i + 1]    becomes    C[i] = A[i + 1] * 2 + A[i + 2] * 2

It works from the readers down and keeps subscripts in normal form, so a chain of stencils shares its
elements rather than doubling them at each stage.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from tensorlang.errors import ScheduleError
from tensorlang.ir import make
from tensorlang.ir.expr import TRUE, Checked, Expr, Load
from tensorlang.ir.linear import normal_form
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import postorder, rewrite
from tensorlang.schedule.body import Body
from tensorlang.schedule.safety import in_range
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage

MOST_NODES = 200_000  # in one stage


def inline_stages(schedule: Schedule) -> dict[Stage, Body]:
    """The body of each stage that is left, producers first."""
    return {stage: inlined_body(stage) for stage in schedule.all_stages() if not stage.inlined}


def inlined_body(stage: Stage) -> Body:
    return with_inlined_reads(stage)[0]


def with_inlined_reads(stage: Stage) -> tuple[Body, list[Load]]:
    """The body, and each distinct read that a formula has replaced in it."""
    stages = stage.schedule.stages
    if not any(producer.inlined for producer in stage.schedule.producers(stage)):
        return stage.body, []
    instances: dict[Load, Expr] = {}

    def parts(node: IRNode) -> Sequence[IRNode]:
        if isinstance(node, Load) and node.buffer in stages and stages[node.buffer].inlined:
            instances[node] = _instance(stages[node.buffer].body, node)
            return (instances[node],)
        return node.children if node.reads_memory else ()

    results: dict[IRNode, IRNode] = {}
    for node in postorder(cast(Sequence[IRNode], stage.body.expressions), parts):
        if isinstance(node, Load) and node in instances:
            results[node] = results[instances[node]]
        else:
            results[node] = (
                node.with_children(map(results.__getitem__, node.children)) if node.reads_memory else node
            )
        if len(results) > MOST_NODES:
            raise ScheduleError(
                f"with its producers inlined, {stage.name} has more than {MOST_NODES:,} operations. "
                "Give some of them a place with compute_root or compute_at."
            )
    return stage.body.map(lambda value: cast(Expr, results[value])), list(instances)


def _instance(body: Body, read: Load) -> Expr:
    """The producer's value at a read. Where the read may be out of range, so may the producer's own."""
    masked = read.mask is not TRUE

    def adapt(node: IRNode) -> IRNode:
        match node:
            case Load(buffer, given, mask):
                indices = tuple(map(normal_form, given))
                return Load(buffer, indices, in_range(indices, buffer.shape) if masked else mask)
            case Checked(_, ok) if masked:
                return node.replace(ok=make.any_of([ok, make.negate(read.mask)]))
        return node

    done: dict[IRNode, IRNode] = dict(zip(body.axes, read.indices, strict=True))
    value = rewrite(body.values[0], adapt, done=done)
    for index in read.indices:  # the formula may not use an index, but a bad one is still an error
        if isinstance(index, Checked):
            value = index.replace(value=value)
    return value
