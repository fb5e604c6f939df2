"""A scatter's steps run one by one, but what they compute from its inputs need not wait for its stores.

    for (x) { H[f(A[x])] += g(A[x]) }    becomes
    for (strip) { vectorize (x) { at[x] = f(A[x]);  term[x] = g(A[x]) };  for (x) { H[at[x]] += term[x] } }

The additions keep their order.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensorlang.arith.numeric import is_index_arithmetic
from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Cast, Checked, Expr, Int, Load, Reduction, Var, While
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Allocate, Block, For, LoopKind, Stmt, Store, block
from tensorlang.ir.traverse import postorder, replace_nodes, rewrite, substitute, walk
from tensorlang.ir.types import BOOL, INDEX
from tensorlang.lowering.statements import loads_of, statements_in
from tensorlang.target import Target

_LEAST_OPERATIONS = 4  # for each value that goes through memory
_MOST_VALUES = 48


def stage_scatters(body: Stmt, target: Target) -> Stmt:
    """Its accesses are flat."""

    def staged(node: IRNode) -> IRNode:
        is_serial = isinstance(node, For) and node.kind is LoopKind.SERIAL
        return _in_strips(node, target.vector_bytes // 4) if isinstance(node, For) and is_serial else node

    return rewrite(body, staged, lambda node: isinstance(node, Stmt))


def _in_strips(loop: For, lanes: int) -> Stmt:
    stores = [each for each in statements_in(loop.body) if isinstance(each, Store)]
    is_short = isinstance(loop.extent, Int) and loop.extent.value < lanes
    if is_short or not stores or not all(_is_update(each, loop.var) for each in stores):
        return loop
    if not all(
        isinstance(x, Store | Block) or (isinstance(x, For) and x.width) for x in statements_in(loop.body)
    ):
        return loop
    values = list(_early_values(loop, stores))
    nodes = [
        node for node in walk(*values, enter=lambda x: loop.var in x.variables) if loop.var in node.variables
    ]
    if not 0 < len(values) <= min(len(nodes) / _LEAST_OPERATIONS, _MOST_VALUES) or any(
        isinstance(node, Checked | While | Reduction) for node in nodes
    ):
        return loop
    strip, lane, step = (Var.fresh(f"{loop.var.name}_{role}") for role in ("strip", "lane", "in_strip"))
    first = make.add(loop.start, make.mul(lanes, strip))
    is_whole = isinstance(loop.extent, Int) and loop.extent.value % lanes == 0
    count = Int(lanes) if is_whole else make.minimum(lanes, make.sub(loop.extent, make.mul(lanes, strip)))
    arrays = {value: Buffer(f"{stores[0].buffer.name}_early", value.dtype, (Int(lanes),)) for value in values}
    fill = block(
        Store(x, (lane,), substitute(value, {loop.var: make.add(first, lane)})) for value, x in arrays.items()
    )
    rest = replace_nodes(loop.body, {value: Load(x, (step,)) for value, x in arrays.items()})
    inner = [
        *map(Allocate, arrays.values()),
        For(lane, make.ZERO, count, LoopKind.VECTORIZE, fill, lanes),
        For(step, make.ZERO, count, LoopKind.SERIAL, substitute(rest, {loop.var: make.add(first, step)})),
    ]
    return For(strip, make.ZERO, make.ceildiv(loop.extent, lanes), LoopKind.SERIAL, block(inner))


def _is_update(store: Store, var: Var) -> bool:
    (index,) = store.indices
    is_scattered = any(var in load.variables for load in loads_of(index))
    return is_scattered and any(
        x.buffer is store.buffer and x.indices == store.indices for x in loads_of(store.value)
    )


def _early_values(loop: For, stores: list[Store]) -> Iterator[Expr]:
    """The largest that move with the loop alone. Offsets that are a constant apart share one."""
    written = {store.buffer for store in stores}
    inner = frozenset(each.var for each in statements_in(loop.body) if isinstance(each, For))

    def is_early(node: IRNode) -> bool:
        if not isinstance(node, Expr) or node.dtype == BOOL or not inner.isdisjoint(node.variables):
            return False
        is_shifted = node.dtype == INDEX and Linear.of(node).constant != 0
        return not is_shifted and written.isdisjoint(load.buffer for load in loads_of(node))

    def parts(node: IRNode) -> tuple[IRNode, ...]:
        return () if loop.var not in node.variables or is_early(node) else node.children

    for node in postorder(list[IRNode](stores), parts):
        if isinstance(node, Expr) and loop.var in node.variables and is_early(node):
            plain = node.value if isinstance(node, Cast) else node
            if not (
                is_index_arithmetic(node) or (isinstance(plain, Load) and is_index_arithmetic(*plain.indices))
            ):
                yield node
