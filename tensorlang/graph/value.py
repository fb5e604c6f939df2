"""The values that users hold: a thin wrapper that gives nodes an array's operators and methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError, user_facing
from tensorlang.graph.node import Node
from tensorlang.ir.printer import label
from tensorlang.ir.types import DType
from tensorlang.lang.expression import as_name
from tensorlang.lang.syntax import ArrayMethods
from tensorlang.mathlib.table import function_of
from tensorlang.ops.indexing import select
from tensorlang.ops.operator import Operator, Recorded
from tensorlang.ops.sizes import Size, product


class Recorder(Protocol):
    """What a value needs of its graph."""

    def apply(
        self, operator: Operator, operands: Sequence[Any], attributes: dict[str, Any]
    ) -> GraphValue: ...

    def constant(self, value: Any) -> GraphValue: ...

    def value(self, node: Node) -> GraphValue: ...


def _method(operator: Callable[..., Any]) -> Callable[..., GraphValue]:
    return lambda *given, **named: operator(*given, **named)


def _both_ways(operator: Callable[..., Any]) -> tuple[Callable[..., GraphValue], Callable[..., GraphValue]]:
    return _method(operator), lambda self, other: operator(other, self)


class GraphValue(Recorded, ArrayMethods["GraphValue"]):
    """A node of a graph, which stands where an array would."""

    def __init__(self, graph: Recorder, node: Node) -> None:
        self.graph = graph
        self._node = node

    @property
    def node(self) -> Node:
        return self._node

    @property
    def name(self) -> str:
        return self.node.name

    @name.setter
    def name(self, name: str) -> None:
        self.node.name = as_name(name, self.node.name)

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.node.shape

    @property
    def dtype(self) -> np.dtype[Any] | DType:
        return self.node.dtype

    @property
    def ndim(self) -> int:
        return len(self.node.type.sizes)

    @property
    def size(self) -> Size:
        return product(self.shape)

    def record(self, operator: Operator, operands: Sequence[Any], attributes: dict[str, Any]) -> GraphValue:
        return self.graph.apply(operator, operands, attributes)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`array * value` arrives here, and so does `np.exp(value)`."""
        name = function_of(ufunc)
        if name is None or method != "__call__" or options:
            raise DefinitionError(
                f"this call of np.{ufunc.__name__} cannot take {self!r}, a value of a graph. Use tl.ops, "
                "write `a = a + b` for `a += b` on an array, or put NumPy code under tl.jit."
            )
        return getattr(ops, name)(*inputs)

    __add__, __radd__ = _both_ways(ops.add)
    __sub__, __rsub__ = _both_ways(ops.subtract)
    __mul__, __rmul__ = _both_ways(ops.multiply)
    __truediv__, __rtruediv__ = _both_ways(ops.divide)
    __floordiv__, __rfloordiv__ = _both_ways(ops.floor_divide)
    __mod__, __rmod__ = _both_ways(ops.remainder)
    __pow__, __rpow__ = _both_ways(ops.pow)
    __and__, __rand__ = _both_ways(ops.bitwise_and)
    __or__, __ror__ = _both_ways(ops.bitwise_or)
    __xor__, __rxor__ = _both_ways(ops.bitwise_xor)
    __lshift__, __rlshift__ = _both_ways(ops.left_shift)
    __rshift__, __rrshift__ = _both_ways(ops.right_shift)
    __lt__, __le__ = _method(ops.less), _method(ops.less_equal)
    __gt__, __ge__ = _method(ops.greater), _method(ops.greater_equal)
    __neg__, __invert__, __abs__ = _method(ops.negative), _method(ops.bitwise_not), _method(ops.abs)

    def __eq__(self, other: object) -> Any:
        """A comparison of elements, except with a node, so that `x in node.inputs` works."""
        if other is None or isinstance(other, Node | str):
            return self.node is other
        return ops.equal(self, other)

    def __ne__(self, other: object) -> Any:
        if other is None or isinstance(other, Node | str):
            return self.node is not other
        return ops.not_equal(self, other)

    __hash__ = object.__hash__

    def __pos__(self) -> GraphValue:
        return self.graph.value(self.node)

    def __divmod__(self, other: Any) -> tuple[GraphValue, GraphValue]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[GraphValue, GraphValue]:
        return other // self, other % self

    @user_facing
    def __getitem__(self, key: Any) -> GraphValue:
        result: GraphValue = select(self, key)
        return result

    def __len__(self) -> int:
        if not self.ndim or not isinstance(length := self.shape[0], int):
            raise DefinitionError(f"{self!r} has no length that Python could use. Write .shape[0] for a Dim.")
        return length

    def __iter__(self) -> Iterator[GraphValue]:
        return (self[n] for n in range(len(self)))

    def __bool__(self) -> bool:
        raise DefinitionError(
            f"a branch on data: {self!r} has no value until the kernels run, so Python's if, while, and, or, "
            "not, min and max cannot use it. Write where(condition, a, b), &, |, ~, minimum or maximum."
        )

    def _refuse_conversion(self, *_: object, **__: object) -> NoReturn:
        raise DefinitionError(
            f"{self!r} has no value until the kernels run, so it cannot become a Python number or a NumPy "
            "array, nor index one. Use operators and NumPy's functions on it as it is, such as np.exp for "
            "math.exp, and tl.ops.take for a table."
        )

    __array__ = __index__ = __int__ = __float__ = __complex__ = item = tolist = _refuse_conversion
    __round__ = __trunc__ = _refuse_conversion

    def __format__(self, specification: str) -> str:
        return self._refuse_conversion() if specification else repr(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise DefinitionError(
            f"{self!r} is a value of a graph, which never changes. Use tl.ops.update_slice or tl.ops.where."
        )

    def __repr__(self) -> str:
        return f"<{label(self.name)}: {self.node.type}>"
