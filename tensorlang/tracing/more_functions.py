"""NumPy's functions that are short formulas of the others, and those that index by data."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.ops.sizes import as_axes, as_integer, entries, is_one, size_node
from tensorlang.tracing import selections
from tensorlang.tracing.advanced import Picks
from tensorlang.tracing.functions import Array, as_arrays, implements, trace_of
from tensorlang.tracing.known import as_parameter
from tensorlang.tracing.operands import as_operand, as_traced, as_type, converted, is_weak, on_samples, sample
from tensorlang.tracing.refusals import asking_numpy, unsupported

_COMBINERS = {np.add: "sum", np.subtract: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
_MOST_TAPS = 64  # of a convolution that is written out


@implements(np.nonzero)
def _nonzero(a: Array) -> tuple[Array, ...]:
    on_samples(np.nonzero, a)
    return tuple(map(a.graph.array, selections.coordinates(a if a.dtype == np.bool_ else a != 0)))


@implements(np.flatnonzero)
def _flatnonzero(a: Array) -> Array:
    return _nonzero(a if a.ndim == 1 else a.ravel())[0]


@implements(np.argwhere)
def _argwhere(a: Array) -> Array:
    return np.stack(_nonzero(a), 1)


@implements(np.extract)
def _extract(condition: Array, arr: Array) -> Array:
    condition, x = as_arrays([condition, arr])
    return x.ravel()[_flatnonzero(condition)]


def update_at(ufunc: np.ufunc, a: Array, indices: Any, b: Array = None) -> None:
    """As `np.add.at`."""
    if ufunc not in _COMBINERS or not hasattr(a, "ref") or b is None:
        raise unsupported(f"np.{ufunc.__name__}.at")
    values = as_operand(a.graph, b)
    if not np.can_cast(on_samples(ufunc, a, values).dtype, a.dtype, "same_kind"):
        raise unsupported(f"np.{ufunc.__name__}.at in a wider type than its array's")
    values = converted(a.graph, values, a.dtype)
    Picks.of(a, indices).write(-values if ufunc is np.subtract else values, _COMBINERS[ufunc])


@implements(np.bincount)
def _bincount(x: Array, /, weights: Array = None, minlength: Any = 0) -> Array:
    trace = trace_of([x, weights, minlength])
    x, minlength = as_traced(trace, x), as_parameter(minlength)
    on_samples(np.bincount, x, None if weights is None else as_traced(trace, weights), minlength)
    values = trace.constant(np.int64(1)) if weights is None else converted(trace, weights, np.dtype(float))
    if values.ndim and is_one(values.size) != is_one(x.size):
        raise DefinitionError("bincount needs one weight for each element.")
    x = x.astype(np.int64) if x.dtype == np.bool_ else x
    if x.dtype.kind == "i":
        trace.require(ops.all(x >= 0), "bincount takes no negative element.")
    length = trace.size_of(minlength) if isinstance(minlength, GraphValue) else minlength
    if not (isinstance(length, int) and length > np.iinfo(x.dtype).max):
        needed = ops.max(x.astype(np.int64), initial=-1) + 1
        is_given = not isinstance(length, int) or length > 0
        if is_given and trace.corrections.assumes(trace, needed <= length, "minlength is enough"):
            x = np.minimum(x.astype(np.int64), length - 1)
        else:
            length = trace.size_of(ops.maximum(needed, length))
    counts = trace.array(ops.broadcast_to(trace.constant(values.dtype.type(0)), length))
    Picks(counts, [x], 0).write(values, "sum")
    return counts


@implements(np.copyto)
def _copyto(dst: Array, src: Array, casting: Any = "same_kind", where: Array = True) -> None:
    if not hasattr(dst, "ref"):
        raise unsupported("np.copyto into an array from outside the function")
    source = as_operand(dst.graph, src)
    on_samples(np.copyto, dst, source, casting)
    source = converted(dst.graph, source, dst.dtype)
    dst[...] = source if where is True else ops.where(as_operand(dst.graph, where), source, dst)


@implements(np.diagonal)
def _diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    on_samples(np.diagonal, a, offset, axis1, axis2)
    offset = as_integer(as_parameter(offset), "the offset of a diagonal")
    x = np.moveaxis(a, (axis1, axis2), (-2, -1))
    x = x[..., offset:] if offset > 0 else x[..., -offset:, :] if offset else x
    side = min(x.shape[-2:])
    diagonal = np.einsum("...ii->...i", x[..., :side, :side])
    diagonal.ref.read_only = "a diagonal"
    return diagonal


@implements(np.diag)
def _diag(v: Array, k: int = 0) -> Array:
    on_samples(np.diag, v, k)
    if v.ndim == 2:
        return _diagonal(v, k)
    k = as_integer(k, "the offset of a diagonal")
    rows, columns = v.graph.arange(v.size + abs(k))[:, None], v.graph.arange(v.size + abs(k))
    padded = np.pad(v, (0, abs(k))) if k else v
    return np.where(columns - rows == k, padded[:, None] if k >= 0 else padded, v.dtype.type(0))


@implements(np.trace)
def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return _diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.fill_diagonal)
def _fill_diagonal(a: Array, val: Array) -> None:
    if not hasattr(a, "ref") or a.ndim != 2:
        raise unsupported("np.fill_diagonal of this array")
    side = min(a.shape)
    np.einsum("ii->i", a[:side, :side])[...] = converted(a.graph, val, a.dtype)


@implements(np.vdot)
def _vdot(a: Array, b: Array, /) -> Array:
    a, b = as_arrays([a, b])
    return a.ravel().conj() @ b.ravel()


@implements(np.cross)
def _cross(a: Array, b: Array) -> Array:
    a, b = as_arrays([a, b])
    if not a.ndim or not b.ndim or a.shape[-1] != 3 or b.shape[-1] != 3:
        raise unsupported("np.cross of vectors whose length is not 3")
    return np.stack([a[..., m] * b[..., n] - a[..., n] * b[..., m] for m, n in ((1, 2), (2, 0), (0, 1))], -1)


@implements(np.kron)
def _kron(a: Array, b: Array) -> Array:
    a, b = as_arrays([a, b])
    a, b = (x[(None,) * (max(a.ndim, b.ndim) - x.ndim) + (...,)] for x in (a, b))
    pairs = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return a.graph.scalar_or_array(ops.reshape(pairs, [m * n for m, n in zip(a.shape, b.shape, strict=True)]))


@implements(np.average)
def _average(a: Array, axis: Any = None, weights: Array = None, *, keepdims: bool = False) -> Array:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    a, weights = as_arrays([a, weights])
    if weights.ndim == 1 and a.ndim > 1 and isinstance(axis, int):
        weights, shape = weights[(..., *[None] * (a.ndim - 1 - axis % a.ndim))], [a.shape[axis]]
    else:
        shape = list(a.shape)
    if weights.ndim < len(shape) or not all(m == n for m, n in zip(weights.shape, shape, strict=False)):
        raise DefinitionError("the weights of an average must have the shape of the array, or of its axis.")
    dtype = np.result_type(a.dtype, weights.dtype, *[float] * (a.dtype.kind in "biu"))
    total = np.broadcast_to(weights, a.shape).sum(axis, dtype, keepdims=keepdims)
    a.graph.require(ops.all(total != 0), "the weights of an average sum to zero.")
    return np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total


@implements(np.linalg.vector_norm)
def _vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    if ord != 2 and (keepdims or axis is not None) and not isinstance(axis, int):
        raise unsupported("this norm over several axes")
    return np.linalg.norm(
        x if ord == 2 or axis is not None else x.ravel(), None if ord == 2 else ord, axis, keepdims
    )


implements(np.linalg.matmul)(lambda x1, x2, /: x1 @ x2)
implements(np.linalg.vecdot)(lambda x1, x2, /: np.vecdot(x1, x2))
implements(np.linalg.matrix_transpose)(lambda x, /: x.mT)


@implements(np.ptp)
def _ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.isclose)
def _isclose(a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False) -> Array:
    trace = trace_of([a, b, rtol, atol])
    x, y = as_operand(trace, a), as_operand(trace, b)
    y = y * 1.0 if is_weak(y) else as_type(as_traced(trace, y), np.result_type(sample(y), 1.0))
    close = np.less_equal(abs(x - y), atol + rtol * abs(y)) & np.isfinite(y) | np.equal(x, y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@implements(np.allclose)
def _allclose(a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False) -> Array:
    return np.all(_isclose(a, b, rtol, atol, equal_nan)).item()


@implements(np.array_equal)
def _array_equal(a1: Array, a2: Array) -> Array:
    a, b = as_arrays([a1, a2])
    return (
        a.ndim == b.ndim
        and all(m == n for m, n in zip(a.shape, b.shape, strict=True))
        and np.all(a == b).item()
    )


@implements(np.nan_to_num)
def _nan_to_num(x: Array, *, nan: Array = 0.0, posinf: Array = None, neginf: Array = None) -> Array:
    x = as_traced(trace_of([x, nan, posinf, neginf]), x)
    if x.dtype.kind != "f":
        raise unsupported(f"np.nan_to_num of {x.dtype}")
    limits, result = np.finfo(x.dtype), x
    for test, value, usual in (
        (x != x, nan, 0),
        (x == np.inf, posinf, limits.max),
        (x == -np.inf, neginf, limits.min),
    ):
        result = ops.where(test, converted(x.graph, usual if value is None else value, x.dtype), result)
    return x.graph.scalar_or_array(result)


@implements(np.nansum)
def _nansum(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return np.sum(np.where(a != a, a.dtype.type(0), a), axis, dtype, keepdims=keepdims)


@implements(np.nanmean)
def _nanmean(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    if a.dtype.kind not in "fc":
        return np.mean(a, axis, keepdims=keepdims)
    return (_nansum(a, axis, keepdims=keepdims) / np.sum(a == a, axis, keepdims=keepdims)).astype(a.dtype)


@implements(np.select)
def _select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Array = 0) -> Array:
    trace = trace_of([condlist, choicelist, default])
    conditions, choices = (
        [as_operand(trace, x) for x in each] for each in (condlist, [*choicelist, default])
    )
    with asking_numpy():
        *examples, last = map(sample, choices)
        dtype = np.select(list(map(sample, conditions)), examples, last).dtype
    result = converted(trace, choices[-1], dtype)
    for condition, choice in reversed(list(zip(conditions, choices, strict=False))):
        result = ops.where(condition, converted(trace, choice, dtype), result)
    return trace.array(result)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Array, subok: bool = False) -> tuple[Array, ...]:
    arrays = as_arrays(args)
    shape = functools.reduce(ops.logical_or, arrays).shape
    is_whole = [x.node.type.sizes == tuple(map(size_node, shape)) for x in arrays]
    return tuple(
        x if whole and not x.is_scalar else np.broadcast_to(x, shape)
        for x, whole in zip(arrays, is_whole, strict=True)
    )


@implements(np.unravel_index)
def _unravel_index(indices: Array, shape: Any) -> tuple[Array, ...]:
    on_samples(np.unravel_index, indices, 2)
    rest, coordinates = indices.astype(np.int64), list[Array]()
    is_inside = rest >= 0
    for length in reversed(entries(shape)):
        rest, coordinate = divmod(rest, length)
        coordinates.insert(0, coordinate)
    indices.graph.require(
        ops.all(is_inside & (rest == 0)), "an index is out of range for the shape to unravel."
    )
    return tuple(coordinates)


def _sliding(flips: bool, a: Array, v: Array, mode: str) -> Array:
    """Only with a few taps, which become shifted slices."""
    x, taps = as_arrays([a, v])
    dtype = on_samples(np.convolve, x, taps, mode).dtype
    if x.ndim != 1 or taps.ndim != 1 or dtype.kind != "f" or mode not in ("full", "same", "valid"):
        raise unsupported("this convolution")
    if not isinstance(count := taps.size, int) or not 0 < count <= _MOST_TAPS or not x.size >= count:
        raise unsupported("a convolution with that many taps")
    widths = {"full": (count - 1, count - 1), "same": (count // 2, (count - 1) // 2), "valid": (0, 0)}[mode]
    length, taps = x.size + sum(widths) - count + 1, as_type(taps[::-1] if flips else taps, dtype)
    x = np.pad(as_type(x, dtype), widths)
    # A tap that is not finite must not meet the padding.
    inside = np.pad(ops.broadcast_to(taps.graph.constant(np.True_), x.size - sum(widths)), widths)
    terms = [ops.where(inside[n : n + length], x[n : n + length] * taps[n], 0.0) for n in range(count)]
    return functools.reduce(np.add, terms)


implements(np.convolve)(lambda a, v, mode="full": _sliding(True, a, v, mode))
implements(np.correlate)(lambda a, v, mode="valid": _sliding(False, a, v, mode))


def _windows(x: Array, window_shape: Any, axis: Any = None) -> Array:
    widths, axes = entries(as_parameter(window_shape)), as_axes(axis, x.ndim, "sliding_window_view")
    if len(widths) != len(axes) or not all(
        0 < width <= x.shape[n] for n, width in zip(axes, widths, strict=True)
    ):
        raise DefinitionError("a window needs a width for each of its axes, and has to fit the array.")
    rank, indices = x.ndim + len(axes), []
    for n, length in enumerate(x.shape):
        width = widths[axes.index(n)] if n in axes else 1
        index = x.graph.arange(length - width + 1)[(..., *[None] * (rank - n - 1))]
        if n in axes:
            index = index + x.graph.arange(width)[(..., *[None] * (len(axes) - axes.index(n) - 1))]
        indices.append(index)
    return x.copy_of_view(x[tuple(indices)], "a sliding window")


implements(np.lib.stride_tricks.sliding_window_view)(_windows)
