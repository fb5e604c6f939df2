"""What NumPy's other functions record. Each takes NumPy's parameters in NumPy's order, as far as it goes."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.ir.printer import show_shape
from tensorlang.lang.dtypes import as_dtype, public_dtype
from tensorlang.lang.expression import Expr
from tensorlang.lang.pad import pairs
from tensorlang.ops.elementwise import complex_of
from tensorlang.ops.sizes import as_axes, as_axis, as_integer, entries, is_one, product, size
from tensorlang.tracing.functionalization import einsum_view
from tensorlang.tracing.operands import (
    as_operand,
    as_traced,
    as_type,
    by_assignment,
    by_filling,
    converted,
    has_numpy_type,
    is_weak,
    on_samples,
    sample,
    without_leading_ones,
)
from tensorlang.tracing.pytree import parts
from tensorlang.tracing.refusals import asking_numpy, unsupported
from tensorlang.tracing.resolution import same_shape, stored

Array = Any  # a traced value, or an array or a number that meets one
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def implements(*functions: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def trace_of(given: Sequence[Any]) -> Any:
    found = next((each.graph for each in parts(given) if isinstance(each, GraphValue)), None)
    if found is None:
        raise unsupported("a traced value in this place of the call")
    return found


def as_arrays(given: Sequence[Array]) -> list[Array]:
    """Each as a traced value, as `np.asarray` would make it."""
    given = list(given)
    return [as_traced(trace_of(given), each) for each in given]


def _returned(result: Array) -> Array:
    """An operator gives an array of rank 0, where most of NumPy's functions give a scalar."""
    return result.graph.scalar_or_array(result)


def _view(a: Array, result: Array, is_ravel: bool = False) -> Array:
    """A scalar has no memory to share, and its own methods leave it a scalar."""
    if a.is_scalar:
        return a.graph.array(result) if is_weak(a) else _returned(result)
    return a.shared(result, is_ravel)


def _into(out: Array, result: Array) -> Array:
    if out is None:
        return _returned(result)
    if not isinstance(out, GraphValue):
        raise unsupported("an out= that the function did not compute from its arguments")
    if not same_shape(result.shape, out.shape):
        raise DefinitionError(f"the result is {show_shape(result.shape)}, which is not the shape of {out!r}.")
    return stored(result, out)


def _reduced(
    ufunc: np.ufunc, a: Array, axis: Any, dtype: Any, out: Array, keepdims: bool, **more: Any
) -> Array:
    options = {"axis": axis, "dtype": dtype, "out": (out,), "keepdims": keepdims, **more}
    return trace_of([a, out]).apply_ufunc(ufunc, "reduce", [a], options)


def _accumulating(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda a, axis=None, dtype=None, out=None, keepdims=False, **more: _reduced(
        ufunc, a, axis, dtype, out, keepdims, **more
    )


def _selecting(ufunc: np.ufunc, dtype: Any = None) -> Callable[..., Any]:
    return lambda a, axis=None, out=None, keepdims=False, **more: _reduced(
        ufunc, a, axis, dtype, out, keepdims, **more
    )


def _locating(function: Callable[..., Any], operator: Callable[..., Any]) -> Callable[..., Any]:
    def locate(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
        on_samples(function, a, axis)
        return _returned(operator(a, axis if a.ndim else None, keepdims=keepdims))

    return locate


@implements(np.count_nonzero)
def _count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _reduced(np.add, a != 0, axis, None, None, keepdims)


def _running(ufunc: np.ufunc, name: str) -> Callable[..., Any]:
    def accumulate(a: Array, axis: Any = None, dtype: Any = None, out: Array = None) -> Array:
        x = as_traced(trace := trace_of([a, out]), a)
        x = ops.reshape(x, x.size) if x.ndim == 0 or (axis is None and x.ndim > 1) else x
        options = {"axis": 0 if axis is None else as_axis(axis, x.ndim, name), "dtype": dtype, "out": (out,)}
        return trace.apply_ufunc(ufunc, "accumulate", [x], options)

    return accumulate


implements(np.cumsum)(_running(np.add, "cumsum"))
implements(np.cumprod)(_running(np.multiply, "cumprod"))


@implements(np.mean)
def _mean(a: Array, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: bool = False) -> Array:
    x = as_traced(trace_of([a, out]), a)
    expected = on_samples(np.mean, x, axis, dtype).dtype
    if dtype is None and out is None:
        return _returned(ops.mean(x, axis, keepdims=keepdims))
    if dtype is None and (x.dtype.kind in tuple("biu") or x.dtype == np.float16):
        dtype = np.promote_types(expected, np.float32)
    total = _reduced(np.add, x, axis, dtype, out, keepdims)
    count = product(x.shape[n] for n in as_axes(axis, x.ndim, "mean"))
    return _into(out, as_type(total / as_traced(x.graph, count), total.dtype))


@implements(np.var)
def _var(
    a: Array, axis: Any = None, dtype: Any = None, out: Array = None, ddof: int = 0, keepdims: bool = False
) -> Array:
    x = as_traced(trace_of([a, out]), a)
    usual = on_samples(np.var, x, axis).dtype
    wanted = [np.dtype(each) for each in (dtype, getattr(out, "dtype", None)) if each is not None]
    if any(each.kind in "biu" or x.dtype.kind == "c" for each in wanted):
        raise unsupported("a variance in that type")
    x = as_type(x, np.result_type(usual, *wanted)) if wanted else x
    return _into(out, as_type(ops.var(x, axis, keepdims=keepdims, ddof=ddof), dtype))


@implements(np.std)
def _std(
    a: Array, axis: Any = None, dtype: Any = None, out: Array = None, ddof: int = 0, keepdims: bool = False
) -> Array:
    return _into(out, ops.sqrt(_var(a, axis, dtype, out, ddof, keepdims)))


@implements(np.linalg.norm)
def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if isinstance(ord, GraphValue):
        raise unsupported("np.linalg.norm with an ord= that is data")
    on_samples(np.linalg.norm, x, ord, axis)
    x = as_type(x, np.float64 if x.dtype.kind in tuple("biu") else x.dtype)
    is_vector = len(as_axes(axis, x.ndim, "norm")) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        squares = ops.real(x) * ops.real(x) + ops.imag(x) * ops.imag(x) if x.dtype.kind == "c" else x * x
        return _returned(ops.sqrt(ops.sum(squares, axis, keepdims=keepdims)))
    if not is_vector or ord not in (1, math.inf):
        raise unsupported(f"np.linalg.norm of a {'vector' if is_vector else 'matrix'} with ord={ord}")
    return _returned((ops.sum if ord == 1 else ops.max)(abs(x), axis, keepdims=keepdims))


@implements(np.where)
def _where(condition: Array, x: Array = ..., y: Array = ..., /) -> Array:
    if x is ... and y is ...:
        return np.nonzero(condition)
    trace = trace_of([condition, x, y])
    condition, *sides = (as_operand(trace, each) for each in (condition, x, y))
    if all(map(has_numpy_type, sides)):
        dtype = on_samples(np.where, True, *sides).dtype

        def chosen(side: Any, dtype: Any) -> Any:  # it wraps a Python int that other functions refuse
            return np.where(True, side, np.zeros((), dtype))

        if dtype.kind in "iu":
            info = np.iinfo(dtype)
            sides = [
                converted(trace, side, dtype, chosen)
                if is_weak(side) and not (type(side) is int and info.min <= side <= info.max)
                else side
                for side in sides
            ]
        return trace.array(as_type(ops.where(condition, *sides), dtype))
    return trace.array(ops.where(condition, *sides))


@implements(np.clip)
def _clip(
    a: Array, a_min: Array = ..., a_max: Array = ..., out: Array = None, *, min: Array = ..., max: Array = ...
) -> Array:
    trace = trace_of([a, a_min, a_max, out, min, max])
    given = {"a_min": a_min, "a_max": a_max, "min": min, "max": max}
    bounds = {name: x if x is None else as_operand(trace, x) for name, x in given.items() if x is not ...}
    x = as_traced(trace, a)
    dtype = on_samples(np.clip, x, **bounds).dtype
    low, high = (bounds.get(f"a_{name}", bounds.get(name)) for name in ("min", "max"))
    if dtype.kind in "iu":  # a Python int beyond the type's range bounds nothing
        info = np.iinfo(dtype)
        low = None if isinstance(low, int | Expr) and is_weak(low) and low <= info.min else low
        high = None if isinstance(high, int | Expr) and is_weak(high) and high >= info.max else high
        low, high = (
            converted(trace, b, dtype) if isinstance(b, GraphValue | Expr) else b for b in (low, high)
        )
    result = ops.clip(x, low, high)
    result = as_type(result, dtype) if all(map(has_numpy_type, (x, low, high))) else result
    return _into(out, result if out is None else ops.broadcast_to(result, out.shape))


@implements(np.round, np.around)
def _round(a: Array, decimals: int = 0) -> Array:
    digits, x = abs(as_integer(decimals, "the decimals of round")), as_traced(a.graph, a)
    scale, example = float(f"1e{digits}"), sample(x)
    if (expected := on_samples(np.round, example, decimals)) is example:
        return x
    if x.dtype.kind == "c":
        return _returned(complex_of(*(_round(part, decimals) for part in (x.real, x.imag))))
    if decimals < 0:
        return _returned(as_type(ops.rint(x / scale) * scale, expected.dtype))
    if x.dtype.kind in tuple("iu"):
        return _returned(x)
    return _returned(ops.rint(x * scale) / scale if decimals else ops.rint(x))


@implements(np.tensordot)
def _tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = as_arrays([a, b])
    of_a, of_b = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    summed = as_axes(of_a, a.ndim, "tensordot"), as_axes(of_b, b.ndim, "tensordot")
    if len(summed[0]) != len(summed[1]):
        raise DefinitionError(f"tensordot must name as many axes of one array as of the other, found {axes}.")
    left, right = list(string.ascii_letters[: a.ndim]), list(string.ascii_letters[a.ndim :][: b.ndim])
    for own, other in zip(*summed, strict=True):
        if is_one(a.shape[own]) != is_one(b.shape[other]):  # einsum would broadcast
            raise DefinitionError(f"cannot sum products of {show_shape(a.shape)} and {show_shape(b.shape)}.")
        right[other] = left[own]
    return ops.einsum(f"{''.join(left)},{''.join(right)}", a, b)


@implements(np.dot)
def _dot(a: Array, b: Array, out: Array = None) -> Array:
    a, b = as_arrays([a, b])
    if out is not None:
        return _into(out, _dot(a, b))
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@implements(np.inner)
def _inner(a: Array, b: Array, /) -> Array:
    a, b = as_arrays([a, b])
    return _returned(_tensordot(a, b, (-1, -1))) if a.ndim and b.ndim else a * b


@implements(np.einsum)
def _einsum(subscripts: str, *operands: Array, dtype: Any = None, optimize: Any = False) -> Array:
    arrays = as_arrays(operands)
    if dtype is not None:
        on_samples(np.einsum, subscripts, *arrays, dtype=dtype)
    result = ops.einsum(subscripts, *(as_type(x, dtype) for x in arrays))
    if len(arrays) == 1 and result.ndim and einsum_view(subscripts, arrays[0].ndim) is not None:
        return _view(arrays[0], ops.einsum(subscripts, arrays[0]))
    return _returned(result)


@implements(np.take)
def _take(a: Array, indices: Array, axis: Any = None) -> Array:
    is_empty = isinstance(indices, list | tuple) and not indices
    x, indices = as_arrays([a, np.zeros(0, int) if is_empty else indices])
    return _returned(ops.take(x if x.ndim else ops.reshape(x, 1), indices, axis))


@implements(np.outer)
def _outer(a: Array, b: Array) -> Array:
    a, b = as_arrays([a, b])
    return a.reshape(a.size, 1) * b.reshape(b.size)


@implements(np.expand_dims)
def _expand_dims(a: Array, axis: Any) -> Array:
    rank = a.ndim + len(entries(axis))
    new, sizes = as_axes(axis, rank, "expand_dims"), iter(a.shape)
    x = a.graph.array(a) if a.is_scalar else a
    return _view(x, ops.reshape(x, [1 if n in new else next(sizes) for n in range(rank)]))


@implements(np.squeeze)
def _squeeze(a: Array, axis: Any = None) -> Array:
    on_samples(np.squeeze, a, axis)
    named = as_axes(axis if a.ndim else None, a.ndim, "squeeze")
    dropped = [n for n in named if a.shape[n] == 1]
    if axis is not None and len(dropped) < len(named):
        raise DefinitionError(f"cannot squeeze axis {axis} of the shape {show_shape(a.shape)}: it is not 1.")
    if not dropped and not a.is_scalar:
        return a
    return _reshape(a, [size for n, size in enumerate(a.shape) if n not in dropped])


@implements(np.transpose)
def _transpose(a: Array, axes: Any = None) -> Array:
    return _view(a, ops.transpose(a, axes))


@implements(np.moveaxis)
def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    on_samples(np.moveaxis, a, source, destination)
    old, new = as_axes(source, a.ndim, "moveaxis"), as_axes(destination, a.ndim, "moveaxis")
    moved, others = dict(zip(new, old, strict=True)), (n for n in range(a.ndim) if n not in old)
    return _transpose(a, [moved[n] if n in moved else next(others) for n in range(a.ndim)])


@implements(np.swapaxes)
def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    first, second = (as_axis(axis, a.ndim, "swapaxes") for axis in (axis1, axis2))
    return _transpose(a, [{first: second, second: first}.get(n, n) for n in range(a.ndim)])


@implements(np.flip)
def _flip(m: Array, axis: Any = None) -> Array:
    axes = as_axes(axis, m.ndim, "flip")
    return as_traced(m.graph, m)[tuple(slice(None, None, -1 if n in axes else None) for n in range(m.ndim))]


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Array], /, axis: int | None = 0) -> Array:
    given = list(arrays)
    pieces = as_arrays(given)
    if axis is None and any(map(is_weak, given)):  # only here does a Python scalar stay weak
        dtype = on_samples(
            np.result_type, *(a if is_weak(a) else b for a, b in zip(given, pieces, strict=True))
        )
        pieces = [as_type(x, dtype) for x in pieces]
    return ops.concatenate([x.reshape(x.size) for x in pieces] if axis is None else pieces, axis or 0)


@implements(np.stack)
def _stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    return ops.concatenate([_expand_dims(each, axis) for each in as_arrays(arrays)], axis)


def _at_least(rank: int, arrays: Sequence[Array]) -> list[Array]:
    return [ops.reshape(x, [1] * (rank - x.ndim) + list(x.shape)) for x in as_arrays(arrays)]


@implements(np.hstack)
def _hstack(tup: Sequence[Array]) -> Array:
    pieces = _at_least(1, tup)
    return ops.concatenate(pieces, min(pieces[0].ndim - 1, 1))


@implements(np.split)
def _split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    cuts = indices_or_sections
    if not isinstance(cuts, GraphValue) and not np.ndim(cuts):
        length, count = (
            ary.shape[as_axis(axis, ary.ndim, "split")],
            as_integer(int(cuts), "the sections of split", 1),
        )
        if length % count != 0:
            raise DefinitionError(f"cannot split a size of {length} into {count} equal sections.")
        return [
            _view(ary, ops.slice(ary, n * (length // count), (n + 1) * (length // count), 1, axis))
            for n in range(count)
        ]
    return [
        _view(ary, ops.slice(ary, *ends, 1, axis))
        for ends in itertools.pairwise([None, *entries(cuts), None])
    ]


@implements(np.roll)
def _roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return ops.reshape(_roll(ops.reshape(a, a.size), shift, 0), a.shape)
    on_samples(np.roll, a, shift, axis)
    result = a.graph.array(a)
    for distance, along in np.broadcast(shift, axis):
        length = a.shape[as_axis(along, a.ndim, "roll")]
        cut = -int(distance) if length > abs(distance) else -int(distance) % max(length, 1)
        if not isinstance(cut, int) or cut:
            halves = ops.slice(result, cut, None, 1, along), ops.slice(result, None, cut, 1, along)
            result = ops.concatenate(halves, along)
    return result


@implements(np.diff)
def _diff(a: Array, n: int = 1, axis: int = -1) -> Array:
    subtract = ops.not_equal if a.dtype == np.bool_ else ops.subtract
    for _ in range(as_integer(n, "the order of diff", 0)):
        axis = as_axis(axis, a.ndim, "diff")
        a = subtract(ops.slice(a, 1, None, 1, axis), ops.slice(a, None, -1, 1, axis))
    return a


def _check_counts(counts: Sequence[Any], role: str) -> None:
    for count in counts:
        if size(count, role) < 0:
            raise DefinitionError(f"{role} cannot be negative, found {count}.")


@implements(np.pad)
def _pad(array: Array, pad_width: Any, mode: str = "constant", *, constant_values: Any = ...) -> Array:
    x = as_traced(array.graph, array)
    if mode != "constant" and constant_values is not ...:
        raise DefinitionError(f"padding in mode {mode!r} takes no constant_values.")
    if not x.ndim:
        on_samples(np.pad, x, pad_width, mode)
        return x.graph.array(x)
    widths = pairs(pad_width, x, "width")
    _check_counts([width for pair in widths for width in pair], "the width of pad")
    if mode != "constant":
        if any(length == 0 and sum(pair) > 0 for length, pair in zip(x.shape, widths, strict=True)):
            raise DefinitionError(f"cannot pad an empty axis in mode {mode!r}.")
        return ops.pad(x, pad_width, mode)
    if constant_values is ...:
        constant_values = False if x.dtype == np.bool_ else 0
    elif has_numpy_type(x):
        with asking_numpy():
            fills = np.broadcast_to(constant_values, (x.ndim, 2))
            constant_values = [[by_assignment(each, x.dtype).item() for each in pair] for pair in fills]
    return ops.pad(x, pad_width, mode, constant_values)


@implements(np.tile)
def _tile(A: Array, reps: Any) -> Array:
    (x,) = _at_least(len(entries(reps)), [A])
    _check_counts(entries(reps), "the repeats of tile")
    factors = list(zip([1] * (x.ndim - len(entries(reps))) + entries(reps), x.shape, strict=True))
    spread = ops.broadcast_to(_expand_dims(x, range(0, 2 * x.ndim, 2)), [n for pair in factors for n in pair])
    return ops.reshape(spread, [count * size for count, size in factors])


@implements(np.repeat)
def _repeat(a: Array, repeats: int, axis: int | None = None) -> Array:
    _check_counts([repeats], "the repeats of repeat")
    x = ops.reshape(a, a.size) if axis is None or not a.ndim else a
    along = as_axis(axis or 0, x.ndim, "repeat")
    before, length, after = x.shape[:along], x.shape[along], x.shape[along + 1 :]
    spread = ops.broadcast_to(_expand_dims(x, along + 1), (*before, length, repeats, *after))
    return ops.reshape(spread, (*before, length * repeats, *after))


@implements(np.reshape)
def _reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    if order != "C" or copy is False:
        raise unsupported(f"reshaping with {'copy=False' if order == 'C' else f'order={order!r}'}")
    result = ops.reshape(a, shape)
    return a.graph.array(result, is_contiguous=True) if copy else _view(a, result)


@implements(np.ravel)
def _ravel(a: Array, order: str = "C") -> Array:
    if order != "C":
        raise unsupported(f"reshaping with order={order!r}")
    return _view(a, ops.reshape(a, a.size), is_ravel=True)


@implements(np.broadcast_to)
def _broadcast_to(array: Array, shape: Any) -> Array:
    _check_counts(entries(shape), "the shape of broadcast_to")
    x = array.graph.array(array) if array.is_scalar else array
    result = _view(x, ops.broadcast_to(x, shape))
    result.ref.read_only = f"a broadcast to {show_shape(result.shape)}"
    return result


@implements(np.real)
def _real(val: Array) -> Array:
    return _part(val, ops.real) if val.dtype.kind == "c" else val


def _part(val: Array, operator: Any) -> Array:
    return _returned(operator(val)) if val.is_scalar else val.shared(operator(val))


@implements(np.imag)
def _imag(val: Array) -> Array:
    if val.dtype.kind == "c":
        return _part(val, ops.imag)
    if val.is_scalar:
        return sample(val).imag
    zeros = _full_like(val, 0)
    zeros.ref.read_only = "the imaginary part of a real array"
    return zeros


@implements(np.copy)
def _copy(a: Array, order: str = "K") -> Array:
    return a.graph.array(a).copy(order)


@implements(np.full_like)
def _full_like(
    a: Array, fill_value: Array, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Array:
    on_samples(np.empty_like, a, None, order)
    a.graph.keeps_axis_order &= order != "F"
    shape = a.shape if shape is None else entries(shape)
    _check_counts(shape, "a size")
    dtype = a.dtype if dtype is None else public_dtype(as_dtype(dtype))
    fill = converted(a.graph, fill_value, dtype, by_filling)
    return ops.broadcast_to(without_leading_ones(fill, len(shape)), shape)


def _filling(value: int) -> Callable[..., Any]:
    return lambda a, dtype=None, order="K", subok=True, shape=None: _full_like(
        a, value, dtype, order, subok, shape
    )


def _triangle(keeps: Callable[..., Any], m: Array, k: int = 0) -> Array:
    if not m.ndim or not isinstance(sample(k), int | np.integer):
        raise DefinitionError("a triangle needs at least one axis, and one integer for its diagonal.")
    rows, columns = (m.graph.arange(size) for size in (m.shape[-min(m.ndim, 2)], m.shape[-1]))
    return ops.where(keeps(columns - rows[:, None], k), m, False)


FUNCTIONS |= {
    np.sum: _accumulating(np.add),
    np.prod: _accumulating(np.multiply),
    **dict.fromkeys((np.max, np.amax), _selecting(np.maximum)),
    **dict.fromkeys((np.min, np.amin), _selecting(np.minimum)),
    np.any: _selecting(np.logical_or, bool),
    np.all: _selecting(np.logical_and, bool),
    np.argmax: _locating(np.argmax, ops.argmax),
    np.argmin: _locating(np.argmin, ops.argmin),
    np.matrix_transpose: lambda x: _swapaxes(x, -1, -2),
    np.vstack: lambda tup: ops.concatenate(_at_least(2, tup)),
    np.tril: functools.partial(_triangle, ops.less_equal),
    np.triu: functools.partial(_triangle, ops.greater_equal),
    np.zeros_like: _filling(0),
    np.empty_like: _filling(0),
    np.ones_like: _filling(1),
    np.astype: lambda x, dtype, *, copy=True: x.astype(dtype, copy=copy),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: product(a.shape[n] for n in as_axes(axis, a.ndim, "size")),
    **{  # their answers depend on types alone
        function: functools.partial(on_samples, function)
        for function in (np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj)
    },
}
