"""ONNX's types of eight bits or fewer, which no graph has. Each element lies in a byte of its own.

An integer is held as its value, in int8 or uint8, and a float as its bits.
"""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from tensorlang import ops
from tensorlang.graph.graph import Graph
from tensorlang.graph.value import GraphValue
from tensorlang.ir.arrays import Array, freeze

_Type = np.dtype[Any]
_INTEGERS = {np.dtype(getattr(ml_dtypes, name)) for name in ("int2", "uint2", "int4", "uint4")}
_FLOATS = {np.dtype(getattr(ml_dtypes, name)) for name in dir(ml_dtypes) if name[:6] in ("float8", "float4")}
_POWERS = np.dtype(ml_dtypes.float8_e8m0fnu)  # with no sign and no fraction
NARROW_TYPES = _INTEGERS | _FLOATS


class Narrow(GraphValue):
    def __init__(self, stored: GraphValue, own_type: _Type) -> None:
        super().__init__(stored.graph, stored.node)
        self.own_type = own_type

    @property
    def stored(self) -> GraphValue:
        return self.graph.value(self.node)


def type_of(x: GraphValue) -> Any:
    return x.own_type if isinstance(x, Narrow) else x.dtype


def storage_type(dtype: _Type) -> _Type:
    return dtype if dtype not in NARROW_TYPES else np.dtype(np.int8 if dtype.name[0] == "i" else np.uint8)


def marked(stored: GraphValue, dtype: _Type) -> GraphValue:
    return Narrow(stored, dtype) if dtype in NARROW_TYPES else stored


def to_storage(array: Array) -> Array:
    if array.dtype in _INTEGERS:
        return freeze(array.astype(storage_type(array.dtype)))
    return array.view(np.uint8) if array.dtype in _FLOATS else array


def from_storage(array: Array, dtype: _Type) -> Array:
    return array.astype(dtype) if dtype in _INTEGERS else array.view(dtype) if dtype in _FLOATS else array


def constant_of(graph: Graph, array: Array, name: str | None = None) -> GraphValue:
    return marked(graph.constant(to_storage(array), name), array.dtype)


def is_narrow_float(dtype: _Type) -> bool:
    return dtype in _FLOATS


def integer_range(dtype: _Type) -> tuple[int, int]:
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def decoded(x: GraphValue) -> GraphValue:
    """Its numbers, in a type of the graph."""
    if not isinstance(x, Narrow) or x.own_type in _INTEGERS:
        return x.graph.value(x.node) if isinstance(x, Narrow) else x
    table = np.arange(256, dtype=np.uint8).view(x.own_type).astype(np.float32)
    numbers: GraphValue = ops.take(x.graph.constant(table), x.stored, 0)
    return numbers


def encoded(x: GraphValue, dtype: _Type, saturates: bool = True, rounding: str = "up") -> GraphValue:
    """As ONNX casts: an integer wraps, and a float rounds to even. `rounding` is for powers of two."""
    if dtype in _INTEGERS:
        low, high = integer_range(dtype)
        if x.node.type.element.is_float:  # out of range it is undefined, and ml_dtypes gives 0
            x = ops.where((x > low - 1) & (x < high + 1), x, 0)
        return Narrow((((x.astype(np.int64) - low) & (high - low)) + low).astype(storage_type(dtype)), dtype)
    real = x.astype(np.float64 if x.dtype == np.float64 else np.float32)
    bits = _power_bits(real, saturates, rounding) if dtype == _POWERS else _float_bits(real, dtype, saturates)
    return Narrow(bits.astype(np.uint8), dtype)


def _float_bits(x: GraphValue, dtype: _Type, saturates: bool) -> Any:
    form = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]

    def bits_of(number: Any) -> int:
        with np.errstate(all="ignore"):
            return int(np.array(number).astype(dtype).view(np.uint8))

    size = ops.minimum(abs(x), 2 * float(form.max))
    exponent = ops.frexp(ops.maximum(size, float(form.smallest_normal)))[1] - 1
    digits = ops.rint(ops.ldexp(size, form.nmant - exponent)).astype(np.int32)
    magnitude, most = ((exponent - form.minexp) << form.nmant) + digits, bits_of(form.max)
    magnitude = ops.where(magnitude > most, most if saturates else bits_of(math.inf), magnitude)
    magnitude = ops.where(ops.isnan(x), bits_of(math.nan), magnitude)
    is_negative = ops.signbit(x) if bits_of(-0.0) else (x < 0) & (magnitude > 0)
    return ops.where(is_negative, magnitude | (1 << (form.bits - 1)), magnitude)


def _power_bits(x: GraphValue, saturates: bool, rounding: str) -> Any:
    fraction, exponent = ops.frexp(abs(x))
    rises = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[rounding]
    bits = ops.where(ops.isinf(x), 255, ops.where(x == 0, -1, exponent + 126 + rises))
    bits = ops.clip(bits, 0, 254) if saturates else ops.where((bits < 0) | (bits > 254), 255, bits)
    return ops.where(ops.isnan(x), 255, bits)
