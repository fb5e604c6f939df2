"""Which subclasses of arrays, numbers and sequences a trace can treat as it does their base."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlang.errors import ArgumentError

# These make, print or store an object, and have no say in arithmetic.
_HARMLESS = {
    *("__new__", "__init__", "__array_finalize__", "__doc__", "__module__", "__slots__", "__repr__"),
    *("__str__", "__format__", "__dir__", "__hash__", "__reduce__", "__reduce_ex__", "__setstate__"),
}


def overridden(kind: type) -> str | None:
    """A method that it changes of the NumPy or builtin class that it derives from, if there is one."""
    base = next(each for each in kind.__mro__ if _is_basic(each))
    own = (each for each in kind.__mro__[: kind.__mro__.index(base)] if each is not np.memmap)
    return next(
        (name for each in own for name in vars(each) if name not in _HARMLESS and hasattr(base, name)), None
    )


def _is_basic(kind: type) -> bool:
    return kind in (np.ndarray, int, float, object) or (
        np.generic in kind.__mro__[1:] and kind.__module__ in ("numpy", "ml_dtypes")
    )


def check_array(value: object, error: Callable[[str], Exception] = ArgumentError) -> None:
    if isinstance(value, np.ndarray | np.generic) and (method := overridden(type(value))):
        advice = ".filled(value)" if np.ma.isMaskedArray(value) else "np.asarray of it"
        kind = "masked array" if np.ma.isMaskedArray(value) else type(value).__name__
        raise error(
            f"tl.jit cannot take a {kind}, whose own {method} and the like would be ignored. Use {advice}."
        )


def check_stateless(value: object) -> None:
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
    check_stateless(sequence)
    if kind.__iter__ not in (tuple.__iter__, list.__iter__):
        raise ArgumentError(f"tl.jit cannot take a {kind.__name__} apart, since it has its own __iter__.")
    if issubclass(kind, list):
        result = list.__new__(kind)
        list.extend(result, items)
        return result
    is_of_c = isinstance(kind.__new__, type(len)) and kind.__new__ is not tuple.__new__  # such as torch.Size
    return kind(items) if is_of_c else tuple.__new__(kind, items)
