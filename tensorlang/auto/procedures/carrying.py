"""Keep in a register what one step of a scalar loop stores and the next reads.

    for (j) { D[j + 1] = min(min(D[j] + 1, a), b) }    becomes
    last = D[0];  for (j) { D[j + 1] = last = min(min(a, b), last + 1) }

The chain from step to step then waits for no memory, and for as few operations as exact regrouping allows.
"""

from __future__ import annotations

import functools

from tensorlang.arith.simplify import Simplifier
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Buffer, Expr, Load, Op, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Allocate, Assert, Block, For, If, Let, Stmt, Store, statements_of
from tensorlang.ir.traverse import rewrite, substitute
from tensorlang.lowering.statements import statements_in
from tensorlang.schedule.safety import in_range

_REGROUPED = (Op.ADD, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
_TALLEST = 12


def with_carried_elements(loop: For, known: Simplifier) -> Stmt:
    if not all(isinstance(x, Block | If | Let | Assert | Store | Allocate) for x in statements_in(loop.body)):
        return loop
    has_steps, before = known(make.gt(loop.extent, 0)), list[Stmt]()
    for buffer in [each.buffer for each in statements_of(loop.body) if isinstance(each, Store)]:
        if (store := _only_store(loop, buffer)) is None:
            continue
        previous = Load(
            buffer, tuple(substitute(x, {loop.var: make.sub(loop.var, 1)}) for x in store.indices)
        )
        first = known(substitute(previous, {loop.var: loop.start}))
        cell = Buffer(f"last_{buffer.name}", buffer.dtype, ())
        if body := _carrying(loop.body, previous, cell):
            # Where there is no such element, the first step fails a check or does not read it.
            exists = known.assuming(has_steps)(in_range(first.indices, buffer.shape))
            before += [Allocate(cell), Store(cell, (), make.const(0, cell.dtype))]
            before.append(If(exists, Store(cell, (), first)))
            loop = loop.replace(body=body)
    return If(has_steps, Block((*before, loop))) if before else loop


def _only_store(loop: For, buffer: Buffer) -> Store | None:
    """If each step writes one element of that array, and a new one."""
    stores = [
        x
        for each in statements_of(loop.body)
        for x in statements_in(each)
        if isinstance(x, Store) and x.buffer is buffer
    ]
    named = {each.var for each in statements_in(loop.body) if isinstance(each, Let)}
    if stores[1:] or any(x.reads_memory or x.variables & named for x in stores[0].indices):
        return None
    if any(isinstance(each, Allocate) and each.buffer is buffer for each in statements_of(loop.body)):
        return None
    return stores[0] if any(Linear.of(x).slope(loop.var) for x in stores[0].indices) else None


def _carrying(body: Stmt, previous: Load, cell: Buffer) -> Stmt | None:
    last, new = (Var.fresh(name, cell.dtype) for name in (cell.name, "new"))
    place = list(map(Linear.of, previous.indices))

    def carried(node: IRNode) -> IRNode:
        if isinstance(node, Load) and node.buffer is previous.buffer:
            return last if list(map(Linear.of, node.indices)) == place else node
        return node

    if (changed := rewrite(body, carried)) is body:
        return None
    steps: list[Stmt] = [Let(last, Load(cell, ()))]
    for each in statements_of(changed):
        if isinstance(each, Store) and each.buffer is previous.buffer:
            steps += [Let(new, _joining_last(each.value, last)), Store(cell, (), new)]
            each = each.replace(value=new)
        steps.append(each)
    return Block(tuple(steps))


def _joining_last(value: Expr, late: Var) -> Expr:
    if not (isinstance(value, Binary) and value.op in _REGROUPED and value.dtype.is_integer):
        return value
    if value.height > _TALLEST:
        return value
    op = value.op

    def terms(node: Expr) -> list[Expr]:
        if isinstance(node, Binary) and node.op is op and late in node.variables:
            return [*terms(node.a), *terms(node.b)]
        return [node]

    ordered = sorted(terms(value), key=lambda term: late in term.variables)
    return functools.reduce(functools.partial(Binary, op), ordered)
