"""Use a value that has just been stored, rather than read it back.

    S[x] = S[x - 1] + a;  S[x + 1] = S[x] + b    becomes    let v = S[x - 1] + a;  S[x] = v;  S[x + 1] = v + b

LLVM does so for scalars and whole vectors, but not for the strided ones of a recurrence along rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from tensorlang.ir import make
from tensorlang.ir.expr import TRUE, Buffer, Dot, Expr, Int, Load, Ramp, Shuffle, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Allocate, Block, Let, Stmt, Store, block
from tensorlang.ir.traverse import replace_nodes, rewrite, walk
from tensorlang.ir.types import FLOAT32, FLOAT64
from tensorlang.lowering.statements import loads_of


def without_accumulators(body: Stmt) -> Stmt:
    """A sum that is written out needs none. Its strided store then stands beside those of the other steps."""

    def flattened(node: IRNode) -> IRNode:
        match node:
            case Block((Allocate(own), *updates, Store(_, (Ramp(is_dense=False),)) as last)):
                return _as_one_store(own, updates, last) or block(node.statements)
        return block(node.statements) if isinstance(node, Block) else node

    return rewrite(body, flattened, enter=lambda node: isinstance(node, Stmt))


def _as_one_store(own: Buffer, updates: Sequence[Stmt], last: Store) -> Store | None:
    """If each update fills the whole accumulator, and each lane of that goes its own way."""
    places = {
        x.indices if isinstance(x, Store) and x.buffer is own and x.mask is TRUE else () for x in updates
    }
    if len(places) != 1 or () in places or any(isinstance(x, Shuffle | Dot) for x in walk(*updates, last)):
        return None
    whole, known = Load(own, places.pop()), dict[Load, Expr]()
    for update in cast(Sequence[Store], updates):
        known = {whole: replace_nodes(update.value, known)}
    store = replace_nodes(last, known)
    return None if any(each.buffer is own for each in loads_of(store)) or store.buffer is own else store


def forward_stores(run: Sequence[Stmt]) -> list[Stmt]:
    """Of statements that have no others inside them."""
    known: dict[Load, Expr] = {}
    forwarded: list[Stmt] = []
    for written in run:
        statement = replace_nodes(written, known) if known else written
        if isinstance(statement, Store):
            place = Load(statement.buffer, statement.indices)
            known = {load: value for load, value in known.items() if are_apart(load, place)}
            (index,) = place.indices
            is_strided = isinstance(index, Ramp) and not (index.is_dense or index.reads_memory)
            mask = statement.mask
            has_zero = place.dtype in (FLOAT32, FLOAT64) or place.dtype.kind in (
                "int",
                "uint",
            )  # for idle lanes
            is_known = mask is TRUE or (has_zero and not mask.reads_memory)
            if is_strided and is_known and statement.value.lanes == index.lanes:
                name = Var.fresh("stored", place.dtype, index.lanes)
                known[place.replace(mask=mask)] = make.select(mask, name, make.const(0, place.dtype))
                forwarded.append(Let(name, statement.value))
                statement = statement.replace(value=name)
        forwarded.append(statement)
    return forwarded


def are_apart(a: Load | Store, b: Load | Store) -> bool:
    """Whether they have no element in common, as different columns of the same rows have none."""
    if a.buffer is not b.buffer:
        return True
    (i,), (j,) = a.indices, b.indices
    if not (isinstance(i, Ramp) and isinstance(j, Ramp) and i.stride is j.stride and i.stride is not Int(0)):
        return False
    gap = Linear.of(i.base) - Linear.of(j.base)
    # A stride that is no constant is a row's length, and a gap that is one lies within the row.
    columns = gap.constant % i.stride.value if isinstance(i.stride, Int) else gap.constant
    return not gap.terms and columns != 0
