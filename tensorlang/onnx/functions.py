"""The attributes of functions, whether a model's own or those by which ONNX defines an operator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """With those of their branches and bodies."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from all_nodes(graph.node)


def bind_attributes(body: Iterable[NodeProto], passed: Mapping[str, AttributeProto]) -> None:
    """Replace each reference to an attribute of the function by its value, or drop it if there is none."""
    for node in list(all_nodes(body)):
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            name, given = attribute.name, passed.get(attribute.ref_attr_name)
            if given is None:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(given)
                attribute.name = name


def specialize_functions(model: onnx.ModelProto) -> None:
    """Give each call a copy of its function with the attributes bound. ONNX's inliner forgets defaults."""
    general = {(each.domain, each.name, each.overload): each for each in model.functions}
    special: dict[object, FunctionProto] = {}

    def specialize(nodes: Iterable[NodeProto]) -> None:
        for node in all_nodes(nodes):
            if (function := general.get(called := (node.domain, node.op_type, node.overload))) is None:
                continue
            key = called, *(each.SerializeToString() for each in node.attribute)
            if key not in special:
                special[key] = copy = FunctionProto()
                copy.CopyFrom(function)
                copy.overload = str(len(special))
                bind_attributes(copy.node, {x.name: x for x in (*function.attribute_proto, *node.attribute)})
                specialize(copy.node)
            node.overload = special[key].overload
            del node.attribute[:]

    specialize(model.graph.node)
    del model.functions[:]
    model.functions.extend(special.values())
