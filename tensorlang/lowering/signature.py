"""What a function takes and gives: its arrays, its constants and its sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from tensorlang.errors import ArgumentError
from tensorlang.ir.definition import Data, Input, buffers_read
from tensorlang.ir.expr import Buffer, Load, Var
from tensorlang.ir.printer import label
from tensorlang.ir.stmt import Allocate, Function
from tensorlang.ir.traverse import walk
from tensorlang.lowering.statements import statements_in
from tensorlang.schedule.body import Body
from tensorlang.schedule.legality import listed
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage


def arguments(
    schedule: Schedule, given: Sequence[Buffer] | None
) -> tuple[tuple[Buffer, ...], tuple[Buffer, ...]]:
    """The inputs and the outputs. `given` lists the inputs, and may go on to the outputs."""
    needed = [buffer for buffer in schedule.tensors if isinstance(buffer.source, Input)]
    if given is None:
        return tuple(sorted(needed, key=lambda buffer: buffer.serial)), tuple(schedule.results)
    count = next((n for n, buffer in enumerate(given) if not isinstance(buffer.source, Input)), len(given))
    inputs, trailing = tuple(given[:count]), list(given[count:])
    wanted = [tensor.buffer for tensor in schedule.outputs]
    for n, buffer in enumerate(inputs):
        if buffer in inputs[:n]:
            raise ArgumentError(f"the inputs list {label(buffer.name)} twice.")
    if trailing and (len(trailing) != len(wanted) or set(trailing) != set(wanted)):
        raise ArgumentError(
            f"the inputs must be Placeholders, and may be followed by all the outputs ({_names(wanted)}), "
            f"but the list ends with {_names(trailing)}."
        )
    if missing := [buffer for buffer in needed if buffer not in inputs]:
        raise ArgumentError(
            f"{_names(wanted)} cannot be computed without {_names(missing)}, which the inputs "
            f"({_names(inputs)}) leave out. Add it to the list."
        )
    reordered = trailing and len(set(trailing)) == len(trailing) and set(trailing) == set(schedule.results)
    return inputs, tuple(trailing if reordered else schedule.results)


def _names(buffers: Sequence[Buffer]) -> str:
    return listed(label(buffer.name) for buffer in buffers)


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
