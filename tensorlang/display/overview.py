"""A schedule at a glance: where each stage lies, what it stores and how often it is computed."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tensorlang.display.code import Code
from tensorlang.display.page import Note, Part, Table
from tensorlang.display.recomputation import elements_computed
from tensorlang.ir.expr import Buffer, Var
from tensorlang.ir.printer import label, show_shape
from tensorlang.ir.stmt import Allocate, Function
from tensorlang.ir.types import INDEX
from tensorlang.lowering.statements import statements_in
from tensorlang.reference.sizes import size_at
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage


def overview(schedule: Schedule, function: Function, sizes: Mapping[Var, int]) -> list[Part]:
    # Scratch keeps the serial of its tensor.
    scratch = {s.buffer.serial: s.buffer for s in statements_in(function.body) if isinstance(s, Allocate)}
    rows = [("stage", "computed", "stored as", "size", "each element")]
    for stage, count in elements_computed(schedule, sizes).items():
        for tensor in stage.body.buffers:
            stored = tensor if tensor in schedule.results else scratch.pop(tensor.serial, None)
            times = count / max(_elements(tensor, sizes), 1)
            rows.append((label(tensor.name), _place(stage), *_storage(stored, sizes), _times(times)))
    accumulators = [buffer for buffer in scratch.values() if buffer.shape and buffer.dtype != INDEX]
    rows += dict.fromkeys(
        (label(buffer.name), "as an accumulator", *_storage(buffer, sizes), "") for buffer in accumulators
    )
    note = [Note(f"With {show_sizes(sizes)}.")] if sizes else []
    return [Table(rows), *note, Code.of(function)]


def show_sizes(sizes: Mapping[Var, int]) -> str:
    return ", ".join(f"{var} = {size}" for var, size in sizes.items())


def _place(stage: Stage) -> str:
    if stage.inlined:
        return "inline"
    computed = (
        f"in {stage.compute_level}"
        if stage.compute_level
        else "in each step"
        if stage.body.is_in_step
        else "whole"
    )
    kept = f"in {stage.store_level}" if stage.store_level else "throughout"
    return f"{computed}, kept {kept}" if stage.stored_apart and stage.compute_level else computed


def _elements(buffer: Buffer, sizes: Mapping[Var, int]) -> int:
    return math.prod(max(size_at(size, sizes), 0) for size in buffer.shape)


def _storage(buffer: Buffer | None, sizes: Mapping[Var, int]) -> tuple[str, str]:
    if buffer is None:
        return "nothing", ""
    count = _elements(buffer, sizes) * buffer.dtype.itemsize
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    size = f"{round(count / 1024**power, 1):,g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
    return f"{buffer.dtype}{show_shape(buffer.shape)}", size


def _times(times: float) -> str:
    if math.isnan(times):
        return "not known"
    return {0.0: "never", 1.0: "once"}.get(times, f"{times:,.{2 if times < 100 else 0}f} times")
