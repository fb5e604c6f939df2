"""A call that kernels lack, recorded as a step that runs in NumPy."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any

import numpy as np

from tensorlang.errors import DefinitionError
from tensorlang.graph.control import COUNT
from tensorlang.graph.node import Node, Type
from tensorlang.graph.numpy_step import RESULT, STEP
from tensorlang.graph.value import GraphValue
from tensorlang.ir.types import BOOL
from tensorlang.lang.dtypes import as_dtype
from tensorlang.lang.expression import Expr, array_tracer, is_size
from tensorlang.lang.tensor import Constant
from tensorlang.ops.sizes import size_node
from tensorlang.tracing.known import as_parameter, is_known, known
from tensorlang.tracing.operands import adopted, as_traced, has_numpy_type, is_numeric
from tensorlang.tracing.probes import Leaf, probe
from tensorlang.tracing.pytree import parts, tree_map
from tensorlang.tracing.refusals import (
    keep_refusals,
    refusal,
    refusals_apart,
    unsupported,
    users_line,
)
from tensorlang.tracing.state import kinds

_ASK_ABOUT_MEMORY = {"shares_memory", "may_share_memory", "as_strided", "frombuffer", "from_dlpack"}
_WRITE_INTO_THE_FIRST = {
    *("fill_diagonal", "put", "put_along_axis", "place", "putmask", "copyto"),
    *("ndarray.sort", "ndarray.partition", "ndarray.put"),
}


def or_in_numpy(
    compiled: Callable[[], Any], function: Any, given: Sequence[Any], named: dict[str, Any]
) -> Any:
    """What `compiled` records, or else that call as a step, if NumPy takes it."""
    try:
        with refusals_apart() as refused:
            result = compiled()
    except DefinitionError as error:
        ours = error
    else:
        keep_refusals(refused)
        return result
    tracers: list[Any] = [x for x in parts([given, named]) if isinstance(x, GraphValue)]
    if not tracers or not all(map(has_numpy_type, tracers)) or array_tracer.get() is not tracers[0].graph:
        keep_refusals(refused)
        raise ours
    try:
        return _step(tracers[0].graph, function, given, named)
    except _NumpyRefuses as theirs:
        raise DefinitionError(str(theirs)) if refused else ours from None


class _NumpyRefuses(DefinitionError):
    pass


def _step(trace: Any, function: Any, given: Sequence[Any], named: dict[str, Any]) -> Any:
    kept = sorted((key for key in named if not key.startswith("overwrite_")), key=lambda key: key == "out")
    named = {key: named[key] for key in kept}
    module, name = _public_name(function)
    if name in _ASK_ABOUT_MEMORY or not (kinds.is_pure(function) or "." in name):
        raise unsupported(f"{module}.{name}")
    out = named.get("out")
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    writes_first = name in _WRITE_INTO_THE_FIRST or name.endswith(".at")
    target: Any = given[0] if writes_first and given else out
    if target is not None and getattr(target, "is_scalar", True):
        raise unsupported(f"a write by {name} into this {type(target).__name__}")
    tracers = [x for x in parts([given, named]) if isinstance(x, GraphValue | Expr | Constant)]
    if target is None and all(map(is_known, tracers)):
        given, named = tree_map((list(given), named), lambda x, _: known(x))
        return adopted(trace, function(*given, **named), parts([given, named]))
    if "linalg" in module and is_in_a_try(sys._getframe()):
        raise refusal(
            f"{module}.{name} runs after the function has ended, so no `except` can catch its errors."
        )
    operands: list[Any] = []
    spell = functools.partial(_spelled, trace, operands, f"{module}.{name}")
    call = (
        f"{module}.{name}({', '.join([*map(spell, given), *(f'{k}={spell(x)}' for k, x in named.items())])})"
    )
    places = [n for n, x in enumerate(operands) if x is target]
    written = places[0 if writes_first else -1] if places else None
    nodes = tuple(x.node if isinstance(x, GraphValue) else x for x in operands)
    try:
        nesting, leaves = probe(call, module, nodes, written, trace.example)
    except Exception as error:
        if "read-only" in str(error) or "writeable" in str(error):
            raise unsupported(f"this call of {module}.{name}, which writes into an array") from None
        raise _NumpyRefuses(f"NumPy refuses this: {str(error).rstrip('. ')}.") from None
    trace.shows_sizes = True
    attributes: dict[str, Any] = {"call": call, "module": module, "line": users_line(), "writes": written}
    own_name = trace._fresh_name(name.rpartition(".")[2])
    if target is not None:
        target.ref.write(trace.add(Node(STEP, own_name, target.node.type, nodes, attributes)))
        return None if writes_first else target
    leaves = trace.corrections.applied((own_name, attributes["line"]), leaves)
    for leaf in leaves:
        if not is_numeric(leaf.dtype) or not issubclass(
            leaf.kind, np.ndarray | np.generic | int | float | complex
        ):
            raise unsupported(f"{module}.{name}, which gives a {leaf.kind.__name__} of {leaf.dtype}")
    attributes["results"] = tuple((leaf.dtype.name, leaf.shape) for leaf in leaves)
    attributes["may_share"] = any(leaf.shares for leaf in leaves)
    results = iter(_results(trace, Node(STEP, own_name, Type((), BOOL), nodes, attributes), leaves))
    remaining = iter(leaves)
    return tree_map(nesting, lambda *_: _as_returned(trace, next(results), next(remaining), operands, name))


def _results(trace: Any, node: Node, leaves: Sequence[Leaf]) -> list[Node]:
    def typed(leaf: Leaf, shape: Sequence[Any]) -> Type:
        is_weak = not issubclass(leaf.kind, np.ndarray | np.generic)
        return Type(tuple(map(size_node, shape)), as_dtype(leaf.dtype), is_weak)

    def result(position: int, own_type: Type, axis: int | None = None) -> Any:
        attributes = {"position": position, "axis": axis}
        return trace.add(Node(RESULT, trace._fresh_name(node.name), own_type, (node,), attributes))

    if len(leaves) == 1 and not any(size is None for size in leaves[0].shape):
        node.type = typed(leaves[0], leaves[0].shape)
        return [trace.add(node).node]
    trace.add(node)
    shapes = [
        [
            trace.size_of(result(n, COUNT, axis)) if size is None else size
            for axis, size in enumerate(leaf.shape)
        ]
        for n, leaf in enumerate(leaves)
    ]
    return [result(n, typed(leaf, shapes[n])).node for n, leaf in enumerate(leaves)]


def _as_returned(trace: Any, node: Node, leaf: Leaf, operands: Sequence[Any], name: str) -> Any:
    if not issubclass(leaf.kind, np.ndarray):
        return trace.scalar_or_array(trace.value(node))
    trace.keeps_axis_order &= leaf.is_contiguous
    array = trace.array(trace.value(node))
    for n in leaf.shares[:1]:
        array = operands[n].copy_of_view(array, f"the result of {name}")
    return array


def _spelled(trace: Any, operands: list[Any], name: str, value: Any) -> str:
    """As Python. What is no literal becomes an operand."""
    spell = functools.partial(_spelled, trace, operands, name)
    value = as_parameter(value) if getattr(value, "is_scalar", False) else value
    if isinstance(value, Expr) and is_size(value.node):
        operands.append(value)
    elif isinstance(value, GraphValue | Expr | Constant | np.ndarray | np.number | np.bool_):
        operands.append(value if isinstance(value, GraphValue) else as_traced(trace, value))
    elif type(value) in (tuple, list):
        listed = ", ".join(map(spell, value))
        return f"[{listed}]" if type(value) is list else f"({listed}{',' * (len(value) == 1)})"
    elif type(value) is slice:
        return f"slice({spell(value.start)}, {spell(value.stop)}, {spell(value.step)})"
    elif type(value) is complex:
        return f"complex({value.real!r}, {value.imag!r})"
    elif value is None or value is ... or type(value) in (bool, int, float, str, range):
        return repr(value).replace("{", "{{").replace("}", "}}")
    elif isinstance(value, np.dtype | type) and is_numeric(value):
        return f"numpy.{np.dtype(value).name}"
    else:
        raise unsupported(f"{name} on a {type(value).__name__}")
    return f"{{{len(operands) - 1}}}"


def _public_name(function: Any) -> tuple[str, str]:
    """A module, and the function's name in that."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        module, name = _public_name(owner)
        return module, f"{name}.{function.__name__}"
    if getattr(function, "__objclass__", None) is np.ndarray:
        return "numpy", f"ndarray.{function.__name__}"
    own, name = str(getattr(function, "__module__", None)).split("."), function.__name__
    for module in (*(".".join(own[:n]) for n in range(1, len(own) + 1)), "numpy", "scipy.special"):
        if module.startswith(("numpy", "scipy")) and vars(sys.modules.get(module, sys)).get(name) is function:
            return module, name
    raise unsupported(f"{'the ufunc ' * isinstance(function, np.ufunc)}{name}")


def is_in_a_try(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") != "tensorlang.tracing.traced_call":
        is_ours = str(frame.f_globals.get("__name__")).startswith(("tensorlang.", "numpy."))
        if not is_ours and any(frame.f_lasti in span for span in _guarded_spans(frame.f_code)):
            return True
        frame = frame.f_back
    return False


@functools.lru_cache(1 << 8)
def _guarded_spans(code: CodeType) -> list[range]:
    """Of the instructions in a `try`. A `with` has a handler too."""
    names = {step.offset: step.opname for step in dis.get_instructions(code)}
    return [
        range(entry.start, entry.end)
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        if names[entry.target] == "PUSH_EXC_INFO" and names[entry.target + 2] != "WITH_EXCEPT_START"
    ]
