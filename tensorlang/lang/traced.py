"""To a function that `tl.jit` traces, a Constant is an array. To a Compute it stays a Tensor."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tensorlang.lang.expression import array_tracer
from tensorlang.lang.syntax import ArrayMethods

# True while the function of a Compute runs, even inside a jitted function.
defining: ContextVar[bool] = ContextVar("defining", default=False)

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "divmod")
_BITWISE = ("and", "or", "xor", "lshift", "rshift")
_OPERATORS = (
    *(side + name for name in _ARITHMETIC + _BITWISE for side in ("", "r")),
    *("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "getitem", "iter", "array_ufunc"),
)


def _is_array() -> bool:
    return array_tracer.get() is not None and not defining.get()


def _traced(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_traced, value))
    tracer = array_tracer.get()
    return tracer.constant(value) if tracer is not None and isinstance(value, ArrayUnderJit) else value


class ArrayUnderJit:
    def __array_function__(self, function: Any, types: object, given: Any, named: dict[str, Any]) -> Any:
        if not _is_array():
            return super().__array_function__(function, types, given, named)  # type: ignore[misc]
        return function(*_traced(given), **{name: _traced(value) for name, value in named.items()})

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name.startswith("_") or not _is_array():
                return super().__getattr__(name)
            return getattr(_traced(self), name)


def _delegating(name: str) -> Callable[..., Any]:
    def method(self: ArrayUnderJit, *given: Any, **named: Any) -> Any:
        if _is_array():
            return getattr(_traced(self), name)(*_traced(given), **named)
        inherited = getattr(super(ArrayUnderJit, self), name, None)
        return inherited(*given, **named) if inherited else NotImplemented

    return method


def _delegating_attribute(name: str) -> property:
    return property(lambda self: getattr(_traced(self) if _is_array() else super(ArrayUnderJit, self), name))


for _name in _OPERATORS:
    setattr(ArrayUnderJit, f"__{_name}__", _delegating(f"__{_name}__"))
for _name in vars(ArrayMethods):
    if not _name.startswith("_"):
        setattr(ArrayUnderJit, _name, _delegating_attribute(_name))
