"""The value of a definition, computed with NumPy and none of the compiler."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorlang.errors import ArgumentError, DefinitionError, user_facing
from tensorlang.ir.definition import Data, Formula, Input, is_func, producers_of, tensors_behind
from tensorlang.ir.expr import Buffer, Reduction, Var
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import MAX_SIZE
from tensorlang.lang.arguments import as_argument
from tensorlang.lang.expression import is_size
from tensorlang.lang.func import as_outputs
from tensorlang.lang.quantized import public_array
from tensorlang.lang.tensor import Tensor, as_tensors
from tensorlang.reference.arithmetic import Array
from tensorlang.reference.formulas import fill
from tensorlang.reference.funcs import FuncValues, likely_boxes
from tensorlang.reference.sizes import bind_sizes, shape_at, size_at


@user_facing
def evaluate(
    outputs: Tensor | Sequence[Tensor],
    inputs: Mapping[Any, Any] | None = None,
    sizes: Mapping[Any, int] | None = None,
) -> Any:
    """The output's array, or a tuple of them, given an array for each Placeholder: `evaluate(C, {A: a})`.

    It takes what a kernel takes and raises the same errors. Every tensor is computed whole, and float sums
    are pairwise, so they may be closer to the exact sum than a kernel's.

    >>> A = tl.Placeholder(("N",))
    >>> tl.evaluate(tl.Compute(A.shape, lambda i: A[i] + i), {A: np.float32([5, 5, 5])})
    array([5., 6., 7.], dtype=float32)
    """
    wanted = [tensor.buffer for tensor in as_tensors(outputs, "the output to evaluate")]
    tensors = tensors_behind(as_outputs(wanted))
    if staged := [tensor for tensor in wanted if tensor.source is None]:
        raise DefinitionError(
            f"{label(staged[0].name)} belongs to a schedule, so it has no formula. "
            "Evaluate the tensor that it was made from."
        )
    arrays = _arguments({} if inputs is None else inputs, tensors)
    formulas = {tensor: tensor.source for tensor in tensors if isinstance(tensor.source, Formula)}
    parts = [size for tensor in tensors for size in tensor.shape]
    parts += [part for formula in formulas.values() for part in formula.expressions]
    needed = [var for part in parts for var in part.variables if var.is_size]
    bound = bind_sizes([(buffer, array.shape) for buffer, array in arrays.items()], needed, sizes)
    shapes = {tensor: shape_at(tensor, bound) for tensor in formulas if not is_func(tensor)}
    for tensor, formula in formulas.items():
        _check_extents(tensor, formula, bound)

    arrays |= {tensor: tensor.source.array for tensor in tensors if isinstance(tensor.source, Data)}
    _compute(formulas, shapes, arrays, bound, wanted)
    distinct = [
        arrays[tensor] if tensor in formulas and tensor not in wanted[:n] else arrays[tensor].copy()
        for n, tensor in enumerate(wanted)
    ]
    results = tuple(map(public_array, distinct, [tensor.dtype for tensor in wanted]))
    return results[0] if len(results) == 1 else results


def _compute(
    formulas: Mapping[Buffer, Formula],
    shapes: Mapping[Buffer, tuple[int, ...]],
    arrays: dict[Buffer, Any],
    sizes: Mapping[Var, int],
    wanted: Sequence[Buffer],
) -> None:
    """Add each formula's array, and drop it after its last reader. A Func may read its own at any time."""
    reads = {tensor: producers_of(tensor) for tensor in formulas}
    last_reader = {read: tensor for tensor in formulas for read in reads[tensor]}
    boxes = likely_boxes(formulas, shapes, sizes)
    states: dict[Buffer | None, Array] = {}  # the members of a recurrence are computed together
    for tensor, formula in formulas.items():
        if formula.is_func:
            own = {read: arrays[read] for read in reads[tensor]}
            arrays[tensor] = FuncValues(tensor, formula, own, sizes, boxes.get(tensor))
        elif formula.previous in states:
            arrays[tensor] = states.pop(formula.previous)
        else:
            members = [state for state, _ in formula.states] or [tensor]
            outs = [_allocate(member, shapes[tensor]) for member in members]
            fill(outs, tensor.name, formula, arrays, sizes)
            states |= zip(members, outs, strict=True)
            arrays[tensor] = states.pop(formula.previous or tensor)
        for read in reads[tensor]:
            if last_reader[read] is tensor and read not in wanted:
                arrays.pop(read, None)


def _arguments(inputs: object, tensors: Sequence[Buffer]) -> dict[Buffer, Array]:
    if not isinstance(inputs, Mapping):
        raise ArgumentError(
            f"evaluate takes its inputs as {{placeholder: array}}, found {type(inputs).__name__}."
        )
    arrays = {}
    for key, value in inputs.items():
        if not isinstance(key, Tensor) or not isinstance(key.buffer.source, Input):
            raise ArgumentError(f"each key of evaluate's inputs must be a Placeholder, found {key!r}.")
        arrays[key.buffer] = as_argument(value, key.buffer, "input")
    for tensor in tensors:
        if isinstance(tensor.source, Input) and tensor not in arrays:
            name = label(tensor.name)
            raise ArgumentError(f"input {name} is missing. Pass it as {{{name}: array}}.")
    return arrays


def _check_extents(tensor: Buffer, formula: Formula, sizes: Mapping[Var, int]) -> None:
    for node in walk(*formula.expressions):
        if isinstance(node, Reduction):
            for axis, extent in zip(node.axes, node.extents, strict=True):
                if is_size(extent) and not 0 <= (steps := size_at(extent, sizes)) <= MAX_SIZE:
                    raise ArgumentError(
                        f"axis {axis} of {label(tensor.name)} has extent {extent}, which is {steps} at these "
                        "sizes. An extent must lie between 0 and 2**40."
                    )


def _allocate(tensor: Buffer, shape: tuple[int, ...]) -> Array:
    if math.prod(filter(None, shape)) * tensor.dtype.itemsize > sys.maxsize:  # NumPy says ValueError
        raise MemoryError(f"cannot allocate {label(tensor.name)}, whose shape is {shape}.")
    return np.zeros(shape, tensor.dtype.numpy)
