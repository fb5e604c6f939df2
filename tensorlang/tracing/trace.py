"""A graph that is being traced, which knows the sizes of the call that it is traced for.

Whatever the function does with that knowledge, such as `if n > 1`, becomes a requirement of the graph. A call
that breaks one is traced anew.
"""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlang import ops
from tensorlang.errors import ArgumentError, BoundsError, DefinitionError, TensorlangError
from tensorlang.graph.control import dims_in
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node, Type
from tensorlang.graph.value import GraphValue
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import BOOL, INDEX, INT64
from tensorlang.lang.expression import Dim, Expr, array_tracer, public_size, tracing
from tensorlang.lang.promotion import promote_types
from tensorlang.lang.quantized import public_array
from tensorlang.lang.tensor import Constant
from tensorlang.ops.operator import Kind, Operator, Requirement
from tensorlang.ops.sizes import entries, size_node
from tensorlang.reference.sizes import size_at
from tensorlang.tracing import calls, selections
from tensorlang.tracing.array import TracedArray
from tensorlang.tracing.corrections import Corrections
from tensorlang.tracing.functionalization import ArrayRef, Certainty
from tensorlang.tracing.known import KnownValues, as_parameter
from tensorlang.tracing.operands import COMPARISONS, as_traced
from tensorlang.tracing.refusals import check_array, refusals_kept, users_line
from tensorlang.tracing.tracer import TracedScalar, Tracer


class DataCheck(NamedTuple):
    """A condition on data, without which NumPy would raise."""

    ok: Node
    error: type[TensorlangError]
    message: str


class Trace(Graph):
    def __init__(self, example: Mapping[ir.Var, int], corrections: Corrections | None = None) -> None:
        super().__init__()
        self.example = example
        self.writes = 0
        self.bound: dict[ir.Var, Node] = {}
        self.known, self.selections = KnownValues(), selections.Selections(self)
        self.corrections = corrections or Corrections()
        self.is_open = True
        self.keeps_axis_order = True  # so far, so NumPy's results are row-major if the arguments are
        self.needs_row_major = ""  # the first line that relies on that
        self.checks: list[DataCheck] = []
        self.lookups: dict[str, None] = {}  # the lines at which data is an index
        self.returned: dict[int, ArrayRef] = {}  # of each output that is an array
        self.fixed: dict[ir.Buffer, Node] = {}  # what the function reads through tl.Constant
        self.checks_its_sizes = True  # its requirements refuse every size that takes another branch
        self.shows_sizes = False  # the function has asked for a shape
        self.printed_at = ""  # the first line that took the text of a tracer, which is not its value's

    def value(self, node: Node) -> Tracer:
        return TracedScalar(self, node) if node.type.weak else TracedArray(self, node)

    def array(self, value: GraphValue, is_contiguous: bool = False) -> TracedArray:
        """A new array of those elements, whatever their rank."""
        array = TracedArray(self, (ops.astype(value, value.dtype) if value.node.type.weak else value).node)
        if is_contiguous:
            array.ref.contiguous = Certainty.YES
        return array

    def scalar_or_array(self, value: GraphValue) -> Tracer:
        """As most of NumPy's functions return them: a scalar where the rank is 0."""
        is_array = value.ndim or value.node.type.element.is_quantized
        return self.array(value) if is_array else TracedScalar(self, value.node)

    def argument(self, node: Node, kind: type) -> Tracer:
        """Add an input, and return what stands for an argument of that class."""
        value = self.add(node)
        if issubclass(kind, int | float | complex | np.generic):
            return self.scalar_or_array(value)
        array = self.array(value)
        array.ref.argument = node.name
        array.ref.contiguous = Certainty.IF_ROW_MAJOR if array.ndim else Certainty.YES
        array.is_mapped = kind is np.memmap
        return array

    def constant(self, value: Any, name: str | None = None) -> GraphValue:
        if isinstance(value, Constant):
            return self._fixed(value)
        check_array(value)
        if isinstance(value, np.ndarray) and value.ndim > 1:
            self.keeps_axis_order &= value.flags.c_contiguous
        return super().constant(value, name)

    def _fixed(self, constant: Constant) -> TracedArray:
        buffer = constant.buffer
        if buffer not in self.fixed:
            data = public_array(buffer.source.array, buffer.dtype)  # type: ignore[union-attr]
            node = Node("constant", self._fresh_name(buffer.name), Type.of(constant), (), {"value": data})
            self.fixed[buffer] = self.add(node).node
        array = self.array(self.value(self.fixed[buffer]), is_contiguous=True)
        array.ref.read_only = "a tl.Constant"
        return array

    def output(self, *values: Any) -> None:
        for n, value in enumerate(values, len(self.outputs)):
            if isinstance(value, TracedArray):
                self.returned[n] = value.ref
        super().output(*values)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The user's function runs in here. Our errors leave with the line of it that they are about."""
        tokens = array_tracer.set(self), tracing.set(True)
        try:
            with refusals_kept():
                yield
        except Exception as raised:
            error = raised if isinstance(raised, TensorlangError) else raised.__cause__  # NumPy wraps some
            frames = [
                x for x in traceback.extract_tb(raised.__traceback__) if x.filename != contextlib.__file__
            ]
            line = users_line(frames[2:])
            if not isinstance(error, TensorlangError) or not line or str(error).endswith(line):
                raise
            raise type(error)(f"{error}\n{line}").with_traceback(raised.__traceback__) from None
        finally:
            array_tracer.reset(tokens[0])
            tracing.reset(tokens[1])
            self.is_open = False

    def require(self, ok: GraphValue, problem: str, error: type[TensorlangError] = ArgumentError) -> None:
        """A call in which `ok` comes out false raises, and names the line that is running now."""
        self.checks.append(DataCheck(ok.node, error, f"{problem}\n{users_line()}"))

    def size_of(self, count: GraphValue) -> Expr:
        """A Dim for a number that is data, and never negative."""
        name = self._fresh_name("count")
        self.bound[ir.Var.size(name)] = self.add(
            Node("size", name, count.node.type, (count.node,), {"name": name})
        ).node
        return Dim(name)

    def is_in_scope(self, node: Node) -> bool:
        return node in self.nodes

    def needs(self, node: Node) -> list[Node]:
        return (
            [*node.inputs, *(self.bound[var] for var in dims_in(node) if var in self.bound)]
            if self.bound
            else node.inputs
        )

    def decide(self, condition: ir.Expr) -> bool:
        """The truth of a condition on sizes in this call, and so in every call that this graph serves."""
        if not condition.variables <= self.example.keys():
            raise DefinitionError(
                f"{condition} holds a Dim that is no size of the jitted function's arguments."
            )
        ok = make.cast(BOOL, condition)
        holds = bool(size_at(ok, self.example))
        if any(isinstance(part, ir.Call) for part in walk(ok)):
            self.checks_its_sizes = False  # such as `2 ** n > 100`, which is no arithmetic of indices
            return holds
        ok = ok if holds else make.negate(ok)
        failure = ir.Failure("ArgumentError", (f"this graph was traced for sizes where {ok} holds.",), ())
        self.requirements[Requirement(ok, failure)] = None
        return holds

    def record(self, operator: Operator, operands: Sequence[Any], attributes: dict[str, Any]) -> Tracer:
        if not self.is_open:
            raise DefinitionError(
                "this value escaped from a jitted function. Return it instead of storing it."
            )
        operands = [self._fixed(x) if isinstance(x, Constant) else x for x in operands]
        attributes = {name: as_parameter(value) for name, value in attributes.items()}
        if operator.kind is Kind.ELEMENTWISE and operator.name not in ("divide", *COMPARISONS):
            operands = self._sizes_as_python_integers(operands)
        if operator.kind is not Kind.ELEMENTWISE:
            operands = [as_traced(self, x) if isinstance(x, GraphValue) else x for x in operands]
        if (
            operator.kind is Kind.REDUCTION
            and (whole := selections.reduced(operator, operands[0], attributes)) is not None
        ):
            return self.value(whole.node)
        self.keeps_axis_order &= operator is not ops.einsum
        try:
            node = self.apply(operator, operands, attributes).node
        except DefinitionError:
            if not self.example:
                raise
            operands = self._with_unified_sizes(
                operands, entries(attributes["shape"]) if operator is ops.broadcast_to else []
            )
            node = self.apply(operator, operands, attributes).node
        if operator is ops.take:
            self._check_indices(node)
        elif operator.name in ("gather", "scatter"):
            self.lookups[users_line()] = None
        return self.value(node)

    def _check_indices(self, take: Node) -> None:
        source, indices = take.inputs
        if indices.op != "constant":
            self.lookups[users_line()] = None
        elif indices.array.size:
            axis = take.attributes["axis"]
            length = self.value(source).size if axis is None else source.shape[axis]
            for index in int(indices.array.min()), int(indices.array.max()):
                if not length > max(index, -index - 1):
                    raise BoundsError(f"index {index} is out of range for a size of {length}.")

    def _sizes_as_python_integers(self, operands: Sequence[Any]) -> list[Any]:
        """A Dim would widen the integers that it meets, where the int that it stands for takes their type."""
        strong = [x.node.type.element for x in operands if isinstance(x, GraphValue) and not x.node.type.weak]
        met = functools.reduce(promote_types, strong, BOOL)

        def narrowed(size: Expr) -> Expr:
            fits = (size >= met.lowest) & (size <= min(met.highest, INDEX.highest))
            return size.astype(met) if self.decide(fits.node) else size

        is_narrowed = met.is_integer and met != INT64
        return [
            narrowed(x) if is_narrowed and isinstance(x, Expr) and x.node.dtype == INDEX else x
            for x in operands
        ]

    def _with_unified_sizes(self, operands: Sequence[Any], wanted: Sequence[Any]) -> list[Any]:
        """Sizes such as `n // 2` and `(n + 1) // 2` that are equal in this call, as one size."""
        arrays = [x if isinstance(x, GraphValue) or np.ndim(x) == 0 else self.constant(x) for x in operands]
        sizes = [size for x in arrays if isinstance(x, GraphValue) for size in x.node.type.sizes]
        ranked = list(map(size_node, wanted)) + sorted(sizes, key=lambda n: n.height + len(n.variables))
        unified = {size_at(size, self.example): size for size in reversed(ranked)} | {1: make.ONE}

        def resized(x: GraphValue) -> Any:
            new = [unified[size_at(size, self.example)] for size in x.node.type.sizes]
            axes = [n for n, old in enumerate(x.node.type.sizes) if new[n] is not old]
            for axis in axes:
                self.decide(make.eq(new[axis], x.node.type.sizes[axis]))
            return (
                ops.slice(x, [0] * len(axes), [public_size(new[n]) for n in axes], None, axes) if axes else x
            )

        return [resized(x) if isinstance(x, GraphValue) else x for x in arrays]

    def apply_ufunc(
        self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        return calls.call_ufunc(self, ufunc, method, inputs, options)
