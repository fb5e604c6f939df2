"""What NumPy's functions that make arrays record. Each takes the trace, and then NumPy's parameters.

One returns NotImplemented for a call that it leaves to NumPy, such as one that makes an array of strings.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.lang.expression import Expr, array_tracer
from tensorlang.ops.sizes import entries, size
from tensorlang.tracing.certainty import Certainty
from tensorlang.tracing.known import as_parameter
from tensorlang.tracing.operands import (
    as_traced,
    as_type,
    by_filling,
    converted,
    holds_tracer,
    is_numeric,
    is_weak,
    on_samples,
    sample,
    without_leading_ones,
)
from tensorlang.tracing.refusals import asking_numpy, unsupported
from tensorlang.tracing.subscripts import as_size

Array = Any


def as_shape(shape: Any) -> list[Any]:
    sizes = [size(as_size(each), "a size") for each in entries(as_parameter(shape))]
    for each in sizes:
        if not (isinstance(each, Expr) and cast(Any, array_tracer.get()).is_data(each)) and each < 0:
            raise DefinitionError(f"a size cannot be negative, found {each}.")
    return sizes


def _new(trace: Any, value: Array, order: str | None = "C") -> Array:
    trace.keeps_axis_order &= order != "F" or value.ndim < 2
    return trace.array(value, is_contiguous=order == "C")


def _full(trace: Any, shape: Any, fill_value: Array, dtype: Any = None, order: str = "C") -> Array:
    with asking_numpy():
        dtype = np.asarray(_samples(fill_value)).dtype if dtype is None else np.empty((), dtype).dtype
    if not is_numeric(dtype) or shape is None:
        return NotImplemented
    sizes, fill = as_shape(shape), converted(trace, fill_value, dtype, by_filling)
    return _new(trace, ops.broadcast_to(without_leading_ones(fill, len(sizes)), sizes), order)


def _filled(value: int, trace: Any, shape: Any, dtype: Any = None, order: str = "C") -> Array:
    return _full(trace, shape, value, float if dtype is None else dtype, order)


def _samples(value: Any) -> Any:
    return [_samples(each) for each in value] if isinstance(value, list | tuple) else sample(value)


def _array(
    trace: Any,
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    if not holds_tracer(object) or not (dtype is None or is_numeric(dtype)):
        return NotImplemented
    on_samples(np.array, 0, dtype, copy=True, order=order)
    is_array = isinstance(object, GraphValue) and not getattr(object, "is_scalar", True)
    if is_array and not copy and (dtype is None or np.dtype(dtype) == object.dtype):
        if order == "F":
            return NotImplemented
        if order == "C" and object.ref.contiguous is not Certainty.YES:  # it copies just where ravel does
            object = object.shared(ops.reshape(object, object.shape), is_ravel=True)
        return object[(None,) * (ndmin - object.ndim)] if ndmin > object.ndim else object
    if copy is False:
        raise DefinitionError("this array cannot be made without a copy.")
    x = as_traced(trace, object) if dtype is None else converted(trace, object, np.dtype(dtype))
    x = ops.reshape(x, [1] * (ndmin - x.ndim) + list(x.shape)) if ndmin > x.ndim else x
    return _new(trace, x, order if is_array or order == "F" else "C")


def _asarray(trace: Any, a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Array:
    return _array(trace, a, dtype, copy=copy, order=order)


def _ascontiguousarray(trace: Any, a: Any, dtype: Any = None) -> Array:
    return _array(trace, a, dtype, copy=None, order="C", ndmin=1)


def scalar_of(kind: type[np.generic], trace: Any, value: Any = 0, /) -> Array:
    """As `np.float32(x)`, which takes arrays too."""
    if not holds_tracer(value) or not is_numeric(kind):
        return NotImplemented
    return trace.scalar_or_array(converted(trace, value, np.dtype(kind), lambda x, _: np.array(kind(x))))


def _is_whole(value: Any) -> bool:
    is_scalar = isinstance(value, Expr) or getattr(value, "is_scalar", False)
    return type(value) is int or (is_scalar and value.dtype.kind == "i")


def _arange(trace: Any, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    start, stop, step = as_parameter((0, start, step) if stop is None else (start, stop, step))
    dtype = np.dtype(int if dtype is None else dtype)
    if not (_is_whole(start) and _is_whole(stop) and type(step) is int and step and dtype.kind in "if"):
        return NotImplemented
    exact = {4: 2**24, 8: 2**53}.get(dtype.itemsize, 100)
    if dtype.itemsize < 8 and any(map(trace.is_data, (start, stop))):
        return NotImplemented
    if not all(-exact <= end <= exact for end in (start, stop) if type(end) is int or dtype.itemsize < 8):
        return NotImplemented  # NumPy would round or wrap as it goes
    count = (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step
    is_data = trace.is_data(count)
    values = trace.arange(
        as_size(ops.maximum(trace.number(count), 0)) if is_data else count if count > 0 else 0
    )
    values = values if step == 1 else values * step
    return _new(trace, as_type(values if type(start) is int and not start else values + start, dtype))


def _linspace(
    trace: Any, start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None
) -> Array:
    ends = [sample(each) for each in (start, stop)]
    is_plain = all(type(end) in (int, float, np.float64, np.int64) for end in ends)
    if not is_plain or trace.is_data(num := as_parameter(num)) or not _is_whole(num) or not num > 1:
        return NotImplemented
    if dtype is not None and np.dtype(dtype).kind != "f":
        return NotImplemented
    first, last = (converted(trace, end, np.dtype(float)) for end in (start, stop))
    positions = trace.arange(num)
    values = positions * ((last - first) / (num - 1 if endpoint else num)) + first
    return _new(trace, as_type(ops.where(positions == num - 1, last, values) if endpoint else values, dtype))


def _eye(trace: Any, N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C") -> Array:
    if not is_numeric(dtype):
        return NotImplemented
    if not isinstance(sample(k), int | np.integer):
        raise unsupported("a diagonal that is no integer")
    rows, columns = map(trace.arange, as_shape((N, N if M is None else M)))
    k = k if is_weak(k) or isinstance(k, GraphValue) else int(k)
    return _new(trace, ops.astype(columns - rows[:, None] == k, np.dtype(dtype)), order)


def _indices(trace: Any, dimensions: Any, dtype: Any = int) -> Array:
    if not (sizes := as_shape(dimensions)) or not is_numeric(dtype):
        return NotImplemented
    lines = [trace.arange(n)[(..., *[None] * (len(sizes) - axis - 1))] for axis, n in enumerate(sizes)]
    grids = [ops.broadcast_to(ops.astype(line, np.dtype(dtype)), [1, *sizes]) for line in lines]
    return _new(trace, ops.concatenate(grids))


def _fromfunction(trace: Any, function: Any, shape: Any, *, dtype: Any = float, **named: Any) -> Array:
    grids = _indices(trace, shape, dtype)
    return grids if grids is NotImplemented else function(*grids, **named)


CREATORS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((np.zeros, np.empty, np.ndarray), functools.partial(_filled, 0)),
    np.ones: functools.partial(_filled, 1),
    np.full: _full,
    np.array: _array,
    **dict.fromkeys((np.asarray, np.asanyarray), _asarray),
    np.ascontiguousarray: _ascontiguousarray,
    np.arange: _arange,
    np.linspace: _linspace,
    np.eye: _eye,
    np.identity: lambda trace, n, dtype=float: _eye(trace, n, dtype=dtype),
    np.indices: _indices,
    np.fromfunction: _fromfunction,
    **{
        kind: functools.partial(scalar_of, kind)
        for kind in set(np.sctypeDict.values())
        if np.dtype(kind).kind in "biufc"
    },
}
