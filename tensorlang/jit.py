"""`@tl.jit`: run a NumPy function as a few fused kernels.

No answer depends on earlier calls. A call with new sizes or new state runs the function itself, on real ints
and the real state, and only the compiled code is shared. A later call skips that run if its arguments have
the same shapes, and a guard finds the state as it was.
"""

from __future__ import annotations

import collections
import copy
import functools
import os
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, overload

from tensorlang.errors import ArgumentError, TensorlangError, hide_our_frames, user_facing
from tensorlang.executor.model import Model
from tensorlang.graph.graph import Graph
from tensorlang.ir import plain
from tensorlang.lang.expression import array_tracer
from tensorlang.tracing.arguments import BeingTraced, flatten, without_sizes
from tensorlang.tracing.family import Family
from tensorlang.tracing.hidden import Hider
from tensorlang.tracing.original import Original
from tensorlang.tracing.prepared import Prepared
from tensorlang.tracing.recording import Invocation, Recording
from tensorlang.tracing.state.guard import STALE
from tensorlang.tracing.state.survey import Decorated
from tensorlang.tracing.variant import Variant

_MOST_REMEMBERED = 1 << 12  # calls, by their exact shapes
_MOST_STATES = 4  # for each of those
_MOST_FAMILIES = 256

_being_traced = array_tracer.get


@dataclass(eq=False)
class _Code:
    """What the copies of a function share."""

    fast_math: bool
    token: bytes = field(default_factory=lambda: os.urandom(16))
    families: dict[Hashable, Family] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def family(self, call: Invocation) -> Family:
        key = without_sizes(flatten(call.arguments, []))
        family = self.families.pop(key) if key in self.families else Family(call.shapes, self.fast_math)
        self.families[key] = family
        if len(self.families) > _MOST_FAMILIES:
            del self.families[next(iter(self.families))]
        return family


class Jitted(Decorated):
    """A function that runs as native kernels. Call it as you would the original."""

    def __init__(self, function: Callable[..., Any], code: _Code) -> None:
        if not callable(function):
            raise ArgumentError(f"tl.jit takes a function, found {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self._code = code
        self._guarded: dict[Hashable, tuple[Callable[..., Any], ...]] = {}
        self._hider = Hider()
        self._snapshots: dict[str, bytes] = {}
        self._runs_with_effects = 0

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        leaves: list[Any] = []
        try:
            if _being_traced():  # the outer function's guard has to cover this one's state
                raise BeingTraced
            key = (flatten((*given, named), leaves), None) if named else flatten(given, leaves)
            for guarded in self._guarded.get(key, ()):
                if (result := guarded(leaves, given, named)) is not STALE:
                    return result
            return self._trace_and_run(Invocation(self.__wrapped__, given, named), key)
        except BeingTraced:
            pass
        except TensorlangError as error:  # as `user_facing` does, without the cost of a call
            hide_our_frames(error)
            raise
        return self.__wrapped__(*given, **named)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def graph(self, /, *given: Any, **named: Any) -> Graph:
        """The optimized graph for these arguments. The state outside the function is fixed in it."""
        graph = self._fixed(Invocation(self.__wrapped__, given, named)).graph
        return graph.with_nodes(graph.nodes, graph.outputs)

    def build(self, /, *given: Any, **named: Any) -> Model:
        """That graph, built. Its `.kernels` print as their loops."""
        with self._code.lock:
            return self._fixed(Invocation(self.__wrapped__, given, named)).model

    def _trace_and_run(self, call: Invocation, key: Hashable) -> Any:
        with self._code.lock:
            first = Recording.of(call)
            self._runs_with_effects = self._runs_with_effects + 1 if first.effect else 0
            if first.effect:  # so its trace serves this call alone
                with first.stored.undone_on_error():
                    if self._runs_with_effects == 2:  # the first may only have filled a cache
                        _warn(f"tl.jit traces {call.name} at every call, which is slow: it {first.effect}.")
                    return self._prepare(first, first).run()
            prepared = self._prepare(first, self._hider.best(first))
            guarded = prepared.guarded(self._snapshots)
            if len(self._guarded) >= _MOST_REMEMBERED:
                self._guarded.clear()
            self._guarded[key] = (guarded, *self._guarded.get(key, ())[: _MOST_STATES - 1])
        return prepared.run()

    def _prepare(self, first: Recording, best: Recording) -> Prepared:
        prepared = Prepared(first, best, self._code.family(first.call))
        if prepared.objection:
            _warn(
                f"tl.jit compiles {first.call.name} again for each such size, since a Dim will not do: "
                f"{prepared.objection}"
            )
        return prepared

    @user_facing
    def _fixed(self, call: Invocation) -> Variant:
        with self._code.lock:
            first = Recording(call)
            with first.stored.undone_on_error():
                prepared = self._prepare(first, first)
                if first.stored.values:  # the state is owed their arrays
                    prepared.run()
            stands_alone = prepared.variant.trace.checks_its_sizes and not prepared.variant.passed
            return prepared.variant if stands_alone else Variant.of(first, self._code.fast_math)

    @functools.cached_property
    def _pickled(self) -> Original:
        return Original(self.__wrapped__, self, "_pickled")

    @property
    def _original(self) -> Callable[..., Any]:
        """Pickles of format 1 name this."""
        return self.__wrapped__

    def __reduce__(self) -> tuple[object, ...]:
        """The function goes as the pickler sends any function, and is traced again where it arrives."""
        settings = plain.dump((self._code.token, self._code.fast_math)).text
        _shared.setdefault(self._code.token, self._code)
        return load_jitted, (self._pickled.function, settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted:
        function = copy.deepcopy(self.__wrapped__, memo)  # which may hold this very object
        return memo.get(id(self)) or Jitted(function, self._code)

    def __repr__(self) -> str:
        return f"<jitted {self.__wrapped__!r}>"


def _warn(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("tensorlang."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


# A worker unpickles the same function for each task, and should compile it only once.
_shared: weakref.WeakValueDictionary[bytes, _Code] = weakref.WeakValueDictionary()
_recently_loaded: collections.deque[_Code] = collections.deque(maxlen=32)


def load_jitted(function: Callable[..., Any], settings: str) -> Jitted:
    """Pickles name this function, so it stays here."""
    token, fast_math = plain.load(settings)
    code = _shared.setdefault(token, _Code(fast_math, token))
    if code not in _recently_loaded:
        _recently_loaded.append(code)
    return Jitted(function, code)


@overload
def jit(function: Callable[..., Any], *, fast_math: bool = False) -> Jitted: ...
@overload
def jit(*, fast_math: bool = False) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, *, fast_math: bool = False) -> Any:
    """Trace a NumPy function into a Graph, and run that. Write `@tl.jit` or `@tl.jit(fast_math=True)`.

    Python floats are weak run-time scalars. Ints, bools, strings and None are static: a new value traces
    again. What the function reads from outside is read at each call, except an array in `tl.Constant`.
    """
    if function is None:
        return functools.partial(jit, fast_math=fast_math)
    return Jitted(function, _Code(bool(fast_math)))
