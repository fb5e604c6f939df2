"""The bodies of some tensors as they are written: one for each tensor or tuple, with all its reductions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from tensorlang.ir.definition import Formula, producers_of
from tensorlang.ir.expr import Buffer
from tensorlang.ir.traverse import postorder
from tensorlang.schedule.body import Body
from tensorlang.schedule.sweeps import recurrence_bodies

Family = tuple[Buffer, ...]  # a tensor, or the members of a tuple that are in use


def families(outputs: Sequence[Buffer], behind: Sequence[Buffer]) -> list[Family]:
    """Of the tensors behind the outputs, producers first."""
    members: dict[object, list[Buffer]] = defaultdict(list)
    for buffer in sorted(behind, key=lambda each: each.serial):
        members[(isinstance(buffer.source, Formula) and buffer.source.group) or buffer].append(buffer)
    family_of = {buffer: tuple(family) for family in members.values() for buffer in family}

    def producers(family: Family) -> list[Family]:
        return [family_of[read] for buffer in family for read in producers_of(buffer)]

    return list(postorder(map(family_of.__getitem__, outputs), producers))


def written_bodies(family: Family) -> list[Body]:
    """The family's own comes last."""
    formula = family[0].source
    if not isinstance(formula, Formula):
        return []
    formulas = {buffer: cast(Formula, buffer.source) for buffer in family}
    if not formula.previous:
        values = tuple(each.value for each in formulas.values())
        return [Body(family, formula.axes, values, targets=formula.targets)]
    used = {each.previous: buffer for buffer, each in formulas.items()}
    members = [used.get(state) or Buffer(state.name, state.dtype, state.shape) for state, _ in formula.states]
    return recurrence_bodies(members, formula)
