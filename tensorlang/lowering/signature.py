"""What a function takes and gives: its arrays, its constants and its sizes."""

from __future__ import annotations

import dataclasses

from tensorlang.ir.definition import Data, buffers_read
from tensorlang.ir.expr import Var
from tensorlang.ir.layout import Layouts, on_twins
from tensorlang.ir.stmt import Allocate, Function
from tensorlang.ir.traverse import walk
from tensorlang.lowering.statements import statements_in


def with_free_names(function: Function) -> Function:
    """With the constants and sizes that its statements mention."""
    read = buffers_read([function.setup, function.body])
    constants = tuple(buffer for buffer in read if isinstance(buffer.source, Data))
    scratch = [each.buffer for each in statements_in(function.body) if isinstance(each, Allocate)]
    shapes = [size for buffer in (*function.inputs, *function.outputs, *scratch) for size in buffer.geometry]
    nodes = walk(*shapes, function.checks, function.body, enter=lambda node: bool(node.variables))
    sizes = dict.fromkeys(
        [*function.sizes, *(node for node in nodes if isinstance(node, Var) and node.is_size)]
    )
    return dataclasses.replace(function, constants=constants, sizes=tuple(sizes))


def with_layouts(function: Function, layouts: Layouts) -> Function:
    """The same loops, on arguments that lie so."""
    pairs = zip(function.inputs + function.outputs, layouts, strict=True)
    twins = {buffer: (layout.twin(buffer), layout) for buffer, layout in pairs if layout}
    inputs, outputs = (
        tuple(twins[each][0] if each in twins else each for each in buffers)
        for buffers in (function.inputs, function.outputs)
    )
    body = on_twins(function.body, twins)
    return with_free_names(dataclasses.replace(function, inputs=inputs, outputs=outputs, body=body))
