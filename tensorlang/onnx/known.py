"""What a value holds before the model runs: numbers, or expressions of Dims.

Exporters compute shapes with ordinary operators, such as `Reshape(x, Concat(Gather(Shape(x), 0), [-1]))`.
Those become nodes like any others, and are worked out here only when a converter asks for their value.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlang.errors import DefinitionError
from tensorlang.graph.definitions import as_tensor
from tensorlang.graph.node import Node
from tensorlang.lang import functions
from tensorlang.lang.evaluate import evaluate
from tensorlang.lang.expression import Expr
from tensorlang.lang.tensor import Constant
from tensorlang.onnx.reader import Array
from tensorlang.ops.sizes import Size, is_never_negative, product, same_size, size


class NeedsInputs(DefinitionError):
    """A shape depends on the data of an input."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = list(dict.fromkeys(names))


class Known:
    """An array of objects holds ints, bools, expressions, and None where the answer depends on the sizes."""

    def __init__(self) -> None:
        self._arrays: dict[Node, Array] = {}

    def array(self, wanted: Node) -> Array:
        pending = [wanted]
        while pending:
            node = pending[-1]
            if missing := [each for each in node.inputs if each not in self._arrays]:
                pending += missing
            elif pending.pop() not in self._arrays:
                self._arrays[node] = self._work_out(node)
        result = self._arrays[wanted]
        if result.dtype == object and any(each is None for each in result.flat):
            raise _depends_on_sizes(wanted)
        return result

    def _work_out(self, node: Node) -> Array:
        if node.op == "input":
            raise NeedsInputs(
                f"a shape depends on the data of the input {node.name!r}. Fix it with "
                f"load(..., constants={{{node.name!r}: array}}).",
                [node.name],
            )
        if node.op == "constant":
            return node.array
        if any(each.variables for each in node.type.sizes):
            raise _depends_on_sizes(node)
        operands = [self._arrays[x] if isinstance(x, Node) else x for x in node.operands]
        if not any(isinstance(x, Expr) or getattr(x, "dtype", None) == np.object_ for x in operands):
            return np.asarray(evaluate(as_tensor(node, {x: Constant(self._arrays[x]) for x in node.inputs})))
        if node.op not in _RULES or node.type.element.is_float:
            raise _depends_on_sizes(node)
        objects = [_boxed(x) if isinstance(x, Expr) else np.asarray(x).astype(object) for x in operands]
        result = _RULES[node.op](node, *objects)
        result = result if isinstance(result, np.ndarray) else _boxed(result)
        is_symbolic = any(each is None or isinstance(each, Expr) for each in result.flat)
        return result if is_symbolic else result.astype(node.type.element.numpy)


def _depends_on_sizes(node: Node) -> DefinitionError:
    return DefinitionError(
        f"{node.name!r} must be known before the model runs, but it depends on a named size in a way that "
        "cannot be followed. Fix that size with load(..., sizes={name: number})."
    )


def _boxed(element: object) -> Array:
    box = np.empty((), object)
    box[()] = element
    return box


def _each(function: Callable[..., Any], takes_unknown: bool = False) -> Callable[..., Array]:
    def rule(node: Node, *operands: Array) -> Array:
        stretched = np.broadcast_arrays(*operands)
        result = np.empty(stretched[0].shape, object)
        for index in np.ndindex(result.shape):
            given = [each[index] for each in stretched]
            if takes_unknown or all(each is not None for each in given):
                value = function(*given)
                result[index] = size(value) if isinstance(value, Expr) else value
        return result

    return rule


def _less(a: Size, b: Size) -> bool | None:
    return True if is_never_negative(b - a - 1) else False if is_never_negative(a - b) else None


def _less_equal(a: Size, b: Size) -> bool | None:
    return _less(a, b + 1)


def _equal(a: Size, b: Size) -> bool | None:
    return True if same_size(a + 0, b + 0) else False if _less(a, b) or _less(b, a) else None


def _opposite(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


def _extreme(function: Callable[..., Expr], takes_lesser: bool, a: Size, b: Size) -> Size:
    if _less_equal(a, b):
        return a if takes_lesser else b
    return (b if takes_lesser else a) if _less_equal(b, a) else function(a, b)


def _astype(node: Node, x: Array) -> Array:
    return _each(lambda n: _opposite(_equal(n, 0)))(node, x) if node.dtype == np.bool_ else x


def _slice(node: Node, x: Array) -> Array:
    key = [slice(None)] * x.ndim
    for *bounds, axis in zip(*node.attributes.values(), strict=True):
        key[axis] = slice(*bounds)
    return x[tuple(key)]


def _take(node: Node, x: Array, indices: Array) -> Any:
    if not all(isinstance(each, int) for each in indices.flat):
        raise _depends_on_sizes(node)
    try:
        return np.take(x, indices.astype(np.int64), node.attributes["axis"])
    except IndexError as error:
        raise DefinitionError(f"in {node.name!r}, {error}.") from None


def _prod(node: Node, x: Array) -> Array:
    if x.ndim != 1 or any(each is None for each in x):
        raise _depends_on_sizes(node)
    return _boxed(product(x)).reshape(_shape(node))


def _shape(node: Node) -> Any:
    return node.shape


_RULES: dict[str, Any] = {
    "astype": _astype,
    "reshape": lambda node, x: x.reshape(_shape(node)),
    "broadcast_to": lambda node, x: np.broadcast_to(x, _shape(node)),
    "transpose": lambda node, x: x.transpose(node.attributes["axes"]),
    "concatenate": lambda node, *parts: np.concatenate(parts, node.attributes["axis"]),
    "slice": _slice,
    "take": _take,
    "prod": _prod,
    "add": _each(operator.add),
    "subtract": _each(operator.sub),
    "multiply": _each(operator.mul),
    "negative": _each(operator.neg),
    "floor_divide": _each(lambda a, b: 0 if same_size(b, 0) else a // b),
    "remainder": _each(lambda a, b: 0 if same_size(b, 0) else a % b),
    "abs": _each(lambda a: a if is_never_negative(a) else -a if is_never_negative(-a) else None),
    "minimum": _each(functools.partial(_extreme, functions.minimum, True)),
    "maximum": _each(functools.partial(_extreme, functions.maximum, False)),
    "less": _each(_less),
    "less_equal": _each(_less_equal),
    "greater": _each(lambda a, b: _less(b, a)),
    "greater_equal": _each(lambda a, b: _less_equal(b, a)),
    "equal": _each(_equal),
    "not_equal": _each(lambda a, b: _opposite(_equal(a, b))),
    "where": _each(lambda test, a, b: None if test is None else a if test else b, takes_unknown=True),
}
