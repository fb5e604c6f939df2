"""Schedules written by hand in the public interface. Each adds its steps to a plain schedule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorlang as tl
from benchmarks.definitions import Definition
from tensorlang.runtime.host import resolve_target

TARGET = resolve_target(None)
LANES = TARGET.vector_bytes // 4  # of float32


def matmul(s: tl.Schedule, definition: Definition) -> None:
    """A task packs a block of B that fits the L2 cache, and passes register tiles over it."""
    C, (_, B) = definition.output, definition.inputs
    rows, columns = 6, LANES * TARGET.vector_registers // 8
    block_columns = 64
    block_depth = TARGET.l2_bytes // (2 * 4 * block_columns)

    packed = s.cache_read(B, [C])
    (i, j), (k,) = s[C].axes, s[C].reduce_axes
    block, j = s[C].split(j, block_columns)
    io, jo, ii, ji = s[C].tile(i, j, rows, columns)
    ko, ki = s[C].split(k, block_depth)
    s[C].reorder(block, ko, io, jo, ki, ii, ji)
    s[C].unroll(ki, 4).unroll(ii).vectorize(ji, LANES).unroll(ji).parallel(block)

    depth, column = s[packed].axes
    s[packed].layout(column // columns, depth, column % columns)
    s[packed].compute_at(C, ko).vectorize(column, columns)


def _in_bands(s: tl.Schedule, out: tl.Tensor, sliding: list[tl.Tensor], lanes: int) -> Any:
    """Threads take bands of rows, down which the producers slide. Returns the loop over a band's rows."""
    y, x, *_ = s[out].axes
    band, row = s[out].split(y, 128)
    s[out].parallel(band).vectorize(x, lanes)
    for producer in sliding:
        s[producer].compute_at(out, row).store_at(out, band).vectorize(s[producer].axes[1], lanes)
    return row


def blur(s: tl.Schedule, definition: Definition) -> None:
    _in_bands(s, definition.output, list(definition.stages), 4 * LANES)


def harris(s: tl.Schedule, definition: Definition) -> None:
    gx, gy, *rest = definition.stages
    for stage in rest:
        s[stage].inline()
    _in_bands(s, definition.output, [gx], LANES)
    s[gy].compute_with(gx)


def unsharp(s: tl.Schedule, definition: Definition) -> None:
    out, (gray, down, smooth, ratio) = definition.output, definition.stages
    s[smooth].inline()
    row = _in_bands(s, out, [gray], LANES)
    s[out].unroll(s[out].axes[2])
    for stage in (down, ratio):
        s[stage].compute_at(out, row).vectorize(s[stage].axes[1], LANES)


def equalize(s: tl.Schedule, definition: Definition) -> None:
    out, (counts,) = definition.output, definition.stages
    band, _ = s[counts].split(s[counts].reduce_axes[0], 64)
    partial = s.rfactor(counts, band)
    s[partial].parallel(s[partial].axes[0])
    y, x = s[out].axes
    s[out].parallel(y).unroll(x, 8)


def iir_blur(s: tl.Schedule, definition: Definition) -> None:
    """Each sweep is threaded and vectorized along its free axis."""
    left, (down, up, right) = definition.output, definition.stages
    for stage, free, width in ((down, 1, 8 * LANES), (up, 1, 8 * LANES), (right, 0, LANES), (left, 0, LANES)):
        axes = s[stage].axes
        strip, within = s[stage].split(axes[free], width)
        s[stage].reorder(strip, axes[1 - free], within).parallel(strip).vectorize(within)


def add(s: tl.Schedule, definition: Definition) -> None:
    s[definition.output].vectorize(s[definition.output].axes[0], LANES)


_BY_OPERATION: dict[str, Callable[[tl.Schedule, Definition], None]] = {
    "padded_blur": blur,
    **{steps.__name__: steps for steps in (matmul, blur, harris, unsharp, equalize, iir_blur, add)},
}


def schedule(op: str, definition: Definition) -> tl.Schedule:
    s = tl.Schedule(definition.output)
    _BY_OPERATION[op](s, definition)
    return s
