"""A graph that is being traced, which knows the sizes of the call that it is traced for.

Whatever the function does with that knowledge, such as `if n > 1`, becomes a requirement of the graph. A call
that breaks one is traced anew.
"""

from __future__ import annotations

import contextlib
import functools
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tensorlang.errors
from tensorlang import ops
from tensorlang.errors import DefinitionError, TensorlangError
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.value import Value
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.types import BOOL, INDEX, INT64
from tensorlang.lang.arguments import size_at
from tensorlang.lang.expression import Expr, array_tracer, public_size, tracing
from tensorlang.lang.promotion import promote_types
from tensorlang.ops.operator import Kind, Operator, Requirement
from tensorlang.ops.sizes import entries, size_node
from tensorlang.tracing.array import TracedArray
from tensorlang.tracing.ufuncs import FOLDS, is_weak, recorder, unsupported

_LIBRARIES = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (tensorlang.errors, np))
_VIEWS = (ops.slice, ops.transpose, ops.reshape, ops.broadcast_to)
_TAKE_ANY_INTEGER = (
    ops.divide,
    ops.less,
    ops.less_equal,
    ops.greater,
    ops.greater_equal,
    ops.equal,
    ops.not_equal,
)


class Trace(Graph):
    def __init__(self, example: Mapping[ir.Var, int]) -> None:
        super().__init__()
        self.example = example
        self.writes = 0
        self.is_open = True

    def value(self, node: Node) -> TracedArray:
        return TracedArray(self, node)

    def argument(self, node: Node, kind: type) -> TracedArray:
        """Add an input, and return what stands for an argument of that class."""
        array = self.value(self.add(node).node)
        array.argument = None if issubclass(kind, float | np.generic) else node.name
        return array

    @staticmethod
    def is_scalar(result: Any) -> bool:
        """Whether NumPy would hold a number there, and not an array."""
        if isinstance(result, Value):
            return not result.ndim and not result.node.type.element.is_quantized
        return isinstance(result, Expr)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The user's function runs in here. Our errors leave with the line of it that they are about."""
        tokens = array_tracer.set(self), tracing.set(True)
        try:
            yield
        except Exception as raised:
            error = raised if isinstance(raised, TensorlangError) else raised.__cause__  # NumPy wraps some
            frames = traceback.extract_tb(raised.__traceback__)[2:]
            theirs = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
            if not isinstance(error, TensorlangError) or not theirs:
                raise
            last = theirs[-1]
            place = f"At {Path(last.filename).name}, line {last.lineno}: {last.line}".rstrip(": ")
            raise type(error)(f"{error}\n{place}").with_traceback(raised.__traceback__) from None
        finally:
            array_tracer.reset(tokens[0])
            tracing.reset(tokens[1])
            self.is_open = False

    def decide(self, condition: ir.Expr) -> bool:
        """The truth of a condition on sizes in this call, and so in every call that this graph serves."""
        if not condition.variables <= self.example.keys():
            raise DefinitionError(
                f"{condition} holds a Dim that is no size of the jitted function's arguments."
            )
        ok = make.cast(BOOL, condition)
        holds = bool(size_at(ok, self.example))
        ok = ok if holds else make.negate(ok)
        failure = ir.Failure("ArgumentError", (f"this graph was traced for sizes where {ok} holds.",), ())
        self.requirements[Requirement(ok, failure)] = None
        return holds

    def record(self, operator: Operator, operands: Sequence[Any], attributes: dict[str, Any]) -> TracedArray:
        if not self.is_open:
            raise DefinitionError(
                "this value escaped from a jitted function. Return it instead of storing it."
            )
        if operator.kind is Kind.ELEMENTWISE and operator not in _TAKE_ANY_INTEGER:
            operands = self._sizes_as_python_integers(operands)
        try:
            node = self.apply(operator, operands, attributes).node
        except DefinitionError:
            if not self.example:
                raise
            operands = self._with_one_spelling(
                operands, entries(attributes["shape"]) if operator is ops.broadcast_to else []
            )
            node = self.apply(operator, operands, attributes).node
        result = self.value(node)
        if operator in _VIEWS:
            result.share_memory_with(operands[0])
        return result

    def _sizes_as_python_integers(self, operands: Sequence[Any]) -> list[Any]:
        """A Dim would widen the integers that it meets, where the int that it stands for takes their type."""
        strong = [x.node.type.element for x in operands if isinstance(x, Value) and not x.node.type.weak]
        met = functools.reduce(promote_types, strong, BOOL)

        def narrowed(size: Expr) -> Expr:
            fits = (size >= met.lowest) & (size <= min(met.highest, INDEX.highest))
            return size.astype(met) if self.decide(fits.node) else size

        is_narrowed = met.is_integer and met != INT64
        return [
            narrowed(x) if is_narrowed and isinstance(x, Expr) and x.node.dtype == INDEX else x
            for x in operands
        ]

    def _with_one_spelling(self, operands: Sequence[Any], wanted: Sequence[Any]) -> list[Any]:
        """Sizes such as `n // 2` and `(n + 1) // 2` that are equal in this call, as one size."""
        arrays = [x if isinstance(x, Value) or np.ndim(x) == 0 else self.constant(x) for x in operands]
        sizes = [size for x in arrays if isinstance(x, Value) for size in x.node.type.sizes]
        ranked = list(map(size_node, wanted)) + sorted(sizes, key=lambda n: n.height + len(n.variables))
        spelling = {size_at(size, self.example): size for size in reversed(ranked)} | {1: make.ONE}

        def respelled(x: Value) -> Any:
            new = [spelling[size_at(size, self.example)] for size in x.node.type.sizes]
            axes = [n for n, old in enumerate(x.node.type.sizes) if new[n] is not old]
            for axis in axes:
                self.decide(make.eq(new[axis], x.node.type.sizes[axis]))
            return (
                ops.slice(x, [0] * len(axes), [public_size(new[n]) for n in axes], None, axes) if axes else x
            )

        return [respelled(x) if isinstance(x, Value) else x for x in arrays]

    def apply_ufunc(
        self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        name = f"np.{ufunc.__name__}" + f".{method}" * (method != "__call__")
        (out,), dtype = options.pop("out", None) or (None,), options.pop("dtype", None)
        if not isinstance(out, TracedArray | None):
            raise DefinitionError(
                f"a write by {name} into an array that the function did not compute from its arguments. "
                "Write `a = a + b` for `a += b`, or start from np.zeros_like of a traced array."
            )
        operands = [np.asarray(x) if isinstance(x, list | tuple) else x for x in inputs]
        if (
            dtype is not None
            or all(map(is_weak, operands))
            or not any(isinstance(x, Value) for x in operands)
        ):
            # A ufunc gives a NumPy scalar, which is no longer weak.
            operands = [
                self._strong(x, dtype) if dtype or isinstance(x, Value | Expr) else x for x in operands
            ]
        if method == "reduce" and ufunc in FOLDS and options.keys() <= {"axis", "keepdims"}:
            result = FOLDS[ufunc](*operands, **{"axis": 0} | options)
            result = result if dtype is None else result.astype(dtype)
        elif method == "accumulate" and ufunc is np.add and options.keys() <= {"axis"}:
            result = ops.cumsum(*operands, options.get("axis", 0), dtype)
        elif method not in ("__call__", "outer") or options:
            raise unsupported(name + "".join(f" with {option}=" for option in options))
        elif method == "outer":
            a, b = (self._strong(x, None) for x in operands)
            result = recorder(ufunc)(a[(..., *[None] * b.ndim)], b)
        else:
            result = recorder(ufunc)(*operands)
        return result if out is None else out.assign(result)

    def _strong(self, x: Any, dtype: Any) -> Any:
        value = x if isinstance(x, Value) else self.constant(x)
        return value.astype(value.dtype if dtype is None else dtype)
