"""`tl.grad` and `tl.value_and_grad`, of Tensors, of a graph's values and of NumPy functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.autodiff.tensors import tensor_gradients
from tensorlang.errors import ArgumentError, DefinitionError, user_facing
from tensorlang.graph.gradients import gradients
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ir.printer import label, show_shape
from tensorlang.jit import Jitted, jit
from tensorlang.kernel import Kernel
from tensorlang.lang.expression import Element
from tensorlang.lang.quantized import QuantizedArray
from tensorlang.tracing.control.attempts import running_trace
from tensorlang.tracing.control.syntax import with_control_flow
from tensorlang.tracing.objects import attributes_of, can_open, with_attributes
from tensorlang.tracing.operands import as_traced, is_weak
from tensorlang.tracing.pytree import tree_map


@user_facing
def grad(what: Any, wrt: Any = None, cotangent: Any = None, *, argnums: Any = None) -> Any:
    """`grad(Y, wrt, cotangent=None)` is the gradient of `sum(Y * cotangent)` by a Tensor or a list.

    The results are Tensors like any others. `Y` of shape `()` needs no cotangent.

    >>> X = tl.Placeholder((3,), name="X")
    >>> tl.build(tl.grad((X * X).sum(), X))(np.float32([1, 2, 3]))
    array([2., 4., 6.], dtype=float32)

    `grad(f, argnums=0)` takes a NumPy function that returns a scalar. It gives a jitted function of the same
    arguments, which returns the gradient by one of them, or by each of a tuple.

    >>> tl.grad(lambda x: np.sum(x**3))(np.float32([1, 2]))
    array([ 3., 12.], dtype=float32)
    """
    first = what[0] if isinstance(what, tuple | list) and what else what
    if not isinstance(first, Element | GraphValue):
        if cotangent is not None or not (wrt is None or argnums is None):
            raise ArgumentError("the gradient of a function takes only argnums, as in tl.grad(f, argnums=1).")
        given = [each for each in (wrt, argnums) if each is not None]
        return _transformed(what, given[0] if given else 0, with_value=False)
    if wrt is None or argnums is not None:
        raise DefinitionError("say what the gradient is by, as in tl.grad(Y, X) or tl.grad(Y, [W, b]).")
    found: Sequence[Any] = (_of_values if isinstance(first, GraphValue) else tensor_gradients)(
        what, wrt, cotangent
    )
    return (list if isinstance(wrt, list) else tuple)(found) if isinstance(wrt, tuple | list) else found[0]


@user_facing
def value_and_grad(function: Callable[..., Any], argnums: Any = 0) -> Jitted:
    """As `grad` of a function, but the result returns the function's own value first.

    >>> tl.value_and_grad(lambda w, x: np.sum((w * x) ** 2))(np.float32([1, 2]), 3.0)
    (np.float32(45.0), array([18., 36.], dtype=float32))
    """
    if isinstance(function, Element | GraphValue):
        raise ArgumentError("value_and_grad takes a function. For a Tensor, build [Y, tl.grad(Y, X)].")
    return _transformed(function, argnums, with_value=True)


def _transformed(function: Any, argnums: Any, with_value: bool) -> Jitted:
    if isinstance(function, Kernel):
        raise ArgumentError(
            "a kernel is built already, and grad needs its definition. Build tl.grad(Y, X) of its tensors, "
            "or give it to tl.to_torch."
        )
    if not callable(function):
        raise ArgumentError(f"grad takes a Tensor or a function, found {type(function).__name__}.")
    positions = tuple(argnums) if isinstance(argnums, tuple | list) else argnums
    numbers = positions if isinstance(positions, tuple) else (positions,)
    if not numbers or not all(isinstance(n, int | np.integer) and not isinstance(n, bool) for n in numbers):
        raise ArgumentError(f"argnums is the position of an argument, or a tuple of them, found {argnums!r}.")
    derived: Any = functools.partial(_differentiated, function, positions, with_value)
    derived.__name__ = f"{'value_and_' * with_value}grad_{_name_of(function)}"
    derived.__doc__ = f"The {'value and the ' * with_value}gradient of {_name_of(function)}."
    derived.__wrapped__ = function  # for the names of its parameters
    return jit(derived, fast_math=isinstance(function, Jitted) and function._code.fast_math)


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", "function")).strip("<>")


def _differentiated(function: Any, argnums: Any, with_value: bool, /, *given: Any, **named: Any) -> Any:
    """Pickles name this function, so it stays here."""
    trace, name = running_trace(), _name_of(function)
    if trace is None:
        raise DefinitionError(f"the gradient of {name} takes arrays. In a tl.Graph, use tl.grad(y, x).")
    positions = argnums if isinstance(argnums, tuple) else (argnums,)
    if not all(-len(given) <= n < len(given) for n in positions):
        raise ArgumentError(f"argnums is {argnums}, but {name} has {len(given)} arguments by position.")
    variables = Variables(trace, function, given, [n % len(given) for n in positions])
    result = with_control_flow(trace, function)(*variables.arguments, **named)
    if isinstance(result, tuple | list | dict | str | None):
        raise DefinitionError(
            f"{name} must return one float to have a gradient, found {type(result).__name__}."
        )
    value = as_traced(trace, result)
    if value.ndim or not value.node.type.element.is_float:
        advice = " Sum it, or take its mean." * bool(value.ndim)
        raise DefinitionError(
            f"{name} must return one float to have a gradient, found {value.node.type}.{advice}"
        )
    found = variables.gradients([(value, trace.constant(np.ones((), value.dtype)))])
    gradient = tuple(found) if isinstance(argnums, tuple) else found[0]
    return (result, gradient) if with_value else gradient


class Variables:
    """The arguments of a call under a trace, with a copy of each array that a gradient is to be by.

    The function may reach the same array in another way, which the gradient does not follow.
    """

    def __init__(self, trace: Any, function: Any, given: Sequence[Any], positions: Sequence[int]) -> None:
        self.trace, self.name, self.positions = trace, _name_of(function), positions
        self.module = str(getattr(function, "__module__", ""))
        self.nodes: list[Node] = []
        self.arguments = list(given)
        self._places: dict[int, Any] = {}  # the nesting of each, which the function may go on to change
        for n in dict.fromkeys(positions):
            self._places[n] = self._map(given[n], self._place, f"argument {n}")
            self.arguments[n] = self._map(self._places[n], lambda place, _: place and place.value)

    def _map(self, nesting: Any, change: Callable[[Any, str], Any], role: str = "") -> Any:
        """As `tree_map`, but it also goes through the objects that `tl.jit` opens, such as a dataclass."""

        def of_leaf(leaf: Any, role: str) -> Any:
            if not can_open(type(leaf), self.module):
                return change(leaf, role)
            own = attributes_of(leaf).items()
            return with_attributes(type(leaf), {key: self._map(x, change, f"{role}.{key}") for key, x in own})

        return tree_map(nesting, of_leaf, role)

    def _place(self, leaf: Any, role: str) -> _Place | None:
        if leaf is None:
            return None
        is_data = isinstance(leaf, float | complex | np.generic | np.ndarray | QuantizedArray | Element)
        value = leaf if isinstance(leaf, GraphValue) else as_traced(self.trace, leaf) if is_data else None
        if value is None or not value.node.type.element.is_inexact:
            found = type(leaf).__name__ if value is None else value.node.type.element
            raise DefinitionError(
                f"{self.name} has no gradient by {role}, which is {found}. "
                "Pass floats, or leave it out of argnums."
            )
        is_scalar = getattr(value, "is_scalar", False) or isinstance(leaf, float | np.generic)
        node = (ops.positive(value) if is_weak(value) else ops.astype(value, value.dtype)).node
        node.name = value.node.name
        self.nodes.append(node)
        copy = self.trace.value(node)
        return _Place(len(self.nodes) - 1, self.trace.scalar_or_array(copy) if is_scalar else copy, is_scalar)

    def gradients(self, cotangents: Sequence[tuple[GraphValue, GraphValue]]) -> list[Any]:
        """For each position, nested as that argument is."""
        trace = self.trace
        found = gradients(trace, [(value.node, x.node) for value, x in cotangents], self.nodes)

        def gradient(place: _Place | None, _: str) -> Any:
            return place and (trace.scalar_or_array if place.is_scalar else trace.array)(
                trace.value(found[place.number])
            )

        return [self._map(self._places[n], gradient) for n in self.positions]


class _Place:
    def __init__(self, number: int, value: Any, is_scalar: bool) -> None:
        self.number, self.value, self.is_scalar = number, value, is_scalar


def _of_values(what: Any, wrt: Any, cotangent: Any) -> list[GraphValue]:
    values, variables = (list(x) if isinstance(x, tuple | list) else [x] for x in (what, wrt))
    graph = values[0].graph
    for each in (*values, *variables):
        if not isinstance(each, GraphValue):
            raise DefinitionError(
                f"the gradient of a graph's value is by its values, found {type(each).__name__}."
            )
        if not graph.node_of(each).type.element.is_inexact:
            raise DefinitionError(f"{label(each.name)} is {each.dtype}, so it has no part in a gradient.")
    given = (
        cotangent if isinstance(what, tuple | list) and cotangent is not None else [cotangent] * len(values)
    )
    if not isinstance(given, tuple | list) or len(given) != len(values):
        raise DefinitionError(f"the gradient of a list of {len(values)} takes a list of as many cotangents.")
    pairs = []
    for value, x in zip(values, given, strict=True):
        node = graph.node_of(np.ones((), value.dtype) if x is None else x)
        if node.type.sizes != value.node.type.sizes:
            shape = show_shape(value.shape)
            raise DefinitionError(
                f"{label(value.name)} has shape {shape}, so it needs cotangent= of that shape."
            )
        pairs.append((value.node, node))
    return list(map(graph.value, gradients(graph, pairs, [each.node for each in variables])))
