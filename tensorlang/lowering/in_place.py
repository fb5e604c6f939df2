"""Which inputs may be the very array that an output is written to."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import cast

from tensorlang.ir.expr import Buffer, Load, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Block, Function, Let, Stmt, Store
from tensorlang.ir.traverse import replace_nodes, rewrite, walk
from tensorlang.schedule.body import Body
from tensorlang.schedule.stage import Stage


def safe_in_place(
    bodies: Mapping[Stage, Body], inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> frozenset[tuple[int, int]]:
    """The pairs in which each element of the input is read for the last time before it is replaced."""
    turns = {stage: n for n, stage in enumerate(bodies)}  # at the root, stages run in this order
    for stage in reversed(list(bodies)):
        if stage.compute_level:
            turns[stage] = turns[stage.schedule.stages[stage.compute_level.stage.body.buffers[0]]]
        elif stage.body.is_in_step:
            turns[stage] = turns[stage.schedule.recurrence_of(stage)]
        if stage.body.sweep and stage.stored_apart:  # it may resume for any later reader
            turns[stage] = len(bodies)
    writers = {buffer: stage for stage, body in bodies.items() for buffer in body.buffers}

    def is_safe(source: Buffer, output: Buffer) -> bool:
        writer = writers[output]
        readers = (stage for stage, body in bodies.items() if source in body.reads)
        return (source.shape, source.dtype.itemsize) == (output.shape, output.dtype.itemsize) and all(
            _only_replaces(bodies[stage], source) if stage is writer else turns[stage] < turns[writer]
            for stage in readers
        )

    return frozenset((i, o) for i, a in enumerate(inputs) for o, b in enumerate(outputs) if is_safe(a, b))


def _only_replaces(body: Body, source: Buffer) -> bool:
    if body.reduction or body.previous:
        return False
    return all(load is Load(source, body.axes) for load in body.loads if load.buffer is source)


def reading_first(function: Function) -> Function:
    """Where outputs are stored side by side, name each element that one replaces and a later one needs."""
    pairs = {(function.inputs[i], function.outputs[o]) for i, o in function.in_place}

    def named(stores: Sequence[Store]) -> list[Stmt]:
        names = {
            load: Var.fresh(f"old_{load.buffer.name}", load.dtype)
            for n, store in enumerate(stores)
            for load in walk(store.value, enter=lambda node: node.reads_memory)
            if isinstance(load, Load)
            if any((load.buffer, x.buffer) in pairs and x.indices == load.indices for x in stores[:n])
        }
        return [*(Let(var, load) for load, var in names.items()), *(replace_nodes(x, names) for x in stores)]

    def visit(node: IRNode) -> IRNode:
        if not isinstance(node, Block):
            return node
        statements: list[Stmt] = []
        for are_stores, group in itertools.groupby(node.statements, lambda each: isinstance(each, Store)):
            run = list(group)
            statements += named(cast(list[Store], run)) if are_stores else run
        return Block(tuple(statements))

    if not (pairs and function.outputs[1:]):
        return function
    return dataclasses.replace(function, body=rewrite(function.body, visit, lambda x: isinstance(x, Stmt)))
