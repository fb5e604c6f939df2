"""Which nodes share a kernel. A node has one result and one kind of loop, but a kernel may have several."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.ir.expr import Var
from tensorlang.ops.operator import Kind
from tensorlang.passes.groups import has_kind, is_pointwise
from tensorlang.reference.sizes import size_at

_MOST_JOINED = 8  # nodes
_GUESSED_SIZE = 128
_BULGE = 2  # times as many elements as the largest operand


def usual_count(node: Node, usual: Mapping[Var, int]) -> int:
    sizes = defaultdict(lambda: _GUESSED_SIZE, usual)
    return math.prod(abs(size_at(size, sizes)) for size in node.type.sizes)


def stored_as(graph: Graph) -> dict[Node, Node]:
    """The node whose memory each one is. A reshape of something stored needs no kernel."""
    owners: dict[Node, Node] = {}
    for node in graph.nodes:
        owners[node] = owners[node.inputs[0]] if node.op == "reshape" else node
    return owners


def find_runs(graph: Graph, usual: Mapping[Var, int]) -> Iterator[list[Node]]:
    """In order. Neighbouring maps of one shape share a pass over memory."""
    owners = stored_as(graph)
    run: list[Node] = []
    for chain in _chains(graph, usual):
        joined = run + chain
        can_join = (
            len(joined) <= _MOST_JOINED
            and all(map(is_pointwise, joined))
            and len({each.type.sizes for each in joined} - {()}) <= 1
            and not any(x.op == "reshape" and owners[x] in run for x in chain[0].inputs)
        )
        if run and not can_join:
            yield run
        run = joined if can_join else chain
    if run:
        yield run


def _chains(graph: Graph, usual: Mapping[Var, int]) -> Iterator[list[Node]]:
    """A product that is larger than its operands, and is then reduced, stays with the nodes that shrink it.

    The kernel can then hold a few of its rows at a time, as with the scores of attention.
    """
    users, returned = graph.users(), set(graph.outputs)
    waiting: dict[Node, list[Node]] = {}

    def goes_on(chain: Sequence[Node], user: Node) -> bool:
        first, last = chain[0], chain[-1]
        if not has_kind(first, Kind.CONTRACTION) or user in waiting or len(chain) == _MOST_JOINED:
            return False
        operand = max(usual_count(each, usual) for each in first.inputs)
        follows = Kind.REDUCTION if has_kind(last, Kind.CONTRACTION) else Kind.CONTRACTION
        return has_kind(user, follows) and usual_count(last, usual) >= _BULGE * operand

    for node in graph.nodes:
        if node.op not in ("input", "constant", "reshape"):
            chain = [*waiting.pop(node, []), node]
            if len(users[node]) == 1 and node not in returned and goes_on(chain, users[node][0]):
                waiting[users[node][0]] = chain
            else:
                yield chain
