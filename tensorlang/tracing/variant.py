"""One trace of a function, and the calls that it serves."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from tensorlang.errors import ArgumentError, DefinitionError
from tensorlang.executor.model import Model
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node, Type
from tensorlang.graph.value import Value
from tensorlang.ir.expr import Int, Var
from tensorlang.lang.arguments import size_at
from tensorlang.lang.expression import Expr
from tensorlang.lang.quantized import QuantizedArray
from tensorlang.ops.arguments import element_type
from tensorlang.passes.manager import run
from tensorlang.runtime.host import host_target
from tensorlang.tracing.arguments import flatten, is_static, map_leaves
from tensorlang.tracing.epilogue import Epilogue
from tensorlang.tracing.trace import Trace

Shapes = Sequence[tuple[int, ...]]
Pattern = Sequence[tuple[int | Var, ...]]

_LEAST_USUAL = 1 << 16  # elements; a smaller call says little about the ones that will matter
_as_python = methodcaller("item")


@dataclass(frozen=True)
class _Output:
    position: int
    finish: Callable[[Any], Any]


class Variant:
    def __init__(
        self,
        function: Callable[..., Any],
        given: Sequence[Any],
        named: dict[str, Any],
        pattern: Pattern,
        shapes: Shapes,
        fast_math: bool,
    ) -> None:
        self.name = getattr(function, "__name__", "function")
        self.pattern, self.fast_math = pattern, fast_math
        example = self._bind(shapes)
        assert example is not None
        is_usual = any(np.prod(shape) >= _LEAST_USUAL for shape in shapes)
        self.usual = {size.name: value for size, value in example.items() if is_usual}
        trace, remaining = Trace(example), iter(pattern)

        def stand_in(value: Any, name: str) -> Any:
            return value if is_static(value) else _input(trace, value, next(remaining), name, self.name)

        names = _argument_names(function, given, named)
        arguments = [map_leaves(x, stand_in, name) for x, name in zip(given, names, strict=True)]
        keywords = {name: map_leaves(x, stand_in, name) for name, x in named.items()}
        with trace.running():
            self.results = map_leaves(function(*arguments, **keywords), lambda x, _: _output(trace, x))
        self.epilogue = Epilogue(trace)
        self.graph: Graph = run(trace.with_nodes(trace.nodes, trace.outputs))

    @property
    def result_types(self) -> list[object]:
        """Python's numbers aside: a size is one, whether it is an int or a Dim."""
        types: list[object] = []

        def note(result: Any, _: str) -> None:
            if isinstance(result, np.generic):
                types.append(result.dtype)
            elif isinstance(result, _Output) and result.finish is not _as_python:
                types.append(self.graph.outputs[result.position].dtype)

        map_leaves(self.results, note)
        return types

    def _bind(self, shapes: Shapes) -> dict[Var, int] | None:
        bound: dict[Var, int] = {}
        for wanted, shape in zip(self.pattern, shapes, strict=True):
            for size, actual in zip(wanted, shape, strict=True):
                if actual != (bound.setdefault(size, actual) if isinstance(size, Var) else size):
                    return None
        return bound

    def objection(self, shapes: Shapes) -> str | None:
        """Why it cannot serve a call with those shapes, if it cannot."""
        if (bound := self._bind(shapes)) is None:
            return "the shapes differ"
        broken = (failure for ok, failure in self.graph.requirements if not size_at(ok, bound))
        if (failure := next(broken, None)) is None:
            return None
        values = [*(str(size_at(value, bound)) for value in failure.values), ""]
        return "".join(map("".join, zip(failure.text, values, strict=True)))

    @functools.cached_property
    def model(self) -> Model:
        names = [node.name for node in self.graph.outputs]
        return Model(self.graph, self.name, names, self.fast_math, self.usual, host_target())

    @functools.cached_property
    def runner(self) -> Callable[..., Any]:
        """It takes the leaves of a call. For one array out, it is the native function itself."""
        results, count = self.results, self.epilogue.count
        call = self.epilogue.after(self.model.__call__) if self.graph.outputs else lambda *leaves: ()
        if isinstance(results, _Output):
            finish = results.finish
            return call if finish is _as_it_is else lambda *leaves: finish(call(*leaves))
        if (
            type(results) is tuple
            and count > 1
            and results == tuple(_Output(n, _as_it_is) for n in range(count))
        ):
            return call

        def run_and_nest(*leaves: Any) -> Any:
            arrays = (call(*leaves),) if count == 1 else call(*leaves)
            return map_leaves(results, lambda x, _: x.finish(arrays[x.position]) if type(x) is _Output else x)

        return run_and_nest


def _argument_names(function: Callable[..., Any], given: Sequence[Any], named: dict[str, Any]) -> list[str]:
    try:
        signature = inspect.signature(function)
        signature.bind(*given, **named)
    except ValueError:  # a builtin
        return [f"argument{n}" for n in range(len(given))]
    except TypeError as error:
        raise ArgumentError(
            f"{getattr(function, '__name__', 'the function')} cannot take this call: {error}."
        ) from None
    names: list[str] = []
    for name, taken in signature.bind_partial(*range(len(given))).arguments.items():
        names += [f"{name}[{n}]" for n in range(len(taken))] if isinstance(taken, tuple) else [name]
    return names


def _input(trace: Trace, value: Any, shape: Sequence[int | Var], name: str, function: str) -> Value:
    leaves: list[Any] = []
    flatten([value], leaves)
    (leaf,) = leaves
    if isinstance(leaf, QuantizedArray):
        element = leaf.dtype
    else:
        element = element_type(np.result_type(leaf), f"argument {name}", function)
    sizes = tuple(size if isinstance(size, Var) else Int(size) for size in shape)
    return trace.argument(Node("input", name, Type(sizes, element, weak=type(leaf) is float)), type(value))


def _output(trace: Trace, result: Any) -> Any:
    if is_static(result) or isinstance(result, float | np.generic):
        return result
    if not isinstance(result, Value | Expr | np.ndarray | QuantizedArray):
        raise DefinitionError(
            f"a jitted function returns arrays, numbers, and tuples of them. Found {type(result).__name__}."
        )
    value = result if isinstance(result, Value) else trace.constant(result)
    trace.output(value)
    is_python = result.weak if isinstance(result, Expr) else value.node.type.weak
    if not trace.is_scalar(result):
        return _Output(len(trace.outputs) - 1, _as_it_is)
    return _Output(len(trace.outputs) - 1, _as_python if is_python else itemgetter(()))


def _as_it_is(array: Any) -> Any:
    return array
