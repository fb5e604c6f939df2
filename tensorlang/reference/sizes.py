"""The values of sizes at a call, from the shapes of its arrays. Kernels and the evaluator share this."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from tensorlang.errors import ArgumentError
from tensorlang.ir.expr import Binary, Buffer, Call, Expr, Int, Op, Var
from tensorlang.ir.printer import label, show_shape
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import INDEX, MAX_SIZE
from tensorlang.lang.expression import Variable

_EXACT: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.FLOORDIV: lambda a, b: a // b if b else 0,
    Op.MOD: lambda a, b: a % b if b else 0,
    Op.MIN: min,
    Op.MAX: max,
}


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
            raise ArgumentError(
                f"{size} is {expected} by {origins[size]}, but {actual} by {place}. A Dim has one value "
                "in a call, so check the shapes and their order."
            )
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
                from tensorlang.reference.interpreter import integer_value  # which few calls need

                values[part] = integer_value(part, sizes)
    return values[size]
