"""One run of a function on tracers: its graph, and how to make its results from the graph's outputs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from tensorlang.errors import ArgumentError, DefinitionError
from tensorlang.graph.node import Node, Type
from tensorlang.graph.value import GraphValue
from tensorlang.ir.expr import Int, Var
from tensorlang.lang.expression import Expr
from tensorlang.lang.quantized import QuantizedArray, stored_array
from tensorlang.lang.tensor import Constant
from tensorlang.ops.arguments import element_type
from tensorlang.tracing.control.lists import TracedList
from tensorlang.tracing.control.syntax import with_control_flow
from tensorlang.tracing.corrections import Corrections
from tensorlang.tracing.epilogue import Epilogue
from tensorlang.tracing.pytree import each_int, flatten, is_data_int, is_static, parts, tree_map
from tensorlang.tracing.refusals import users_line
from tensorlang.tracing.results import ArgumentRef, Output, Results, as_it_is
from tensorlang.tracing.stand_ins import for_frames_of, is_users, module_of
from tensorlang.tracing.state.call_patch import CallPatch
from tensorlang.tracing.state.clone import Cloner
from tensorlang.tracing.state.escapes import EscapedTracers
from tensorlang.tracing.state.kinds import is_native, is_transparent
from tensorlang.tracing.state.read_set import Capture, ReadSet
from tensorlang.tracing.trace import Trace
from tensorlang.tracing.tracer import TracedScalar

Shapes = Sequence[tuple[int, ...]]
SymbolicShapes = Sequence[tuple[int | Var, ...]]

_as_python = operator.methodcaller("item")
_as_scalar = operator.itemgetter(())


@dataclass(frozen=True)
class Invocation:
    """A function, and the arguments of one call."""

    function: Callable[..., Any]
    given: tuple[Any, ...]
    named: dict[str, Any]
    corrections: Corrections | None = None
    data_ints: frozenset[int] = frozenset()  # by their places among its ints
    keeps_identity: bool = False  # an array that is given twice has one tracer
    unrolls: bool = False  # its short loops, since Python needs what they compute

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "function")

    @property
    def arguments(self) -> tuple[Any, ...]:
        return (*self.given, self.named)

    @functools.cached_property
    def leaves(self) -> list[Any]:
        leaves: list[Any] = []
        flatten(self.arguments, leaves, each_int(self.data_ints))
        return leaves

    @property
    def key(self) -> Hashable:
        are_data = each_int(self.data_ints)
        return (
            (flatten(self.arguments, [], are_data), None) if self.named else flatten(self.given, [], are_data)
        )

    @functools.cached_property
    def shapes(self) -> Shapes:
        return [getattr(leaf, "shape", ()) for leaf in self.leaves]

    @functools.cached_property
    def names(self) -> list[str]:
        """Of the positional arguments."""
        try:
            signature = inspect.signature(self.function)
            signature.bind(*self.given, **self.named)
        except ValueError:  # a builtin
            return [f"argument{n}" for n in range(len(self.given))]
        except TypeError as error:
            raise ArgumentError(f"{self.name} cannot take this call: {error}.") from None
        names: list[str] = []
        for name, taken in signature.bind_partial(*range(len(self.given))).arguments.items():
            names += [f"{name}[{n}]" for n in range(len(taken))] if isinstance(taken, tuple) else [name]
        return names


class Retrace(NamedTuple):
    """A further run of a function that the first has shown to change nothing."""

    first: TracedCall
    passed: Sequence[Capture]  # arrays and floats from outside, which it gets as it does arguments
    pattern: SymbolicShapes
    exact: TracedCall | None = None  # whose outputs it is to have, where the pattern holds Dims


def bind(pattern: SymbolicShapes, shapes: Shapes) -> dict[Var, int] | None:
    bound: dict[Var, int] = {}
    for wanted, shape in zip(pattern, shapes, strict=True):
        for size, actual in zip(wanted, shape, strict=True):
            if actual != (bound.setdefault(size, actual) if isinstance(size, Var) else size):
                return None
    return bound


class _MayUnroll(Exception):
    """A trace has failed, perhaps because a loop has made data of a number that Python needs."""


class TracedCall:
    """The first run is the call itself: on its exact sizes, with the state as it is, and with its effects."""

    def __init__(self, call: Invocation, retrace: Retrace | None = None) -> None:
        self.call, self.pattern = call, retrace.pattern if retrace else call.shapes
        self.trace = Trace(bind(self.pattern, call.shapes) or {}, call.corrections)
        self.outside: dict[Node, Capture] = {}
        arguments = self._tracers()
        function = self._cloned(retrace) if retrace else call.function
        before = parts(arguments)
        contents = [_contents(part) for part in before]
        self.reads = self.trace.reads = ReadSet(function, _classes(parts(call.arguments)))
        self.trace.is_users = functools.partial(is_users, jitted_module=module_of(call.function))
        self.trace.unrolls = call.unrolls
        function = with_control_flow(self.trace, function)
        self._output_positions: set[int] = set()
        try:
            with self.trace.running():
                with self.reads.watching(CallPatch(for_frames_of(call.function))):
                    returned = function(*arguments[:-1], **arguments[-1])
                written = {n: part for n, part in enumerate(before) if _contents(part) != contents[n]}
                self.results = Results(
                    *self._results(returned, before, written, retrace), Epilogue(self.trace)
                )
            if self.trace.printed_at and not self.reads.effect:  # so the text went to no screen or file
                raise DefinitionError(
                    "a traced array has no value until the kernels run, so it cannot become text. Return it, "
                    f"and format it outside the jitted function.\n{self.trace.printed_at}"
                )
            self._check_arguments_unchanged()
        except BaseException as error:
            self.escaped.undo()
            if (
                isinstance(error, DefinitionError | TypeError)
                and self.trace.could_unroll
                and not (retrace or self.effect)
            ):
                raise _MayUnroll from error
            raise
        if retrace:  # such as a size that it stores where the same int was
            self.escaped.undo()

    @staticmethod
    def of(call: Invocation) -> TracedCall:
        """Each array has a tracer of its own, unless the function could tell."""
        first = TracedCall.first(call)
        arrays = [id(part) for part in parts(call.arguments) if isinstance(part, np.ndarray)]
        is_outside = not first.reads.captures.keys().isdisjoint(arrays)
        if not first.reads.asks_identity or not (is_outside or len(set(arrays)) < len(arrays)):
            return first
        if is_outside or first.effect:
            first.escaped.undo()
            raise ArgumentError(
                f"{call.name} compares objects by identity{first.reads.asks_identity}, and gets one array "
                "twice, in its arguments or from outside them. Pass it once, or pass a copy."
            )
        return TracedCall(replace(first.call, keeps_identity=True))

    @staticmethod
    def first(call: Invocation) -> TracedCall:
        try:
            return TracedCall(call)
        except _MayUnroll as failure:
            error = cast(Exception, failure.__cause__)
        with contextlib.suppress(Exception):
            return TracedCall(replace(call, unrolls=True))
        raise error

    def _check_arguments_unchanged(self) -> None:
        """The kernels run after the function, so they would read what it wrote, even at its last line."""
        given = list(map(stored_array, self.call.leaves))
        for found in (each for each in self.reads.captures.values() if each.checksum is not None):
            if self.trace.has_control_flow and found in self.reads.changed:
                raise DefinitionError(
                    f"a write into {found.name}, an array from outside {self.call.name}, which has loops or "
                    "branches that are traced only once. Pass it as an argument."
                )
            if any(np.shares_memory(stored_array(found.value), x) for x in given) and found.has_changed():
                raise DefinitionError(
                    f"a write into {found.name}, which shares memory with an argument of {self.call.name}. "
                    f"Pass a copy, or write it outside the jitted function.\n{users_line()}"
                )

    @functools.cached_property
    def escaped(self) -> EscapedTracers:
        return EscapedTracers(self.reads, self.trace)

    @property
    def effect(self) -> str | None:
        """What it did that its graph and its results would not do again."""
        changed = self.reads.changed
        return self.reads.effect or (f"changes {changed[0].name or 'a global'}" if changed else None)

    def has_results_of(self, other: TracedCall) -> bool:
        """Whether they agree in their nesting, in the types of their arrays, and in all else."""
        return self._summary() == other._summary()

    def _summary(self) -> list[object]:
        summary: list[object] = []
        for part in parts([self.results.returned, self.results.written]):
            if isinstance(part, Output):
                node = self.trace.outputs[part.position]
                summary.append((node.type.sizes, node.dtype, part.finish))
            elif isinstance(part, float | complex | np.generic):  # a retrace may compute it from an argument
                finish = _as_scalar if isinstance(part, np.generic) else _as_python
                summary.append(((), np.result_type(part), finish))
            else:
                summary.append(type(part) if isinstance(part, tuple | list | dict) else part)
        return summary

    def _tracers(self) -> tuple[Any, ...]:
        remaining, made = iter(self.pattern), dict[int, GraphValue]()
        are_data = each_int(self.call.data_ints)

        def tracer(value: Any, name: str) -> Any:
            if not is_data_int(value, are_data) and is_static(value):
                return value
            new = self._input(value, next(remaining), name)
            return (
                made.setdefault(id(value), new)
                if call.keeps_identity and isinstance(value, np.ndarray)
                else new
            )

        call = self.call
        given = [tree_map(x, tracer, name) for x, name in zip(call.given, call.names, strict=True)]
        return (*given, {name: tree_map(x, tracer, name) for name, x in call.named.items()})

    def _cloned(self, retrace: Retrace) -> Any:
        tracers = {x: self._input(x.value, getattr(x.value, "shape", ()), x.name) for x in retrace.passed}
        self.outside = {value.node: found for found, value in tracers.items()}
        return Cloner(retrace.first.reads, tracers).of(self.call.function)

    def _input(self, value: Any, shape: Sequence[int | Var], name: str) -> GraphValue:
        leaves: list[Any] = []
        flatten([value], leaves, each_int([0]))
        (leaf,) = leaves
        if isinstance(leaf, QuantizedArray):
            element = leaf.dtype
        else:
            element = element_type(np.result_type(leaf), f"argument {name}", self.call.name)
        sizes = tuple(size if isinstance(size, Var) else Int(size) for size in shape)
        node = Node("input", name, Type(sizes, element, weak=type(leaf) in (int, float, complex)))
        return self.trace.argument(node, type(value))

    def _results(
        self, returned: Any, before: list[Any], written: dict[int, Any], retrace: Retrace | None
    ) -> tuple[Any, dict[int, Any], list[Any]]:
        own = {
            id(part): ArgumentRef(n)
            for n, part in enumerate(before)
            if issubclass(type(part), list | dict | GraphValue)
        }
        outputs: dict[int, Output] = {}
        places, exact = itertools.count(), retrace.exact if retrace else None

        def output(result: Any, is_stored: bool) -> Any:
            if id(result) in own and (is_stored or not isinstance(result, GraphValue)):
                return own[id(result)]
            place = next(places)
            if is_stored and id(result) in outputs:
                return outputs[id(result)]
            if is_static(result) or type(result) in (float, complex) or issubclass(type(result), np.generic):
                return result
            if exact and place not in exact._output_positions:  # a size, which that one has as an int
                return result
            self._output_positions.add(place)
            outputs[id(result)] = self._output(result, "stores" if is_stored else "returns")
            return outputs[id(result)]

        def nest(value: Any, is_stored: bool) -> Any:
            return tree_map(value, lambda x, _: output(x, is_stored), is_leaf=lambda x: id(x) in own)

        nested = nest(returned, False)
        writes = {n: nest(dict(x) if isinstance(x, dict) else list(x), True) for n, x in written.items()}
        return nested, writes, nest([] if retrace else self.escaped.values, True)

    def _output(self, result: Any, verb: str) -> Output:
        if type(result) is TracedList:
            array, finish = result.as_result()
            return replace(self._output(array, verb), finish=finish)
        if not isinstance(result, GraphValue | Expr | np.ndarray | QuantizedArray | Constant):
            raise DefinitionError(
                f"a jitted function {verb} arrays, numbers, and tuples of them. "
                f"Found {type(result).__name__}."
            )
        value = result if isinstance(result, GraphValue) else self.trace.constant(result)
        self.trace.output(value)
        position = len(self.trace.outputs) - 1
        if not isinstance(result, TracedScalar | Expr):
            return Output(position, as_it_is)
        is_python = result.weak if isinstance(result, Expr) else value.node.type.weak
        return Output(position, _as_python if is_python else _as_scalar)


def _contents(part: Any) -> list[object]:
    if isinstance(part, dict):
        return [(id(key), id(item)) for key, item in part.items()]
    return list(map(id, part)) if isinstance(part, list) else []


def _classes(arguments: list[Any]) -> set[type]:
    """Those of the user's, whose attributes are state too."""
    found = {part if isinstance(part, type) else type(part) for part in arguments}
    return {kind for kind in found if not is_native(kind) and is_transparent(kind)}
