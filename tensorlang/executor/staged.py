"""A graph that one native call cannot run, as a Python function that calls kernels and NumPy in turn.

That is one with steps in NumPy, or with an output whose size depends on data. Nodes wait until a step needs
them, so that the kernels between two steps are fused as any graph's are.
"""

from __future__ import annotations

import dataclasses
import importlib
import math
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tensorlang.errors import DefinitionError
from tensorlang.graph.control import (
    CONTROLS,
    all_nodes,
    bound_dims,
    dims_in,
    free_dims,
    may_raise,
    runs_in_order,
    updates_behind,
)
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Dataflow, Node, Type
from tensorlang.graph.numpy_step import RESULT, STEP, UnexpectedResult, leaves_of, steps_in
from tensorlang.ir import expr as ir
from tensorlang.ir.plain import storable
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import BOOL
from tensorlang.lang.expression import Expr
from tensorlang.ops.operator import Kind
from tensorlang.ops.sizes import size_node
from tensorlang.passes.checked import Pass
from tensorlang.passes.constants import static_count
from tensorlang.passes.manager import DEFAULT, run
from tensorlang.reference.sizes import size_at

Builder = Callable[[Graph], Any]  # of a Model

_MANY_WEIGHTS = 1 << 14
_NUMPY_VIEWS = ("transpose", "reshape", "slice")


def needs_stages(graph: Dataflow) -> bool:
    own = bound_dims(graph)
    return any(steps_in(graph)) or any(own & size.variables for x in graph.outputs for size in x.type.sizes)


def holds_layers(node: Node) -> bool:
    """Whether it is a loop or a branch that gains more by packed weights than by running natively."""
    inner = list(all_nodes(node.body)) if node.op in CONTROLS and node.body else []
    weights = (static_count(x) for x in (*node.inputs, *inner) if x.op == "constant")
    has_products = any(x.kind is Kind.CONTRACTION for x in inner)
    return has_products and sum(weights) >= _MANY_WEIGHTS and not any(x.op == "write" for x in inner)


def hints_for(part: Dataflow, sizes: Mapping[str, int]) -> dict[str, int]:
    """Those of the usual sizes that a part of the graph has."""
    names = {var.name for node in part.nodes for size in node.type.sizes for var in size.variables}
    return {name: value for name, value in sizes.items() if name in names}


@storable
@dataclasses.dataclass(frozen=True, eq=False)
class SizeFormula:
    size: ir.Expr
    dims: tuple[ir.Var, ...]

    def __call__(self, *values: int) -> int:
        return size_at(self.size, dict(zip(self.dims, values, strict=True)))


def function_of(
    source: str, name: str, named: Mapping[str, Any], calls: Iterable[Callable[..., Any]]
) -> Callable[..., Any]:
    scope = {"numpy": np, "inf": math.inf, "nan": math.nan, **named}
    scope |= {f"kernels_{n}": call for n, call in enumerate(calls)}
    exec(compile(source, f"<stages of {name}>", "exec"), scope)
    return cast(Callable[..., Any], scope["run"])


class StagedModel:
    """It is called on its inputs, in order. `kernels` lists its regions, and `source` is the function."""

    def __init__(self, graph: Graph, name: str, build: Builder, network_passes: Sequence[Pass] = ()) -> None:
        """With `network_passes`, each loop or branch stands alone, so that those can run on all the rest."""
        self.graph, self.name = graph.with_nodes(graph.nodes, graph.outputs), name
        function = _Function(graph, build, network_passes)
        self.source, self._models, self._scope = function.source(), function.models, function.scope
        self._run = self.running(lambda model: model.__call__)

    def running(self, call_of: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
        """The function, with that way to call each part."""
        return function_of(self.source, self.name, self._scope, map(call_of, self._models))

    def __call__(self, *inputs: Any) -> Any:
        return self._run(*inputs)

    @property
    def kernels(self) -> tuple[Any, ...]:
        return tuple(kernel for model in self._models for kernel in model.kernels)

    def export(self, *_: object, **__: object) -> None:
        step = next(steps_in(self.graph), None)
        cause = (
            f"a step in NumPy.\n{step.attributes['line']}" if step else "a result whose size depends on data."
        )
        raise DefinitionError(f"{self.name} cannot be exported to C, since it has {cause}")

    def __repr__(self) -> str:
        return self.source


class _Function:
    """The lines of that function, and the names that they use."""

    def __init__(self, graph: Graph, build: Builder, network_passes: Sequence[Pass]) -> None:
        self.graph, self.build, self.network_passes = graph, build, network_passes
        self.models: list[Any] = []
        self.scope: dict[str, Any] = {}
        self._dims: dict[ir.Var, str] = {}
        self._count = 0

    def source(self) -> str:
        inputs = [self.fresh() for _ in self.graph.inputs]
        lines = []
        for name, node in zip(inputs, self.graph.inputs, strict=True):
            for axis, size in enumerate(node.type.sizes):
                if isinstance(size, ir.Var) and size not in self._dims:
                    lines.append(f"{self.size(size)} = {name}.shape[{axis}]")
        block = _Block(self, self.graph, inputs)
        outputs = block.finish(self.graph.outputs, are_owned=True)
        lines += [*block.lines_keeping(outputs), f"return {', '.join(outputs) or '()'}"]
        return f"def run({', '.join(inputs)}):\n{_indented(lines)}"

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def named(self, stem: str, value: object) -> str:
        name = f"{stem}_{len(self.scope)}"
        self.scope[name] = value
        return name

    def size(self, size: Any) -> str:
        node = size if isinstance(size, ir.Expr) else size_node(size)
        if isinstance(node, ir.Int):
            return str(node.value)
        if isinstance(node, ir.Var):
            return self._dims.setdefault(node, f"n{len(self._dims)}")
        dims = sorted(node.variables, key=lambda var: var.name)
        formula = self.named("size", SizeFormula(node, tuple(dims)))
        return f"{formula}({', '.join(map(self.size, dims))})"

    def shape(self, sizes: Iterable[Any]) -> str:
        return "({})".format("".join("None, " if each is None else f"{self.size(each)}, " for each in sizes))


class _Block:
    """The graph, or the body of a loop or a branch that has a step in NumPy."""

    def __init__(
        self, function: _Function, graph: Any, inputs: Sequence[str], own: Iterable[Node] = ()
    ) -> None:
        self._function, self._graph, self._users = function, graph, graph.users()
        self._names = dict(zip(graph.inputs, inputs, strict=True))  # of the values that Python has
        self._new: set[Node] = set()  # those in memory of their own
        self._own = set(own)  # the contents, in turn, of the arrays that it may write
        self._done: set[Node] = set()
        self._waiting: dict[Node, None] = {}
        self._lines: list[str] = []
        self._locals: list[str] = []
        for node in graph.nodes:
            if node.op == STEP:
                self._step(node)
            elif (node.op in CONTROLS and node.body and any(steps_in(node.body))) or (
                function.network_passes and holds_layers(node)
            ):
                self._control(node)
            elif function.network_passes and node.op in (*CONTROLS, "check"):
                self._values(node.inputs)
                self._waiting |= dict.fromkeys([node, *(x for x in self._users[node] if x.op == "result")])
                self._call_kernels([node])
            elif node.op == "size":
                (self._names[node],) = self._values(node.inputs)
                dim = function.size(ir.Var.size(node.attributes["name"]))
                self._lines.append(f"{dim} = int({self._names[node]})")
            elif node not in self._names:
                self._waiting[node] = None

    def finish(self, outputs: Sequence[Node], are_owned: bool = False) -> list[str]:
        """With `are_owned`, each is an array that shares no memory."""
        outputs = [x.inputs[0] if x.op == "commit" else x for x in outputs]
        names = self._values(outputs, with_checks=True)
        for n, node in enumerate(outputs if are_owned else ()):
            is_own = node in self._new and node not in outputs[:n]
            names[n] = f"numpy.asarray({names[n]})" if is_own else f"numpy.array({names[n]}, order='C')"
        return names

    def lines_keeping(self, kept: Sequence[str]) -> list[str]:
        """Each other array is dropped after its last use."""
        last = {
            name: n for n, line in enumerate([*self._lines, *kept]) for name in re.findall(r"\bv\d+", line)
        }
        lines = []
        for n, line in enumerate(self._lines):
            dead = [name for name in self._locals if last[name] == n]
            lines += [line, f"del {', '.join(dead)}"] if dead else [line]
        return lines

    def _define(self, node: Node, is_new: bool = True) -> str:
        self._names[node] = name = self._function.fresh()
        self._waiting.pop(node, None)
        self._locals += [name] * bool(node.type.sizes)
        self._new |= {node} if is_new else set()
        return name

    def _values(self, nodes: Sequence[Node], with_checks: bool = False) -> list[str]:
        """Python for each, after a call of the kernels that they need."""
        roots = [x for x in map(self._behind_views, nodes) if x not in self._names and x.op != "constant"]
        if roots or with_checks:
            roots += [x for x in self._waiting if may_raise(x)]
        if roots:
            self._call_kernels(list(dict.fromkeys(roots)))
        return list(map(self._text, nodes))

    def _behind_views(self, node: Node) -> Node:
        while node not in self._names and node.op in _NUMPY_VIEWS and not dims_in(node):
            node = node.inputs[0]
        return node

    def _text(self, node: Node) -> str:
        if node in self._names:
            return self._names[node]
        if node.op == "constant":
            return self._function.named("constant", node.array)
        source, attributes = self._text(node.inputs[0]), node.attributes
        if node.op == "slice":
            bounds = zip(attributes["starts"], attributes["stops"], attributes["steps"], strict=True)
            window = dict(zip(attributes["axes"], ("{}:{}:{}".format(*each) for each in bounds), strict=True))
            return f"{source}[{''.join(window.get(axis, ':') + ', ' for axis in range(len(node.shape)))}...]"
        return f"numpy.asarray({source}).{node.op}({attributes.get('axes', node.shape)})"

    def _call_kernels(self, roots: Sequence[Node]) -> None:
        inside = set(postorder(roots, lambda x: [] if x in self._names else x.inputs)) - self._names.keys()
        inside |= {x for node in inside if node.op in CONTROLS for x in self._users[node] if x.op == "result"}
        nodes = [node for node in self._graph.nodes if node in inside]
        given = list(dict.fromkeys(x for node in nodes for x in node.inputs if x not in inside))
        needed = {x for x in roots if not may_raise(x) or self._users[x]} | set(self._graph.outputs)
        for node in reversed(nodes):  # a view costs nothing, so each later kernel takes it anew
            is_read_later = any(x not in inside and x not in self._names for x in self._users[node])
            is_read_later |= any(x in needed and x not in roots and _is_free(x) for x in self._users[node])
            needed |= {node} if is_read_later else set()
        outputs = [x for x in nodes if x in needed and (x in roots or not _is_free(x))] or roots[:1]
        dims = sorted(set().union(*map(free_dims, [*given, *nodes])), key=lambda var: var.name)
        arguments = [self._names[x] for x in given]
        inputs = {x: Node("input", x.name, x.type) for x in given}
        part = self._function.graph.with_nodes(inputs.values(), [])
        part.requirements = {x: None for x in part.requirements if x.ok.variables <= set(dims)}
        for dim in (dim for dim in dims if not any(dim in x.type.sizes for x in given)):
            part.add(Node("input", f"size_{dim.name}", Type((ir.Int(0), dim), BOOL)))
            arguments.append(f"numpy.empty({self._function.shape([0, dim])}, bool)")
        for node in nodes:
            inputs[node] = part.add(node.reading(inputs)).node
        replaced = self._replaced(outputs, given, inside)
        for node, old in replaced.items():
            commit = Node("commit", node.name, node.type, (inputs[node],), {"argument": given.index(old)})
            inputs[node] = part.add(commit).node
        part.outputs = [inputs[x] for x in outputs]
        if replaced:
            arrays = (self._names[replaced[x]] if x in replaced else self._empty(x) for x in outputs)
            arguments.append(f"out=({', '.join(arrays)},)")
        self._done.update(x for x in nodes if not _is_free(x))
        is_fused = not runs_in_order(self._function.graph)  # or else the passes have left it alone
        passes = self._function.network_passes or DEFAULT
        self._function.models.append(self._function.build(part if is_fused else run(part, passes)))
        for node in nodes:
            if not _is_free(node):
                self._waiting.pop(node)
        kernels = f"kernels_{len(self._function.models) - 1}"
        self._lines.append(f"{', '.join(map(self._define, outputs))} = {kernels}({', '.join(arguments)})")

    def _empty(self, node: Node) -> str:
        return f"numpy.empty({self._function.shape(node.type.sizes)}, {node.type.element.numpy.name!r})"

    def _replaced(
        self, outputs: Sequence[Node], given: Sequence[Node], inside: set[Node]
    ) -> dict[Node, Node]:
        """The outputs that can take the memory of an input, so that a step copies no whole array."""
        if any(x.type.element.is_quantized for x in outputs):
            return {}
        found = {x: next((y for y in updates_behind(x) if y in given), x) for x in outputs if x in self._own}
        last = {old: x for x, old in found.items() if old is not x and self._is_spent(old, inside)}
        return {x: old for old, x in last.items()}

    def _is_spent(self, array: Node, inside: Collection[Node]) -> bool:
        """Whether none but those are still to read its memory."""

        def is_over(reader: Node) -> bool:
            if _is_free(reader) or reader.op in _NUMPY_VIEWS:
                return all(map(is_over, self._users[reader]))
            return reader in inside or reader in self._done or reader in self._names

        return array in self._own and all(
            is_over(x) for old in updates_behind(array) for x in self._users[old]
        )

    def _step(self, node: Node) -> None:
        function, attributes = self._function, node.attributes
        root = attributes["module"].partition(".")[0]
        importlib.import_module(attributes["module"])
        function.scope[root] = importlib.import_module(root)
        names = iter(self._values(node.inputs))
        operands = [
            function.size(x) if isinstance(x, Expr) else _typed(next(names), x) for x in node.operands
        ]
        if (written := attributes["writes"]) is not None:
            self._lines.append(f"{self._define(node)} = numpy.array({operands[written]})")
            operands[written] = self._names[node]
            self._lines.append(attributes["call"].format(*operands))
            return
        call, found = attributes["call"].format(*operands), function.fresh()
        shapes = ", ".join(function.shape(shape) for _, shape in attributes["results"])
        self._lines.append(f"{found} = {function.named('checked', _Checker(node))}({call}, [{shapes}])")
        self._locals.append(found)
        for result in [x for x in self._users[node] if x.op == RESULT] or [node]:
            position, axis = result.attributes.get("position", 0), result.attributes.get("axis")
            value = f"{found}[{position}]" + f".shape[{axis}]" * (axis is not None)
            self._lines.append(f"{self._define(result, not attributes['may_share'])} = {value}")
        self._names.setdefault(node, "None")

    def _control(self, node: Node) -> None:
        function, carried = self._function, node.attributes["carried"]
        node_body, operands = _with_own_constants(node)
        limit, *given = self._values(operands, with_checks=True)
        state, step = [function.fresh() for _ in range(carried)], self._define(node)
        is_loop, own = node.op == "loop", list[Node]()
        for n, (name, value, start) in enumerate(zip(state, given, operands[1:], strict=False)):
            chain = [] if function.network_passes else _unshared_updates(node_body, is_loop + n)
            is_lent = self._is_spent(start, [node])
            own += chain if is_lent or is_loop else ()
            is_copied = chain and is_loop and not is_lent
            self._lines.append(
                f"{name} = numpy.array({value}, order='C')" if is_copied else f"{name} = {value}"
            )
        body = _Block(function, node_body, [step] * is_loop + state + given[carried:], own)
        outputs = body.finish(node_body.outputs)
        goes_on = function.fresh()
        lines = body.lines_keeping(outputs)
        lines += [f"{', '.join([goes_on] * is_loop + state)}, = {', '.join(outputs)},"] * bool(outputs)
        if not is_loop:
            self._lines.append(f"{step} = bool({limit})\nif {step}:\n{_indented(lines)}")
        else:
            is_counted = node.inputs[0].type.element != BOOL
            head = f"{step}, {goes_on} = 0, {'True' if is_counted else limit}\nwhile {goes_on}"
            head += f" and {step} < {limit}" * is_counted
            self._lines.append(f"{head}:\n{_indented([*lines, f'{step} += 1'])}")
        self._names |= {x: state[x.attributes["position"]] for x in self._users[node] if x.op == "result"}


def _unshared_updates(body: Dataflow, position: int) -> list[Node]:
    """The contents of that array of the state, if it is only updated and Python keeps no view of it."""
    chain, users = updates_behind(body.outputs[position]), body.users()

    def may_be_kept(node: Node) -> bool:
        if body.outputs.count(node) > (node is chain[0]):
            return True
        for user in users[node]:
            is_link = user.inputs.count(node) == 1 and any(
                x in chain for x in users[user] if x.op == "result"
            )
            if user.op in CONTROLS and user.body and any(steps_in(user.body)) and not is_link:
                return True
            if (user.op in _NUMPY_VIEWS and may_be_kept(user)) or (
                user.op == STEP and user.attributes.get("may_share")
            ):
                return True
        return False

    is_updated = chain[-1] is body.inputs[position] and chain[1:] and chain[0].type.sizes
    return (
        chain
        if is_updated and not chain[0].type.element.is_quantized and not any(map(may_be_kept, chain))
        else []
    )


def _with_own_constants(control: Node) -> tuple[Dataflow, list[Node]]:
    """Its body, where each constant that it reads can be packed, and the operands that are left."""
    assert control.body is not None
    first = 1 + control.attributes["carried"]
    read = zip(reversed(control.body.inputs), reversed(control.inputs[first:]), strict=False)
    copies = {inner: dataclasses.replace(outer) for inner, outer in read if outer.op == "constant"}
    body = Dataflow()
    body.nodes = [copies.setdefault(node, node.reading(copies)) for node in control.body.nodes]
    body.outputs = [copies[node] for node in control.body.outputs]
    return body, [x for n, x in enumerate(control.inputs) if n < first or x.op != "constant"]


class _Checker:
    """A step's results must be as they were traced, since kernels have been compiled for that."""

    def __init__(self, step: Node) -> None:
        self._step = step.name, step.attributes["line"]
        self._dtypes = [np.dtype(dtype) for dtype, _ in step.attributes["results"]]

    def __call__(self, result: Any, shapes: list[tuple[int | None, ...]]) -> list[Any]:
        """None is any size."""
        if type(result) is np.ndarray and [result.shape] == shapes and result.dtype == self._dtypes[0]:
            return [result]
        found = list(map(np.asarray, leaves_of(result)))
        if [x.dtype for x in found] == self._dtypes and all(map(_has_shape, found, shapes)):
            return found
        listed = ", ".join(f"{x.dtype}{x.shape}" for x in found)
        error = UnexpectedResult(
            f"the type or shape of this result depends on data, and is {listed} here.\n{self._step[1]}"
        )
        error.step, error.dtypes = self._step, [x.dtype for x in found]
        error.wrong_axes = [
            (n, axis)
            for n, (x, shape) in enumerate(zip(found, shapes, strict=False))
            for axis, (actual, size) in enumerate(zip(x.shape, shape, strict=False))
            if size not in (None, actual)
        ]
        raise error


def _has_shape(array: Any, shape: Sequence[int | None]) -> bool:
    return array.ndim == len(shape) and all(
        n in (None, own) for n, own in zip(shape, array.shape, strict=True)
    )


def _typed(text: str, node: Node) -> str:
    """A kernel gives an array of rank 0, where NumPy is to get a number."""
    if node.type.sizes:
        return text
    return f"numpy.asarray({text}){'.item()' if node.type.weak else '[()]'}"


def _is_free(node: Node) -> bool:
    return node.op == "constant" or node.kind is Kind.VIEW


def _indented(lines: Sequence[str]) -> str:
    return textwrap.indent("\n".join(lines or ["pass"]), "    ")
