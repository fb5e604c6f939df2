"""A list that a loop or a branch on data changes, or reads at an index that is data.

It takes the place of Python's list in the one variable that holds that. Its items are numbers or arrays, or
tuples of those, all of one layout. A list of lists of numbers is a table, whose rows can be written.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorlang import ops
from tensorlang.errors import BoundsError, DefinitionError
from tensorlang.graph.node import Type
from tensorlang.tracing.control.attempts import undone_on_error
from tensorlang.tracing.control.impostors import Impostor
from tensorlang.tracing.control.places import Place
from tensorlang.tracing.control.rows import Rows
from tensorlang.tracing.control.values import as_node, common_type, is_array, is_number, type_of
from tensorlang.tracing.operands import holds_tracer
from tensorlang.tracing.refusals import refusal, unsupported
from tensorlang.tracing.state.read_set import MISSING
from tensorlang.tracing.subscripts import integer
from tensorlang.tracing.trace import Trace
from tensorlang.tracing.tracer import TracedScalar

_MOST_WIDENINGS = 8

Result = TypeVar("Result")
Lists = Mapping[Place, bool]  # whether each is a table, whose rows nothing else holds


class _TooNarrow(BaseException):
    """Only the statement that is in the list's own scope can mend that, so no other may catch it."""

    def __init__(self, items: TracedList, types: Sequence[Type]) -> None:
        self.items, self.types = items, types


class TracedList(Impostor):
    stands_for = list

    def __init__(self, trace: Trace, name: str, is_table: bool, items: list[Any], steps: int) -> None:
        self.trace, self.rows = trace, Rows(trace, name, len(items), steps)
        self.description, self._is_table = f"{name}, a list whose length is data", is_table
        self.open_statements = 0
        self._kind: type | None = None  # of its items: tuple, list, or none of those
        if not items:
            return
        self._kind = _kind_of(items[0])
        columns = list(zip(*map(self._parts, items), strict=True))
        self.rows.lay_out([self._common_type(column) for column in columns])
        for array, column in zip(self.rows.columns, columns, strict=True):
            array[: len(items)] = np.stack(column) if holds_tracer(column) else np.array(column)
        for part in (part for column in columns for part in column):
            self.rows.hold(part)
        self.rows.resize(len(items))

    def _parts(self, item: Any) -> Sequence[Any]:
        """A row of a table counts as an array."""
        kind, parts = _kind_of(item), item if type(item) is tuple else [item]
        if kind is list and self._is_table and item and all(map(is_number, item)):
            parts = [np.stack(item) if holds_tracer(item) else np.array(item)]
        is_like_others = kind is self._kind and len(self.rows.types) in (0, len(parts))
        if not (parts and is_like_others and all(map(self._can_hold, parts))):
            raise refusal(
                f"{self.rows.name} changes in a loop or a branch on data, so its items must all be numbers, "
                "or arrays of one shape, or tuples of those."
            )
        return parts

    def _can_hold(self, part: Any) -> bool:
        return is_number(part) or (is_array(part) and not any(map(self.trace.is_data, part.shape)))

    def _common_type(self, values: Sequence[Any]) -> Type:
        distinct = {type_of(each): each for each in values}
        if self._kind is list and len({each.sizes for each in distinct}) == 1:
            widest = max(distinct, key=lambda each: "biufc".index(each.element.numpy.kind))
            return widest._replace(weak=True)
        return common_type(list(distinct.values()), f"an item of {self.rows.name}")

    def _typed(self, own: Type) -> Any:
        node = as_node(self.trace, MISSING, own._replace(weak=own.weak and not own.sizes))
        return self.trace.value(node) if own.sizes else TracedScalar(self.trace, node)

    def _make_fit(self, parts: Sequence[Any]) -> None:
        rows = self.rows
        olds = [[self._typed(each)] for each in rows.types] or [[]] * len(parts)
        types = [self._common_type([*old, new]) for old, new in zip(olds, parts, strict=True)]
        if types == rows.types:
            return
        if self.trace.scope is rows.scope:
            rows.lay_out(types)
        elif self.open_statements:
            raise _TooNarrow(self, types)
        else:
            raise refusal(f"{rows.name} gets an item of a wider type than its others.")

    def _store(self, at: Any, item: Any, count: Any = None) -> None:
        self._kind = self._kind if self.rows.types else _kind_of(item)
        self._make_fit(parts := self._parts(item))
        if count is not None:
            self.rows.resize(count)
        for column, part in zip(self.rows.columns, parts, strict=True):
            column[at] = part
            self.rows.hold(part)

    def _position(self, index: Any) -> Any:
        if not self.rows.types:
            raise BoundsError(f"{self.rows.name} is empty.")
        if isinstance(index, slice):
            return self.refuse()
        index = self.trace.number(integer(self.trace, index, "an index of a list"), weak=True)
        count = self.rows.count
        at = self.trace.number(ops.where(index < 0, ops.add(index, count), index), weak=True)
        self.trace.require((at >= 0) & (at < count), "a list's index is out of range.", BoundsError)
        return at

    def item(self, at: Any) -> Any:
        """At a position that it has."""
        if self._kind is list:
            return Row(self, at)
        self.rows.check_held()
        parts = [self._read(x[at], own) for x, own in zip(self.rows.columns, self.rows.types, strict=True)]
        return tuple(parts) if self._kind is tuple else parts[0]

    def _read(self, value: Any, own: Type) -> Any:
        if not own.sizes:
            return self.trace.number(value, weak=own.weak)
        array = self.trace.array(value)
        array.ref.read_only = f"an array in {self.rows.name}, a list whose length is data,"
        return array

    def __getitem__(self, index: Any) -> Any:
        return self._part(index) if isinstance(index, slice) else self.item(self._position(index))

    def _part(self, which: slice) -> Any:
        if self._kind is list:  # the two would share their rows
            return self.refuse()
        part = TracedList(self.trace, self.rows.name, False, [], 0)
        part._kind, part.rows = self._kind, self.rows.part(which)
        return part

    def copy(self) -> Any:
        return self._part(slice(None))

    def __setitem__(self, index: Any, item: Any) -> None:
        if self._kind is list:
            raise unsupported(f"replacing a row of {self.rows.name}, a list of lists")
        self._store(self._position(index), item)

    def append(self, item: Any) -> None:
        self._store(count := self.rows.count, item, count + 1)

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)

    def __iadd__(self, items: Any) -> Any:  # type: ignore[misc]
        self.extend(items)
        return self

    def pop(self, index: Any = -1) -> Any:
        if self._kind is list:
            raise unsupported(f"taking a row from {self.rows.name}, a list of lists")
        item, count = self.item(at := self._position(index)), self.rows.count
        for column in self.rows.columns if type(index) is not int or index != -1 else ():
            column[at : count - 1] = column[at + 1 : count]
        self.rows.resize(count - 1, may_grow=False)
        return item

    def clear(self) -> None:
        self.rows.resize(0)

    def reverse(self) -> None:
        for n in range(len(self.rows.columns)):
            self.rows.in_use(n)[...] = self.rows.in_use(n)[::-1]

    def as_array(self) -> Any:
        """As `np.array` has it, but for its type if it is empty."""
        if not self.rows.types:
            return self.trace.array(self.trace.constant(np.empty(0)))
        columns = list(map(self.rows.in_use, range(len(self.rows.types))))
        return np.stack(columns, 1) if self._kind is tuple else self.trace.array(columns[0])

    def as_result(self) -> tuple[Any, Callable[[Any], list[Any]]]:
        """An array, and what makes Python's list of it."""
        if len(set(self.rows.types)) > 1:
            raise unsupported(f"returning {self.rows.name}, a list of tuples whose parts differ in type")
        is_weak = all(each.weak for each in self.rows.types)
        return self.as_array(), _FINISHERS[self._kind is tuple, is_weak]


class Row(Impostor):
    stands_for, description = list, "a row of a list of lists whose indices are data"

    def __init__(self, table: TracedList, at: Any) -> None:
        self._table, self._at = table, at

    def __len__(self) -> int:
        return len(self._table.rows.columns[0][self._at])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.refuse()
        return self._table.trace.number(self._table.rows.columns[0][self._at, index], weak=True)

    def __setitem__(self, index: Any, number: Any) -> None:
        if not is_number(number):
            raise unsupported(f"a {type(number).__name__} in a list of lists")
        row = ops.broadcast_to(self._table.trace.number(number), [len(self)])
        self._table._make_fit([row])
        self._table.rows.columns[0][self._at, index] = number


def _kind_of(item: Any) -> type | None:
    return type(item) if type(item) in (tuple, list) else None


def _python_items(array: Any) -> list[Any]:
    return array.tolist()  # type: ignore[no-any-return]


def _python_tuples(array: Any) -> list[Any]:
    return list(map(tuple, array.tolist()))


def _tuples(array: Any) -> list[Any]:
    return list(map(tuple, array))


_FINISHERS: dict[tuple[bool, bool], Callable[[Any], list[Any]]] = {
    (False, False): list,
    (False, True): _python_items,
    (True, False): _tuples,
    (True, True): _python_tuples,
}


def replace_lists(trace: Trace, places: Lists, steps: int | None) -> dict[Place, Any]:
    """Each that can be, by a TracedList. Returns Python's own."""
    replaced = {}
    for place, is_table in places.items():
        if type(items := place.get()) is list and not _repeats_a_row(items):
            with contextlib.suppress(DefinitionError), undone_on_error(trace):
                place.set(TracedList(trace, place.name, is_table, items, steps or 0))
                replaced[place] = items
    return replaced


def _repeats_a_row(items: list[Any]) -> bool:
    rows = [id(each) for each in items if type(each) is list]
    return len(set(rows)) < len(rows)


def check_held_arrays(places: Lists) -> None:
    for place in places:
        if type(items := place.get()) is TracedList:
            items.rows.check_held()


def with_wide_enough_lists(trace: Trace, places: Lists, run: Callable[[], Result]) -> Result:
    """`run` leaves nothing behind if it raises."""
    lists = [x for place in places if type(x := place.get()) is TracedList]
    own = [each for each in lists if each.rows.scope is trace.scope]
    for _ in range(_MOST_WIDENINGS * len(own) + 1):
        try:
            with contextlib.ExitStack() as stack:
                for each in lists:
                    stack.enter_context(_open(each, any(each is x for x in own)))
                return run()
        except _TooNarrow as error:
            if not any(error.items is each for each in own):
                raise
            error.items.rows.lay_out(error.types)
    raise refusal("the type of a list's items keeps changing.")


@contextlib.contextmanager
def _open(items: TracedList, is_own: bool) -> Iterator[None]:
    saved = items.rows.saved()
    items.open_statements += is_own
    try:
        yield
    except BaseException:
        items.rows.restore(saved)
        raise
    finally:
        items.open_statements -= is_own


def on_arrays(function: Any, name: str) -> Any:
    """One of NumPy's functions, which gets an array for each TracedList."""

    def plain(value: Any) -> Any:
        return value.as_array() if type(value) is TracedList else value

    def call(*given: Any, **named: Any) -> Any:
        if given and type(given[0]) is TracedList and name in _JOINS:
            return _JOINS[name](plain(given[0]), *given[1:], **named)
        return function(*map(plain, given), **{key: plain(value) for key, value in named.items()})

    return call


def _concatenated(stacked: Any, axis: int = 0) -> Any:
    axis %= stacked.ndim - 1
    moved, shape = np.moveaxis(stacked, 0, axis), list(stacked.shape[1:])
    shape[axis] = shape[axis] * stacked.shape[0]
    return moved.reshape(shape).copy()


_JOINS: dict[str, Callable[..., Any]] = {
    "stack": lambda stacked, axis=0: np.moveaxis(stacked, 0, axis).copy(),
    "concatenate": _concatenated,
    "vstack": lambda x: _concatenated(x) if x.ndim > 2 else x if x.ndim == 2 else x[:, None],
    "hstack": lambda x: x if x.ndim == 1 else _concatenated(x, int(x.ndim > 2)),
    "column_stack": lambda x: _concatenated(x, 1) if x.ndim > 2 else x.T.copy() if x.ndim == 2 else x[None],
}
