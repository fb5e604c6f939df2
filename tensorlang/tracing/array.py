"""What a jitted function gets in place of an ndarray: its subscripts, and the writes into it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import ArgumentError, DefinitionError
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ir.printer import show_shape
from tensorlang.ops.sizes import is_one
from tensorlang.tracing.advanced import Picks, entries, is_advanced
from tensorlang.tracing.certainty import Certainty
from tensorlang.tracing.derived import DerivedRef
from tensorlang.tracing.functionalization import ArrayRef
from tensorlang.tracing.known import as_parameter
from tensorlang.tracing.operands import by_assignment, converted, without_leading_ones
from tensorlang.tracing.refusals import refusal, unsupported
from tensorlang.tracing.subscripts import select
from tensorlang.tracing.tracer import Tracer


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, other: self.graph.apply_ufunc(ufunc, "__call__", (self, other), {"out": (self,)})


def _is_array(entry: Any) -> bool:
    """With one in a subscript, even of rank 0, NumPy copies what it selects."""
    return isinstance(entry, np.ndarray | TracedArray | list | tuple)


def _rank(value: Any) -> int:
    return 1 + max(map(_rank, value), default=0) if isinstance(value, list | tuple) else np.ndim(value)


class TracedArray(Tracer):
    is_scalar = False
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, graph: Any, node: Node) -> None:
        super().__init__(graph, node)
        self.ref = ArrayRef(graph, node)
        self.is_mapped = False  # it is an argument, and an np.memmap
        self._subscript: Any = None  # that gave it

    @property
    def node(self) -> Node:
        return self.ref.node

    @property
    def python_type(self) -> type:
        return np.memmap if self.is_mapped else super().python_type

    def shared(self, result: GraphValue, is_ravel: bool = False) -> TracedArray:
        """What operators that only pick elements have made of this array, sharing its memory."""
        view = TracedArray(self.graph, result.node)
        view.ref = self.ref.view(result.node, is_ravel)
        return view

    def copy_of_view(self, result: GraphValue, what: str) -> TracedArray:
        """Elements that NumPy has as a view of this array. They are right until it is written."""
        view = TracedArray(self.graph, result.node)
        view.ref = DerivedRef(self.graph, result.node, self.ref, what)
        return view

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentError(f"{self!r} has no length, since its rank is 0.")
        return super().__len__()

    def __iter__(self) -> Iterator[GraphValue]:
        def rows() -> Iterator[GraphValue]:  # np.iterable asks for none, and so needs no length
            yield from (self[n] for n in range(len(self)))

        if not self.ndim:
            raise ArgumentError(f"cannot iterate over {self!r}, since its rank is 0.")
        return rows()

    def __contains__(self, element: Any) -> bool:
        return bool((self == element).any())

    def __getitem__(self, key: Any) -> Any:
        if is_advanced(key):
            result = Picks.of(self, as_parameter(key)).read()
            self.graph.keeps_axis_order &= result.ndim <= 1  # NumPy may store the picked axis first
            return self.graph.array(result)
        result = select(self, as_parameter(key))
        if self._is_element(result, key):
            return self.graph.scalar_or_array(result)
        if any(map(_is_array, entries(key))):
            return self.graph.array(result)
        view = self.shared(result)
        view._subscript = key
        return view

    def __setitem__(self, key: Any, value: Any) -> None:
        self.ref.check_writable()
        if is_advanced(key):
            return Picks.of(self, as_parameter(key)).write(converted(self.graph, value, self.dtype))
        if (
            isinstance(value, TracedArray)
            and value.ref.base is self.ref
            and value._subscript is key is not None
        ):
            return None  # as `x[key] += y` ends
        target = self.shared(select(self, as_parameter(key)))
        if self._is_element(target, key) and _rank(value):
            raise DefinitionError(f"cannot store the shape {show_shape(np.shape(value))} in one element.")
        if isinstance(value, list | tuple) and _rank(value) > target.ndim:
            raise DefinitionError(f"cannot store lists {_rank(value)} deep in {show_shape(target.shape)}.")
        is_copied = any(map(_is_array, entries(key))) and not self._is_element(target, key)
        return target._assign(
            converted(self.graph, value, self.dtype, np.array if is_copied else by_assignment)
        )

    def __delitem__(self, key: Any) -> None:
        raise DefinitionError("the elements of an array cannot be deleted.")

    @staticmethod
    def _is_element(selected: GraphValue, key: Any) -> bool:
        return not selected.ndim and not any(entry is ... for entry in entries(key))

    def _assign(self, value: Any) -> None:
        self.ref.write(without_leading_ones(value, self.ndim))

    @property
    def flat(self) -> Flat:
        return Flat(self)

    def fill(self, value: Any) -> None:
        if np.ndim(value):
            raise DefinitionError(f"fill takes one number, found the shape {show_shape(np.shape(value))}.")
        self[...] = value

    def _set_public(self, name: str, value: Any) -> None:
        if name in ("real", "imag") and self.dtype.kind == "c":
            getattr(self, name)[...] = value
        elif name == "real":
            self._assign(converted(self.graph, value, self.dtype, lambda x, dtype: np.array(x).astype(dtype)))
        elif name == "flat":
            self.ref.check_writable()
            if isinstance(value, TracedArray) and value.ref.chain()[-1] is self.ref.chain()[-1]:
                raise unsupported("setting .flat from the same memory, which NumPy overwrites as it reads")
            values = converted(self.graph, value, self.dtype).ravel()
            if values.size > 0:  # they repeat as often as it takes
                repeated = np.tile(values, (self.size + values.size - 1) // values.size)
                self._assign(values if is_one(values.size) else repeated[: self.size].reshape(self.shape))
        elif name == "shape":
            self._set_shape(value)
        else:
            super()._set_public(name, value)

    def _set_shape(self, shape: Any) -> None:
        if self.ref.argument is not None or self.graph.scope.parent:
            raise unsupported("setting .shape of an argument, or in a loop or a branch")
        ref = self.ref.view(ops.reshape(self, shape).node)
        if not ref.is_surely_shared():
            raise refusal(
                "NumPy refuses to set this .shape for some strides, which a trace cannot know. "
                "Write `a = a.reshape(shape)`."
            )
        self.ref, self._subscript = ref, None

    def _is_squared_by(self, exponent: Any) -> bool:
        """NumPy takes `x ** 2` for np.square, which gives another type for bools."""
        return self.dtype == np.bool_ and type(exponent) is int and exponent == 2

    def __pow__(self, exponent: Any) -> Any:
        return np.square(self) if self._is_squared_by(exponent) else super().__pow__(exponent)

    __iadd__, __isub__, __imul__ = _in_place(np.add), _in_place(np.subtract), _in_place(np.multiply)
    __itruediv__, __ifloordiv__ = _in_place(np.divide), _in_place(np.floor_divide)
    __imod__, __ipow__, __imatmul__ = _in_place(np.remainder), _in_place(np.power), _in_place(np.matmul)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__ = _in_place(np.bitwise_xor)
    __ilshift__, __irshift__ = _in_place(np.left_shift), _in_place(np.right_shift)


class Flat:
    """An array's `.flat`, under subscripts and in a `for`."""

    def __init__(self, array: TracedArray) -> None:
        self._array = array

    @property
    def elements(self) -> Any:
        return self._array.ravel()

    def __len__(self) -> int:
        return len(self.elements)

    def __getitem__(self, key: Any) -> Any:
        return self.elements[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        if np.ndim(value):  # NumPy would repeat it, or cut it short
            raise unsupported("storing an array through a subscript of .flat")
        if self._array.ref.contiguous is not Certainty.NO:
            self.elements[key] = value
        else:
            (elements := self.elements.copy())[key] = value
            self._array[...] = elements.reshape(self._array.shape)

    def _refuse(self, *_: object, **__: object) -> Any:
        raise unsupported("this use of .flat")

    __array__ = __eq__ = __hash__ = __next__ = _refuse
