"""A loop over the steps whose flags are set. It finds them among the bits of a word, and so tests none."""

from __future__ import annotations

from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, Buffer, Call, Int, Load, Op, Reduced, Reduction, Var
from tensorlang.ir.stmt import Allocate, For, Let, LoopKind, Stmt, Store, block
from tensorlang.ir.types import BOOL, INDEX, UINT32, UINT64
from tensorlang.lang.reductions import standard_combiner


class Flags:
    def __init__(self, name: str, count: int) -> None:
        self.word = UINT32 if count <= UINT32.bits else UINT64
        self.size = -(-count // self.word.bits) * self.word.bits
        self.buffer = Buffer(name, BOOL, (Int(self.size),))

    def cleared(self) -> list[Stmt]:
        lane = Var.fresh("lane")
        clear = For(
            lane, make.ZERO, Int(self.size), LoopKind.VECTORIZE, Store(self.buffer, (lane,), FALSE), self.size
        )
        return [Allocate(self.buffer), clear]

    def for_each(self, step: Var, body: Stmt) -> Stmt:
        """In order, with `step` as the number of the flag."""
        word, lane, one = Var.fresh("word"), Var.fresh("lane"), Int(1, self.word)
        first, adding = make.mul(self.word.bits, word), standard_combiner("sum", self.word)
        own = make.binary(Op.SHL, one, make.cast(self.word, lane))
        bit = make.select(Load(self.buffer, (make.add(first, lane),)), own, Int(0, self.word))
        bits = Reduced(Reduction(adding, (bit,), adding.identity, (lane,), (Int(self.word.bits),)))
        left = Load(Buffer(f"{self.buffer.name}_left", self.word, (make.ONE,)), (make.ZERO,))
        count, less = (
            Let(Var.fresh("count"), make.cast(INDEX, Call("popcount", (left,)))),
            make.sub(left, one),
        )
        zeros_below = Call("popcount", (make.binary(Op.AND, less, Call("invert", (left,))),))
        take = [
            Let(step, make.add(first, make.cast(INDEX, zeros_below))),
            Store(left.buffer, left.indices, make.binary(Op.AND, left, less)),
        ]
        each = For(Var.fresh("n"), make.ZERO, count.var, LoopKind.SERIAL, block([*take, body]))
        in_word = block([Allocate(left.buffer), Store(left.buffer, left.indices, bits), count, each])
        return For(word, make.ZERO, Int(self.size // self.word.bits), LoopKind.SERIAL, in_word)
