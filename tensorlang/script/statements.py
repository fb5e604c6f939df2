"""Statements as lines of Python."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.ir import make
from tensorlang.ir.definition import buffers_read
from tensorlang.ir.expr import FALSE, TRUE, Binary, Buffer, Complex, Expr, Float, Int, Load, Op, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.stmt import (
    FOREVER,
    NOTHING,
    Allocate,
    Assert,
    Block,
    Exchange,
    For,
    Free,
    If,
    Let,
    LoopKind,
    Nest,
    Prefetch,
    Repeat,
    Stmt,
    Store,
    statements_of,
)
from tensorlang.ir.traverse import substitute, walk
from tensorlang.ir.types import BOOL, INDEX
from tensorlang.script.expressions import ExpressionWriter, denial
from tensorlang.script.source import Line
from tensorlang.script.spelling import Text, call

_IN_PLACE = (Op.ADD, Op.SUB, Op.MUL)
_KINDS = {LoopKind.PARALLEL: "parallel", LoopKind.UNROLL: "unrolled", LoopKind.VECTORIZE: "vector of {}"}
_MOST_SHARING = 8  # statements in a row that name their common parts together


class StatementWriter(ExpressionWriter):
    def block(self, body: Stmt) -> None:
        statements = statements_of(body)
        for n, statement in enumerate(statements):
            if isinstance(statement, Let) and (held := self._holder(statement, statements, n + 1)):
                self.names.share(statement.var, held)
                self._learn(statement)
            else:
                self.statement(statement, statements[n + 1 : n + _MOST_SHARING])

    def _holder(self, let: Let, statements: Sequence[Stmt], start: int) -> Var | Buffer | None:
        """A variable that has its value already, and keeps it for as long as those statements read it."""
        if isinstance(let.value, Var):
            return None if let.value in self.names.borrowing else let.value
        if not (isinstance(let.value, Load) and let.value.mask is TRUE):
            return None
        if (buffer := let.value.buffer) not in self.spelling.variables:
            return None
        readers = [n for n in range(start, len(statements)) if _mentions(statements[n], let.var)]
        end = readers[-1] + (not isinstance(statements[readers[-1]], Store)) if readers else start
        return None if any(_changes(each, buffer) for each in statements[start:end]) else buffer

    def _learn(self, let: Let) -> None:
        if let.var.dtype == INDEX and let.var.lanes == 1 and not let.value.reads_memory:
            gap = Linear.of(let.var) - Linear.of(let.value)
            self.facts = self.facts.given([gap, -gap])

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
            case Repeat():
                self._repeat(statement)
            case Nest(body):
                self.statement(body, ())
            case Exchange(first, second):
                pair = [self.names[first], self.names[second]]
                self.assign(pair, *map(Text, reversed(pair)))
                self.forget_reads()
            case If(condition, then, otherwise):
                self._branch(condition, then, otherwise)
            case Let(var, value):
                (text,) = self.texts([value], len(var.name) + 5, _read_next(following))
                self.assign([self.names.declare(var)], text)
                self._learn(statement)
            case Store(mask=mask) if mask is not TRUE and mask.lanes == 1:
                self._branch(mask, statement.replace(mask=TRUE), NOTHING)
            case Store():
                self._store(statement, _read_next(following, statement.buffer))
                self.forget_reads_of(statement.buffer)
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

    def _repeat(self, loop: Repeat) -> None:
        """A `while` holds no line of its own, so a flag stands for any longer condition."""
        var, extent, condition, body = loop.var, loop.extent, loop.condition, loop.body
        with self.names.scope():
            named = self.named.copy()
            if not (isinstance(condition, Load) and condition.buffer in self.spelling.variables):
                flag = Buffer("going", BOOL, ())
                first = Store(flag, (), substitute(condition, {var: make.ZERO}))
                self.block(Block((Allocate(flag), first)))
                body = Block((body, Store(flag, (), substitute(condition, {var: make.add(var, 1)}))))
                condition = Load(flag, ())
            tests = [self.names[condition.buffer]]
            is_counted = extent is not FOREVER or var in body.variables
            counter = self.names.declare(var)
            if extent is not FOREVER:
                if extent.children:
                    self.statement(Let(limit := Var.fresh("steps"), extent), ())
                    extent = limit
                tests.insert(0, f"{counter} < {self.texts([extent], 0)[0].code}")
            if is_counted:
                self.assign([counter], Text("0"))
            self.named = named
            self.forget_reads()
            with self.indented(Line(f"while {' and '.join(tests)}:")):
                self.facts = self.facts.inside(var, make.ZERO, loop.extent)
                self.block(body)
                self.lines += [Line(f"{counter} += 1", assigns=(counter,))] * is_counted

    def _branch(self, condition: Expr, then: Stmt, otherwise: Stmt) -> None:
        (text,) = self.texts([condition], len("if :"))
        with self.indented(Line(f"if {text.code}:")):
            self.block(then)
        if otherwise is not NOTHING:
            with self.indented(Line("else:")):
                self.block(otherwise)
        self.forget_reads()

    def _store(self, store: Store, later: Sequence[Expr]) -> None:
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
        (text,) = self.texts([value], len(f"{place} {sign}= "), later)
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


def _mentions(statement: Stmt, var: Var) -> bool:
    """A size may stand in a shape alone."""
    return var.is_size or var in statement.variables


def _changes(statement: Stmt, buffer: Buffer) -> bool:
    return any(
        (isinstance(each, Store) and each.buffer is buffer)
        or (isinstance(each, Exchange) and buffer in (each.first, each.second))
        for each in walk(statement, enter=lambda node: isinstance(node, Stmt))
    )


def _read_next(following: Sequence[Stmt], *written: Buffer) -> list[Expr]:
    """The values of the next statements, as long as they see memory as it is now."""
    found: list[Expr] = []
    changed = set(written)
    for statement in following:
        if isinstance(statement, If) and changed.isdisjoint(buffers_read([statement.condition])):
            found.append(statement.condition)
        if not isinstance(statement, Let | Store) or not changed.isdisjoint(buffers_read([statement.value])):
            break
        found.append(statement.value)
        if isinstance(statement, Store):
            changed.add(statement.buffer)
    return found
