"""Fuse two matmuls with the work on rows between them, as in attention.

    s = q @ k; p = softmax(s); y = p @ v    becomes    y = fused_reduce(q, k, v) { ... }

A row of the result needs one row of each value before it, so a few rows at a time stay in the cache.
"""

from __future__ import annotations

from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.ops.operator import Kind
from tensorlang.passes.groups import Group, fuse, has_kind, operators_in


def fuse_chains(graph: Graph) -> Graph:
    """It follows the other fusions, and joins three of their nodes."""
    users, returned = graph.users(), set(graph.outputs)

    def private_inputs(node: Node) -> list[Node]:
        return [each for each in node.inputs if users[each] == [node] and each not in returned]

    groups: list[Group] = []
    taken: set[Node] = set()
    for last in filter(_is_matmul, graph.nodes):
        for rows in filter(_reduces_rows, private_inputs(last)):
            firsts = [x for x in private_inputs(rows) if _is_matmul(x) and x.type.sizes == rows.type.sizes]
            if firsts and taken.isdisjoint([firsts[0], last]) and _left_operand(last) is rows:
                groups.append(Group([last, rows, firsts[0]]))
                taken.update(groups[-1].members)
    return fuse(graph, groups)


def _is_matmul(node: Node) -> bool:
    """Of two computed operands. Weights are too large to read again for every few rows."""
    heavy = [each.op for each in operators_in(node) if each.kind in (Kind.CONTRACTION, Kind.REDUCTION)]
    return heavy == ["matmul"] and not any(x.op == "constant" and len(x.shape) > 1 for x in node.inputs)


def _reduces_rows(node: Node) -> bool:
    is_along_rows = node.op == "fused_reduce" and node.attributes["axes"] == (len(node.shape) - 1,)
    return is_along_rows and not has_kind(node, Kind.CONTRACTION)


def _left_operand(node: Node) -> Node | None:
    left = next(each for each in operators_in(node) if each.op == "matmul").inputs[0]
    return dict(zip(node.body.inputs, node.inputs, strict=True)).get(left) if node.body else left
