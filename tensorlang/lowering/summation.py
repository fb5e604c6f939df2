"""Keep a long float32 sum accurate, by flushing its accumulator into a total after each run of terms.

    for (k, 0, N) { acc += A[k] }    becomes
    for (run) { if (acc is full) { total += acc; acc = 0 };  for (k) { acc += A[512 * run + k] } }
    if (it was flushed) { acc += total }

The innermost loop stays as it was, and a sum that turns out to be short never touches its total. Adding n
equal terms in a row is off by up to n / 4 roundings, so 1e-5 allows some 600 in all.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorlang.ir import make
from tensorlang.ir.expr import (
    FALSE,
    TRUE,
    Binary,
    Buffer,
    Combiner,
    Expr,
    Int,
    Load,
    Op,
    Reduction,
    Select,
    Var,
)
from tensorlang.ir.stmt import Allocate, For, If, LoopKind, Stmt, Store, block
from tensorlang.ir.traverse import substitute
from tensorlang.ir.types import BOOL, FLOAT32, FLOAT64, INDEX, DType
from tensorlang.lang.promotion import promote_types
from tensorlang.lowering.nest import LoopHeader
from tensorlang.lowering.statements import statements_in

_LONGEST_RUN = 512  # terms that one accumulator adds in a row
_SHORTEST_RUN = 32  # what it may always add, however many roundings its terms have had
_MOST_ROUNDINGS = _LONGEST_RUN + 2 * _SHORTEST_RUN
_LANES = 8


class Run(NamedTuple):
    """How often an accumulator is flushed."""

    loop: int  # the position of the loop whose steps are counted
    steps: int  # the most between two flushes
    is_strip_mined: bool  # whether steps are too cheap to count one by one
    total_type: DType


def summed_members(combiner: Combiner) -> list[int]:
    """The members of the state that are sums in float32, in any order, and that no other member reads."""

    def is_summed(n: int) -> bool:
        state, result = combiner.state[n], combiner.results[n]
        if isinstance(result, Select) and isinstance(result.then, Select) and result.otherwise is state:
            result = (
                result.then.then if result.condition is combiner.element[-1] else result
            )  # `with_identity`
        readers = sum(state in other.variables for other in combiner.results)
        return (
            state.dtype.part == FLOAT32
            and result is Binary(Op.ADD, state, combiner.element[n])
            and readers == 1
        )

    return list(filter(is_summed, range(len(combiner.state)))) if combiner.associative else []


def roundings_of(reduction: Reduction) -> int:
    """The most that its result has had."""
    terms = math.prod(extent.value if isinstance(extent, Int) else math.inf for extent in reduction.extents)
    return int(terms) if terms <= _LONGEST_RUN else _MOST_ROUNDINGS


def plan_runs(headers: Sequence[LoopHeader], starts: Sequence[int], roundings: int) -> dict[int, Run | None]:
    """The run of the accumulator that starts at each loop, where it needs one.

    A flush covers a whole accumulator, so a further one starts where a loop over elements would interrupt it.
    `roundings` is how many the terms have had already.
    """
    runs: dict[int, Run | None] = {}
    terms: float = 1
    run = None
    for n, header in reversed(list(enumerate(headers))):
        if not header.reduces:
            continue
        longest = max(min(_MOST_ROUNDINGS - roundings, _LONGEST_RUN), _SHORTEST_RUN)
        steps = header.capacity.value if isinstance(header.capacity, Int) else math.inf
        steps = 1 if header.kind is LoopKind.VECTORIZE else max(steps, 1)
        if run is None and terms * steps > longest:
            if steps == math.inf and runs and roundings >= _SHORTEST_RUN:  # long steps hide frequent flushes
                longest = max(_SHORTEST_RUN, int(terms))
            run = Run(n, longest // int(terms), not runs and terms < _SHORTEST_RUN, FLOAT64)
        terms *= steps
        if n in starts or (run and not headers[n - 1].reduces):
            roundings += int(min(terms, longest))
            flushes = 2 * terms / longest  # two runs in a row would not fit in one
            if run and flushes <= _SHORTEST_RUN:
                run, roundings = run._replace(total_type=FLOAT32), roundings + int(flushes)
            runs[n], run, terms = run, None, 1
    return dict(sorted(runs.items()))


@dataclasses.dataclass
class Total:
    """Where the summed members of one accumulator go."""

    run: Run
    partials: Sequence[Load]  # an element of each of those members
    shape: tuple[Expr, ...]
    indices: tuple[Expr, ...]
    over_elements: Callable[[Stmt], Stmt]
    name: str

    def __post_init__(self) -> None:
        self.totals = [
            Buffer(f"{self.name}_total", promote_types(each.dtype, self.run.total_type), self.shape)
            for each in self.partials
        ]
        self.steps = Load(Buffer(f"{self.name}_steps", INDEX, ()), ())  # since the last flush
        self.flushed = Load(Buffer(f"{self.name}_flushed", BOOL, ()), ())

    def around(self, loops: Stmt) -> list[Stmt]:
        """The accumulator's loops, after which it holds the whole sum."""
        buffers = (*self.totals, self.steps.buffer, self.flushed.buffer)
        gather = self._each(
            lambda partial, total: [_set(partial, make.cast(partial.dtype, _sum(total, partial)))]
        )
        begin = [*map(Allocate, buffers), _set(self.steps, make.ZERO), _set(self.flushed, FALSE)]
        return [*begin, loops, If(self.flushed, gather)]

    def counted(self, loop: For) -> Stmt:
        """The loop of the run, with its flushes."""
        length = self.run.steps
        if not self.run.is_strip_mined:
            return loop.replace(body=block([*self._make_room(make.ONE), loop.body]))
        room = self._make_room(make.minimum(length, loop.extent))  # the same for all, so none is peeled
        runs = _in_runs(loop, length)
        return runs.replace(body=block([*room, runs.body]))

    def _move(self) -> Stmt:
        return self._each(
            lambda partial, total: [
                _set(total, _sum(total, partial)),
                _set(partial, make.const(0, partial.dtype)),
            ]
        )

    def _make_room(self, steps: Expr) -> list[Stmt]:
        first = If(make.negate(self.flushed), block(map(_clear, self.totals)))
        flush = block([first, self._move(), _set(self.flushed, TRUE), _set(self.steps, make.ZERO)])
        after = make.add(self.steps, steps)
        return [If(make.gt(after, self.run.steps), flush), _set(self.steps, after)]

    def _each(self, statements: Callable[[Load, Load], list[Stmt]]) -> Stmt:
        pairs = zip(self.partials, self.totals, strict=True)
        return self.over_elements(
            block(each for partial, total in pairs for each in statements(partial, Load(total, self.indices)))
        )


class PlainTotal(Total):
    """Of one element whose outermost loop is cut in runs, which need no counting."""

    def around(self, loops: Stmt) -> list[Stmt]:
        return [loops]

    def counted(self, loop: For) -> Stmt:
        is_long, runs = make.gt(loop.extent, self.run.steps), _in_runs(loop, self.run.steps)
        gather = self._each(lambda partial, total: [_set(partial, make.cast(partial.dtype, total))])
        begin = [*map(Allocate, self.totals), *map(_clear, self.totals)]
        if loop.extent.reads_memory:  # such rows are mostly so short that the runs would double their time
            short = loop.replace(extent=make.minimum(loop.extent, self.run.steps))
            return If(
                is_long, block([*begin, runs.replace(body=block([runs.body, self._move()])), gather]), short
            )
        runs = runs.replace(body=block([runs.body, If(is_long, self._move())]))
        return block([*begin, runs, If(is_long, gather)])


def _in_runs(loop: For, length: int) -> For:
    run = Var.fresh(f"{loop.var.name}_run")
    done = make.mul(length, run)
    extent = make.minimum(length, make.sub(loop.extent, done))
    inner = loop.replace(extent=extent, width=min(loop.width, length))
    if any(isinstance(each, Allocate) for each in statements_in(loop.body)):
        inner = inner.replace(start=done)  # storage gets its origin later, in the loop's own numbers
    else:
        inner = inner.replace(body=substitute(loop.body, {loop.var: make.add(done, loop.var)}))
    return For(run, make.ZERO, make.ceildiv(loop.extent, length), LoopKind.SERIAL, inner)


def _clear(buffer: Buffer) -> Stmt:
    """In loops that stay loops, so that LLVM does not give the buffer the accumulator's registers."""
    zero = make.const(0, buffer.dtype)
    if not buffer.shape:
        return Store(buffer, (), zero)
    *rows, vector, lane = map(Var.fresh, ["row"] * (len(buffer.shape) - 1) + ["vector", "lane"])
    *counts, length = buffer.shape
    first = make.mul(_LANES, vector)
    store = Store(buffer, (*rows, make.add(first, lane)), zero)
    loops = For(
        lane, make.ZERO, make.minimum(_LANES, make.sub(length, first)), LoopKind.VECTORIZE, store, _LANES
    )
    for var, count in reversed([*zip(rows, counts, strict=True), (vector, make.ceildiv(length, _LANES))]):
        loops = For(var, make.ZERO, count, LoopKind.SERIAL, loops)
    return loops


def _sum(total: Expr, partial: Expr) -> Expr:
    return make.add(total, make.cast(total.dtype, partial))


def _set(element: Load, value: Expr) -> Stmt:
    return Store(element.buffer, element.indices, value)
