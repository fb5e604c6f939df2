"""Sequences and optional values inside a model. A sequence is a list, whose length is known at load."""

from __future__ import annotations

from typing import Any

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.value import GraphValue
from tensorlang.onnx.context import Context, Converter
from tensorlang.onnx.operators.shapes import concat, split, unsqueeze
from tensorlang.ops.sizes import as_axis


class Absent:
    """An optional value that is not there."""


def _whole_number(value: Any, role: str) -> int:
    if not isinstance(value, int):
        raise DefinitionError(f"{role} depends on the size {value}. Fix that with load(..., sizes=).")
    return value


def _position(c: Context, items: list[Any], given: GraphValue | None, ends: int = 0) -> int:
    """`ends` is 1 if it may name the place after the last."""
    n = len(items) - 1 + ends if given is None else _whole_number(c.number(given), "the position")
    if not -len(items) <= n < len(items) + ends:
        raise DefinitionError(f"the position {n} is not in a sequence of {len(items)}.")
    return n + len(items) * (n < 0)


def _insert(c: Context, items: list[Any], x: GraphValue, position: GraphValue | None = None) -> Any:
    n = _position(c, items, position, 1)
    return ([*items[:n], x, *items[n:]],)


def _erase(c: Context, items: list[Any], position: GraphValue | None = None) -> Any:
    n = _position(c, items, position)
    return (items[:n] + items[n + 1 :],)


def _split(
    c: Context, x: GraphValue, lengths: GraphValue | None = None, *, axis: int = 0, keepdims: int = 1
) -> Any:
    chosen = as_axis(axis, x.ndim, "it")
    if lengths is not None and lengths.ndim:
        return (split(c, x, lengths, axis=chosen),)
    total = _whole_number(x.shape[chosen], "the number of parts")
    each = 1 if lengths is None else _whole_number(c.number(lengths), "the number of parts")
    parts = [ops.slice(x, [start], [start + each], axes=[chosen]) for start in range(0, total, each)]
    is_kept = keepdims or lengths is not None
    return (parts if is_kept else [part.reshape(x.shape[:chosen] + x.shape[chosen + 1 :]) for part in parts],)


def _concat(c: Context, items: list[Any], *, axis: int, new_axis: int = 0) -> Any:
    return concat(c, *(unsqueeze(c, each, [axis]) if new_axis else each for each in items), axis=axis)


def _element(c: Context, x: Any) -> Any:
    if isinstance(x, Absent):
        raise DefinitionError("the optional value is not there.")
    return (x,)


CONVERTERS: dict[str, Converter] = {
    "ConcatFromSequence": _concat,
    "Optional": lambda c, x=None, *, type=None: (Absent() if x is None else x,),
    "OptionalGetElement": _element,
    "OptionalHasElement": lambda c, x=None: c.constant(not isinstance(x, Absent | None), bool),
    "SequenceAt": lambda c, items, position: items[_position(c, items, position)],
    "SequenceConstruct": lambda c, *items: (list(items),),
    "SequenceEmpty": lambda c, *, dtype=1: ([],),
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda c, items: c.size(len(items)),
    "SplitToSequence": _split,
}
