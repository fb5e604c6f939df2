"""Normalize every index, bound and guard, and fold values without changing a bit.

for (j, 0, 4) { if (j < 8) { B[(4 * i + j) // 4] = A[j % 4] * 1.0 } }    becomes
for (j, 0, 4) { B[i] = A[j] }
"""

from __future__ import annotations

from typing import TypeVar, cast

from tensorlang.arith.facts import Facts
from tensorlang.arith.normal import at_least_zero, divmod_forms, extreme, is_zero, tidy_sum
from tensorlang.arith.polynomial import cancelled, product
from tensorlang.ir import make
from tensorlang.ir.definition import Data, Known
from tensorlang.ir.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    Binary,
    Buffer,
    Call,
    Checked,
    Expr,
    Int,
    Load,
    Op,
    Var,
)
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import NOTHING, Assert, Block, For, If, LoopKind, Stmt, Store, block
from tensorlang.ir.traverse import substitute, walk
from tensorlang.ir.types import BOOL, INDEX

AnyNode = TypeVar("AnyNode", bound=IRNode)

_MOST_CONJUNCTS = 12  # each is simplified under those before it, which is quadratic


def simplify_indices(node: AnyNode, facts: Facts | None = None) -> AnyNode:
    simplifier = Simplifier(facts or Facts())
    return cast(AnyNode, simplifier.statement(node) if isinstance(node, Stmt) else simplifier(node))


def _constant_offset(indices: tuple[Expr, ...], shape: tuple[Expr, ...]) -> int | None:
    offset = 0
    for index, size in zip(indices, shape, strict=False):
        if not (isinstance(index, Int) and isinstance(size, Int) and 0 <= index.value < size.value):
            return None
        offset = offset * size.value + index.value
    return offset


class Simplifier:
    """Simplifies under one set of facts, and remembers what it has done."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._forms: dict[IRNode, Linear] = {}
        self._results: dict[IRNode, IRNode] = {}
        self._narrower: dict[object, Simplifier] = {}  # each pass walks the same loops and branches

    def __call__(self, root: AnyNode) -> AnyNode:
        self._visit(root)
        return self._result(root)

    def form(self, index: Expr) -> Linear:
        self._visit(index)
        return self._forms[index]

    def inside(self, var: Var, start: Expr, extent: Expr) -> Simplifier:
        if (loop := (var, start, extent)) not in self._narrower:
            self._narrower[loop] = Simplifier(self.facts.inside(*loop))
        return self._narrower[loop]

    def assuming(self, condition: Expr) -> Simplifier:
        if condition not in self._narrower:
            if (facts := self.facts.assuming(condition)) is self.facts:
                return self
            self._narrower[condition] = Simplifier(facts)
        return self._narrower[condition]

    def proves(self, condition: Expr) -> bool:
        """Try harder than simplifying does: `a | b` holds if `b` follows from `~a`."""
        for part in make.conjuncts(self(condition)):
            *others, last = make.conjuncts(make.negate(part)) or [TRUE]
            if not others or len(others) > _MOST_CONJUNCTS:
                return False
            denied = [*others, last]
            if not any(
                self.assuming(make.all_of(c for c in denied if c is not tested))(tested) is FALSE
                for tested in denied
            ):
                return False
        return True

    def statement(self, statement: Stmt) -> Stmt:
        match statement:
            case Block(statements):
                return block(map(self.statement, statements))
            case For(var, start, extent, kind, body, width):
                start, extent = self(start), self(extent)
                if self.facts.greatest(Linear.of(extent)) <= 0:
                    return NOTHING
                if extent is make.ONE and kind in (LoopKind.SERIAL, LoopKind.PARALLEL):
                    return self.statement(substitute(body, {var: start}))
                body = self.inside(var, start, extent).statement(body)
                return body if body is NOTHING else For(var, start, extent, kind, body, width)
            case If(condition, then, otherwise):
                condition = self(condition)
                if condition is TRUE or condition is FALSE:
                    return self.statement(then if condition is TRUE else otherwise)
                then = self.assuming(condition).statement(then)
                if otherwise is not NOTHING:
                    otherwise = self.assuming(make.negate(condition)).statement(otherwise)
                return NOTHING if then is otherwise is NOTHING else If(condition, then, otherwise)
        simple = statement.with_children(map(self, statement.children))
        idle = (isinstance(simple, Assert) and simple.ok is TRUE) or (
            isinstance(simple, Store) and simple.mask is FALSE
        )
        return NOTHING if idle else simple

    def _visit(self, root: IRNode) -> None:
        forms, results = self._forms, self._results
        if root in forms or root in results:
            return
        for node in walk(root, enter=lambda node: node not in forms and node not in results):
            if isinstance(node, Expr) and node.dtype == INDEX and node.lanes == 1:
                forms[node] = self._index(node)
            else:
                results[node] = self._value(node)

    def _result(self, node: AnyNode) -> AnyNode:
        result = self._results.get(node)
        if result is None:  # most forms are only ever parts of a larger one
            result = self._results[node] = self._forms[node].expr()
        return result  # type: ignore[return-value]

    def _index(self, node: Expr) -> Linear:
        forms, facts = self._forms, self.facts
        match node:
            case Var():
                return self._pinned(Linear.of(node))
            case Binary(Op.ADD, a, b):
                return tidy_sum(facts, forms[a] + forms[b])
            case Binary(Op.SUB, a, b):
                return tidy_sum(facts, forms[a] - forms[b])
            case Binary(Op.MUL, a, b):
                return product(forms[a], forms[b])
            case Binary(Op.FLOORDIV, a, b):
                return divmod_forms(facts, forms[a], forms[b])[0]
            case Binary(Op.MOD, a, b):
                return self._pinned(divmod_forms(facts, forms[a], forms[b])[1])
            case Binary(Op.MIN | Op.MAX as op, a, b):
                return extreme(facts, op, forms[a], forms[b])
            case Call("negative", (a,)):
                return -forms[a]
        return Linear.of(cast(Expr, self._value(node)))

    def _pinned(self, form: Linear) -> Linear:
        """A constant, if the facts leave it one value, as they do in the last step of a loop."""
        most = self.facts.greatest(form)
        return Linear(None, int(most)) if most < 1 << 62 and self.facts.least(form) == most else form

    def _value(self, node: IRNode) -> IRNode:
        if isinstance(node, Binary) and node.op in COMPARISONS and node.a in self._forms and node.lanes == 1:
            return self._compare(node.op, cancelled(self._forms[node.b] - self._forms[node.a]))
        children = tuple([self._result(child) for child in node.children])
        node = make.fold(node if children == node.children else node.with_children(children))
        match node:
            case Binary(Op.AND) if node.dtype == BOOL and node.height < 2 * _MOST_CONJUNCTS:
                return self._conjunction(node)
            case Checked(value, ok) if self.proves(ok):
                return value
            case Load(Buffer(source=Data(values=values) | Known(values)) as buffer, indices, mask) if values:
                offset = _constant_offset(indices, buffer.shape) if mask is TRUE else None
                return node if offset is None else Int(values[offset], node.dtype)
        return node

    def _compare(self, op: Op, gap: Linear) -> Expr:
        if op in (Op.EQ, Op.NE):
            equal = is_zero(self.facts, gap)
            return equal if op is Op.EQ else make.negate(equal)
        return at_least_zero(self.facts, (gap if op in (Op.LT, Op.LE) else -gap) - (op in (Op.LT, Op.GT)))

    def _conjunction(self, node: Binary) -> Expr:
        """Drop a comparison of indices that those before it imply."""
        earlier = make.conjuncts(node.a)
        if node.b in earlier:
            return node.a
        if isinstance(node.b, Binary) and node.b.a.dtype == INDEX and node.b.lanes == 1:
            gap = Linear.of(node.b.b) - Linear.of(node.b.a)
            related = [c for c in earlier if c.variables & node.b.variables or c.reads_memory]
            if related and len(related) < _MOST_CONJUNCTS:
                decided = self.assuming(make.all_of(related))._compare(node.b.op, gap)
                if decided is TRUE or decided is FALSE:
                    return make.binary(Op.AND, node.a, decided)
        return node
