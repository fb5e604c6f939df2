"""A variable whose array has another length in each step of a loop, as in `v = v[1:] + v[:-1]`."""

from __future__ import annotations

from tensorlang.graph.node import Type
from tensorlang.tracing.array import TracedArray
from tensorlang.tracing.control.places import Place
from tensorlang.tracing.control.rows import Rows
from tensorlang.tracing.control.values import is_array, type_of
from tensorlang.tracing.refusals import refusal
from tensorlang.tracing.trace import Trace


class Ragged:
    """Between steps its elements lie in Rows, and the variable holds what it did before the loop."""

    def __init__(self, trace: Trace, place: Place) -> None:
        self._trace, self._place, self._start = trace, place, place.get()
        own, length = type_of(self._start), self._start.shape[0]
        self._rows = Rows(trace, place.name, length if type(length) is int else 0, 0)
        if any(map(trace.is_data, self._start.shape[1:])):
            raise refusal(
                f"{place.name} may change its length in a compiled loop only if its rows have a known size."
            )
        self._rows.lay_out([Type(own.sizes[1:], own.element)])
        self.put_away()

    def take_out(self) -> None:
        array = self._trace.array(self._rows.in_use(0))
        array.ref.read_only = f"{self._place.name}, whose length changes in a loop,"
        self._place.set(array)

    def put_away(self) -> None:
        value, rows = self._place.get(), self._rows
        own = type_of(value) if is_array(value) else None
        if not (own and own.sizes and [Type(own.sizes[1:], own.element)] == rows.types):
            raise refusal(
                f"{rows.name} may change its length in a compiled loop, but not its type or its rows."
            )
        length = self._trace.number(value.shape[0], weak=True)
        rows.resize(length)
        rows.columns[0][:length] = value
        rows.hold(value)
        self._place.set(self._start)

    def finish(self) -> None:
        self.take_out()
        if isinstance(self._start, TracedArray):  # it may be a view of that
            self._place.set(self._start.copy_of_view(self._place.get(), f"{self._place.name} after its loop"))
