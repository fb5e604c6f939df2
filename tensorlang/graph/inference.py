"""The type that a node's operands give it, and the check that a whole graph agrees with those."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorlang.errors import DefinitionError
from tensorlang.graph.control import IN_ORDER, control_type
from tensorlang.graph.custom import compute_node
from tensorlang.graph.node import Dataflow, Node, Type, describe
from tensorlang.graph.numpy_step import RESULT, STEP
from tensorlang.ir import make
from tensorlang.ir.expr import Failure, Int
from tensorlang.ir.printer import label
from tensorlang.lang.dtypes import as_dtype
from tensorlang.lang.expression import public_size
from tensorlang.ops.operator import OPERATORS, Operator, Requirement, frozen
from tensorlang.ops.sizes import is_never_negative


def verify(graph: Dataflow) -> None:
    seen: set[Node] = set()
    for node in graph.nodes:
        if node in seen or not seen.issuperset(node.inputs):
            raise DefinitionError(f"{label(node.name)} is listed twice, or before one of its inputs.")
        seen.add(node)
        if (expected := inferred_type(node)) != node.type:
            raise DefinitionError(f"{label(node.name)} claims to be {node.type}, but it is {expected}.")
    for node in graph.outputs:
        if node not in seen:
            raise DefinitionError(f"the output {label(node.name)} is not a node of this graph.")


def inferred_type(node: Node) -> Type:
    if node.body is not None:
        verify(node.body)
    if node.op in IN_ORDER:
        return control_type(node)
    if node.body is not None:
        if [x.type for x in node.body.inputs] != [x.type for x in node.inputs] or len(node.body.outputs) != 1:
            raise DefinitionError(
                f"the body of {label(node.name)} must take its inputs, and give one output."
            )
        return node.body.outputs[0].type
    if node.op == "compute":
        inputs = dict(zip(node.attributes["placeholders"], node.inputs, strict=True))
        return compute_node(node.attributes["definition"], inputs).type
    if node.op in (STEP, RESULT):  # each call checks what NumPy gives
        return node.type
    if node.op == "constant":
        return Type(tuple(map(Int, node.array.shape)), as_dtype(node.attributes["value"].dtype))
    if node.op != "input" and node.op not in OPERATORS:
        raise DefinitionError(f"{label(node.name)} applies {node.op!r}, which is not in tl.ops.")
    if node.op == "input":
        return node.type
    return infer(OPERATORS[node.op], node.operands, node.attributes)[0]


def infer(
    operator: Operator, operands: Sequence[Any], attributes: dict[str, Any]
) -> tuple[Type, dict[str, Any], tuple[Requirement, ...]]:
    """The result's type, the attributes in their normal form, and what the sizes must satisfy."""
    bare = tuple(Node("input", "operand", x.type) if isinstance(x, Node) else x for x in operands)
    types = tuple(x.type if isinstance(x, Node) else frozen(x) for x in operands)
    return _infer(_Application(operator, (types, frozen(list(attributes.values()))), bare, attributes))


@dataclass(frozen=True)
class _Application:
    """An operator on operands of some types. Large graphs repeat a few of these many times."""

    operator: Operator
    key: Hashable
    operands: tuple[Any, ...] = field(compare=False)
    attributes: dict[str, Any] = field(compare=False)


@functools.lru_cache(1 << 10)
def _infer(applied: _Application) -> tuple[Type, dict[str, Any], tuple[Requirement, ...]]:
    tensors = {x: x.type.placeholder(x.name) for x in applied.operands if isinstance(x, Node)}
    definition = describe(applied.operator, applied.operands, tensors, applied.attributes)
    result = Type.of(definition.tensor)
    inherited = {size for node in tensors for size in node.type.sizes}
    requirements = list(definition.requirements)
    for axis, size in enumerate(result.sizes):
        if size not in inherited and not is_never_negative(public_size(size)):
            text = f"axis {axis} of {applied.operator.name} has size {size} = ", ", which is negative."
            requirements.append(Requirement(make.ge(size, 0), Failure("ArgumentError", text, (size,))))
    return result, definition.attributes, tuple(requirements)
