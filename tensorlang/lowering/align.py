"""Start the vectors of a streamed row on a boundary of the buffer, since only those can bypass the cache.

    for (xo, 0, (n + 7) // 8) { vectorize[8] for (xi) { stream B[y, 8 * xo + xi] = ... } }

becomes a loop over `8 * xo + xi - skew`, where the row begins `skew` elements past a boundary.
"""

from __future__ import annotations

import functools

from tensorlang.arith.facts import least_of
from tensorlang.arith.simplify import Simplifier
from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, AddressOf, Binary, Expr, Int, Load, Op, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import For, If, Let, LoopKind, Stmt, Store, block
from tensorlang.ir.traverse import substitute, walk
from tensorlang.ir.types import INDEX, INT64
from tensorlang.lowering.statements import map_nested, statements_in
from tensorlang.target import CACHE_LINE


def align_streams(body: Stmt, known: Simplifier) -> Stmt:
    def visit(statement: Stmt, known: Simplifier) -> Stmt:
        match statement:
            case For(_, make.ZERO, _, LoopKind.SERIAL, For(_, _, _, LoopKind.VECTORIZE, inner)) if _streams(
                inner
            ):
                return _skewed(statement, known) or statement
        return map_nested(statement, known, visit)

    return visit(body, known) if any(map(_streams, statements_in(body))) else body


def _streams(statement: Stmt) -> bool:
    return isinstance(statement, Store) and statement.streaming is not FALSE


def _skewed(vectors: For, known: Simplifier) -> Stmt | None:
    lanes = vectors.body
    assert isinstance(lanes, For) and isinstance(lanes.body, Store)
    store = lanes.body
    outer, inner, width = vectors.var, lanes.var, lanes.width
    element = make.add(make.mul(width, outer), inner)
    inside = known.inside(outer, vectors.start, vectors.extent).inside(inner, lanes.start, lanes.extent)
    along_row = substitute(store, {outer: make.ZERO})
    limits = [limit for limit in least_of(Linear.of(lanes.extent)) if limit != Linear(None, width)]
    if (
        width & (width - 1)
        or store.buffer.strides[-1:] not in ((), (None,))
        or [Linear.of(index).slope(inner) for index in store.indices] != [0] * (len(store.indices) - 1) + [1]
        or any(_divides(node, inner) for node in walk(along_row))
        or any(limit.slope(outer) != -width for limit in limits)
        or inside.statement(substitute(along_row, {inner: element})) is not store
    ):
        return None
    boundary = min(width, CACHE_LINE // store.buffer.dtype.itemsize)
    first = [substitute(index, {inner: make.ZERO}) for index in along_row.indices]
    is_static = all(isinstance(size, Int) for size in store.buffer.shape[1:]) and not store.buffer.strides
    if is_static and known(make.mod(_offset(first, store), boundary)) is make.ZERO:
        return None
    if store.buffer.strides:  # a view starts anywhere
        address = AddressOf(Load(store.buffer, tuple(first)))
        start = make.cast(INDEX, make.floordiv(address, store.buffer.dtype.itemsize))
    else:
        start = make.cast(INDEX, _offset([make.cast(INT64, index) for index in first], store))
    row = Let(Var.fresh("row_start"), make.select(store.streaming, start, make.ZERO))
    skew = make.mod(row.var, boundary)
    count = functools.reduce(
        make.minimum, [limit.without(outer).expr() for limit in limits], make.mul(width, vectors.extent)
    )
    step, lane = Var.fresh(outer.name), Var.fresh(inner.name)
    shifted = make.sub(make.add(make.mul(width, step), lane), skew)
    rest = make.minimum(width, make.sub(make.add(count, skew), make.mul(width, step)))
    guarded = If(make.ge(shifted, 0), substitute(along_row, {inner: shifted}))
    loop = vectors.replace(
        var=step,
        extent=make.ceildiv(make.add(count, skew), width),
        body=lanes.replace(var=lane, extent=rest, body=guarded),
    )
    return known.statement(block([row, loop]))


def _divides(node: IRNode, var: Var) -> bool:
    """A quotient's lanes are a fixed shuffle only where they start at a known remainder."""
    return (
        isinstance(node, Binary)
        and node.op in (Op.FLOORDIV, Op.MOD)
        and node.dtype == INDEX
        and var in node.variables
    )


def _offset(indices: list[Expr], store: Store) -> Expr:
    offset = indices[0]
    for index, size in zip(indices[1:], store.buffer.shape[1:], strict=True):
        offset = make.add(make.mul(offset, make.cast(offset.dtype, size)), index)
    return offset
