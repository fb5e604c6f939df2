"""A user's own Compute as a node. Its Dims are bound to the graph's sizes as a call would bind them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorlang.errors import DefinitionError
from tensorlang.graph.node import Node, Type
from tensorlang.ir import expr as ir
from tensorlang.ir.definition import Input, tensors_behind
from tensorlang.ir.polynomial import canonical
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import substitute
from tensorlang.lang.func import as_outputs
from tensorlang.lang.tensor import Tensor
from tensorlang.schedule.schedule import Schedule


def bound_sizes(placeholders: Sequence[Tensor], inputs: Sequence[Node]) -> dict[ir.Var, ir.Expr]:
    """A Dim that no axis binds is the graph's Dim of that name."""
    bound: dict[ir.Var, ir.Expr] = {}
    for placeholder, node in zip(placeholders, inputs, strict=True):
        for size, actual in zip(placeholder.buffer.shape, node.type.sizes, strict=False):
            if isinstance(size, ir.Var):
                bound.setdefault(size, actual)
    return bound


def compute_node(what: object, inputs: Mapping[Tensor, Node]) -> Node:
    outputs = what.outputs if isinstance(what, Schedule) else [what]
    if len(outputs) != 1 or not isinstance(output := outputs[0], Tensor):
        found = f"a Schedule of {len(outputs)} outputs" if outputs[1:] else type(what).__name__
        raise DefinitionError(f"a node is one Compute, or the Schedule of one. Found {found}.")
    for key in inputs:
        if not isinstance(key, Tensor) or not isinstance(key.buffer.source, Input):
            raise DefinitionError(
                f"each key of the inputs of a Compute must be a Placeholder, found {key!r}."
            )
    given = {key.buffer for key in inputs}
    for buffer in tensors_behind(as_outputs([output.buffer])):
        if isinstance(buffer.source, Input) and buffer not in given:
            name = label(buffer.name)
            raise DefinitionError(f"{label(output.name)} reads {name}. Pass it as {{{name}: value}}.")
    bound = bound_sizes(list(inputs), list(inputs.values()))

    def in_graph(tensor: Tensor) -> Type:
        sizes = tuple(canonical(substitute(n, bound)) for n in tensor.buffer.shape)
        return Type(sizes, tensor.buffer.dtype, tensor.weak)

    for placeholder, node in inputs.items():
        if in_graph(placeholder) != node.type._replace(weak=False):
            raise DefinitionError(
                f"{label(placeholder.name)} of {label(output.name)} must be {in_graph(placeholder)}, "
                f"but {label(node.name)} is {node.type}."
            )
    definition = what.__copy__() if isinstance(what, Schedule) else what  # later steps leave the graph alone
    attributes = {"definition": definition, "placeholders": tuple(inputs)}
    return Node("compute", output.name, in_graph(output), tuple(inputs.values()), attributes)
