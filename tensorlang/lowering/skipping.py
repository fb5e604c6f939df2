"""Skip a costly side of a `where` in each vector in which no lane chooses it.

    where(d < 1, exp(-d) * cos(d), 0)    becomes    where(d < 1, if_needed(exp(-d) * cos(d), d < 1, d), 0)

`if_needed` takes a value, the lanes that need it, and what other code shares, which is computed first.
Where no lane needs the value it is unspecified, so nothing that an index or a check depends on is skipped.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import cast

from tensorlang.arith.numeric import is_index_arithmetic
from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Cast, Expr, Float, Op, Select, View
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import For, Stmt
from tensorlang.ir.traverse import postorder, rewrite, walk
from tensorlang.ir.types import FLOAT32, FLOAT64, INDEX
from tensorlang.lowering.statements import statements_in
from tensorlang.mathlib.cost import cost

_COSTLY = 32  # instructions, which take about twice as long as a branch that is mispredicted
_DIVISION = 8

Needs = Mapping[IRNode, Expr | None]  # the condition under which each node is used, if its uses agree on one


def skip_costly_sides(body: Stmt) -> Stmt:
    def visit(node: IRNode) -> IRNode:
        is_innermost = isinstance(node, For) and not any(isinstance(x, For) for x in statements_in(node.body))
        return _skipping(cast(For, node)) if is_innermost else node

    return rewrite(body, visit, lambda node: isinstance(node, Stmt))


def _skipping(loop: For) -> For:
    nodes = list(walk(loop.body))
    if not any(map(_chooses_by_data, nodes)):
        return loop
    needs, uses = _needs(nodes), Counter(child for node in nodes for child in set(node.children))
    sides = {side for node in nodes if _chooses_by_data(node) for side in node.children[1:]}
    skipped: dict[IRNode, list[IRNode]] = {}  # each with what it shares
    for node in nodes:
        if needs.get(node) and (node in sides or uses[node] > 1) and _is_plain(cast(Expr, node)):
            own = _own_part(node, needs, skipped)
            if sum(map(_cost, own)) >= _COSTLY:
                shared = dict.fromkeys(x for each in own for x in each.children if x not in own)
                skipped[node] = [x for x in shared if x.children and _is_plain(cast(Expr, x))]
    return _marked(loop, needs, skipped) if skipped else loop


def _marked(loop: For, needs: Needs, skipped: Mapping[IRNode, Sequence[IRNode]]) -> For:
    done: dict[IRNode, IRNode] = {}
    for node in walk(loop.body):  # a condition comes before its sides
        done[node] = node.with_children(done[x] for x in node.children) if node.children else node
        if node in skipped:
            needed = rewrite(cast(Expr, needs[node]), lambda x: x, done=done)
            arguments = (done[node], needed, *(done[x] for x in skipped[node]))
            done[node] = Call("if_needed", cast(tuple[Expr, ...], arguments))
    return loop.replace(body=done[loop.body])


def _chooses_by_data(node: IRNode) -> bool:
    return isinstance(node, Select) and not (node.rare or is_index_arithmetic(node.condition))


def _is_arithmetic(node: IRNode) -> bool:
    return isinstance(node, Binary | Call | Cast | Select | View) and node.dtype != INDEX


def _is_plain(node: Expr) -> bool:
    """Whether the `math` pass leaves its type alone."""
    return node.dtype in (FLOAT32, FLOAT64) or (node.dtype.is_integer and node.dtype != INDEX)


def _needs(nodes: Sequence[IRNode]) -> Needs:
    """The innermost condition alone, so each side of a chain of choices has its own."""
    needs: dict[IRNode, Expr | None] = {}
    always: set[IRNode] = set()  # what a read, a loop or an index depends on
    for node in reversed(nodes):
        if node in always or not (_is_arithmetic(node) or isinstance(node, Stmt)):
            always.update(node.children)
            needs[node] = None
            continue
        conditions = [needs.get(node)] * len(node.children)
        if isinstance(node, Select) and _chooses_by_data(node):
            conditions[1:] = node.condition, make.negate(node.condition)
        for child, condition in zip(node.children, conditions, strict=True):
            needs[child] = condition if needs.get(child, condition) is condition else None
    return needs


def _own_part(root: IRNode, needs: Needs, skipped: Mapping[IRNode, object]) -> dict[IRNode, None]:
    def is_own(node: IRNode) -> bool:
        return needs.get(node) is needs[root] and node not in skipped

    return dict.fromkeys(postorder([root], lambda node: node.children, is_own))


def _cost(node: IRNode) -> float:
    match node:
        case Call(name, (first, *_) as arguments) if first.dtype.is_inexact:
            return cost(name, first.dtype, arguments[-1] if isinstance(arguments[-1], Float) else None)
        case Binary(Op.DIV | Op.FLOORDIV | Op.MOD):
            return _DIVISION
    return 1
