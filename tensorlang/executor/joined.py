"""A graph's steps as one function with no address in it, which is what export needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from tensorlang.executor.runs import stored_as
from tensorlang.executor.steps import Step
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.ir import node as ir
from tensorlang.ir.expr import Buffer, Load
from tensorlang.ir.stmt import Allocate, Assert, Block, Free, Function, Prefetch, Stmt, Store, block
from tensorlang.ir.traverse import rewrite, substitute
from tensorlang.lowering.pipeline import for_code_generation
from tensorlang.lowering.signature import with_free_names
from tensorlang.lowering.statements import statements_in
from tensorlang.target import Target


def join_steps(
    name: str, output_names: Sequence[str], graph: Graph, steps: Sequence[Step], target: Target
) -> Function:
    """It is ready for code generation, where an index is flat, so a reshape can use its owner's buffer."""
    owners = stored_as(graph)
    owned = {node: _storage(node, node.name) for node in graph.nodes if owners[node] is node}
    owned |= {owners[x]: _storage(x, each) for x, each in zip(graph.outputs, output_names, strict=True)}
    buffers = {node: owned[owners[node]] for node in graph.nodes}
    inputs, outputs = (tuple(buffers[node] for node in nodes) for nodes in (graph.inputs, graph.outputs))
    last_use = {buffers[node]: step for step in steps for node in (*step.inputs, *step.outputs)}

    functions = [_in_graph(step, buffers, target) for step in steps]
    body: list[Stmt] = []
    for step, function in zip(steps, functions, strict=True):
        used = dict.fromkeys(buffers[node] for node in (*step.inputs, *step.outputs))
        scratch = [buffer for buffer in used if buffer.source is None and buffer not in outputs]
        body += [Allocate(buffers[node]) for node in step.outputs if buffers[node] in scratch]
        body += [Block((function.body,)), *(Free(each) for each in scratch if last_use[each] is step)]
    checks = [*(Assert(*each) for each in graph.requirements), *(each.checks for each in functions)]
    setup = block(each.setup for each in functions)
    prepared = tuple(buffer for each in functions for buffer in each.prepared)
    return with_free_names(
        Function(
            name, inputs, outputs, (), (), Block(tuple(body)), block(checks), setup=setup, prepared=prepared
        )
    )


def _storage(node: Node, name: str) -> Buffer:
    if node.op == "constant":
        return node.as_constant(name).buffer
    if node.op == "input":
        return node.type.placeholder(name).buffer
    return Buffer(name, node.type.element, node.type.sizes)


def _in_graph(step: Step, buffers: Mapping[Node, Buffer], target: Target) -> Function:
    """The step's function, on the graph's buffers and sizes."""
    function = for_code_generation(step.loops_for(target), target)
    given = [buffers[node] for node in (*step.inputs, *step.outputs)]
    moved = dict(zip((*function.inputs, *function.outputs), given, strict=True))
    for each in statements_in(function.body):
        if isinstance(each, Allocate):
            shape = tuple(substitute(size, step.sizes) for size in each.buffer.shape)
            moved[each.buffer] = dataclasses.replace(each.buffer, shape=shape)

    def move(node: ir.IRNode) -> ir.IRNode:
        if isinstance(node, Load | Store | Prefetch | Allocate | Free) and node.buffer in moved:
            return node.replace(buffer=moved[node.buffer])
        return node

    body, checks = (substitute(part, step.sizes) for part in (function.body, function.checks))
    return dataclasses.replace(function, body=rewrite(body, move), checks=checks)
