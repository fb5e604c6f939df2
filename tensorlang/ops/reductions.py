"""Reductions along axes, the normalizations that are built on them, and the running sum."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlang.errors import DefinitionError
from tensorlang.ir.printer import show_shape
from tensorlang.ir.types import FLOAT64, INT64, UINT64, DType
from tensorlang.lang import reductions
from tensorlang.lang.dtypes import DTypeLike, as_dtype, public_dtype
from tensorlang.lang.expression import Expr
from tensorlang.lang.functions import element_function, maximum, square
from tensorlang.lang.promotion import Operand, cast, common_type, promote_types, require_real
from tensorlang.lang.recurrence import Recurrence
from tensorlang.lang.reductions import ReduceAxis, working_type
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops.broadcast import broadcast_read, broadcast_shapes
from tensorlang.ops.gather import flattened
from tensorlang.ops.operator import Definition, Kind
from tensorlang.ops.sizes import as_axes, as_axis, as_integer, product, same_size
from tensorlang.ops.structured import operator, with_index

_exp, _sqrt = element_function("exp"), element_function("sqrt")

_Fold = Callable[[Expr, list[ReduceAxis]], Expr]


def mean_type(x: Tensor) -> DType:
    dtype = promote_types(x.buffer.dtype, x.buffer.dtype)
    return dtype if dtype.is_inexact else FLOAT64


def _sorted_axes(x: Tensor, axis: Any, name: str) -> tuple[int, ...]:
    return tuple(sorted(as_axes(axis, x.ndim, name)))


def _folded(x: Tensor, axes: tuple[int, ...], keepdims: bool, name: str, fold: _Fold) -> Tensor:
    steps = {axis: ReduceAxis(x.shape[axis], f"k{axis}") for axis in axes}
    kept = [axis for axis in range(x.ndim) if keepdims or axis not in axes]

    def element(*i: Expr) -> Expr:
        index = dict(zip(kept, i, strict=True)) | steps
        return fold(x[[index[axis] for axis in range(x.ndim)]], list(steps.values()))

    return Compute([1 if axis in axes else x.shape[axis] for axis in kept], element, name)


def _reduction(x: Tensor, axis: Any, keepdims: Any, name: str, fold: _Fold, **more: Any) -> Definition:
    axes = _sorted_axes(x, axis, name)
    attributes = {"axes": axes, "keepdims": bool(keepdims), **more}
    return Definition(_folded(x, axes, bool(keepdims), name, fold), attributes)


def _picking(x: Tensor, fold: _Fold) -> _Fold:
    """The result is one of the elements, so it is quantized as they are."""
    return lambda value, steps: fold(value, steps).astype(x.buffer.dtype)


def _optional_type(dtype: DTypeLike) -> Any:
    return None if dtype is None else public_dtype(as_dtype(dtype))


@operator(Kind.REDUCTION)
def sum(x: Tensor, axis: Any = None, keepdims: bool = False, dtype: DTypeLike = None) -> Definition:
    """The sum. Integers widen to 64 bits unless `dtype` names the accumulator's and result's type.

    >>> tl.ops.sum(np.array([[3, 1, 4], [1, 5, 9]]), axis=1)
    array([ 8, 15])
    """
    kept = _optional_type(dtype)
    return _reduction(x, axis, keepdims, "sum", lambda v, k: reductions.sum(v, k, dtype), dtype=kept)


@operator(Kind.REDUCTION)
def prod(x: Tensor, axis: Any = None, keepdims: bool = False, dtype: DTypeLike = None) -> Definition:
    """The product. Integers widen to 64 bits unless `dtype` names the accumulator's and result's type.

    >>> tl.ops.prod(np.array([[3, 1, 4], [1, 5, 9]]), axis=1)
    array([12, 45])
    """
    kept = _optional_type(dtype)
    return _reduction(x, axis, keepdims, "prod", lambda v, k: reductions.prod(v, k, dtype), dtype=kept)


def _extreme(x: Tensor, axis: Any, keepdims: bool, initial: Any, name: str, plain: _Fold) -> Definition:
    def from_initial(value: Expr, steps: list[ReduceAxis]) -> Expr:
        return reductions.extreme_from(name, value, steps, initial)

    if not isinstance(initial, int | float | np.generic | None):
        raise DefinitionError(f"initial of {name} must be a number, found {initial!r}.")
    if initial is None:
        return _reduction(x, axis, keepdims, name, _picking(x, plain))
    return _reduction(x, axis, keepdims, name, from_initial, initial=initial)


@operator(Kind.REDUCTION)
def max(x: Tensor, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Definition:
    """The greatest value, or NaN if there is one. An empty axis is an error, unless `initial` is given.

    >>> tl.ops.max(np.array([[3, 1, 4], [1, 5, 9]]), axis=0)
    array([3, 5, 9])
    """
    return _extreme(x, axis, keepdims, initial, "max", reductions.max)


@operator(Kind.REDUCTION)
def min(x: Tensor, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Definition:
    """The least value, or NaN if there is one. An empty axis is an error, unless `initial` is given.

    >>> tl.ops.min(np.array([[3, 1, 4], [1, 5, 9]]), axis=0)
    array([1, 1, 4])
    """
    return _extreme(x, axis, keepdims, initial, "min", reductions.min)


@operator(Kind.REDUCTION)
def any(x: Tensor, axis: Any = None, keepdims: bool = False) -> Definition:
    """Whether some value is not zero.

    >>> tl.ops.any(np.array([[0, 0], [0, 1]]), axis=1)
    array([False,  True])
    """
    return _reduction(x, axis, keepdims, "any", reductions.any)


@operator(Kind.REDUCTION)
def all(x: Tensor, axis: Any = None, keepdims: bool = False) -> Definition:
    """Whether every value is not zero.

    >>> tl.ops.all(np.array([[1, 0], [1, 1]]), axis=1)
    array([False,  True])
    """
    return _reduction(x, axis, keepdims, "all", reductions.all)


@operator(Kind.REDUCTION)
def argmax(x: Tensor, axis: Any = None, keepdims: bool = False) -> Definition:
    """The first position of the greatest value or of a NaN. Several axes count as one, in row-major order.

    >>> tl.ops.argmax(np.array([[3, 1, 4], [1, 5, 9]]), axis=1)
    array([2, 2])
    """
    return _reduction(x, axis, keepdims, "argmax", reductions.argmax)


@operator(Kind.REDUCTION)
def argmin(x: Tensor, axis: Any = None, keepdims: bool = False) -> Definition:
    """The first position of the least value or of a NaN. Several axes count as one, in row-major order.

    >>> tl.ops.argmin(np.array([[3, 1, 4], [1, 5, 9]]), axis=1)
    array([1, 0])
    """
    return _reduction(x, axis, keepdims, "argmin", reductions.argmin)


def _averaging(result: DType, working: DType, ddof: int = 0) -> _Fold:
    def fold(value: Expr, steps: list[ReduceAxis]) -> Expr:
        count = product(step.extent for step in steps)
        return (reductions.sum(value, steps, working) / (maximum(count - ddof, 0) if ddof else count)).astype(
            result
        )

    return fold


def _squared_size(x: Expr) -> Expr:
    return square(x.real) + square(x.imag) if x.node.dtype.is_complex else square(x)


def _centered(x: Tensor, axes: tuple[int, ...], working: DType) -> Tensor:
    center = _folded(x, axes, True, "mean", _averaging(working, working))
    return Compute(x.shape, lambda *i: x[i].astype(working) - broadcast_read(center, i), "centered")


@operator(Kind.REDUCTION)
def mean(x: Tensor, axis: Any = None, keepdims: bool = False) -> Definition:
    """The sum over the count. Integers give float64.

    >>> tl.ops.mean(np.array([[3, 1, 4], [1, 5, 9]]), axis=0)
    array([2. , 3. , 6.5])
    """
    return _reduction(x, axis, keepdims, "mean", _averaging(mean_type(x), working_type(mean_type(x))))


@operator(Kind.REDUCTION)
def var(x: Tensor, axis: Any = None, keepdims: bool = False, ddof: int = 0) -> Definition:
    """The sum of the squared distances from the mean, over the count less `ddof`.

    >>> tl.ops.var(np.array([[3, 1, 4], [1, 5, 9]]), axis=0)
    array([1.  , 4.  , 6.25])
    """
    working, ddof = working_type(mean_type(x)), as_integer(ddof, "ddof of var")
    centered = _centered(x, _sorted_axes(x, axis, "var"), working)
    average = _averaging(mean_type(x).part, working.part, ddof)
    return _reduction(centered, axis, keepdims, "var", lambda v, k: average(_squared_size(v), k), ddof=ddof)


@operator(Kind.REDUCTION)
def softmax(x: Tensor, axis: Any = -1) -> Definition:
    """`exp(x)` over its sum along the axes, computed without overflow.

    >>> tl.ops.softmax(np.array([1000.0, 1000.0]))
    array([0.5, 0.5])
    """
    require_real("softmax", x.any_element)
    axes, working = _sorted_axes(x, axis, "softmax"), working_type(mean_type(x))
    peak = _folded(
        x, axes, True, "max", lambda v, k: reductions.extreme_from("max", v.astype(working), k, -math.inf)
    )
    powers = Compute(x.shape, lambda *i: _exp(x[i].astype(working) - broadcast_read(peak, i)), "exp")
    total = _folded(powers, axes, True, "sum", reductions.sum)
    result = Compute(x.shape, lambda *i: powers[i] / broadcast_read(total, i), "softmax", mean_type(x))
    return Definition(result, {"axes": axes})


@operator(Kind.REDUCTION, operands=3)
def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, axis: Any = -1, eps: float = 1e-5
) -> Definition:
    """`(x - mean) / sqrt(var + eps) * weight + bias`. The weight and the bias broadcast to `x`.

    >>> tl.ops.layer_norm(np.array([10.0, 30.0]), eps=0.0)
    array([-1.,  1.])
    """
    require_real("layer_norm", x.any_element)
    axes, working = _sorted_axes(x, axis, "layer_norm"), working_type(mean_type(x))
    given = [each for each in (weight, bias) if each is not None]
    shape = broadcast_shapes([each.shape for each in (x, *given)], "layer_norm", DefinitionError)
    if len(shape) != x.ndim or not builtins.all(map(same_size, shape, x.shape)):
        raise DefinitionError(
            f"the weight and bias of layer_norm would stretch {show_shape(x.shape)} to {show_shape(shape)}."
        )
    centered, average = _centered(x, axes, working), _averaging(working, working)
    scale = _folded(centered, axes, True, "scale", lambda v, k: 1 / _sqrt(average(square(v), k) + eps))

    def element(*i: Expr) -> Expr:
        value = centered[i] * broadcast_read(scale, i)
        value = value if weight is None else value * broadcast_read(weight, i)
        return value if bias is None else value + broadcast_read(bias, i)

    normalized = Operand(cast(x.any_element, mean_type(x)), x.weak)
    dtype = common_type(normalized, *(each.any_element for each in given))
    return Definition(Compute(x.shape, element, "layer_norm", dtype), {"axes": axes, "eps": eps})


@operator(Kind.OPAQUE)
def cumsum(x: Tensor, axis: int | None = None, dtype: DTypeLike = None) -> Definition:
    """The running sum, added in order. Integers widen to 64 bits unless `dtype` names the result's type.

    >>> tl.ops.cumsum(np.array([1, 2, 3]))
    array([1, 3, 6])
    """
    source = flattened(x) if axis is None else x
    along = as_axis(0 if axis is None else axis, source.ndim, "cumsum")
    own = promote_types(x.buffer.dtype, x.buffer.dtype)
    widened = own if own.is_inexact else UINT64 if own.kind == "uint" else INT64
    result = widened if dtype is None else as_dtype(dtype)
    if not result.is_complex:
        require_real(f"a cumsum in {result}", x.any_element)

    def element(total: Tensor, *i: Expr) -> Expr:
        return total[with_index(i, {along: i[along] - 1})] + source[i].astype(result)

    # The only start that changes no first element.
    nothing = complex(-0.0, -0.0) if result.is_complex else -0.0 if result.is_float else False
    running = Recurrence(source.shape, element, nothing, "cumsum", result)
    return Definition(running, {"axis": None if axis is None else along, "dtype": _optional_type(dtype)})
