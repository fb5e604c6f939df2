"""One source under each library. These functions run in that library's worker."""

from __future__ import annotations

import copy
import time
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.harness import clock
from benchmarks.textbook import PROGRAMS

Function = Callable[..., Any]


def _with_tensorlang(function: Function) -> Function:
    import tensorlang as tl

    return tl.jit(function)


def _with_numba(function: Any, parallel: bool, cache: bool = True) -> Function:
    import numba

    warnings.simplefilter("ignore", numba.NumbaWarning)
    twin = types.FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
    twin.__qualname__ += "_parallel" * parallel  # Numba's cache does not tell its options apart
    return numba.njit(twin, parallel=parallel, cache=cache)  # type: ignore[no-any-return]


OURS, NUMPY, NUMBA = "tl.jit", "NumPy", "Numba"
COMPILERS: dict[str, Callable[[Function], Function]] = {
    OURS: _with_tensorlang,
    NUMPY: lambda function: function,
    NUMBA: lambda function: _with_numba(function, parallel=False),
    "Numba parallel": lambda function: _with_numba(function, parallel=True),
}

_prepared: dict[str, tuple[Function, tuple[Any, ...]]] = {}


def outcome(function: Function, arguments: tuple[Any, ...]) -> list[Any]:
    """Its results, and its arguments as it leaves them."""
    results = function(*(arguments := copy.deepcopy(arguments)))
    return [x for x in (*(results if type(results) is tuple else [results]), *arguments) if x is not None]


def agrees(found: list[Any], expected: list[Any]) -> bool:
    def is_close(a: Any, b: Any) -> bool:
        tolerance = 1e-4 if np.asarray(b).dtype == np.float32 else 1e-7
        return np.shape(a) == np.shape(b) and np.allclose(a, b, tolerance, tolerance / 100, equal_nan=True)

    return len(found) == len(expected) and all(map(is_close, found, expected))


def prepare(label: str, name: str) -> list[Any]:
    program = PROGRAMS[name]
    _prepared[label] = COMPILERS[label](program.function), program.arguments(program.size)
    return outcome(*_prepared[label])


def take_turn(label: str) -> list[float]:
    """Each call gets the same arguments, which are put back between calls."""
    function, start = _prepared[label]
    arguments, times = copy.deepcopy(start), list[float]()
    with clock.caller_apart():
        while len(times) < 2 or sum(times[1:]) < clock.TURN_SECONDS:
            for array, old in zip(arguments, start, strict=True):
                if isinstance(array, np.ndarray):
                    array[...] = old
            began = time.perf_counter()
            function(*arguments)
            times.append(time.perf_counter() - began)
    return times[1:]


def first_call(label: str, name: str) -> float:
    """In a process that has imported the library and compiled nothing, with no cache. In seconds of CPU."""
    program = PROGRAMS[name]
    function = (
        _with_tensorlang(program.function) if label == OURS else _with_numba(program.function, False, False)
    )
    arguments = program.arguments(program.size)
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began
