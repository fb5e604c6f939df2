"""Constants, sizes, and operators that rearrange a whole tensor."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.ir import make
from tensorlang.onnx.context import Context, Converter, cast, require, widened
from tensorlang.onnx.known import is_whole
from tensorlang.onnx.narrow import constant_of, marked, to_storage
from tensorlang.onnx.reader import element_type
from tensorlang.onnx.scaled import transposed
from tensorlang.onnx.sizes import common_size
from tensorlang.ops.sizes import as_axes, as_axis, as_integer, product, same_size, size, size_node


def _constant(c: Context, **attributes: Any) -> GraphValue:
    require(len(attributes) == 1, "a constant with several values")
    ((name, value),) = attributes.items()
    if name == "value":
        return constant_of(c.graph, value)
    require(name.startswith(("value_float", "value_int")), name)
    return c.constant(value, np.float32 if name.startswith("value_float") else np.int64)


def _constant_of_shape(c: Context, shape: GraphValue, *, value: Any = None) -> Any:
    filler = np.zeros((), np.float32) if value is None else value
    return marked(
        ops.broadcast_to(c.graph.constant(to_storage(filler)).reshape(()), c.numbers(shape)), filler.dtype
    )


def _range(
    c: Context, start: GraphValue, limit: GraphValue, delta: GraphValue, *, stash_type: int = 1
) -> Any:
    first, end, step = numbers = list(map(c.number, (start, limit, delta)))
    require(isinstance(step, int | float) and step, f"a step of {step}")
    if all(isinstance(each, float) for each in numbers):
        count = math.ceil((end - first) / step)
    else:
        require(all(map(is_whole, numbers)), "a fraction beside a named size")
        first, end, step = (int(each) if isinstance(each, float) else each for each in numbers)
        count = _ceiling(end - first, step)
    start, delta = start.reshape(()), delta.reshape(())
    steps = c.graph.arange(c.sizes.greatest(count, 0))
    return cast(widened(start) + cast(steps, widened(start).dtype) * widened(delta), start.dtype)


def _ceiling(distance: Any, step: int) -> Any:
    return (distance + step - 1) // step if step > 0 else (-distance - step - 1) // -step


def _eye_like(c: Context, x: GraphValue, *, dtype: int | None = None, k: int = 0) -> GraphValue:
    rows, columns = map(c.graph.arange, x.shape)
    return cast(rows[:, None] + k == columns, x.dtype if dtype is None else element_type(dtype))


def _reshape(c: Context, x: GraphValue, shape: GraphValue, *, allowzero: int = 0) -> GraphValue:
    wanted = c.numbers(shape)
    copied = [n for n, new in enumerate(wanted) if same_size(new, 0) and not allowzero]
    for axis, (own, new) in enumerate(zip(x.shape, wanted, strict=False)):
        if not (allowzero or isinstance(new, int) or c.sizes.is_at_most(own, new)):
            is_copied = make.all_of([make.eq(size_node(new), 0), make.ne(size_node(own), 0)])
            copied += [axis] * c.sizes.decide(is_copied, f"whether axis {axis} keeps its size", False)
    return x.reshape([x.shape[n] if n in copied else new for n, new in enumerate(wanted)])


def _flatten(c: Context, x: GraphValue, *, axis: int = 1) -> GraphValue:
    require(-x.ndim <= axis <= x.ndim, f"axis {axis} at rank {x.ndim}")
    return x.reshape([product(x.shape[:axis]), product(x.shape[axis:])])


def _squeeze(c: Context, x: GraphValue, axes: Any = None) -> GraphValue:
    if axes is None:
        usual = _usual_axes_of_one(c, x)
        sizes = enumerate(x.shape)
        dropped = [n for n, own in sizes if c.sizes.decide_equal(own, 1, "the rank", usually=n in usual)]
    else:
        dropped = list(as_axes(c.numbers(axes), x.ndim, "it"))
        for axis in dropped:
            c.sizes.require_equal(x.shape[axis], 1)
    return x.reshape([own for n, own in enumerate(x.shape) if n not in dropped])


def _usual_axes_of_one(c: Context, x: GraphValue) -> list[int]:
    """A named size counts as 1 only where the declared shape of the result has no room for it."""
    ones = [n for n, each in enumerate(x.shape) if c.sizes.is_at_most(each, 1) and not same_size(each, 0)]
    named = [n for n, each in enumerate(x.shape) if n not in ones and not isinstance(each, int)]
    excess = 0 if c.declared is None else x.ndim - len(ones) - len(c.declared)
    if not 0 < excess <= len(named):
        return ones
    return ones + sorted(named, key=lambda n: str(x.shape[n]) in (c.declared or ()))[:excess]


def unsqueeze(c: Context, x: GraphValue, axes: Any) -> GraphValue:
    listed, sizes = c.numbers(axes), iter(x.shape)
    added = as_axes(listed, x.ndim + len(listed), "it")
    return x.reshape([1 if n in added else next(sizes) for n in range(x.ndim + len(listed))])


def _expand(c: Context, x: GraphValue, shape: GraphValue) -> Any:
    given = c.numbers(shape)
    wanted = c.sizes.broadcast_shape(x.shape, given)
    for own, whole in zip(reversed(given), reversed(wanted), strict=False):
        c.sizes.require_stretches(own, whole)
    return ops.broadcast_to(c.sizes.fitted(x, wanted), wanted)


def _tile(c: Context, x: GraphValue, repeats: GraphValue) -> Any:
    pairs = list(zip(c.numbers(repeats), x.shape, strict=True))
    spaced = x.reshape([n for _, own in pairs for n in (1, own)])
    return ops.broadcast_to(spaced, [n for pair in pairs for n in pair]).reshape(list(map(product, pairs)))


def concat(c: Context, *parts: GraphValue, axis: int) -> Any:
    rank = parts[0].ndim
    others = [n for n in range(rank) if n != as_axis(axis, rank, "it")]
    common = {n: common_size([x.shape[n] for x in parts]) for n in others}
    return ops.concatenate([c.sizes.resized(x, common) for x in parts], axis)


def split(
    c: Context, x: GraphValue, split: Any = None, *, axis: int = 0, num_outputs: int | None = None
) -> Any:
    length, count = x.shape[as_axis(axis, x.ndim, "it")], num_outputs or c.outputs
    each = (length + count - 1) // count
    cuts = [*(c.sizes.least(each * n, length) for n in range(count)), length]
    lengths = c.numbers(split) or [size(end - start) for start, end in itertools.pairwise(cuts)]
    if isinstance(total := sum(lengths), int) and isinstance(length, int) and total != length:
        raise DefinitionError(f"the parts {lengths} do not add up to the size of axis {axis}, {length}.")
    c.sizes.require_equal(total, length)
    ends = [sum(lengths[:n]) for n in range(len(lengths) + 1)]
    return [ops.slice(x, [ends[n]], [ends[n + 1]], axes=[axis]) for n in range(len(lengths))]


def _pad(
    c: Context,
    x: GraphValue,
    pads: Any,
    value: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
) -> Any:
    chosen, amounts = as_axes(c.numbers(axes) or None, x.ndim, "it"), c.numbers(pads)
    widths: list[list[Any]] = [[0, 0]] * x.ndim
    cuts = widths.copy()
    for axis, *pair in zip(chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True):
        widths[axis] = [c.sizes.greatest(n, 0) for n in pair]
        cuts[axis] = [width - n for n, width in zip(pair, widths[axis], strict=True)]

    def cropped(y: GraphValue) -> Any:
        stops = [length - after for length, (_, after) in zip(y.shape, cuts, strict=True)]
        is_uncut = all(same_size(cut, 0) for pair in cuts for cut in pair)
        return y if is_uncut else ops.slice(y, [before for before, _ in cuts], stops)

    if mode != "constant":
        return ops.pad(cropped(x), widths, mode)
    value = c.constant(value, x.dtype) if isinstance(value, float) else value
    if value is None or same_size(value.size, 0):
        return cropped(ops.pad(x, widths))
    if value.node.op == "constant":
        return cropped(ops.pad(x, widths, mode, c.number(value)))
    inside = ops.pad(ops.broadcast_to(c.constant(True, np.bool_), x.shape), widths)
    return cropped(ops.where(inside, ops.pad(x, widths), value.reshape(())))


def _depth_to_space(c: Context, x: GraphValue, *, blocksize: int, mode: str = "DCR") -> GraphValue:
    (batch, channels, height, width), b = x.shape, as_integer(blocksize, "blocksize", 1)
    depth = channels // (b * b)
    if mode == "DCR":
        blocks = x.reshape(batch, b, b, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, b, b, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * b, width * b)


def _space_to_depth(c: Context, x: GraphValue, *, blocksize: int, mode: str = "DCR") -> GraphValue:
    (batch, channels, height, width), b = x.shape, as_integer(blocksize, "blocksize", 1)
    blocks = x.reshape(batch, channels, height // b, b, width // b, b)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * b * b, height // b, width // b)


CONVERTERS: dict[str, Converter] = {
    "Concat": concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "EyeLike": _eye_like,
    "Flatten": _flatten,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda c, x, *, start=0, end=None: c.shape(x.shape[start:end]),
    "Size": lambda c, x: c.size(x.size),
    "SpaceToDepth": _space_to_depth,
    "Split": split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda c, x, *, perm=None: transposed(x, perm),
    "Unsqueeze": unsqueeze,
}
