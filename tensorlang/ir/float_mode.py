"""Arithmetic whose result is kept must not depend on the floating-point mode of the thread that did it.

A library may have set that thread to flush subnormals or to round another way, and may set it back later.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable

from tensorlang.errors import Parameters, Result

_FE_DFL_ENV = ctypes.c_void_p(-1)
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
        ctypes.pythonapi.fegetenv(saved)
        try:
            ctypes.pythonapi.fesetenv(_FE_DFL_ENV)
            return function(*arguments, **named)
        finally:
            ctypes.pythonapi.fesetenv(saved)

    return call
