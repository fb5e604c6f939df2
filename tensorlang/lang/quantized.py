"""Quantized element types, and the arrays that hold them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorlang.errors import ArgumentError, DefinitionError
from tensorlang.ir.types import DType

_LEAST_SCALE, _GREATEST_SCALE = 2.0**-149, float(np.finfo(np.float32).max)


def qint8(scale: float, zero_point: int = 0) -> DType:
    """The type whose raw int8 `q` stands for `(q - zero_point) * scale`.

    >>> tl.ops.convert(np.float32([0.26, -100]), tl.qint8(scale=0.1)).data
    array([   3, -128], dtype=int8)
    """
    return _with_quantization(DType("qint", 8), scale, zero_point)


def quint8(scale: float, zero_point: int = 0) -> DType:
    """The type whose raw uint8 `q` stands for `(q - zero_point) * scale`.

    >>> tl.ops.convert(np.float32([-1, 0, 1]), tl.quint8(scale=0.5, zero_point=128)).data
    array([126, 128, 130], dtype=uint8)
    """
    return _with_quantization(DType("quint", 8), scale, zero_point)


def _with_quantization(raw: DType, scale: Any, zero_point: Any) -> DType:
    name = f"{raw.kind}{raw.bits}"
    scale, zero_point = (x.item() if isinstance(x, np.generic) else x for x in (scale, zero_point))
    if not isinstance(scale, int | float) or not _LEAST_SCALE <= scale <= _GREATEST_SCALE:
        raise DefinitionError(
            f"the scale of {name} must be a number that is positive and finite as a float32, found {scale!r}."
        )
    if not isinstance(zero_point, int) or not raw.lowest <= zero_point <= raw.highest:
        raise DefinitionError(
            f"the zero point of {name} must be an integer from {raw.lowest} to {raw.highest}, "
            f"found {zero_point!r}."
        )
    return DType(raw.kind, raw.bits, float(scale), int(zero_point))


def is_representable(number: object, dtype: DType) -> bool:
    """Whether it is a Python number that, as a float32, is the real value of some element of that type."""
    if not isinstance(number, int | float) or isinstance(number, np.generic):
        return False
    steps = np.arange(dtype.lowest, dtype.highest + 1, dtype=np.float32) - dtype.zero_point
    with np.errstate(over="ignore"):
        return abs(number) <= _GREATEST_SCALE and np.float32(number) in steps * np.float32(dtype.scale)


@dataclass(frozen=True, eq=False, init=False)
class QuantizedArray:
    """An array of a quantized type. `data` is its raw integers, which are shared and not copied.

    >>> q = tl.QuantizedArray(np.int8([-2, 3]), tl.qint8(0.5))
    >>> tl.ops.convert(q, "float32")
    array([-1. ,  1.5], dtype=float32)
    """

    data: npt.NDArray[Any]
    dtype: DType

    def __init__(self, data: npt.NDArray[Any] | np.generic, dtype: DType) -> None:
        if not isinstance(dtype, DType) or not dtype.is_quantized:
            raise ArgumentError(
                f"the dtype of a QuantizedArray is made by tl.qint8 or tl.quint8, found {dtype!r}."
            )
        if not isinstance(data, np.ndarray | np.generic) or data.dtype != dtype.numpy:
            raise ArgumentError(
                f"the data of a QuantizedArray of {dtype} must be an array of {dtype.numpy}, found "
                f"{getattr(data, 'dtype', type(data).__name__)}. To quantize real values, use tl.ops.convert."
            )
        vars(self).update(data=np.asarray(data) if isinstance(data, np.generic) else data, dtype=dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape


def public_array(data: npt.NDArray[Any], dtype: DType) -> npt.NDArray[Any] | QuantizedArray:
    """What a caller gets for an array that stores elements of that type."""
    return QuantizedArray(data, dtype) if dtype.is_quantized else data


def stored_array(value: Any) -> npt.NDArray[Any]:
    """What holds the elements, which for a quantized array is its raw integers."""
    return value.data if isinstance(value, QuantizedArray) else np.asarray(value)
