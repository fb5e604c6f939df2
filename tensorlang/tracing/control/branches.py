"""A branch on data. Each arm is traced from the same state, and becomes a node that runs if it is taken."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorlang import ops
from tensorlang.errors import BoundsError
from tensorlang.graph.control import COUNT
from tensorlang.graph.node import Node, Type
from tensorlang.tracing.array import TracedArray
from tensorlang.tracing.control.attempts import Attempts, can_raise_later
from tensorlang.tracing.control.places import Place
from tensorlang.tracing.control.values import as_node, common_type, is_array, is_number, is_same, merged
from tensorlang.tracing.numpy_steps import is_in_a_try
from tensorlang.tracing.refusals import refusal, users_line
from tensorlang.tracing.rewrite.jumps import RESULT
from tensorlang.tracing.scopes import Carried, Scope
from tensorlang.tracing.state.read_set import MISSING
from tensorlang.tracing.trace import Trace
from tensorlang.tracing.tracer import TracedScalar

_MOST_COMPUTED_ANYWAY = 8  # operations on scalars, in an arm that becomes a side of a `where`
_CHEAP = {
    *("add", "subtract", "multiply", "negative", "positive", "abs", "minimum", "maximum", "where", "item"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "astype", "constant"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "logical_not", "left_shift", "right_shift"),
    *("stays_exact", "check", "logical_or"),
}
_DIVISIONS = ("floor_divide", "remainder")


@dataclass
class _Arm:
    scope: Scope
    condition: Any
    changes: dict[Place, Any]
    nodes: dict[int, Node] = field(default_factory=dict)  # of each array that it assigns, by its identity
    ends: list[Node | None] = field(default_factory=list)  # of each choice, if it assigns one


@dataclass(eq=False)
class _Choice:
    """A number or an array that differs between the arms."""

    name: str
    type: Type
    before: Any
    sides: Sequence[Any]
    result: Any = None


def branch_on_data(
    trace: Trace,
    condition: Any,
    arms: Sequence[Callable[[], object]],
    dead: Collection[Place],
    called: Sequence[Any] = (),
) -> None:
    """`called` are functions that the arms reach only through our own objects."""
    attempts = Attempts(trace, [*arms, *called], dead)
    conditions = condition, ops.logical_not(condition)
    traced, failure = [], None
    for run, taken, other in zip(arms, conditions, reversed(conditions), strict=True):
        printed_at = trace.printed_at
        try:
            traced.append(_traced(attempts, run, taken))
        except Exception as error:
            if failure or not can_raise_later(trace, error):
                raise
            failure, trace.printed_at = error, printed_at
            _raise_unless(trace, other, error)
    _join(trace, traced, attempts.snapshot.before)


def _traced(attempts: Attempts, run: Callable[[], object], condition: Any) -> _Arm:
    with attempts.scope() as scope:
        run()
        arm = _Arm(scope, condition, attempts.changes())

        def note(values: Sequence[Any], _: str) -> None:
            if isinstance(values[0], TracedArray):
                arm.nodes[id(values[0])] = values[0].node

        for value in arm.changes.values():
            merged([value], note, "", lambda _: False)
    return arm


def _raise_unless(trace: Trace, ok: Any, error: Exception) -> None:
    line = users_line(traceback.extract_tb(error.__traceback__)) or users_line()
    if error is trace.raised and is_in_a_try(sys._getframe()):
        raise refusal(
            "data decides on a `raise` in this `try`, but kernels raise after the function has ended."
        )
    if error is trace.raised:
        trace.raises[message := f"{type(error).__name__}: {error}\n{line}"] = error.with_traceback(None)
        trace.check(ok, message)
    else:
        trace.check(ok, f"{error}\n{line}", *[BoundsError] * isinstance(error, IndexError))


def _join(trace: Trace, arms: Sequence[_Arm], before: dict[Place, Any]) -> None:
    choices: list[_Choice] = []

    def is_settled(values: Sequence[Any]) -> bool:
        """Whether they are one value, which is known outside the arms."""
        first = values[0]
        if not all(is_same(first, other) for other in values):
            return False
        if isinstance(first, TracedArray):
            return all(first.ref.born is not arm.scope for arm in arms)
        return not isinstance(first, TracedScalar) or all(first.node not in arm.scope.nodes for arm in arms)

    def chosen(values: Sequence[Any], name: str) -> Any:
        old, *sides = values
        present = [each for each in sides if each is not MISSING]
        if not present or is_settled(present):
            return present[0] if present else MISSING
        choices.append(_Choice(name, common_type(present, name), old, sides))
        return choices[-1]

    layouts = {}
    for place in dict.fromkeys(place for arm in arms for place in arm.changes):
        sides = [arm.changes.get(place, before[place]) for arm in arms]
        old = before[place] if any(place not in arm.changes for arm in arms) else MISSING
        name = "the result" if place.name == RESULT else place.name
        layouts[place] = merged([old, *sides], chosen, name, _is_one_object)
    _record(trace, arms, choices)
    for place, layout in layouts.items():
        place.set(
            merged(
                [layout],
                lambda x, _: x[0].result if isinstance(x[0], _Choice) else x[0],
                "",
                _holds_no_choice,
            )
        )
        if place.name == RESULT:
            trace.sharing.dormant.update(
                x.result.ref for x in _choices_in(layout) if isinstance(x.result, TracedArray)
            )


def _is_one_object(values: Sequence[Any]) -> bool:
    return len(values) > 1 and all(each is values[0] for each in values)


def _choices_in(layout: Any) -> list[_Choice]:
    found: list[Any] = []
    merged(
        [layout], lambda values, _: found.extend(values), "", lambda values: isinstance(values[0], _Choice)
    )
    return [each for each in found if isinstance(each, _Choice)]


def _holds_no_choice(values: Sequence[Any]) -> bool:
    return isinstance(values[0], _Choice) or not _choices_in(values[0])


def _record(trace: Trace, arms: Sequence[_Arm], choices: Sequence[_Choice]) -> None:
    sharing = trace.sharing
    arrays = [each for each in choices if not any(map(is_number, each.sides))]
    swapped = [
        x for x in arrays if all(isinstance(s, TracedArray) and _origins(trace, s, arms) for s in x.sides)
    ]
    tags = [_Choice("which", COUNT, MISSING, []) for _ in swapped]
    values: list[Node | None] = [
        None if x.before is MISSING else as_node(trace, x.before, x.type) for x in (*choices, *tags)
    ]
    starts = list(values)
    for n, arm in enumerate(arms):
        with arm.scope.recording():
            arm.ends = [_end(trace, arm, each, each.sides[n]) for each in choices]
            arm.ends += [sharing.identity(trace, each.sides[n].ref).node for each in swapped]
    ordered = sorted(arms, key=lambda arm: not _is_cheap(arm))
    if ordered[1:] and _is_cheap(ordered[0]):  # its values stand, unless the other arm replaces them
        values = [
            None if all(ends) else old for old, *ends in zip(values, *(x.ends for x in arms), strict=True)
        ]
    for arm in ordered:
        values = _after(trace, arm, [*choices, *tags], values)
    for n, (choice, node) in enumerate(zip(choices, values, strict=False)):
        assert node is not None
        if isinstance(choice.before, TracedArray) and choice.before.node is not starts[n]:
            # An arm that keeps the array may have written into it.
            for arm in (each for each in arms if each.ends[n] is None):
                node = ops.where(arm.condition, choice.before, TracedArray(trace, node)).node
        choice.result = TracedArray(trace, node) if choice in arrays else TracedScalar(trace, node)
    owners = [[side.ref.owner if isinstance(side, TracedArray) else None for side in x.sides] for x in arrays]
    around = [[sharing.around(ref) if ref else set() for ref in refs] for refs in owners]
    for choice, own in zip(arrays, around, strict=True):
        alike = (
            x.result.ref
            for x, refs in zip(arrays, owners, strict=True)
            if any(map(set.__contains__, own, refs))
        )
        sharing.link(choice.result.ref, [*set().union(*own), *alike])
        choice.result.ref.takes_after([side for side in choice.sides if is_array(side)])
    for choice, node in zip(swapped, values[len(choices) :], strict=True):
        assert node is not None
        sharing.identities[choice.result.ref] = node
        sharing.origins[choice.result.ref] = frozenset().union(
            *(_origins(trace, x, arms) for x in choice.sides)
        )


def _origins(trace: Trace, array: TracedArray, arms: Sequence[_Arm]) -> frozenset[Any]:
    """The arrays from outside the arms of which it surely is one, if there are such."""
    ref = array.ref
    found = trace.sharing.origins.get(ref, frozenset([ref]))
    return frozenset() if ref.base or any(x.born is arm.scope for x in found for arm in arms) else found


def _end(trace: Trace, arm: _Arm, choice: _Choice, side: Any) -> Node | None:
    """None if the arm leaves it as it is."""
    if side is MISSING or side is choice.before:
        return None
    return arm.nodes.get(id(side)) or as_node(trace, side, choice.type)


def _is_cheap(arm: _Arm) -> bool:
    """Whether it may as well run in any case."""

    def is_harmless(node: Node) -> bool:
        is_by_constant = node.op in _DIVISIONS and type(node.operands[1]) is int
        return not node.type.sizes and (
            node.op in _CHEAP or (is_by_constant and node.type.element.is_integer)
        )

    nodes = arm.scope.nodes
    return (
        sum(node.op not in ("constant", "item") for node in nodes) <= _MOST_COMPUTED_ANYWAY
        and all(map(is_harmless, nodes))
        and not arm.scope.loans
        and not any(end and end.type.sizes for end in arm.ends)
    )


def _after(
    trace: Trace, arm: _Arm, choices: Sequence[_Choice], values: Sequence[Node | None]
) -> list[Node | None]:
    scope, ends = arm.scope, arm.ends
    if _is_cheap(arm):
        for node in scope.nodes:
            if node.op != "check":
                trace.nodes.append(node)
                continue
            own = next(each for each in trace.checks if each.ok is node.inputs[0])
            ok = ops.logical_or(ops.logical_not(arm.condition), TracedScalar(trace, own.ok))
            trace.check(ok, node.attributes["message"], own.error)
        return [
            _where(trace, arm.condition, end, old) if end and old else end or old
            for end, old in zip(ends, values, strict=True)
        ]
    state = [
        Carried(old or as_node(trace, MISSING, choice.type), Node("input", choice.name, choice.type), end)
        for choice, old, end in zip(choices, values, ends, strict=True)
        if end
    ]
    results = iter(scope.as_node("branch", arm.condition.node, state))
    return [next(results) if end else old for end, old in zip(ends, values, strict=True)]


def _where(trace: Trace, condition: Any, then: Node, otherwise: Node) -> Node:
    sides = (TracedScalar(trace, node) for node in (then, otherwise))
    return as_node(trace, TracedScalar(trace, ops.where(condition, *sides).node), then.type)
