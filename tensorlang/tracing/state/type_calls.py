"""`type(x)` asks nothing of x, so a tracer cannot answer it. The call gets another `type`, which can."""

from __future__ import annotations

import dis
import functools
import threading
from types import CodeType, FrameType
from typing import Any

from tensorlang.graph.value import GraphValue

_lock = threading.RLock()  # two traces may have the same globals


def _python_type(*given: Any, **named: Any) -> Any:
    is_tracer = len(given) == 1 and issubclass(type(given[0]), GraphValue)
    return getattr(given[0], "python_type", type(given[0])) if is_tracer else type(*given, **named)


@functools.lru_cache(1 << 10)
def calls_of_type(code: CodeType) -> frozenset[int]:
    """The offsets of the instructions that load it in order to call it."""
    found, start = set(), None
    for step in dis.get_instructions(code):
        start = step.offset if start is None else start
        if step.opname == "LOAD_GLOBAL" and step.argval == "type" and (step.arg or 0) & 1:
            found |= {start, step.offset}
        start = start if step.opname == "EXTENDED_ARG" else None
    return frozenset(found)


class TypeCallPatch:
    """That `type` is among the user's globals for the length of one instruction."""

    def __init__(self) -> None:
        self._globals: dict[str, Any] | None = None

    def before_instruction(self, frame: FrameType) -> None:
        self.remove()
        if frame.f_lasti in calls_of_type(frame.f_code):
            _lock.acquire()
            self._globals = frame.f_globals
            self._globals.setdefault("type", _python_type)

    def remove(self) -> None:
        if self._globals is not None:
            if self._globals.get("type") is _python_type:
                del self._globals["type"]
            self._globals = None
            _lock.release()
