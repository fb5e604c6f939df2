"""A call's arguments and results: arrays and numbers, in any nesting of tuples, lists and dicts."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from tensorlang.errors import ArgumentError
from tensorlang.ir.types import DType
from tensorlang.lang.arguments import as_array
from tensorlang.lang.expression import Element, Expr, WholeArray, array_tracer
from tensorlang.lang.quantized import QuantizedArray
from tensorlang.lang.tensor import Constant
from tensorlang.tracing.refusals import check_array

_STATIC = (int, str, bytes, type(None), type, np.dtype, DType)


class BeingTraced(Exception):
    """An argument is a value or a size of a graph, so the function is part of that graph."""


class HasObjects(Exception):
    """An argument is an object that has to be opened or held first."""


def each_int(places: Collection[int]) -> Iterator[bool] | None:
    """For `flatten`: whether each int of a call in turn is at one of those places."""
    return map(places.__contains__, itertools.count()) if places else None


def is_data_int(value: object, are_data: Iterator[bool] | None) -> bool:
    return are_data is not None and type(value) is int and -(2**63) <= value < 2**63 and next(are_data)


def is_static(value: object) -> bool:
    return isinstance(value, _STATIC) and not isinstance(value, np.generic)


def flatten(
    values: Iterable[Any], leaves: list[Any], are_data: Iterator[bool] | None = None
) -> tuple[Hashable, ...]:
    """Add what a kernel takes to `leaves`, and return all that a trace may depend on."""
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is np.ndarray or kind is QuantizedArray:
            key.append((value.shape, value.dtype))
            leaves.append(value)
        elif kind is float or kind is complex or (are_data and is_data_int(value, are_data)):
            key.append(kind)
            leaves.append(value)
        elif is_static(value):
            if kind is not int and isinstance(value, int | str | bytes):
                _check_stateless(value)
            key.append((kind, value))
        elif isinstance(value, tuple | list):
            if kind is not tuple and kind is not list:
                _check_stateless(value)
            key.append((kind, flatten(value, leaves, are_data)))
        elif kind is dict:
            key.append((kind, tuple(value), flatten(value.values(), leaves, are_data)))
        elif isinstance(value, np.ndarray | np.generic) or hasattr(kind, "__dlpack__"):
            check_array(value, ArgumentError)
            key.append((kind, *flatten([as_array(value, "an argument")], leaves)))
        elif isinstance(value, WholeArray) or (isinstance(value, Expr) and array_tracer.get()):
            raise BeingTraced
        elif isinstance(value, Element) and not isinstance(value, Constant):
            raise ArgumentError(f"a jitted function takes arrays, and a {kind.__name__} has no values yet.")
        else:
            raise HasObjects
    return tuple(key)


def without_sizes(key: Any) -> Hashable:
    """A key of `flatten` with each array's rank in place of its shape."""
    if type(key) is not tuple:
        return key  # type: ignore[no-any-return]
    is_array = len(key) == 2 and type(key[0]) is tuple and isinstance(key[1], np.dtype | DType)
    return (len(key[0]), key[1]) if is_array else tuple(map(without_sizes, key))


def tree_map(
    value: Any,
    change: Callable[[Any, str], Any],
    name: str = "",
    is_leaf: Callable[[Any], bool] | None = None,
) -> Any:
    """The same nesting around `change(leaf, its name)`, which is called in the order of `flatten`."""
    if (type(value) is not dict and not isinstance(value, tuple | list)) or (is_leaf and is_leaf(value)):
        return change(value, name)
    if type(value) is dict:
        return {key: tree_map(item, change, f"{name}[{key!r}]", is_leaf) for key, item in value.items()}
    return rebuilt(value, [tree_map(item, change, f"{name}[{n}]", is_leaf) for n, item in enumerate(value)])


def parts(arguments: Iterable[Any]) -> list[Any]:
    """Each argument, and all that is nested in them."""
    found = list(arguments)
    for part in found:
        if type(part) is dict:
            found += part.values()
        elif isinstance(part, tuple | list):
            found += part
    return found


def _check_stateless(value: object) -> None:
    """A tuple, a list, an int or a string is known to a trace by its class and its contents alone."""
    has_state = getattr(value, "__dict__", None) or getattr(value, "__slots__", None)
    if has_state and not isinstance(value, type | enum.Enum):
        raise ArgumentError(
            f"tl.jit cannot take a {type(value).__name__} that has attributes of its own. Pass its parts."
        )


def rebuilt(sequence: Any, items: list[Any]) -> Any:
    """A tuple or list of the same class around other items. Its constructor has had its say already."""
    kind = type(sequence)
    if kind in (tuple, list):
        return kind(items)
    _check_stateless(sequence)
    if kind.__iter__ not in (tuple.__iter__, list.__iter__):
        raise ArgumentError(f"tl.jit cannot take a {kind.__name__} apart, since it has its own __iter__.")
    if issubclass(kind, list):
        result = list.__new__(kind)
        list.extend(result, items)
        return result
    is_of_c = isinstance(kind.__new__, type(len)) and kind.__new__ is not tuple.__new__  # such as torch.Size
    return kind(items) if is_of_c else tuple.__new__(kind, items)
