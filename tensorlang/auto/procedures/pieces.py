"""Fills as loops. Each box of them becomes a Compute, is scheduled as any other, and then stores in place.

    A[i + 1] = B[i] * s for i < n    becomes    out[i] = B[i] * s[()] for i < extent
    and the scheduler's stores to `out[i]` go to `A[i + 1]`

What the Compute would overwrite before it has read it goes through scratch.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import cast

from tensorlang.arith.dependence import Domain
from tensorlang.arith.indexing import is_bounded
from tensorlang.auto.procedures.accesses import Access, box_of, may_meet, reads_of, rewrite_reads, within
from tensorlang.auto.procedures.raising import own_failures
from tensorlang.auto.procedures.usual import Place
from tensorlang.auto.scheduler import choose_steps
from tensorlang.ir import make
from tensorlang.ir.definition import Data, Formula, Input
from tensorlang.ir.expr import Buffer, Cast, Expr, Failure, Int, Load, Reduction, Var
from tensorlang.ir.linear import Linear, age, normal_form
from tensorlang.ir.memory import on_buffers
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import (
    Allocate,
    Apply,
    Block,
    Exchange,
    Fill,
    For,
    Function,
    If,
    Let,
    LoopKind,
    Nest,
    Prefetch,
    Stmt,
    Store,
    block,
)
from tensorlang.ir.traverse import rewrite, substitute, walk
from tensorlang.ir.types import INDEX, INT64
from tensorlang.lang.tensor import Tensor
from tensorlang.lowering.pipeline import lower_schedule
from tensorlang.lowering.statements import statements_in
from tensorlang.schedule.safety import in_range
from tensorlang.schedule.schedule import Schedule
from tensorlang.target import Target

LEAST_SCHEDULED = 24  # steps; fewer do not pay for a call and the tail of a vector
LEAST_THREADED = 20_000  # operations


class Pieces:
    def __init__(self, target: Target, scratch: Iterable[Buffer]) -> None:
        self.target, self._scratch = target, set(scratch)
        self._numbers = itertools.count()

    def fresh_size(self, name: str) -> Var:
        return Var.size(f"{name}.{next(self._numbers)}")

    def fills(self, fills: Sequence[Fill], place: Place) -> Stmt:
        """All of them read memory as it was before any wrote."""
        ahead: list[Stmt] = []
        groups: dict[tuple[Expr, ...], list[Fill]] = {}
        for fill in map(_in_order_of_memory, fills):
            fill = _with_fixed_box(fill, ahead)
            group = groups.setdefault(fill.extents, [])
            group.append(
                substitute(fill, dict(zip(fill.axes, group[0].axes, strict=True))) if group else fill
            )
        for statement in ahead:
            place = place.after(statement)
        pending, deferred = sorted(groups.values(), key=lambda group: len(group[0].axes)), list[Stmt]()
        while pending:
            group = next(
                (x for x in pending if not _spoils(x, [y for y in pending if y is not x], place)), pending[0]
            )
            pending.remove(group)
            self._group(group, _spoils(group, pending, place), place, ahead, deferred)
        return Block((*ahead, *deferred))

    def _group(
        self, group: list[Fill], must_wait: bool, place: Place, now: list[Stmt], later: list[Stmt]
    ) -> None:
        if not must_wait:
            group = self._with_small_reads_copied(group, place, now)
            if not _overtakes_itself(group, place) and (direct := _Piece(self, group, place).statement()):
                now.append(direct)
                return
        axes, extents = group[0].axes, group[0].extents
        parts = []
        for fill in group:
            is_swapped = fill.buffer in self._scratch and _is_whole(fill, place) and bool(axes)
            new = self._allocate(fill.buffer, fill.buffer.shape if is_swapped else extents, now)
            parts.append(fill.replace(buffer=new, indices=axes))
            later.append(
                Exchange(fill.buffer, new)
                if is_swapped
                else self._alone(fill.replace(value=Load(new, axes)), place)
            )
        now.append(cast(Stmt, _Piece(self, parts, _after(place, now)).statement()))

    def _alone(self, fill: Fill, place: Place) -> Stmt:
        if not fill.axes and isinstance(fill.value, Load) and not fill.value.indices:
            return Store(fill.buffer, fill.indices, fill.value)
        return cast(Stmt, _Piece(self, [fill], place).statement())

    def _allocate(self, like: Buffer, extents: Sequence[Expr], statements: list[Stmt]) -> Buffer:
        shape = []
        for extent in extents:
            if not all(var.is_size for var in extent.variables) or extent.reads_memory:
                statements.append(Let(size := self.fresh_size("extent"), make.maximum(extent, 0)))
                extent = size
            shape.append(extent)
        new = Buffer(f"new_{like.name}", like.dtype, tuple(shape))
        statements.append(Allocate(new))
        return new

    def _with_small_reads_copied(self, group: list[Fill], place: Place, statements: list[Stmt]) -> list[Fill]:
        """A row that all the rows read is cheaper to set aside than the whole result is."""
        box, copies = box_of(group[0]), dict[Load, Expr]()

        def copied(load: Load, domain: Domain) -> Expr:
            own = tuple(pair for pair in box if pair[0] in load.variables)
            is_small = len(own) < len(box) and load.variables.isdisjoint(dict(domain[len(box) :]))
            is_small = is_small and not any(index.reads_memory for index in load.indices)
            if (
                is_small
                and load not in copies
                and _is_overtaken(Access(load.buffer, load.indices, box), group, place)
            ):
                if not within(place.known, box).proves(in_range(load.indices, load.buffer.shape)):
                    return load
                axes, extents = tuple(dict(own)), tuple(dict(own).values())
                new = self._allocate(load.buffer, extents, statements)
                is_wanted = place.known(make.all_of(make.gt(extent, 0) for _, extent in box))
                statements.append(
                    If(
                        is_wanted,
                        self._alone(Fill(axes, extents, new, axes, load), _after(place, statements)),
                    )
                )
                copies[load] = Load(new, axes)
            return copies.get(load, load)

        return [each.replace(value=rewrite_reads(each.value, box, copied)) for each in group]

    def applied(self, statement: Apply, place: Place) -> Stmt:
        tensor, placeholders, arrays, result = statement.fields
        work = place.work(statement)
        function = self.lowered([tensor], placeholders, place, work >= 16 * LEAST_SCHEDULED, work)
        is_safe = all((n, 0) in function.in_place for n, each in enumerate(arrays) if each is result)
        target = result if is_safe else Buffer(f"new_{result.name}", result.dtype, result.shape)
        moved = dict(zip((*function.inputs, *function.outputs), (*arrays, target), strict=True))
        loops = block([function.checks, on_buffers(function.body, moved)])
        if is_safe:
            return loops
        axes = tuple(Var.fresh("i") for _ in result.shape)
        return Block(
            (
                Allocate(target),
                loops,
                self.fills([Fill(axes, result.shape, result, axes, Load(target, axes))], place),
            )
        )

    def lowered(
        self, outputs: Sequence[Buffer], inputs: Sequence[Buffer], place: Place, is_large: bool, work: float
    ) -> Function:
        """A small one keeps plain loops, and is a part of the code around it."""
        schedule = Schedule(list(map(Tensor, outputs)))
        if is_large:
            hints = {var.name: max(value, 1) for var, value in place.usual.items() if var.is_size}
            # The model takes each array to be cold, and threads to hide that. A short step finds it warm.
            is_alone = place.is_parallel or work < LEAST_THREADED
            choose_steps(
                schedule, hints, dataclasses.replace(self.target, cores=1) if is_alone else self.target
            )
        function = lower_schedule(schedule, inputs, outputs[0].name, False)
        loops = (each for each in statements_in(function.body) if isinstance(each, For))
        is_plain = not is_large and all(loop.kind is LoopKind.SERIAL for loop in loops)
        return function if is_plain else dataclasses.replace(function, body=Nest(function.body))


def _after(place: Place, statements: Iterable[Stmt]) -> Place:
    for statement in statements:
        place = place.after(statement)
    return place


def _in_order_of_memory(fill: Fill) -> Fill:
    def dimension(pair: tuple[Var, Expr]) -> tuple[int, int]:
        n, index = max((n, x) for n, x in enumerate(fill.indices) if pair[0] in x.variables)
        return n, -abs(Linear.of(index).slope(pair[0]) or 0)

    point = {axis: make.ZERO for axis, extent in box_of(fill) if extent is make.ONE}
    moving = {axis for index in fill.indices for axis in index.variables}
    box = [pair for pair in box_of(fill) if pair[0] not in point]
    box = sorted(box, key=dimension) if moving.issuperset(dict(box)) else box
    return substitute(fill.replace(axes=tuple(dict(box)), extents=tuple(dict(box).values())), point)


def _with_fixed_box(fill: Fill, statements: list[Stmt]) -> Fill:
    """What its extents and its indices read is read at once."""
    names: dict[Load, Var] = {}

    def named(load: Load, _: Domain) -> Expr:
        if load not in names:
            statements.append(Let(names.setdefault(load, Var.fresh(load.buffer.name, load.dtype)), load))
        return names[load]

    extents, indices = (
        tuple(rewrite_reads(x, (), named) for x in part) for part in (fill.extents, fill.indices)
    )
    return fill.replace(extents=extents, indices=indices)


def _is_whole(fill: Fill, place: Place) -> bool:
    sizes = zip(fill.extents, fill.buffer.shape, strict=False)
    return fill.indices == fill.axes and all(place.known.proves(make.eq(a, b)) for a, b in sizes)


def _spoils(group: Sequence[Fill], others: Iterable[Sequence[Fill]], place: Place) -> bool:
    reads = [read for fills in others for fill in fills for read in reads_of(fill)]
    return any(may_meet(read, Access.of(fill), place.known) for read in reads for fill in group)


def _is_overtaken(read: Access, group: Sequence[Fill], place: Place) -> bool:
    """Whether one point may write what another reads."""
    return any(not _is_own(read, fill) and may_meet(read, Access.of(fill), place.known) for fill in group)


def _is_own(read: Access, fill: Fill) -> bool:
    return read.buffer is fill.buffer and list(map(Linear.of, read.indices)) == list(
        map(Linear.of, fill.indices)
    )


def _overtakes_itself(group: Sequence[Fill], place: Place) -> bool:
    return any(_is_overtaken(read, group, place) for fill in group for read in reads_of(fill))


class _Piece:
    """Fills of one box as a Compute. The variables around it become Dims and scalar inputs."""

    def __init__(self, pieces: Pieces, fills: Sequence[Fill], place: Place) -> None:
        self.pieces, self.fills, self.place = pieces, fills, place
        self.ahead: list[Stmt] = []
        self.placeholders: dict[Buffer, Buffer] = {}  # for each array
        self._sizes: dict[Expr, Expr] = {}

    def statement(self) -> Stmt | None:
        """None if its loops would replace an element that they have yet to read."""
        axes, extents, outer = self.fills[0].axes, self.fills[0].extents, self.place
        has_points = outer.known(make.all_of(make.gt(extent, 0) for extent in extents))
        is_large = not outer.is_rare and max(map(self._steps, self.fills)) >= LEAST_SCHEDULED
        self.place = outer.assuming(has_points)
        shape = tuple(self._size(extent, "extent") for extent in extents)
        olds = {
            x: Buffer(x.buffer.name, x.buffer.dtype, shape, Input(), strides=self._strides(x) * is_large)
            for x in self.fills
        }
        group = Var.fresh("group") if self.fills[1:] else None
        values = self._closed([self._reading(each.value, olds) for each in self.fills])
        outputs = [
            Buffer(old.name, old.dtype, shape, Formula(axes, value, group=group), strides=old.strides)
            for old, value in zip(olds.values(), values, strict=True)
        ]
        places = [self._target(each) for each in self.fills]
        inputs = [*olds.values(), *self.placeholders.values()]
        function = self.pieces.lowered(
            outputs, inputs, self.place, is_large, sum(map(outer.work, self.fills))
        )
        read = {node.buffer for node in walk(*values) if isinstance(node, Load)}
        if any(old in read and (n, n) not in function.in_place for n, old in enumerate(olds.values())):
            return None
        windows = dict(zip(olds.values(), places, strict=True)) | dict(
            zip(function.outputs, places, strict=True)
        )
        arrays = {placeholder: array for array, placeholder in self.placeholders.items()}
        lines = dict.fromkeys(
            x.text[-1].partition("\n")[2] for fill in self.fills for x in own_failures(fill)
        )

        def placed(node: IRNode) -> IRNode:
            if isinstance(node, Load | Store | Prefetch) and node.buffer in windows:
                point, target = dict(zip(axes, node.indices, strict=True)), windows[node.buffer]
                return node.replace(
                    buffer=target.buffer,
                    indices=tuple(normal_form(substitute(x, point)) for x in target.indices),
                )
            if (
                isinstance(node, Failure)
                and node.error == "BoundsError"
                and len(node.values) == 2
                and lines
                and "\n" not in node.text[-1]
            ):
                return node.replace(
                    text=("index ", " is out of range for a size of ", "\n".join([".", *lines]))
                )
            return node

        loops = on_buffers(rewrite(block([function.checks, function.body]), placed), arrays)
        return If(has_points, Block((*self.ahead, loops)))

    def _strides(self, fill: Fill) -> tuple[Expr | None, ...]:
        """Of the elements that it writes, for the cost model alone. So they need only be the usual ones."""
        rows = [
            math.prod(map(self.place.steps, fill.buffer.shape[n + 1 :])) for n in range(len(fill.indices))
        ]
        strides: list[Expr | None] = []
        following = 1
        for axis, extent in reversed(box_of(fill)):
            slopes = (Linear.of(index).slope(axis) for index in fill.indices)
            stride = sum(
                row * (2 if slope is None else slope) for row, slope in zip(rows, slopes, strict=True)
            )
            strides.insert(0, None if stride == following else Int(stride or 1))
            following = stride * self.place.steps(extent)
        return tuple(strides) if any(strides) else ()

    def _steps(self, fill: Fill) -> float:
        longest = (
            Fill(x.axes, x.extents, fill.buffer, (), make.ZERO)
            for x in walk(fill.value)
            if isinstance(x, Reduction)
        )
        inside = self.place
        for axis, extent in box_of(fill):
            inside = inside.inside(axis, extent)
        return self.place.work(fill.replace(value=make.ZERO)) * max(map(inside.work, longest), default=1)

    def _size(self, value: Expr, name: str) -> Expr:
        """One that is not negative."""
        value = self.place.known(value)
        if isinstance(value, Int) or (isinstance(value, Var) and value.is_size):
            return value
        if value not in self._sizes:
            self._sizes[value] = size = self.pieces.fresh_size(name)
            self._add(Let(size, value))
        return self._sizes[value]

    def _add(self, statement: Stmt) -> None:
        self.ahead.append(statement)
        self.place = self.place.after(statement)

    def _reading(self, value: Expr, olds: dict[Fill, Buffer]) -> Expr:
        def moved(load: Load, _: Domain) -> Expr:
            for fill, old in olds.items():
                if _is_own(Access(load.buffer, load.indices), fill):
                    return Load(old, fill.axes)
            return (
                load
                if isinstance(load.buffer.source, Data)
                else load.replace(buffer=self._placeholder(load.buffer))
            )

        return rewrite_reads(value, (), moved)

    def _placeholder(self, array: Buffer) -> Buffer:
        if array not in self.placeholders:
            self.placeholders[array] = Buffer(array.name, array.dtype, array.shape, Input())
        return self.placeholders[array]

    def _closed(self, values: Sequence[Expr]) -> list[Expr]:
        axes = self.fills[0].axes
        free = frozenset[Var]().union(*(each.variables for each in values)).difference(axes)
        renamed: dict[tuple[Var, Expr], Var] = {}

        def tidied(node: IRNode) -> IRNode:
            if isinstance(node, Load):
                return node.replace(
                    indices=tuple(self._with_sized_offset(index, free) for index in node.indices)
                )
            if not isinstance(node, Reduction):
                return node
            # An axis has one extent throughout a Compute, and a size is never negative.
            fixed = (
                self._size(make.maximum(n, 0), "steps") if n.variables <= free and not n.reads_memory else n
                for n in node.extents
            )
            reduction = node.replace(extents=tuple(fixed))
            pairs = zip(reduction.axes, node.extents, strict=True)
            own = {axis: renamed.setdefault((axis, n), Var.fresh(axis.name)) for axis, n in pairs}
            return reduction.with_children(substitute(child, own) for child in reduction.children)

        done: dict[IRNode, IRNode] = {}
        values = [rewrite(each, tidied, done=done) for each in values]
        left = frozenset[Var]().union(*(each.variables for each in values)) & free
        given = {var: self._parameter(var) for var in sorted(left, key=age) if not var.is_size}
        return [substitute(each, given) for each in values]

    def _with_sized_offset(self, index: Expr, free: frozenset[Var]) -> Expr:
        """The part of an index that is data, and the same at every point, as a size if it can be one."""
        form = Linear.of(index)
        fixed = {
            atom: c for atom, c in form.terms.items() if atom.variables <= free and not atom.reads_memory
        }
        if all(isinstance(atom, Var) for atom in fixed):
            return index
        offset = Linear(fixed, form.constant)
        return (
            (form - offset + Linear.of(self._size(offset.expr(), "start"))).expr()
            if self._is_size(offset.expr())
            else index
        )

    def _is_size(self, value: Expr) -> bool:
        facts = self.place.known.facts
        return value.dtype == INDEX and facts.is_nonnegative(Linear.of(value)) and is_bounded(value, facts)

    def _parameter(self, var: Var) -> Expr:
        if self._is_size(var):
            return self._size(var, var.name)
        cell = Buffer(var.name, INT64 if var.dtype == INDEX else var.dtype, ())
        self.ahead += [Allocate(cell), Store(cell, (), make.cast(cell.dtype, var))]
        read = Load(self._placeholder(cell), ())
        return Cast(INDEX, read) if var.dtype == INDEX else read

    def _target(self, fill: Fill) -> Load:
        """The element that a point writes. The first lies in the array, so its indices are sizes."""
        indices = []
        for index in fill.indices:
            form = Linear.of(index)
            fixed = Linear(
                {a: c for a, c in form.terms.items() if a.variables.isdisjoint(fill.axes)}, form.constant
            )
            if all(atom in fill.axes for atom in (form - fixed).terms):
                index = (form - fixed + Linear.of(self._size(fixed.expr(), "start"))).expr()
            free = sorted(index.variables.difference(fill.axes), key=age)
            indices.append(substitute(index, {var: self._parameter(var) for var in free if not var.is_size}))
        return Load(fill.buffer, tuple(indices))
