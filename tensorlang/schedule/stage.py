"""A stage and its primitives. Each checks its step, and changes nothing unless it holds."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorlang.arith.facts import Facts
from tensorlang.errors import NoSuchAxis, ScheduleError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, TRUE, Buffer, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.printer import label
from tensorlang.ir.stmt import LoopKind
from tensorlang.ir.types import MAX_SIZE
from tensorlang.lang.expression import Expr, Variable, is_size
from tensorlang.lang.tensor import Tensor
from tensorlang.schedule.bands import Bands, check_bands
from tensorlang.schedule.body import Body
from tensorlang.schedule.gather import as_gather
from tensorlang.schedule.layout import StorageDim, parse_layout
from tensorlang.schedule.legality import check_loops, check_specialization, check_width, listed
from tensorlang.schedule.loops import Loops
from tensorlang.schedule.siblings import check_same_domain, merge_bodies, reads_own_index
from tensorlang.schedule.stage_graph import StageGraph, StageNode
from tensorlang.schedule.steps import recorded
from tensorlang.schedule.sweeps import lookback_of


class LoopLevel(NamedTuple):
    """The top of the body of one loop."""

    stage: Stage
    loop: Var

    def __repr__(self) -> str:
        return f"loop {self.loop} of {self.stage.name}"


class _Axes(tuple[Variable, ...]):
    """Some axes of a stage. A number that names none of them is an error that shows what it has."""

    stage: Stage
    role: str

    @classmethod
    def of(cls, stage: Stage, role: str, axes: Sequence[Var]) -> _Axes:
        self = cls(map(Variable, axes))
        self.stage, self.role = stage, role
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)

    @user_facing
    def __getitem__(self, key: Any) -> Any:
        try:
            return super().__getitem__(key)
        except IndexError:
            stage = self.stage
        apart = " Those of a reduction that is a stage of its own are in .reductions." * bool(stage.hoisted)
        raise NoSuchAxis(
            f"{stage.name} has no {self.role}[{key}]. Its axes are {stage.axes}, and its reduce_axes are "
            f"{stage.reduce_axes}.{apart}"
        )


class PrefetchDirective(NamedTuple):
    buffer: Buffer
    loop: Var
    distance: int


class Stage(StageNode):
    """The loops that compute one tensor, and their place among the others. `s[T]` gives it."""

    schedule: StageGraph[Stage]

    def __init__(self, schedule: StageGraph[Stage], body: Body) -> None:
        self.schedule = schedule
        self.body = body
        self.loops = self.plain_loops = body.plain_loops()
        self.inlined = False
        self.compute_level: LoopLevel | None = None  # None is the root
        self.store_level: LoopLevel | None = None
        self.stored_apart = False  # whether `store_level` counts; if not, it is stored where it is computed
        self.parts: tuple[StorageDim, ...] = ()
        self.prefetches: tuple[PrefetchDirective, ...] = ()
        self.streaming = FALSE
        self.specializations: tuple[ir.Expr, ...] = ()  # conditions on sizes, in the order they are tried
        self.block_loop: Var | None = None  # of a recurrence, if this part is ready when a step of it begins
        self.banding: Bands | None = None
        self.has_checkpoints = False
        self.hoisted: list[Buffer] = []

    def __repr__(self) -> str:
        loops = (f"{self.loops.kind(loop)} {loop}".removeprefix("serial ") for loop in self.loops.nest)
        return f"Stage({self.name}: {'inlined' if self.inlined else listed(loops)})"

    @property
    def name(self) -> str:
        return label(self.body.buffers[0].name)

    @property
    def axes(self) -> tuple[Variable, ...]:
        """Its loops over elements, as they were before any step."""
        return _Axes.of(self, "axes", self.body.loop_axes)

    @property
    def reduce_axes(self) -> tuple[Variable, ...]:
        return _Axes.of(self, "reduce_axes", self.body.reduce_axes)

    @property
    def reductions(self) -> list[Tensor]:
        """The reductions in its formula that are stages of their own, inner ones first."""
        return list(map(Tensor, self.hoisted))

    @property
    def is_output(self) -> bool:
        return any(buffer in self.schedule.results for buffer in self.body.buffers)

    @property
    def is_shaped(self) -> bool:
        """Whether a step has said something about its loops or storage."""
        marked = self.parts or self.prefetches or self.streaming is not FALSE or self.stored_apart
        return self.loops != self.plain_loops or bool(marked or self.specializations or self.banding)

    @recorded
    def split(
        self, axis: Variable, factor: int, names: Sequence[str] | None = None
    ) -> tuple[Variable, Variable]:
        """Replace a loop by an outer loop and an inner one of `factor` steps. Any size is right.

        >>> B = tl.Compute((8, 8), lambda y, x: y + x, name="B")
        >>> s = tl.Schedule(B)
        >>> y, x = s[B].axes
        >>> s[B].split(x, 4, names=("panel", "column"))
        (panel, column)
        """
        loops, outer, inner = self._split(self.loops, self.loop(axis), factor, self._names(names, 2))
        self.set_loops(loops)
        return Variable(outer), Variable(inner)

    @recorded
    def tile(
        self, x: Variable, y: Variable, fx: int, fy: int, names: Sequence[str] | None = None
    ) -> tuple[Variable, ...]:
        """Split two loops, and order the parts as `xo, yo, xi, yi`.

        >>> B = tl.Compute((8, 8), lambda y, x: y + x, name="B")
        >>> s = tl.Schedule(B)
        >>> y, x = s[B].axes
        >>> s[B].tile(y, x, 2, 4)
        (yo, xo, yi, xi)
        """
        first, second = self._distinct([x, y], "tile")
        given = self._names(names, 4)
        loops, xo, xi = self._split(self.loops, first, fx, given[::2])
        loops, yo, yi = self._split(loops, second, fy, given[1::2])
        self.set_loops(loops.reorder([xo, yo, xi, yi]))
        return tuple(map(Variable, (xo, yo, xi, yi)))

    @recorded
    def fuse(self, outer: Variable, inner: Variable, names: str | Sequence[str] | None = None) -> Variable:
        """Replace a loop and the one just inside it by a single loop.

        >>> B = tl.Compute((8, 8), lambda y, x: y + x, name="B")
        >>> s = tl.Schedule(B)
        >>> y, x = s[B].axes
        >>> stage = s[B].parallel(s[B].fuse(y, x))
        """
        a, b = self._distinct([outer, inner], "fuse")
        between = [loop for loop in self.loops.nest if loop in (a, b) or self._lies_between(loop, a, b)]
        if between != [a, b]:
            raise ScheduleError(
                f"cannot fuse {a} and {b} of {self.name}: {b} is not the loop just inside {a}. "
                f"The loops are {listed(self.loops.nest)}; reorder them first."
            )
        for loop in (a, b):
            if loop in self.loops.kinds:
                raise ScheduleError(
                    f"cannot fuse loop {loop} of {self.name}: it is marked {self.loops.kind(loop)}. "
                    "Fuse first, then mark the fused loop."
                )
        loops, whole = self.loops.fuse(a, b, *self._names(names, 1))
        self.set_loops(loops)
        return Variable(whole)

    @recorded
    def reorder(self, *axes: Variable) -> Stage:
        """Permute the named loops among their own places, outermost first.

        >>> B = tl.Compute((8, 8), lambda y, x: y + x, name="B")
        >>> s = tl.Schedule(B)
        >>> y, x = s[B].axes
        >>> stage = s[B].reorder(x, y)  # down the columns
        """
        return self.set_loops(self.loops.reorder(self._distinct(list(axes), "reorder")))

    @recorded
    def vectorize(self, axis: Variable, lanes: int | None = None) -> Stage:
        """Run a loop's steps as a vector's lanes. With `lanes`, split first; `axis` is then the outer.

        >>> B = tl.Compute((8, 8), lambda y, x: y + x, name="B")
        >>> s = tl.Schedule(B)
        >>> y, x = s[B].axes
        >>> stage = s[B].vectorize(x, 4)
        >>> "# vector of 4" in tl.lower(s).script()
        True
        """
        return self._mark(axis, LoopKind.VECTORIZE, lanes)

    @recorded
    def unroll(self, axis: Variable, factor: int | None = None) -> Stage:
        """Write out a loop's steps. With `factor`, split first; `axis` is then the outer loop.

        >>> B = tl.Compute((8, 8), lambda y, x: y + x, name="B")
        >>> s = tl.Schedule(B)
        >>> y, x = s[B].axes
        >>> stage = s[B].unroll(x, 2)
        >>> "# unrolled" in tl.lower(s).script()
        True
        """
        return self._mark(axis, LoopKind.UNROLL, factor)

    @recorded
    def parallel(self, axis: Variable) -> Stage:
        """Share a loop's steps among the threads.

        >>> B = tl.Compute((8, 8), lambda y, x: y + x, name="B")
        >>> s = tl.Schedule(B)
        >>> y, x = s[B].axes
        >>> stage = s[B].parallel(y)
        >>> "for y in range(8):  # parallel" in tl.lower(s).script()
        True
        """
        return self._mark(axis, LoopKind.PARALLEL, None)

    @recorded
    def bands(self, axis: Variable, size: int, steps: int) -> Stage:
        """Let a recurrence take `steps` steps in each band of `size` steps of a loop, in the cache.

        >>> heat = tl.Recurrence((64, 1000), lambda U, t, i: (U[t - 1, i - 1] + U[t - 1, i + 1]) / 2 + 1)
        >>> s = tl.Schedule(heat)
        >>> stage = s[heat].bands(s[heat].axes[1], size=100, steps=16)
        """
        bands = Bands(self.loop(axis), self._count(size, "size"), self._count(steps, "number of steps"))
        check_bands(self.body, self.loops, bands)
        self.banding = bands
        return self

    @recorded
    def checkpoint(self) -> Stage:
        """Keep about the square root of a recurrence's steps, and take the others again for each reader.

        >>> U = tl.Recurrence((10_000, 8), lambda U, t, i: tl.sin(U[t - 1, i] + i), name="U")
        >>> s = tl.Schedule(tl.Compute((10_000,), lambda t: U[9999 - t, 3]))
        >>> stage = s[U].checkpoint()
        >>> "U = np.empty((102, 8)," in tl.lower(s).script()
        True
        """
        self._refuse_for_output(f"checkpoint {self.name}")
        if not (self.body.sweep and lookback_of(self.body)):
            raise ScheduleError(
                f"cannot checkpoint {self.name}: that takes a recurrence that reads a bounded number of "
                "steps back."
            )
        self.compute_level, self.stored_apart, self.has_checkpoints = None, False, True
        return self

    @recorded
    def compute_at(self, stage: Stage | Tensor, axis: Variable) -> Stage:
        """In each step of that loop, compute just the region that the step reads.

        >>> P = tl.Compute((9,), lambda i: i * i, name="P")
        >>> Q = tl.Compute((8,), lambda i: P[i + 1] - P[i], name="Q")
        >>> s = tl.Schedule(Q)
        >>> stage = s[P].compute_at(Q, s[Q].axes[0])
        >>> "P = np.empty(2," in tl.lower(s).script()
        True
        """
        self.compute_level, self.inlined = self._level("compute", stage, axis), False
        return self

    @recorded
    def compute_root(self) -> Stage:
        """Compute all of it before its readers.

        >>> padded = tl.pad(tl.Placeholder((8,)), 1)  # which starts inlined
        >>> s = tl.Schedule(tl.Compute((8,), lambda i: padded[i] + padded[i + 2]))
        >>> stage = s[padded].compute_root()
        """
        self.compute_level, self.inlined = None, False
        return self

    @recorded
    def store_at(self, stage: Stage | Tensor, axis: Variable) -> Stage:
        """Keep its storage across the loops inside that one, and compute only what they have not yet.

        >>> P = tl.Compute((9,), lambda i: i * i, name="P")
        >>> Q = tl.Compute((8,), lambda i: P[i + 1] - P[i], name="Q")
        >>> s = tl.Schedule(Q)
        >>> strip, i = s[Q].split(s[Q].axes[0], 4)
        >>> stage = s[P].compute_at(Q, i).store_at(Q, strip)
        """
        self.store_level, self.stored_apart = self._level("store", stage, axis), True
        return self

    @recorded
    def store_root(self) -> Stage:
        """Keep its storage across all the loops around it.

        >>> P = tl.Compute((9,), lambda i: i * i, name="P")
        >>> Q = tl.Compute((8,), lambda i: P[i + 1] - P[i], name="Q")
        >>> s = tl.Schedule(Q)
        >>> stage = s[P].compute_at(Q, s[Q].axes[0]).store_root()
        >>> "P[i % 2]" in tl.lower(s).script()
        True
        """
        self.store_level, self.stored_apart = None, True
        return self

    @recorded
    def inline(self) -> Stage:
        """Store nothing, and put its formula in place of each read. A short reduction is written out.

        >>> P = tl.Compute((9,), lambda i: i * i, name="P")
        >>> Q = tl.Compute((8,), lambda i: P[i + 1] - P[i], name="Q")
        >>> s = tl.Schedule(Q)
        >>> stage = s[P].inline()
        >>> "P[" in tl.lower(s).script()
        False
        """
        self._refuse_for_output(f"inline {self.name}")
        body = self.body
        if not body.can_inline:
            what = "a recurrence" if body.sweep else "a reduction"
            raise ScheduleError(
                f"cannot inline {self.name}: it is {what}, which needs loops of its own. "
                "Use compute_at with the innermost loop of its reader."
            )
        if self.is_shaped:
            raise ScheduleError(
                f"cannot inline {self.name}: that would drop the steps on its loops and storage. "
                "Leave them out, or use compute_at."
            )
        self.compute_level, self.inlined = None, True
        return self

    @recorded
    def gather(self) -> Stage:
        """Give a Scatter a loop over each dimension, in which an element collects what goes to it.

        >>> k = tl.ReduceAxis(3)
        >>> s = tl.Schedule(spread := tl.Scatter((6,), 2 * k, k + 1, axis=k))
        >>> stage = s[spread].gather().parallel(s[spread].axes[0])
        >>> tl.build(s)()
        array([1, 0, 2, 0, 3, 0])
        """
        if self.is_shaped or not (body := as_gather(self.body)):
            raise ScheduleError(
                f"cannot gather {self.name}: that takes a Scatter with no steps yet, whose indices are like "
                "2 * y + dy or y // 2, with no axis in two of them and nothing that depends on data."
            )
        self.body = body
        self.loops = self.plain_loops = body.plain_loops()
        return self

    @recorded
    def compute_with(self, sibling: Stage | Tensor) -> Stage:
        """Compute it in the loops of a stage of the same shape, which both then share.

        >>> A = tl.Placeholder((8,))
        >>> s = tl.Schedule([sine := tl.ops.sin(A), cosine := tl.ops.cos(A)])
        >>> stage = s[cosine].compute_with(sine)
        >>> tl.lower(s).script().count("for ")
        1
        """
        schedule, leader = self.schedule, self.schedule[sibling]
        refusal = f"cannot compute {self.name} with {leader.name}"
        self._check_can_follow(leader, refusal)
        leader.body, renamed = merge_bodies(leader.body, self.body, refusal)
        aliases = {old: new for old, new in renamed.items() if old not in leader.loops.origins}
        leader.loops, leader.plain_loops = (
            dataclasses.replace(each, aliases={**each.aliases, **aliases})
            for each in (leader.loops, leader.plain_loops)
        )
        leader.inlined = False
        leader.block_loop = leader.block_loop if leader.block_loop is self.block_loop else None
        leader.hoisted += self.hoisted
        return schedule.add(leader)

    @recorded
    def layout(self, *dimensions: Expr) -> Stage:
        """Order its storage, outermost first: `layout(j // 16, i, j % 16)` makes panels of 16 columns.

        >>> P = tl.Compute((2, 8), lambda y, x: y + x, name="P")
        >>> s = tl.Schedule(P.sum(axis=0))
        >>> stage = s[P].layout(*reversed(s[P].axes))
        >>> "P = np.empty((8, 2)," in tl.lower(s).script()
        True
        """
        self._refuse_for_output(f"lay out {self.name}")
        entries = [entry.node if isinstance(entry, Expr) else entry for entry in dimensions]
        self.parts = parse_layout(entries, self.body.axes, self.name)
        return self

    @recorded
    def prefetch(self, tensor: Stage | Tensor, axis: Variable, distance: int = 1) -> Stage:
        """In each step of a loop, start to fetch what the step `distance` later reads or writes.

        >>> A = tl.Placeholder(("H", 64))
        >>> s = tl.Schedule(B := A * 2)
        >>> stage = s[B].prefetch(A, s[B].axes[0], distance=2)
        """
        buffer = self.schedule.buffer(tensor)
        self.prefetches += (
            PrefetchDirective(buffer, self.loop(axis), self._count(distance, "distance", least=0)),
        )
        return self

    @recorded
    def stream(self, min_bytes: int | None = None) -> Stage:
        """Write its vectors past the caches, which pays for a tensor that is far larger than they are.

        With `min_bytes`, do so only in calls where the tensor is at least that large.

        >>> B = tl.Compute((8, 8), lambda y, x: y + x, name="B")
        >>> s = tl.Schedule(B)
        >>> y, x = s[B].axes
        >>> stage = s[B].vectorize(x, 8).stream()
        """
        size = make.mul(
            functools.reduce(make.mul, self.body.shape, make.ONE), self.body.buffers[0].dtype.itemsize
        )
        self.streaming = TRUE if min_bytes is None else make.ge(size, self._count(min_bytes, "size"))
        return self

    @recorded
    def specialize(self, condition: Expr | bool) -> Stage:
        """Compile it, with what is computed inside it, once more for calls whose sizes meet a condition.

        >>> N = tl.Dim("N")
        >>> s = tl.Schedule(B := tl.Placeholder((100, N)) * 2)
        >>> stage = s[B].specialize(N == 3)
        >>> "if N == 3:" in tl.lower(s).script()
        True
        """
        if not isinstance(condition, Expr | bool):
            raise ScheduleError(
                f"cannot specialize {self.name}: expected a condition on sizes, such as N == 3, "
                f"found {type(condition).__name__}."
            )
        if isinstance(condition, Expr):  # on static sizes it is a bool, and they are known anyway
            check_specialization(condition.node, self.schedule.sizes(), self.name)
            self.specializations = tuple(dict.fromkeys([*self.specializations, condition.node]))
        return self

    def loop(self, axis: object) -> Var:
        """The present loop that a handle names."""
        var = axis.node if isinstance(axis, Variable) else None
        if var is None:
            raise ScheduleError(
                f"expected a loop of {self.name}, found {type(axis).__name__}. The loops of {self.name} are: "
                f"{listed(self.loops.order)}. Pass each by itself, from s[{self.name}].axes or from the step "
                "that made it."
            )
        if (loop := self.loops.resolve(var)) in self.loops.order:
            return loop
        if var in self.loops.origins:
            problem = f"loop {var} of {self.name} has been split or fused."
        elif owners := [
            n for n, b in enumerate(self.hoisted) if var in self.schedule.stages[b].loops.origins
        ]:
            problem = (
                f"{var} is not a loop of {self.name}: its reduction is a stage of its own. "
                f"Schedule it through s[s[{self.name}].reductions[{owners[0]}]]."
            )
        else:
            others = [stage.name for stage in self.schedule.all_stages() if var in stage.loops.order]
            owner = others[0] if others else "another schedule or tensor"
            problem = f"this {var} is not a loop of {self.name}, but of {owner}."
        raise ScheduleError(f"{problem} The loops of {self.name} are: {listed(self.loops.order)}.")

    def set_loops(self, loops: Loops) -> Stage:
        check_loops(self.body, loops)
        self.loops = loops
        return self

    def _lies_between(self, loop: Var, a: Var, b: Var) -> bool:
        at = self.loops.nest.index
        return min(at(a), at(b)) < at(loop) < max(at(a), at(b))

    def _distinct(self, axes: list[Variable], step: str) -> list[Var]:
        loops = list(map(self.loop, axes))
        for n, loop in enumerate(loops):
            if loop in loops[:n]:
                raise ScheduleError(f"{step} names loop {loop} of {self.name} twice.")
        return loops

    def _count(self, given: int, role: str, least: int = 1) -> int:
        whole = hasattr(type(given), "__index__") and not isinstance(given, bool | Expr | Tensor)
        if not whole or not least <= operator.index(given) <= MAX_SIZE:
            raise ScheduleError(
                f"a {role} for {self.name} must be an integer from {least} to 2**40, found {given!r}."
            )
        return operator.index(given)

    def _names(self, given: object, count: int) -> Sequence[str]:
        if given is None:
            return ()
        names = given if isinstance(given, tuple | list) else [given]
        if len(names) != count or not all(isinstance(name, str) and name for name in names):
            example = {1: '"pixel"', 2: '("block", "row")', 4: '("yo", "xo", "yi", "xi")'}[count]
            raise ScheduleError(
                f"names= takes a string for each new loop of {self.name}, as in names={example}, "
                f"found {given!r}."
            )
        return list(map(str, names))

    def _split(
        self, loops: Loops, loop: Var, factor: int, names: Sequence[str] = ()
    ) -> tuple[Loops, Var, Var]:
        if loops.kind(loop) in (LoopKind.UNROLL, LoopKind.VECTORIZE):
            raise ScheduleError(
                f"cannot split loop {loop} of {self.name}: it is marked {loops.kind(loop)}. "
                "Split first, then mark a part."
            )
        count = self._count(factor, "factor")
        if (stride := loops.stride(loop) * count) > MAX_SIZE:
            raise ScheduleError(
                f"cannot split loop {loop} of {self.name} by {count}: each outer step would cover "
                f"{stride} elements, and the limit is 2**40. Use smaller factors."
            )
        return loops.split(loop, count, names)

    def _has_its_final_extent(self, loop: Var) -> bool:
        """A producer's region is not known until the schedule is whole."""
        extents = self.body.extents
        return all(
            is_size(extents[axis]) and (self.is_output or axis in self.body.reduce_axes)
            for axis in self.loops.origins[loop]
        )

    def _mark(self, axis: Variable, kind: LoopKind, count: int | None) -> Stage:
        loops, loop = self.loops, self.loop(axis)
        if count is not None:
            whole = loop
            loops, outer, loop = self._split(loops, whole, count)
            loops = dataclasses.replace(loops, aliases={**loops.aliases, whole: outer})
            check_width(kind, whole, self.name, count, count)
        elif loops.kinds.get(loop, kind) is not kind:
            raise ScheduleError(
                f"cannot mark loop {loop} of {self.name} {kind}: it is marked {loops.kind(loop)} already. "
                "Split it first, and mark each part."
            )
        elif kind is not LoopKind.PARALLEL and self._has_its_final_extent(loop):
            extent = loops.expand(self.body.extents).extents[loop]
            check_width(kind, loop, self.name, extent, Facts().greatest(Linear.of(extent)))
        return self.set_loops(loops.mark(loop, kind))

    def _level(self, verb: str, stage: Stage | Tensor, axis: Variable) -> LoopLevel:
        consumer = self.schedule[stage]
        if consumer is not self and self.schedule.depends_on(self, consumer):
            raise ScheduleError(
                f"cannot {verb} {self.name} inside {consumer.name}: {self.name} reads {consumer.name}, so "
                "they are the "
                "wrong way round. The producer goes inside its reader: "
                f"s[{consumer.name}].{verb}_at({self.name}, loop), "
                f"with a loop of {self.name}: {listed(self.loops.order)}."
            )
        self._refuse_for_output(f"{verb} {self.name} inside {consumer.name}")
        if not self.schedule.depends_on(consumer, self):
            users = [s.name for s in self.schedule.all_stages() if self.schedule.depends_on(s, self)]
            raise ScheduleError(
                f"cannot {verb} {self.name} inside {consumer.name}, which does not use it. "
                f"The stages that do are: {listed(users)}."
            )
        return LoopLevel(consumer, consumer.loop(axis))

    def waits_for(self, other: Stage) -> bool:
        """Whether it needs more of the other than the element at its own index."""
        schedule = self.schedule
        if any(each is not other and schedule.depends_on(each, other) for each in schedule.producers(self)):
            return True
        return other in schedule.producers(self) and not reads_own_index(self.body, other.body)

    def _check_can_follow(self, leader: Stage, refusal: str) -> None:
        schedule = self.schedule
        if leader is self or schedule.depends_on(leader, self) or self.waits_for(leader):
            raise ScheduleError(
                f"{refusal}: one needs the other. Use compute_at for a producer and its reader."
            )
        check_same_domain(leader.body, self.body, refusal)
        levels = [level for s in schedule.all_stages() for level in (s.compute_level, s.store_level) if level]
        if self.is_shaped or self.compute_level or any(level.stage is self for level in levels):
            raise ScheduleError(
                f"{refusal}: {self.name} takes the loops and place of {leader.name}, which would drop the "
                f"steps that name its own. Call compute_with first, then schedule {leader.name}."
            )
        if self.is_output and (leader.compute_level or leader.parts or leader.has_checkpoints):
            raise ScheduleError(f"{refusal}: it is an output, but {leader.name} has been placed or laid out.")

    def _refuse_for_output(self, action: str) -> None:
        if self.is_output:
            raise ScheduleError(
                f"cannot {action}: it is an output, so all of it goes to the caller's "
                f"array. Use s.cache_write({self.name}) to get a stage that you can place and lay out."
            )
