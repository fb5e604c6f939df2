"""Let pickle find a function whose name a decorator has taken."""

from __future__ import annotations

import functools
import pkgutil
import sys
import types
from collections.abc import Callable
from typing import Any


class PicklableFunction:
    """`function` is the function, or a twin that is named as an attribute of this object.

    The caller must make this object `wrapper`'s `attribute`. Pickle protocols before 4 reach a nested name
    through its owner, so that cannot be the wrapper, which is what they are in the middle of saving.
    """

    def __init__(self, function: Callable[..., Any], wrapper: object, attribute: str) -> None:
        self.function = function
        if not isinstance(function, types.FunctionType):
            return
        module: object = sys.modules.get(function.__module__)
        path = function.__qualname__.split(".")
        if functools.reduce(lambda owner, name: getattr(owner, name, None), path, module) is not wrapper:
            return
        self._address = f"{function.__module__}:{function.__qualname__}.{attribute}"
        self.function = twin = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
        )
        functools.update_wrapper(twin, function)
        twin.__kwdefaults__ = function.__kwdefaults__
        twin.__qualname__ = f"{function.__qualname__}.{attribute}.function"

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name, (self._address,)
