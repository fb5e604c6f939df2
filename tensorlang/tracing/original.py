"""Let pickle find a function whose name a decorator has taken."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any


def findable(function: Callable[..., Any], wrapper: object, attribute: str) -> Callable[..., Any]:
    """The function, or a twin that is named as `wrapper`'s attribute, which the caller must make it."""
    if not isinstance(function, types.FunctionType):
        return function
    module: object = sys.modules.get(function.__module__)
    path = function.__qualname__.split(".")
    if functools.reduce(lambda owner, name: getattr(owner, name, None), path, module) is not wrapper:
        return function
    twin = types.FunctionType(
        function.__code__, function.__globals__, argdefs=function.__defaults__, closure=function.__closure__
    )
    functools.update_wrapper(twin, function)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, f"{function.__qualname__}.{attribute}"
    return twin
