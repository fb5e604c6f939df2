"""NumPy's subscripts as operators: integers, slices, None, `...` and one array of integers."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorlang.errors import BoundsError, DefinitionError
from tensorlang.ir.printer import show_shape
from tensorlang.lang.expression import Expr
from tensorlang.lang.tensor import Tensor
from tensorlang.ops import views
from tensorlang.ops.gather import take
from tensorlang.ops.operator import Recorded
from tensorlang.ops.sizes import same_size, size


class Subscript(NamedTuple):
    """A slice, then a reshape that drops and adds axes of size 1, then at most one `take`."""

    window: dict[str, list[Any]]  # the arguments of `slice`
    sources: list[int | None]  # for each axis after the reshape, the axis that it was, or None if it is new
    table: tuple[Any, int, bool] | None  # the indices, their axis, and whether NumPy puts theirs first


def is_table(entry: Any) -> bool:
    return isinstance(entry, Recorded | list | tuple) or (
        isinstance(entry, np.ndarray | Tensor) and entry.ndim > 0
    )


def parse(x: Any, key: Any) -> Subscript:
    given = list(key) if isinstance(key, tuple) else [key]
    tables = [n for n, entry in enumerate(given) if is_table(entry)]
    picks = [n for n, e in enumerate(given) if not (e is None or e is ... or isinstance(e, slice))]
    dots = [n for n, entry in enumerate(given) if entry is ...]
    spare = x.ndim - sum(entry is not None and entry is not ... for entry in given)
    if spare < 0 or dots[1:]:
        raise DefinitionError(f"too many indices for the shape {show_shape(x.shape)}.")
    if tables[1:]:
        raise DefinitionError("a subscript may hold only one array of indices. Use take on each axis.")
    at = dots[0] if dots else len(given)
    given[at : at + 1] = [slice(None)] * spare
    window: dict[str, list[Any]] = {"starts": [], "stops": [], "steps": [], "axes": []}
    sources: list[int | None] = []
    table, axes = None, iter(range(x.ndim))
    for entry in given:
        if entry is None:
            sources.append(None)
            continue
        axis = next(axes)
        if is_table(entry):
            table = _indices(entry), len(sources), picks[-1] - picks[0] >= len(picks)
            entry = slice(None)
        if isinstance(entry, slice):
            sources.append(axis)
        else:
            entry = _one_element(entry, x.shape[axis], axis)
        if any(part is not None for part in (entry.start, entry.stop, entry.step)):
            for name, part in zip(window, (entry.start, entry.stop, entry.step, axis), strict=True):
                window[name].append(part)
    return Subscript(window, sources, table)


def _indices(entry: Any) -> Any:
    indices: Any = entry if isinstance(entry, Recorded | Tensor) else np.asarray(entry)
    if isinstance(entry, list | tuple) and not indices.size:
        return indices.astype(np.int64)
    if indices.dtype == np.bool_:
        raise DefinitionError(
            "a subscript cannot be a mask, since the shape would depend on data. Use where."
        )
    return indices


def _one_element(entry: Any, length: int | Expr, axis: int) -> slice:
    if isinstance(entry, bool | np.bool_ | str):
        raise DefinitionError(f"an index must be an integer, found {entry!r}.")
    index = size(entry, "an index")
    if isinstance(index, int) and isinstance(length, int) and not -length <= index < length:
        raise BoundsError(f"index {index} is out of range on axis {axis}, whose size is {length}.")
    return slice(index, None if same_size(index, -1) else index + 1)


def select(x: Any, key: Any) -> Any:
    window, sources, table = parse(x, key)
    result = views.slice(x, **window) if window["axes"] or sources == list(range(x.ndim)) else x
    if sources != list(range(x.ndim)):
        result = views.reshape(result, [1 if axis is None else result.shape[axis] for axis in sources])
    if table is None:
        return result
    indices, axis, goes_first = table
    result = take(result, indices, axis)
    own = range(axis, axis + indices.ndim)
    return (
        views.transpose(result, [*own, *range(axis), *range(own.stop, result.ndim)]) if goes_first else result
    )
