"""What every fusion pass shares: growing groups of nodes, and turning each into one node with a body.

A node joins a group only once all its users are inside, and it is no output. So a group has one result,
which its last node gives, and no path can leave a group and come back to it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.ops.operator import Kind


@dataclass(eq=False)
class FusionGroup:
    members: list[Node]  # the result first
    purpose: Hashable = None  # whatever the pass has settled about it


def operators_in(node: Node) -> list[Node]:
    """The node itself, or those that it fused."""
    return [node] if node.body is None else [each for each in node.body.nodes if each.op != "input"]


def has_kind(node: Node, kind: Kind) -> bool:
    return any(each.kind is kind for each in operators_in(node))


def is_pointwise(node: Node) -> bool:
    return node.kind is Kind.ELEMENTWISE or node.op in ("pointwise", "broadcast_to")


def grow(
    graph: Graph,
    starts: Callable[[Node], FusionGroup | None],
    joins: Callable[[Node, list[Node], FusionGroup], bool],
) -> list[FusionGroup]:
    """One sweep from the outputs back, in which each node is asked after all its users."""
    users, outputs = graph.users(), set(graph.outputs)
    groups: list[FusionGroup] = []
    group_of: dict[Node, FusionGroup | None] = {}
    for node in reversed(graph.nodes):
        group, *others = {group_of[user] for user in users[node]} or {None}
        is_inside = group and not others and node not in outputs and node.op not in ("input", "constant")
        if group and is_inside and joins(node, users[node], group):
            group.members.append(node)
        elif group := starts(node):
            groups.append(group)
        group_of[node] = group
    return groups


def fuse(graph: Graph, groups: Sequence[FusionGroup]) -> Graph:
    """A group that is one fused node already stays as it is."""
    fused = {group.members[0]: group for group in groups if group.members[1:] or not group.members[0].body}
    if not fused:
        return graph
    absorbed = {node for group in fused.values() for node in group.members[1:]}
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        if node not in absorbed:
            new[node] = (_as_one(fused[node].members[::-1]) if node in fused else node).reading(new)
    return graph.with_nodes(new.values(), [new[node] for node in graph.outputs])


def _as_one(members: Sequence[Node]) -> Node:
    inside = set(members)
    inputs = list(dict.fromkeys(each for node in members for each in node.inputs if each not in inside))
    body = Graph()
    copies = {node: body.add(Node("input", node.name, node.type)).node for node in inputs}
    for node in members:
        copy = node.reading(copies)
        inner = copy.body
        added = (
            body.call(inner, *map(body.value, copy.inputs)) if isinstance(inner, Graph) else body.add(copy)
        )
        copies[node] = added.node
    body.outputs = [copies[members[-1]]]
    name = ":".join(node.name for node in members)
    reducing = [node for node in body.nodes if node.kind in (Kind.REDUCTION, Kind.CONTRACTION)]
    attributes = {"axes": reducing[0].attributes.get("axes", ())} if reducing else {}
    op = "fused_reduce" if reducing else "pointwise"
    return Node(op, name, members[-1].type, tuple(inputs), attributes, body)
