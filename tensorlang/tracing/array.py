"""What a jitted function gets in place of an array.

A graph never changes a value, so a write gives the written array a new node. A view remembers how it was
made: a write through it is carried to its base, and it is made again once its base has been written.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.indexing import is_table, select
from tensorlang.graph.node import Node
from tensorlang.graph.value import Value
from tensorlang.ir.printer import label, show_shape
from tensorlang.lang.dtypes import DTypeLike, as_dtype
from tensorlang.ops.operator import Operator
from tensorlang.ops.views import matching_axes
from tensorlang.tracing import functions
from tensorlang.tracing.ufuncs import unsupported

if TYPE_CHECKING:
    from tensorlang.tracing.trace import Trace


class _View(NamedTuple):
    base: TracedArray
    made: Node  # from the base's node as it was then
    is_certain: bool  # NumPy copies for some reshapes, depending on strides that a trace cannot know


def _like(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given, **named: functions.call(function, given, named)


def _in_place(operator: Callable[..., Any]) -> Callable[..., Any]:
    def apply(self: TracedArray, other: Any) -> Any:
        owner = self._chain()[-1]
        is_scalar = not self.ndim and not owner.ndim and owner.argument is None  # which never changes
        return operator(self, other) if is_scalar else self.assign(operator(self, other))

    return apply


def _maybe_copied(name: str) -> DefinitionError:
    return DefinitionError(
        f"{label(name)} may or may not share memory with an array that was written since, because NumPy's "
        "reshape copies for some strides. Call .copy() on the reshaped array."
    )


class TracedArray(Value):
    graph: Trace

    def __init__(self, graph: Trace, node: Node) -> None:
        super().__init__(graph, node)
        self.argument: str | None = None  # its name, if the caller owns it
        self._view: _View | None = None
        self._subscript: tuple[TracedArray, Any] | None = None  # that gave it
        self._is_unknown = False
        self._writes_seen = graph.writes

    @property
    def node(self) -> Node:
        if self._writes_seen != self.graph.writes:
            for array in reversed(self._chain()):
                array._refresh()
        return self._node

    def _chain(self) -> list[TracedArray]:
        """It and its bases. The last one owns the memory."""
        chain = [self]
        while view := chain[-1]._view:
            chain.append(view.base)
        return chain

    def _refresh(self) -> None:
        if self._is_unknown:
            raise _maybe_copied(self._node.name)
        if (view := self._view) and view.made.inputs[0] is not view.base._node:
            if not view.is_certain:
                raise _maybe_copied(self._node.name)
            self._node = self.graph.add(view.made.reading({view.made.inputs[0]: view.base._node})).node
            self._view = view._replace(made=self._node)
        self._writes_seen = self.graph.writes

    def record(self, operator: Operator, operands: Sequence[Any], attributes: dict[str, Any]) -> Value:
        return self.graph.record(operator, operands, attributes)

    def share_memory_with(self, base: TracedArray) -> None:
        runs = matching_axes(base.shape, self.shape) if self.node.op == "reshape" else []
        self._view = _View(base, self.node, all(len(old) == 1 for old, _ in runs))

    def assign(self, result: Any) -> TracedArray:
        """Take a result as `out=` would."""
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):  # type: ignore[arg-type]
            raise DefinitionError(f"cannot store a result of {result.dtype} in place in {self!r}.")
        self._write(result)
        return self

    def _write(self, given: Any) -> None:
        chain = self._chain()
        if (argument := chain[-1].argument) is not None:
            raise DefinitionError(
                f"a write into the argument {label(argument)}. A jitted function returns its results and "
                f"leaves its arguments alone: write `a = a + b` for `a += b`, or start from a .copy()."
            )
        value = (given if isinstance(given, Value) else self.graph.constant(given)).astype(self.dtype)
        if value.ndim > self.ndim and all(size == 1 for size in value.shape[: value.ndim - self.ndim]):
            value = value.reshape(value.shape[value.ndim - self.ndim :])
        if value.node.type != self.node.type:
            value = ops.broadcast_to(value, self.shape)
        for array in chain:
            if array._view and not array._view.is_certain:
                chain[-1]._is_unknown, array._view = True, None
            if array._view is None:
                array._node = value.node
                break
            value = _written_back(array._view, value)
        self.graph.writes += 1

    def __getitem__(self, key: Any) -> Value:
        result: TracedArray = select(self, key)
        result._subscript = self, key
        is_element = not result.ndim and not any(x is ... for x in (key if isinstance(key, tuple) else [key]))
        return +result if is_element else result

    def __setitem__(self, key: Any, value: Any) -> None:
        origin = value._subscript if isinstance(value, TracedArray) and value._view else None
        if getattr(key, "dtype", None) == np.bool_ and np.ndim(value) == 0:
            fill = value if isinstance(value, Value) else self.graph.constant(value)
            mask = key[(..., *[None] * (self.ndim - key.ndim))]
            self._write(ops.where(mask, fill.astype(self.dtype), self))
        elif any(map(is_table, key if isinstance(key, tuple) else [key])):
            raise unsupported(
                "assigning to a subscript that holds an array, except one number through a mask"
            )
        elif origin is None or origin[0] is not self or origin[1] is not key:  # as `x[key] += y` ends
            select(self, key)._write(value)

    __iadd__, __isub__, __imul__ = _in_place(ops.add), _in_place(ops.subtract), _in_place(ops.multiply)
    __itruediv__, __ifloordiv__ = _in_place(ops.divide), _in_place(ops.floor_divide)
    __imod__, __ipow__, __imatmul__ = _in_place(ops.remainder), _in_place(ops.pow), _in_place(ops.matmul)
    __iand__, __ior__ = _in_place(ops.bitwise_and), _in_place(ops.bitwise_or)
    __ixor__ = _in_place(ops.bitwise_xor)
    __ilshift__, __irshift__ = _in_place(ops.left_shift), _in_place(ops.right_shift)

    sum, prod, mean, var, std = _like(np.sum), _like(np.prod), _like(np.mean), _like(np.var), _like(np.std)
    max, min, argmax, argmin = _like(np.max), _like(np.min), _like(np.argmax), _like(np.argmin)
    any, all, cumsum, take = _like(np.any), _like(np.all), _like(np.cumsum), _like(np.take)
    clip, round, dot, repeat = _like(np.clip), _like(np.round), _like(np.dot), _like(np.repeat)
    squeeze, swapaxes, copy = _like(np.squeeze), _like(np.swapaxes), _like(np.copy)
    mT = property(_like(np.matrix_transpose))

    def astype(self, dtype: DTypeLike, order: str = "K", *, copy: bool = True, **others: Any) -> Value:
        if others:
            raise unsupported(f"astype with {next(iter(others))}=")
        return self if not copy and as_dtype(dtype) == self.node.type.element else super().astype(dtype)

    def reshape(self, *shape: Any, **options: Any) -> Value:
        result: Value = functions.call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)
        return result

    def ravel(self, order: str = "C") -> Value:
        result: TracedArray = functions.call(np.reshape, (self, self.size, order), {})
        result._view = _View(self, result.node, is_certain=self.ndim <= 1 and self._view is None)
        return result

    def flatten(self, order: str = "C") -> Value:
        return +self.reshape(self.size, order=order)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self.graph.apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(
        self, function: Callable[..., Any], types: object, given: Sequence[Any], named: dict[str, Any]
    ) -> Any:
        return functions.call(function, given, named)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name.startswith("_") or not hasattr(np.ndarray, name):
                raise AttributeError(f"an array has no attribute {name!r}")
            raise unsupported(f"the array attribute .{name}")


def _written_back(view: _View, value: Any) -> Any:
    """The base's new value, given the view's."""
    base, made = view.base, view.made
    match made.op:
        case "slice":
            return ops.update_slice(base, value, **made.attributes) if made.attributes["axes"] else value
        case "transpose":
            return ops.transpose(value, np.argsort(made.attributes["axes"]))
        case "reshape":
            return ops.reshape(value, base.shape)
    raise DefinitionError(
        f"a broadcast to {show_shape(made.shape)} is read-only. Write into a .copy() of it."
    )
