"""LLVM and sympy recurse deeply, and a thread whose stack overflows ends the process."""

from __future__ import annotations

import contextvars
import functools
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tensorlang import system
from tensorlang.system.forks import wait_for_at_fork

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_ENOUGH, _LARGE = 1 << 20, 8 << 20  # bytes
_this_thread = threading.local()
_setting_size = threading.RLock()
wait_for_at_fork(_setting_size)


def start_with_large_stack(thread: threading.Thread) -> None:
    with _setting_size:
        usual = threading.stack_size(_LARGE)
        try:
            thread.start()
        finally:
            threading.stack_size(usual)


def on_large_stack(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A thread with a small one waits for another to make the call, so it must hold no lock that needs."""

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        if not hasattr(_this_thread, "stack_size"):
            _this_thread.stack_size = system.stack_size()
        if _this_thread.stack_size >= _ENOUGH:
            return function(*arguments, **named)
        results, errors = list[Result](), list[BaseException]()

        def attempt() -> None:
            try:
                results.append(function(*arguments, **named))
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=contextvars.copy_context().run, args=(attempt,), name="tensorlang")
        start_with_large_stack(thread)
        thread.join()
        if errors:
            raise errors.pop()
        return results[0]

    return call
