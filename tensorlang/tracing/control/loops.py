"""A loop as one node. Its body is traced until the types of its state no longer change."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorlang.errors import DefinitionError
from tensorlang.graph.control import COUNT, TRUTH, all_nodes
from tensorlang.graph.node import Node, Type
from tensorlang.graph.value import GraphValue
from tensorlang.tracing.array import TracedArray
from tensorlang.tracing.control.attempts import Attempts
from tensorlang.tracing.control.places import Place, variables_of
from tensorlang.tracing.control.values import (
    as_node,
    common_type,
    is_array,
    is_number,
    is_same,
    merged,
    type_of,
)
from tensorlang.tracing.refusals import refusal
from tensorlang.tracing.rewrite.jumps import RESULT
from tensorlang.tracing.scopes import Carried
from tensorlang.tracing.state.read_set import MISSING
from tensorlang.tracing.trace import Trace
from tensorlang.tracing.tracer import TracedScalar

_MOST_TRACES = 8


class LengthChanges(DefinitionError):
    def __init__(self, places: Sequence[Place]) -> None:
        super().__init__(f"{places[0].name} has another length in each step.")
        self.places = places


class Slot(NamedTuple):
    """Stands for a number or an array that changes from step to step."""

    type: Type
    is_array: bool


class _Layout:
    """What a place holds, with Slots in it. Being no tuple, it is a leaf of other nestings."""

    def __init__(self, slot: Slot) -> None:
        self.slot = slot


@dataclass(eq=False)
class _Part:
    """A Slot, in one trace of the body."""

    place: Place
    slot: Slot
    start: Any
    given: Any
    input: Node
    which: Node  # an input for its identity, if it is an array
    returned: Any = MISSING
    output: Node | None = None
    new_which: Node | None = None


class TracedLoop:
    """`step` takes the number of a step, runs it, and returns whether another may follow."""

    def __init__(
        self,
        trace: Trace,
        step: Callable[[Any], Any],
        functions: Sequence[Any],
        name: str,
        live: Collection[Place],
        dead: Collection[Place],
    ) -> None:
        self._trace, self._attempts = trace, Attempts(trace, functions, dead)
        self._before = self._attempts.snapshot.before
        self._counter = Node("input", name, COUNT)
        # An inner loop is traced again with each outer one, and starts from what it has found before.
        key = functions[0].__code__, tuple(_summary(x.get()) for x in variables_of(*functions).values())
        numbers = {x: _Layout(Slot(type_of(x.get()), False)) for x in live if is_number(x.get())}
        known = trace.loop_states.get(key, {})
        self._layouts = numbers | {x: _Layout(known[x.name]) for x in live if x.name in known}
        for _ in range(_MOST_TRACES):
            state = trace.saved()
            if self._is_traced(step):
                break
            trace.restore(state)
        else:
            raise refusal("the types of the variables of this loop keep changing.")
        slots = {x.name: self._layouts[x].slot for x in live if isinstance(self._layouts.get(x), _Layout)}
        trace.loop_states[key] = {name: slot for name, slot in slots.items() if not slot.is_array}

    def _is_traced(self, step: Callable[[Any], Any]) -> bool:
        """Or else it has found that the state needs more places or wider types."""
        trace, self._parts, self._is_final = self._trace, list[_Part](), True
        with self._attempts.scope() as self.scope:
            given = {place: self._given(place, layout) for place, layout in self._layouts.items()}
            for place, value in given.items():
                place.set(value)
            self._goes_on = as_node(trace, step(trace.value(self._counter)), TRUTH)
            changes = {place: place.get() for place in given} | self._attempts.changes()
            if grown := [x for x, new in changes.items() if _has_another_length(self._before[x], new)]:
                raise LengthChanges(grown)
            for place, new in changes.items():
                values = [self._before[place], given.get(place, self._before[place]), new]
                self._layouts[place] = merged(values, self._joined, place.name, _is_unchanged)
            for part in self._parts if self._is_final else ():
                part.output = as_node(trace, part.returned, part.slot.type)
                if isinstance(part.returned, TracedArray):
                    part.new_which = trace.sharing.identity(trace, part.returned.ref).node
        return self._is_final

    def _given(self, place: Place, layout: Any) -> Any:
        def given(values: Sequence[Any], name: str) -> Any:
            layout, start = values
            if not isinstance(layout, _Layout):
                return layout
            node, which = Node("input", name, layout.slot.type), Node("input", "which", COUNT)
            value = TracedArray(trace, node) if layout.slot.is_array else TracedScalar(trace, node)
            if isinstance(value, TracedArray):
                value.ref.takes_after([] if start is MISSING else [start])
                trace.sharing.identities[value.ref] = which
            self._parts.append(_Part(place, layout.slot, start, value, node, which))
            return value

        trace = self._trace
        return merged([layout, self._before[place]], given, place.name, _is_one_object)

    def _joined(self, values: Sequence[Any], name: str) -> Any:
        start, given, new = values
        part = next((each for each in self._parts if each.given is given), None)
        if part is None and (new is MISSING or is_same(given, new)):
            return given
        if part is None and given is MISSING and not self._is_made_inside(new):
            self._is_final &= not is_array(new)  # a later step may find it there
            return new
        if part is not None:
            part.returned = new
            if new is given:
                return _Layout(part.slot)
        first = given if part is None else start
        slot = Slot(common_type([x for x in (first, new) if x is not MISSING], name), is_array(new))
        self._is_final &= part is not None and slot == part.slot
        return _Layout(slot)

    def _is_made_inside(self, value: Any) -> bool:
        return is_number(value) or (isinstance(value, TracedArray) and value.ref.born is self.scope)

    @property
    def reads_data(self) -> bool:
        inside = {*self.scope.nodes, self._counter, *(part.input for part in self._parts)}
        used = {x for node in self.scope.nodes for x in node.inputs} | {part.output for part in self._parts}
        return not used <= inside or any(isinstance(part.start, GraphValue) for part in self._parts)

    def holds(self, *ops: str) -> bool:
        bodies = (x for node in self.scope.nodes if node.body for x in all_nodes(node.body))
        return any(node.op in ops for node in (*self.scope.nodes, *bodies))

    def record(self, limit: Any) -> None:
        trace, sharing = self._trace, self._trace.sharing
        parts = self._parts
        arrays = [part for part in parts if part.slot.is_array]
        state = [Carried(as_node(trace, x.start, x.slot.type), x.input, x.output or x.input) for x in parts]
        swapped = _swapped(trace, arrays)
        for part in arrays:
            is_known = isinstance(part.start, TracedArray)
            start = (sharing.identity(trace, part.start.ref) if is_known else trace.number(-1)).node
            state.append(
                Carried(
                    start, part.which, part.new_which if part in swapped and part.new_which else part.which
                )
            )
        may_be = self._may_be(arrays)
        spoiled = self._spoiled(arrays, may_be)
        nodes = self.scope.as_node("loop", limit.node, state, [self._counter], [self._goes_on])
        results: dict[_Part, Any] = {
            part: TracedArray(trace, node) if part.slot.is_array else TracedScalar(trace, node)
            for part, node in zip(parts, nodes, strict=False)
        }
        results |= {
            part: part.start for part in parts if part.returned is part.given and not part.slot.is_array
        }
        refs = {part.given.ref: results[part].ref for part in arrays}
        for part, which in zip(arrays, nodes[len(parts) :], strict=True):
            ref = results[part].ref
            ref.takes_after([x for x in (part.start, part.returned) if x is not MISSING])
            sharing.becomes.setdefault(part.given.ref, []).append(ref)
            if isinstance(part.returned, TracedArray):
                sharing.becomes.setdefault(part.returned.ref.owner, []).extend([part.given.ref, ref])
            sharing.link(ref, (refs.get(other, other) for other in may_be[part]))
            if part.place.name == RESULT:
                sharing.dormant.add(ref)
            if part in swapped:
                sharing.identities[ref] = which
                sharing.origins[ref] = frozenset().union(
                    *(sharing.origins.get(x.start.ref, [x.start.ref]) for x in swapped)
                )
        for ref, line in spoiled.items():
            trace.scope.written.add(ref)
            sharing.stale.setdefault(ref, line)
        sharing.heirs |= {part.start.ref: [results[each].ref for each in swapped] for part in swapped}
        trace.writes += 1
        remaining = iter(parts)
        for place, layout in self._layouts.items():
            place.set(
                merged(
                    [layout],
                    lambda x, _: results[next(remaining)] if isinstance(x[0], _Layout) else x[0],
                    "",
                    _holds_no_slot,
                )
            )

    def _may_be(self, arrays: Sequence[_Part]) -> dict[_Part, set[Any]]:
        """The arrays from outside, and the other variables, that each may be at the start of a step."""
        sharing, inputs = self._trace.sharing, {part.given.ref: part for part in arrays}
        starts, ends = (
            {
                part: sharing.around(x.ref.owner) if isinstance(x, TracedArray) else set()
                for part, x in zip(arrays, values, strict=True)
            }
            for values in ([part.start for part in arrays], [part.returned for part in arrays])
        )
        found = {x: starts[x] | {ref for ref in ends[x] if ref.born is not self.scope} for x in arrays}
        pairs = {
            (a, b)
            for a, b in itertools.permutations(arrays, 2)
            for around, value in ((starts, b.start), (ends, b.returned))
            if isinstance(value, TracedArray) and value.ref.owner in around[a]
        }
        sources = {part: [inputs[ref] for ref in ends[part] if ref in inputs] for part in arrays}
        for _ in arrays:
            found = {part: found[part].union(*(found[source] for source in sources[part])) for part in arrays}
            pairs |= {
                (a, b)
                for a, b in itertools.permutations(arrays, 2)
                if not pairs.isdisjoint(itertools.product(sources[a], sources[b]))
            }
            pairs |= {
                pair
                for a, b in itertools.permutations(arrays, 2)
                if any(not found[source].isdisjoint(ends[b]) for source in sources[a])
                for pair in ((a, b), (b, a))
            }
        return {part: found[part] | {b.given.ref for a, b in pairs if a is part} for part in arrays}

    def _spoiled(self, arrays: Sequence[_Part], may_be: dict[_Part, set[Any]]) -> dict[Any, str]:
        """The arrays from outside that a step may write under another name. No step may use those."""
        scope, sharing = self.scope, self._trace.sharing
        live = {part.given.ref: part for part in arrays if part.place.name != RESULT}
        results = {part.given.ref for part in arrays} - live.keys()
        spoiled: dict[Any, str] = {}
        for ref, part in live.items():
            others = may_be[part] - results - sharing.dormant
            is_written = ref in scope.written
            is_shared = any(
                x in scope.written or (is_written and (x in scope.loans or x in live)) for x in others
            )
            owners = (x for x in others if is_written and x.argument is not None)
            if is_shared or (any(owners) and part not in _swapped(self._trace, arrays)):
                raise refusal(
                    f"{part.input.name} is another array in each step of this loop, and may be one that "
                    "the loop writes under another name. Assign a .copy() to it, or write into it with [:]."
                )
            spoiled |= dict.fromkeys(others if is_written else (), f"It is written as {part.input.name}.")
        unknown = (ref for ref in scope.loans if ref in sharing.stale or ref in scope.unsure & scope.written)
        if (ref := next(unknown, None)) is not None:
            raise refusal(
                f"{ref.name} may or may not share memory with an array that this loop writes. Use a .copy()."
            )
        return spoiled


def _swapped(trace: Trace, arrays: Sequence[_Part]) -> list[_Part]:
    """The variables that only ever trade their arrays among themselves."""
    sharing = trace.sharing
    found = [
        part
        for part in arrays
        if all(isinstance(x, TracedArray) and not x.ref.base for x in (part.start, part.returned))
    ]
    while True:
        inputs = {part.given.ref for part in found}
        kept = [x for x in found if sharing.origins.get(x.returned.ref, {x.returned.ref}) <= inputs]
        if kept == found:
            break
        found = kept
    are_apart = not any(
        b.start.ref in sharing.around(a.start.ref) or b.returned.ref in sharing.around(a.returned.ref)
        for a, b in itertools.combinations(found, 2)
    )
    return found if are_apart else []


def _has_another_length(old: Any, new: Any) -> bool:
    """By their types alone, since a body borrows each array that it asks for its shape."""
    if not (is_array(old) and is_array(new)):
        return False
    before, after = type_of(old).sizes, type_of(new).sizes
    return len(before) == len(after) and before[:1] != after[:1]


def _summary(value: Any) -> object:
    return type_of(value)[1:] if is_number(value) or is_array(value) else type(value)


def _is_unchanged(values: Sequence[Any]) -> bool:
    return len(values) == 3 and values[0] is values[1] is values[2]


def _is_one_object(values: Sequence[Any]) -> bool:
    return len(values) == 2 and values[0] is values[1]


def _holds_no_slot(values: Sequence[Any]) -> bool:
    found: list[Any] = []
    merged(values, lambda leaves, _: found.extend(leaves), "", lambda _: False)
    return not any(isinstance(each, _Layout) for each in found)
