"""How an argument lies in memory when it is not dense and row-major, as a pattern that many arrays share."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tensorlang.ir.expr import Buffer, Expr, Int, Load, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.plain import storable
from tensorlang.ir.stmt import Prefetch, Store
from tensorlang.ir.traverse import AnyNode, rewrite

Entry = TypeVar("Entry")


@storable
@dataclass(frozen=True)
class Layout:
    """A crop of an image has the strides `(stride_size(0), None)`, and its transpose the order `(1, 0)`."""

    order: tuple[int, ...]  # of its axes, from the longest stride to the shortest
    strides: tuple[Expr | None, ...] = ()  # in that order, as in a Buffer
    repeats: bool = False  # whether its elements may share memory, as those of a broadcast or of windows do

    def ordered(self, by_axis: Sequence[Entry]) -> tuple[Entry, ...]:
        return tuple(by_axis[axis] for axis in self.order)

    def twin(self, buffer: Buffer) -> Buffer:
        """The buffer as code sees it, with its axes in the order of memory."""
        return dataclasses.replace(buffer, shape=self.ordered(buffer.shape), strides=self.strides)

    @property
    def has_gaps_in_rows(self) -> bool:
        return bool(self.strides) and self.strides[-1] not in (None, Int(-1))

    @property
    def sizes(self) -> dict[int, Var]:
        """For each axis whose stride a call gives, the size that holds its magnitude."""
        strides = zip(self.order, self.strides, strict=False)
        return {axis: var for axis, stride in strides if stride for var in stride.variables}


Layouts = tuple[Layout | None, ...]  # for each input and then each output; empty if all are dense
Twins = Mapping[Buffer, tuple[Buffer, Layout]]


def stride_size(number: int) -> Var:
    return Var.size(f"<stride {number}>")


def on_twins(root: AnyNode, twins: Twins) -> AnyNode:
    """With each access to one of these buffers going to its twin."""

    def move(node: IRNode) -> IRNode:
        if isinstance(node, Load | Store | Prefetch) and node.buffer in twins:
            twin, layout = twins[node.buffer]
            return node.replace(buffer=twin, indices=layout.ordered(node.indices))
        return node

    return rewrite(root, move)
