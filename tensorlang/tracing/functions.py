"""What NumPy's other functions record. Each takes NumPy's parameters in NumPy's order, as far as it goes."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.value import Value
from tensorlang.ir.printer import show_shape
from tensorlang.ops.sizes import as_axes, as_axis, as_integer, entries, is_one
from tensorlang.tracing.ufuncs import unsupported

Array = Any  # a traced value, or an array or a number that meets one
_FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def call(function: Callable[..., Any], given: Sequence[Any], named: dict[str, Any]) -> Any:
    name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
    if function not in _FUNCTIONS:
        raise unsupported(name)
    named = {key: value for key, value in named.items() if key != "out" or value is not None}
    try:
        inspect.signature(_FUNCTIONS[function]).bind(*given, **named)
    except TypeError as error:
        raise unsupported(f"this call of {name} ({error})") from None
    return _FUNCTIONS[function](*given, **named)


def _stands_for(*functions: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(recorder: Callable[..., Any]) -> Callable[..., Any]:
        _FUNCTIONS.update(dict.fromkeys(functions, recorder))
        return recorder

    return register


def _arrays(given: Sequence[Array]) -> list[Array]:
    """Each as a traced value, as `np.asarray` would make it."""
    graph = next(each.graph for each in given if isinstance(each, Value))
    return [each if isinstance(each, Value) else graph.constant(each) for each in given]


def _as_type(x: Array, dtype: Any) -> Array:
    return x if dtype is None else x.astype(dtype)


def _strong(x: Array) -> Array:
    """NumPy's functions make a Python scalar one of their own, which is no longer weak."""
    return x.astype(x.dtype) if isinstance(x, Value) and x.node.type.weak else x


def _accumulating(operator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, axis=None, dtype=None, *, keepdims=False: operator(a, axis, keepdims, dtype)


def _selecting(operator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, axis=None, *, keepdims=False: operator(a, axis, keepdims)


@_stands_for(np.mean)
def _mean(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return _as_type(ops.mean(_as_type(a, dtype), axis, keepdims), dtype)


@_stands_for(np.var)
def _var(a: Array, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    return _as_type(ops.var(_as_type(a, dtype), axis, keepdims, ddof), dtype)


@_stands_for(np.std)
def _std(a: Array, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    return ops.sqrt(_var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@_stands_for(np.linalg.norm)
def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = x.astype(np.float64) if x.dtype.kind in "biu" else x
    is_vector = len(as_axes(axis, x.ndim, "norm")) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return ops.sqrt(ops.sum(x * x, axis, keepdims))
    if not is_vector or isinstance(ord, Value) or ord not in (1, math.inf):
        raise unsupported(f"np.linalg.norm of a {'vector' if is_vector else 'matrix'} with ord={ord}")
    return (ops.sum if ord == 1 else ops.max)(abs(x), axis, keepdims)


@_stands_for(np.where)
def _where(condition: Array, x: Array, y: Array, /) -> Array:
    return _strong(ops.where(condition, x, y))


@_stands_for(np.clip)
def _clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    return ops.clip(_strong(a), min if a_min is None else a_min, max if a_max is None else a_max)


@_stands_for(np.round, np.around)
def _round(a: Array, decimals: int = 0) -> Array:
    scale = 10.0 ** abs(as_integer(decimals, "the decimals of round"))
    if decimals < 0:
        return (ops.rint(a / scale) * scale).astype(a.dtype)
    return +a if a.dtype.kind in "iu" else ops.rint(_strong(a) * scale) / scale


@_stands_for(np.tensordot)
def _tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = _arrays([a, b])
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


@_stands_for(np.dot)
def _dot(a: Array, b: Array) -> Array:
    a, b = _arrays([a, b])
    if not a.ndim or not b.ndim:
        return a.astype(a.dtype) * b.astype(b.dtype)
    return a @ b if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@_stands_for(np.outer)
def _outer(a: Array, b: Array) -> Array:
    a, b = _arrays([a, b])
    return a.reshape(a.size, 1) * b.reshape(b.size)


@_stands_for(np.expand_dims)
def _expand_dims(a: Array, axis: Any) -> Array:
    rank = a.ndim + len(entries(axis))
    new, sizes = as_axes(axis, rank, "expand_dims"), iter(a.shape)
    return a.reshape([1 if n in new else next(sizes) for n in range(rank)])


@_stands_for(np.squeeze)
def _squeeze(a: Array, axis: Any = None) -> Array:
    named = as_axes(axis, a.ndim, "squeeze")
    dropped = [n for n in named if a.shape[n] == 1]
    if axis is not None and len(dropped) < len(named):
        raise DefinitionError(f"cannot squeeze axis {axis} of the shape {show_shape(a.shape)}: it is not 1.")
    return a.reshape([size for n, size in enumerate(a.shape) if n not in dropped])


@_stands_for(np.moveaxis)
def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    old, new = as_axes(source, a.ndim, "moveaxis"), as_axes(destination, a.ndim, "moveaxis")
    if len(old) != len(new):
        raise DefinitionError(
            f"moveaxis needs a destination for each source, found {source} and {destination}."
        )
    moved, others = dict(zip(new, old, strict=True)), (n for n in range(a.ndim) if n not in old)
    return ops.transpose(a, [moved[n] if n in moved else next(others) for n in range(a.ndim)])


@_stands_for(np.swapaxes)
def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    first, second = (as_axis(axis, a.ndim, "swapaxes") for axis in (axis1, axis2))
    return ops.transpose(a, [{first: second, second: first}.get(n, n) for n in range(a.ndim)])


@_stands_for(np.flip)
def _flip(m: Array, axis: Any = None) -> Array:
    axes = as_axes(axis, m.ndim, "flip")
    return ops.slice(m, [None] * len(axes), [None] * len(axes), [-1] * len(axes), axes)


@_stands_for(np.concatenate)
def _concatenate(arrays: Sequence[Array], /, axis: int | None = 0) -> Array:
    parts = _arrays(arrays)
    return ops.concatenate([x.reshape(x.size) for x in parts] if axis is None else parts, axis or 0)


@_stands_for(np.stack)
def _stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    return ops.concatenate([_expand_dims(each, axis) for each in _arrays(arrays)], axis)


def _at_least(rank: int, arrays: Sequence[Array]) -> list[Array]:
    return [x.reshape([1] * (rank - x.ndim) + list(x.shape)) for x in _arrays(arrays)]


@_stands_for(np.hstack)
def _hstack(tup: Sequence[Array]) -> Array:
    parts = _at_least(1, tup)
    return ops.concatenate(parts, min(parts[0].ndim - 1, 1))


@_stands_for(np.split)
def _split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    cuts = indices_or_sections
    if isinstance(cuts, int | np.integer):
        length, count = (
            ary.shape[as_axis(axis, ary.ndim, "split")],
            as_integer(cuts, "the sections of split", 1),
        )
        if length % count != 0:
            raise DefinitionError(f"cannot split a size of {length} into {count} equal sections.")
        return [
            ops.slice(ary, n * (length // count), (n + 1) * (length // count), 1, axis) for n in range(count)
        ]
    return [ops.slice(ary, *ends, 1, axis) for ends in itertools.pairwise([None, *entries(cuts), None])]


@_stands_for(np.roll)
def _roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return _roll(a.reshape(a.size), shift, 0).reshape(a.shape)
    result = +a
    for distance, along in np.broadcast(shift, axis):
        length = a.shape[as_axis(along, a.ndim, "roll")]
        cut = -int(distance) if length > abs(distance) else -int(distance) % max(length, 1)
        if not isinstance(cut, int) or cut:
            halves = ops.slice(result, cut, None, 1, along), ops.slice(result, None, cut, 1, along)
            result = ops.concatenate(halves, along)
    return result


@_stands_for(np.diff)
def _diff(a: Array, n: int = 1, axis: int = -1) -> Array:
    subtract = ops.not_equal if a.dtype == np.bool_ else ops.subtract
    for _ in range(as_integer(n, "the order of diff", 0)):
        a = subtract(ops.slice(a, 1, None, 1, axis), ops.slice(a, None, -1, 1, axis))
    return a


@_stands_for(np.tile)
def _tile(A: Array, reps: Any) -> Array:
    (x,) = _at_least(len(entries(reps)), [A])
    pairs = list(zip([1] * (x.ndim - len(entries(reps))) + entries(reps), x.shape, strict=True))
    spread = ops.broadcast_to(_expand_dims(x, range(0, 2 * x.ndim, 2)), [n for pair in pairs for n in pair])
    return +spread.reshape([count * size for count, size in pairs])


@_stands_for(np.repeat)
def _repeat(a: Array, repeats: int, axis: int | None = None) -> Array:
    x = a.reshape(a.size) if axis is None else a
    along = as_axis(axis or 0, x.ndim, "repeat")
    before, length, after = x.shape[:along], x.shape[along], x.shape[along + 1 :]
    spread = ops.broadcast_to(_expand_dims(x, along + 1), (*before, length, repeats, *after))
    return +spread.reshape((*before, length * repeats, *after))


@_stands_for(np.reshape)
def _reshape(a: Array, shape: Any, order: str = "C") -> Array:
    if order != "C":
        raise unsupported(f"reshaping with order={order!r}")
    return ops.reshape(a, shape)


@_stands_for(np.result_type)
def _result_type(*given: Any) -> Any:
    def example(x: Value) -> Any:
        return np.zeros((), x.dtype).item() if x.node.type.weak else x.dtype  # type: ignore[arg-type]

    return np.result_type(*(example(x) if isinstance(x, Value) else x for x in given))


@_stands_for(np.full_like)
def _full_like(a: Array, fill_value: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    fill = _arrays([a, fill_value])[1].astype(a.dtype if dtype is None else dtype)
    return +ops.broadcast_to(fill, a.shape if shape is None else shape)


def _filling(value: int) -> Callable[..., Any]:
    return lambda a, dtype=None, *, shape=None: _full_like(a, value, dtype, shape=shape)


def _triangle(keeps: Callable[..., Any], m: Array, k: int = 0) -> Array:
    rows, columns = (m.graph.arange(size) for size in (m.shape[-min(m.ndim, 2)], m.shape[-1]))
    return ops.where(keeps(columns - rows[:, None], k), m, False)


_FUNCTIONS |= {
    np.sum: _accumulating(ops.sum),
    np.prod: _accumulating(ops.prod),
    np.max: _selecting(ops.max),
    np.amax: _selecting(ops.max),
    np.min: _selecting(ops.min),
    np.amin: _selecting(ops.min),
    np.argmax: _selecting(ops.argmax),
    np.argmin: _selecting(ops.argmin),
    np.any: _selecting(ops.any),
    np.all: _selecting(ops.all),
    np.count_nonzero: _selecting(lambda a, *how: ops.sum(a != 0, *how)),
    np.cumsum: lambda a, axis=None, dtype=None: ops.cumsum(a, axis, dtype),
    np.einsum: lambda subscripts, *operands, optimize=False: ops.einsum(subscripts, *operands),
    np.inner: lambda a, b: _tensordot(a, b, (-1, -1)),
    np.take: lambda a, indices, axis=None: ops.take(a, indices, axis),
    np.pad: lambda array, pad_width, mode="constant", *, constant_values=0: ops.pad(
        array, pad_width, mode, constant_values
    ),
    np.transpose: lambda a, axes=None: ops.transpose(a, axes),
    np.matrix_transpose: lambda x: _swapaxes(x, -1, -2),
    np.ravel: lambda a, order="C": a.ravel(order),
    np.broadcast_to: lambda array, shape: ops.broadcast_to(array, shape),
    np.vstack: lambda tup: ops.concatenate(_at_least(2, tup)),
    np.tril: functools.partial(_triangle, ops.less_equal),
    np.triu: functools.partial(_triangle, ops.greater_equal),
    np.zeros_like: _filling(0),
    np.empty_like: _filling(0),
    np.ones_like: _filling(1),
    np.copy: lambda a, order="K": a.astype(a.dtype),
    np.astype: lambda x, dtype, *, copy=True: x.astype(dtype, copy=copy),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
}
