"""Padding, as `np.pad` does it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlang.errors import DefinitionError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.definition import Formula
from tensorlang.ir.linear import normal_form
from tensorlang.ir.printer import label
from tensorlang.ir.types import FLOAT32, DType
from tensorlang.lang.expression import as_name, operand
from tensorlang.lang.promotion import Operand, common_type, convert
from tensorlang.lang.quantized import is_representable
from tensorlang.lang.tensor import Tensor, as_size, define

_MODES = ("constant", "edge", "reflect", "wrap")


@user_facing
def pad(
    tensor: Tensor, width: Any, mode: str = "constant", constant_values: Any = 0, name: str | None = None
) -> Tensor:
    """`tensor` with a border. `width` and `constant_values` are one value, a pair, or a pair for each axis.

    The result starts inlined, so the border costs no copy.
    """
    if not isinstance(tensor, Tensor):
        raise DefinitionError(f"pad takes a tensor, found {type(tensor).__name__}.")
    if mode not in _MODES:
        raise DefinitionError(f"cannot pad {label(tensor.name)} in mode {mode!r}. Use one of {_MODES}.")
    name = as_name(name, f"{tensor.name}_padded")
    source = tensor.buffer
    if mode != "constant" and not (isinstance(constant_values, int) and constant_values == 0):
        raise DefinitionError(f"padding in mode {mode!r} takes no constant_values. Use mode='constant'.")
    role = f"the width for padding {label(tensor.name)}"
    widths = [tuple(as_size(each, role) for each in pair) for pair in pairs(width, tensor, "width")]
    axes = tuple(ir.Var.fresh(f"p{n}") for n in range(tensor.ndim))
    inner = [make.sub(axis, before) for axis, (before, _) in zip(axes, widths, strict=True)]
    weak = tensor.weak
    if mode == "constant":
        fills = [tuple(map(operand, pair)) for pair in pairs(constant_values, tensor, "constant_values")]
        borders = [fill for pair in fills for fill in pair]
        element = Operand(ir.Load(source, tuple(inner)), weak)
        value = _with_border(convert(element, _padded_type(tensor, borders)), inner, source, widths, fills)
        weak = weak and all(border.weak for border in borders)
    else:
        indices = (
            index if pair == (make.ZERO, make.ZERO) else _source_index(mode, index, size, pair)
            for index, size, pair in zip(inner, source.shape, widths, strict=True)
        )
        value = ir.Load(source, tuple(indices))
    shape = [normal_form(make.add(n, make.add(*pair))) for n, pair in zip(source.shape, widths, strict=True)]
    return Tensor(define(name, tuple(shape), Formula(axes, value, starts_inlined=True)), weak)


def pairs(given: object, tensor: Tensor, role: str) -> list[tuple[Any, Any]]:
    """Broadcast to a pair for each axis, without NumPy looking inside expressions."""

    def entries(entry: object) -> list[Any]:
        listed = entry.tolist() if isinstance(entry, np.ndarray) else entry
        return list(listed) if isinstance(listed, tuple | list) else [listed]

    outer = entries(given)
    rows = (
        [entries(row) for row in outer]
        if any(isinstance(r, tuple | list | np.ndarray) for r in outer)
        else [outer]
    )
    if len(rows) not in (1, tensor.ndim) or any(len(row) not in (1, 2) for row in rows):
        raise DefinitionError(
            f"the {role} for padding {label(tensor.name)} must be one value, a (before, after) pair, "
            f"or {tensor.ndim} such pairs, found {given!r}."
        )
    return [(row[0], row[-1]) for row in (rows * tensor.ndim if len(rows) == 1 else rows)]


def _padded_type(tensor: Tensor, borders: list[Operand]) -> DType:
    """The tensor's own type, as in NumPy, unless it has none yet or its quantization lacks a border."""
    dtype = tensor.buffer.dtype
    if dtype.is_quantized:
        numbers = [each.node.value if isinstance(each.node, ir.Int | ir.Float) else None for each in borders]
        return dtype if all(is_representable(number, dtype) for number in numbers) else FLOAT32
    is_zero = all(border.literal == 0 for border in borders)  # which suits bools too
    return common_type(tensor.any_element, *borders) if tensor.weak and not is_zero else dtype


def _with_border(
    value: ir.Expr,
    inner: list[ir.Expr],
    source: ir.Buffer,
    widths: list[tuple[ir.Expr, ...]],
    fills: list[tuple[Operand, ...]],
) -> ir.Expr:
    border: ir.Expr | None = None
    for index, size, pair, values in zip(inner, source.shape, widths, fills, strict=True):
        for inside, width, fill in zip((make.ge(index, 0), make.lt(index, size)), pair, values, strict=True):
            if width is make.ZERO:
                continue
            outside = convert(fill, value.dtype)
            if outside is border and isinstance(value, ir.Select):
                value = ir.Select(make.all_of([value.condition, inside]), value.then, border)
            else:
                value, border = ir.Select(inside, value, outside), outside
    return value


def _source_index(mode: str, index: ir.Expr, size: ir.Expr, pair: tuple[ir.Expr, ...]) -> ir.Expr:
    last = make.sub(size, 1)
    if mode == "edge":
        return make.minimum(make.maximum(index, 0), last)
    if mode == "wrap":
        outside = make.mod(index, size)
    elif isinstance(last, ir.Int) and all(isinstance(w, ir.Int) and w.value <= last.value for w in pair):
        mirrored = make.maximum(index, make.sub(0, index))
        return make.minimum(mirrored, make.sub(2 * last.value, index))
    else:  # the border may be wider than the tensor
        phase = make.mod(index, make.maximum(make.mul(2, last), 1))
        outside = make.minimum(phase, make.sub(make.mul(2, last), phase))
    # The choice costs nothing in the interior, where lowering knows its answer.
    return ir.Select(make.all_of([make.ge(index, 0), make.lt(index, size)]), index, outside)
