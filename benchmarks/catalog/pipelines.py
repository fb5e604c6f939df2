"""Long image pipelines, after the published algorithms. Colour images are (H, W, 3)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorlang as tl
from benchmarks.catalog.case import IMAGE, Case
from benchmarks.definitions import Definition, Size, equalize, iir_blur, unsharp
from benchmarks.formulas import total
from benchmarks.workloads import COLOUR_MATRIX, LUMA, TONE_CURVE


def _edged(T: tl.Tensor, rows: int, columns: int, mode: str = "edge") -> tl.Tensor:
    """A border on the last two axes."""
    return tl.pad(T, [(0, 0)] * (T.ndim - 2) + [(rows, rows), (columns, columns)], mode=mode)


def _down(T: tl.Tensor, name: str) -> tl.Tensor:
    """Half the size on the last two axes, by the filter 1 3 3 1."""
    *planes, h, w = T.shape
    P = _edged(T, 1, 1)

    def taps(read: Callable[[int], Any]) -> Any:
        return (read(0) + 3 * (read(1) + read(2)) + read(3)) * 0.125

    rows = tl.Compute(
        (*planes, h // 2, w + 2),
        lambda *i: taps(lambda n: P[*i[:-2], 2 * i[-2] + n, i[-1]]),
        name=f"{name}_rows",
    )
    return tl.Compute(
        (*planes, h // 2, w // 2), lambda *i: taps(lambda n: rows[*i[:-1], 2 * i[-1] + n]), name=name
    )


def _up(T: tl.Tensor, shape: Any, name: str) -> tl.Tensor:
    """Twice the size on the last two axes, bilinearly."""
    P = _edged(T, 1, 1)

    def between(index: Any, read: Callable[[Any], Any]) -> Any:
        return 0.75 * read(index // 2 + 1) + 0.25 * read(index // 2 + 2 * (index % 2))

    wide = tl.Compute(
        (*P.shape[:-1], shape[-1]), lambda *i: between(i[-1], lambda n: P[*i[:-1], n]), name=f"{name}_wide"
    )
    return tl.Compute(shape, lambda *i: between(i[-2], lambda n: wide[*i[:-2], n, i[-1]]), name=name)


def local_laplacian(h: Size, w: Size, depth: int, levels: int) -> Definition:
    """Aubry and others, 2014: each pyramid level blends the two nearest of `levels` remapped images."""
    image = tl.Placeholder((h, w, 3), name="image")
    gray = tl.Compute((h, w), lambda y, x: total(LUMA[c] * image[y, x, c] for c in range(3)), name="gray")
    steps = 256 * (levels - 1)
    offsets = np.arange(-steps, steps + 1) / 256
    remap = tl.Constant(np.float32(offsets * np.exp(-(offsets**2) / 2) / (levels - 1)), name="remap")

    def remapped(k: Any, y: Any, x: Any) -> Any:
        index = tl.clip((gray[y, x] * steps).astype("int32"), 0, steps)
        return gray[y, x] + remap[index - 256 * k + steps]

    stacks, guides = [tl.Compute((levels, h, w), remapped, name="stack0")], [gray]
    for j in range(1, depth):
        stacks.append(_down(stacks[-1], f"stack{j}"))
        guides.append(_down(guides[-1], f"guide{j}"))

    def level(j: int, coarser: tl.Tensor | None) -> tl.Tensor:
        stack, guide = stacks[j], guides[j]
        if coarser is not None:
            blurred = _up(stacks[j + 1], stack.shape, f"blurred{j}")
            stack = tl.Compute(
                stack.shape, lambda k, y, x: stacks[j][k, y, x] - blurred[k, y, x], name=f"detail{j}"
            )
            base = _up(coarser, guide.shape, f"base{j}")

        def element(y: Any, x: Any) -> Any:
            place = guide[y, x] * (levels - 1)
            k = tl.clip(place.astype("int32"), 0, levels - 2)
            share = place - k.astype("float32")
            detail = (1 - share) * stack[k, y, x] + share * stack[k + 1, y, x]
            return detail if coarser is None else base[y, x] + detail

        return tl.Compute(guide.shape, element, name=f"result{j}")

    result = None
    for j in reversed(range(depth)):
        result = level(j, result)
    out = tl.Compute(
        image.shape,
        lambda y, x, c: tl.clip(image[y, x, c] * (result[y, x] + 0.01) / (gray[y, x] + 0.01), 0, 1),
        name="out",
    )
    return Definition(out, [image])


def bilateral_grid(h: Size, w: Size, cell: int, bins: int) -> Definition:
    """Chen, Paris and Durand, 2007: splat into a coarse grid of (sum, count), blur it, and slice it."""
    image = tl.Placeholder((h, w), name="image")
    rows, columns, margin = h // cell + 5, w // cell + 5, 2 * cell + cell // 2
    P = tl.pad(image, margin, mode="edge")
    gy, gx = tl.ReduceAxis(rows, name="gy"), tl.ReduceAxis(columns, name="gx")
    dy, dx, part = (
        tl.ReduceAxis(cell, name="dy"),
        tl.ReduceAxis(cell, name="dx"),
        tl.ReduceAxis(2, name="part"),
    )
    value = tl.clip(P[gy * cell + dy, gx * cell + dx], 0, 1)
    grid = tl.Scatter(
        (rows, columns, bins + 6, 2),
        (gy, gx, (value * bins + 0.5).astype("int32") + 2, part),
        tl.where(part == 0, value, 1),
        axis=[gy, gx, dy, dx, part],
        name="grid",
    )

    def blurred(T: tl.Tensor, axis: int, name: str) -> tl.Tensor:
        def element(y: Any, x: Any, z: Any, c: Any) -> Any:
            at = [T[*(i + n * (a == axis) for a, i in enumerate((y, x, z))), c] for n in range(5)]
            return at[0] + 4 * at[1] + 6 * at[2] + 4 * at[3] + at[4]

        return tl.Compute([size - 4 * (a == axis) for a, size in enumerate(T.shape)], element, name=name)

    smooth = blurred(blurred(blurred(grid, 2, "blur_z"), 1, "blur_x"), 0, "blur_y")

    def lerp(read: Callable[[int], Any], share: Any) -> Any:
        return read(0) + (read(1) - read(0)) * share

    def sliced(y: Any, x: Any, c: Any) -> Any:
        place = tl.clip(image[y, x], 0, 1) * bins
        z = place.astype("int32")
        fy, fx, fz = (
            (y % cell).astype("float32") / cell,
            (x % cell).astype("float32") / cell,
            place - tl.floor(place),
        )
        return lerp(
            lambda k: lerp(lambda j: lerp(lambda i: smooth[y // cell + j, x // cell + i, z + k, c], fx), fy),
            fz,
        )

    both = tl.Compute((h, w, 2), sliced, name="sliced")
    return Definition(tl.Compute((h, w), lambda y, x: both[y, x, 0] / both[y, x, 1], name="out"), [image])


def nl_means(h: Size, w: Size, patch: int, search: int, sigma: float) -> Definition:
    """Buades, Coll and Morel, 2005: a mean of nearby pixels, weighted by how alike their patches are."""
    image, near, far = tl.Placeholder((h, w, 3), name="image"), patch // 2, search // 2
    P = tl.pad(image, [(near + far, near + far)] * 2 + [(0, 0)], mode="edge")
    channel, k = tl.ReduceAxis(3, name="channel"), tl.ReduceAxis(patch, name="k")
    gaps = tl.Compute(
        (search, search, h + 2 * near, w + 2 * near),
        lambda i, j, y, x: tl.sum((P[y + far, x + far, channel] - P[y + i, x + j, channel]) ** 2, channel),
        name="gaps",
    )
    down = tl.Compute(
        (search, search, h, w + 2 * near), lambda i, j, y, x: tl.sum(gaps[i, j, y + k, x], k), name="down"
    )
    weights = tl.Compute(
        (search, search, h, w),
        lambda i, j, y, x: tl.exp(tl.sum(down[i, j, y, x + k], k) * (-1 / (sigma * patch) ** 2)),
        name="weights",
    )
    dy, dx = tl.ReduceAxis(search, name="dy"), tl.ReduceAxis(search, name="dx")

    def element(y: Any, x: Any, c: Any) -> Any:
        weight = weights[dy, dx, y, x]
        return tl.sum(weight * P[y + near + dy, x + near + dx, c], [dy, dx]) / tl.sum(weight, [dy, dx])

    return Definition(tl.Compute(image.shape, element, name="out"), [image])


def camera(h: Size, w: Size) -> Definition:
    """From a 10-bit GRBG mosaic: hot pixels, demosaicking along edges, colour, a tone curve and sharpening.

    The result is 8 pixels smaller on each side.
    """
    raw = tl.Placeholder((h, w), "uint16", name="image")

    def calmed(y: Any, x: Any) -> Any:
        vertical, level = (
            tl.maximum(raw[y, x + 2], raw[y + 4, x + 2]),
            tl.maximum(raw[y + 2, x], raw[y + 2, x + 4]),
        )
        return tl.minimum(raw[y + 2, x + 2], tl.maximum(vertical, level)).astype("int16")

    clean = tl.Compute((h - 4, w - 4), calmed, name="clean")

    def plane(dy: int, dx: int, name: str) -> tl.Tensor:
        return tl.Compute((h // 2 - 2, w // 2 - 2), lambda y, x: clean[2 * y + dy, 2 * x + dx], name=name)

    gr, r, b, gb = plane(0, 0, "gr"), plane(0, 1, "r"), plane(1, 0, "b"), plane(1, 1, "gb")

    def mean(p: Any, q: Any) -> Any:
        return (p + q + 1) // 2

    def smoother(p: Any, q: Any, s: Any, t: Any) -> Any:
        return tl.where(tl.abs(p - q) < tl.abs(s - t), mean(p, q), mean(s, t))

    inner = h // 2 - 4, w // 2 - 4
    g_at_r = tl.Compute(
        inner,
        lambda y, x: smoother(gr[y + 1, x + 1], gr[y + 1, x + 2], gb[y, x + 1], gb[y + 1, x + 1]),
        name="g_at_r",
    )
    g_at_b = tl.Compute(
        inner,
        lambda y, x: smoother(gb[y + 1, x], gb[y + 1, x + 1], gr[y + 1, x + 1], gr[y + 2, x + 1]),
        name="g_at_b",
    )

    def demosaicked(y: Any, x: Any, c: Any) -> Any:
        """Red and blue are green plus the mean of their neighbours' differences from green."""
        v, u = y // 2 + 1, x // 2 + 1

        def red(dy: int, dx: int) -> Any:
            return r[v + dy + 1, u + dx + 1] - g_at_r[v + dy, u + dx]

        def blue(dy: int, dx: int) -> Any:
            return b[v + dy + 1, u + dx + 1] - g_at_b[v + dy, u + dx]

        def by_site(at_gr: Any, at_r: Any, at_b: Any, at_gb: Any) -> Any:
            return tl.where(y % 2 == 0, tl.where(x % 2 == 0, at_gr, at_r), tl.where(x % 2 == 0, at_b, at_gb))

        green = by_site(gr[v + 1, u + 1], g_at_r[v, u], g_at_b[v, u], gb[v + 1, u + 1])
        reds = by_site(
            mean(red(0, -1), red(0, 0)),
            red(0, 0),
            smoother(red(0, 0), red(1, -1), red(0, -1), red(1, 0)),
            mean(red(0, 0), red(1, 0)),
        )
        blues = by_site(
            mean(blue(-1, 0), blue(0, 0)),
            smoother(blue(0, 0), blue(-1, 1), blue(0, 1), blue(-1, 0)),
            blue(0, 0),
            mean(blue(0, 0), blue(0, 1)),
        )
        return tl.where(c == 0, green + reds, tl.where(c == 1, green, green + blues))

    rgb = tl.Compute((h - 12, w - 12, 3), demosaicked, name="rgb")
    matrix, curve = (
        tl.Constant(np.int32(COLOUR_MATRIX), name="matrix"),
        tl.Constant(np.uint8(TONE_CURVE), name="curve"),
    )
    k = tl.ReduceAxis(3, name="k")
    corrected = tl.Compute(
        rgb.shape,
        lambda y, x, c: tl.sum(matrix[c, k] * rgb[y, x, k], k, dtype="int32") // 256,
        name="corrected",
    )
    toned = tl.Compute(
        rgb.shape, lambda y, x, c: curve[tl.clip(corrected[y, x, c], 0, 1023)].astype("int16"), name="toned"
    )
    soft = tl.Compute(
        (h - 16, w - 12, 3),
        lambda y, x, c: mean(mean(toned[y + 1, x, c], toned[y + 3, x, c]), toned[y + 2, x, c]),
        name="soft",
    )

    def sharpened(y: Any, x: Any, c: Any) -> Any:
        blurred = mean(mean(soft[y, x + 1, c], soft[y, x + 3, c]), soft[y, x + 2, c])
        return tl.clip(2 * toned[y + 2, x + 2, c] - blurred, 0, 255).astype("uint8")

    return Definition(tl.Compute((h - 16, w - 16, 3), sharpened, name="out"), [raw])


def stencil_chain(h: Size, w: Size, length: int) -> Definition:
    """5×5 stencils in wrapping integers, one after another, on an image with a border for them all."""
    image = tl.Placeholder((h, w), "uint16", name="image")

    def step(T: tl.Tensor, name: str) -> tl.Tensor:
        return tl.Compute(
            (T.shape[0] - 4, T.shape[1] - 4),
            lambda y, x: total((i + 1) * (j + 1) * T[y + i, x + j] for i in range(5) for j in range(5)),
            name=name,
        )

    out = tl.pad(image, 2 * length, mode="edge")
    for n in range(length):
        out = step(out, f"step{n}")
    return Definition(out, [image])


def _case(define: Callable[..., Definition], options: dict[str, Any], **rest: Any) -> Case:
    return Case(define, IMAGE, f"benchmarks.references.pipelines:{define.__name__}", options, **rest)


CASES = {
    # These two tolerances allow for a value that rounds into the next entry of a table.
    "local_laplacian": _case(
        local_laplacian, {"depth": 8, "levels": 8}, tolerance=5e-3, small={"h": 128, "w": 128}
    ),
    "bilateral_grid": _case(bilateral_grid, {"cell": 8, "bins": 10}, tolerance=1e-3),
    "equalize": Case(equalize, IMAGE, spans={"image": (40, 200)}, tolerance=0),
    "iir_blur": Case(iir_blur, IMAGE),
    "unsharp": Case(unsharp, IMAGE, spans={"image": (0.1, 1)}),
    "nl_means": _case(nl_means, {"patch": 7, "search": 7, "sigma": 0.12}, tolerance=1e-4),
    "camera": _case(camera, {}, spans={"image": (0, 1024)}, tolerance=0, small={"h": 28, "w": 32}),
    "stencil_chain": _case(stencil_chain, {"length": 16}, tolerance=0),
}
