"""Cut a function's statements into its root-level loop nests, and make each a function of its own.

    allocate P[N];  for (i, 0, N) { P[i] = A[i] };  for (j, 0, N) { B[j] = P[j] }
    becomes    allocate P[N];  copy(P, A, N);  copy(B, P, N)

An outlined nest keeps no name of its source, so equal nests are equal data and compile once.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from tensorlang.ir.definition import Data, Input, Known
from tensorlang.ir.expr import Buffer, Expr, Failure, Int, Load, Var
from tensorlang.ir.linear import age
from tensorlang.ir.memory import named_buffers, touches_memory, with_buffers
from tensorlang.ir.node import IRNode
from tensorlang.ir.plain import storable
from tensorlang.ir.printer import label
from tensorlang.ir.stmt import (
    Allocate,
    Block,
    For,
    Free,
    Function,
    Let,
    LoopKind,
    Stmt,
    Store,
    statements_of,
)
from tensorlang.ir.traverse import rewrite, substitute, walk
from tensorlang.lowering.statements import statements_in

_PLACEHOLDER = re.compile(r"text(\d+)_")


@storable
@dataclass(frozen=True, eq=False)
class Outlined:
    """A loop nest, with its buffers and sizes as parameters. A numbered placeholder stands for each text."""

    buffers: tuple[Buffer, ...]
    sizes: tuple[Var, ...]
    body: Stmt
    extents: tuple[Expr, ...]  # of the kernel's arguments, so none is negative
    aliased: tuple[Buffer, ...]  # those that may be one array
    is_finished: bool  # whether it has been through every pass
    is_scheduled: bool = True  # otherwise it is the code of a procedure around its scheduled nests


class CallSite(NamedTuple):
    """What an outlined nest's parameters and placeholders stand for, in one place."""

    buffers: tuple[Buffer, ...]
    sizes: tuple[Var, ...]
    texts: tuple[str, ...]

    def spelled_out(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: self.texts[int(match[1])], text)


def root_nests(body: Stmt) -> list[Allocate | Block]:
    """Each nest, after the allocation of any scratch that it is the first of several nests to use."""
    statements = statements_of(body)
    scratch = {each.buffer for each in statements if isinstance(each, Allocate)}
    nests = _cut([each for each in statements if not isinstance(each, Allocate | Free)])
    uses = [[buffer for buffer in _buffers(nest) if buffer in scratch] for nest in nests]
    users = Counter(buffer for used in uses for buffer in used)
    on_stack = {each.buffer for each in statements if isinstance(each, Allocate) and each.on_stack}
    result: list[Allocate | Block] = []
    for nest, used in zip(nests, uses, strict=True):
        result += [Allocate(buffer) for buffer in used if users[buffer] > 1 and buffer in scratch]
        own = [Allocate(buffer, buffer in on_stack) for buffer in used if users[buffer] == 1]
        result.append(Block((*own, *nest)))
        scratch.difference_update(used)
    return result


def _cut(statements: Sequence[Stmt]) -> list[list[Stmt]]:
    """One loop, with the straight-line code that sets it up and that stores its result."""
    named = {each.var: n for n, each in enumerate(statements) if isinstance(each, Let)}
    last_use = {var: n for n, each in enumerate(statements) for var in each.variables & named.keys()}
    nests: list[list[Stmt]] = [[]]
    has_loop, scope_end, written = False, -1, set[Buffer]()
    for n, statement in enumerate(statements):
        inner = list(statements_in(statement))
        is_loop = any(
            isinstance(each, For) and each.kind in (LoopKind.SERIAL, LoopKind.PARALLEL) for each in inner
        )
        if has_loop and n > scope_end and (is_loop or written.isdisjoint(_buffers([statement]))):
            nests.append([])
            has_loop, written = False, set()
        nests[-1].append(statement)
        has_loop |= is_loop
        written.update(each.buffer for each in inner if isinstance(each, Store))
        if isinstance(statement, Let):
            scope_end = max(scope_end, last_use[statement.var])
    if not has_loop and nests[1:]:
        nests[-2:] = [nests[-2] + nests[-1]]
    return nests if statements else []


def _buffers(statements: Iterable[Stmt]) -> list[Buffer]:
    nodes = walk(*statements, enter=touches_memory)
    return list(dict.fromkeys(buffer for node in nodes for buffer in named_buffers(node)))


def _unrolled_tables(nest: Stmt) -> dict[Buffer, Known]:
    """The few integers that unrolling will read at constant places, as it does a stencil's offsets."""
    loops = (each for each in statements_in(nest) if isinstance(each, For))
    unrolled = {each.var for each in loops if each.kind is LoopKind.UNROLL}
    nodes = walk(nest, enter=touches_memory) if unrolled else ()
    return {
        node.buffer: Known(source.values)
        for node in nodes
        if isinstance(node, Load) and isinstance(source := node.buffer.source, Data)
        if source.values and node.variables <= unrolled
    }


def outline(nest: Stmt, function: Function, is_finished: bool) -> tuple[Outlined, CallSite]:
    buffers = _buffers([nest])
    nodes = walk(
        nest, *(size for each in buffers for size in each.geometry), enter=lambda n: bool(n.variables)
    )
    variables = sorted((node for node in nodes if isinstance(node, Var)), key=age)
    # They keep their order, which decides the order of the terms of an index.
    renamed: dict[Var, Expr] = {
        var: Var.size(f"n{n:04}") if var.is_size else Var.fresh("v", var.dtype, var.lanes)
        for n, var in enumerate(variables)
    }
    texts: list[str] = []

    def placeholder(text: str) -> str:
        texts.append(text)
        return f"text{len(texts) - 1}_"

    tables = _unrolled_tables(nest)
    twins = {
        each: Buffer(
            placeholder(label(each.name)),
            each.dtype,
            tuple(substitute(size, renamed) for size in each.shape),
            Input() if isinstance(each.source, Input) else tables.get(each),
            strides=tuple(stride and substitute(stride, renamed) for stride in each.strides),
        )
        for each in buffers
    }

    def anonymous(node: IRNode) -> IRNode:
        if isinstance(node, Failure):
            return node.replace(text=tuple(map(placeholder, node.text)))
        return with_buffers(node, twins)

    body = rewrite(nest, anonymous, done=dict(renamed.items()))
    own = {each.buffer for each in statements_in(nest) if isinstance(each, Allocate)}
    given = tuple(each for each in buffers if each not in own)
    named = {each.var for each in statements_in(nest) if isinstance(each, Let)}
    sizes = tuple(var for var in variables if var.is_size and var not in named)
    extents = dict.fromkeys(
        substitute(size, renamed)
        for each in (*function.inputs, *function.outputs)
        for size in each.shape
        if not isinstance(size, Int | Var) and size.variables.issubset(sizes)
    )
    pairs = [(function.inputs[i], function.outputs[o]) for i, o in function.in_place]
    aliased = {each for pair in pairs if twins.keys() >= set(pair) for each in pair}
    outlined = Outlined(
        tuple(twins[each] for each in given),
        tuple(cast(Var, renamed[size]) for size in sizes),
        body,
        tuple(extents),
        tuple(twins[each] for each in given if each in aliased),
        is_finished,
    )
    return outlined, CallSite(given, sizes, tuple(texts))
