"""Move what depends only on constants into the function's setup, which runs once, as the kernel is loaded.

    allocate P[8]; for (i, 0, 8) { P[i] = W[7 - i] }; use P
    becomes    setup { for (i, 0, 8) { P[i] = W[7 - i] } }    and    use P

`P` is then a prepared buffer: the kernel keeps it, and the body only reads it.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from tensorlang.arith.simplify import Simplifier
from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Buffer, Load, Var
from tensorlang.ir.stmt import (
    NOTHING,
    Allocate,
    For,
    Function,
    Let,
    Prefetch,
    Stmt,
    Store,
    block,
    statements_of,
)
from tensorlang.ir.traverse import walk
from tensorlang.lowering.statements import map_nested, operands, statements_in
from tensorlang.schedule.safety import in_range


def split_setup(function: Function, known: Simplifier) -> Function:
    statements = statements_of(function.body)
    scratch = {
        each.buffer: n
        for n, each in enumerate(statements)
        if isinstance(each, Allocate) and not any(size.variables for size in each.buffer.shape)
    }
    if not scratch:
        return function
    reads, writes = _accesses(statements, (Load, Prefetch)), _accesses(statements, (Store,))
    moved = {
        n
        for n in {n for buffer in scratch for n in writes[buffer]}
        if all(buffer in scratch or isinstance(buffer.source, Data) for buffer in reads if n in reads[buffer])
        and all(buffer in scratch for buffer in writes if n in writes[buffer])
        and _is_closed(statements[n])
        # The setup runs before any call's sizes have been checked.
        and (function.checks is NOTHING or _reads_in_range(statements[n], known))
    }
    settled = list(scratch)
    while changing := [b for b in settled if not _is_settled(reads[b], writes[b], moved)]:
        settled = [buffer for buffer in settled if buffer not in changing]
        moved.difference_update(*(reads[buffer] | writes[buffer] for buffer in changing))
    prepared = tuple(buffer for buffer in settled if reads[buffer] - moved)
    dropped = {scratch[buffer] for buffer in prepared}
    moved |= {scratch[buffer] for buffer in settled}
    return dataclasses.replace(
        function,
        setup=block(statements[n] for n in sorted(moved - dropped)),
        body=block(each for n, each in enumerate(statements) if n not in moved),
        prepared=prepared,
    )


def _accesses(
    statements: Sequence[Stmt], kinds: tuple[type[Load | Store | Prefetch], ...]
) -> defaultdict[Buffer, set[int]]:
    """For each buffer, the statements that access it in those ways, unless it is their own scratch."""
    places: defaultdict[Buffer, set[int]] = defaultdict(set)
    for n, statement in enumerate(statements):
        own = {each.buffer for each in statements_in(statement) if isinstance(each, Allocate)}
        for node in walk(statement, enter=lambda node: node.reads_memory or isinstance(node, Stmt)):
            if isinstance(node, kinds) and node.buffer not in own:
                places[node.buffer].add(n)
    return places


def _is_settled(reads: set[int], writes: set[int], moved: set[int]) -> bool:
    """Whether the setup does all the writing, and the body sees only the final contents."""
    return bool(writes) and writes <= moved and all(n > max(writes) for n in reads - moved)


def _is_closed(statement: Stmt) -> bool:
    """Whether it mentions no size, and no other variable from outside."""
    inner = list(statements_in(statement))
    buffers = [each.buffer for each in inner if isinstance(each, Allocate)]
    used: frozenset[Var] = statement.variables.union(*(size.variables for b in buffers for size in b.shape))
    return used <= {each.var for each in inner if isinstance(each, For | Let)}


def _reads_in_range(root: Stmt, outside: Simplifier) -> bool:
    proofs: list[bool] = []

    def visit(statement: Stmt, known: Simplifier) -> Stmt:
        proofs.extend(
            known.assuming(node.mask).proves(in_range(node.indices, node.buffer.shape))
            for node in walk(*operands(statement), enter=lambda node: node.reads_memory)
            if isinstance(node, Load)
        )
        return map_nested(statement, known, visit)

    visit(root, outside)
    return all(proofs)
