"""Arithmetic whose result is kept must not depend on the floating-point mode of the thread that did it.

A library may have set that thread to flush subnormals or to round another way, and may set it back later.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable

from tensorlang import system
from tensorlang.errors import Parameters, Result

_ENVIRONMENT_BYTES = 64  # room for any fenv_t
_LEAST_NORMAL, _EPSILON = sys.float_info.min, sys.float_info.epsilon


def in_default_float_mode(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    @functools.wraps(function)
    def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        keeps_subnormals = _LEAST_NORMAL / 2 > 0
        rounds_to_nearest = 1 + _EPSILON / 4 < 1 + _EPSILON * 0.75
        if keeps_subnormals and rounds_to_nearest:
            return function(*arguments, **named)
        saved = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
        system.function("fegetenv")(saved)
        try:
            system.function("fesetenv")(system.default_float_environment())
            return function(*arguments, **named)
        finally:
            system.function("fesetenv")(saved)

    return call
