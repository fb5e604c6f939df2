"""All that a loop does, as Fills that read memory as it was before the loop. From the inside out:

    for (i) { s = 0;  for (k) { s = s + A[i, k] * x[k] };  y[i] = s }
    becomes    y[i] = 0 + sum(A[i, k] * x[k] for k) for i

A write that moves with the loop gains an axis, once it is proved that no later step reads or writes that
element. A write that stays in one place becomes a reduction, or the state of a while loop.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from tensorlang.arith.dependence import Domain
from tensorlang.arith.indexing import logical
from tensorlang.arith.simplify import Simplifier
from tensorlang.auto.procedures.accesses import (
    Access,
    known_after,
    may_follow,
    may_meet,
    reads_in,
    reads_of,
    rewrite_reads,
    within,
)
from tensorlang.auto.procedures.folds import folded, repeated, without_short_reductions
from tensorlang.ir import make
from tensorlang.ir.expr import TRUE, Buffer, Checked, Expr, Failure, Int, Load, Reduction, Select, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.loops import loops_in
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import (
    Allocate,
    Assert,
    Block,
    Exchange,
    Fill,
    For,
    If,
    Let,
    Repeat,
    Stmt,
    Store,
    statements_of,
)
from tensorlang.ir.traverse import AnyNode, substitute, walk
from tensorlang.ir.types import BOOL
from tensorlang.schedule.safety import in_range

_SHORT = 4  # steps or points, which are written out
_MOST_FILLS = 24
_TALLEST = 400
_FEW_NODES = 6
_NEVER = Failure("ArgumentError", ("a check has failed.",), ())  # the checks inside it raise first


class Effects(NamedTuple):
    """No two of the fills share an element."""

    fills: tuple[Fill, ...]
    passes: Expr = TRUE  # it is true, unless computing it raises


class StaysInOrder(Exception):
    """No Fills are known to do what some statements do."""


class Raiser:
    """It remembers each loop, since the scheduler asks from the outside in."""

    def __init__(self) -> None:
        self._loops: dict[Stmt, Effects | None] = {}

    def loop(self, loop: For | Repeat, known: Simplifier) -> Effects | None:
        if loop not in self._loops:
            try:
                self._loops[loop] = self._loop(loop, known)
            except StaysInOrder:
                self._loops[loop] = None
        return self._loops[loop]

    def _loop(self, loop: For | Repeat, known: Simplifier) -> Effects:
        var, extent = loop.var, loop.extent
        inside = known.inside(var, make.ZERO, extent)
        body = self._body(loop.body, inside)
        if isinstance(loop, For) and _is_short([extent]) and not any(map(_holds_loops, body.fills)):
            steps = _Sequence(known)
            for n in range(cast(Int, extent).value):
                steps.apply(_substituted(body, {var: Int(n)}))
            return steps.effects()
        return _closed(loop, body, inside)

    def _body(self, body: Stmt, known: Simplifier) -> Effects:
        steps = _Sequence(known)
        for statement in statements_of(body):
            match statement:
                case Allocate(buffer):
                    steps.private.add(buffer)
                case Let(var, value):
                    steps.named[var] = steps.resolved(value, ())
                case _:
                    steps.apply(self._statement(statement, known))
            known = known_after(statement, known)
        return steps.effects()

    def _statement(self, statement: Stmt, known: Simplifier) -> Effects:
        match statement:
            case Store(buffer, indices, value):
                return Effects((Fill((), (), buffer, indices, value),))
            case Fill():
                return Effects((statement.replace(value=without_short_reductions(statement.value, _SHORT)),))
            case Assert(ok, failure):
                return Effects((), Checked(TRUE, ok, failure))
            case Exchange(first, second):
                return Effects((_copy(first, second), _copy(second, first)))
            case Block():
                return self._body(statement, known)
            case If(condition, then, Block(())):
                fills, passes = self._body(then, known.assuming(condition))
                guarded = (
                    x.replace(value=_chosen(condition, x.value, Load(x.buffer, x.indices))) for x in fills
                )
                return Effects(tuple(guarded), make.select(condition, passes, TRUE))
            case For() | Repeat() if effects := self.loop(statement, known):
                return effects
        raise StaysInOrder


def _copy(target: Buffer, source: Buffer) -> Fill:
    axes = tuple(Var.fresh("i") for _ in target.shape)
    return Fill(axes, target.shape, target, axes, Load(source, axes))


def _is_short(extents: Sequence[Expr]) -> bool:
    return math.prod(max(n.value, 0) if isinstance(n, Int) else math.inf for n in extents) <= _SHORT


def _holds_loops(fill: Fill) -> bool:
    return (
        bool(fill.axes)
        or any(isinstance(x, Reduction) for x in walk(fill.value))
        or bool(loops_in(fill.value))
    )


def _substituted(effects: Effects, values: dict[Var, Expr]) -> Effects:
    return Effects(
        tuple(substitute(each, values) for each in effects.fills), substitute(effects.passes, values)
    )


def _chosen(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """The two arms of an `if` come one after the other, and here they become one choice again."""
    for test, side, other in ((condition, otherwise, then), (make.negate(condition), then, otherwise)):
        if isinstance(side, Select) and (side.condition is test or side.condition is make.negate(test)):
            return _chosen(test, other, side.otherwise if side.condition is test else side.then)
    if then.dtype == BOOL and not (
        then.reads_memory or otherwise.reads_memory or _has_checks(then, otherwise)
    ):
        return logical(condition, then, otherwise)
    return make.select(condition, then, otherwise)


def _has_checks(*roots: Expr) -> bool:
    return any(isinstance(node, Checked) for node in walk(*roots))


class _Sequence:
    """Statements one after another, of which later ones may read what earlier ones have written."""

    def __init__(self, known: Simplifier) -> None:
        self.known = known
        self.named: dict[Var, Expr] = {}
        self.private: set[Buffer] = set()
        self._fills: list[Fill] = []
        self._passes = TRUE

    def effects(self) -> Effects:
        fills = tuple(each for each in self._fills if each.buffer not in self.private)
        if len(fills) > _MOST_FILLS or any(each.value.height > _TALLEST for each in fills):
            raise StaysInOrder
        return Effects(fills, self._passes)

    def resolved(self, expr: AnyNode, domain: Domain) -> AnyNode:
        """In terms of memory as it was before the first statement."""
        done = rewrite_reads(expr, domain, self._read)
        return substitute(done, self.named)

    def apply(self, effects: Effects) -> None:
        fills = [self._resolved_fill(point) for each in effects.fills for point in _points_if_few(each)]
        self._passes = make.all_of([self._passes, self.known(self.resolved(effects.passes, ()))])
        for fill in fills:
            self._write(fill)

    def _resolved_fill(self, fill: Fill) -> Fill:
        extents = tuple(self.known(self.resolved(each, ())) for each in fill.extents)
        domain = tuple(zip(fill.axes, extents, strict=True))
        inside = within(self.known, domain)
        *indices, value = (inside(self.resolved(each, domain)) for each in (*fill.indices, fill.value))
        if isinstance(value, Select):
            value = _chosen(value.condition, value.then, value.otherwise)
        return Fill(fill.axes, extents, fill.buffer, tuple(indices), value)

    def _write(self, fill: Fill) -> None:
        self._fills = [each for each in self._fills if not same_elements(each, fill)]
        is_clear = fill.buffer in self.private or not any(
            may_meet(Access.of(fill), Access.of(each), self.known) for each in self._fills
        )
        if not is_clear:
            raise StaysInOrder
        self._fills.append(fill)

    def _read(self, load: Load, given: Domain) -> Expr:
        earlier = [each for each in self._fills if each.buffer is load.buffer]
        is_private = load.buffer in self.private
        if not earlier and not is_private:
            return load
        domain = tuple((var, substitute(extent, self.named)) for var, extent in given)
        known = within(self.known, domain)
        access = Access(load.buffer, tuple(known(substitute(x, self.named)) for x in load.indices), domain)
        value = make.const(0, load.dtype) if is_private else load
        for fill in earlier:
            if may_meet(access, Access.of(fill), self.known):
                point, is_hit = _solved(fill, access.indices)
                is_whole = fill.indices == fill.axes and fill.extents == self._shape(fill.buffer)
                is_hit = TRUE if is_whole or known.proves(is_hit) else known(is_hit)
                if (is_hit is not TRUE and not is_private) or _would_repeat(fill, access):
                    raise StaysInOrder
                value = make.select(is_hit, substitute(fill.value, point), value)
        return value

    def _shape(self, buffer: Buffer) -> tuple[Expr, ...]:
        return tuple(self.known(substitute(size, self.named)) for size in buffer.shape)


def _points_if_few(fill: Fill) -> Iterable[Fill]:
    """The parts of a short vector then share what they have in common."""
    if not fill.axes or not _is_short(fill.extents):
        return [fill]
    points = itertools.product(*(map(Int, range(cast(Int, n).value)) for n in fill.extents))
    return [
        substitute(fill.replace(axes=(), extents=()), dict(zip(fill.axes, at, strict=True))) for at in points
    ]


def same_elements(a: Fill, b: Fill) -> bool:
    if a.buffer is not b.buffer or len(a.axes) != len(b.axes):
        return False
    renamed: dict[Var, Expr] = dict(zip(b.axes, a.axes, strict=True))
    pairs = zip((*a.extents, *a.indices), (*b.extents, *b.indices), strict=True)
    return all(Linear.of(x) == Linear.of(substitute(y, renamed)) for x, y in pairs)


def _solved(fill: Fill, indices: Sequence[Expr]) -> tuple[dict[Var, Expr], Expr]:
    """The point at which a fill writes that element, and whether it has such a point."""
    point: dict[Var, Expr] = {}
    conditions = []
    for written, wanted in zip(fill.indices, indices, strict=True):
        form = Linear.of(written)
        match [axis for axis in fill.axes if axis in written.variables]:
            case []:
                conditions.append(make.eq(written, wanted))
            case [axis] if axis not in point and (slope := form.slope(axis)):
                distance = ((Linear.of(wanted) - form.without(axis)) * (1 if slope > 0 else -1)).expr()
                point[axis] = make.floordiv(distance, abs(slope))
                conditions += [make.eq(make.mod(distance, abs(slope)), 0)] * (abs(slope) > 1)
            case _:
                raise StaysInOrder
    if len(point) < len(fill.axes):
        raise StaysInOrder
    return point, make.all_of([*conditions, in_range([point[axis] for axis in fill.axes], fill.extents)])


def _would_repeat(fill: Fill, read: Access) -> bool:
    """Whether a stored array would be computed anew for many of its readers. A reduction gets a stage."""
    used = frozenset[Var]().union(*(index.variables for index in read.indices))
    is_reread = any(var not in used and not _is_short([extent]) for var, extent in read.domain)
    if not is_reread or not fill.axes:
        return is_reread and bool(loops_in(fill.value))
    varying = walk(
        fill.value,
        enter=lambda x: not isinstance(x, Reduction | Load) and not x.variables.isdisjoint(fill.axes),
    )
    return sum(1 for _ in varying) > _FEW_NODES


def _closed(loop: For | Repeat, body: Effects, inside: Simplifier) -> Effects:
    """The effects of all the steps, from those of one."""
    var, extent = loop.var, loop.extent
    moving = [each for each in body.fills if any(var in index.variables for index in each.indices)]
    resting = [each for each in body.fills if each not in moving]
    if not body.fills or any(var in n.variables for each in body.fills for n in each.extents):
        raise StaysInOrder
    if isinstance(loop, Repeat) and (moving or any(each.axes for each in resting)):
        raise StaysInOrder
    states = {each: Var.fresh(each.buffer.name, each.buffer.dtype) for each in resting}

    def on_state(reader: Fill | None, expr: Expr) -> Expr:
        def rule(load: Load, _: Domain) -> Expr:
            own = Fill(
                reader.axes if reader else (),
                reader.extents if reader else (),
                load.buffer,
                load.indices,
                load,
            )
            return next((state for fill, state in states.items() if same_elements(fill, own)), load)

        return rewrite_reads(expr, (), rule)

    resting_steps = [each.replace(value=on_state(each, each.value)) for each in resting]
    passes = on_state(None, body.passes)
    condition = on_state(None, loop.condition) if isinstance(loop, Repeat) else TRUE
    reads = [read for each in (*moving, *resting_steps) for read in reads_of(each)]
    reads += reads_in([passes, condition], ())
    for written in map(Access.of, body.fills):
        if any(may_follow(read, written, var, inside) for read in reads):
            raise StaysInOrder
    for a, b in itertools.product(body.fills, repeat=2):
        if (a in moving or b in moving) and may_follow(Access.of(a), Access.of(b), var, inside):
            raise StaysInOrder
    steps = dict(zip(states.values(), resting_steps, strict=True))
    if isinstance(loop, Repeat):
        return Effects(
            repeated(steps, var, extent, condition, loop.condition, lambda x: _checking(x, passes))
        )
    if passes is not TRUE:
        moving, steps = _with_checks(moving, steps, passes)
    mapped = (each.replace(axes=(var, *each.axes), extents=(extent, *each.extents)) for each in moving)
    if (fills := folded(steps, var, extent)) is None:
        raise StaysInOrder
    return Effects((*fills, *mapped))


def _checking(value: Expr, passes: Expr) -> Expr:
    return value if passes is TRUE else Checked(value, passes, _NEVER)


def _with_checks(
    moving: list[Fill], steps: dict[Var, Fill], passes: Expr
) -> tuple[list[Fill], dict[Var, Fill]]:
    """One fill that is computed in every step takes them along."""
    if moving and passes.variables.isdisjoint(steps):
        first = min(moving, key=lambda fill: len(fill.axes))
        return [x.replace(value=_checking(x.value, passes)) if x is first else x for x in moving], steps
    folds = [state for state, fill in steps.items() if not fill.value.variables.isdisjoint(steps)]
    if not folds:
        raise StaysInOrder
    state = min(folds, key=lambda each: len(steps[each].axes))
    return moving, steps | {state: steps[state].replace(value=_checking(steps[state].value, passes))}


def own_failures(root: IRNode) -> list[Failure]:
    return [node for node in walk(root) if isinstance(node, Failure) and node is not _NEVER]
