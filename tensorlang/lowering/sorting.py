"""A ranking with many places, which gathers the values that may enter and sorts them in a batch at a time.

The first half of its table holds the best so far, in order, and the second half holds the batch. A bitonic
network sorts the batch backward and then merges the two, in vectors and with no branch on a value.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Expr, Int, Load, Op, Reduction, Var
from tensorlang.ir.ranking import may_outrank, outranks
from tensorlang.ir.stmt import Allocate, For, If, Let, LoopKind, Stmt, Store, block
from tensorlang.ir.types import INDEX, INT64, DType

_LANES = 16

Entry = Sequence[Expr]  # a value and its position


class BatchTable:
    def __init__(self, name: str, reduction: Reduction, count: int) -> None:
        self.ranking, self.last, self.lane = reduction.combiner.name, Int(count - 1), Var.fresh("lane")
        self.half = max(1 << (count - 1).bit_length(), _LANES)
        self.vectors = self.half // _LANES
        value, vacant = reduction.initial
        self.vacant = _worst(self.ranking, value.dtype), vacant
        self.buffers, self.moved, self.displaced = (
            [
                Buffer(f"{name}_{role}{end}", x.dtype, (Int(size),))
                for end, x in (("", value), ("_at", vacant))
            ]
            for role, size in (("best", 2 * self.half), ("new", _LANES), ("displaced", _LANES))
        )
        self.waiting = Load(Buffer(f"{name}_waiting", INDEX, (make.ONE,)), (make.ZERO,))

    def at(self, place: Expr) -> list[Load]:
        return [Load(buffer, (place,)) for buffer in self.buffers]

    def start(self) -> list[Stmt]:
        vector = Var.fresh("vector")
        clear = _loop(vector, 0, 2 * self.vectors, self._in_lanes(_set(self._vector(vector), self.vacant)))
        storage = (*self.buffers, *self.moved, *self.displaced, self.waiting.buffer)
        return [*map(Allocate, storage), clear, _set([self.waiting], [make.ZERO])]

    def may_enter(self, value: Expr) -> Expr:
        return may_outrank(self.ranking, value, *self.at(self.last))

    def offer(self, value: Expr, position: Expr) -> Stmt:
        """The next value overwrites one that does not enter."""
        new = Let(Var.fresh("value", value.dtype), value)
        count = Let(Var.fresh("count"), make.add(self.waiting, make.cast(INDEX, self.may_enter(new.var))))
        append = _set(self.at(make.add(self.waiting, self.half)), (new.var, position))
        is_full = make.ge(count.var, self.half)
        return block([new, count, append, _set([self.waiting], [count.var]), If(is_full, self._merge())])

    def finish(self) -> list[Stmt]:
        return [If(make.gt(self.waiting, 0), self._merge())]

    def _merge(self) -> Stmt:
        vector, phase, filled = (
            Var.fresh("vector"),
            Var.fresh("phase"),
            Let(Var.fresh("filled"), self.waiting),
        )
        own = self._vector(vector)
        is_filled = make.lt(own[0].indices[0], make.add(filled.var, self.half))
        padded = (make.select(is_filled, *pair) for pair in zip(own, self.vacant, strict=True))
        runs = [  # of half a vector, in turn forward and backward
            self._exchange_lanes(vector, 1 << step, self._bit_of_lane(2 << size))
            for size in range(_LANES.bit_length() - 2)
            for step in reversed(range(size + 1))
        ]
        short_runs = block([self._in_lanes(_set(own, list(padded))), *runs])
        return block(
            [
                filled,
                _loop(vector, self.vectors, self.vectors, short_runs),
                _loop(phase, 0, self.vectors.bit_length() + 1, self._phase(phase)),
                _set([self.waiting], [make.ZERO]),
            ]
        )

    def _phase(self, phase: Var) -> Stmt:
        """It leaves runs of 2**phase vectors. The last takes both halves, and finishes only the first."""
        stage, pair, vector = map(Var.fresh, ("stage", "pair", "vector"))
        is_last = make.cast(INDEX, make.ge(phase, self.vectors.bit_length()))
        first = Let(Var.fresh("first"), make.mul(self.vectors, make.sub(1, is_last)))
        apart = Let(Var.fresh("apart"), _on_bits(Op.SHL, make.ONE, make.sub(make.sub(phase, stage), 1)))
        skipped = _on_bits(Op.AND, pair, make.sub(0, apart.var))
        low = Let(Var.fresh("low"), make.add(first.var, make.add(pair, skipped)))

        def is_backward(at: Expr) -> Expr:
            return make.ne(_on_bits(Op.AND, _on_bits(Op.SHR, at, phase), make.ONE), 0)

        both = make.mul(is_last, make.cast(INDEX, make.eq(stage, 0)))
        pairs = make.floordiv(make.mul(self.vectors, make.add(both, 1)), 2)
        across = block([low, self._exchange(low.var, make.add(low.var, apart.var), is_backward(low.var))])
        at = Let(Var.fresh("at"), make.add(first.var, vector))
        steps = reversed(range(_LANES.bit_length() - 1))
        within = [self._exchange_lanes(at.var, 1 << step, is_backward(at.var)) for step in steps]
        return block(
            [
                first,
                _loop(stage, 0, phase, block([apart, _loop(pair, 0, pairs, across)])),
                _loop(vector, 0, self.vectors, block([at, *within])),
            ]
        )

    def _exchange(self, low: Expr, high: Expr, is_backward: Expr) -> Stmt:
        a, b = self._vector(low), self._vector(high)
        swaps = make.ne(self._goes_before(b, a), is_backward)
        return self._through_copies([(a, _either(swaps, b, a)), (b, _either(swaps, a, b))])

    def _exchange_lanes(self, vector: Expr, apart: int, is_backward: Expr) -> Stmt:
        is_upper, own = make.mod(make.floordiv(self.lane, apart), 2), self._vector(vector)
        other = self.at(make.add(own[0].indices[0], make.mul(apart, make.sub(1, make.mul(2, is_upper)))))
        swaps = make.ne(self._goes_before(other, own), make.ne(self._bit_of_lane(apart), is_backward))
        return self._through_copies([(own, _either(swaps, other, own))])

    def _through_copies(self, changes: Sequence[tuple[Sequence[Load], Entry]]) -> Stmt:
        """So that every lane reads before any writes."""
        copies = [[Load(buffer, (self.lane,)) for buffer in each] for each in (self.moved, self.displaced)]
        pairs = list(zip(changes, copies, strict=False))
        reads = block(_set(copy, entry) for (_, entry), copy in pairs)
        writes = block(_set(places, copy) for (places, _), copy in pairs)
        return block(map(self._in_lanes, (reads, writes)))

    def _goes_before(self, a: Entry, b: Entry) -> Expr:
        """Of equal values the earlier does. Without its sign, a vacant place's position is the latest."""
        a_at, b_at = (make.view(DType("uint", at.dtype.bits), at) for _, at in (a, b))
        wins, loses = (outranks(self.ranking, x[0], y[0], make.ZERO) for x, y in ((a, b), (b, a)))
        return make.any_of([wins, make.all_of([make.lt(a_at, b_at), make.negate(loses)])])

    def _bit_of_lane(self, bit: int) -> Expr:
        return make.ge(make.mod(self.lane, 2 * bit), bit)

    def _vector(self, number: Expr) -> list[Load]:
        return self.at(make.add(make.mul(_LANES, number), self.lane))

    def _in_lanes(self, body: Stmt) -> For:
        return For(self.lane, make.ZERO, Int(_LANES), LoopKind.VECTORIZE, body, _LANES)


def _worst(ranking: str, dtype: DType) -> Expr:
    if dtype.is_float:
        return make.const(-math.inf if ranking == "largest" else math.nan, dtype)
    return make.const(dtype.lowest if ranking == "largest" else dtype.highest, dtype)


def _either(condition: Expr, then: Entry, otherwise: Entry) -> Entry:
    return [make.select(condition, *pair) for pair in zip(then, otherwise, strict=True)]


def _set(places: Sequence[Load], values: Entry) -> Stmt:
    return block(Store(x.buffer, x.indices, value) for x, value in zip(places, values, strict=True))


def _loop(var: Var, start: int, extent: Expr | int, body: Stmt) -> For:
    return For(var, Int(start), Int(extent) if isinstance(extent, int) else extent, LoopKind.SERIAL, body)


def _on_bits(op: Op, a: Expr, b: Expr) -> Expr:
    return make.cast(INDEX, make.binary(op, make.cast(INT64, a), make.cast(INT64, b)))
