"""Share one block of memory among a graph's intermediates, by lifetime.

The block is a row of slots. Values that are never alive together take turns in a slot, which is as large as
the largest of them at the sizes of each call. So the plan holds for any sizes, and is best for the usual.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tensorlang.executor.runs import usual_count
from tensorlang.executor.steps import Step
from tensorlang.graph.node import Node
from tensorlang.ir.expr import Var

_MOST_WASTE = 8  # a value this many times smaller than a slot leaves it for a larger one


def plan_slots(
    steps: Sequence[Step], owners: Mapping[Node, Node], returned: Collection[Node], usual: Mapping[Var, int]
) -> list[list[Node]]:
    """The values in each slot."""
    last_use = {owners[node]: step for step in steps for node in (*step.inputs, *step.outputs)}
    slots: list[list[Node]] = []
    capacity: list[int] = []
    slot_of: dict[Node, int] = {}
    free: list[int] = []
    for step in steps:
        for node in step.outputs:
            if node in returned:
                continue
            needed = node.type.element.itemsize * usual_count(node, usual)
            suitable = [slot for slot in free if capacity[slot] <= needed * _MOST_WASTE]
            if suitable:  # the least that holds it, or else the one that has to grow least
                slot = min(suitable, key=lambda n: (capacity[n] < needed, abs(capacity[n] - needed)))
                free.remove(slot)
            else:
                slot = len(slots)
                slots.append([])
                capacity.append(0)
            slots[slot].append(node)
            capacity[slot], slot_of[node] = max(capacity[slot], needed), slot
        used = dict.fromkeys(owners[node] for node in (*step.inputs, *step.outputs))
        free += [slot_of[node] for node in used if node in slot_of and last_use[node] is step]
    return slots
