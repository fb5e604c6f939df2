"""The arrays and sizes of a call, checked against a definition. Kernels and the evaluator share this."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from tensorlang.errors import ArgumentError
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Buffer, Call, Expr, Int, Op, Var
from tensorlang.ir.printer import label, show_shape
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import BOOL, INDEX, MAX_SIZE
from tensorlang.lang.dlpack import REFUSALS, from_dlpack
from tensorlang.lang.evaluation.interpreter import integer_value
from tensorlang.lang.expression import Variable
from tensorlang.lang.quantized import QuantizedArray

Role = Literal["input", "output"]

_EXACT: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.FLOORDIV: lambda a, b: a // b if b else 0,
    Op.MOD: lambda a, b: a % b if b else 0,
    Op.MIN: min,
    Op.MAX: max,
}


def as_argument(value: object, buffer: Buffer, role: Role) -> npt.NDArray[Any]:
    """`value` as an array of the buffer's dtype and rank, with any strides.

    Only an input in the other byte order is copied. An output is writable and keeps its byte order.
    """
    name = f"{role} {label(buffer.name)}"
    is_number = isinstance(value, int | float | np.generic)
    if is_number and role == "output":
        raise ArgumentError(f"{name} must be an array to fill, found {type(value).__name__}.")
    if isinstance(value, int | float) and not isinstance(value, np.generic) and not buffer.shape:
        return _from_number(value, buffer, name)
    array = as_array(_raw_integers(value, buffer, name), name, to_fill=role == "output")
    wanted = buffer.dtype.numpy
    if array.dtype != wanted and array.dtype.newbyteorder("=") != wanted:
        raise ArgumentError(
            f"{name} must have dtype {wanted}, found {array.dtype}. "
            + (f"Convert it with .astype('{wanted}')." if role == "input" else "Allocate it with that dtype.")
        )
    if array.ndim != len(buffer.shape):
        raise ArgumentError(
            f"{name} must have rank {len(buffer.shape)} and shape {show_shape(buffer.shape)}, "
            f"found shape {array.shape}."
        )
    if role == "input":
        return array if array.dtype.isnative else array.astype(wanted)
    if not array.flags.writeable:
        raise ArgumentError(f"{name} is read-only. Pass an array that can be written.")
    return array


def _raw_integers(value: object, buffer: Buffer, name: str) -> object:
    """Raw integers alone say nothing of their scale, so they never stand for a quantized array."""
    if isinstance(value, QuantizedArray):
        if value.dtype != buffer.dtype:
            raise ArgumentError(
                f"{name} must have dtype {buffer.dtype}, found {value.dtype}. Change it with tl.ops.convert."
            )
        return value.data
    if buffer.dtype.is_quantized:
        raise ArgumentError(
            f"{name} must be a QuantizedArray of {buffer.dtype}, found {type(value).__name__}. "
            "Wrap raw integers in tl.QuantizedArray, or quantize real values with tl.ops.convert."
        )
    return value


def as_array(value: Any, name: str, to_fill: bool = False) -> npt.NDArray[Any]:
    array = _over_its_memory(value, name, to_fill)
    if to_fill and array.flags.writeable and array.size and _repeats_elements(array):
        raise ArgumentError(f"{name} is broadcast, so its elements share memory. Pass a copy of it.")
    return array


def _repeats_elements(array: npt.NDArray[Any]) -> bool:
    return any(size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True))


def _over_its_memory(value: Any, name: str, to_fill: bool) -> npt.NDArray[Any]:
    # Asked only of subclasses, since the first use of np.ma imports it.
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.isMaskedArray(value):
        raise ArgumentError(f"{name} is a masked array, whose mask would be ignored. Pass .filled(value).")
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise ArgumentError(
            f"{name} must be a NumPy array or a CPU tensor with DLPack, found {type(value).__name__}. "
            "Convert it with np.asarray."
        )
    try:
        return from_dlpack(value, to_fill)
    except REFUSALS as error:
        use = "filled" if to_fill else "read"
        raise ArgumentError(f"{name} cannot be {use} as a CPU array through DLPack: {error}") from None


def _from_number(number: float, buffer: Buffer, name: str) -> npt.NDArray[Any]:
    dtype = buffer.dtype
    if dtype.is_float:
        if isinstance(number, int) and abs(number) >= 1 << 1023:
            raise ArgumentError(f"{name} is {dtype}, which cannot hold {number.bit_length()} bits.")
        return np.array(make.const(float(number), dtype).fields[0], dtype.numpy)
    if dtype.is_quantized or not isinstance(number, bool if dtype == BOOL else int):
        raise ArgumentError(f"{name} must be {dtype}, found the {type(number).__name__} {number}.")
    if not dtype.lowest <= number <= dtype.highest:
        raise ArgumentError(
            f"{name} is {dtype}, which holds {dtype.lowest} to {dtype.highest}, found {number}."
        )
    return np.array(number, dtype.numpy)


def as_fast_math(value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(
            f"fast_math must be True or False, found {value!r}. If that was meant for name=, sizes= or "
            "target=, write the keyword."
        )
    return bool(value)


def bind_sizes(
    shapes: Iterable[tuple[Buffer, Sequence[int]]], needed: Iterable[Var], sizes: object = None
) -> dict[Var, int]:
    """The value of each size, from the arguments' actual shapes and from the caller's `sizes=`."""
    arguments = [(buffer, _as_shape(buffer, shape)) for buffer, shape in shapes]
    in_shapes = [var for buffer, _ in arguments for size in buffer.shape for var in size.variables]
    wanted = sorted({*needed, *in_shapes}, key=lambda var: var.name)
    bound = given_sizes(sizes, wanted)
    origins = dict.fromkeys(bound, "sizes=")
    axes = [
        (size, actual, f"axis {n} of {label(buffer.name)}")
        for buffer, shape in arguments
        for n, (size, actual) in enumerate(zip(buffer.shape, shape, strict=True))
    ]
    for size, actual, place in axes:
        if isinstance(size, Var) and size not in bound:
            bound[size], origins[size] = actual, place
    for var in wanted:
        if var not in bound:
            raise ArgumentError(
                f"the size {var} is unknown, since no axis of an argument is exactly {var}. "
                f"Pass sizes={{{var.name!r}: ...}}."
            )
    for size, actual, place in axes:
        if (expected := size_at(size, bound)) == actual:
            continue
        if isinstance(size, Var):
            raise ArgumentError(f"{size} is {expected} by {origins[size]}, but {actual} by {place}.")
        because = [f"{var} is {bound[var]} by {origins[var]}" for var in wanted if var in size.variables]
        reason = f" That is {size}, where {' and '.join(because)}." if because else ""
        raise ArgumentError(f"{place} must have size {expected}, found {actual}.{reason}")
    return bound


def _as_shape(buffer: Buffer, shape: object) -> list[int]:
    name = label(buffer.name)
    if not isinstance(shape, tuple | list) or len(shape) != len(buffer.shape):
        raise ArgumentError(f"{name} must have a shape like {show_shape(buffer.shape)}, found {shape!r}.")
    return [_as_size(size, f"axis {n} of {name}") for n, size in enumerate(shape)]


def _as_size(size: object, role: str) -> int:
    if isinstance(size, bool) or not isinstance(size, int | np.integer) or not 0 <= size <= MAX_SIZE:
        raise ArgumentError(f"{role} must be an integer between 0 and 2**40, found {size!r}.")
    return int(size)


def given_sizes(sizes: object, wanted: Sequence[Var]) -> dict[Var, int]:
    if sizes is None:
        return {}
    if not isinstance(sizes, Mapping):
        raise ArgumentError(f"sizes must be a dict such as {{'N': 5}}, found {type(sizes).__name__}.")
    bound: dict[Var, int] = {}
    for key, size in sizes.items():
        var = Var.size(key) if isinstance(key, str) else key.node if isinstance(key, Variable) else None
        if var is None or var not in wanted:
            known = f"The sizes are {', '.join(map(str, wanted))}." if wanted else "Every size is static."
            raise ArgumentError(f"sizes= names {key!r}, which is not a size of this definition. {known}")
        value = _as_size(size, f"the size {var}")
        if bound.setdefault(var, value) != value:
            raise ArgumentError(f"sizes= gives {var} twice, as {bound[var]} and as {value}.")
    return bound


def shape_at(buffer: Buffer, sizes: Mapping[Var, int]) -> tuple[int, ...]:
    shape = tuple(size_at(size, sizes) for size in buffer.shape)
    for n, (size, value) in enumerate(zip(buffer.shape, shape, strict=True)):
        if not 0 <= value <= MAX_SIZE:
            given = [f"{var} is {number}" for var, number in sizes.items() if var in size.variables]
            raise ArgumentError(
                f"axis {n} of {label(buffer.name)} has size {size}, which is {value} where "
                f"{' and '.join(given)}. A size must lie between 0 and 2**40."
            )
    return shape


def size_at(size: Expr, sizes: Mapping[Var, int]) -> int:
    """In Python's integers, so that a size too large cannot wrap into one that looks right."""
    if isinstance(size, Var | Int):  # nearly every size of every call
        return sizes[size] if isinstance(size, Var) else size.value

    def operands(part: Expr) -> tuple[Expr, ...]:
        match part:
            case Binary(op, a, b) if op in _EXACT and part.dtype == INDEX:
                return a, b
            case Call("negative", args):
                return args
        return ()

    values: dict[Expr, int] = {}
    for part in postorder([size], operands):
        match part:
            case Int(value):
                values[part] = value
            case Var():
                values[part] = sizes[part]
            case Binary(op, a, b) if operands(part):
                values[part] = _EXACT[op](values[a], values[b])
            case Call("negative", (a,)):
                values[part] = -values[a]
            case _:
                values[part] = integer_value(part, sizes)
    return values[size]
