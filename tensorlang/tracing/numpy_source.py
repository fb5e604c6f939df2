"""Many of NumPy's functions are short Python on top of the others. Those are traced as NumPy wrote them."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

TRACED_AS_WRITTEN = {
    getattr(np, name)
    for names in (
        "append array_split atleast_1d atleast_2d atleast_3d column_stack dstack hsplit vsplit dsplit",
        "fliplr flipud rot90 rollaxis unstack meshgrid ix_ take_along_axis put_along_axis",
        "trapezoid gradient polyval sinc angle isreal iscomplex isposinf isneginf fix",
    )
    for name in names.split()
}


class _Namespace(dict[str, Any]):
    """A module's globals, as its functions see them when they are traced."""

    def __init__(self, real: dict[str, Any], stand_in: Callable[[Any], Any]) -> None:
        super().__init__(__name__=real["__name__"], __builtins__=real["__builtins__"])
        self._real, self._stand_in = real, stand_in

    def __missing__(self, name: str) -> Any:
        return _replaced(self._real[name], self._stand_in)


class _Module:
    def __init__(self, module: types.ModuleType, stand_in: Callable[[Any], Any]) -> None:
        self._module, self._stand_in = module, stand_in

    def __getattr__(self, name: str) -> Any:
        return _replaced(getattr(self._module, name), self._stand_in)


def _replaced(value: Any, stand_in: Callable[[Any], Any]) -> Any:
    if isinstance(value, types.ModuleType):
        return _Module(value, stand_in)
    if isinstance(value, types.FunctionType) and value.__name__.startswith("_"):
        return as_written(value, stand_in)
    is_public = getattr(np, str(getattr(value, "__name__", None)), None) is value
    return stand_in(value) if is_public and not isinstance(value, type | np.ufunc) else value


@functools.cache
def as_written(function: Any, stand_in: Callable[[Any], Any]) -> Callable[..., Any]:
    source = getattr(function, "_implementation", function)
    namespace = _Namespace(source.__globals__, stand_in)
    twin = types.FunctionType(source.__code__, namespace, None, source.__defaults__, source.__closure__)
    twin.__kwdefaults__ = source.__kwdefaults__
    return twin
