"""Stages with no shape."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tensorlang.errors import DefinitionError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir.definition import ENDLESS, is_func
from tensorlang.ir.printer import label
from tensorlang.lang.expression import Expr
from tensorlang.lang.tensor import Defined, as_shape
from tensorlang.lang.tuples import DTypes, Names, first_name


class Func(Defined):
    """A Compute with a value at every integer coordinate. Its readers decide what part is computed.

    >>> square = tl.Func(lambda x: x * x)
    >>> tl.evaluate(tl.Compute((4,), lambda i: square[i] - square[i - 1]))
    array([-1,  1,  3,  5])
    """

    @user_facing
    def __init__(self, fn: Callable[..., Any], name: Names = None, dtype: DTypes = None) -> None:
        title = first_name(name if callable(fn) else None, "func")  # a shape may have come first
        rank = len(as_shape([0] * _rank(fn, title), title))
        self._define((ENDLESS,) * rank, fn, name, "func", dtype, is_func=True)

    @property
    def shape(self) -> tuple[int | Expr, ...]:
        refuse_as_array(self.buffer, "so it has no shape")

    def __repr__(self) -> str:
        return f"Func(rank {self.ndim}, {'weak ' * self.weak}{self.buffer.dtype}, name={self.name!r})"


def as_outputs(buffers: Sequence[ir.Buffer]) -> Sequence[ir.Buffer]:
    for buffer in filter(is_func, buffers):
        refuse_as_array(buffer, "so it cannot be an output")
    return buffers


def refuse_as_array(func: ir.Buffer, consequence: str) -> NoReturn:
    name, indices = label(func.name), ", ".join("ijklmn"[: len(func.shape)])
    raise DefinitionError(
        f"{name} is a Func, with a value at every coordinate, {consequence}. "
        f"Take a part of it: tl.Compute(shape, lambda {indices}: {name}[{indices or '()'}])."
    )


def _rank(fn: Any, name: str) -> int:
    """Its parameters that have no default, since `lambda y, x, k=k:` is how Python binds a loop's value."""
    requirement = f"{label(name)} needs a function with a parameter for each axis, such as lambda y, x: ..."
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        raise DefinitionError(f"{requirement} Found {type(fn).__name__}.") from None
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        raise DefinitionError(f"{requirement} A * among them leaves its rank unknown.")
    return sum(each.default is each.empty and each.kind < each.VAR_POSITIONAL for each in parameters)
