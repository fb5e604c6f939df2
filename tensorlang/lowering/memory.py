"""Decide where scratch lives, and give the largest back as soon as its last reader is done.

allocate P[N]; ...; use P; ...    becomes    allocate P[N]; ...; use P; free P; ...
"""

from __future__ import annotations

import math
from collections import Counter

from tensorlang.ir.expr import Buffer, Int, Load
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Allocate, Free, Prefetch, Stmt, Store, block, statements_of
from tensorlang.ir.traverse import rewrite, walk

STACK_BYTES = 16 << 10  # for all of a kernel's scratch, since a caller's thread may have little
_REGISTER_BYTES = 4 << 10  # a tile that LLVM takes apart into registers costs no stack


def plan_memory(body: Stmt) -> Stmt:
    accesses = [node for node in walk(body) if isinstance(node, Load | Store | Prefetch)]
    indexed = {
        access.buffer for access in accesses if access.indices[0].variables or access.indices[0].reads_memory
    }
    copies = _allocations(body)
    on_stack, spare = set(), STACK_BYTES
    for buffer in sorted(copies, key=_bytes):
        in_registers = buffer not in indexed and fits_registers(buffer)
        cost = 0 if in_registers else (_bytes(buffer) + 64) * copies[buffer]
        if cost <= spare:
            on_stack.add(buffer)
            spare -= int(cost)

    def place(node: IRNode) -> IRNode:
        return Allocate(node.buffer, node.buffer in on_stack) if isinstance(node, Allocate) else node

    return _free_early(rewrite(body, place, enter=lambda node: isinstance(node, Stmt)))


def fits_registers(buffer: Buffer) -> bool:
    return _bytes(buffer) <= _REGISTER_BYTES


def _bytes(buffer: Buffer) -> float:
    sizes = [max(size.value, 0) for size in buffer.shape if isinstance(size, Int)]
    return math.prod(sizes) * buffer.dtype.itemsize if len(sizes) == len(buffer.shape) else math.inf


def _allocations(statement: Stmt) -> Counter[Buffer]:
    counts = Counter([statement.buffer] if isinstance(statement, Allocate) else [])
    for inner in statement.children:
        if isinstance(inner, Stmt):
            counts.update(_allocations(inner))
    return counts


def _free_early(body: Stmt) -> Stmt:
    statements = statements_of(body)
    alive = {each.buffer for each in statements if isinstance(each, Allocate) and not each.on_stack}
    backward: list[Stmt] = []
    for statement in reversed(statements):
        used = dict.fromkeys(n.buffer for n in walk(statement) if isinstance(n, Load | Store | Prefetch))
        backward += [Free(buffer) for buffer in used if buffer in alive and backward] + [statement]
        alive -= used.keys()
    return block(reversed(backward))
