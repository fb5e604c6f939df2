"""The counters of a loop, and the number of steps that its test of one allows.

    j = n;  while j >= 0 and ...: j -= 1    has j = n - step, for at most n + 1 steps

So its subscripts can be proved in range, and a loop that tests nothing else is a `for`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tensorlang.arith.facts import inequalities
from tensorlang.arith.simplify import Simplifier
from tensorlang.graph.node import Node
from tensorlang.ir import make
from tensorlang.ir.expr import Expr, Var
from tensorlang.ir.types import INT64

_LARGEST_INCREMENT = 1 << 16


def increment_of(given: Node, returned: Node) -> int | None:
    """What each step adds to that part of the state, if it is one small integer."""
    if given.type.sizes or given.type.element != INT64 or returned.type != given.type:
        return None
    match returned.op, returned.operands:
        case "item", (Node() as inner,):
            return increment_of(given, inner)
        case ("add" | "subtract" as op, (Node() as counter, int(amount))) | (
            "add" as op,
            (int(amount), Node() as counter),
        ) if counter is given and abs(amount) <= _LARGEST_INCREMENT:
            return amount if op == "add" else -amount
    return None


def most_steps(
    tests: Iterable[Expr], step: Var, fixed: Collection[Var], entered: Simplifier
) -> tuple[Expr, Expr] | None:
    """With the test that gives it. All `tests` hold after a step that another follows.

    `entered` knows what holds if there is a first step.
    """
    for test in tests:
        forms = inequalities(test) or []
        if len(forms) != 1 or test.reads_memory or not test.variables <= {step, *fixed}:
            continue
        if (slope := forms[0].slope(step) or 0) < 0:
            room = forms[0].without(step) - slope
            if entered.facts.is_nonnegative(room):
                return make.add(make.floordiv(room.expr(), -slope), 1), test
    return None
