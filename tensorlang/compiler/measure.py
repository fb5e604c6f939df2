"""How fast a kernel runs, and where its time goes."""

from __future__ import annotations

import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorlang.arith.numeric import is_index_arithmetic, value_at
from tensorlang.auto.regions import join_regions
from tensorlang.compiler.compile import load_function
from tensorlang.compiler.link import link
from tensorlang.compiler.recipe import schedule_of
from tensorlang.errors import ArgumentError
from tensorlang.ir import plain
from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Binary, Buffer, Call, Int, Load, Op, Var
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.guards import scope_nodes
from tensorlang.ir.loops import loops_in
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import brief_label, label
from tensorlang.ir.program import Program, Recipe
from tensorlang.ir.stmt import For, LoopKind, Stmt, Store, block, statements_of
from tensorlang.ir.traverse import rewrite
from tensorlang.ir.types import INDEX, INT64
from tensorlang.lang.arguments import as_argument
from tensorlang.lang.tensor import Tensor
from tensorlang.lowering.pipeline import lower_schedule
from tensorlang.reference.sizes import bind_sizes, shape_at, size_at
from tensorlang.runtime.kernel import LoadedKernel
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage
from tensorlang.target import Target

_SHORTEST_BATCH = 2e-4  # seconds; a shorter one would mostly time the clock
_FEWEST_BATCHES = 3


def show_seconds(seconds: float) -> str:
    scale, unit = next(
        (pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= pair[0]), (1e-9, "ns")
    )
    return f"{seconds / scale:.3g} {unit}" if seconds / scale < 999.5 else f"{seconds / scale:.0f} {unit}"


@dataclass(frozen=True, repr=False)
class Timing:
    """The median time of a call. Operations are those of the definition; bytes are each array's, once."""

    seconds: float
    operations: int | None  # None for a kernel that was built from loops, or whose extents are data
    bytes: int

    @property
    def gflops(self) -> float | None:
        return None if self.operations is None else self.operations / self.seconds / 1e9

    @property
    def gbps(self) -> float:
        return self.bytes / self.seconds / 1e9

    def __repr__(self) -> str:
        rate = "" if self.gflops is None else f", {_rate(self.gflops)} GFLOP/s"
        return f"{show_seconds(self.seconds)}{rate}, {_rate(self.gbps)} GB/s"


def _rate(value: float) -> str:
    return f"{value:.1f}" if value >= 1 else f"{value:.2g}"


@dataclass(frozen=True, repr=False)
class StageTimes:
    """The seconds that each stage takes of one call on one thread. Inlined stages count in their readers."""

    stages: tuple[tuple[str, float], ...]

    def __repr__(self) -> str:
        total = sum(seconds for _, seconds in self.stages)
        width = max(len("total"), *(len(name) for name, _ in self.stages))
        rows = [*self.stages, ("total", total)]
        return "\n".join(f"{name:{width}}  {show_seconds(t):>9}  {t / (total or 1):6.1%}" for name, t in rows)


def check_seconds(seconds: object) -> float:
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise ArgumentError(f"seconds must be a finite number that is not negative, found {seconds!r}.")
    return seconds


def median_seconds(call: Callable[[], object], seconds: float) -> float:
    """Of one call, over about that long."""
    deadline, calls = time.perf_counter() + check_seconds(seconds), 1
    times: list[float] = []
    while len(times) < _FEWEST_BATCHES or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        taken = time.perf_counter() - start
        if taken < _SHORTEST_BATCH:
            calls *= 2
        else:
            times.append(taken / calls)
    return statistics.median(times)


def time_calls(
    kernel: LoadedKernel, program: Program, inputs: Sequence[object], sizes: object, seconds: float
) -> Timing:
    call, compiled = _repeatable(kernel, inputs, sizes), kernel._compiled
    shapes = [(b, as_argument(x, b, "input").shape) for b, x in zip(compiled.inputs, inputs, strict=True)]
    bound = bind_sizes(shapes, compiled.sizes, sizes)
    constants = [x for x in plain.identities(program) if isinstance(x, Buffer) and isinstance(x.source, Data)]
    size = sum(math.prod(shape_at(x, bound)) * x.dtype.itemsize for x in (*compiled.arguments, *constants))
    total: int | None = 0
    for region in program.regions:
        what, own = region.recipe.what, bound | {var: size_at(value, bound) for var, value in region.sizes}
        count = (
            count_operations(Schedule([*map(Tensor, what)]), own, compiled.target)
            if isinstance(what, tuple)
            else None
        )
        total = None if total is None or count is None else total + count
    return Timing(median_seconds(call, seconds), total, size)


def _repeatable(kernel: LoadedKernel, inputs: Sequence[object], sizes: object) -> Callable[[], Any]:
    """A call that fills the same outputs each time."""
    call = functools.partial(kernel, *inputs, **({} if sizes is None else {"sizes": sizes}))
    return functools.partial(call, out=call())


def count_operations(schedule: Schedule, sizes: Mapping[Var, int], target: Target) -> int | None:
    """The arithmetic on data in plain loops, unless data says how long they are.

    An element function counts once, and a fused one twice. An extent that varies counts at its middle.
    """

    def count(roots: Sequence[IRNode]) -> int:
        nodes = [node for node in scope_nodes(roots) if isinstance(node, Binary | Call)]
        arithmetic = [
            node
            for node in nodes
            if node.dtype.bits > 1 and node.dtype != INDEX and (node.variables or node.reads_memory)
        ]
        return sum(2 if isinstance(node, Call) and node.name == "fma" else 1 for node in arithmetic)

    total = 0
    for stage in schedule.all_stages():
        body, point, counts = stage.body, dict(sizes), {}
        if loops_in(*body.expressions):
            return None
        for axis, extent in body.extents.items():
            if not is_index_arithmetic(extent):
                return None
            counts[axis] = max(int(value_at(extent, point)), 0)
            point[axis] = counts[axis] // 2
        elements = math.prod(counts[axis] for axis in body.loop_axes)
        total += elements * math.prod(counts[axis] for axis in body.reduce_axes) * count(body.step)
        if body.reduction:
            total += elements * count(body.values)
    return total


def profile_stages(
    recipe: Recipe, target: Target, inputs: Sequence[object], sizes: object, seconds: float
) -> StageTimes:
    """Build the kernel again on one thread, with a clock around each stage."""
    if (schedule := schedule_of(recipe, target)) is None:
        raise ArgumentError("a kernel that was built from loops has no stages. Build its schedule instead.")
    prepared = schedule.constants()
    timed = [
        s
        for s in schedule.all_stages()
        if not s.inlined and (s.compute_level or s.body.buffers[0] not in prepared)
    ]
    ticks = Buffer("ticks", INT64, (Int(len(timed)),))

    def with_clock(stage: Stage, loops: Stmt) -> Stmt:
        return block(_clocked(ticks, timed.index(stage), statements_of(loops))) if stage in timed else loops

    def serial(node: IRNode) -> IRNode:
        is_parallel = isinstance(node, For) and node.kind is LoopKind.PARALLEL
        return node.replace(kind=LoopKind.SERIAL) if is_parallel else node

    function = lower_schedule(schedule, recipe.inputs, recipe.name, recipe.fast_math, with_clock)
    function = dataclasses.replace(
        function,
        body=rewrite(function.body, serial),
        outputs=(*function.outputs, ticks),
        in_place=frozenset(),
    )
    whole = dict(
        zip(timed, _seconds_by_clock(load_function(function, target), inputs, sizes, seconds), strict=True)
    )
    own = whole.copy()
    for stage in timed:
        if stage.compute_level:  # its time lies within that stage's
            own[schedule[stage.compute_level.stage]] -= whole[stage]
    scale = sum(whole.values()) / (sum(own.values()) or 1)
    names = (", ".join(label(buffer.name) for buffer in stage.body.buffers) for stage in timed)
    return StageTimes(tuple(zip(names, (own[stage] * scale for stage in timed), strict=True)))


@in_default_float_mode
def profile_regions(
    program: Program, target: Target, inputs: Sequence[object], sizes: object, seconds: float
) -> StageTimes:
    """Link the program again with a clock around each region, which meets the caches as in a real call."""
    program = join_regions(program, target)
    ticks = Buffer("ticks", INT64, (Int(len(program.regions)),))
    program = dataclasses.replace(program, outputs=(*program.outputs, ticks))
    arrays = plain.dump(program).attachments
    kernel = LoadedKernel(
        link(program, target, arrays, instrument=functools.partial(_clocked, ticks)), arrays
    )
    names = (f"{n:3} {brief_label(region.recipe.name)}" for n, region in enumerate(program.regions))
    return StageTimes(tuple(zip(names, _seconds_by_clock(kernel, inputs, sizes, seconds), strict=True)))


def _clocked(ticks: Buffer, n: int, statements: Sequence[Stmt]) -> list[Stmt]:
    so_far = Load(ticks, (Int(n),))
    before, after = (
        Store(ticks, so_far.indices, Binary(op, so_far, Call("clock", (so_far,)))) for op in (Op.SUB, Op.ADD)
    )
    return [before, *statements, after]


def _seconds_by_clock(
    kernel: LoadedKernel, inputs: Sequence[object], sizes: object, seconds: float
) -> list[float]:
    """A call's time, shared out by the ticks that it adds to its last output."""
    call = _repeatable(kernel, inputs, sizes)
    ticks = call()[-1]
    ticks[:] = 0
    return list((median_seconds(call, seconds) * ticks / max(ticks.sum(), 1)).tolist())
