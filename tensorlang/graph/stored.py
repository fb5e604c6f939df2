"""A graph in the versioned form of `ir.plain`.

It is a tuple of its nodes, its outputs and its requirements. Whatever that form has no spelling for is a
tuple that starts with a tag.
"""

from __future__ import annotations

import copyreg
import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from tensorlang.graph.graph import Graph
from tensorlang.graph.imported import ImportedGraph
from tensorlang.graph.inference import inferred_type
from tensorlang.graph.node import Node, Type
from tensorlang.ir import plain
from tensorlang.ir.arrays import Array
from tensorlang.ir.expr import Var
from tensorlang.lang.dtypes import as_dtype
from tensorlang.lang.expression import Dim, Expr
from tensorlang.lang.promotion import Operand
from tensorlang.lang.quantized import QuantizedArray
from tensorlang.lang.tensor import Tensor
from tensorlang.ops import advanced, blocks, imported, recurrent  # noqa: F401  # a stored node names its operator
from tensorlang.ops.operator import OPERATORS, Kind, Requirement
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage_graph import ScheduleStep


def load_graph(text: str, arrays: Sequence[Array]) -> Graph:
    """Pickles name this function, so it stays here."""
    return _restore(*plain.load(text, arrays))


def dump_graph(graph: Graph) -> plain.Plain:
    return plain.dump(_flatten(graph))


for _kind in (Graph, ImportedGraph):
    copyreg.pickle(_kind, lambda graph: (load_graph, (*dump_graph(graph),)))


def _flatten(graph: Graph) -> tuple[Any, ...]:
    places = {node: n for n, node in enumerate(graph.nodes)}
    nodes = tuple(
        (
            node.op,
            node.name,
            node.type,
            tuple(_encode(each, places) for each in node.operands),
            tuple((name, _encode(each, places)) for name, each in node.attributes.items()),
            node.body and _flatten(cast(Graph, node.body)),
        )
        for node in graph.nodes
    )
    outputs = tuple(places[node] for node in graph.outputs)
    names, usual_sizes = tuple(graph._names.items()), tuple(graph.usual_sizes.items())
    return nodes, outputs, tuple(graph.requirements), names, usual_sizes


def _restore(nodes: Any, outputs: Any, requirements: Any, names: Any, usual_sizes: Any = ()) -> Graph:
    graph = Graph()
    restored: list[Node] = []
    for op, name, own_type, operands, attributes, body in nodes:
        decoded = tuple(_decode(each, restored) for each in operands)
        named = {key: _decode(each, restored) for key, each in attributes}
        graph.nodes += _with_stored_type(
            Node(op, name, Type(*own_type), decoded, named, body and _restore(*body))
        )
        restored.append(graph.nodes[-1])
    graph.outputs = [restored[n] for n in outputs]
    graph.requirements = {Requirement(*each): None for each in requirements}
    graph._names, graph.usual_sizes = Counter(dict(names)), dict(usual_sizes)
    return graph


def _with_stored_type(node: Node) -> list[Node]:
    """Version 1 had other defaults for quantized operands, so some of its nodes must spell out their type."""
    has_default = node.op in OPERATORS and any(each.type.element.is_quantized for each in node.inputs)
    if not has_default or (default := inferred_type(node)) == node.type:
        return [node]
    spelled = {"dtype": node.type.element}
    if node.kind is Kind.ELEMENTWISE:
        return [dataclasses.replace(node, attributes=spelled)]
    source = dataclasses.replace(node, type=default)
    return [source, Node("astype", node.name, node.type, (source,), spelled)]


def _encode(value: object, places: Mapping[Node, int]) -> object:
    match value:
        case Node():
            return "node", places[value]
        case tuple() | list():
            return "list" if isinstance(value, list) else "tuple", *(_encode(each, places) for each in value)
        case Expr():
            return "expression", *value.as_operand()
        case Tensor():
            return "weak tensor" if value.weak else "tensor", value.buffer
        case Schedule():
            return "schedule", _encode(value.outputs, places), tuple(value.steps)
        case QuantizedArray():
            return "quantized", value.data, value.dtype
        case np.generic():
            return "scalar", np.asarray(value)
        case np.dtype():
            return "dtype", as_dtype(value)
    return value


def _decode(value: Any, nodes: Sequence[Node]) -> Any:
    match value:
        case "node", place:
            return nodes[place]
        case "list" | "tuple" as kind, *entries:
            return (list if kind == "list" else tuple)(_decode(each, nodes) for each in entries)
        case "expression", Var(name) as size, _ if size.is_size:
            return Dim(name)
        case "expression", *operand:
            return Expr(Operand(*operand))
        case "tensor" | "weak tensor" as kind, buffer:
            return Tensor(buffer, kind == "weak tensor")
        case "schedule", outputs, steps:
            return Schedule.replay(_decode(outputs, nodes), (ScheduleStep(*step) for step in steps))
        case "quantized", data, dtype:
            return QuantizedArray(data, dtype)
        case "scalar", array:
            return array[()]
        case "dtype", dtype:
            return dtype.numpy
    return value
