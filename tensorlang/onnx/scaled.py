"""Quantized values, and the products that work on their integers.

A dequantized value remembers its integers. A product of two such values is a sum over those, with the zero
points as sums of rows and columns beside it, and its result is quantized again with no float in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorlang import ops
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ir.arrays import Array, freeze
from tensorlang.onnx.context import Context, cast, widened
from tensorlang.ops.blocks import block_matmul
from tensorlang.ops.sizes import is_one

_TOP_BITS: dict[object, Any] = {np.int8: np.int8(-128), np.uint8: np.uint8(128)}


class Blocks(NamedTuple):
    """Constant weights (blocks, size, columns), with a scale and a zero point for each block of a column."""

    steps: Array  # uint8
    scales: Array
    zeros: Array


class Scaled(GraphValue):
    """`(steps - zero) * scale`. The scale and the zero point have the rank of the steps, or rank 0."""

    blocks: Blocks | None = None

    def __init__(self, steps: GraphValue, scale: GraphValue, zero: GraphValue | None, dtype: Any) -> None:
        self.steps, self.scale, self.zero = steps, cast(scale, np.float32), _unless_zero(zero)
        real = cast(self.centered * as_weight(self.scale, steps), dtype)
        super().__init__(real.graph, real.node)

    @property
    def centered(self) -> GraphValue:
        if self.zero is None:
            return cast(self.steps, np.float32)
        exact = np.float32 if self.steps.node.type.element.bits < 32 else np.int32
        return cast(cast(self.steps, exact) - as_weight(cast(self.zero, exact), self.steps), np.float32)

    @property
    def is_in_bytes(self) -> bool:
        return self.steps.dtype in (np.int8, np.uint8)

    def is_level_along(self, *axes: int) -> bool:
        given = [each for each in (self.scale, self.zero) if each is not None and each.ndim]
        return all(is_one(each.shape[axis]) for each in given for axis in axes)

    def moved(self, move: Callable[[GraphValue], GraphValue]) -> Scaled:
        """The same move of the axes, for each of its parts."""
        zero = move(self.zero) if self.zero is not None and self.zero.ndim else self.zero
        return Scaled(move(self.steps), move(self.scale) if self.scale.ndim else self.scale, zero, self.dtype)


def as_weight(parameter: GraphValue, x: GraphValue) -> GraphValue:
    """A scalar would be written into the code, which layers on other scales could then not share."""
    return parameter[None] if x.ndim and not parameter.ndim else parameter


def transposed(x: GraphValue, axes: Any = None) -> GraphValue:
    """A quantized value stays so, and narrow weights stay narrow."""
    if isinstance(x, Scaled):
        return x.moved(lambda part: folded(lambda given: given.transpose(axes), part))
    if x.node.op == "astype" and x.node.inputs[0].op == "constant":
        return transposed(x.graph.value(x.node.inputs[0]), axes).astype(x.dtype)
    return folded(lambda given: given.transpose(axes), x) if _is_narrow(x.node) else ops.transpose(x, axes)


def _is_narrow(node: Node) -> bool:
    return node.op == "constant" and node.type.element.is_float and node.type.element.bits == 16


def fixed(x: GraphValue | None) -> Array | None:
    """The array of a constant, even one that has been reshaped."""
    node = None if x is None else x.node
    while node is not None and node.op == "reshape":
        node = node.inputs[0]
    return None if x is None or node is None or node.op != "constant" else node.array.reshape(x.shape)


def _unless_zero(zero: GraphValue | None) -> GraphValue | None:
    return None if (array := fixed(zero)) is not None and not array.any() else zero


def are_equal(a: GraphValue | None, b: GraphValue | None, tolerance: float = 0) -> bool:
    """Whether that is known, whatever their shapes."""
    if a is None or b is None or a.node is b.node:
        return a is b or (a is not None and b is not None)
    first, second = fixed(a), fixed(b)
    if first is None or second is None or (first.size != second.size and 1 not in (first.size, second.size)):
        return False
    return np.allclose(first.reshape(-1), second.reshape(-1), tolerance, 0)


def folded(function: Callable[..., Any], *operands: GraphValue) -> GraphValue:
    """Small arithmetic on constants is done at once, so that its result can be compared."""
    arrays = list(map(fixed, operands))
    if any(each is None for each in arrays):
        result: GraphValue = function(*operands)
        return result
    with np.errstate(all="ignore"):
        return operands[0].graph.constant(freeze(np.array(function(*arrays), order="C")))


def flipped(steps: GraphValue) -> GraphValue:
    """int8 plus 128 as uint8, or the other way."""
    node, other = steps.node, np.int8 if steps.dtype == np.uint8 else np.uint8
    source = node.inputs[0] if node.op == "astype" else node
    if source.op == "bitwise_xor" and source.dtype == other and source.operands[1] is _TOP_BITS[other]:
        return steps.graph.value(source.inputs[0])
    return folded(lambda x: (x ^ _TOP_BITS[x.dtype.type]).astype(other), steps)


def in_type(dtype: Any, steps: GraphValue, zero: GraphValue | None) -> tuple[GraphValue, GraphValue | None]:
    """Bytes of the wanted sign, and their zero point as int32. A CPU multiplies uint8 by int8."""
    zero = None if zero is None else folded(lambda x: x.astype(np.int32), zero)
    if steps.dtype == dtype:
        return steps, _unless_zero(zero)
    shift = np.int32(128 if dtype == np.uint8 else -128)
    shifted = steps.graph.constant(shift) if zero is None else folded(lambda x: x + shift, zero)
    return flipped(steps), _unless_zero(shifted)


def summed(x: GraphValue, axes: Any) -> GraphValue:
    return folded(lambda given: given.sum(axes, keepdims=True, dtype=np.int32), x)


def integer_matmul(
    c: Context, a: GraphValue, a_zero: GraphValue | None, b: GraphValue, b_zero: GraphValue | None
) -> Any:
    """`(a - a_zero) @ (b - b_zero)` in int32, for matrices or stacks of them whose sizes agree."""
    (a, a_zero), (b, b_zero) = in_type(np.uint8, a, a_zero), in_type(np.int8, b, b_zero)
    total = ops.matmul(a, b, np.int32)
    if a_zero is not None:
        total -= a_zero * summed(b, -2)
    if b_zero is not None:
        rows = summed(a, -1)
        total -= b_zero * (rows if a_zero is None else rows - a_zero * cast(c.size(a.shape[-1]), np.int32))
    return total


def product_of(c: Context, a: GraphValue, b: GraphValue) -> Any:
    """`a @ b`, where their sizes agree. Weights stay as narrow as the model stores them."""
    if isinstance(b, Scaled) and b.ndim > 1 and a.dtype in (np.float16, np.float32):
        if b.blocks is not None:
            return cast(block_product(c, a, b.blocks), a.dtype)
        if b.is_in_bytes and b.is_level_along(-2):
            if isinstance(a, Scaled) and a.is_in_bytes and a.ndim > 1 and a.is_level_along(-1):
                total = integer_matmul(c, a.steps, a.zero, b.steps, b.zero)
                return Scaled(total, folded(lambda x, y: x * y, a.scale, b.scale), None, a.dtype)
            if a.ndim > 1 and fixed(b.steps) is not None:
                steps, zero = in_type(np.int8, b.steps, b.zero)
                total = widened(a) @ steps
                if zero is not None:
                    total -= ops.sum(widened(a), -1, True) * cast(zero, np.float32)
                return cast(total * b.scale, a.dtype)
    weights = b.node.inputs[0] if b.node.op == "astype" and b.dtype == np.float32 else b.node
    if _is_narrow(weights):
        return cast(widened(a) @ b.graph.value(weights), a.dtype)
    return a @ b


def with_bias(total: GraphValue, bias: GraphValue) -> Any:
    """A bias of integers on the scale of the sum is added to it exactly."""
    if isinstance(total, Scaled) and isinstance(bias, Scaled) and bias.zero is None:
        is_by_column = all(x.scale.ndim == 0 or x.scale.shape[-1] == x.scale.size for x in (total, bias))
        is_alike = is_by_column or bias.scale.shape == total.scale.shape
        if bias.steps.dtype == np.int32 and is_alike and are_equal(total.scale, bias.scale, 1e-6):
            return Scaled(total.steps + bias.steps, total.scale, None, total.dtype)
    return total + bias


def block_product(c: Context, a: GraphValue, weights: Blocks, in_integers: bool = False) -> Any:
    """In float32. `in_integers` first rounds each block of `a` to int8, on a scale of its own."""
    count, size, _ = weights.steps.shape
    rows = widened(a)
    if excess := count * size - int(rows.shape[-1]):
        rows = ops.pad(rows, [*[(0, 0)] * (a.ndim - 1), (0, excess)])
    rows, a_scales, stored = rows.reshape([*a.shape[:-1], count, size]), None, weights.steps
    if in_integers:
        a_scales = ops.max(abs(rows), -1) / 127
        rows = ops.rint(rows * ops.where(a_scales > 0, 1 / a_scales, 0)[..., None]).astype(np.int8)
    if size % 2 == 0 and stored.max(initial=0) < 16:
        stored = stored[:, : size // 2] | (stored[:, size // 2 :] << 4)
    zeros = weights.zeros
    zeros = zeros.flat[0] if zeros.size and (zeros == zeros.flat[0]).all() else zeros
    constants = (c.graph.constant(freeze(np.array(x, order="C"))) for x in (stored, weights.scales, zeros))
    sums = ops.sum(rows, -1, dtype=np.int32 if in_integers else None)
    return block_matmul(rows, *constants, sums, a_scales)


def as_blocks(steps: Array, scales: Array, zeros: Array | None, size: int) -> Blocks:
    """Of a matrix whose blocks lie along its first axis."""
    lowest = min(int(steps.min(initial=0)), 0 if zeros is None else int(zeros.min(initial=0)))
    zeros = np.zeros((), steps.dtype) if zeros is None else zeros
    unsigned, zeros = (x.view(np.uint8) + np.uint8(-lowest) for x in (steps, zeros))
    whole = np.pad(unsigned, [(0, -len(steps) % size), (0, 0)])
    return Blocks(whole.reshape(math.ceil(len(steps) / size), size, -1), scales, np.asarray(zeros))
