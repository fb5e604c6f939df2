"""The values of a Func, at whatever points are read.

It is computed once over a box that probably holds them all, and again at any point outside. So the guess at
the box saves time and decides nothing. A fault at a point counts only if that point is read.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tensorlang.errors import TensorlangError
from tensorlang.ir.definition import Formula, is_func
from tensorlang.ir.expr import Binary, Buffer, Call, Cast, Expr, Int, Load, Op, Reduction, Select, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import postorder, walk
from tensorlang.reference.arithmetic import Array
from tensorlang.reference.batch import SOUND, UNFINISHED, Batch, Faults, chosen, earliest
from tensorlang.reference.faults import FaultFinder, Pick, sound
from tensorlang.reference.fold import complete
from tensorlang.reference.formulas import Points, blocks
from tensorlang.reference.interpreter import Interpreter, Source, interpret
from tensorlang.reference.plan import ExprPlan

Span = tuple[int, int]  # both ends are included

_LARGEST_BOX = 1 << 28  # elements
_SPARSEST = 64  # elements in a box for each read of it
_MONOTONIC: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.MIN: min,
    Op.MAX: max,
}


class FuncValues:
    """A Source."""

    def __init__(
        self,
        func: Buffer,
        formula: Formula,
        arrays: Mapping[Buffer, Array | Source],
        sizes: Mapping[Var, int],
        box: Sequence[Span] | None,
    ) -> None:
        self.func, self.formula, self.arrays, self.sizes, self.box = func, formula, arrays, sizes, box
        shape = [high - low + 1 for low, high in box or ()]
        self.data, self.faults = np.zeros(shape, func.dtype.numpy), np.full(shape, SOUND)
        if box is not None:
            interpreter = self._interpreter(patience=0)
            for points, _ in blocks(dict(zip(formula.axes, shape, strict=True)), interpreter.batch_size):
                place = tuple(points[axis].data for axis in formula.axes)
                indices = [index + low for index, (low, _) in zip(place, box, strict=True)]
                self.data[place], self.faults[place] = self._afresh(indices, interpreter)

    def __call__(self, indices: list[Array], finder: FaultFinder) -> tuple[Array, Faults]:
        spans = list(zip(indices, self.box or (), strict=False))
        place = tuple(index - low for index, (low, _) in spans)
        is_inside = self.box is not None and all(
            low <= x.min() and x.max() <= high for x, (low, high) in spans
        )
        if is_inside and self.faults[place].min() != UNFINISHED:
            data, faults = self.data[place], self.faults[place]
        else:
            data, faults = self._afresh(indices, self._interpreter(finder.patience))
        is_cut_short = np.asarray(faults == UNFINISHED)

        def error(pick: Pick) -> TensorlangError:
            point = [np.array(pick(index)) for index in indices]
            try:
                interpret(lambda each: sound(self._at(point, each)), *self._arguments)
            except TensorlangError as found:
                return found
            raise AssertionError("a point that was at fault in a batch is at fault alone")

        found = finder.among(np.asarray(faults < SOUND) & ~is_cut_short, indices, error)
        return data, earliest([found, chosen(is_cut_short, faults)])

    @property
    def _arguments(self) -> tuple[str, Sequence[Expr], Mapping[Buffer, Array | Source], Mapping[Var, int]]:
        return self.func.name, self.formula.expressions, self.arrays, self.sizes

    def _interpreter(self, patience: int) -> Interpreter:
        finder = FaultFinder(self.func.name, patience=patience)
        return Interpreter(self.formula.expressions, self.arrays, self.sizes, finder)

    def _at(self, indices: Sequence[Array], interpreter: Interpreter) -> Batch:
        plan = ExprPlan([self.formula.value], self.formula.axes, interpreter.folds)
        points: Points = {a: Batch(np.asarray(x)) for a, x in zip(self.formula.axes, indices, strict=True)}
        return complete(interpreter.run(plan, {**interpreter.invariants(plan.captured), **points}))[0]

    def _afresh(self, indices: Sequence[Array], interpreter: Interpreter) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            data, faults = self._at(indices, interpreter)
        return data, np.array(SOUND) if faults is None else faults


def likely_boxes(
    formulas: Mapping[Buffer, Formula], shapes: Mapping[Buffer, Sequence[int]], sizes: Mapping[Var, int]
) -> dict[Buffer, list[Span]]:
    """For each Func that is read densely enough to be worth storing. `formulas` has producers first."""
    boxes: dict[Buffer, list[Span]] = {}
    for tensor, formula in reversed(list(formulas.items())) if any(map(is_func, formulas)) else ():
        own = boxes.get(tensor) if formula.is_func else [(0, size - 1) for size in shapes[tensor]]
        for func, box, count in _reads(formula, own, sizes) if own is not None and _volume(own) else ():
            known = boxes.get(func, box)
            wider = [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(known, box, strict=True)]
            if (
                0
                < _volume(wider)
                <= min(_SPARSEST * max(count, _volume(known) * (func in boxes), 1024), _LARGEST_BOX)
            ):
                boxes[func] = wider
    return boxes


def _volume(box: Sequence[Span]) -> int:
    return math.prod(max(high - low + 1, 0) for low, high in box)


def _reads(
    formula: Formula, box: Sequence[Span], sizes: Mapping[Var, int]
) -> Iterator[tuple[Buffer, list[Span], int]]:
    """Each read of a Func, with its box and about how often it is made."""
    nodes = list(walk(*formula.expressions))
    reductions = (node for node in nodes if isinstance(node, Reduction))
    extents = {
        axis: extent for each in reductions for axis, extent in zip(each.axes, each.extents, strict=True)
    }
    spans: dict[IRNode, Span] = {var: (size, size) for var, size in sizes.items()}
    spans.update(zip(formula.axes, box, strict=True))

    def parts(node: IRNode) -> Sequence[IRNode]:
        if node in spans or isinstance(node, Load):
            return ()
        return [extents[node]] if isinstance(node, Var) and node in extents else _integers(node)

    for read in (node for node in nodes if isinstance(node, Load) and is_func(node.buffer)):
        for node in postorder(list[IRNode](read.indices), parts):
            if node not in spans and isinstance(node, Expr):
                spans[node] = _span(node, [spans[part] for part in parts(node)])
        count = _volume([spans[var] for var in (*formula.axes, *extents) if var in spans])
        yield read.buffer, [spans[index] for index in read.indices], count


def _integers(node: IRNode) -> list[IRNode]:
    return [child for child in node.children if isinstance(child, Expr) and child.dtype.is_integer]


def _span(node: Expr, parts: Sequence[Span]) -> Span:
    match node:
        case Int(value):
            return value, value
        case Var() if parts:
            return 0, parts[0][1] - 1
        case Cast() if parts:
            return max(parts[0][0], node.dtype.lowest), min(parts[0][1], node.dtype.highest)
        case Call("negative"):
            return -parts[0][1], -parts[0][0]
        case Binary(Op.MOD | Op.AND as op) if parts[1][0] > 0:
            return 0, parts[1][1] - (op is Op.MOD)
        case Binary(op) if op in _MONOTONIC or (op is Op.FLOORDIV and parts[1][0] > 0):
            ends = list(itertools.starmap(_MONOTONIC.get(op, operator.floordiv), itertools.product(*parts)))
            return max(min(ends), node.dtype.lowest), min(max(ends), node.dtype.highest)
        case Select():
            return min(low for low, _ in parts), max(high for _, high in parts)
    return node.dtype.lowest, node.dtype.highest
