"""A graph as a Program, with a region for each node. The scheduler decides which of those share loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorlang.executor.procedure import graph_procedure
from tensorlang.graph.control import runs_in_order
from tensorlang.graph.custom import bound_sizes
from tensorlang.graph.definitions import Views, as_tensor
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Load, Var
from tensorlang.ir.program import Program, Recipe, Region
from tensorlang.ir.stmt import Assert, Fill, Procedure
from tensorlang.ir.traverse import postorder
from tensorlang.lang.tensor import Tensor
from tensorlang.ops.imported import BARRIERS
from tensorlang.ops.operator import Kind
from tensorlang.ops.sizes import size_node
from tensorlang.passes.groups import has_kind
from tensorlang.reference.sizes import size_at
from tensorlang.schedule.schedule import Schedule

_MANY_BLOCKS = 3


def graph_program(
    graph: Graph, name: str, output_names: Sequence[str], fast_math: bool, usual: Mapping[Var, int]
) -> Program:
    hints = tuple(sorted((size.name, value) for size, value in usual.items()))
    if runs_in_order(graph):
        return _procedure_program(graph, name, output_names, fast_math, hints)
    graph = _with_own_outputs(graph)
    owners = _owners(graph)
    operands: dict[Node, Tensor] = {}  # each node as later ones read it
    arrays = {
        owners[node]: Buffer(own_name, node.type.element, node.type.sizes)
        for node, own_name in zip(graph.outputs, output_names, strict=True)
    }
    views: Views = {}
    regions, kept, users = [], set[Node](), graph.users()
    shared = _shared_by_layers(graph, users)
    for node in postorder([*shared, *graph.nodes], lambda node: node.inputs):
        is_constant = node.op == "constant"
        operands[node] = node.as_constant(node.name) if is_constant else node.type.placeholder(node.name)
        if node.op == "reshape":
            continue
        if node.op in ("input", "constant"):
            arrays[node] = operands[node].buffer
            continue
        result = arrays.setdefault(node, Buffer(node.name, node.type.element, node.type.sizes))
        if node.op == "overwrite" and node.inputs[0].op == "input":
            kept.add(node.inputs[0])
            regions.append(_overwriting(node, arrays[owners[node.inputs[1]]], result, hints))
            continue
        if node.op == "compute":
            regions.append(
                _own_region(node, [arrays[owners[x]] for x in node.inputs], result, fast_math, usual)
            )
            continue
        read = [each for each in dict.fromkeys(node.inputs) if each.op != "constant"]
        what, inputs = as_tensor(node, operands, views).buffer, tuple(operands[x].buffer for x in read)
        recipe = Recipe(node.name, (what,), inputs, None, fast_math, hints)
        inputs = tuple(arrays[owners[x]] for x in read)
        is_last = node in shared or (_is_layer(node) and len(users[node]) > 1)
        regions.append(Region(recipe, inputs, (result,), joinable=node.op not in BARRIERS, is_last=is_last))
    return Program(
        name,
        tuple(arrays[node] for node in graph.inputs if node not in kept),
        tuple(arrays[owners[node]] for node in graph.outputs),
        tuple(regions),
        tuple(Assert(*each) for each in graph.requirements),
        hints,
    )


def _is_layer(node: Node) -> bool:
    """A product with weights. A block of a network ends where one forks, and equal blocks compile once."""
    has_weights = any(each.op == "constant" and len(each.shape) > 1 for each in node.inputs)
    return has_weights and has_kind(node, Kind.CONTRACTION)


def _shared_by_layers(graph: Graph, users: Mapping[Node, Sequence[Node]]) -> list[Node]:
    """What all the blocks read, such as a mask. It comes first, so that the first block is like the rest."""
    depths: dict[Node, int] = {}
    for node in graph.nodes:
        depths[node] = max((depths[each] for each in node.inputs), default=0) + _is_layer(node)
    computed = (node for node in graph.nodes if node.op not in ("input", "constant") and not depths[node])
    return [node for node in computed if len({depths[each] for each in users[node]} - {0}) >= _MANY_BLOCKS]


def _procedure_program(
    graph: Graph, name: str, output_names: Sequence[str], fast_math: bool, hints: tuple[tuple[str, int], ...]
) -> Program:
    """It checks for itself what it requires of the Dims that it binds."""
    procedure = graph_procedure(graph, output_names)
    region = Region(Recipe("", procedure, None, None, fast_math, hints), procedure.inputs, procedure.outputs)
    checks = (Assert(*each) for each in graph.requirements if each.ok.variables <= set(procedure.sizes))
    return Program(name, procedure.inputs, procedure.outputs, (region,), tuple(checks), hints)


def _overwriting(node: Node, values: Buffer, result: Buffer, hints: tuple[tuple[str, int], ...]) -> Region:
    """It writes a part of an output, and leaves the rest as the caller passed it."""
    source, target = (Buffer("", x.type.element, x.type.sizes) for x in (node.inputs[1], node))
    axes, start = tuple(Var.fresh("") for _ in source.shape), size_node(node.attributes["start"])
    place = tuple(make.add(x, start) if n == node.attributes["axis"] else x for n, x in enumerate(axes))
    sizes = {var for size in (start, *source.shape, *target.shape) for var in size.variables}
    body = Fill(axes, source.shape, target, place, Load(source, axes))
    procedure = Procedure("", (source,), (target,), (), tuple(sorted(sizes, key=lambda x: x.name)), body)
    return Region(Recipe("", procedure, sizes=hints), (values,), (result,))


def _own_region(
    node: Node, inputs: Sequence[Buffer], result: Buffer, fast_math: bool, usual: Mapping[Var, int]
) -> Region:
    """Of a user's own Compute, which has Dims of its own and may have a schedule."""
    what, placeholders = (node.attributes[key] for key in ("definition", "placeholders"))
    steps = tuple(what.steps) if isinstance(what, Schedule) else None
    output = what.outputs[0] if isinstance(what, Schedule) else what
    bound = bound_sizes(placeholders, node.inputs)
    known = {
        var: max(size_at(size, usual), 0) for var, size in bound.items() if size.variables <= usual.keys()
    }
    hints = {var.name: value for var, value in usual.items() if var not in bound}
    hints |= {var.name: value for var, value in known.items()}
    buffers = tuple(each.buffer for each in placeholders)
    recipe = Recipe(node.name, (output.buffer,), buffers, steps, fast_math, tuple(sorted(hints.items())))
    return Region(recipe, tuple(inputs), (result,), tuple(bound.items()))


def _owners(graph: Graph) -> dict[Node, Node]:
    """The node whose memory each one is. A reshape of something stored needs no loops."""
    owners: dict[Node, Node] = {}
    for node in graph.nodes:
        owners[node] = owners[node.inputs[0]] if node.op == "reshape" else node
    return owners


def _with_own_outputs(graph: Graph) -> Graph:
    """Copy each output whose memory is an input's, a constant's or another output's."""
    result, owners = graph.with_nodes(graph.nodes, []), _owners(graph)
    taken = {node for node in graph.nodes if node.op in ("input", "constant")}
    for node in graph.outputs:
        copy = Node("broadcast_to", node.name, node.type._replace(weak=False), (node,), {"shape": node.shape})
        result.outputs.append(result.add(copy).node if owners[node] in taken else node)
        taken.add(owners[node])
    return result
