"""What the scheduler is given: the CPU, the usual sizes, and which of its ranked choices to take."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tensorlang.arith.ranges import Range
from tensorlang.auto.hints import usual_extent
from tensorlang.ir.expr import Buffer, Expr, Var
from tensorlang.target import Target

Option = TypeVar("Option")
Entry = TypeVar("Entry")


@dataclass
class Choices:
    """The model's first choice everywhere, but for `ranks`. `tl.tune` times the others."""

    ranks: Mapping[Hashable, int] = field(default_factory=dict)
    regrets: dict[Hashable, list[float]] = field(default_factory=dict)  # cycles over the best, by rank

    def pick(self, decision: Hashable, priced: Sequence[tuple[float, Option]]) -> Option:
        ranked = sorted(priced, key=lambda pair: pair[0])
        self.regrets[decision] = [cycles - ranked[0][0] for cycles, _ in ranked]
        return ranked[min(self.ranks.get(decision, 0), len(ranked) - 1)][1]


@dataclass(frozen=True, eq=False)
class Setting:
    target: Target
    sizes: Mapping[Var, int]  # the usual value of every size
    hinted: frozenset[Var]  # those whose values are no guess
    small: frozenset[Var]  # the sizes that a hint says are small, for which loops get a version of their own
    constants: frozenset[Buffer]  # the tensors that are known when the kernel is built
    ranges: Mapping[Buffer, Range]  # of the stages that hold integers
    arguments: tuple[Buffer, ...]
    choices: Choices
    planar: frozenset[Buffer] = frozenset()  # the stages that are stored with their last two axes swapped
    _usual: dict[Expr, int] = field(default_factory=dict)
    _parts: dict[Var, tuple[Var, Var]] = field(default_factory=dict)

    def parts_of(self, axis: Var) -> tuple[Var, Var]:
        """Names for its quotient and its remainder, which are the same in every candidate."""
        return self._parts.setdefault(axis, (Var.fresh(f"{axis.name}o"), Var.fresh(f"{axis.name}i")))

    def with_planar(self, buffers: Iterable[Buffer]) -> Setting:
        return replace(self, planar=self.planar.union(buffers))

    def in_memory(self, buffer: Buffer, entries: Sequence[Entry]) -> tuple[Entry, ...]:
        """Something for each of its axes, in the order in which those are stored. It is its own inverse."""
        return (*entries[:-2], entries[-1], entries[-2]) if buffer in self.planar else tuple(entries)

    def usual(self, size: Expr) -> int:
        """An extent at the usual sizes. One that depends on other indices or on data is a guess."""
        if size not in self._usual:
            self._usual[size] = usual_extent(size, self.sizes)
        return self._usual[size]

    def is_known(self, size: Expr) -> bool:
        """Whether the code that matters has it as a constant."""
        return not size.reads_memory and size.variables <= self.small

    def bytes(self, buffer: Buffer) -> int:
        return math.prod(map(self.usual, buffer.shape)) * buffer.dtype.itemsize

    @functools.cached_property
    def argument_bytes(self) -> int:
        return sum(map(self.bytes, self.arguments))
