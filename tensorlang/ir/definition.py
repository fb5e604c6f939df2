"""Where a tensor's elements come from. With the expressions inside, this is a whole program."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy.typing as npt

from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, Buffer, Expr, Int, Load, TensorSource, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import postorder, walk
from tensorlang.ir.types import DType

ENDLESS: Expr = Int(-1)  # each size in the shape of a Func
_MOST_KNOWN_VALUES = 64


@dataclass(frozen=True, eq=False)
class Input(TensorSource):
    """The caller passes them."""


@dataclass(frozen=True, eq=False)
class Data(TensorSource):
    """They are fixed: a private, read-only, C-contiguous array.

    No pass may look into the array, since kernels that differ only in it share one compile.
    """

    array: npt.NDArray[Any]
    values: tuple[int, ...] = ()  # of a few integers, such as a filter's weights, which are compiled in

    @staticmethod
    def of(array: npt.NDArray[Any], dtype: DType) -> Data:
        is_known = dtype.is_integer and array.size <= _MOST_KNOWN_VALUES
        return Data(array, tuple(array.ravel().tolist()) if is_known else ())


@dataclass(frozen=True, eq=False)
class Known(TensorSource):
    """What an outlined loop nest keeps of some `Data`."""

    values: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Formula(TensorSource):
    """The element at `axes` is `value`.

    In a recurrence, `value` reads the tensor's own elements from `previous`. `sweep` lists axes, outermost
    first, each with a step of 1 or -1; loops in that order reach an element after all that it reads.

    The members of a tuple share their `group`. Those of a recurrence also have `coupled`, which pairs the
    `previous` of each with its value. One may read another in the same step of the sweep.

    In a scatter, `targets` pairs some of the axes with an index each. `value` is one reduction whose steps
    mention none of those axes, and each goes to the one element that the targets name.
    """

    axes: tuple[Var, ...]
    value: Expr
    previous: Buffer | None = None
    sweep: tuple[tuple[Var, int], ...] = ()
    targets: tuple[tuple[Var, Expr], ...] = ()
    starts_inlined: bool = False
    is_func: bool = False  # whether it has a value at every coordinate
    group: Var | None = None
    coupled: tuple[tuple[Buffer, Expr], ...] = ()
    is_shared: bool = False  # `value` is a reduction of another formula, which may read this in its place

    @property
    def states(self) -> tuple[tuple[Buffer, Expr], ...]:
        """`coupled`, for a recurrence of one tensor too."""
        return self.coupled or (((self.previous, self.value),) if self.previous else ())

    @property
    def expressions(self) -> tuple[Expr, ...]:
        others = (value for state, value in self.coupled if state is not self.previous)
        return (self.value, *others, *(target for _, target in self.targets))

    def map(self, change: Callable[[Expr], Expr]) -> Formula:
        return replace(
            self,
            value=change(self.value),
            targets=tuple((axis, change(target)) for axis, target in self.targets),
            coupled=tuple((state, change(value)) for state, value in self.coupled),
        )

    def self_reads(self, value: Expr) -> list[Load]:
        own, nodes = dict(self.states), walk(value, enter=lambda node: node.reads_memory)
        return [node for node in nodes if isinstance(node, Load) and node.buffer in own]

    def is_in_step(self, read: Load) -> bool:
        """Whether a read of a member is at the element's own place along each axis of the sweep."""
        return all(Linear.of(read.indices[self.axes.index(a)]) == Linear.of(a) for a, _ in self.sweep)

    def members_in_order(self) -> list[Buffer]:
        """Each `previous`, after those that its value reads in the same step."""
        states = dict(self.states)

        def awaited(member: Buffer) -> list[Buffer]:
            return [read.buffer for read in self.self_reads(states[member]) if self.is_in_step(read)]

        return list(postorder(states, awaited))


def is_func(buffer: Buffer) -> bool:
    return isinstance(buffer.source, Formula) and buffer.source.is_func


def comes_earlier(read: Load, formula: Formula) -> Expr:
    """Whether a recurrence reaches the element that it reads before the one that it is computing."""
    earlier = FALSE
    for axis, step in reversed(formula.sweep):
        index = read.indices[formula.axes.index(axis)]
        is_behind = make.lt(index, axis) if step > 0 else make.gt(index, axis)
        earlier = make.any_of([is_behind, make.all_of([make.eq(index, axis), earlier])])
    return earlier


def buffers_read(expressions: Iterable[IRNode]) -> list[Buffer]:
    """Each buffer that the expressions read, once, in source order."""
    nodes = walk(*expressions, enter=lambda node: node.reads_memory)
    return list(dict.fromkeys(node.buffer for node in nodes if isinstance(node, Load)))


def producers_of(buffer: Buffer) -> list[Buffer]:
    if not isinstance(source := buffer.source, Formula):
        return []
    own = dict(source.states)
    return [read for read in buffers_read(source.expressions) if read not in own]


def tensors_behind(outputs: Iterable[Buffer]) -> list[Buffer]:
    """The outputs and every tensor that they depend on, producers first."""
    return list(postorder(outputs, producers_of))
