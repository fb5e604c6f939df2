"""Subscripts that hold arrays of indices or masks."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorlang.errors import BoundsError, DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.ir.printer import show_shape
from tensorlang.lang.tensor import Constant
from tensorlang.ops.sizes import same_size
from tensorlang.tracing import selections
from tensorlang.tracing.known import is_known, known
from tensorlang.tracing.operands import as_traced, holds_tracer, without_leading_ones
from tensorlang.tracing.refusals import unsupported

Array = Any


def entries(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def is_advanced(key: Any) -> bool:
    arrays = GraphValue | np.ndarray | Constant
    return any(
        isinstance(entry, list | tuple | range)
        or (isinstance(entry, arrays) and entry.ndim > 0)
        or (isinstance(entry, arrays | np.bool_) and entry.dtype == np.bool_)
        for entry in entries(key)
    )


class Picks(NamedTuple):
    """What a subscript picks is `view[:, :, *indices]`, with `axis` colons."""

    view: Array
    indices: list[Array]
    axis: int

    @staticmethod
    def of(x: Array, key: Any) -> Picks:
        given = [_as_index(x.graph, entry) for entry in entries(key)]
        spare = x.ndim - sum(map(_axes_taken, given))
        if spare < 0 or sum(entry is ... for entry in given) > 1:
            raise DefinitionError(f"too many indices for the shape {show_shape(x.shape)}.")
        basic: list[Any] = []
        indices: dict[int, Array] = {}  # by their axes in the view
        axis = place = 0
        for entry in given:
            taken = spare if entry is ... else _axes_taken(entry)
            if _is_mask(entry):
                _check_mask(entry, x, axis)
                indices |= enumerate(selections.coordinates(entry if taken else entry[None]), place)
                basic += [slice(None)] * taken or [None]
            elif isinstance(entry, GraphValue):
                indices[place] = entry
                basic.append(slice(None))
            else:
                basic.append(entry)
            axis += taken
            place += taken if entry is ... else max(taken, 1) if _stays(entry) else 0
        is_whole = all(entry is ... or (isinstance(entry, slice) and entry == slice(None)) for entry in basic)
        view = x if is_whole else x[tuple(basic)]
        picking = [n for n, entry in enumerate(given) if isinstance(entry, GraphValue) or not _stays(entry)]
        if picking[-1] - picking[0] < len(picking):
            return Picks(view, list(indices.values()), min(indices))
        order = [*indices, *(n for n in range(view.ndim) if n not in indices)]  # NumPy puts their axes first
        return Picks(view.transpose(order), list(indices.values()), 0)

    def read(self) -> Array:
        self._check_known_indices()
        return selections.gathered(*self)

    def write(self, values: Array, combine: str = "last") -> None:
        """The values have the view's dtype."""
        self._check_known_indices()
        rank = self.view.ndim - len(self.indices) + max(each.ndim for each in self.indices)
        self.view.ref.write(selections.scattered(*self, without_leading_ones(values, rank), combine))

    def _check_known_indices(self) -> None:
        if any(isinstance(each.size, int) and not each.size for each in self.indices):
            return
        for each, length in zip(self.indices, self.view.shape[self.axis :], strict=False):
            if is_known(each) and isinstance(length, int):
                for index in int(np.min(known(each))), int(np.max(known(each))):
                    if not -length <= index < length:
                        raise BoundsError(f"index {index} is out of range for a size of {length}.")


def _as_index(trace: Any, entry: Any) -> Any:
    if isinstance(entry, bool):
        raise unsupported("True or False in a subscript")
    if isinstance(entry, list | tuple | range) and not holds_tracer(entry):
        entry = np.asarray(entry) if np.size(entry) else np.zeros(np.shape(entry), int)
    is_array = isinstance(entry, list | tuple | np.ndarray | np.bool_ | Constant | GraphValue)
    return as_traced(trace, entry) if is_array else entry


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, GraphValue) and entry.dtype == np.bool_


def _axes_taken(entry: Any) -> int:
    return entry.ndim if _is_mask(entry) else int(entry is not None and entry is not ...)


def _stays(entry: Any) -> bool:
    """Whether the view has an axis for it."""
    return entry is None or entry is ... or isinstance(entry, slice | GraphValue)


def _check_mask(mask: Array, x: Array, axis: int) -> None:
    trace = x.graph
    for own, size in zip(mask.shape, x.shape[axis:], strict=False):
        if not same_size(own, size) and (trace.is_data(own) or trace.is_data(size)):
            fits = trace.number(own) == trace.number(size)
            trace.require(fits, "a mask does not match the shape of its array.", BoundsError)
        elif own != size:
            raise DefinitionError(
                f"a mask of shape {show_shape(mask.shape)} does not match the shape {show_shape(x.shape)}."
            )
