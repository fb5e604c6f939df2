"""A graph that is being traced, which knows the sizes of the call that it is traced for.

Whatever the function does with that knowledge, such as `if n > 1`, becomes a requirement of the graph. A call
that breaks one is traced anew.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from tensorlang import ops
from tensorlang.errors import ArgumentError, BoundsError, DefinitionError, TensorlangError
from tensorlang.graph.control import CONTROLS, IN_ORDER, all_nodes, free_dims, without_dead_nodes
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node, Type
from tensorlang.graph.value import GraphValue
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.linear import age
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import BOOL, INDEX, INT64
from tensorlang.lang.expression import Dim, Expr, array_tracer, public_size, tracing
from tensorlang.lang.promotion import promote_types
from tensorlang.lang.quantized import public_array
from tensorlang.lang.tensor import Constant
from tensorlang.ops.operator import Kind, Operator, Requirement, frozen
from tensorlang.ops.positions import item
from tensorlang.ops.sizes import entries, size_node
from tensorlang.reference.sizes import size_at
from tensorlang.tracing import calls, selections
from tensorlang.tracing.array import TracedArray
from tensorlang.tracing.certainty import Certainty
from tensorlang.tracing.corrections import Corrections
from tensorlang.tracing.extents import with_equal_sizes
from tensorlang.tracing.functionalization import ArrayRef
from tensorlang.tracing.known import KnownValues, as_parameter
from tensorlang.tracing.operands import COMPARISONS, as_traced, is_weak
from tensorlang.tracing.refusals import check_array, refusals_kept, users_line
from tensorlang.tracing.scopes import Scope
from tensorlang.tracing.sharing import Sharing
from tensorlang.tracing.state.read_set import ReadSet
from tensorlang.tracing.subscripts import as_size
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
        self.scope, self.sharing = Scope(self), Sharing()
        self.nodes = self._outermost = self.scope.nodes
        self.arguments: list[ArrayRef | None] = []  # for each input
        self.recorded, self.has_control_flow = 0, False  # of the nodes so far, those of bodies too
        self.is_users: Callable[[Mapping[str, Any]], bool] = lambda namespace: True  # of a module's globals
        self.unrolls = False  # each loop whose steps Python can count
        self.could_unroll = False  # one that has stayed a loop
        self.unrolled: set[CodeType] = set()  # the bodies that have had to be
        self.loop_states: dict[Hashable, dict[str, Any]] = {}
        self.tables: dict[int, Node] = {}  # plain arrays and lists under subscripts that are data
        self.raised: BaseException | None = None  # by the last `raise` statement
        self.raises: dict[str, Exception] = {}  # those that depend on data, by the messages of their checks
        self.reads: ReadSet
        self.bound: dict[ir.Var, Node] = {}
        self.known, self.selections = KnownValues(), selections.Selections(self)
        self.corrections = corrections or Corrections()
        self.has_guessed = False  # so a call may have to start again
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
            self.arguments.append(None)
            return self.scalar_or_array(value)
        array = self.array(value)
        self.arguments.append(array.ref)
        array.ref.argument = node.name
        array.ref.contiguous = Certainty.IF_ROW_MAJOR if array.ndim else Certainty.YES
        array.is_mapped = kind is np.memmap
        return array

    def add(self, node: Node) -> Tracer:
        """An array of constants belongs to no loop."""
        is_fixed = node.op == "constant" and (node.type.sizes or node in self.fixed.values())
        (self._outermost if is_fixed else self.nodes).append(node)
        self.has_control_flow |= node.op in CONTROLS
        for each in (x for x in (node, *(all_nodes(node.body) if node.body else ())) if x.op == "size"):
            self.bound.setdefault(ir.Var.size(each.attributes["name"]), each)
        self.recorded += 1
        return self.value(node)

    def apply(
        self, operator: Operator, operands: Sequence[Any], attributes: dict[str, Any], name: str | None = None
    ) -> Any:
        """Equal arithmetic on Python numbers is one node, so that equal slices have one size."""
        nodes = [x.node if isinstance(x, GraphValue) else x for x in operands]
        if not all(x.type.weak if isinstance(x, Node) else is_weak(x) for x in nodes) or not nodes:
            return super().apply(operator, operands, attributes, name)
        key = (
            operator,
            *(x if isinstance(x, Node) else frozen(x) for x in nodes),
            frozen(list(attributes.values())),
        )
        if key not in self.scope.memo:
            self.scope.memo[key] = super().apply(operator, operands, attributes, name).node
        return self.value(self.scope.memo[key])

    def is_data(self, value: Any) -> bool:
        """Whether only the kernels will know it."""
        if isinstance(value, Expr):
            return not value.node.variables <= self.example.keys()
        return isinstance(value, GraphValue)

    def number(self, value: Any, weak: bool = False) -> Any:
        """A number, a size or an array of rank 0 as a traced scalar. With `weak` it is Python's own."""
        if isinstance(value, np.generic) or (isinstance(value, Expr) and not value.weak):
            value = self.constant(value)
        if not isinstance(value, GraphValue) or (weak and not value.node.type.weak):
            value = self.apply(item, [value], {"dtype": None})
        return TracedScalar(self, value.node)

    def saved(self) -> list[tuple[object, str, Any]]:
        """What a run of a body may note that does not count if the run is dropped."""
        own = ("checks", "lookups", "requirements", "printed_at", "could_unroll")
        parts = (self, own), (self.sharing, ("stale", "heirs")), (self.reads, ("has_swallowed_error",))
        return [(x, name, copy.copy(getattr(x, name))) for x, names in parts for name in names]

    def restore(self, saved: Sequence[tuple[object, str, Any]]) -> None:
        for holder, name, value in saved:
            setattr(holder, name, value)
        self.writes += 1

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
            self.fixed[buffer] = node
            self.add(node)
        array = self.array(self.value(self.fixed[buffer]), is_contiguous=True)
        array.ref.read_only = "a tl.Constant"
        return array

    def output(self, *values: Any) -> None:
        for n, value in enumerate(values, len(self.outputs)):
            if isinstance(value, TracedArray):
                self.returned[n] = value.ref
        super().output(*values)

    def commit(self, ref: ArrayRef, place: int) -> Node:
        """The last contents of the argument at that place."""
        return self.add(
            Node("commit", ref.argument or "", ref.node.type, (ref.node,), {"argument": place})
        ).node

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
        self.check(ok, f"{problem}\n{users_line()}", error)

    def check(self, ok: GraphValue, message: str, error: type[TensorlangError] = ArgumentError) -> None:
        if (key := ("check", ok.node)) not in self.scope.memo:
            self.checks.append(DataCheck(ok.node, error, message))
            attributes = {"error": error.__name__, "message": message}
            self.scope.memo[key] = self.add(Node("check", "check", ok.node.type, (ok.node,), attributes))

    def defer_checks(self) -> list[DataCheck]:
        """If nothing else has to run in order, they leave the graph, and are for after the kernels."""
        checks = [node for node in self.nodes if node.op == "check"]
        others = self.with_nodes(
            (x for x in self.nodes if x.op != "check"), [*self.outputs, *(x.inputs[0] for x in checks)]
        )
        if any(node.op in IN_ORDER for node in without_dead_nodes(others)):
            return []
        self.nodes[:] = others.nodes
        return [check for check in self.checks if any(check.ok is node.inputs[0] for node in checks)]

    def size_of(self, count: GraphValue) -> Expr:
        """A Dim for a number that is data, and never negative."""
        if (key := ("size", count.node)) not in self.scope.memo:
            name = self.scope.memo[key] = self._fresh_name("count")
            node = Node("size", name, count.node.type, (count.node,), {"name": name})
            self.add(node)
        return Dim(self.scope.memo[key])

    def is_in_scope(self, node: Node) -> bool:
        return any(node in scope.nodes for scope in self.scope.outward())

    def needs(self, node: Node) -> list[Node]:
        """Its inputs, and then the nodes that bind its Dims."""
        dims = sorted(free_dims(node) & self.bound.keys(), key=age) if self.bound else []
        return [*node.inputs, *map(self.bound.__getitem__, dims)]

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
        if "shape" in attributes:
            attributes["shape"] = list(map(as_size, entries(attributes["shape"])))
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
            wanted = entries(attributes["shape"]) if operator is ops.broadcast_to else []
            if any(map(self.is_data, (*wanted, *(n for x in operands for n in getattr(x, "shape", ()))))):
                operands = with_equal_sizes(self, operator, operands, attributes)
            elif self.example:
                operands = self._with_unified_sizes(operands, wanted)
            else:
                raise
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
                if not self.is_data(length) and not length > max(index, -index - 1):
                    raise BoundsError(f"index {index} is out of range for a size of {length}.")

    def _sizes_as_python_integers(self, operands: Sequence[Any]) -> list[Any]:
        """A Dim would widen the integers that it meets, where the int that it stands for takes their type."""
        strong = [x.node.type.element for x in operands if isinstance(x, GraphValue) and not x.node.type.weak]
        met = functools.reduce(promote_types, strong, BOOL)

        def narrowed(size: Expr) -> Any:
            if self.is_data(size):
                return self.number(size)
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
