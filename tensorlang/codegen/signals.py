"""Keep Ctrl-C, and any other signal that Python handles, out of code that an exception must not cut short."""

from __future__ import annotations

import contextlib
import inspect
import signal
import threading
from _signal import getsignal  # type: ignore[import-not-found]  # without the enums, which cost far more
from collections.abc import Iterator
from types import FrameType

_SIGNALS: list[int] = sorted(signal.valid_signals())


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Their handlers run when the block ends. As a decorator, it also covers the finalizers of the locals.

    Between two of llvmlite's lines, an exception leaves LLVM's lock held, or an object with two owners.
    """
    if threading.current_thread() is not threading.main_thread():  # the only one that runs handlers
        yield
        return
    handlers = {number: handler for number in _SIGNALS if callable(handler := getsignal(number))}
    arrived: set[int] = set()  # without their frames, whose locals would outlive the block
    is_holding = False

    def hold(number: int, frame: FrameType | None) -> None:
        if is_holding:
            arrived.add(number)
        else:  # the handlers are being swapped, which this one may cut short
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, hold)
        is_holding = True
        yield
    finally:
        is_holding = False
        for number, handler in handlers.items():
            signal.signal(number, handler)
        with contextlib.ExitStack() as deliveries:  # each runs, even if another has raised
            for number in arrived:
                deliveries.callback(handlers[number], number, inspect.currentframe())
