"""Random pipelines of everyday stages, and the plain schedule that they are held against.

Every stage is (H, W) or (H, W, C) with a short C. Floats stay near [0, 1] and go through continuous functions
only, so that two schedules agree closely in whatever order they add.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensorlang as tl
from benchmarks.catalog.case import Program
from benchmarks.formulas import total
from benchmarks.harness import data
from benchmarks.harness.job import Array
from benchmarks.workloads import Operand
from tensorlang.ir.expr import Load
from tensorlang.ir.traverse import walk

_FEWEST, _MOST = 1 << 12, 1 << 22  # elements of the input
_BUDGET = 1 << 23  # elements of all stages together, roughly
_WHITE = {"float32": 1, "uint8": 255, "uint16": 4095}
_WIDE = {"float32": "float32", "uint8": "uint16", "uint16": "int32"}  # holds a sum of 256 elements
_SHORT = 8  # the longest axis that counts as channels
_LEAST_SIDE = 16
_WORTH_THREADS = 1 << 15  # steps of a stage's loops


def _shape(T: tl.Tensor) -> tuple[int, ...]:
    return tuple(map(int, T.shape))


def _is_float(T: tl.Tensor) -> bool:
    return str(T.dtype) == "float32"


def _wide(value: Any) -> Any:
    return value.astype(_WIDE[str(value.dtype)])


def _over(value: Any, count: int) -> Any:
    return value * (1 / count) if str(value.dtype) == "float32" else value // count


def _replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


class _Builder:
    """A step takes the last tensor and gives the next, or None where it does not apply."""

    def __init__(self, seed: int) -> None:
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.inputs: list[tl.Tensor] = []
        self.arrays: list[Array] = []
        self.stages: list[tl.Tensor] = []
        self.length = self.random.randint(2, 15)
        self.largest = min(_MOST, _BUDGET // self.length)

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def input(self, shape: tuple[int, ...], dtype: str = "float32", white: float | None = None) -> tl.Tensor:
        array = data.allocate(Operand(shape, dtype))
        array[...] = self.rng.random(shape, np.float32) * (white or _WHITE[dtype])
        self.arrays.append(array)
        self.inputs.append(tl.Placeholder(shape, dtype, name=f"input{len(self.inputs)}"))
        return self.inputs[-1]

    def stage(self, name: str, shape: Any, element: Any, dtype: Any, kind: Any = tl.Compute) -> tl.Tensor:
        self.stages.append(kind(shape, element, name=f"{name}{len(self.stages)}", dtype=dtype))
        return self.stages[-1]

    def image(self) -> tl.Tensor:
        elements = _FEWEST * (self.largest / _FEWEST) ** math.sqrt(self.random.random())
        channels = self.pick((), (), (), (), (3,), (3,), (self.pick(2, 4),))
        pixels = elements / math.prod(channels)
        width = max(2 * _LEAST_SIDE, int(math.sqrt(pixels * self.pick(1 / 16, 0.5, 1, 1.5, 2, 16))))
        width = self.pick(width, width // 16 * 16, 1 << int(math.log2(width)))
        shape = max(_LEAST_SIDE, int(pixels / width)), width, *channels
        return self.input(shape, self.pick("float32", "float32", "float32", "uint8", "uint8", "uint16"))

    def bordered(self, T: tl.Tensor, rows: int, columns: int, keep: bool) -> tuple[tl.Tensor, Any]:
        """What a window of that size reads, and the shape of its result."""
        h, w, *c = _shape(T)
        if not keep and min(h - rows, w - columns) >= _LEAST_SIDE and self.random.random() < 0.4:
            return T, (h - rows + 1, w - columns + 1, *c)
        widths = [(rows // 2,) * 2, (columns // 2,) * 2] + [(0, 0)] * len(c)
        return tl.pad(T, widths, mode=self.pick("edge", "edge", "constant", "reflect")), T.shape

    def map(self, T: tl.Tensor) -> tl.Tensor:
        white = _WHITE[str(T.dtype)]
        if _is_float(T):
            function = self.pick(
                lambda v: 0.8 * v + 0.1,
                lambda v: tl.clip(1.5 * v - 0.25, 0, 1),
                lambda v: v * v * (3 - 2 * v),
                lambda v: tl.sqrt(v * v + 0.01),
                lambda v: v / (tl.abs(v) + 0.5),
                lambda v: tl.exp(-v * v),
                lambda v: tl.tanh(v),
                lambda v: tl.log(1 + tl.abs(v)),
            )
        else:
            function = self.pick(
                lambda v: white - v,
                lambda v: tl.minimum(_wide(v) * 5 // 4, white),
                lambda v: tl.where(v > white // 2, v, v // 2),
                lambda v: _wide(v) * v // white,
            )
        return self.stage("map", T.shape, lambda *i: function(T[i]), T.dtype)

    def to_float(self, T: tl.Tensor) -> tl.Tensor | None:
        if _is_float(T):
            return None
        scale = 1 / _WHITE[str(T.dtype)]
        return self.stage("float", T.shape, lambda *i: T[i].astype("float32") * scale, "float32")

    def stencil(self, T: tl.Tensor, keep: bool = False) -> tl.Tensor:
        rows, columns = self.pick((1, 3), (3, 1), (1, 5), (5, 1), (1, 7), (7, 1), (3, 3), (3, 3))
        P, shape = self.bordered(T, rows, columns, keep)
        taps = [
            (dy, dx, math.comb(rows - 1, dy) * math.comb(columns - 1, dx))
            for dy in range(rows)
            for dx in range(columns)
        ]
        if rows == columns and self.pick(True, False):
            taps = [(dy, dx, 1) for dy, dx, _ in taps if 1 in (dy, dx)]

        def element(y: Any, x: Any, *c: Any) -> Any:
            terms = (weight * _wide(P[y + dy, x + dx, *c]) for dy, dx, weight in taps)
            return _over(total(terms), sum(weight for *_, weight in taps))

        return self.stage("stencil", shape, element, T.dtype)

    def window(self, T: tl.Tensor, keep: bool = False) -> tl.Tensor:
        rows, columns = self.pick((3, 3), (3, 3), (5, 5), (1, 9), (9, 1), (1, 15))
        P, shape = self.bordered(T, rows, columns, keep)
        dy, dx = axes = [tl.ReduceAxis(rows, name="dy"), tl.ReduceAxis(columns, name="dx")]
        kind = self.pick("mean", "extreme", "weighted" if _is_float(T) else "mean")
        W = self.input((rows, columns), white=2 / (rows * columns)) if kind == "weighted" else None
        extreme = self.pick(tl.max, tl.min)

        def element(y: Any, x: Any, *c: Any) -> Any:
            value = P[y + dy, x + dx, *c]
            if kind == "extreme":
                return extreme(value, axes)
            if kind == "weighted":
                return tl.sum(value * W[dy, dx], axes)
            return _over(tl.sum(value, axes, dtype=_WIDE[str(T.dtype)]), rows * columns)

        return self.stage("window", shape, element, T.dtype)

    def profile(self, T: tl.Tensor, axis: int) -> tl.Tensor:
        """A mean or a maximum along an axis."""
        shape, is_mean = _shape(T), self.pick(True, True, False)
        k, dtype = tl.ReduceAxis(shape[axis], name="k"), "float32" if _is_float(T) else "int32"

        def element(*i: Any) -> Any:
            value = T[*i[:axis], k, *i[axis:]]
            return _over(tl.sum(value, k, dtype=dtype), shape[axis]) if is_mean else tl.max(value, k)

        return self.stage("profile", shape[:axis] + shape[axis + 1 :], element, T.dtype)

    def normalize(self, T: tl.Tensor) -> tl.Tensor:
        axis, white = self.pick(0, 1, T.ndim - 1), _WHITE[str(T.dtype)]
        R = self.profile(T, axis)

        def element(*i: Any) -> Any:
            level = R[*i[:axis], *i[axis + 1 :]]
            if _is_float(T):
                return T[i] / (tl.abs(level) + 0.5)
            return tl.clip(T[i].astype("int32") - level + white // 2, 0, white)

        return self.stage("normalized", T.shape, element, T.dtype)

    def transpose(self, T: tl.Tensor) -> tl.Tensor:
        h, w, *channels = _shape(T)
        return self.stage("transposed", (w, h, *channels), lambda y, x, *c: T[x, y, *c], T.dtype)

    def down(self, T: tl.Tensor) -> tl.Tensor | None:
        h, w, *channels = _shape(T)
        if min(h, w) < 2 * _LEAST_SIDE:
            return None
        dy, dx = axes = [tl.ReduceAxis(2, name="dy"), tl.ReduceAxis(2, name="dx")]
        element = self.pick(
            lambda y, x, *c: T[2 * y, 2 * x, *c],
            lambda y, x, *c: tl.max(T[2 * y + dy, 2 * x + dx, *c], axes),
            lambda y, x, *c: _over(total(_wide(T[2 * y + n // 2, 2 * x + n % 2, *c]) for n in range(4)), 4),
        )
        return self.stage("down", (h // 2, w // 2, *channels), element, T.dtype)

    def up(self, T: tl.Tensor, shape: tuple[int, ...] | None = None) -> tl.Tensor | None:
        h, w, *channels = _shape(T)
        if shape is None and 4 * math.prod(_shape(T)) > self.largest:
            return None
        P = tl.pad(T, [(0, 1), (0, 1)] + [(0, 0)] * len(channels), mode="edge")

        def nearest(y: Any, x: Any, *c: Any) -> Any:
            return P[y // 2, x // 2, *c]

        def linear(y: Any, x: Any, *c: Any) -> Any:
            return _over(total(_wide(nearest(y + n // 2, x + n % 2, *c)) for n in range(4)), 4)

        return self.stage("up", shape or (2 * h, 2 * w, *channels), self.pick(nearest, linear), T.dtype)

    def channels(self, T: tl.Tensor) -> tl.Tensor | None:
        """Into a short last axis, or out of one."""
        if T.ndim == 3:
            return self.profile(T, 2)
        count, white = self.pick(2, 3, 3, 4), _WHITE[str(T.dtype)]
        if count * math.prod(_shape(T)) > self.largest:
            return None
        tint = self.input((count,), str(T.dtype))
        shape = *T.shape, count
        return self.stage("tinted", shape, lambda y, x, c: _over(_wide(T[y, x]) * tint[c], white), T.dtype)

    def contract(self, T: tl.Tensor) -> tl.Tensor | None:
        """A colour matrix, or a dense layer on the rows or the columns."""
        if not _is_float(T):
            return None
        axis = 2 if T.ndim == 3 else self.pick(0, 1, 1)
        depth, count = _shape(T)[axis], self.pick(3, 4) if T.ndim == 3 else self.pick(16, 24, 32, 64, 100)
        if math.prod(_shape(T)) * count > 4 * _BUDGET or math.prod(_shape(T)) // depth * count > _MOST:
            return None
        W, k = self.input((depth, count), white=2 / depth), tl.ReduceAxis(depth, name="k")
        return self.stage(
            "product",
            _replaced(T.shape, axis, count),
            lambda *i: tl.sum(T[_replaced(i, axis, k)] * W[k, i[axis]], k),
            T.dtype,
        )

    def recur(self, T: tl.Tensor) -> tl.Tensor:
        axis, step, is_peak = self.pick(0, 0, 1), self.pick(1, 1, -1), self.pick(True, False, False)

        def element(S: tl.Tensor, *i: Any) -> Any:
            before = _wide(S[_replaced(i, axis, i[axis] - step)])
            return tl.maximum(_over(7 * before, 8), T[i]) if is_peak else _over(3 * before + T[i], 4)

        return self.stage("swept", T.shape, element, T.dtype, tl.Recurrence)

    def look_up(self, T: tl.Tensor) -> tl.Tensor:
        dtype = str(T.dtype)
        size = {"float32": 65, "uint8": 256, "uint16": 4096}[dtype]
        table = tl.Constant((np.linspace(0, 1, size) ** 1.2 * _WHITE[dtype]).astype(dtype), name="table")

        def element(*i: Any) -> Any:
            if not _is_float(T):
                return table[T[i] if dtype == "uint8" else tl.minimum(T[i], size - 1)]
            place = T[i] * (size - 1)
            low = tl.clip(place.astype("int32"), 0, size - 2)
            return table[low] + (table[low + 1] - table[low]) * (place - low.astype("float32"))

        return self.stage("found", T.shape, element, dtype)

    def join(self, A: tl.Tensor, B: tl.Tensor) -> tl.Tensor:
        combine = self.pick(
            lambda a, b: _over(_wide(a) + b, 2),
            lambda a, b: tl.maximum(a, b) - tl.minimum(a, b) / 2 if _is_float(A) else tl.maximum(a, b),
            lambda a, b: _over(3 * _wide(a) + b, 4),
        )
        return self.stage("joined", A.shape, lambda *i: combine(A[i], B[i]), A.dtype)

    def blend(self, T: tl.Tensor) -> tl.Tensor:
        """With an earlier stage where one fits, or else with another input."""
        earlier = [S for S in self.stages if S is not T and (_shape(S), S.dtype) == (_shape(T), T.dtype)]
        return self.join(T, self.pick(*earlier) if earlier else self.input(_shape(T), str(T.dtype)))

    def diamond(self, T: tl.Tensor) -> tl.Tensor:
        def branch() -> tl.Tensor:
            step = self.pick(self.stencil, self.stencil, self.window, None)
            return step(T, keep=True) if step else self.map(T)

        return self.join(branch(), branch())

    def pyramid(self, T: tl.Tensor) -> tl.Tensor | None:
        coarse = self.down(T)
        return None if coarse is None else self.join(T, self.up(coarse, _shape(T)))

    def to_bytes(self, T: tl.Tensor) -> tl.Tensor | None:
        if not _is_float(T):
            return None
        return self.stage("bytes", T.shape, lambda *i: tl.convert(T[i] * 255, "uint8"), "uint8")

    def summarize(self, T: tl.Tensor) -> tl.Tensor:
        return self.profile(T, self.pick(0, 1))

    def output(self) -> tl.Tensor:
        steps: list[tuple[Callable[[tl.Tensor], tl.Tensor | None], int, int]] = [  # weight, stages
            *((self.map, 6, 1), (self.to_float, 2, 1), (self.stencil, 7, 1), (self.window, 3, 1)),
            *((self.normalize, 3, 2), (self.transpose, 1, 1), (self.down, 2, 1), (self.up, 2, 1)),
            *((self.channels, 1, 1), (self.contract, 3, 1), (self.recur, 2, 1), (self.look_up, 2, 1)),
            *((self.blend, 2, 1), (self.diamond, 3, 3), (self.pyramid, 1, 3)),
        ]
        T = self.image()
        while left := self.length - len(self.stages):
            fitting = {step: weight for step, weight, stages in steps if stages <= left}
            if left == 1:  # nothing may follow these: one rounds, and the other drops an axis
                fitting |= {self.to_bytes: 5, self.summarize: 5}
            (step,) = self.random.choices(list(fitting), list(fitting.values()))
            result = step(T)
            T = T if result is None else result
        return T


def pipeline(seed: int) -> Program:
    """From 2 to 15 stages, pads aside, of static sizes. A seed always gives the same program and data."""
    builder = _Builder(seed)
    return Program([builder.output()], builder.inputs, builder.arrays, {})


def agree(found: Array, expected: Array) -> bool:
    """Whether two results differ by no more than the order of float sums explains: a level, once rounded."""
    slack = 1e-4 * np.abs(expected).max() if expected.dtype.kind == "f" else 1
    return bool(np.abs(found.astype(np.float64) - expected).max() <= slack)


def root_schedule(outputs: Sequence[tl.Tensor]) -> tl.Schedule:
    """Each stage whole, with lanes along its rows and threads across them. Pads stay inlined.

    Sizes must be static.
    """
    s = tl.Schedule(outputs)
    for stage in dict.fromkeys(s[T] for T in s):
        if not stage.inlined:
            _by_rows(stage)
    return s


def _by_rows(stage: Any) -> None:
    body = stage.body
    sizes = {var: extent.value for var, extent in body.extents.items()}
    loops = dict(zip((*body.loop_axes, *body.reduce_axes), (*stage.axes, *stage.reduce_axes), strict=True))
    lanes = tl.host_target().vector_bytes // np.dtype(str(body.buffers[0].dtype)).itemsize
    swept = dict(body.sweep)
    free = [var for var in body.loop_axes if var not in swept]
    channels = [var for var in free[-1:] if len(body.loop_axes) > 1 and sizes[var] <= _SHORT]
    rows = [var for var in free if var not in channels]
    last = [var for var in body.loop_axes if var not in channels][-1:]
    threaded = math.prod(sizes.values()) >= _WORTH_THREADS

    # The last two indices of a read with channels, and otherwise the last, run along memory.
    reads = [node for node in walk(*body.values) if isinstance(node, Load) and node.indices]
    along = {node for read in reads for node in walk(*read.indices[-1 - len(channels) :])}
    long = [var for var in body.reduce_axes if sizes[var] > 4 * _SHORT]
    for var in (*channels, *body.reduce_axes):
        if sizes[var] <= _SHORT:
            stage.unroll(loops[var])

    outer = loops[rows[0]] if rows else None
    if long and long[-1] in along and not along.intersection(last):
        stage.reorder(*(loops[var] for var in (*body.reduce_axes, *channels)))
        stage.vectorize(loops[long[-1]], lanes)
    elif last and last[0] not in swept:
        inner = [loops[var] for var in (*swept, *body.reduce_axes, *channels)]
        strip, within = stage.split(loops[last[0]], lanes * (4 if (long or swept) and not channels else 1))
        stage.reorder(strip, *inner, within).vectorize(within)
        outer = strip if rows[0] is last[0] else outer
    if threaded and outer is not None:
        stage.parallel(outer)
