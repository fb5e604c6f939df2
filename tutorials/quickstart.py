"""A matrix product beside NumPy's, a blur of a photograph, and a look at some loops."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageOps

import tensorlang as tl

CPU = tl.host_target()
LANES = CPU.vector_bytes // 4  # how many float32 values one register holds


def multiply(size: int) -> tl.Schedule:
    # The algorithm says what each element is. M, K and N are known only at the call.
    M, K, N = tl.Dim("M"), tl.Dim("K"), tl.Dim("N")
    A = tl.Placeholder((M, K), "float32", name="A")
    B = tl.Placeholder((K, N), "float32", name="B")
    k = tl.ReduceAxis(K, name="k")
    C = tl.Compute((M, N), lambda i, j: tl.sum(A[i, k] * B[k, j], axis=k), name="C")

    # The schedule says how. Each thread takes 64 columns of C, and holds a tile of them in three quarters
    # of its registers while it runs down a block of k.
    s = tl.Schedule(C)
    tile_rows, tile_columns = 6, LANES * CPU.vector_registers // 8
    i, j = s[C].axes
    io, jo, ii, ji = s[C].tile(i, j, tile_rows, tile_columns)
    panel, jo = s[C].split(jo, 64 // tile_columns, names=("panel", "jo"))
    ko, ki = s[C].split(k, CPU.l2_bytes // (2 * 64 * 4))  # that much of B fills half of the L2 cache
    s[C].reorder(panel, ko, io, jo, ki, ii, ji)
    s[C].parallel(panel).unroll(ki, 4).unroll(ii).vectorize(ji)

    # Copy that block of B first, in the order in which the tiles will read it.
    packed = s.cache_read(B, [C])
    row, column = s[packed].axes
    s[packed].layout(column // tile_columns, row, column % tile_columns)
    s[packed].compute_at(C, ko).vectorize(column, tile_columns)

    matmul = tl.build(s, [A, B])
    a, b = np.random.default_rng(0).random((2, size, size), np.float32)
    c = matmul(a, b)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b, rtol=1e-5)
    print(f"A matrix product of {size} x {size}, compiled just now, agrees with NumPy's:")
    for name, run in (("tensorlang", matmul), ("NumPy", np.matmul)):
        seconds = best_time(run, a, b, c)
        print(f"{name:>12}: {seconds * 1e3:7.2f} ms, {2 * size**3 / seconds / 1e9:6.1f} GFLOP/s")
    return s


def blur(photograph: np.ndarray) -> np.ndarray:
    """A Gaussian blur of 13 x 13 pixels, down and then across. Edge pixels repeat."""
    radius = 6
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / 2.5) ** 2)
    weights = tl.Constant((bell / bell.sum()).astype(np.float32), name="weights")

    H, W = tl.Dim("H"), tl.Dim("W")
    image = tl.Placeholder((H, W, 3), "uint8", name="image")
    padded = tl.pad(image, [(radius, radius), (radius, radius), (0, 0)], mode="edge")
    r = tl.ReduceAxis(2 * radius + 1, name="r")
    down = tl.Compute(
        (H, W + 2 * radius, 3), lambda y, x, c: tl.sum(weights[r] * padded[y + r, x, c], axis=r), name="down"
    )
    out = tl.Compute(
        (H, W, 3),
        lambda y, x, c: tl.rint(tl.sum(weights[r] * down[y, x + r, c], axis=r)).astype("uint8"),
        name="out",
    )

    # One row of `down` at a time, with a plane for each colour, so that a vector holds neighbouring pixels.
    s = tl.Schedule(out)
    for stage in (s[out], s[down]):
        y, x, c = stage.axes
        xo, xi = stage.split(x, 2 * LANES)
        stage.reorder(xo, r, c, xi).unroll(c).vectorize(xi)
    s[down].layout(c, y, x).compute_at(out, s[out].axes[0])
    s[out].parallel(s[out].axes[0])

    kernel = tl.build(s, [image])
    blurred = kernel(photograph)
    height, width, _ = photograph.shape
    print(f"\nBlurred {width} x {height} pixels in {best_time(kernel, photograph, blurred) * 1e3:.2f} ms.")
    return blurred


def show_loops(schedule: tl.Schedule | None) -> None:
    A = tl.Placeholder(("H", "W"), name="A")
    padded = tl.pad(A, [(0, 0), (1, 1)], mode="edge")
    smooth = tl.Compute(A.shape, lambda y, x: (padded[y, x] + padded[y, x + 2]) / 2, name="smooth")
    s = tl.Schedule(smooth)
    y, x = s[smooth].axes
    s[smooth].parallel(y).vectorize(x, LANES)
    print("\nAny kernel's loops print as Python that runs. Here is a small one:\n")
    print(tl.lower(s).script())
    if schedule:
        print("\nAnd the matrix product, packed, tiled, vectorized and threaded:\n")
        print(tl.lower(schedule, name="matmul").script())
    else:
        print("\n--loops prints the matrix product's. Next, open tutorials/01_first_kernel.ipynb.")


def best_time(run: Callable[..., object], *arguments: np.ndarray) -> float:
    time.sleep(0.2)  # until the threads of whatever ran before have stopped spinning
    times = []
    for _ in range(20):
        start = time.perf_counter()
        run(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path, help="by default, scikit-image's astronaut")
    parser.add_argument("--output", type=Path, default=Path("blurred.png"), help="default: %(default)s")
    parser.add_argument("--size", type=int, default=1024, help="of the matrices; default: %(default)s")
    parser.add_argument("--loops", action="store_true", help="print the loops of the matrix product too")
    options = parser.parse_args()
    if options.size < 1:
        parser.error(f"--size must be positive, found {options.size}")
    try:
        picture = (
            Image.open(options.photograph)
            if options.photograph
            else Image.fromarray(skimage.data.astronaut())
        )
        photograph = np.asarray(ImageOps.exif_transpose(picture).convert("RGB"))
    except OSError as error:
        parser.error(f"cannot read {options.photograph}: {error}")

    schedule = multiply(options.size)
    blurred = Image.fromarray(blur(photograph))
    try:
        blurred.save(options.output)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {options.output}: {error}")
    print(f"Saved {options.output}")
    show_loops(schedule if options.loops else None)


if __name__ == "__main__":
    main()
