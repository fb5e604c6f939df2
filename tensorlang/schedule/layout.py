"""The order of a staged tensor's elements in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tensorlang.errors import ScheduleError
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Expr, Int, Op, Var
from tensorlang.schedule.legality import listed


class StorageDim(NamedTuple):
    """One dimension of storage: a dimension of the tensor, its block number, or its place in the block."""

    dimension: int
    role: Literal["whole", "//", "%"] = "whole"
    block: int = 1

    def coordinate(self, indices: Sequence[Expr]) -> Expr:
        index = indices[self.dimension]
        return index if self.role == "whole" else make.binary(Op(self.role), index, Int(self.block))

    def size(self, shape: Sequence[Expr]) -> Expr:
        return Int(self.block) if self.role == "%" else make.ceildiv(shape[self.dimension], self.block)


def parse_layout(entries: Sequence[object], axes: Sequence[Var], name: str) -> tuple[StorageDim, ...]:
    parts = []
    for entry in entries:
        match entry:
            case Var() if entry in axes:
                parts.append(StorageDim(axes.index(entry)))
            case Binary(Op.FLOORDIV | Op.MOD as op, Var() as axis, Int(block)) if axis in axes and block > 0:
                parts.append(StorageDim(axes.index(axis), "%" if op is Op.MOD else "//", block))
            case _:
                raise ScheduleError(
                    f"cannot lay out {name} by {entry!r}. Each entry is one of its axes ({listed(axes)}), "
                    "or such an axis // n or % n."
                )
    for dimension, axis in enumerate(axes):
        own = sorted(part for part in parts if part.dimension == dimension)
        block = own[0].block if own else 1
        if own not in (
            [StorageDim(dimension)],
            [StorageDim(dimension, "%", block), StorageDim(dimension, "//", block)],
        ):
            raise ScheduleError(
                f"the layout of {name} must give each element its own place, so it names {axis} once, "
                f"or as both {axis} // n and {axis} % n."
            )
    return tuple(parts)
