"""`@tl.jit`: run a NumPy function as a few fused kernels.

The first call traces the function at its exact sizes. Once a size has changed it becomes a Dim, so that one
more trace serves all later sizes.
"""

from __future__ import annotations

import collections
import functools
import os
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from tensorlang.errors import ArgumentError, TensorlangError, hide_our_frames, user_facing
from tensorlang.executor.model import Model
from tensorlang.graph.graph import Graph
from tensorlang.ir import plain
from tensorlang.ir.expr import Var
from tensorlang.tracing.arguments import BeingTraced, flatten, without_sizes
from tensorlang.tracing.original import findable
from tensorlang.tracing.variant import Pattern, Shapes, Variant

_MOST_REMEMBERED = 1 << 10  # calls, by their exact shapes
_MOST_VARIANTS = 64  # of one family, where a function has to be traced for each size
_MOST_FAMILIES = 256


@dataclass
class _Family:
    """The traces for calls that differ only in their sizes."""

    seen: list[list[set[int]]]  # the sizes that each axis of each array has been traced at
    variants: list[Variant] = field(default_factory=list)

    def pattern(self, shapes: Shapes) -> Pattern:
        """A Dim for each axis that has changed. Equal sizes share one, and a 1 stays, since it broadcasts."""
        dims: dict[int, Var] = {}

        def general(size: int, seen: set[int]) -> int | Var:
            return size if size < 2 or seen <= {size} else dims.setdefault(size, Var.size(f"n{len(dims)}"))

        return [tuple(map(general, shape, seen)) for shape, seen in zip(shapes, self.seen, strict=True)]

    def add(self, variant: Variant, shapes: Shapes) -> None:
        self.variants = [*self.variants[1 - _MOST_VARIANTS :], variant]
        for shape, axes in zip(shapes, self.seen, strict=True):
            for size, seen in zip(shape, axes, strict=True):
                seen.add(size)

    def forget_changes(self) -> None:
        """One axis that cannot be a Dim must not keep the others from becoming Dims."""
        self.seen = [[set() for _ in axes] for axes in self.seen]


class Jitted:
    """A function that runs as native kernels. Call it as you would the original."""

    def __init__(self, function: Callable[..., Any], fast_math: bool) -> None:
        if not callable(function):
            raise ArgumentError(f"tl.jit takes a function, found {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self._function, self._fast_math = function, fast_math
        self._runners: dict[Hashable, Callable[..., Any]] = {}
        self._families: dict[Hashable, _Family] = {}
        self._lock = threading.RLock()
        self._token = os.urandom(16)  # shared with its unpickled copies

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        leaves: list[Any] = []
        try:
            key = flatten((*given, named) if named else given, leaves), not named
            runner = self._runners.get(key)
            if runner is None:
                with self._lock:
                    runner = self._variant(given, named).runner
                    if len(self._runners) >= _MOST_REMEMBERED:
                        self._runners.clear()
                    self._runners[key] = runner
            return runner(*leaves)
        except BeingTraced:
            return self._function(*given, **named)
        except TensorlangError as error:  # as `user_facing` does, without the cost of a call
            hide_our_frames(error)
            raise

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def graph(self, /, *given: Any, **named: Any) -> Graph:
        """The optimized graph that serves these arguments."""
        graph = self._variant(given, named).graph
        return graph.with_nodes(graph.nodes, graph.outputs)

    def build(self, /, *given: Any, **named: Any) -> Model:
        """The built graph that serves these arguments. Its `.kernels` print as their loops."""
        with self._lock:
            return self._variant(given, named).model

    @user_facing
    def _variant(self, given: Sequence[Any], named: dict[str, Any]) -> Variant:
        leaves: list[Any] = []
        key = without_sizes(flatten((*given, named), leaves))
        shapes = [getattr(leaf, "shape", ()) for leaf in leaves]
        with self._lock:
            family = self._families.pop(key, None) or _Family([[set() for _ in shape] for shape in shapes])
            self._families[key] = family
            if len(self._families) > _MOST_FAMILIES:
                del self._families[next(iter(self._families))]
            variant = next((each for each in family.variants if not each.objection(shapes)), None)
            if variant is None:
                variant = self._trace(given, named, family, shapes)
                family.add(variant, shapes)
            return variant

    def _trace(self, given: Sequence[Any], named: dict[str, Any], family: _Family, shapes: Shapes) -> Variant:
        traced = functools.partial(Variant, self._function, given, named, fast_math=self._fast_math)
        if (pattern := family.pattern(shapes)) == shapes:
            return traced(shapes, shapes)
        try:
            general = traced(pattern, shapes)
            if not (objection := general.objection(shapes)):
                # np.prod(x.shape) is an int64 of ints, but stays weak of Dims, and a trace cannot see that.
                types = general.result_types
                if types == family.variants[-1].result_types or types == traced(shapes, shapes).result_types:
                    return general
                objection = "it changes a result's type. Write x.size for np.prod(x.shape)."
        except Exception as error:  # whatever code that wants an int makes of a Dim; a real fault comes again
            objection = str(error)
        exact = traced(shapes, shapes)
        family.forget_changes()
        message = (
            f"tl.jit compiles {exact.name} again for each such size, since a Dim will not do: {objection}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=5)
        return exact

    @functools.cached_property
    def _original(self) -> Callable[..., Any]:
        return findable(self._function, self, "_original")

    def __reduce__(self) -> tuple[object, ...]:
        """The function goes as the pickler sends any function, and is traced again where it arrives."""
        return load_jitted, (self._original, plain.dump((self._token, self._fast_math)).text)

    def __repr__(self) -> str:
        return f"<jitted {self._function!r}>"


# A worker unpickles the same function for each task, and should trace it only once.
_loaded: weakref.WeakValueDictionary[bytes, Jitted] = weakref.WeakValueDictionary()
_recently_loaded: collections.deque[Jitted] = collections.deque(maxlen=32)


def load_jitted(function: Callable[..., Any], settings: str) -> Jitted:
    """Pickles name this function, so it stays here."""
    token, fast_math = plain.load(settings)
    jitted = _loaded.setdefault(token, Jitted(function, fast_math))
    jitted._token = token
    if jitted not in _recently_loaded:
        _recently_loaded.append(jitted)
    return jitted


@overload
def jit(function: Callable[..., Any], *, fast_math: bool = False) -> Jitted: ...
@overload
def jit(*, fast_math: bool = False) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, *, fast_math: bool = False) -> Any:
    """Trace a NumPy function into a Graph, and run that. Write `@tl.jit` or `@tl.jit(fast_math=True)`.

    Python floats are weak run-time scalars. Ints, bools, strings and None are static: a new value traces
    again. Arrays that the function closes over are copied when it is traced.
    """
    if function is None:
        return functools.partial(Jitted, fast_math=bool(fast_math))
    return Jitted(function, bool(fast_math))
