"""The nodes of loops, branches and writes. Their values never change either, though they run in place.

| Node | Its body | Its value |
|---|---|---|
| `loop(limit, *state, *read)` | `(step, *state, *read) -> (goes_on, *state)` | The number of steps taken |
| `branch(condition, *state, *read)` | `(*state, *read) -> state`, if it holds | The condition |
| `result(control)` | | The last state, at `position` |
| `write(base, values, *starts)` | `(base, *starts) -> view` | `base` after `view[...] = values` |
| `commit(value)` | | An output that may replace the input at `argument` |
| `check(ok)` | | `ok`. Where it is false, the call raises `error` with `message`. |
| `size(count)` | | `count`, which is the Dim `name` from then on |

A limit is the greatest number of steps, or else a bool, which says whether there is a first one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from tensorlang.errors import DefinitionError
from tensorlang.graph.node import Dataflow, Node, Type
from tensorlang.ir.expr import Var
from tensorlang.ir.printer import label
from tensorlang.ir.types import BOOL, INT64
from tensorlang.lang.expression import Expr

CONTROLS = ("loop", "branch")
IN_ORDER = frozenset({*CONTROLS, "result", "write", "commit", "check", "size"})
COUNT = Type((), INT64, weak=True)
TRUTH = Type((), BOOL, weak=True)


def runs_in_order(graph: Dataflow) -> bool:
    """Whether it becomes one procedure, whose nodes no pass may move."""
    return any(node.op in IN_ORDER for node in graph.nodes)


def control_node(op: str, name: str, operands: Sequence[Node], carried: int, body: Dataflow) -> Node:
    return Node(op, name, COUNT if op == "loop" else TRUTH, tuple(operands), {"carried": carried}, body)


def result_node(control: Node, position: int, name: str) -> Node:
    return Node("result", name, control.operands[1 + position].type, (control,), {"position": position})


def control_type(node: Node) -> Type:
    """The type of one of these nodes, once its parts are found to fit each other."""
    given, body = [each.type for each in node.inputs], node.body
    if node.op == "result":
        return (
            given[0] if node.inputs[0].op not in CONTROLS else _state(node.inputs[0])[node.attrs["position"]]
        )
    if body is None:
        return given[0]
    taken, returned = ([each.type for each in nodes] for nodes in (body.inputs, body.outputs))
    if node.op == "write":
        fits = taken == [given[0], *given[2:]] and [x[:2] for x in returned] == [given[1][:2]]
    else:
        skipped = int(node.op == "loop")
        fits = taken[skipped:] == given[1:] and returned[skipped:] == _state(node)
    if not fits:
        raise DefinitionError(f"the body of {label(node.name)} does not fit its operands.")
    return {"write": given[0], "loop": COUNT, "branch": TRUTH}[node.op]


def _state(control: Node) -> list[Type]:
    return [each.type for each in control.inputs[1 : 1 + control.attributes["carried"]]]


def is_counted(node: Node) -> bool:
    """Whether it is a loop that takes every step up to its limit."""
    if node.op != "loop" or node.body is None or node.inputs[0].type.element == BOOL:
        return False
    goes_on = node.body.outputs[0]
    source = goes_on.operands[0] if goes_on.op == "item" else goes_on
    return source is True or (isinstance(source, Node) and source.op == "constant" and bool(source.array))


def all_nodes(graph: Dataflow) -> Iterator[Node]:
    """With those of every body."""
    for node in graph.nodes:
        yield node
        if node.body is not None:
            yield from all_nodes(node.body)


def bound_dims(graph: Dataflow) -> set[Var]:
    """The Dims that it gives values to as it runs."""
    return {Var.size(node.attributes["name"]) for node in all_nodes(graph) if node.op == "size"}


def without_dead_nodes(graph: Dataflow, keeps_positions: bool = False) -> list[Node]:
    """Those that the outputs need, and those that may raise. Bodies are pruned as they are made."""
    live, dims = {*graph.outputs, *graph.inputs}, set[Var]()
    raising = {"check", "position"} if keeps_positions else {"check"}
    for node in reversed(graph.nodes):
        is_mentioned = node.op == "size" and Var.size(node.attributes["name"]) in dims
        if node in live or is_mentioned or may_raise(node, raising):
            live.update([node, *node.inputs])
            dims |= free_dims(node)
    return [node for node in graph.nodes if node in live]


def dims_in(node: Node) -> set[Var]:
    def among(values: Iterable[Any]) -> Iterator[Var]:
        for value in values:
            if isinstance(value, Expr):
                yield from value.node.variables
            elif isinstance(value, tuple | list):
                yield from among(value)

    own = (var for size in node.type.sizes for var in size.variables)
    return {*own, *among(node.operands), *among(node.attributes.values())}


def free_dims(node: Node) -> set[Var]:
    """With those of its body, but for the ones that the body binds."""
    if node.body is None:
        return dims_in(node)
    return dims_in(node).union(*map(dims_in, all_nodes(node.body))) - bound_dims(node.body)


def may_raise(node: Node, raising: Container[str] = ("check", "position")) -> bool:
    return any(each.op in raising for each in (node, *(all_nodes(node.body) if node.body else ())))


def closed(
    body: Dataflow, nodes: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node]
) -> list[Node]:
    """Fill an empty body with those nodes. Each other node that they read becomes a further input.

    Returns those others, in the order of their inputs.
    """
    body.nodes, body.outputs = [*inputs, *nodes], list(outputs)
    kept = without_dead_nodes(body, keeps_positions=True)[len(inputs) :]
    own = {*inputs, *kept}
    outside = dict.fromkeys(x for x in (*(x for node in kept for x in node.inputs), *outputs) if x not in own)
    copies = {x: dataclasses.replace(x) for x in outside if x.op == "constant" and not x.type.sizes}
    read = [each for each in outside if each not in copies]
    copies |= {each: Node("input", each.name, each.type) for each in read}
    body.nodes = [*inputs, *copies.values()]
    for node in kept:
        copies[node] = node.reading(copies)
        body.nodes.append(copies[node])
    body.outputs = [copies.get(each, each) for each in outputs]
    return read


def is_scatter(node: Node) -> bool:
    return node.op == "scatter" and node.inputs[0].type == node.type


def updates_behind(node: Node) -> list[Node]:
    """It, and the earlier contents of the same memory, for as long as each only updates the one before."""
    chain = [node]
    while True:
        if node.op in ("write", "commit") or is_scatter(node):
            node = node.inputs[0]
        elif node.op == "result":
            control, position = node.inputs[0], node.attributes["position"] + (node.inputs[0].op == "loop")
            assert control.body is not None
            if updates_behind(control.body.outputs[position])[-1] is not control.body.inputs[position]:
                return chain
            node = control.inputs[1 + node.attributes["position"]]
        else:
            return chain
        chain.append(node)
