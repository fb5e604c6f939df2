"""What the scheduler knows: the machine, the usual sizes, and how a stage computes and reads."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tensorlang.arith.numeric import is_index_arithmetic, value_at
from tensorlang.auto.hints import usual_extent
from tensorlang.ir import make
from tensorlang.ir.definition import Data, Input
from tensorlang.ir.expr import Binary, Buffer, Call, Cast, Expr, Int, Load, Op, Select, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import substitute, walk
from tensorlang.ir.types import BOOL, INDEX
from tensorlang.mathlib.cost import cost
from tensorlang.schedule.body import Body
from tensorlang.target import Target

TASK_WORK = 1 << 16  # scalar operations that are worth handing to another thread
DENSE_STRIDE = 4  # the longest at which a vector is read with loads and shuffles
MOST_LANES = 128


@dataclass(frozen=True)
class Knobs:
    """The choices that analysis leaves open. The defaults are the scheduler's own; `tune` tries others."""

    vectors: float = 1  # each of these five scales what analysis chose
    rows: float = 1
    block: float = 1
    depth: float = 1
    recompute: float = 1
    tile_rank: int = 0  # of a contraction's register tile, among the best by estimate
    stream: bool | None = None
    prefetch: bool = True
    threads: bool = True
    fuse: bool = True


@dataclass(frozen=True)
class Setting:
    target: Target
    sizes: Mapping[Var, int]  # the usual value of every size
    constants: frozenset[Buffer]  # the tensors that are known when the kernel is built
    knobs: Knobs

    def usual(self, size: Expr) -> int:
        """An extent at the usual sizes. One that depends on other indices or on data is a guess."""
        return usual_extent(size, self.sizes)

    def elements(self, buffer: Buffer) -> int:
        return math.prod(map(self.usual, buffer.shape))

    def bytes(self, buffer: Buffer) -> int:
        return self.elements(buffer) * buffer.dtype.itemsize

    def is_large(self, buffer: Buffer) -> bool:
        """Whether it is far more than a core's own caches hold."""
        return self.bytes(buffer) > 4 * self.target.l2_bytes


def scaled(count: float, factor: float) -> int:
    return max(round(count * factor), 1)


def power_of_two(limit: float) -> int:
    """The greatest that is not above the limit, or 1."""
    return 1 << max(int(limit).bit_length() - 1, 0)


def even_block(extent: int, most: int, multiple: int = 1) -> int:
    """A block size of about `most` at most that divides the extent into nearly equal parts."""
    parts = math.ceil(extent / max(most // multiple * multiple, multiple))
    return math.ceil(extent / parts / multiple) * multiple


def operations(expressions: Iterable[Expr]) -> int:
    """Roughly how many instructions one element takes, its loads aside."""
    return sum(map(_operations, walk(*expressions)))


def _operations(node: IRNode) -> int:
    match node:
        case Binary(op, a, b) if a.dtype == INDEX:
            return 4 if op in (Op.FLOORDIV, Op.MOD) and not isinstance(b, Int) and not _is_size(node) else 0
        case Binary(Op.DIV | Op.FLOORDIV | Op.MOD, _, b):
            return 2 if isinstance(b, Int) else 5
        case Call(name, args) if node.dtype not in (INDEX, BOOL):
            return cost(name, args[0].dtype)
        case Select(condition) if not condition.reads_memory:
            return 0  # gone from the steady part of a loop
        case Load(_, indices):
            return 8 if any(not is_index_arithmetic(index) for index in indices) else 0
    return int(isinstance(node, Binary | Cast | Select) and node.reads_memory)


def _narrows_scratch(node: IRNode) -> bool:
    """Whether it reads a 64-bit stage as a float, in which type lowering then stores that stage."""
    match node:
        case Cast(dtype, Load(buffer)) if dtype.is_float and buffer.dtype.bits == 64:
            return not isinstance(buffer.source, Input | Data)
    return False


def _is_size(expr: Expr) -> bool:
    return all(var.is_size for var in expr.variables)


class Profile:
    """A body, with its inlined producers in it, over a region of the usual size."""

    def __init__(self, body: Body, setting: Setting, region: Mapping[Var, int] | None = None) -> None:
        self.body, self.setting = body, setting
        self.counts = {axis: setting.usual(extent) for axis, extent in body.extents.items()}
        for axis, count in (region or {}).items():
            self.counts[axis] = min(self.counts[axis], count) if self.is_static(axis) else count
        self.partial = frozenset(region or ())
        self._strides: dict[tuple[Load, Var], float] = {}

    def is_static(self, axis: Var) -> bool:
        return isinstance(self.body.extents[axis], Int)

    def is_whole(self, axis: Var) -> bool:
        return axis not in self.partial

    def is_constant(self, buffer: Buffer) -> bool:
        return buffer in self.setting.constants

    def varies(self, axis: Var) -> bool:
        """Whether it may have more than one step."""
        return self.counts[axis] > 1 or not self.is_static(axis)

    @functools.cached_property
    def axes(self) -> list[Var]:
        return list(filter(self.varies, self.body.loop_axes))

    @functools.cached_property
    def reduce_axes(self) -> list[Var]:
        return list(filter(self.varies, self.body.reduce_axes))

    def points(self, axes: Iterable[Var]) -> int:
        return math.prod(self.counts[axis] for axis in axes)

    def block_size(self, axis: Var, most: int, unit: int) -> int:
        """A multiple of `unit` near `most`, which divides a static axis into nearly equal parts."""
        return (
            even_block(self.counts[axis], most, unit) if self.is_static(axis) else max(most // unit, 1) * unit
        )

    @functools.cached_property
    def step(self) -> tuple[Expr, ...]:
        """What its innermost loop evaluates."""
        reduction = self.body.reduction
        targets = [target for _, target in self.body.targets]
        return (*reduction.values, *reduction.combiner.results, *targets) if reduction else self.body.values

    @functools.cached_property
    def loads(self) -> list[Load]:
        return [node for node in walk(*self.step) if isinstance(node, Load) and node.variables]

    @functools.cached_property
    def cost(self) -> int:
        """Of one step."""
        return operations(self.step) + len(self.loads) + 1

    @functools.cached_property
    def size(self) -> int:
        """Of one step's code, in nodes."""
        return sum(1 for _ in walk(*self.body.expressions)) + self.cost

    @property
    def work(self) -> int:
        return self.points(self.axes + self.reduce_axes) * self.cost

    @functools.cached_property
    def lanes(self) -> int:
        """How many steps fill a register with the widest of its types."""
        varying = [node for node in walk(*self.step) if node.reads_memory and node.variables]
        narrowed = {node.children[0] for node in varying if _narrows_scratch(node)}
        types = {node.dtype for node in varying if isinstance(node, Expr) and node not in narrowed}
        types |= {expr.dtype for expr in self.step}
        widths = [
            4 if t.is_quantized or (t.is_float and t.bits < 32) else t.itemsize for t in types - {INDEX}
        ]
        return self.setting.target.vector_bytes // max(widths, default=4)

    @property
    def has_simple_extents(self) -> bool:
        return all(_is_size(extent) and not extent.reads_memory for extent in self.body.extents.values())

    def sets_an_extent(self, axis: Var) -> bool:
        return any(axis in extent.variables for extent in self.body.extents.values())

    def stride(self, load: Load, axis: Var) -> float:
        """Elements between one step's read and the next one's, away from edges. Infinite if irregular."""
        if (load, axis) not in self._strides:
            total = 0.0
            for index, size in zip(load.indices, load.buffer.shape, strict=True):
                total = total * self.setting.usual(size) + self.slope(index, axis)
            self._strides[load, axis] = abs(total)
        return self._strides[load, axis]

    def slope(self, index: Expr, axis: Var) -> float:
        if (slope := Linear.of(index).slope(axis)) is not None:
            return slope
        if not is_index_arithmetic(index):
            return math.inf
        return (
            self.in_the_middle(substitute(index, {axis: make.add(axis, 2)})) - self.in_the_middle(index)
        ) / 2

    def in_the_middle(self, index: Expr) -> int:
        middle = {axis: count * 3 // 7 for axis, count in self.counts.items()}
        return int(value_at(index, defaultdict(int, {**self.setting.sizes, **middle})))

    def is_dense(self, axis: Var) -> bool:
        """Whether vectors along the axis need no gather."""
        return all(self.stride(load, axis) <= DENSE_STRIDE for load in self.loads)

    def merge(self, outer: Var, inner: Var) -> bool:
        """Whether the two loops can be one, with no division left in any index."""
        pair, extent = {outer, inner}, self.body.extents[inner]
        if any(not pair.isdisjoint(node.variables) for node in self._outside_subscripts):
            return False
        for load in self.loads:
            dimensions = [
                (i, n) for i, n in zip(load.indices, load.buffer.shape, strict=True) if n is not Int(1)
            ]
            using = [at for at, (index, _) in enumerate(dimensions) if pair & index.variables]
            if using and (
                len(using) != 2
                or dimensions[using[0]][0] is not outer
                or dimensions[using[0] + 1] != (inner, extent)
            ):
                return False
        return True

    @functools.cached_property
    def _outside_subscripts(self) -> list[IRNode]:
        """Where the step uses an index as a value."""
        nodes = walk(*self.step, enter=lambda node: not isinstance(node, Load))
        return [node for node in nodes if isinstance(node, Var)]
