"""Fuse each reduction with the elementwise work and the like reductions around it.

    m = max(x, 1); e = exp(x - m); y = e / sum(e, 1)    becomes    y = fused_reduce(x, axes=(1,)) { ... }

A group works on rows: the elements that its reductions fold together. Each member has a value for every
element or for every row, and a row needs nothing of any other, so that the group needs no large temporary.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.ir import make
from tensorlang.ir.expr import Expr
from tensorlang.ops.operator import Kind
from tensorlang.passes.checked import public_pass
from tensorlang.passes.groups import FusionGroup, fuse, grow, is_pointwise, operators_in

_Sizes = tuple[Expr, ...]
_MOST_CANDIDATES = 4


class _Rows(NamedTuple):
    full: _Sizes
    axes: tuple[int, ...]

    @property
    def kept(self) -> _Sizes:
        return tuple(make.ONE if axis in self.axes else size for axis, size in enumerate(self.full))

    @property
    def dropped(self) -> _Sizes:
        return tuple(size for axis, size in enumerate(self.full) if axis not in self.axes)

    def fits(self, sizes: _Sizes) -> bool:
        """Whether a broadcast of that shape stretches exactly the reduced axes, or none."""
        return (make.ONE,) * (len(self.full) - len(sizes)) + sizes in (self.full, self.kept)

    def are_kept_by(self, producer: Node, user: Node) -> bool:
        """Whether a row of the user reads that row of the producer, and no other."""
        given, result = producer.type.sizes, user.type.sizes
        if user.op == "reshape":
            return {given, result} <= {self.kept, self.dropped}
        if not is_pointwise(user):
            return self.fits(given) or (given == result == self.dropped and user.body is not None)
        return given == result or (self.fits(given) and self.fits(result))


def _rows_of(node: Node) -> _Rows | None:
    reduction = next((each for each in operators_in(node) if each.kind is Kind.REDUCTION), None)
    return _Rows(reduction.inputs[0].type.sizes, reduction.attributes["axes"]) if reduction else None


def _is_between(node: Node) -> bool:
    """Whether it may stand between two reductions. A reshape does, as in `x.sum(1)[:, None]`."""
    return is_pointwise(node) or node.op == "reshape"


@public_pass
def fuse_reduce(graph: Graph) -> Graph:
    """Each reduction becomes a `fused_reduce` node, which absorbs all that it can.

    >>> g = tl.Graph()
    >>> x = g.input((2, 3))
    >>> g.output((x * x).sum(axis=1))
    >>> [node.op for node in tl.passes.fuse_reduce(g).nodes]
    ['input', 'fused_reduce']
    """
    own = {node: _rows_of(node) for node in graph.nodes}
    # A group grows backward from its result, so it looks here for the rows that lie ahead of it.
    upstream: dict[Node, list[_Rows]] = {}
    for node, rows in own.items():
        inputs = node.inputs if _is_between(node) else []
        reaching = dict.fromkeys(each for x in inputs for each in upstream[x] if each.are_kept_by(x, node))
        upstream[node] = [rows] if rows else list(itertools.islice(reaching, _MOST_CANDIDATES))

    def starts(node: Node) -> FusionGroup | None:
        return FusionGroup([node], own[node]) if upstream[node] else None

    def joins(node: Node, users: list[Node], group: FusionGroup) -> bool:
        if not own[node] and not _is_between(node):
            return False
        is_level = all(is_pointwise(user) and user.type.sizes == node.type.sizes for user in users)
        if group.purpose is None and is_level and is_pointwise(node):
            return True
        candidates = upstream[node] or upstream[group.members[0]]
        for rows in [group.purpose] if isinstance(group.purpose, _Rows) else candidates:
            is_member = (
                rows.are_kept_by(node.inputs[0], node) if node.op == "reshape" else own[node] in (rows, None)
            )
            if is_member and all(rows.are_kept_by(node, user) for user in users):
                group.purpose = rows
                return True
        return False

    groups = grow(graph, starts, joins)
    return fuse(graph, [group for group in groups if any(own[node] for node in group.members)])
