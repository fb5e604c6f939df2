"""`type(x)` and `np.zeros(n)` ask nothing of a tracer, so such a call gets a stand-in, which answers for it.

The stand-in is among the user's globals for the length of one instruction, so it needs no source.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tensorlang.system.forks import wait_for_at_fork

lock = threading.RLock()  # two traces may have the same globals
wait_for_at_fork(lock)

_ABSENT = object()


class _Chain(NamedTuple):
    """A global, and the attributes that follow it."""

    name: str
    attributes: tuple[str, ...]
    is_called: bool


@functools.lru_cache(1 << 10)
def _chains(code: CodeType) -> Mapping[int, _Chain]:
    """By the offsets of the instructions that load the global."""
    found: dict[int, _Chain] = {}
    steps, starts = [], [0]
    for step in dis.get_instructions(code):
        if step.opname != "EXTENDED_ARG":
            steps.append(step)
            starts.append(-1)
        elif starts[-1] <= 0:
            starts[-1] = step.offset
    for n, step in enumerate(steps):
        if step.opname == "LOAD_GLOBAL":
            later = (steps[k] for k in range(n + 1, len(steps)))
            loads = list(itertools.takewhile(lambda x: x.opname in ("LOAD_ATTR", "LOAD_METHOD"), later))
            is_called = (
                any(map(_loads_callee, [step, *loads])) or steps[n + len(loads) + 1].opname == "PUSH_NULL"
            )
            chain = _Chain(step.argval, tuple(each.argval for each in loads), is_called)
            found |= {step.offset: chain, starts[n]: chain} if starts[n] > 0 else {step.offset: chain}
    return found


def _loads_callee(step: dis.Instruction) -> bool:
    has_flag = step.opname == "LOAD_GLOBAL" or sys.version_info >= (3, 12)
    return step.opname == "LOAD_METHOD" or (has_flag and bool((step.arg or 0) & 1))


class _ModuleWith:
    """A module or a ufunc with one attribute replaced. Other threads may see it, so it has the rest too."""

    def __init__(self, module: object, name: str, value: object) -> None:
        vars(self).update({"_ModuleWith__module": module, name: value})

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        return vars(self)["_ModuleWith__module"](*given, **named)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_ModuleWith__module"], name)


class CallPatch:
    """`stand_in(value, frame, is_called)` gives what that frame gets in place of a value."""

    def __init__(self, stand_in: Callable[[Any, FrameType, bool], Any]) -> None:
        self._stand_in = stand_in
        self._patched: tuple[dict[str, Any], str, object, object] | None = None

    def before_instruction(self, frame: FrameType) -> None:
        if (chain := _chains(frame.f_code).get(frame.f_lasti)) is None:
            return
        lock.acquire()
        old = frame.f_globals.get(chain.name, _ABSENT)
        value = frame.f_builtins.get(chain.name) if old is _ABSENT else old
        new = self._replaced(value, chain.attributes, frame, chain.is_called)
        if new is value:
            lock.release()
        else:
            self._patched = frame.f_globals, chain.name, old, new
            frame.f_globals[chain.name] = new

    def _replaced(self, value: Any, attributes: Sequence[str], frame: FrameType, is_called: bool) -> Any:
        if not attributes or not issubclass(type(value), ModuleType | np.ufunc):
            return self._stand_in(value, frame, is_called and not attributes)
        inner = (
            getattr(value, attributes[0], None) if type(value) is np.ufunc else vars(value).get(attributes[0])
        )
        new = self._replaced(inner, attributes[1:], frame, is_called)
        return value if new is inner else _ModuleWith(value, attributes[0], new)

    def remove(self) -> None:
        if self._patched is not None:
            namespace, name, old, new = self._patched
            if namespace.get(name) is new:
                namespace.pop(name) if old is _ABSENT else namespace.update({name: old})
            self._patched = None
            lock.release()
