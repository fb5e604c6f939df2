"""Which values move with the tensors that a gradient is taken by. Only those have adjoints."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from tensorlang.ir.definition import Formula
from tensorlang.ir.expr import Buffer, Cast, Checked, Expr, Final, Load, Reduced, Reduction, Select, While
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import BOOL, INDEX


def active_nodes(roots: Sequence[Expr], buffers: Container[Buffer]) -> set[IRNode]:
    """An integer is among them only while it holds the bits of a float."""
    active: set[IRNode] = set()
    for node in walk(*roots, enter=lambda node: node.reads_memory):
        if node.buffer in buffers if isinstance(node, Load) else not active.isdisjoint(_sources(node)):
            active.add(node)
    return active


def _sources(node: IRNode) -> Iterable[IRNode]:
    match node:
        case Expr(dtype=dtype) if dtype in (BOOL, INDEX) or dtype.is_quantized:
            return ()
        case Cast(dtype, value) if dtype.is_inexact != value.dtype.is_inexact:
            return ()
        case Reduced() | Final() if not node.dtype.is_inexact:
            return ()
        case Select(_, then, otherwise):
            return then, otherwise
        case Checked(value):
            return (value,)
        case Reduction(combiner, values, initial):
            return *combiner.results, *values, *initial
        case While(_, initial, results):
            return *initial, *results
    return node.children


def mark_active(tensors: Iterable[Buffer], active: set[Buffer]) -> None:
    """Add those that move with what is in the set. Producers come first."""
    for tensor in tensors:
        if not isinstance(formula := tensor.source, Formula):
            continue
        states, values = formula.states, [value for _, value in formula.states] or [formula.value]
        while True:  # each member of a recurrence may make another active
            nodes = active_nodes(values, active)
            if not (more := {state for state, value in states if value in nodes} - active):
                break
            active |= more
        if formula.value in nodes:
            active.add(tensor)
