"""An array that is not stored yet, as the expression of its element."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorlang.ir import make
from tensorlang.ir.definition import Formula
from tensorlang.ir.expr import Buffer, Cast, Expr, Int, Load, Reduction, Var
from tensorlang.ir.linear import normal_form
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import substitute, walk

_FEW_NODES = 12


class Elements(NamedTuple):
    axes: tuple[Var, ...]
    extents: tuple[Expr, ...]
    element: Expr
    memory: Buffer | None = None  # that holds just these elements
    is_plain: bool = True  # each read is in range wherever it stands, and it holds no loop and no check

    @staticmethod
    def scalar(value: Expr) -> Elements:
        return Elements((), (), value)

    @staticmethod
    def stored(buffer: Buffer, extents: Sequence[Expr]) -> Elements:
        axes = tuple(Var.fresh(f"i{n}") for n in range(len(extents)))
        return Elements(axes, tuple(extents), Load(buffer, axes), buffer)

    def at(self, indices: Sequence[Expr]) -> Expr:
        return substitute(self.element, dict(zip(self.axes, map(normal_form, indices), strict=True)))

    @property
    def is_free(self) -> bool:
        """Whether computing an element again costs no more than reading it would."""
        inner = self.element.value if isinstance(self.element, Cast) else self.element
        if isinstance(inner, Load):
            return self.is_plain
        return self.is_plain and not inner.reads_memory and inner.height <= 3

    @property
    def is_cheaper_to_repeat(self) -> bool:
        """Than to store: it takes a few operations, on arrays that are smaller than it is."""
        nodes = list(walk(self.element, enter=lambda node: node.reads_memory))
        loads = [node for node in nodes if isinstance(node, Load)]
        is_outer = all(not load.variables.issuperset(self.axes) for load in loads)
        return self.is_plain and is_outer and len(nodes) <= _FEW_NODES and bool(self.axes)


def is_simple(formula: Formula) -> bool:
    """Whether each element is an expression of other tensors' elements alone."""
    return not (formula.states or formula.targets or formula.is_func or formula.group)


def repeated_reads(formula: Formula, shape: Sequence[Expr]) -> set[Buffer]:
    """The tensors of which it may read an element more than once."""
    repeated: set[Buffer] = set()
    seen: dict[Buffer, Load] = {}

    def visit(root: IRNode, loops: Mapping[Var, Expr]) -> None:
        for node in walk(root, enter=lambda node: node is root or not isinstance(node, Reduction)):
            if isinstance(node, Load):
                steps = math.prod(_steps(n) for var, n in loops.items() if var not in node.variables)
                is_lookup = any(index.reads_memory for index in node.indices) and len(loops) > 0
                if steps > 1 or seen.setdefault(node.buffer, node) is not node or (is_lookup and lookups):
                    repeated.add(node.buffer)
            for inner in node.children:
                if isinstance(inner, Reduction):
                    visit(inner, {**loops, **dict(zip(inner.axes, inner.extents, strict=True))})

    lookups = any(isinstance(x, Load) and x.indices for x in _in_indices(formula.value))
    visit(formula.value, dict(zip(formula.axes, shape, strict=True)))
    return repeated


def _in_indices(value: Expr) -> list[IRNode]:
    return list(walk(*(index for node in walk(value) if isinstance(node, Load) for index in node.indices)))


def _steps(extent: Expr) -> float:
    return extent.value if isinstance(extent, Int) else math.inf


def zero_like(buffer: Buffer) -> tuple[Expr, ...]:
    return (make.ZERO,) * len(buffer.shape)
