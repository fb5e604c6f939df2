"""The order in which a kernel takes its arrays."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.errors import ArgumentError
from tensorlang.ir.definition import Formula, Input, tensors_behind
from tensorlang.ir.expr import Buffer
from tensorlang.ir.printer import label

Signature = tuple[tuple[Buffer, ...], tuple[Buffer, ...]]  # the inputs and the results


def result_buffers(outputs: Sequence[Buffer]) -> list[Buffer]:
    """The array that each output is written to. One that is named twice, or is not computed, is a copy."""
    results: dict[Buffer, None] = {}
    for each in outputs:
        is_own = isinstance(each.source, Formula) and each not in results
        results[each if is_own else Buffer(f"{each.name}_copy", each.dtype, each.shape)] = None
    return list(results)


def arguments(
    outputs: Sequence[Buffer], results: Sequence[Buffer], given: Sequence[Buffer] | None
) -> Signature:
    """The inputs and the results, in order. `given` lists the inputs, and may go on to the outputs."""
    needed = [buffer for buffer in tensors_behind(outputs) if isinstance(buffer.source, Input)]
    if given is None:
        return tuple(sorted(needed, key=lambda buffer: buffer.serial)), tuple(results)
    count = next((n for n, buffer in enumerate(given) if not isinstance(buffer.source, Input)), len(given))
    inputs, trailing = tuple(given[:count]), list(given[count:])
    seen: set[Buffer] = set()
    for buffer in inputs:
        if buffer in seen:
            raise ArgumentError(f"the inputs list {label(buffer.name)} twice.")
        seen.add(buffer)
    if trailing and (len(trailing) != len(outputs) or set(trailing) != set(outputs)):
        raise ArgumentError(
            f"the inputs must be Placeholders, and may be followed by all the outputs ({_names(outputs)}), "
            f"but the list ends with {_names(trailing)}."
        )
    if missing := [buffer for buffer in needed if buffer not in seen]:
        raise ArgumentError(
            f"{_names(outputs)} cannot be computed without {_names(missing)}, which the inputs "
            f"({_names(inputs)}) leave out. Add it to the list."
        )
    return inputs, tuple(trailing if set(trailing) == set(results) else results)


def _names(buffers: Sequence[Buffer]) -> str:
    return ", ".join(label(buffer.name) for buffer in buffers) or "none"
