"""`@tl.jit`: run a NumPy function as a few fused kernels.

No answer depends on earlier calls. A call with new sizes or new state runs the function itself, on real ints
and the real state, and only the compiled code is shared. A later call skips that run if its arguments have
the same shapes, or the function never asks for a shape, and a guard finds the state as it was.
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

from tensorlang.errors import ArgumentError, DefinitionError, TensorlangError, hide_our_frames, user_facing
from tensorlang.executor.model import Model
from tensorlang.executor.staged import StagedModel
from tensorlang.graph.graph import Graph
from tensorlang.graph.numpy_step import steps_in
from tensorlang.ir import plain
from tensorlang.lang.expression import array_tracer
from tensorlang.tracing.cache import VariantCache
from tensorlang.tracing.corrections import Corrections
from tensorlang.tracing.executable import Executable
from tensorlang.tracing.lifting import Lifter
from tensorlang.tracing.pickling import PicklableFunction
from tensorlang.tracing.pytree import BeingTraced, flatten, without_sizes
from tensorlang.tracing.state.guard import STALE
from tensorlang.tracing.state.read_set import Decorated
from tensorlang.tracing.traced_call import Invocation, TracedCall
from tensorlang.tracing.variant import Variant

_MOST_REMEMBERED = 1 << 12  # calls, by their exact shapes
_MOST_STATES = 4  # for each of those
_MOST_CACHES = 256
_MOST_CORRECTIONS = 8  # in one call

_being_traced = array_tracer.get


@dataclass(eq=False)
class _SharedCode:
    """What the copies of a function share."""

    fast_math: bool
    is_strict: bool = False
    token: bytes = field(default_factory=lambda: os.urandom(16))
    caches: dict[Hashable, VariantCache] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def cache(self, call: Invocation) -> VariantCache:
        key = without_sizes(flatten(call.arguments, []))
        cache = self.caches.pop(key) if key in self.caches else VariantCache(call.shapes, self.fast_math)
        self.caches[key] = cache
        if len(self.caches) > _MOST_CACHES:
            del self.caches[next(iter(self.caches))]
        return cache


class Jitted(Decorated):
    """A function that runs as native kernels. Call it as you would the original."""

    def __init__(self, function: Callable[..., Any], code: _SharedCode) -> None:
        if not callable(function):
            raise ArgumentError(f"tl.jit takes a function, found {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self._code = code
        self._guarded: dict[Hashable, tuple[Callable[..., Any], ...]] = {}
        self._for_any_size: dict[Hashable, tuple[tuple[Variant, Callable[..., Any]], ...]] = {}
        self._lifter, self._corrections = Lifter(), Corrections()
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
            for variant, guarded in self._for_any_size.get(without_sizes(key), ()):
                fits = variant.has_dims_for([getattr(leaf, "shape", ()) for leaf in leaves])
                if fits and (result := guarded(leaves, given, named)) is not STALE:
                    _remember(self._guarded, key, guarded)
                    return result
            return self._trace_and_run(self._invocation(given, named), key)
        except BeingTraced:
            pass
        except TensorlangError as error:  # as `user_facing` does, without the cost of a call
            if self._corrections.learn(error):
                return self._again(given, named, key)
            hide_our_frames(error)
            raise
        return self.__wrapped__(*given, **named)

    def _invocation(self, given: tuple[Any, ...], named: dict[str, Any]) -> Invocation:
        return Invocation(self.__wrapped__, given, named, self._corrections)

    @user_facing
    def _again(self, given: tuple[Any, ...], named: dict[str, Any], key: Hashable) -> Any:
        """A call whose data has shown a guess of its trace to be wrong."""
        for attempts_left in reversed(range(_MOST_CORRECTIONS)):
            self._guarded.clear()
            self._for_any_size.clear()
            try:
                return self._trace_and_run(self._invocation(given, named), key)
            except TensorlangError as error:
                if not (attempts_left and self._corrections.learn(error)):
                    raise
        return None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def graph(self, /, *given: Any, **named: Any) -> Graph:
        """The optimized graph for these arguments. The state outside the function is fixed in it."""
        graph = self._fixed(self._invocation(given, named)).graph
        return graph.with_nodes(graph.nodes, graph.outputs)

    def build(self, /, *given: Any, **named: Any) -> Model | StagedModel:
        """That graph, built. Its `.kernels` print as their loops."""
        with self._code.lock:
            return self._fixed(self._invocation(given, named)).model

    def _trace_and_run(self, call: Invocation, key: Hashable) -> Any:
        with self._code.lock:
            first = TracedCall.of(call)
            self._runs_with_effects = self._runs_with_effects + 1 if first.effect else 0
            if first.effect:  # so its trace serves this call alone
                with first.escaped.undone_on_error():
                    if self._runs_with_effects == 2:  # the first may only have filled a cache
                        _warn(f"tl.jit traces {call.name} at every call, which is slow: it {first.effect}.")
                    return self._executable(first, first).run()
            executable = self._executable(first, self._lifter.best(first))
            guarded = executable.guarded(self._snapshots)
            if key not in self._guarded and executable.serves_other_sizes():
                _remember(self._for_any_size, without_sizes(key), (executable.variant, guarded))
            _remember(self._guarded, key, guarded)
        return executable.run()

    def _executable(self, first: TracedCall, best: TracedCall) -> Executable:
        executable = Executable(first, best, self._code.cache(first.call))
        if self._code.is_strict and (step := next(steps_in(executable.variant.graph), None)):
            name = step.attributes["call"].partition("(")[0]
            raise DefinitionError(
                f"{name} would run in NumPy, which strict=True refuses.\n{step.attributes['line']}"
            )
        if executable.mismatch:
            _warn(
                f"tl.jit compiles {first.call.name} again for each such size, since a Dim will not do: "
                f"{executable.mismatch}"
            )
        return executable

    @user_facing
    def _fixed(self, call: Invocation) -> Variant:
        with self._code.lock:
            first = TracedCall(call)
            with first.escaped.undone_on_error():
                executable = self._executable(first, first)
                if first.escaped.values:  # the state is owed their arrays
                    executable.run()
            stands_alone = executable.variant.trace.checks_its_sizes and not executable.variant.passed
            return executable.variant if stands_alone else Variant.of(first, self._code.fast_math)

    @functools.cached_property
    def _pickled(self) -> PicklableFunction:
        return PicklableFunction(self.__wrapped__, self, "_pickled")

    @property
    def _original(self) -> Callable[..., Any]:
        """Pickles of format 1 name this."""
        return self.__wrapped__

    def __reduce__(self) -> tuple[object, ...]:
        """The function goes as the pickler sends any function, and is traced again where it arrives."""
        settings = plain.dump((self._code.token, self._code.fast_math, self._code.is_strict)).text
        _shared.setdefault(self._code.token, self._code)
        return load_jitted, (self._pickled.function, settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted:
        function = copy.deepcopy(self.__wrapped__, memo)  # which may hold this very object
        return memo.get(id(self)) or Jitted(function, self._code)

    def __repr__(self) -> str:
        return f"<jitted {self.__wrapped__!r}>"


def _remember(table: dict[Hashable, tuple[Any, ...]], key: Hashable, entry: object) -> None:
    if len(table) >= _MOST_REMEMBERED:
        table.clear()
    table[key] = (entry, *table.get(key, ())[: _MOST_STATES - 1])


def _warn(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("tensorlang."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


# A worker unpickles the same function for each task, and should compile it only once.
_shared: weakref.WeakValueDictionary[bytes, _SharedCode] = weakref.WeakValueDictionary()
_recently_loaded: collections.deque[_SharedCode] = collections.deque(maxlen=32)


def load_jitted(function: Callable[..., Any], settings: str) -> Jitted:
    """Pickles name this function, so it stays here."""
    token, fast_math, *later = plain.load(settings)
    code = _shared.setdefault(token, _SharedCode(fast_math, any(later), token))
    if code not in _recently_loaded:
        _recently_loaded.append(code)
    return Jitted(function, code)


@overload
def jit(function: Callable[..., Any], *, fast_math: bool = False, strict: bool = False) -> Jitted: ...
@overload
def jit(*, fast_math: bool = False, strict: bool = False) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, *, fast_math: bool = False, strict: bool = False) -> Any:
    """Trace a NumPy function into a Graph, and run that. Write `@tl.jit` or `@tl.jit(fast_math=True)`.

    Python floats are weak run-time scalars. Ints, bools, strings and None are static: a new value traces
    again. What the function reads from outside is read at each call, except an array in `tl.Constant`.
    What kernels lack, such as `np.fft.fft`, runs in NumPy between them, unless `strict` refuses it.
    """
    if function is None:
        return functools.partial(jit, fast_math=fast_math, strict=strict)
    return Jitted(function, _SharedCode(bool(fast_math), bool(strict)))
