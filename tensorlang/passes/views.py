"""Make transposes, reshapes, slices, broadcasts and padding cost nothing."""

from __future__ import annotations

import dataclasses

from tensorlang import ops
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ops.operator import Kind
from tensorlang.ops.views import matching_axes
from tensorlang.passes.checked import public_pass
from tensorlang.passes.groups import FusionGroup, fuse, grow, has_kind, is_pointwise

_LONGEST_COPIED_CHAIN = 8  # so that a graph grows by a bounded factor


@public_pass
def remove_redundant_transpose(graph: Graph) -> Graph:
    """A transpose of a transpose is one transpose, or none. The first stays while something else uses it.

    >>> g = tl.Graph()
    >>> x = g.input((2, 3))
    >>> g.output(-x.T.T)
    >>> [node.op for node in tl.passes.remove_redundant_transpose(g).nodes]
    ['input', 'negative']
    """

    def compose(node: Node, new: Graph) -> GraphValue | Node | None:
        if node.op != "transpose":
            return None
        (source,), axes = node.inputs, node.attributes["axes"]
        if source.op == "transpose":
            (source,), axes = source.inputs, tuple(source.attributes["axes"][axis] for axis in axes)
        if axes == tuple(range(len(axes))):
            return source
        return (
            None
            if source in node.inputs
            else new.apply(ops.transpose, [new.value(source)], {"axes": axes}, node.name)
        )

    return graph.rewrite(compose)


@public_pass
def remove_redundant_reshape(graph: Graph) -> Graph:
    """A reshape of a reshape is one reshape. A view or a conversion that changes nothing goes.

    >>> g = tl.Graph()
    >>> x = g.input((2, 3))
    >>> g.output(-x.reshape((6,)).reshape((2, 3)))
    >>> [node.op for node in tl.passes.remove_redundant_reshape(g).nodes]
    ['input', 'negative']
    """

    def shorten(node: Node, new: Graph) -> GraphValue | Node | None:
        if node.op not in ("reshape", "broadcast_to", "slice", "astype", "convert") or not node.inputs:
            return None
        (source,) = node.inputs
        if node.op == source.op == "reshape":
            (source,) = source.inputs
        if source.type == node.type and not node.attributes.get("axes"):
            return source
        if node.op == "reshape" and (turned := _transposed_last(source, node, new)) is not None:
            return turned
        return None if source in node.inputs else new.add(dataclasses.replace(node, operands=(source,)))

    return graph.rewrite(shorten)


def _transposed_last(source: Node, reshape: Node, new: Graph) -> GraphValue | None:
    """Two reshapes of a stack of matrices are one, if all that lies between them transposes each matrix."""
    rank = len(source.shape)
    if source.op != "transpose" or source.attributes["axes"] != (*range(rank - 2), rank - 1, rank - 2):
        return None
    (inner,) = source.inputs
    if inner.op != "reshape" or reshape.type.sizes[-2:] != source.type.sizes[-2:]:
        return None
    *stack, rows, columns = reshape.shape
    matrices, shape = new.value(inner.inputs[0]), (*stack, columns, rows)
    if inner.inputs[0].type.sizes != (*reshape.type.sizes[:-2], *inner.type.sizes[-2:]):
        matrices = matrices.reshape(shape)
    return new.apply(ops.transpose, [matrices], {"axes": (*range(len(stack)), -1, -2)}, reshape.name)


def _is_foldable(node: Node) -> bool:
    """A reshape of what is stored is free. Folded, one that merges axes would cost a division."""
    if node.op != "reshape":
        return node.kind is Kind.VIEW
    (source,) = node.inputs
    runs = matching_axes(source.shape, node.shape)
    may_split = is_pointwise(source) or source.kind in (Kind.VIEW, Kind.GATHER)
    if source.op in ("broadcast_to", "stretch"):  # a division for each row costs less than storing repeats
        runs = [
            (old, new) for old, new in runs if len(new) > 1 or len(source.shape) - 1 in old or len(old) == 1
        ]
    return all(len(old) == 1 and (len(new) == 1 or may_split) for old, new in runs)


@public_pass
def fold_views(graph: Graph) -> Graph:
    """Each reader of a view takes its own copy into its body, where the view is only index arithmetic.

    Elementwise work behind a view follows it, if no other node needs that work.

    >>> g = tl.Graph()
    >>> x = g.input((2, 3))
    >>> g.output(x.T + 1)
    >>> [node.op for node in tl.passes.fold_views(g).nodes]
    ['input', 'pointwise']
    """
    views = {node for node in graph.nodes if _is_foldable(node)}
    separate, views = _with_private_views(graph, views)

    def is_map(node: Node) -> bool:
        return node in views or is_pointwise(node) or node.kind is Kind.GATHER

    def starts(node: Node) -> FusionGroup | None:
        return (
            FusionGroup([node], has_kind(node, Kind.CONTRACTION))
            if node in views or _folds_views(node)
            else None
        )

    def joins(node: Node, users: list[Node], group: FusionGroup) -> bool:
        is_read_many_times = group.purpose
        return node in views or (is_map(node) and not is_read_many_times)

    groups = [group for group in grow(separate, starts, joins) if group.members[1:]]
    return fuse(separate, groups) if groups else graph


def _folds_views(node: Node) -> bool:
    """Whether it can take the views that it reads into a body."""
    return node.body is not None or node.kind not in (Kind.VIEW, Kind.OPAQUE)


def _with_private_views(graph: Graph, views: set[Node]) -> tuple[Graph, set[Node]]:
    """Give each reader of a shared view its own. Also returns the new graph's foldable views."""
    nodes: list[Node] = []
    new: dict[Node, Node] = {}
    foldable: set[Node] = set()

    def private(view: Node) -> Node:
        chain = [view]
        while len(chain) < _LONGEST_COPIED_CHAIN and chain[-1].inputs and chain[-1].inputs[0] in foldable:
            chain.append(chain[-1].inputs[0])
        copies: dict[Node, Node] = {}
        for node in reversed(chain):
            copies[node] = dataclasses.replace(node.reading(copies))
        nodes.extend(copies.values())
        foldable.update(copies.values())
        return copies[view]

    for old in graph.nodes:
        node = old.reading(new)
        if _folds_views(node):
            node = node.reading(
                {each: private(each) for each in dict.fromkeys(node.inputs) if each in foldable}
            )
        new[old] = node
        nodes.append(node)
        if old in views:
            foldable.add(node)
    result = graph.with_nodes(nodes, [new[node] for node in graph.outputs])
    unused = [new[node] for node, users in graph.users().items() if not users]
    result.nodes = result.needed_for([*result.outputs, *unused])
    return result, foldable
