"""An operator's arrays and numbers as a kernel's arguments.

Each has a Slot, which holds all that the kernel may depend on. Sizes, scales and the values of Python
numbers are not in it, so that they never cause a compile.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from tensorlang.errors import ArgumentError, DefinitionError
from tensorlang.ir.definition import Formula
from tensorlang.ir.expr import Load, Var
from tensorlang.ir.types import BOOL, COMPLEX128, FLOAT64, INT32, DType
from tensorlang.lang.arguments import as_array
from tensorlang.lang.dtypes import as_dtype
from tensorlang.lang.expression import Expr
from tensorlang.lang.promotion import Operand, promote_types
from tensorlang.lang.quantized import QuantizedArray
from tensorlang.lang.tensor import Placeholder, Tensor, define
from tensorlang.mathlib.lane import Lane
from tensorlang.mathlib.quantized import dequantize, quantize, raw_type
from tensorlang.ops.broadcast import broadcast_shapes, symbolic_shape

Array = npt.NDArray[Any]
Order = Literal["C", "F"]
Shape = tuple[int | str, ...]


class Slot(NamedTuple):
    stored: np.dtype[Any] | None  # None for a Python value that is compiled in
    shape: Shape = ()
    is_quantized: bool = False  # a scale and a zero point follow the raw integers
    is_weak: bool = False
    literal: tuple[type, object] | None = None  # with its type, since True == 1


FLAT = ("size",)  # arrays of one shape are walked as one axis, whatever their rank
WEAK_FLOAT = Slot(FLOAT64.numpy, is_weak=True)
_PYTHON_SCALARS = (float, int, complex, type(None))


def sort_operands(
    operands: Sequence[Any], names: Sequence[str], operator: str, literals: Container[int] = ()
) -> tuple[tuple[Slot, ...], list[Any], tuple[int, ...], Order | None]:
    """Broadcast operands, as their slots and the kernel's arguments.

    Then come the common shape, and the order in which arrays were flattened. That is None where one of them
    has to be stretched. Python scalars at the positions in `literals` are compiled in.
    """
    arrays: dict[int, tuple[Array, DType | None]] = {}
    for n, value in enumerate(operands):
        if not isinstance(value, _PYTHON_SCALARS) or isinstance(value, np.generic):
            arrays[n] = unpack(value, names[n], operator)
    arrays = arrays or {0: (np.asarray(operands[0]), None)}
    shaped = [array for array, _ in arrays.values() if array.ndim]
    shape = shaped[0].shape if shaped else ()
    order: Order | None = "F" if shaped and shaped[0].flags.fnc else "C"
    if len(shaped) > 1 and any(array.shape != shape for array in shaped):
        shape, order = broadcast_shapes([array.shape for array in shaped], operator, ArgumentError), None

    slots = []
    arguments: list[Any] = []
    quantizations: list[float] = []
    for n, value in enumerate(operands):
        if n not in arrays:
            types = (q or element_type(array.dtype, names[m], operator) for m, (array, q) in arrays.items())
            slots.append(_literal(value) if n in literals else scalar_slot(value, types, arguments))
            continue
        array, quantized = arrays[n]
        is_flat = order is not None and array.shape == shape
        slots.append(Slot(array.dtype, FLAT if is_flat else symbolic_shape(array.shape), bool(quantized)))
        arguments.append(array.ravel(order) if is_flat else array)
        if quantized:
            quantizations += [quantized.scale, quantized.zero_point]
    return tuple(slots), arguments + quantizations, shape, order


def unpack(value: object, name: str, operator: str, to_fill: bool = False) -> tuple[Array, DType | None]:
    """The array that stores a value's elements, and their type if they are quantized."""
    stored, quantized = (value.data, value.dtype) if isinstance(value, QuantizedArray) else (value, None)
    array = stored if type(stored) is np.ndarray else as_array(stored, f"{name} of {operator}", to_fill)
    return array, quantized


@functools.cache
def element_type(stored: np.dtype[Any], name: str, operator: str) -> DType:
    try:
        return as_dtype(stored)
    except DefinitionError as error:
        raise ArgumentError(f"{name} of {operator} has an unsupported dtype: {error}") from None


def scalar_slot(value: Any, beside: Iterable[DType], arguments: list[Any]) -> Slot:
    """Add a Python scalar to the arguments, as NumPy would promote it beside arrays of those types."""
    if isinstance(value, float):
        arguments.append(value)
        return WEAK_FLOAT
    if isinstance(value, complex):
        arguments.append(value)
        return Slot(COMPLEX128.numpy, is_weak=True)
    if isinstance(value, int) and not isinstance(value, bool):
        meets = functools.reduce(promote_types, beside, BOOL)
        if meets.is_inexact and value.bit_length() < 1024:
            arguments.append(float(value))
            return WEAK_FLOAT
        if meets.is_integer and meets.lowest <= value <= meets.highest:
            arguments.append(value)
            return Slot(meets.numpy)
    return _literal(value)  # the definition gives it a meaning or refuses it


def _literal(value: object) -> Slot:
    return Slot(None, literal=(type(value), value))


class Inputs:
    """The Placeholders of one kernel, in the order of its arguments: operands, then quantizations."""

    def __init__(self, operator: str) -> None:
        self.operator = operator
        self.placeholders: list[Tensor] = []
        self.quantizes_result = False

    def declare(self, slot: Slot, name: str) -> Any:
        """What a definition takes for that slot. A quantized array is still its raw integers."""
        if slot.stored is None:
            return slot.literal and slot.literal[1]
        tensor = self._add(slot.shape, element_type(slot.stored, name, self.operator), name)
        return Expr(Operand(tensor[()].node, weak=True)) if slot.is_weak else tensor

    def dequantize(self, raw: Tensor) -> Tensor:
        axes = tuple(Var.fresh("i") for _ in raw.shape)
        real = dequantize(Lane(Load(raw.buffer, axes)), *self._quantization(raw.name))
        return Tensor(define(raw.name, raw.buffer.shape, Formula(axes, real.node, starts_inlined=True)))

    def quantize(self, value: Expr, dtype: DType) -> Expr:
        """The raw integer of that type, but with the scale and the zero point of the call."""
        self.quantizes_result = True
        raw = quantize(Lane(value.node), *self._quantization("out"), raw_type(dtype))
        return Expr(Operand(raw.node, weak=False))

    def _quantization(self, name: str) -> tuple[Lane, Lane]:
        scale = self._add((), FLOAT64, f"{name}.scale")
        zero_point = self._add((), INT32, f"{name}.zero_point")
        return Lane(scale[()].node), Lane(zero_point[()].node)

    def _add(self, shape: Shape, dtype: DType, name: str) -> Tensor:
        self.placeholders.append(Placeholder(shape, dtype, name))
        return self.placeholders[-1]


def check_output(out: object, shape: tuple[int, ...], dtype: DType, operator: str) -> Array:
    """The array behind `out=`, once it is known to suit the result."""
    role = f"out= of {operator}"
    array, quantized = unpack(out, "out=", operator, to_fill=True)
    found = quantized or element_type(array.dtype, "out=", operator)
    if found is not dtype and found != dtype:
        kind = "a QuantizedArray" if dtype.is_quantized else "an array"
        raise ArgumentError(f"{role} must be {kind} of {dtype}, found {found}.")
    if array.shape != shape:
        raise ArgumentError(f"{role} must have shape {shape}, found {array.shape}.")
    if isinstance(out, np.generic) or not array.flags.writeable:
        raise ArgumentError(f"{role} is read-only. Pass an array that can be written.")
    return array
