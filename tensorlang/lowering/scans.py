"""Shorten the chain of a scalar loop in which each step reads what the last one stored.

The value is carried in a register. Where steps are combined by an integer operation that is exact in any
grouping, a vector of them is scanned in log2(lanes) rounds:

    for (x) { S[x] = S[x - 1] + A[x] }    becomes
    for (x, by 8) { S[x:x + 8] = S[x - 1] + prefix_sums(A[x:x + 8]) }
"""

from __future__ import annotations

import functools

from tensorlang.ir import make
from tensorlang.ir.expr import TRUE, Binary, Buffer, Expr, Int, Load, Op, Ramp, Shuffle, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Allocate, Assert, For, If, Let, LoopKind, Stmt, Store, block, statements_of
from tensorlang.ir.traverse import replace_nodes, rewrite, substitute
from tensorlang.lowering.statements import loads_of
from tensorlang.target import Target

_REGROUPED = (Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
_MOST_LANES = 16


def shorten_chains(body: Stmt, target: Target) -> Stmt:
    def visit(node: IRNode) -> IRNode:
        if not isinstance(node, For) or node.kind is not LoopKind.SERIAL:
            return node
        if not all(isinstance(each, Store | Let | Assert) for each in statements_of(node.body)):
            return node
        return _scanned(node, target) or _carried(node)

    return rewrite(body, visit, lambda node: isinstance(node, Stmt))


def _loads(root: IRNode, buffer: Buffer) -> list[Load]:
    return [load for load in loads_of(root) if load.buffer is buffer]


def _previous(loop: For, store: Store) -> Load | None:
    """The store's own read of what it stored one step earlier."""
    statements, (offset,) = statements_of(loop.body), store.indices
    place = Linear.of(offset)
    if not (slope := place.slope(loop.var)) or offset.reads_memory or store.mask is not TRUE:
        return None
    for other in statements:
        if isinstance(other, Let) and other.var in offset.variables:
            return None
        if isinstance(other, Store) and other.buffer is store.buffer and other is not store:
            return None
    reads = (load for load in _loads(store.value, store.buffer) if load.mask is TRUE)
    return next((load for load in reads if Linear.of(load.indices[0]) == place - slope), None)


def _carried(loop: For) -> Stmt:
    before: list[Stmt] = []
    steps: list[Stmt] = []
    for statement in statements_of(loop.body):
        if isinstance(statement, Store) and (previous := _previous(loop, statement)):
            carry = Load(Buffer(f"{previous.buffer.name}_carry", previous.dtype, (make.ONE,)), (make.ZERO,))
            first = substitute(previous, {loop.var: loop.start})
            before += [Allocate(carry.buffer), Store(carry.buffer, carry.indices, first)]
            value = _joining_last(replace_nodes(statement.value, {previous: carry}), carry)
            steps.append(Store(carry.buffer, carry.indices, value))
            statement = statement.replace(value=carry)
        steps.append(statement)
    return If(make.gt(loop.extent, 0), block([*before, loop.replace(body=block(steps))])) if before else loop


def _joining_last(value: Expr, carry: Load) -> Expr:
    """min(min(carry, a), b) becomes min(carry, min(a, b)), in which only one operation waits."""
    waits: set[IRNode] = {carry}

    def late_first(node: Binary) -> list[Expr]:
        return sorted((node.a, node.b), key=lambda side: side not in waits)

    def regroup(node: IRNode) -> IRNode:
        if waits.isdisjoint(node.children):
            return node
        if isinstance(node, Binary) and node.op in (
            _REGROUPED if node.dtype.is_integer else (Op.MIN, Op.MAX)
        ):
            inner, b = late_first(node)
            if isinstance(inner, Binary) and inner.op is node.op and b not in waits:
                late, a = late_first(inner)
                node = node if a in waits else Binary(node.op, late, Binary(node.op, a, b))
        waits.add(node)
        return node

    return value if value.dtype.is_complex else rewrite(value, regroup, lambda node: node.reads_memory)


def _scanned(loop: For, target: Target) -> Stmt | None:
    store = loop.body
    if (
        not isinstance(store, Store)
        or not store.value.dtype.is_integer
        or not isinstance(store.value, Binary)
    ):
        return None
    place, lanes = (
        Linear.of(store.indices[0]),
        min(target.vector_bytes // store.value.dtype.itemsize, _MOST_LANES),
    )
    slope, op = place.slope(loop.var), Op.ADD if store.value.op is Op.SUB else store.value.op
    if op not in _REGROUPED or slope not in (1, -1) or lanes < 4 or not (previous := _previous(loop, store)):
        return None
    if (term := _without(store.value, op, previous)) is None:
        return None
    # Its other reads of the result must lie a whole vector behind, as an earlier row does.
    lags = [(place - Linear.of(load.indices[0])) * slope for load in _loads(term, store.buffer)]
    if any(lag.mentions([loop.var]) or lag.expr().reads_memory for lag in lags):
        return None
    is_apart = make.all_of(make.ge(lag.expr(), lanes) for lag in lags)
    vectors = make.select(is_apart, make.floordiv(make.maximum(loop.extent, 0), lanes), make.ZERO)
    if vectors is make.ZERO:
        return None
    vector, lane = Var.fresh(f"{loop.var.name}_vector"), Var.fresh("lane")
    first = make.add(loop.start, make.mul(lanes, vector))
    terms, steps = Buffer(f"{store.buffer.name}_terms", term.dtype, (Int(lanes),)), tuple(range(lanes))
    fill = Store(terms, (lane,), substitute(term, {loop.var: make.add(first, lane)}))
    prefixes = _prefixes(op, Load(terms, (Ramp(make.ZERO, make.ONE, steps),)))
    start, carried = (substitute(each, {loop.var: first}) for each in (store.indices[0], previous))
    scan = [
        Allocate(terms),
        For(lane, make.ZERO, Int(lanes), LoopKind.VECTORIZE, fill, lanes),
        store.replace(indices=(Ramp(start, Int(slope), steps),), value=Binary(op, carried, prefixes)),
    ]
    done = make.mul(lanes, vectors)
    rest = loop.replace(start=make.add(loop.start, done), extent=make.sub(loop.extent, done))
    return block([For(vector, make.ZERO, vectors, LoopKind.SERIAL, block(scan)), _carried(rest)])


def _without(value: Expr, op: Op, previous: Load) -> Expr | None:
    """The term for which `value` is `op(previous, term)`."""
    path: list[tuple[Binary, bool]] = []
    while value is not previous:
        if not isinstance(value, Binary) or value.op not in ((op, Op.SUB) if op is Op.ADD else (op,)):
            return None
        in_a, in_b = (previous in _loads(side, previous.buffer) for side in (value.a, value.b))
        if in_a == in_b or (in_b and value.op is Op.SUB):
            return None
        path.append((value, in_a))
        value = value.a if in_a else value.b
    term = _identity(op, previous)
    for node, in_a in reversed(path):
        term = make.binary(node.op, term, node.b if in_a else node.a)
    return term


def _identity(op: Op, like: Expr) -> Expr:
    dtype = like.dtype
    all_ones = -1 if dtype.is_signed else dtype.highest
    return Int({Op.MUL: 1, Op.MIN: dtype.highest, Op.MAX: dtype.lowest, Op.AND: all_ones}.get(op, 0), dtype)


def _prefixes(op: Op, terms: Expr) -> Expr:
    lanes, identity = terms.lanes, _identity(op, terms)

    def round_of(partial: Expr, distance: int) -> Expr:
        picks = tuple(lane - distance if lane >= distance else lanes for lane in range(lanes))
        return Binary(op, partial, Shuffle((partial, identity), picks))

    return functools.reduce(round_of, (1 << n for n in range(lanes.bit_length() - 1)), terms)
