"""Give a stage a version of its loops for each condition on sizes that the schedule names.

    for (c, 0, N) { B[c] = A[c] }    becomes
    if (N == 3) { for (c, 0, 3) { B[c] = A[c] } } else { for (c, 0, N) { B[c] = A[c] } }

The later passes learn from the branch as from any other.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tensorlang.arith.simplify import Simplifier
from tensorlang.ir.expr import Expr, Load
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Allocate, If, Prefetch, Stmt, Store
from tensorlang.ir.traverse import rewrite
from tensorlang.lowering.statements import statements_in


def specialize(loops: Stmt, conditions: Sequence[Expr], known: Simplifier) -> Stmt:
    """The first condition that holds picks the version."""
    versions = loops
    for condition in map(known, reversed(conditions)):
        versions = If(condition, _with_known_shapes(loops, known.assuming(condition)), versions)
    return versions


def _with_known_shapes(loops: Stmt, known: Simplifier) -> Stmt:
    """Scratch whose shape becomes constant can live on the stack or in registers."""
    own = dict.fromkeys(each.buffer for each in statements_in(loops) if isinstance(each, Allocate))
    resized = {old: dataclasses.replace(old, shape=tuple(map(known, old.shape))) for old in own}

    def resize(node: IRNode) -> IRNode:
        if isinstance(node, Allocate | Load | Store | Prefetch) and node.buffer in resized:
            return node.replace(buffer=resized[node.buffer])
        return node

    return rewrite(loops, resize)
