"""What a function takes and gives: its arrays, its constants and its sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from tensorlang.ir.definition import Data, buffers_read
from tensorlang.ir.expr import Buffer, Load, Var
from tensorlang.ir.stmt import Allocate, Function
from tensorlang.ir.traverse import walk
from tensorlang.lowering.statements import statements_in
from tensorlang.schedule.body import Body
from tensorlang.schedule.stage import Stage


def with_free_names(function: Function) -> Function:
    """With the constants and sizes that its statements mention."""
    read = buffers_read([function.setup, function.body])
    constants = tuple(buffer for buffer in read if isinstance(buffer.source, Data))
    scratch = [each.buffer for each in statements_in(function.body) if isinstance(each, Allocate)]
    shapes = [size for buffer in (*function.inputs, *function.outputs, *scratch) for size in buffer.shape]
    nodes = walk(*shapes, function.checks, function.body, enter=lambda node: bool(node.variables))
    sizes = dict.fromkeys(
        [*function.sizes, *(node for node in nodes if isinstance(node, Var) and node.is_size)]
    )
    return dataclasses.replace(function, constants=constants, sizes=tuple(sizes))


def safe_in_place(
    bodies: Mapping[Stage, Body], inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> frozenset[tuple[int, int]]:
    """The inputs that may be the one output itself, since each element is read only to be replaced."""
    *earlier, last = bodies
    body = bodies[last]
    if len(outputs) > 1 or body.reduction or body.previous or any(stage.compute_level for stage in earlier):
        return frozenset()
    (output,) = outputs
    return frozenset(
        (n, 0)
        for n, buffer in enumerate(inputs)
        if (buffer.shape, buffer.dtype.itemsize) == (output.shape, output.dtype.itemsize)
        and all(load is Load(buffer, body.axes) for load in body.loads if load.buffer is buffer)
    )
