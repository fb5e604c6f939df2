"""Decide where scratch lives, and give the largest back as soon as its last reader is done.

allocate P[N]; ...; use P; ...    becomes    allocate P[N]; ...; use P; free P; ...
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator

from tensorlang.ir.expr import Buffer, Int, Load
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Allocate, Free, Invoke, Prefetch, Stmt, Store, block, statements_of
from tensorlang.ir.traverse import rewrite, walk

STACK_BYTES = 16 << 10  # for all of a kernel's scratch, since a caller's thread may have little
_REGISTER_BYTES = 4 << 10  # a tile that LLVM takes apart into registers costs no stack
_MOST_WASTE = 8  # a buffer this many times smaller than a slot leaves it for a larger one


def plan_memory(body: Stmt) -> Stmt:
    accesses = [node for node in walk(body) if isinstance(node, Load | Store | Prefetch)]
    indexed = {
        access.buffer for access in accesses if access.indices[0].variables or access.indices[0].reads_memory
    }
    indexed.update(buffer for node in walk(body) if isinstance(node, Invoke) for buffer in node.buffers)
    copies = _allocations(body)
    on_stack, spare = set(), STACK_BYTES
    for buffer in sorted(copies, key=static_bytes):
        in_registers = buffer not in indexed and fits_registers(buffer)
        cost = 0 if in_registers else (static_bytes(buffer) + 64) * copies[buffer]
        if cost <= spare:
            on_stack.add(buffer)
            spare -= int(cost)

    def place(node: IRNode) -> IRNode:
        return Allocate(node.buffer, node.buffer in on_stack) if isinstance(node, Allocate) else node

    return free_early(rewrite(body, place, enter=lambda node: isinstance(node, Stmt)))


def fits_registers(buffer: Buffer) -> bool:
    return static_bytes(buffer) <= _REGISTER_BYTES


def static_bytes(buffer: Buffer) -> float:
    sizes = [max(size.value, 0) for size in buffer.shape if isinstance(size, Int)]
    return math.prod(sizes) * buffer.dtype.itemsize if len(sizes) == len(buffer.shape) else math.inf


def _allocations(statement: Stmt) -> Counter[Buffer]:
    counts = Counter([statement.buffer] if isinstance(statement, Allocate) else [])
    for inner in statement.children:
        if isinstance(inner, Stmt):
            counts.update(_allocations(inner))
    return counts


def free_early(body: Stmt) -> Stmt:
    statements = statements_of(body)
    alive = {each.buffer for each in statements if isinstance(each, Allocate) and not each.on_stack}
    backward: list[Stmt] = []
    for statement in reversed(statements):
        used = dict.fromkeys(_used(statement))
        backward += [Free(buffer) for buffer in used if buffer in alive and backward] + [statement]
        alive -= used.keys()
    return block(reversed(backward))


def _used(statement: Stmt) -> Iterator[Buffer]:
    for node in walk(statement, enter=lambda node: node.reads_memory or isinstance(node, Stmt)):
        if isinstance(node, Load | Store | Prefetch):
            yield node.buffer
        elif isinstance(node, Invoke):
            yield from node.buffers


def share_slots(body: Stmt, usual_bytes: Callable[[Buffer], int]) -> list[list[Buffer]]:
    """The scratch at the root, as a row of slots. Buffers that are never alive together take turns in one.

    A slot is as large as the largest of them at the sizes of each call. So the plan holds for any sizes,
    and is best for the usual.
    """
    slots: list[list[Buffer]] = []
    capacity: list[int] = []
    slot_of: dict[Buffer, int] = {}
    idle: list[int] = []
    for statement in statements_of(free_early(body)):
        if isinstance(statement, Free):
            idle.append(slot_of[statement.buffer])
        elif isinstance(statement, Allocate):
            needed = usual_bytes(statement.buffer)
            if suitable := [slot for slot in idle if capacity[slot] <= needed * _MOST_WASTE]:
                # The least that holds it, or else the one that has to grow least.
                slot = min(suitable, key=lambda n: (capacity[n] < needed, abs(capacity[n] - needed)))
                idle.remove(slot)
            else:
                slot = len(slots)
                slots.append([])
                capacity.append(0)
            slots[slot].append(statement.buffer)
            capacity[slot], slot_of[statement.buffer] = max(capacity[slot], needed), slot
    return slots
