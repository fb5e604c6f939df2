"""Where a tensor's elements come from. With the expressions inside, this is a whole program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy.typing as npt

from tensorlang.ir.expr import Buffer, Expr, Load, TensorSource, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import postorder, walk
from tensorlang.ir.types import DType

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
class Formula(TensorSource):
    """The element at `axes` is `value`.

    In a recurrence, `value` reads the tensor's own elements from `previous`. `sweep` lists axes, outermost
    first, each with a step of 1 or -1; loops in that order reach an element after all that it reads.

    In a scatter, `targets` pairs some of the axes with an index each. `value` is then one reduction that
    mentions none of those axes, and each of its steps goes to the one element that the targets name.
    """

    axes: tuple[Var, ...]
    value: Expr
    previous: Buffer | None = None
    sweep: tuple[tuple[Var, int], ...] = ()
    targets: tuple[tuple[Var, Expr], ...] = ()
    starts_inlined: bool = False

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.value, *(target for _, target in self.targets))


def buffers_read(expressions: Iterable[IRNode]) -> list[Buffer]:
    """Each buffer that the expressions read, once, in source order."""
    nodes = walk(*expressions, enter=lambda node: node.reads_memory)
    return list(dict.fromkeys(node.buffer for node in nodes if isinstance(node, Load)))


def tensors_behind(outputs: Iterable[Buffer]) -> list[Buffer]:
    """The outputs and every tensor that they depend on, producers first."""

    def producers(buffer: Buffer) -> list[Buffer]:
        if not isinstance(source := buffer.source, Formula):
            return []
        return [read for read in buffers_read(source.expressions) if read is not source.previous]

    return list(postorder(outputs, producers))


def self_distances(
    expressions: Iterable[Expr], previous: Buffer | None, position: Sequence[Expr]
) -> list[tuple[int | None, ...]]:
    """How far each read of `previous` lies from `position`, by dimension. None is not a constant."""
    reads = [node for node in walk(*expressions) if isinstance(node, Load) and node.buffer is previous]
    gaps = [[Linear.of(a) - Linear.of(b) for a, b in zip(r.indices, position, strict=True)] for r in reads]
    return [tuple(None if gap.terms else gap.constant for gap in read) for read in gaps]
