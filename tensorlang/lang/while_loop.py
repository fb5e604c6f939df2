"""A loop within one element, whose number of steps the data decides."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tensorlang.errors import DefinitionError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir.loops import last_state
from tensorlang.ir.traverse import substitute
from tensorlang.ir.types import BOOL, INDEX, INT64, DType
from tensorlang.lang.expression import Expr, ExprLike, operand, tracing
from tensorlang.lang.promotion import Operand, common_type, convert, first_step, stored_type
from tensorlang.lang.tensor import parameter_names


@user_facing
def while_loop(
    condition: Callable[[Any], ExprLike], body: Callable[[Any], Any], initial: ExprLike | Sequence[ExprLike]
) -> Any:
    """`state = body(state)` while `condition(state)`, and then the state: one expression, or a tuple of them.

    The state keeps its types. A Python number in `initial` takes the width that the body gives it.

    >>> def halvings(i):
    ...     return tl.while_loop(lambda s: s[0] > 1, lambda s: (s[0] // 2, s[1] + 1), (i, 0))[1]
    >>> tl.evaluate(tl.Compute((9,), halvings))
    array([0, 0, 1, 1, 2, 2, 2, 2, 3])
    """
    for function, role in ((condition, "condition"), (body, "body")):
        (name,) = parameter_names(function, 1, f"the {role} of while_loop must be a function of the state")
    is_tuple = isinstance(initial, tuple | list)
    starts = _members(initial)
    if not starts:
        raise DefinitionError("while_loop needs at least one value in its state.")

    def packed(members: Sequence[Operand]) -> Any:
        return tuple(map(Expr, members)) if is_tuple else Expr(members[0])

    def step(state: Sequence[Operand]) -> list[Operand]:
        results = _members(given := _traced(body, packed(state)))
        if len(results) != len(state) or isinstance(given, tuple | list) != is_tuple:
            wanted, found = (
                _described(is_tuple, len(state)),
                _described(type(given) in (tuple, list), len(results)),
            )
            raise DefinitionError(f"the body of while_loop must return {wanted}, as initial is, not {found}.")
        return results

    def typed(values: Sequence[ir.Expr]) -> list[Operand]:
        return [Operand(value, weak) for value, (_, weak) in zip(values, types, strict=True)]

    def going_on(members: Sequence[Operand]) -> list[ir.Expr]:
        """The members in the state's types, after the condition on them."""
        values = [convert(member, dtype) for member, (dtype, _) in zip(members, types, strict=True)]
        return [substitute(goes_on, dict(zip(state, values, strict=True))), *values]

    slots: Sequence[Operand] = starts
    types: list[tuple[DType, bool]] = []
    while True:
        results = step(slots) if types else first_step(step, starts)
        places = (f"member {n} of the state" if is_tuple else "the state" for n in itertools.count())
        if (found := list(map(_next_type, starts, slots, results, places))) == types:
            break
        types = found
        state = [
            ir.Var.fresh(f"{name}{n}" if is_tuple else name, dtype) for n, (dtype, _) in enumerate(types)
        ]
        slots = typed(state)
    # On the variables alone, since a start of -1 is a computed index and does not count from the end.
    goes_on = convert(operand(_traced(condition, packed(slots))), BOOL)
    return packed(typed(last_state(state, going_on(starts), going_on(results))))


def _members(state: object) -> list[Operand]:
    return [operand(each) for each in (state if isinstance(state, tuple | list) else [state])]


def _described(is_tuple: bool, count: int) -> str:
    return f"a tuple of {count}" if is_tuple else "one value"


def _traced(function: Callable[[Any], Any], state: object) -> Any:
    token = tracing.set(True)
    try:
        return function(state)
    finally:
        tracing.reset(token)


def _next_type(start: Operand, slot: Operand, result: Operand, place: str) -> tuple[DType, bool]:
    """With whether it is weak."""
    before, joint = stored_type(slot), common_type(slot, result)
    after = INT64 if joint == INDEX else joint
    if not result.weak and not start.weak:
        after = result.node.dtype
    is_same_kind = len({(each.is_float, each.is_complex, each == BOOL) for each in (before, after)}) == 1
    if after != before and not (start.weak and is_same_kind):
        raise DefinitionError(
            f"{place} of while_loop starts as {stored_type(start)}, but the body makes it {after}. "
            "Give both one type, with astype or by writing 0.0 or 0j for 0."
        )
    return after, slot.weak and result.weak
