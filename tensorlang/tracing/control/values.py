"""What a variable holds on several paths, as one value: a type that holds all, and its nesting."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tensorlang import ops
from tensorlang.graph.node import Node, Type
from tensorlang.graph.value import GraphValue
from tensorlang.ir.expr import Int
from tensorlang.ir.types import BOOL, COMPLEX128, FLOAT64, INT64, UINT64
from tensorlang.lang.dtypes import as_dtype, public_dtype
from tensorlang.lang.expression import Expr, public_size
from tensorlang.lang.promotion import promote_types
from tensorlang.tracing.array import TracedArray
from tensorlang.tracing.operands import is_numeric
from tensorlang.tracing.refusals import refusal
from tensorlang.tracing.state.read_set import MISSING
from tensorlang.tracing.tracer import TracedScalar

_WEAK = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}


def is_number(value: Any) -> bool:
    kind = type(value)
    if kind is int:
        return bool(INT64.wrap(value) == value)
    return (
        kind in _WEAK
        or issubclass(kind, TracedScalar | Expr)
        or (issubclass(kind, np.generic) and is_numeric(value.dtype))
    )


def is_array(value: Any) -> bool:
    return issubclass(type(value), TracedArray) or (type(value) is np.ndarray and is_numeric(value.dtype))


def type_of(value: Any) -> Type:
    if isinstance(value, GraphValue):
        return value._node.type
    if isinstance(value, Expr):
        return Type((), as_dtype(value.dtype), value.weak)
    if type(value) in _WEAK:
        return Type((), _WEAK[type(value)], weak=True)
    return Type(tuple(map(Int, value.shape)), as_dtype(value.dtype))


def is_same(a: Any, b: Any) -> bool:
    is_plain = type(a) is type(b) and type(a) in (*_WEAK, str, bytes, range)
    return a is b or (is_plain and repr(a) == repr(b))


def common_type(values: Sequence[Any], name: str) -> Type:
    """Of numbers it is NumPy's, but wide enough for each Python int. Arrays must agree."""
    if all(map(is_number, values)):
        types = list(map(type_of, values))
        weak, strong = ([each.element for each in types if each.weak is flag] for flag in (True, False))
        widest = max(weak, key=list(_WEAK.values()).index, default=BOOL)
        if not strong:
            return Type((), widest, weak=True)
        met = functools.reduce(promote_types, strong)
        python_type = next(kind for kind, element in _WEAK.items() if element == widest)
        found = as_dtype(np.result_type(met.numpy, python_type(0)))
        integers = [x for x, own in zip(values, types, strict=True) if own.weak and own.element == INT64]
        fits = all(type(x) is int and found.wrap(x) == x for x in integers) if found.is_integer else True
        return Type((), found if fits or found == UINT64 else INT64)
    if all(map(is_array, values)) and len(set(map(type_of, values))) == 1:
        return type_of(values[0])
    kinds = " or ".join(dict.fromkeys(map(_described, values)))
    raise refusal(
        f"{name} is {kinds}, as the data has it, but a variable of a compiled loop or branch "
        "has one type and shape."
    )


def _described(value: Any) -> str:
    if is_number(value) or is_array(value):
        return str(type_of(value))
    return (
        f"a {type(value).__name__} of {len(value)}"
        if _items(value) is not None and not dataclasses.is_dataclass(value)
        else repr(value)[:40]
    )


def as_node(trace: Any, value: Any, wanted: Type) -> Node:
    """What is MISSING is never read, so any value will do."""
    if value is MISSING or (wanted.sizes and type(value) is np.ndarray):
        value = trace.constant(np.zeros((), wanted.element.numpy) if value is MISSING else value)
        value = (
            ops.broadcast_to(value, [public_size(n) for n in wanted.sizes])
            if value.node.type.sizes != wanted.sizes
            else value
        )
    elif is_number(value):
        value = trace.number(value)
    else:
        value = value if isinstance(value, GraphValue) else trace.constant(value)
    if value.node.type != wanted:
        value = trace.number(ops.astype(value, public_dtype(wanted.element)), weak=wanted.weak)
    node: Node = value.node
    return node


def _items(value: Any) -> dict[Any, Any] | None:
    """Of what a body may build anew in each step."""
    if issubclass(type(value), tuple) or type(value) is list:
        return dict(enumerate(value))
    if type(value) is dict:
        return value
    return vars(value) if dataclasses.is_dataclass(type(value)) and hasattr(value, "__dict__") else None


def merged(
    values: Sequence[Any],
    leaf: Callable[[Sequence[Any], str], Any],
    name: str,
    is_whole: Callable[[Sequence[Any]], bool],
) -> Any:
    """The nesting that they share, around `leaf` of what each has in one place. Some may be MISSING."""
    present = [each for each in values if each is not MISSING]
    nests = list(map(_items, present))
    first = present[0] if present else None
    is_alike = (
        all(x is not None and list(x) == list(nests[0] or ()) for x in nests)
        and len(set(map(type, present))) == 1
    )
    if not is_alike or is_whole(present):
        return leaf(values, name)
    inner = [None if each is MISSING else _items(each) for each in values]
    items = {
        key: merged([MISSING if x is None else x[key] for x in inner], leaf, f"{name}[{key!r}]", is_whole)
        for key in nests[0] or ()
    }
    if issubclass(type(first), tuple):
        return tuple.__new__(cast(Any, type(first)), items.values())
    if type(first) in (list, dict):
        return list(items.values()) if type(first) is list else items
    vars(twin := copy.copy(first)).update(items)
    return twin
