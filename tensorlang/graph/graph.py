"""A graph: nodes in order, some of which are its inputs, and the ones that it returns."""

from __future__ import annotations

import dataclasses
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from tensorlang import ops
from tensorlang.advice import OF_GRAPH
from tensorlang.errors import Advising, DefinitionError, user_facing
from tensorlang.graph.custom import compute_node
from tensorlang.graph.inference import infer, verify
from tensorlang.graph.node import Dataflow, Node, Numbering, Type
from tensorlang.graph.printer import show_graph
from tensorlang.graph.value import GraphValue
from tensorlang.ir.arrays import is_frozen
from tensorlang.ir.expr import Int
from tensorlang.ir.notebook import displayed
from tensorlang.ir.printer import label
from tensorlang.lang.dtypes import DTypeLike, as_dtype
from tensorlang.lang.expression import Expr, as_name
from tensorlang.lang.quantized import QuantizedArray, public_array
from tensorlang.lang.tensor import Constant, Placeholder, ShapeLike, Tensor
from tensorlang.ops.operator import Kind, Operator, Requirement


@displayed
class Graph(Dataflow, Advising):
    """A whole-array program. Operators on its values record nodes, and `tl.build` compiles it.

    Graphs are equal when they have the same structure, whatever their nodes are called.

    >>> g = tl.Graph()
    >>> x = g.input((2, 3))
    >>> g.output(x @ x.T)
    >>> tl.build(g)(np.ones((2, 3), np.float32))
    array([[3., 3.],
           [3., 3.]], dtype=float32)
    """

    __hash__ = None  # type: ignore[assignment]

    _advice = OF_GRAPH

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise DefinitionError("a Graph runs once it is built. Write model = tl.build(g), and call that.")

    @user_facing
    def __init__(self) -> None:
        super().__init__()
        self.requirements: dict[Requirement, None] = {}  # they outlive the nodes that brought them
        self.usual_sizes: dict[str, int] = {}  # what `build` schedules for, unless its `sizes=` says
        self.fixed_inputs: tuple[str, ...] = ()  # of an imported model, which became their defaults
        self._names: Counter[str] = Counter()

    def advice_on_inputs(self) -> str:
        """For a caller who may have tried to pass a fixed input."""
        if not self.fixed_inputs:
            return ""
        names = textwrap.shorten(", ".join(self.fixed_inputs), 200)
        return (
            f"An input with an initializer is fixed at it: {names}. "
            f"To pass one, load the model with inputs=[{self.fixed_inputs[0]!r}]."
        )

    @user_facing
    def input(self, shape: ShapeLike, dtype: DTypeLike = "float32", name: str | None = None) -> GraphValue:
        """An argument of the built graph. A string in its shape is a Dim.

        >>> tl.Graph().input(("batch", 3), "float32", name="x").shape
        (batch, 3)
        """
        tensor = Placeholder(shape, dtype, self._fresh_name("input") if name is None else name)
        return self.add(Node("input", tensor.name, Type.of(tensor)))

    @user_facing
    def constant(self, value: npt.ArrayLike | QuantizedArray | Expr, name: str | None = None) -> GraphValue:
        """Fixed data, which is copied. An expression of Dims is a value of rank 0.

        >>> g = tl.Graph()
        >>> g.output(g.input((2,)) + g.constant(np.float32([10, 20])))
        >>> tl.build(g)(np.float32([1, 2]))
        array([11., 22.], dtype=float32)
        """
        if isinstance(value, Expr):
            return self.apply(ops.astype, [value], {"dtype": as_dtype(value.dtype)}, name)
        name = self._fresh_name("constant") if name is None else as_name(name, "")
        stored = value.data if isinstance(value, QuantizedArray) else value
        if (
            type(stored) is np.ndarray
            and is_frozen(stored)
            and stored.flags.c_contiguous
            and stored.dtype.isnative
        ):
            array, dtype = stored, as_dtype(value.dtype)  # type: ignore[union-attr]
        else:
            buffer = Constant(value, name).buffer
            array, dtype = buffer.source.array, buffer.dtype  # type: ignore[union-attr]
        own_type = Type(tuple(map(Int, array.shape)), dtype)
        return self.add(Node("constant", name, own_type, attributes={"value": public_array(array, dtype)}))

    def arange(self, stop: int | str | Expr, dtype: DTypeLike = "int64") -> GraphValue:
        """The integers from 0 up to `stop`, which may hold Dims.

        >>> g = tl.Graph()
        >>> x = g.input(("N",), "int64")
        >>> g.output(x * g.arange(x.shape[0]))
        >>> tl.build(g)(np.int64([5, 5, 5]))
        array([ 0,  5, 10])
        """
        return self.apply(ops.arange, [], {"stop": stop, "dtype": dtype})

    @user_facing
    def compute(self, what: Any, inputs: Mapping[Tensor, Any]) -> GraphValue:
        """A node for a Compute of your own, or for its Schedule: `g.compute(C, {A: x, B: y})`.

        >>> A, g = tl.Placeholder((3,)), tl.Graph()
        >>> g.output(g.compute(tl.Compute((3,), lambda i: A[2 - i]), {A: g.input((3,))}))
        >>> tl.build(g)(np.float32([1, 2, 3]))
        array([3., 2., 1.], dtype=float32)
        """
        if not isinstance(inputs, Mapping):
            raise DefinitionError(f"compute takes {{placeholder: value}}, found {type(inputs).__name__}.")
        nodes = {key: self._passed(value, getattr(key, "dtype", None)) for key, value in inputs.items()}
        return self.add(compute_node(what, nodes))

    def call(self, other: Graph, *values: Any) -> Any:
        """Copy another graph's nodes here, on these inputs. Returns its output, or a tuple of them.

        >>> once, twice = tl.Graph(), tl.Graph()
        >>> once.output(once.input((2,)) + 1)
        >>> twice.output(twice.call(once, twice.call(once, twice.input((2,)))))
        >>> tl.build(twice)(np.float32([0, 5]))
        array([2., 7.], dtype=float32)
        """
        if not isinstance(other, Graph):
            raise DefinitionError(f"call takes a tl.Graph, found {type(other).__name__}.")
        dtypes = iter([None if node.type.weak else node.dtype for node in other.inputs])
        given = [self._passed(value, next(dtypes, None)) for value in values]
        wanted, found = ([node.type for node in nodes] for nodes in (other.inputs, given))
        if wanted != found:
            raise DefinitionError(
                f"that graph takes ({', '.join(map(str, wanted))}), found ({', '.join(map(str, found))})."
            )
        copies = dict(zip(other.inputs, given, strict=True))
        for node in list(other.nodes):
            if node not in copies:
                copies[node] = self.add(dataclasses.replace(node.reading(copies))).node
        self.requirements |= other.requirements
        self.usual_sizes = other.usual_sizes | self.usual_sizes
        results = tuple(self.value(copies[node]) for node in other.outputs)
        return results[0] if len(results) == 1 else results

    def _passed(self, value: Any, dtype: DTypeLike) -> Node:
        """A weak value meets the type of the input that it is passed to."""
        node = self.node_of(value)
        wanted = None if dtype is None else as_dtype(dtype)
        holds = wanted and (wanted.is_complex or (wanted.is_float and not node.type.element.is_complex))
        meets = node.type.weak and wanted and (holds or dtype == node.dtype)
        return value.astype(dtype).node if meets else node

    def output(self, *values: Any) -> None:
        """Add one or several values to what the graph returns.

        >>> g = tl.Graph()
        >>> x = g.input((2, 3))
        >>> g.output(x.min(), x.max())
        >>> len(g.outputs)
        2
        """
        listed = [x for value in values for x in (value if isinstance(value, tuple | list) else [value])]
        for value in listed:
            if not isinstance(value, GraphValue):
                raise DefinitionError(f"an output is a value of the graph, found {type(value).__name__}.")
        self.outputs += [self.node_of(value) for value in listed]

    def value(self, node: Node) -> GraphValue:
        """One of this graph's nodes, for operators to take.

        >>> g = tl.Graph()
        >>> x = g.input((2, 3))
        >>> g.value(g.inputs[0]).shape
        (2, 3)
        """
        return GraphValue(self, node)

    def add(self, node: Node) -> GraphValue:
        self.nodes.append(node)
        return self.value(node)

    def node_of(self, value: Any) -> Node:
        """An array becomes a constant."""
        if isinstance(value, Tensor):
            raise DefinitionError(
                f"{label(value.name)} is a Tensor, not a value of this graph. Add it with g.compute."
            )
        if not isinstance(value, GraphValue):
            return self.constant(value).node
        if value.graph is not self:
            raise DefinitionError(f"{label(value.name)} is a value of another graph.")
        return value.node

    def apply(
        self, operator: Operator, operands: Sequence[Any], attributes: dict[str, Any], name: str | None = None
    ) -> GraphValue:
        """Record an operator, or raise its error and record nothing."""
        count = len(self.nodes)
        try:
            kept = tuple(self._operand(each, operator) for each in operands)
            result_type, attributes, requirements = infer(operator, kept, attributes)
        except DefinitionError:
            del self.nodes[count:]
            raise
        self.requirements |= dict.fromkeys(requirements)
        name = self._fresh_name(operator.name) if name is None else as_name(name, "")
        return self.add(Node(operator.name, name, result_type, kept, attributes))

    def _operand(self, value: Any, operator: Operator) -> Any:
        is_number = isinstance(value, int | float | complex | np.generic | Expr)
        if isinstance(value, Expr) and not value.is_of_sizes:
            raise DefinitionError(f"an expression in a graph may hold only numbers and Dims, not {value}.")
        return (
            value
            if value is None or (is_number and operator.kind is Kind.ELEMENTWISE)
            else self.node_of(value)
        )

    def _fresh_name(self, stem: str) -> str:
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}_{self._names[stem] - 1}"

    def with_nodes(self, nodes: Iterable[Node], outputs: Iterable[Node]) -> Graph:
        """A graph of other nodes, with the requirements and hints of this one."""
        graph = Graph()
        graph.nodes, graph.outputs = list(nodes), list(outputs)
        graph.requirements, graph._names = self.requirements.copy(), self._names.copy()
        graph.usual_sizes, graph.fixed_inputs = self.usual_sizes.copy(), self.fixed_inputs
        return graph

    @user_facing
    def rewrite(self, rule: Callable[[Node, Graph], GraphValue | Node | None]) -> Graph:
        """A pass from a rule. `rule(node, new)` returns None to keep a node, or else what replaces it.

        The node's inputs are already those of the new graph, and `new.value(input)` gives one to operators.
        Nodes that lose their last user go. If nothing is replaced, the result is this same graph.

        >>> g = tl.Graph()
        >>> x = g.input((2, 3))
        >>> g.output(tl.ops.sin(x))
        >>> def rule(node, new):
        ...     return tl.ops.cos(new.value(node.inputs[0])) if node.op == "sin" else None
        >>> [node.op for node in g.rewrite(rule).nodes]
        ['input', 'cos']
        """
        if not callable(rule):
            raise DefinitionError(
                f"rewrite takes a function, found {type(rule).__name__}. Write lambda node, new: ..."
            )
        new = self.with_nodes([], [])
        replaced: dict[Node, Node] = {}
        for old in self.nodes:
            node = old.reading(replaced)
            result = None if node.op == "input" else rule(node, new)
            if result is None or result is node:
                new.nodes.append(node)
            else:
                node = result if isinstance(result, Node) else new.node_of(result)
            if node.type != old.type:
                raise DefinitionError(f"{label(old.name)} is {old.type}, but its replacement is {node.type}.")
            replaced[old] = node
        if all(node is old for old, node in replaced.items()):
            return self
        used = {each for node in self.nodes for each in node.inputs}
        new.outputs = [replaced[node] for node in self.outputs]
        new.nodes = new.needed_for(
            [*new.outputs, *(replaced[node] for node in self.nodes if node not in used)]
        )
        return new

    def verify(self) -> None:
        """Raise DefinitionError unless each node follows its inputs and has the type that they give it."""
        verify(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Graph):
            return NotImplemented
        numbering = Numbering()
        return numbering.of_graph(self) == numbering.of_graph(other)

    def __copy__(self) -> Graph:
        return self.with_nodes(self.nodes, self.outputs)

    def __repr__(self) -> str:
        return show_graph(self)
