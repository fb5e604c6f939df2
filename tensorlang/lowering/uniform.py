"""Read whole vectors at an offset that is data, where that is the same in every lane.

vectorize[8] for (i) { B[i] = A[checked(i + D[k])] }    becomes
let d = D[k];  if (0 <= d && d + 7 < N) { vectorize[8] for (i) { B[i] = A[i + d] } } else { as it was }
"""

from __future__ import annotations

from tensorlang.arith.offsets import split_offset
from tensorlang.arith.simplify import Simplifier
from tensorlang.ir import make
from tensorlang.ir.expr import COMPARISONS, Binary, Cast, Checked, Expr, Load, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.loops import loops_in
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import For, If, Let, LoopKind, Stmt, Store, block, statements_of
from tensorlang.ir.traverse import rewrite, substitute, walk
from tensorlang.ir.types import INDEX, INT64, MAX_SIZE
from tensorlang.lowering.statements import map_nested


def hoist_uniform_offsets(body: Stmt, known: Simplifier) -> Stmt:
    def visit(statement: Stmt, known: Simplifier) -> Stmt:
        if isinstance(statement, For) and statement.kind is LoopKind.VECTORIZE:
            return _with_whole_vectors(statement, known)
        return map_nested(statement, known, visit)

    has_offsets = any(
        _moved(node) for node in walk(body, enter=lambda n: isinstance(n, Stmt) or n.reads_memory)
    )
    return visit(body, known) if has_offsets else body


def _moved(node: IRNode) -> tuple[Expr, Expr] | None:
    """Its index and its data, if it is a subscript that has both."""
    if isinstance(node, Cast) and node.dtype == INDEX and node.value.dtype == INT64 and node.reads_memory:
        index, data = split_offset(node.value)
        return (index, data) if index.variables else None
    return None


def _with_whole_vectors(loop: For, known: Simplifier) -> Stmt:
    stores = statements_of(loop.body)
    # A guard may be what makes an offset safe to read.
    if not all(isinstance(each, Store) for each in stores) or loops_in(loop.body):
        return loop
    written = {each.buffer for each in stores if isinstance(each, Store)}

    def is_uniform(data: Expr) -> bool:
        is_stale = any(
            isinstance(n, Checked) or (isinstance(n, Load) and n.buffer in written) for n in walk(data)
        )
        return loop.var not in data.variables and not is_stale

    pairs = filter(None, map(_moved, walk(loop.body)))
    names = {
        data: Var.fresh("offset") for index, data in pairs if loop.var in index.variables and is_uniform(data)
    }
    if not names:
        return loop

    def as_index(value: Expr) -> Expr | None:
        index, data = split_offset(value) if value.dtype == INT64 else (value, value)
        return (
            make.add(index, names[data]) if data in names else index if data is make.const(0, INT64) else None
        )

    def in_indices(node: IRNode) -> IRNode:
        match node:
            case Cast(dtype, value) if dtype == INDEX and (index := as_index(value)):
                return index
            case Binary(op, a, b) if op in COMPARISONS and (i := as_index(a)) and (j := as_index(b)):
                return make.binary(op, i, j)
        return node

    body = rewrite(loop.body, in_indices)
    conditions = []
    for load in (node for node in walk(body) if isinstance(node, Load)):
        for checked, size in zip(load.indices, load.buffer.shape, strict=True):
            index = checked.value if isinstance(checked, Checked) else checked
            if (
                not index.reads_memory
                and index.variables & {*names.values()}
                and Linear.of(index).slope(loop.var)
            ):
                ends = (substitute(index, {loop.var: end}) for end in (make.ZERO, make.sub(loop.extent, 1)))
                conditions += [side for end in ends for side in (make.ge(end, 0), make.lt(end, size))]
    inside = known(make.all_of(conditions))
    whole = If(inside, known.assuming(inside).statement(loop.replace(body=body)), loop)
    lets = [Let(var, make.cast(INDEX, data)) for data, var in names.items()]
    # Only a modest offset is an index, which never wraps.
    is_modest = make.all_of(
        end for data in names for end in (make.ge(data, -MAX_SIZE), make.le(data, MAX_SIZE))
    )
    is_always = all(max(map(abs, known.facts.data(data))) <= MAX_SIZE for data in names)
    versions = block([*lets, whole]) if is_always else If(is_modest, block([*lets, whole]), loop)
    return known.statement(If(make.ge(loop.extent, 1), versions))
