"""Numba, written by hand for speed: threads, fast math, line buffers, and unit-stride inner loops.

LLVM vectorizes those loops for the host's own width.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numba
import numpy as np
from numba import float32, prange, uint16

from benchmarks.harness.job import Array, Call, Job
from benchmarks.workloads import EPSILON, HARRIS_K, SOFTENING

serial = numba.njit(fastmath=True, error_model="numpy", cache=True)
threaded = numba.njit(fastmath=True, error_model="numpy", cache=True, parallel=True)

_BAND = 128  # rows of a stencil for one task


@serial
def _mean_of_three(out: Array, a: Array, b: Array, c: Array) -> None:
    for x in range(out.size):
        out[x] = uint16(a[x] + b[x] + c[x]) // uint16(3)


@threaded
def blur(out: Array, image: Array) -> None:
    height, width = out.shape
    for band in prange(-(-height // _BAND)):
        top = band * _BAND
        lines = np.empty((3, width), np.uint16)
        for y in range(min(_BAND, height - top) + 2):
            row = image[top + y]
            _mean_of_three(lines[y % 3], row, row[1:], row[2:])
            if y >= 2:
                _mean_of_three(out[top + y - 2], lines[0], lines[1], lines[2])


@serial
def _sobel(gx: Array, gy: Array, up: Array, level: Array, down: Array) -> None:
    for x in range(gx.size):
        falling, rising = down[x + 2] - up[x], up[x + 2] - down[x]
        gx[x] = falling + rising + float32(2) * (level[x + 2] - level[x])
        gy[x] = falling - rising + float32(2) * (down[x + 1] - up[x + 1])


@serial
def _column_dots(xx: Array, yy: Array, xy: Array, gx: Array, gy: Array) -> None:
    for x in range(xx.size):
        a, b, c, p, q, r = gx[0, x], gx[1, x], gx[2, x], gy[0, x], gy[1, x], gy[2, x]
        xx[x], yy[x], xy[x] = a * a + b * b + c * c, p * p + q * q + r * r, a * p + b * q + c * r


@serial
def _response(out: Array, xx: Array, yy: Array, xy: Array) -> None:
    for x in range(out.size):
        a, b = xx[x] + xx[x + 1] + xx[x + 2], yy[x] + yy[x + 1] + yy[x + 2]
        c = xy[x] + xy[x + 1] + xy[x + 2]
        out[x] = a * b - c * c - float32(HARRIS_K) * (a + b) * (a + b)


@threaded
def harris(out: Array, image: Array) -> None:
    height, width = out.shape
    for band in prange(-(-height // _BAND)):
        top = band * _BAND
        lines = np.zeros((3, 3, width // 16 * 16 + 48), np.float32)  # aligned, and in different cache sets
        gx, gy, dots = lines[0], lines[1], lines[2]
        for y in range(top, min(top + _BAND, height) + 2):
            _sobel(gx[y % 3, : width + 2], gy[y % 3], image[y], image[y + 1], image[y + 2])
            if y - top >= 2:
                _column_dots(dots[0], dots[1], dots[2], gx, gy)
                _response(out[y - 2], dots[0], dots[1], dots[2])


@serial
def _sum(row: Array) -> float:
    total = float32(0)
    for j in range(row.size):
        total += row[j]
    return total


@serial
def _inverse_deviation(row: Array, centre: float) -> float:
    total = float32(0)
    for j in range(row.size):
        total += (row[j] - centre) ** 2
    return float32(1) / math.sqrt(total / float32(row.size) + float32(EPSILON))


@threaded
def layer_norm(out: Array, x: Array, gain: Array, bias: Array) -> None:
    for i in prange(len(x)):
        row, result = x[i], out[i]
        mean = _sum(row) / float32(row.size)
        factor = _inverse_deviation(row, mean)
        for j in range(row.size):
            result[j] = (row[j] - mean) * factor * gain[j] + bias[j]


@threaded
def rms_norm(out: Array, x: Array, gain: Array) -> None:
    for i in prange(len(x)):
        row, result = x[i], out[i]
        factor = _inverse_deviation(row, float32(0))
        for j in range(row.size):
            result[j] = row[j] * factor * gain[j]


@threaded
def softmax(out: Array, x: Array) -> None:
    for i in prange(len(x)):
        row, result = x[i], out[i]
        greatest = row[0]
        for j in range(row.size):
            greatest = max(greatest, row[j])
        for j in range(row.size):
            result[j] = math.exp(row[j] - greatest)
        factor = float32(1) / _sum(result)
        for j in range(row.size):
            result[j] *= factor


@threaded
def chain(out: Array, a: Array, b: Array, c: Array, d: Array) -> None:
    for n in prange(out.size):
        out[n] = a[n] * b[n] + c[n] * d[n] - np.sqrt(np.abs(a[n]))


@threaded
def transpose(out: Array, x: Array) -> None:
    """Each tile passes through a padded buffer, so that both arrays are walked along their rows."""
    side = 128
    for block in prange(-(-len(out) // side)):
        left = block * side
        tile = np.empty((side, side + 16), np.float32)
        for top in range(0, len(x), side):
            for i in range(min(side, len(x) - top)):
                source = x[top + i, left : left + side]
                for j in range(source.size):
                    tile[i, j] = source[j]
            for j in range(min(side, len(out) - left)):
                target = out[left + j, top : top + side]
                for i in range(target.size):
                    target[i] = tile[i, j]


@threaded
def row_sums(out: Array, x: Array) -> None:
    for i in prange(len(x)):
        out[i] = _sum(x[i])


@serial
def _add_rows(out: Array, rows: Array) -> None:
    out[:] = 0
    whole = len(rows) // 4 * 4
    for i in range(0, whole, 4):
        a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        for j in range(out.size):
            out[j] += a[j] + b[j] + c[j] + d[j]
    for i in range(whole, len(rows)):
        for j in range(out.size):
            out[j] += rows[i, j]


@threaded
def column_sums(out: Array, x: Array) -> None:
    rows = 256
    partial = np.empty((-(-len(x) // rows), out.size), np.float32)
    for part in prange(len(partial)):
        _add_rows(partial[part], x[part * rows : (part + 1) * rows])
    _add_rows(out, partial)


@threaded
def matvec(out: Array, a: Array, v: Array) -> None:
    for i in prange(len(a)):
        total = float32(0)
        for k in range(v.size):
            total += a[i, k] * v[k]
        out[i] = total


@threaded
def stencil_3d(out: Array, u: Array) -> None:
    for z in prange(len(out)):
        for y in range(out.shape[1]):
            row, result = u[z + 1, y + 1], out[z, y]
            front, back, up, down = u[z, y + 1], u[z + 2, y + 1], u[z + 1, y], u[z + 1, y + 2]
            for x in range(result.size):
                around = front[x + 1] + back[x + 1] + up[x + 1] + down[x + 1] + row[x] + row[x + 2]
                result[x] = float32(0.4) * row[x + 1] + float32(0.1) * around


@threaded
def n_body(out: Array, position: Array, mass: Array) -> None:
    x, y, z = position[0], position[1], position[2]
    for i in prange(out.size):
        total = float32(0)
        for j in range(out.size):
            squared = (x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 + (z[i] - z[j]) ** 2
            total += mass[j] / math.sqrt(squared + float32(SOFTENING))
        out[i] = total


def _elementwise(function: Callable[[float], float]) -> Callable[[Array, Array], object]:
    ufunc = numba.vectorize([float32(float32)], target="parallel", fastmath=True)(function)
    return lambda out, x: ufunc(x, out)


_MATH = {
    "exp": lambda x: math.exp(x),
    "tanh": lambda x: math.tanh(x),
    "log": lambda x: math.log(x),
    "sin": lambda x: math.sin(x),
    "sigmoid": lambda x: float32(1) / (float32(1) + math.exp(-x)),
    "gelu": lambda x: float32(0.5) * x * math.erfc(x * float32(-(0.5**0.5))),
}
_KERNELS = {
    kernel.__name__: kernel
    for kernel in (
        *(blur, harris, layer_norm, rms_norm, softmax, chain, transpose, row_sums, column_sums),
        *(matvec, stencil_3d, n_body),
    )
}


def prepare(job: Job) -> Call | None:
    op, arguments = job.workload.op, (job.out, *job.inputs)
    kernel = _elementwise(_MATH[op]) if op in _MATH else _KERNELS.get(op)
    return None if kernel is None else Call(lambda: kernel(*arguments))
