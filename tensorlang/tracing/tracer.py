"""What a jitted function gets in place of an array or a number, and how that answers questions."""

from __future__ import annotations

import enum
import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from tensorlang import ops
from tensorlang.errors import ArgumentError, DefinitionError
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.lang.expression import Expr
from tensorlang.lang.quantized import QuantizedArray
from tensorlang.ops.operator import Operator
from tensorlang.ops.positions import item, stays_exact
from tensorlang.tracing import calls
from tensorlang.tracing.known import is_known, known
from tensorlang.tracing.operands import as_traced, is_weak, on_samples, sample
from tensorlang.tracing.refusals import refusal, unsupported, users_line
from tensorlang.tracing.ufuncs import implementation

_METHODS_IN_NUMPY = (
    *("sort", "argsort", "partition", "argpartition", "searchsorted"),
    *("choose", "compress", "put", "view"),
)
_OF_COMPLEX = (np.add, np.subtract, np.multiply, np.divide, np.power)
_MAY_OVERFLOW = {np.add: "+", np.subtract: "-", np.multiply: "*", np.power: "**", np.left_shift: "<<"}
_SAME_FOR_EVERY_VALUE = ("itemsize", "device", "__array_priority__")


def _is_asked_by_us() -> bool:
    """Our own code has to tell a tracer from what it stands for. Nobody else's should."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("tensorlang.")


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given, **named: calls.call(function, given, named)


def _if_known(convert: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Tracer, *given: Any, **named: Any) -> Any:
        return convert(known(self), *given, **named) if is_known(self) else self._refuse_conversion()

    return method


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    def apply(self: Tracer, *others: Any) -> Any:
        if others and getattr(type(others[0]), "__array_ufunc__", ufunc) is None:
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        if others and ufunc in _OF_COMPLEX and _is_python_complex(operands[0]) and _is_float64(operands[1]):
            right = operands[1]  # np.float64 is a Python float too, so `complex` takes it as one
            python_float = item(right) if isinstance(right, GraphValue) else float(right)
            return _between_python_numbers(self.graph, ufunc, (operands[0], python_float))
        if is_weak(self) and not any(
            isinstance(x, np.ndarray | np.generic | GraphValue) and not is_weak(x) for x in others
        ):
            return _between_python_numbers(self.graph, ufunc, operands)
        return self.graph.apply_ufunc(ufunc, "__call__", operands, {})

    return apply


def _is_python_complex(x: Any) -> bool:
    return is_weak(x) and type(sample(x)) is complex


def _is_float64(x: Any) -> bool:
    return isinstance(x, TracedScalar | np.float64) and type(sample(x)) is np.float64


def _both_ways(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(ufunc), _operator(ufunc, reflected=True)


def _is_small(number: Any) -> bool:
    """Counting by such steps would take years to overflow."""
    return isinstance(number, Expr) or (type(number) is int and abs(number) < 1 << 20)


def _between_python_numbers(trace: Any, ufunc: np.ufunc, given: Sequence[Any]) -> Any:
    """Python's own arithmetic, in which a bool is an int, and a division by zero is an error."""

    def number(x: Any) -> Any:
        if isinstance(x, GraphValue | Expr) or is_weak(x):
            return x
        if not isinstance(x, enum.IntEnum):
            raise unsupported(f"arithmetic between a float argument and a {type(x).__name__}")
        return int(x)

    operands = list(map(number, given))
    if ufunc not in (np.bitwise_and, np.bitwise_or, np.bitwise_xor):
        operands = [
            ops.multiply(x, 1) if isinstance(x, GraphValue) and x.dtype == np.bool_ else x for x in operands
        ]
    result, last = implementation(ufunc)(*operands), operands[-1]
    is_whole = result.dtype.kind == "i"
    if (
        is_whole
        and ufunc in _MAY_OVERFLOW
        and not (ufunc in (np.add, np.subtract) and any(map(_is_small, operands)))
    ):
        fits = trace.apply(
            stays_exact, list(map(trace.number, operands)), {"operation": _MAY_OVERFLOW[ufunc]}
        )
        trace.require(fits, "a Python int does not fit 64 bits. Use NumPy's integers if it is meant to wrap.")
    if is_whole and ufunc in (np.power, np.left_shift, np.right_shift) and trace.is_data(last):
        trace.require(trace.number(last) >= 0, "a Python int is shifted by, or raised to, a negative number.")
    elif ufunc in (np.divide, np.floor_divide, np.remainder):
        if trace.is_data(last):
            trace.require(ops.not_equal(trace.number(last), 0), "a Python number is divided by zero.")
        elif last == 0:
            raise DefinitionError("a Python number is divided by zero.")
    elif ufunc is np.power and not (type(last) is int and last >= 0):
        base, exponent, power = (abs(as_traced(trace, x)) for x in (*operands, result))
        is_real = (power < np.inf) | ~((base < np.inf) & (exponent < np.inf))
        trace.require(is_real, "a power of a Python number is complex, infinite or too large.")
    return result


class Tracer(GraphValue):
    """To code that is not ours it has the class and the attributes of what it stands for, and no others."""

    graph: Any
    is_scalar: ClassVar[bool]

    @property
    def python_type(self) -> type:
        return QuantizedArray if self._node.type.element.is_quantized else type(sample(self))

    if not TYPE_CHECKING:

        def __getattribute__(self, name):
            if _is_asked_by_us() or name == "__deepcopy__":
                return object.__getattribute__(self, name)
            return self._public(name)

        def __getattr__(self, name):
            return super().__getattr__(name) if _is_asked_by_us() else self._public(name)

        def __setattr__(self, name, value):
            if _is_asked_by_us():
                object.__setattr__(self, name, value)
            else:
                self._set_public(name, value)

    def _public(self, name: str) -> Any:
        kind = self.python_type
        if name == "__class__":
            return kind
        if name in ("__array_struct__", "__array_interface__") and is_known(self):
            raise AttributeError(name)  # so NumPy goes on to `__array__`
        if name == "__array_struct__":  # the first thing that NumPy asks of what it converts
            self._refuse_conversion()
        example = sample(self)
        if not any(name in vars(each) for each in type(example).__mro__):
            if kind not in (type(example), QuantizedArray) and not name.startswith("__"):
                raise unsupported(f"the attribute .{name} of a {kind.__name__}")
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        self.graph.shows_sizes |= name in ("shape", "size", "nbytes")
        if name in _SAME_FOR_EVERY_VALUE:
            return getattr(example, name)
        if hasattr(type(self), name):
            return object.__getattribute__(self, name)
        if name in _METHODS_IN_NUMPY and not self.is_scalar:
            return functools.partial(_method(getattr(np.ndarray, name)), self)
        if is_known(self):
            return getattr(known(self), name)

        def refuse(*_: object, **__: object) -> NoReturn:
            raise unsupported(f"the {'scalar' if self.is_scalar else 'array'} attribute .{name}")

        return refuse if name == "__array_interface__" or callable(getattr(type(example), name)) else refuse()

    def _set_public(self, name: str, value: Any) -> None:
        raise unsupported(f"setting .{name} of {'a scalar' if self.is_scalar else 'an array'}")

    def __repr__(self) -> str:
        return super().__repr__() if _is_asked_by_us() else self._text(repr)

    def _text(self, spell: Callable[[Any], str]) -> str:
        if is_known(self):
            return spell(known(self))
        self.graph.printed_at = self.graph.printed_at or users_line()
        return super().__repr__()

    def __str__(self) -> str:
        return super().__repr__() if _is_asked_by_us() else self._text(str)

    def __format__(self, specification: str) -> str:
        if specification and not is_known(self):
            self._refuse_conversion()
        return super().__repr__() if _is_asked_by_us() else self._text(lambda x: format(x, specification))

    def __dir__(self) -> list[str]:
        return dir(self.python_type)

    def record(self, operator: Operator, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
        return self.graph.record(operator, operands, attributes)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self.graph.apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(
        self, function: Callable[..., Any], types: object, given: Sequence[Any], named: dict[str, Any]
    ) -> Any:
        self.graph.shows_sizes |= function in (np.shape, np.size)
        return calls.call(function, given, named)

    __add__, __radd__ = _both_ways(np.add)
    __sub__, __rsub__ = _both_ways(np.subtract)
    __mul__, __rmul__ = _both_ways(np.multiply)
    __truediv__, __rtruediv__ = _both_ways(np.divide)
    __floordiv__, __rfloordiv__ = _both_ways(np.floor_divide)
    __mod__, __rmod__ = _both_ways(np.remainder)
    __pow__, __rpow__ = _both_ways(np.power)
    __matmul__, __rmatmul__ = _both_ways(np.matmul)
    __and__, __rand__ = _both_ways(np.bitwise_and)
    __or__, __ror__ = _both_ways(np.bitwise_or)
    __xor__, __rxor__ = _both_ways(np.bitwise_xor)
    __lshift__, __rlshift__ = _both_ways(np.left_shift)
    __rshift__, __rrshift__ = _both_ways(np.right_shift)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __invert__, __abs__ = _operator(np.invert), _operator(np.absolute)

    def __eq__(self, other: object) -> Any:
        return self._compared(np.equal, "__eq__", other)

    def __ne__(self, other: object) -> Any:
        return self._compared(np.not_equal, "__ne__", other)

    def _compared(self, ufunc: np.ufunc, method: str, other: object) -> Any:
        is_no_number = isinstance(other, str | bytes | Node) or type(other).__eq__ is object.__eq__
        if other is not None and not is_no_number:
            return _operator(ufunc)(self, other)
        answer = getattr(sample(self), method)(other)  # whatever the elements are
        return calls.call(np.full_like, (self, answer.item(), bool), {}) if self.ndim else answer

    sum, prod, mean, var = _method(np.sum), _method(np.prod), _method(np.mean), _method(np.var)
    max, min, argmax, argmin = _method(np.max), _method(np.min), _method(np.argmax), _method(np.argmin)
    any, all, cumsum, take = _method(np.any), _method(np.all), _method(np.cumsum), _method(np.take)
    round, dot, repeat, std = _method(np.round), _method(np.dot), _method(np.repeat), _method(np.std)
    squeeze, swapaxes, ravel = _method(np.squeeze), _method(np.swapaxes), _method(np.ravel)
    cumprod = _method(np.cumprod)
    nonzero, diagonal, trace = _method(np.nonzero), _method(np.diagonal), _method(np.trace)
    mT, real, imag = (property(_method(each)) for each in (np.matrix_transpose, np.real, np.imag))

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return sample(self).__array_namespace__(api_version=api_version)

    def to_device(self, device: Any, /) -> Any:
        on_samples(np.zeros(1).to_device, device)
        return self

    @property
    def nbytes(self) -> Any:
        return self.size * self._node.type.element.numpy.itemsize

    def conjugate(self) -> Any:
        """Of a real array, NumPy's method gives that very array."""
        return (
            self if self.dtype.kind != "c" else ops.conjugate(self) if is_weak(self) else np.conjugate(self)
        )

    conj = conjugate

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **others: Any) -> Any:
        return calls.call(np.clip, (self, min, max, out), others)

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True, **others: Any) -> Any:
        if others or (not copy and order != "K"):
            raise unsupported(f"astype with {next(iter(others), 'copy=False and order')}=")
        result = ops.astype(self, np.float64 if dtype is None else dtype)
        return self if not copy and result.node.type == self.node.type else self._like(result, order)

    def copy(self, order: str = "C") -> Any:
        return self._like(self, order)

    def __copy__(self) -> Any:
        return self._like(self, "K")

    def __deepcopy__(self, _: object) -> Any:
        return self._like(self, "K")

    def _like(self, value: GraphValue, order: str) -> Any:
        """A new scalar or array, as this is one or the other."""
        on_samples(np.copy, self, order)
        if self.is_scalar:
            return self.graph.scalar_or_array(value)
        self.graph.keeps_axis_order &= order in ("C", "K", "A")
        return self.graph.array(value, is_contiguous=order == "C")

    def reshape(self, *shape: Any, **options: Any) -> Any:
        if not shape:
            raise DefinitionError("reshape needs a shape.")
        return calls.call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)

    def transpose(self, *axes: Any) -> Any:
        return calls.call(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def flatten(self, order: str = "C") -> Any:
        return self.graph.array(self.ravel(order))

    def __bool__(self) -> bool:
        if is_known(self):
            return bool(known(self))
        try:
            return super().__bool__()
        except DefinitionError as error:
            raise refusal(str(error)) from None

    def _refuse_conversion(self, *_: object, **__: object) -> NoReturn:
        try:
            super()._refuse_conversion()
        except DefinitionError as error:
            raise refusal(str(error)) from None

    __array__, __index__, __int__ = _if_known(np.asarray), _if_known(operator.index), _if_known(int)
    __float__, __complex__ = _if_known(float), _if_known(complex)
    __round__, __trunc__ = _if_known(round), _if_known(math.trunc)
    tolist = _if_known(lambda x: x.tolist())
    __reduce_ex__ = _refuse_conversion

    def item(self, *at: Any) -> Any:  # type: ignore[override]
        if is_known(self) and not any(isinstance(each, GraphValue) for each in at):
            return known(self).item(*at)
        key = at[0] if len(at) == 1 and isinstance(at[0], tuple) else at
        if not key and self.size != 1:
            raise ArgumentError("only an array of one element converts to a Python number.")
        element = self if not self.ndim else self[key] if len(key) > 1 else self.ravel()[key or 0]
        return self.graph.number(element, weak=True)


class TracedScalar(Tracer):
    """A scalar of NumPy or, if it is weak, of Python. It never changes, so `s += 1` makes another."""

    is_scalar = True
    __len__ = __iter__ = None  # type: ignore[assignment]
    __hash__ = _if_known(hash)

    def __getitem__(self, key: Any) -> Any:
        if is_weak(self):
            raise DefinitionError(f"{self!r} is a Python number, which takes no subscript.")
        return self.graph.array(self)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        raise DefinitionError(f"{self!r} is a scalar, which never changes.")
