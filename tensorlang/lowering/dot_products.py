"""Give sums of narrow products to the instructions that multiply and add several at once.

    acc + int32(A[k]) * int32(B[ramp(j, 2, 8)]) + int32(A[k + 1]) * int32(B[ramp(j + 1, 2, 8)])    becomes
    dot(acc, A[ramp(k, 1, 2)], B[ramp(j, 1, 16)])

Each lane takes the four bytes or two halves of a 32-bit word. None of these instructions saturates, so the
sum wraps as it did. Factors that do not lie side by side are shuffled together.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

from tensorlang.arith.ranges import DataRanges
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Cast, Dot, Expr, Int, Load, Op, Ramp, Shuffle, View
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import For, LoopKind, Stmt, Store
from tensorlang.ir.traverse import postorder, rewrite, substitute, walk
from tensorlang.ir.types import INDEX, INT8, INT16, INT32, UINT8, UINT32, DType
from tensorlang.lowering.statements import statements_in
from tensorlang.target import Target

_TALLEST_FACTOR = 40
_MIXED_BYTES = [(UINT8, INT8), (INT8, UINT8)]


class Product(NamedTuple):
    """Two narrow factors, and the types in which an instruction takes them."""

    a: Expr
    b: Expr
    types: tuple[DType, DType]

    @property
    def group(self) -> int:
        return 32 // self.types[0].bits


def as_product(term: Expr, target: Target) -> Product | None:
    match term:
        case Binary(Op.MUL, Cast(_, a), Cast(_, b)) if term.dtype in (INT32, UINT32):
            if not all(
                each.dtype.is_integer and each.dtype.bits <= 16 and each.reads_memory for each in (a, b)
            ):
                return None
        case _:
            return None
    a, b = sorted((a, b), key=lambda each: -each.lanes)
    ranges = DataRanges(lambda _: (INDEX.lowest, INDEX.highest))

    def fits(factor: Expr, dtype: DType) -> bool:
        return dtype.lowest <= ranges(factor)[0] and ranges(factor)[1] <= dtype.highest

    # Two instructions serve bytes on an older x86, of which the first saturates each pair's sum at 16 bits.
    is_small = 2 * max(map(abs, ranges(a))) * max(map(abs, ranges(b))) <= INT16.highest
    offered = _MIXED_BYTES * (is_small and target.shuffles_bytes) + factor_types(target)
    found = (types for types in offered if fits(a, types[0]) and fits(b, types[1]))
    return next((Product(a, b, types) for types in found), None)


def factor_types(target: Target) -> list[tuple[DType, DType]]:
    """Those that it has an instruction for, the fastest first."""
    of_bytes = _MIXED_BYTES if target.is_x86 else [(INT8, INT8), (UINT8, UINT8)]
    return of_bytes * target.dots_bytes + [(INT16, INT16)] * target.is_x86


def terms_of(total: Expr) -> list[Expr]:
    """With each as often as it is added. A sum that doubles a part of itself stays one term."""
    terms, pending, seen = [], [total], set[Expr]()
    while pending:
        if _is_sum(term := pending.pop()) and term not in seen:
            seen.add(term)
            pending += cast(tuple[Expr, ...], term.children[::-1])
        else:
            terms.append(term)
    return terms


def _is_sum(node: IRNode) -> bool:
    return isinstance(node, Binary) and node.op is Op.ADD and node.dtype in (INT32, UINT32)


def ends_in_short_word(loop: For) -> bool:
    """Whether it is the innermost loop of an integer sum, and its last step may fill only part of a word."""
    nested = [each for each in statements_in(loop.body) if isinstance(each, For)]
    if loop.kind is not LoopKind.SERIAL or not all(each.width for each in nested):
        return False
    for each in nested:
        match each:
            case For(kind=LoopKind.UNROLL, body=For(kind=LoopKind.VECTORIZE, body=Store() as store)):
                is_summed = _is_sum(store.value) and not any(each.var in x.variables for x in store.indices)
                if is_summed and loop.var in each.extent.variables:
                    return True
    return False


def sum_unrolled_steps(body: Stmt, target: Target) -> Stmt:
    """Make one statement of the unrolled steps that add such products to one vector."""
    joined: set[Stmt] = set()  # the steps of a further loop would come between those that share a word

    def join(node: IRNode) -> IRNode:
        match node:
            case For(var, start, Int(count), LoopKind.UNROLL, For(kind=LoopKind.VECTORIZE) as lanes):
                store = lanes.body
            case _:
                return node
        if lanes in joined or not isinstance(store, Store):
            return node
        if any(var in each.variables for each in (*store.indices, lanes.extent)):
            return node
        so_far, *terms = terms_of(store.value)
        if so_far is not Load(store.buffer, store.indices) or var in store.mask.variables:
            return node
        is_apart = not any(isinstance(each, Load) and each.buffer is store.buffer for each in walk(*terms))
        if not (is_apart and terms and all(as_product(term, target) for term in terms)):
            return node
        steps = [substitute(term, {var: make.add(start, n)}) for term in terms for n in range(count)]
        whole = lanes.replace(body=store.replace(value=functools.reduce(make.add, [so_far, *steps])))
        if count >= min(cast(Product, as_product(term, target)).group for term in terms):
            joined.add(whole)
        return whole

    return rewrite(body, join, enter=lambda node: isinstance(node, Stmt))


def form_dot_products(body: Stmt, target: Target) -> Stmt:
    """`body` has been vectorized."""
    nodes = list(walk(body, enter=lambda node: isinstance(node, Stmt) or node.reads_memory))
    whole = {child for node in nodes if not _is_sum(node) for child in node.children if _is_sum(child)}
    done: dict[IRNode, IRNode] = {}
    for node in nodes if whole else ():
        new = node.with_children(done.get(child, child) for child in node.children) if node.children else node
        done[node] = _with_dots(cast(Expr, new), target) if node in whole else new
    return cast(Stmt, done.get(body, body))


def _with_dots(total: Expr, target: Target) -> Expr:
    others: list[Expr] = []
    alike: dict[object, list[tuple[Expr, Product]]] = defaultdict(list)
    for term in terms_of(total):
        if term.lanes > 1 and term.height < _TALLEST_FACTOR and (product := as_product(term, target)):
            alike[product.types, _outline(product.a), _outline(product.b)].append((term, product))
        else:
            others.append(term)
    groups: list[list[Product]] = []
    for found in alike.values():
        size = found[0][1].group
        while len(found) >= size:
            groups.append([product for _, product in found[:size]])
            del found[:size]
        others += [term for term, _ in found]
    if not groups:
        return total
    start = functools.reduce(make.add, others, make.const(0, total.dtype))
    return make.cast(total.dtype, functools.reduce(_plus_dot, groups, make.cast(INT32, start)))


def _outline(factor: Expr) -> tuple[object, ...]:
    """Equal for factors that differ only in where they read."""
    nodes = postorder([factor], _operands)
    return tuple(
        (each.lanes, each.buffer if isinstance(each, Load) else each if _is_fixed(each) else _kind(each))
        for each in nodes
    )


def _is_fixed(node: Expr) -> bool:
    return isinstance(node, Int)


def _kind(node: Expr) -> object:
    return node.op if isinstance(node, Binary) else (type(node), node.dtype)


def _operands(node: Expr) -> Sequence[Expr]:
    """Of the operations that can as well be done after interleaving."""
    is_lanewise = isinstance(node, Binary | Cast | View) and node.dtype.is_integer and node.dtype != INDEX
    return cast(tuple[Expr, ...], node.children) if is_lanewise else ()


def _plus_dot(total: Expr, group: Sequence[Product]) -> Expr:
    first, second = group[0].types
    a, b = (
        _interleaved([each.a for each in group]),
        make.cast(second, _interleaved([each.b for each in group])),
    )
    return Dot(total, make.cast(first, a), b)


def _interleaved(parts: Sequence[Expr]) -> Expr:
    """The first lane of each, then the second of each, and so on."""
    first, count = parts[0], len(parts)
    if all(each is first for each in parts) and _is_fixed(first):
        return first
    operands = list(map(_operands, parts))
    is_even = all(each.lanes == first.lanes or _is_fixed(each) for row in operands for each in row)
    is_alike = is_even and all(_kind(each) == _kind(first) for each in parts)
    columns = list(zip(*operands, strict=True)) if is_alike else []
    if columns and all(len({each.dtype for each in column}) == 1 for column in columns):
        return first.with_children(map(_interleaved, columns))
    picks = tuple(n * first.lanes + lane for lane in range(first.lanes) for n in range(count))
    return _one_load(parts) or Shuffle(tuple(parts), picks)


def _one_load(parts: Sequence[Expr]) -> Load | None:
    first, count = parts[0], len(parts)
    loads = [each for each in parts if isinstance(each, Load)]
    if len(loads) < count or len({(each.buffer, each.mask) for each in loads}) > 1:
        return None
    starts = []
    for (index,) in (each.indices for each in loads):
        if (
            isinstance(index, Ramp)
            and index.stride is Int(count)
            and index.steps == tuple(range(first.lanes))
        ):
            index = index.base
        elif first.lanes > 1:
            return None
        starts.append(Linear.of(index))
    if any(start != starts[0] + n for n, start in enumerate(starts)):
        return None
    mask, steps = loads[0].mask, tuple(range(count * first.lanes))
    spread = Shuffle((mask,), tuple(n // count for n in steps)) if mask.lanes > 1 else mask
    return Load(loads[0].buffer, (Ramp(starts[0].expr(), make.ONE, steps),), spread)
