"""Syntax that stands for a public function: `np.exp(x)` is `tl.exp(x)`, and `A.T` is `tl.ops.transpose(A)`.

Those functions are written with the classes that have this syntax, so the package hands itself over once it
is imported, and they are looked up by name.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tensorlang.advice import OF_TENSOR
from tensorlang.errors import Advising
from tensorlang.lang.dtypes import DTypeLike

Array = TypeVar("Array")

_package: Any = None


def use_functions_of(package: object) -> None:
    global _package
    _package = package


def on_elements(name: str, *given: Any) -> Any:
    return getattr(_package, name)(*given)


def on_arrays(name: str, *given: Any, **named: Any) -> Any:
    return getattr(_package.ops, name)(*given, **named)


def _method(name: str) -> Callable[..., Any]:
    """`np.mean(A)` calls it with `dtype=None`, which not every operator takes."""
    return lambda *given, **named: on_arrays(
        name, *given, **{key: value for key, value in named.items() if key != "dtype" or value is not None}
    )


class ArrayMethods(Advising, Generic[Array]):
    """What a whole Tensor and a value of a graph share with an array."""

    _advice = OF_TENSOR

    sum, prod, mean, var = _method("sum"), _method("prod"), _method("mean"), _method("var")
    max, min, argmax, argmin = _method("max"), _method("min"), _method("argmax"), _method("argmin")
    any, all, cumsum = _method("any"), _method("all"), _method("cumsum")
    clip, take, __matmul__ = _method("clip"), _method("take"), _method("matmul")

    conj = conjugate = _method("conjugate")
    real, imag = property(_method("real")), property(_method("imag"))

    def std(self, *given: Any, **named: Any) -> Array:
        return self._applied("sqrt", self.var(*given, **named))

    def __rmatmul__(self, other: Any) -> Array:
        return self._applied("matmul", other, self)

    @property
    def T(self) -> Array:
        return self.transpose()

    def astype(self, dtype: DTypeLike) -> Array:
        return self._applied("astype", self, dtype)

    def reshape(self, *shape: Any) -> Array:
        return self._applied("reshape", self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Array:
        return self._applied("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    def _applied(self, name: str, *given: Any) -> Array:
        result: Array = on_arrays(name, *given)
        return result
