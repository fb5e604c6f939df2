"""Turn checks inside expressions into statements before them.

B[i] = A[checked(I[i])]    becomes    check (0 <= I[i] < N); B[i] = A[I[i]]
"""

from __future__ import annotations

from tensorlang.ir.expr import Checked
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Assert, Block, Stmt, block
from tensorlang.ir.traverse import rewrite, walk
from tensorlang.lowering.statements import map_operands


def hoist_checks(body: Stmt) -> Stmt:
    return _hoist(body) if any(isinstance(node, Checked) for node in walk(body)) else body


def _hoist(statement: Stmt) -> Stmt:
    if isinstance(statement, Block):
        return block(each for inner in statement.statements for each in _with_checks(inner))
    return block(_with_checks(statement))


def _with_checks(statement: Stmt) -> list[Stmt]:
    checks: dict[Stmt, None] = {}
    done: dict[IRNode, IRNode] = {}

    def take(node: IRNode) -> IRNode:
        if isinstance(node, Checked):
            checks[Assert(node.ok, node.failure)] = None
            return node.value
        return node

    if isinstance(statement, Block):
        return [_hoist(statement)]
    plain = map_operands(statement, lambda operand: rewrite(operand, take, done=done))
    return [*checks, plain.with_children(_hoist(c) if isinstance(c, Stmt) else c for c in plain.children)]
