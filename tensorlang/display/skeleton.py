"""A schedule's loops with the arithmetic taken out, and a mark where each stage finishes an element.

    for (i) { acc = 0; for (k) { acc += A[i, k] }; B[i] = acc }    becomes    for (i) { mark B[i] }

Running that tells how often, and in what order, elements are computed, with no data at hand.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from tensorlang.ir import make
from tensorlang.ir.definition import buffers_read
from tensorlang.ir.expr import Buffer, Expr, Int, Var
from tensorlang.ir.stmt import NOTHING, Allocate, Block, For, If, Let, Stmt, Store, block
from tensorlang.ir.traverse import substitute
from tensorlang.ir.types import INDEX
from tensorlang.lowering.pipeline import lower_schedule
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage


class Skeleton(NamedTuple):
    body: Stmt
    marks: Mapping[Buffer, Stage]  # a store to one of these is a mark


def skeleton(
    schedule: Schedule, sizes: Mapping[Var, int], with_places: bool, by_terms: Collection[Stage] = ()
) -> Skeleton | None:
    """None if the loops depend on data. Marks hold their element's indices only `with_places`.

    The stages `by_terms` are marked at each step of their reduction instead, whose indices come last.
    """
    stages = [stage for stage in schedule.all_stages() if not stage.inlined]
    marks = {stage: Buffer(stage.name, INDEX, stage.body.shape if with_places else ()) for stage in stages}

    def mark(stage: Stage, indices: tuple[Expr, ...]) -> Stmt:
        if (len(indices) > len(stage.body.axes)) != (stage in by_terms):
            return NOTHING
        return Store(marks[stage], indices if with_places else (), make.ZERO)

    whole = lower_schedule(schedule, None, "skeleton", False, mark=mark).body
    kept = set(marks.values())
    while True:  # a sliding window keeps its place in a buffer of indices, which the loops then need
        body = _only(kept, whole)
        read = buffers_read([body])
        if any(buffer.dtype != INDEX for buffer in read):
            return None
        if kept.issuperset(read):
            body = substitute(body, {var: Int(size) for var, size in sizes.items()})
            return Skeleton(body, {buffer: stage for stage, buffer in marks.items()})
        kept.update(read)


def _only(buffers: Collection[Buffer], statement: Stmt) -> Stmt:
    """What it takes to write those buffers."""
    match statement:
        case Block(statements):
            kept: list[Stmt] = []
            used: set[Var] = set()
            for each in reversed(statements):
                kept.append(each if isinstance(each, Let) and each.var in used else _only(buffers, each))
                used |= kept[-1].variables
            return block(reversed(kept))
        case For() if (body := _only(buffers, statement.body)) is not NOTHING:
            return statement.replace(body=body)
        case If(condition, then, otherwise):
            then, otherwise = _only(buffers, then), _only(buffers, otherwise)
            return NOTHING if then is otherwise is NOTHING else If(condition, then, otherwise)
        case Store(buffer) | Allocate(buffer) if buffer in buffers:
            return statement
    return NOTHING
