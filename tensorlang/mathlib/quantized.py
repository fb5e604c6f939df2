"""Between raw 8-bit integers and the real values that they stand for.

The scale and the zero point are expressions, so that one kernel can serve every quantization.
"""

from __future__ import annotations

from tensorlang.ir.types import FLOAT32, FLOAT64, DType
from tensorlang.mathlib.floats import bits_of, format_of
from tensorlang.mathlib.lane import Lane, at_least, at_most, where


def raw_type(quantized: DType) -> DType:
    return DType("int" if quantized.is_signed else "uint", quantized.bits)


def dequantize(raw: Lane, scale: Lane, zero_point: Lane) -> Lane:
    return (raw.astype(FLOAT32) - zero_point.astype(FLOAT32)) * scale.astype(FLOAT32)


def quantize(x: Lane, scale: Lane, zero_point: Lane, raw: DType) -> Lane:
    """`rint(x / scale) + zero_point`, saturated. The division is in float32 if that holds every `x`."""
    working = FLOAT32 if x.dtype == FLOAT32 or x.dtype.bits < 32 else FLOAT64
    steps, offset = x.astype(working) / scale.astype(working), zero_point.astype(working)
    steps = at_most(at_least(where(steps.equals(steps), steps, 0), raw.lowest - offset), raw.highest - offset)
    return bits_of(steps + format_of(steps).rounder + offset).astype(raw)
