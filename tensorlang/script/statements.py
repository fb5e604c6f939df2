"""Statements as lines of Python."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, TRUE, Binary, Buffer, Complex, Expr, Float, Int, Load, Op
from tensorlang.ir.linear import Linear
from tensorlang.ir.stmt import (
    NOTHING,
    Allocate,
    Assert,
    Block,
    For,
    Free,
    If,
    Let,
    LoopKind,
    Prefetch,
    Stmt,
    Store,
    statements_of,
)
from tensorlang.ir.types import INDEX
from tensorlang.script.expressions import ExpressionWriter, denial
from tensorlang.script.source import Line
from tensorlang.script.spelling import call

_IN_PLACE = (Op.ADD, Op.SUB, Op.MUL)
_KINDS = {LoopKind.PARALLEL: "parallel", LoopKind.UNROLL: "unrolled", LoopKind.VECTORIZE: "vector of {}"}
_MOST_SHARING = 8  # statements in a row that name their common parts together


class StatementWriter(ExpressionWriter):
    def block(self, body: Stmt) -> None:
        statements = statements_of(body)
        for n, statement in enumerate(statements):
            self.statement(statement, statements[n + 1 : n + _MOST_SHARING])

    def statement(self, statement: Stmt, following: Sequence[Stmt]) -> None:
        match statement:
            case Block():  # each unrolled step binds the same variables anew
                facts = self.facts
                self.block(statement)
                bound = [each.var for each in statement.statements if isinstance(each, Let)]
                self.facts = facts
                self.named = {x: text for x, text in self.named.items() if x.variables.isdisjoint(bound)}
            case For():
                self._loop(statement)
            case If(condition, then, otherwise):
                self._branch(condition, then, otherwise)
            case Let(var, value):
                (text,) = self.texts([value], len(var.name) + 5, _read_next(following))
                self.assign([self.names.declare(var)], text)
                if var.dtype == INDEX and var.lanes == 1 and not value.reads_memory:
                    gap = Linear.of(var) - Linear.of(value)
                    self.facts = self.facts.given([gap, -gap])
            case Store(mask=mask) if mask is not TRUE and mask.lanes == 1:
                self._branch(mask, statement.replace(mask=TRUE), NOTHING)
            case Store():
                self._store(statement)
                self.forget_reads()
            case Allocate(buffer):
                self.allocate(buffer, following)
            case Free(buffer):
                self.lines.append(Line("", f"{self.names[buffer]} is freed"))
            case Prefetch(buffer, indices):
                element = self.spelling.element(buffer, self.texts(indices, len(self.names[buffer]) + 13))
                self.lines.append(Line("", f"prefetch {element.code}"))
            case Assert(ok, failure):
                (text,) = self.texts([denial(ok)], len("if np.any():"))
                self.check(call(f"{self.names.np}.any", text) if ok.lanes > 1 else text, failure)
            case _:
                raise NotImplementedError(type(statement).__name__)

    def _loop(self, loop: For) -> None:
        end = (Linear.of(loop.start) + Linear.of(loop.extent)).expr()
        bounds = [loop.extent] if loop.start is make.ZERO else [loop.start, end]
        comment = _KINDS.get(loop.kind, "").format(loop.width)
        texts = self.texts(bounds, len(f"for {loop.var.name} in range():  # {comment}"))
        self.forget_reads()
        with self.names.scope():
            name = self.names.declare(loop.var)
            steps = call(self.names.builtin("range"), *texts)
            with self.indented(Line(f"for {name} in {steps.code}:", comment, assigns=(name,))):
                self.facts = self.facts.inside(loop.var, loop.start, loop.extent)
                self.nonzero.append(loop.extent)
                self.block(loop.body)
                self.nonzero.pop()

    def _branch(self, condition: Expr, then: Stmt, otherwise: Stmt) -> None:
        (text,) = self.texts([condition], len("if :"))
        with self.indented(Line(f"if {text.code}:")):
            self.block(then)
        if otherwise is not NOTHING:
            with self.indented(Line("else:")):
                self.block(otherwise)
        self.forget_reads()

    def _store(self, store: Store) -> None:
        buffer, value, sign = store.buffer, store.value, ""
        is_variable = buffer in self.spelling.variables
        if store.mask is not TRUE:
            texts = self.texts([*store.indices, value, store.mask], len(f"store({self.names[buffer]}, )"))
            self.lines.append(Line(call(self.names.imported("store"), self.names[buffer], *texts).code))
            return
        match value:
            case Binary(op, old, change) if op in _IN_PLACE and old is Load(buffer, store.indices):
                if value.lanes == 1 and not value.dtype.is_complex:
                    value, sign = change, op
        indices = self.texts(store.indices, self.room // 2, [value])
        place = self.spelling.element(buffer, indices).code
        comment = "" if store.streaming is FALSE else "streamed" + " if large" * (store.streaming is not TRUE)
        (text,) = self.texts([value], len(f"{place} {sign}= "))
        code = text.typed.code if is_variable and not sign else text.code
        self.lines.append(Line(f"{place} {sign}= {code}", comment, assigns=(place,) * is_variable))

    def allocate(self, buffer: Buffer, following: Sequence[Stmt] = ()) -> None:
        if buffer.shape:
            sizes = [
                n if self.facts.is_nonnegative(Linear.of(n)) else make.maximum(n, 0) for n in buffer.shape
            ]
            texts = self.texts(sizes, len(f"{buffer.name} = np.empty((), np.complex128)"))
            shape = call("", *texts) if texts[1:] else texts[0]
            empty = call(f"{self.names.np}.empty", shape, self.names.type(buffer.dtype))
            self.assign([self.names.declare(buffer)], empty)
            return
        name = self.names.declare(buffer)
        self.spelling.variables.add(buffer)
        first = next((x for x in following if not isinstance(x, Allocate) and _touches(x, buffer)), None)
        if not (isinstance(first, Store) and first.buffer is buffer and first.mask is TRUE):
            zero = make.const(0, buffer.dtype)
            assert isinstance(zero, Int | Float | Complex)
            self.assign([name], self.spelling.literal(zero))


def _touches(statement: Stmt, buffer: Buffer) -> bool:
    """Whether it might."""
    return not isinstance(statement, Store) or statement.buffer is buffer or statement.value.reads_memory


def _read_next(following: Sequence[Stmt]) -> list[Expr]:
    """The expressions that see memory as it is now."""
    found: list[Expr] = []
    for statement in following:
        if isinstance(statement, Let | Store):
            found.append(statement.value)
        if not isinstance(statement, Let):
            break
    return found
