"""Halide, scheduled by hand for the host's vector width, or by its autoschedulers. Sizes are constants.

Halide lists dimensions innermost first, the other way round from NumPy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import halide as hl

from benchmarks.formulas import total
from benchmarks.harness.job import Call, Job
from benchmarks.workloads import GAUSSIAN, HARRIS_K, IIR_GAIN, LUMA

TARGET = hl.get_host_target()
LANES = TARGET.natural_vector_size(hl.Float(32))
TILE_ROWS, TILE_COLUMNS = 6, LANES * (2 if LANES == 8 else 4)  # what the registers hold
GUARD = hl.TailStrategy.GuardWithIf
# With its usual beam of 32, Adams2019 searches these for minutes, or in many gigabytes.
_NARROW_BEAMS = {"local_laplacian": 1, "bilateral_grid": 4, "nl_means": 8}

x, y, c, xi, yi, ci, block = map(hl.Var, ("x", "y", "c", "xi", "yi", "ci", "block"))

# An algorithm takes the job and its inputs. It returns its output, and the function that schedules it.
Algorithm = tuple[hl.Func, Callable[[], None]]


def stage(indices: Any, value: Any) -> hl.Func:
    func = hl.Func()
    func[indices] = value
    return func


def in_bands(out: hl.Func, producers: list[hl.Func], lanes: int, rows: int = 128) -> None:
    """Threads take bands of rows, down which the producers slide."""
    out.split(y, y, yi, rows).parallel(y).vectorize(x, lanes)
    for producer in producers:
        producer.store_at(out, y).compute_at(out, yi).vectorize(x, lanes)


def blur(job: Job, image: Any) -> Algorithm:
    across = stage((x, y), total(image[x + n, y] for n in range(3)) / 3)
    out = stage((x, y), total(across[x, y + n] for n in range(3)) / 3)
    return out, lambda: in_bands(out, [across], 4 * LANES)


def harris(job: Job, image: Any) -> Algorithm:
    falling, rising = image[x + 2, y + 2] - image[x, y], image[x + 2, y] - image[x, y + 2]
    gx = stage((x, y), falling + rising + 2 * (image[x + 2, y + 1] - image[x, y + 1]))
    gy = stage((x, y), falling - rising + 2 * (image[x + 1, y + 2] - image[x + 1, y]))
    columns = [
        stage((x, y), total(p[x, y + n] * q[x, y + n] for n in range(3)))
        for p, q in ((gx, gx), (gy, gy), (gx, gy))
    ]
    xx, yy, xy = (total(column[x + n, y] for n in range(3)) for column in columns)
    out = stage((x, y), xx * yy - xy * xy - hl.f32(HARRIS_K) * (xx + yy) * (xx + yy))

    def schedule() -> None:
        in_bands(out, [gx, gy], LANES)
        gy.compute_with(gx, x)
        out.split(x, x, xi, 32)  # vectors, so that the column sums stay in the L1 cache
        for column in columns:
            column.compute_at(out, x).vectorize(x, LANES)
        for producer in (gx, gy, *columns):
            producer.align_storage(x, 16)
        for column in columns[1:]:
            column.compute_with(columns[0], x)

    return out, schedule


def unsharp(job: Job, image: Any) -> Algorithm:
    height, width, _ = job.out.shape
    inside = stage((x, y), total(hl.f32(weight) * image[n, x, y] for n, weight in enumerate(LUMA)))
    gray = stage((x, y), inside[x, hl.clamp(y, 0, height - 1)])
    taps = [(n - len(GAUSSIAN) // 2, hl.f32(weight)) for n, weight in enumerate(GAUSSIAN)]
    down = stage((x, y), total(weight * gray[x, y + n] for n, weight in taps))
    smooth = total(weight * down[hl.clamp(hl.likely(x + n), 0, width - 1), y] for n, weight in taps)
    ratio = stage((x, y), (2 * gray[x, y] - smooth) / gray[x, y])
    out = stage((c, x, y), image[c, x, y] * ratio[x, y])

    def schedule() -> None:
        in_bands(out, [gray], LANES)
        out.unroll(c)
        for row in (down, ratio):
            row.compute_at(out, yi).vectorize(x, LANES)

    return out, schedule


def equalize(job: Job, image: Any) -> Algorithm:
    height, width = job.out.shape
    rows, ways = 64, 4  # neighbouring pixels count in different tables, so that none waits for another
    pixel, part, level = (
        hl.RDom([(0, width // ways), (0, rows)]),
        hl.RDom([(0, ways), (0, height // rows)]),
        hl.RDom([(1, 255)]),
    )
    partial, below = stage((x, c, y), 0), stage(x, 0)
    partial[hl.i32(image[pixel.x * ways + c, y * rows + pixel.y]), c, y] += 1
    below[x] += partial[x, part.x, part.y]
    below[level.x] += below[level.x - 1]
    table = stage(x, hl.u8(hl.i64(below[x]) * 255 / job.out.size))
    out = stage((x, y), table[hl.i32(image[x, y])])

    def schedule() -> None:
        partial.compute_root().vectorize(x, LANES).update().reorder(c, pixel.x, pixel.y, y).unroll(
            c
        ).parallel(y)
        below.compute_root().update(0).reorder(x, part.x, part.y).vectorize(x, LANES)
        below.update(1).unscheduled()
        table.compute_root()
        out.parallel(y, rows).unroll(x, 8)

    return out, schedule


def iir_blur(job: Job, image: Any) -> Algorithm:
    """Twice: filter down and up strips of columns, and write them transposed."""
    gain, keep = hl.f32(IIR_GAIN), hl.f32(1 - IIR_GAIN)
    passes = []
    for height in job.out.shape:
        r = hl.RDom([(1, height - 1)])
        column, last = stage((x, y), hl.undef(hl.Float(32))), height - 1
        column[x, 0] = gain * image[x, 0]
        column[x, r.x] = keep * column[x, r.x - 1] + gain * image[x, r.x]
        column[x, last] = gain * column[x, last]
        column[x, last - r.x] = keep * column[x, height - r.x] + gain * column[x, last - r.x]
        loaded = stage((x, y), column[x, y])
        turned = stage((x, y), loaded[y, x])
        image = stage((x, y), turned[x, y])
        passes.append((column, r, loaded, turned, image))

    def schedule() -> None:
        for column, r, loaded, turned, out in passes:
            out.compute_root().split(y, block, y, 64).tile(x, y, xi, yi, LANES, LANES).reorder(
                xi, yi, x, y, block
            )
            out.vectorize(xi).unroll(yi).parallel(block)
            loaded.compute_at(out, x).vectorize(x).unroll(y)
            turned.compute_at(out, x).vectorize(x).unroll(y)
            column.compute_at(out, block)
            for number in range(4):
                if number % 2:
                    column.update(number).reorder(x, r.x)
                column.update(number).vectorize(x, LANES).unroll(x)

    return image, schedule


def softmax(job: Job, scores: Any) -> Algorithm:
    width = 4 * LANES
    step, lane = hl.RDom([(0, job.out.shape[1] // width)]), hl.RDom([(0, width)])
    reductions = []

    def over_row(source: Any, combine: Callable[[Any, Any], Any], start: float) -> Any:
        lanes, row = stage((x, y), hl.f32(start)), stage(y, hl.f32(start))
        lanes[x, y] = combine(lanes[x, y], source[step.x * width + x, y])
        row[y] = combine(row[y], lanes[lane.x, y])
        reductions.append((lanes, row))
        return row[y]

    powers = stage((x, y), hl.exp(scores[x, y] - over_row(scores, hl.max, -1e38)))
    out = stage((x, y), powers[x, y] * (1 / over_row(powers, lambda a, b: a + b, 0)))

    def schedule() -> None:
        in_bands(out, [], width, rows=32)
        powers.compute_at(out, yi).vectorize(x, width)
        for lanes, row in reductions:
            lanes.compute_at(out, yi).vectorize(x).update().vectorize(x)
            row.compute_at(out, yi).update().atomic().vectorize(lane.x)

    return out, schedule


def matmul(job: Job, a: Any, b: Any) -> Algorithm:
    """A task packs 64 columns of B as panels, and passes each few rows of A over all of them."""
    depth, width = job.inputs[1].shape
    k = hl.RDom([(0, depth)])
    panels = stage((xi, y, x), b[hl.min(hl.likely(x * TILE_COLUMNS + xi), width - 1), y])
    tile = stage((xi, y, x), hl.f32(0))
    tile[xi, y, x] += a[k.x, y] * panels[xi, k.x, x]
    out = stage((x, y), tile[x % TILE_COLUMNS, y, x / TILE_COLUMNS])

    def schedule() -> None:
        out.split(x, x, xi, TILE_COLUMNS, GUARD).split(x, block, x, 64 // TILE_COLUMNS, GUARD)
        out.split(y, y, yi, TILE_ROWS).reorder(xi, yi, x, y, block).vectorize(xi).unroll(yi).parallel(block)
        panels.compute_at(out, block).bound(xi, 0, TILE_COLUMNS).reorder(xi, x, y).vectorize(xi)
        tile.compute_at(out, x).bound(xi, 0, TILE_COLUMNS).bound_extent(x, 1).vectorize(xi).unroll(y)
        tile.update().reorder(xi, y, k.x).vectorize(xi).unroll(y).unroll(k.x, 4)

    return out, schedule


def _bordered(job: Job, image: Any) -> hl.Func:
    height, width, channels = job.inputs[0].shape
    padded = hl.BoundaryConditions.constant_exterior(image, 0, [(0, channels), (0, width), (0, height)])
    return stage((c, x, y), padded[c, x - 1, y - 1])


def conv(job: Job, image: Any, weights: Any, bias: Any) -> Algorithm:
    stride, padded = job.workload.options["stride"], _bordered(job, image)
    r = hl.RDom([(0, job.inputs[0].shape[2]), (0, 3), (0, 3)])
    tile = stage((c, x, y), bias[c])
    tile[c, x, y] += padded[r.x, stride * x + r.y, stride * y + r.z] * weights[c, r.x, r.y, r.z]
    out = stage((c, x, y), hl.max(tile[c, x, y], 0))

    def schedule() -> None:
        out.tile(c, x, ci, xi, TILE_COLUMNS, TILE_ROWS).reorder(ci, xi, x, c, y).vectorize(ci).unroll(
            xi
        ).parallel(y)
        padded.compute_at(out, y).vectorize(c, LANES)
        tile.compute_at(out, x).vectorize(c).unroll(x)
        tile.update().reorder(c, x, r.x, r.y, r.z).vectorize(c).unroll(x).unroll(r.x, 4)

    return out, schedule


def depthwise(job: Job, image: Any, weights: Any) -> Algorithm:
    padded = _bordered(job, image)
    out = stage(
        (c, x, y), total(padded[c, x + i, y + j] * weights[c, i, j] for j in range(3) for i in range(3))
    )
    return out, lambda: out.vectorize(c, LANES).unroll(c).parallel(y, 8)


def max_pool(job: Job, image: Any) -> Algorithm:
    out = stage((c, x, y), hl.max(*(image[c, 2 * x + i, 2 * y + j] for j in range(3) for i in range(3))))
    return out, lambda: out.vectorize(c, LANES).unroll(c).parallel(y, 4)


def resize(job: Job, image: Any) -> Algorithm:
    def between(index: hl.Var, size: int, read: Callable[[Any], Any]) -> Any:
        source = hl.max((index + hl.f32(0.5)) * hl.f32(2 / 3) - hl.f32(0.5), 0)
        near, far = (read(hl.clamp(hl.i32(source) + step, 0, size - 1)) for step in (0, 1))
        return near + (far - near) * (source - hl.floor(source))

    _, height, width = job.inputs[0].shape
    across = stage((x, y, c), between(x, width, lambda column: image[column, y, c]))
    out = stage((x, y, c), between(y, height, lambda row: across[x, row, c]))

    def schedule() -> None:
        in_bands(out, [], LANES, rows=24)
        across.compute_at(out, y).vectorize(x, LANES)

    return out, schedule


_ALGORITHMS: dict[str, Callable[..., Algorithm]] = {
    "dense": matmul,
    **{f.__name__: f for f in (blur, harris, unsharp, equalize, iir_blur, softmax, matmul, conv)},
    **{f.__name__: f for f in (depthwise, max_pool, resize)},
}


def compiled(job: Job, algorithm: Callable[..., Algorithm], autoscheduler: str | None) -> Call:
    buffers = [hl.Buffer(array) for array in (*job.inputs, job.out)]
    parameters = [hl.ImageParam(buffer.type(), buffer.dimensions()) for buffer in buffers[:-1]]
    out, schedule = algorithm(job, *parameters)
    for parameter, buffer in zip([*parameters, out.output_buffer()], buffers, strict=True):
        parameter.set_host_alignment(64)
        for n in range(buffer.dimensions()):
            extent = buffer.dim(n).extent()
            parameter.dim(n).set_bounds(0, extent).set_stride(buffer.dim(n).stride()).set_estimate(0, extent)
    for var, extent in zip(out.args(), reversed(job.out.shape), strict=True):
        out.bound(var, 0, extent).set_estimate(var, 0, extent)
    pipeline = hl.Pipeline(out)
    if autoscheduler:
        (plugin,) = Path(hl.__file__).parent.rglob(f"*autoschedule_{autoscheduler.lower()}.*")
        hl.load_plugin(str(plugin))
        settings = {"parallelism": str(job.threads)}
        if autoscheduler == "Adams2019" and job.workload.op in _NARROW_BEAMS:
            settings["beam_size"] = str(_NARROW_BEAMS[job.workload.op])
        pipeline.apply_autoscheduler(TARGET, hl.AutoschedulerParams(autoscheduler, settings))
    else:
        schedule()
    return Call(functools.partial(pipeline.compile_to_callable(parameters, TARGET), *buffers))


def _prepare(job: Job, autoscheduler: str | None = None) -> Call | None:
    if job.workload.op not in (("blur", "harris") if autoscheduler else _ALGORITHMS):
        return None
    return compiled(job, _ALGORITHMS[job.workload.op], autoscheduler)


by_hand = _prepare
adams = functools.partial(_prepare, autoscheduler="Adams2019")
mullapudi = functools.partial(_prepare, autoscheduler="Mullapudi2016")
