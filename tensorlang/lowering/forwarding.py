"""Use a value that has just been stored, rather than read it back.

    S[x] = S[x - 1] + a;  S[x + 1] = S[x] + b    becomes    let v = S[x - 1] + a;  S[x] = v;  S[x + 1] = v + b

LLVM does so for scalars and whole vectors, but not for the strided ones of a recurrence along rows.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.ir.expr import TRUE, Expr, Int, Load, Ramp, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.stmt import Let, Stmt, Store
from tensorlang.ir.traverse import replace_nodes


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
            if is_strided and statement.mask is TRUE and statement.value.lanes == index.lanes:
                known[place] = name = Var.fresh("stored", place.dtype, index.lanes)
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
