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
    C, (A, B) = definition.output, definition.inputs
    rows, columns = 6, LANES * TARGET.vector_registers // 8
    block_columns, block_depth = TARGET.l2_bytes // 8192, 512
    (i, j), (k,) = s[C].axes, s[C].reduce_axes
    if A.shape[1] >= 16 * B.shape[1]:  # deep and narrow: tasks share the reduction, and A is read once
        task, k = s[C].split(k, A.shape[1] // (2 * TARGET.cores))
        partial = s.rfactor(C, task)
        s[C].reorder(i, task, j).vectorize(j, 4 * LANES).parallel(i)
        C, block_columns, block_depth = partial, B.shape[1], block_columns * block_depth * 2 // B.shape[1]
    else:
        # Tasks that follow each other share as many rows of A as the L3 cache keeps.
        band_rows = (TARGET.l3_bytes // 32 // A.shape[1] // rows + 1) * rows
        band, block, i, j = s[C].tile(i, j, band_rows, block_columns)
        task = s[C].fuse(band, block)

    packed = s.cache_read(B, [C])
    io, jo, ii, ji = s[C].tile(i, j, rows, columns)
    ko, ki = s[C].split(k, block_depth)
    s[C].reorder(task, ko, io, jo, ki, ii, ji)
    s[C].unroll(ki, 2).unroll(ii).vectorize(ji, LANES).unroll(ji).parallel(task).prefetch(C, jo, 0)

    depth, column = s[packed].axes
    s[packed].layout(column // columns, depth, column % columns)
    s[packed].compute_at(C, ko).vectorize(column, columns).prefetch(B, depth, 8)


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
    s[definition.output].stream()


def harris(s: tl.Schedule, definition: Definition) -> None:
    gx, gy, *rest = definition.stages
    for stage in rest:
        s[stage].inline()
    out, (image,) = definition.output, definition.inputs
    _in_bands(s, out, [gx], 2 * LANES)
    s[gy].compute_with(gx)
    s[gx].prefetch(image, s[gx].axes[1], 16)
    s[out].prefetch(out, s[out].axes[1], 16)


def unsharp(s: tl.Schedule, definition: Definition) -> None:
    out, (gray, down, smooth, ratio) = definition.output, definition.stages
    s[smooth].inline()
    y, x, c = s[out].axes
    band, row = s[out].split(y, 128)
    s[out].parallel(band).vectorize(s[out].fuse(x, c), 6 * LANES).stream()
    s[gray].compute_at(out, row).store_at(out, band).vectorize(s[gray].axes[1], LANES)
    for stage in (down, ratio):
        s[stage].compute_at(out, row).vectorize(s[stage].axes[1], 2 * LANES)


def equalize(s: tl.Schedule, definition: Definition) -> None:
    """Each band of rows counts into four tables in turn, so that no count waits for the one before."""
    out, (counts,) = definition.output, definition.stages
    ry, rx = s[counts].reduce_axes
    band, row = s[counts].split(ry, 64)
    by_band = s.rfactor(counts, band)
    group, way = s[by_band].split(rx, 4)
    by_way = s.rfactor(by_band, way)
    s[by_way].compute_at(by_band, band).reorder(row, group, way).unroll(way)
    s[by_band].parallel(band).vectorize(s[by_band].axes[1], LANES)
    s[counts].vectorize(s[counts].axes[0], LANES)
    y, x = s[out].axes
    s[out].parallel(y).vectorize(x, 4 * LANES)


def iir_blur(s: tl.Schedule, definition: Definition) -> None:
    """Strips of columns go down and up. Strips of rows are turned on their side to go right and left."""
    out, (down, up, right) = definition.output, definition.stages
    y, x = s[up].axes
    strip, within = s[up].split(x, 8 * LANES)
    s[up].reorder(strip, y, within).parallel(strip).vectorize(within)
    s[down].compute_at(up, strip).vectorize(s[down].axes[1])

    turned, left = s.cache_read(up, [right]), s.cache_write(out)
    y, x = s[out].axes
    strip, within = s[out].split(y, 4 * LANES)
    *_, yi, xi = s[out].tile(within, x, 4, 2 * LANES)
    s[out].parallel(strip).unroll(yi).vectorize(xi)
    for stage in (turned, right, left):
        y, x = s[stage].axes
        s[stage].compute_at(out, strip).layout(x, y)
        if stage is turned:
            *_, yi, xi = s[stage].tile(y, x, LANES, 4)
            s[stage].unroll(xi).vectorize(yi)
        else:
            s[stage].reorder(x, y).vectorize(y)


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
