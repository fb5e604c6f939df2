"""The long pipelines in Halide. The hand schedules follow those of its published apps in spirit."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import halide as hl
import numpy as np

from benchmarks.formulas import total
from benchmarks.harness.job import Call, Job
from benchmarks.peers.with_halide import (
    GUARD,
    LANES,
    Algorithm,
    block,
    c,
    compiled,
    equalize,
    iir_blur,
    stage,
    unsharp,
    x,
    xi,
    y,
    yi,
)
from benchmarks.workloads import COLOUR_MATRIX, LUMA, TONE_CURVE

z, i, j = map(hl.Var, "zij")


def _inside(index: Any, size: int) -> Any:
    return hl.clamp(hl.likely(index), 0, size - 1)


def local_laplacian(job: Job, image: Any) -> Algorithm:
    depth, levels = job.workload.options["depth"], job.workload.options["levels"]
    height, width, _ = job.out.shape
    steps = 256 * (levels - 1)
    offset = hl.f32(x) / 256
    remap = stage(x, offset * hl.exp(-offset * offset / 2) / (levels - 1))
    gray = stage((x, y), total(hl.f32(weight) * image[n, x, y] for n, weight in enumerate(LUMA)))
    remapped = gray[x, y] + remap[hl.clamp(hl.i32(gray[x, y] * steps), 0, steps) - 256 * z]

    def down(f: hl.Func, level: int, *k: hl.Var) -> tuple[hl.Func, hl.Func]:
        def taps(index: hl.Var, size: int, read: Callable[[Any], Any]) -> Any:
            a, b, p, q = (read(_inside(2 * index + n, size >> level)) for n in (-1, 0, 1, 2))
            return (a + 3 * (b + p) + q) * hl.f32(0.125)

        rows = stage((x, y, *k), taps(y, height, lambda n: f[x, n, *k]))
        return rows, stage((x, y, *k), taps(x, width, lambda n: rows[n, y, *k]))

    def up(f: hl.Func, level: int, *k: hl.Var) -> hl.Func:
        def between(index: hl.Var, size: int, read: Callable[[Any], Any]) -> Any:
            low, high = (read(_inside((index + n) / 2, size >> level)) for n in (-1, 1))
            return hl.lerp(low, high, hl.f32(0.75) - hl.f32(0.5) * (index % 2))

        wide = stage((x, y, *k), between(x, width, lambda n: f[n, y, *k]))
        return stage((x, y, *k), between(y, height, lambda n: wide[x, n, *k]))

    stacks, guides, halved = [stage((x, y, z), remapped)], [gray], []
    for level in range(depth - 1):
        halved.append((down(stacks[-1], level, z), down(guides[-1], level)))
        stacks.append(halved[-1][0][1])
        guides.append(halved[-1][1][1])

    results: list[hl.Func] = []
    for level in reversed(range(depth)):
        detail = stacks[level][x, y, z] if level else remapped
        if results:
            detail -= up(stacks[level + 1], level + 1, z)[x, y, z]
        details, place = stage((x, y, z), detail), guides[level][x, y] * (levels - 1)
        k = hl.clamp(hl.i32(place), 0, levels - 2)
        value = hl.lerp(details[x, y, k], details[x, y, k + 1], place - k)
        results.insert(0, stage((x, y), up(results[0], level + 1)[x, y] + value if results else value))
    gain = stage((x, y), (results[0][x, y] + hl.f32(0.01)) / (gray[x, y] + hl.f32(0.01)))
    out = stage((c, x, y), hl.clamp(image[c, x, y] * gain[x, y], 0, 1))

    def schedule() -> None:
        remap.compute_root().vectorize(x, LANES)
        gray.compute_root().parallel(y, 32).vectorize(x, LANES)
        for pair in halved:
            for rows, half in pair:
                half.compute_root().split(y, block, y, 16, GUARD).vectorize(x, LANES).parallel(block)
                rows.compute_at(half, y).vectorize(x, LANES)
        for half in stacks[1:]:
            half.reorder_storage(x, z, y).reorder(x, y, z, block)
        stacks[0].store_at(stacks[1], z).compute_at(stacks[1], y).vectorize(x, LANES)
        out.split(y, block, y, 64).parallel(block).vectorize(x, LANES).unroll(c)
        gain.compute_at(out, y).vectorize(x, LANES)
        for result in results[1:]:
            result.compute_root().parallel(y, 8, GUARD).vectorize(x, LANES, GUARD)

    return out, schedule


def bilateral_grid(job: Job, image: Any) -> Algorithm:
    cell, bins = job.workload.options["cell"], job.workload.options["bins"]
    r, edged = hl.RDom([(0, cell), (0, cell)]), hl.BoundaryConditions.repeat_edge(image)
    value = hl.clamp(edged[x * cell + r.x - cell // 2, y * cell + r.y - cell // 2], 0, 1)
    grid = stage((x, y, z, c), hl.f32(0))
    grid[x, y, hl.i32(value * bins + hl.f32(0.5)), c] += hl.select(c == 0, value, hl.f32(1))

    def blurred(read: Callable[[int], Any]) -> hl.Func:
        return stage((x, y, z, c), read(-2) + 4 * read(-1) + 6 * read(0) + 4 * read(1) + read(2))

    deep = blurred(lambda n: grid[x, y, z + n, c])
    wide = blurred(lambda n: deep[x + n, y, z, c])
    smooth = blurred(lambda n: wide[x, y + n, z, c])

    def lerp(read: Callable[[int], Any], share: Any) -> Any:
        return hl.lerp(read(0), read(1), share)

    place = hl.clamp(image[x, y], 0, 1) * bins
    level, fx, fy = hl.i32(place), hl.f32(x % cell) / cell, hl.f32(y % cell) / cell

    def plane(k: int) -> Any:
        return lerp(lambda v: lerp(lambda u: smooth[x / cell + u, y / cell + v, level + k, c], fx), fy)

    sliced = stage((x, y, c), lerp(plane, place - level))
    out = stage((x, y), sliced[x, y, 0] / sliced[x, y, 1])

    def schedule() -> None:
        deep.compute_root().reorder(c, x, z, y).parallel(y).vectorize(x, LANES).unroll(c)
        grid.compute_at(deep, y).vectorize(x, LANES).update().reorder(c, r.x, r.y, x, y).unroll(c)
        for blur in (wide, smooth):
            blur.compute_root().reorder(c, x, y, z).parallel(z).vectorize(x, LANES).unroll(c)
        out.parallel(y, 8).vectorize(x, LANES)

    return out, schedule


def nl_means(job: Job, image: Any) -> Algorithm:
    patch, search, sigma = (job.workload.options[name] for name in ("patch", "search", "sigma"))
    height, width, _ = job.out.shape
    planes = stage((x, y, c), image[hl.clamp(c, 0, 2), _inside(x, width), _inside(y, height)])
    around = range(-(patch // 2), patch // 2 + 1)
    differences = [planes[x, y, n] - planes[x + i, y + j, n] for n in range(3)]
    gaps = stage((x, y, i, j), total(each * each for each in differences))
    down = stage((x, y, i, j), total(gaps[x, y + n, i, j] for n in around))
    distance = total(down[x + n, y, i, j] for n in around)
    weights = stage((x, y, i, j), hl.fast_exp(distance * hl.f32(-1 / (sigma * patch) ** 2)))
    r = hl.RDom([(-(search // 2), search)] * 2)
    sums = stage((x, y, c), hl.f32(0))  # the last channel has the weights' own sum
    sums[x, y, c] += weights[x, y, r.x, r.y] * hl.select(c == 3, 1, planes[x + r.x, y + r.y, hl.min(c, 2)])
    out = stage((c, x, y), sums[x, y, c] / sums[x, y, 3])

    def schedule() -> None:
        out.tile(x, y, xi, yi, 128, 32).parallel(y).vectorize(xi, LANES).unroll(c)
        planes.compute_at(out, x).reorder(c, x, y).unroll(c).vectorize(x, LANES)
        sums.compute_at(out, x).bound(c, 0, 4).vectorize(x, LANES)
        sums.update().reorder(c, x, y, r.x, r.y).unroll(c).vectorize(x, LANES)
        gaps.compute_at(sums, r.x).vectorize(x, LANES)
        for row in (down, weights):
            row.compute_at(sums, y).vectorize(x, LANES)

    return out, schedule


def camera(job: Job, image: Any) -> Algorithm:
    """Coordinates are those of the result, 8 pixels into the mosaic."""
    edged = hl.BoundaryConditions.repeat_edge(image)
    raw = stage((x, y), edged[x + 8, y + 8])
    brightest = hl.max(raw[x - 2, y], raw[x + 2, y], raw[x, y - 2], raw[x, y + 2])
    clean = stage((x, y), hl.i16(hl.min(raw[x, y], brightest)))
    gr, r, b, gb = planes = [stage((x, y), clean[2 * x + n % 2, 2 * y + n // 2]) for n in range(4)]

    def mean(p: Any, q: Any) -> Any:
        return (p + q + 1) / 2

    def smoother(p: Any, q: Any, s: Any, t: Any) -> Any:
        return hl.select(hl.absd(p, q) < hl.absd(s, t), mean(p, q), mean(s, t))

    g_at_r = stage((x, y), smoother(gr[x, y], gr[x + 1, y], gb[x, y - 1], gb[x, y]))
    g_at_b = stage((x, y), smoother(gb[x - 1, y], gb[x, y], gr[x, y], gr[x, y + 1]))
    red, blue = stage((x, y), r[x, y] - g_at_r[x, y]), stage((x, y), b[x, y] - g_at_b[x, y])

    def by_site(*values: Any) -> Any:
        at_gr, at_r, at_b, at_gb = (hl.i16(stage((x, y), value)[x / 2, y / 2]) for value in values)
        return hl.select(y % 2 == 0, hl.select(x % 2 == 0, at_gr, at_r), hl.select(x % 2 == 0, at_b, at_gb))

    green = by_site(gr[x, y], g_at_r[x, y], g_at_b[x, y], gb[x, y])
    reds = by_site(
        mean(red[x - 1, y], red[x, y]),
        red[x, y],
        smoother(red[x, y], red[x - 1, y + 1], red[x - 1, y], red[x, y + 1]),
        mean(red[x, y], red[x, y + 1]),
    )
    blues = by_site(
        mean(blue[x, y - 1], blue[x, y]),
        smoother(blue[x, y], blue[x + 1, y - 1], blue[x + 1, y], blue[x, y - 1]),
        blue[x, y],
        mean(blue[x, y], blue[x + 1, y]),
    )
    rgb = stage((x, y, c), green + hl.mux(c, [reds, hl.i16(0), blues]))
    mixed = [total(weight * hl.i32(rgb[x, y, n]) for n, weight in enumerate(row)) for row in COLOUR_MATRIX]
    corrected = stage((x, y, c), hl.i16(hl.mux(c, mixed) / 256))
    curve = hl.Buffer(np.uint8(TONE_CURVE)).copy()
    toned = stage((x, y, c), curve[hl.clamp(hl.i32(corrected[x, y, c]), 0, 1023)])

    def softened(before: Any, middle: Any, after: Any) -> Any:
        return hl.u8(mean(hl.u16(hl.u8(mean(hl.u16(before), after))), middle))

    soft = stage((x, y, c), softened(*(toned[x, y + n, c] for n in (-1, 0, 1))))
    sharp = 2 * hl.i16(toned[x, y, c]) - softened(*(soft[x + n, y, c] for n in (-1, 0, 1)))
    out = stage((c, x, y), hl.u8(hl.clamp(sharp, 0, 255)))

    def schedule() -> None:
        lanes, rounded = 2 * LANES, hl.TailStrategy.RoundUp
        out.tile(x, y, xi, yi, min(640, job.out.shape[1]), 32).parallel(y).vectorize(xi, 2 * lanes).unroll(c)
        soft.compute_at(out, yi).vectorize(x, 2 * lanes)
        for plane in (clean, *planes, g_at_r, g_at_b):
            plane.compute_at(out, x).vectorize(x, lanes)
        toned.compute_at(out, x).reorder(c, x, y).unroll(c).vectorize(x, lanes)
        rgb.compute_at(out, x).bound(c, 0, 3).align_bounds(x, 2).align_bounds(y, 2)
        rgb.tile(x, y, i, j, 2, 2, rounded).split(x, x, xi, lanes, rounded).reorder(i, c, j, xi, x, y)
        rgb.unroll(i).unroll(j).unroll(c).vectorize(xi)

    return out, schedule


def stencil_chain(job: Job, image: Any) -> Algorithm:
    stages = [stage((x, y), hl.BoundaryConditions.repeat_edge(image)[x, y])]
    for _ in range(job.workload.options["length"]):
        terms = ((u + 1) * (v + 1) * stages[-1][x + u - 2, y + v - 2] for v in range(5) for u in range(5))
        stages.append(stage((x, y), total(terms)))

    def schedule() -> None:
        """Groups of stages slide down large tiles. A longer group would recompute too wide a border."""
        height, width = job.out.shape
        for last in range(len(stages) - 1, 0, -8):
            out = stages[last].compute_root()
            grown = 4 * (len(stages) - 1 - last)
            out.tile(x, y, xi, yi, -(-(width + grown) // 4), -(-(height + grown) // 4))
            out.fuse(x, y, block).parallel(block).vectorize(xi, 2 * LANES)
            for producer in stages[last - 7 if last > 8 else 0 : last]:
                producer.store_at(out, block).compute_at(out, yi).vectorize(x, 2 * LANES)

    return stages[-1], schedule


_ALGORITHMS = {
    each.__name__: each
    for each in (
        local_laplacian,
        bilateral_grid,
        equalize,
        iir_blur,
        unsharp,
        nl_means,
        camera,
        stencil_chain,
    )
}


def by_hand(job: Job, autoscheduler: str | None = None) -> Call:
    return compiled(job, _ALGORITHMS[job.workload.op], autoscheduler)


adams = functools.partial(by_hand, autoscheduler="Adams2019")
mullapudi = functools.partial(by_hand, autoscheduler="Mullapudi2016")
