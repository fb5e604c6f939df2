"""Expressions, computed at a batch of points at once."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from tensorlang.errors import ArgumentError, BoundsError, TensorlangError
from tensorlang.ir.expr import (
    Binary,
    Buffer,
    Call,
    Cast,
    Expr,
    Float,
    Int,
    Load,
    Reduced,
    Reduction,
    Select,
    Var,
    View,
)
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import MAX_SIZE
from tensorlang.lang import reference
from tensorlang.lang.evaluation.batch import SOUND, Batch, Faults, chosen, earliest, with_rank
from tensorlang.lang.evaluation.fold import Fold, Result, Scope, Task, complete
from tensorlang.lang.evaluation.plan import FoldPlan, Plan
from tensorlang.lang.reference import Array

_LARGEST_BATCH = 1 << 16  # points; a few such arrays fit in the cache
_LIVE_VALUES = 1 << 25  # should every node's batch be alive at once
_REMEMBERED_BYTES = 1 << 27

Pick = Callable[[Array], int]  # an array's element at the point that is at fault


class Fault(Exception):
    """The fault of that number reached a tensor. A second run, told the number, raises the error itself."""


class Interpreter:
    """For the expressions of the tensor called `name`."""

    def __init__(
        self,
        name: str,
        expressions: Sequence[Expr],
        arrays: Mapping[Buffer, Array],
        sizes: Mapping[Var, int],
        fault_to_explain: int = -1,
    ) -> None:
        self.name, self.arrays, self.fault_to_explain = label(name), arrays, fault_to_explain
        self.sizes: Scope = {var: Batch(np.array(size, np.int64)) for var, size in sizes.items()}
        nodes = list(walk(*expressions))
        self.batch_size = min(max(_LIVE_VALUES // len(nodes), 64), _LARGEST_BATCH)
        self.folds: dict[Reduction, FoldPlan] = {}
        for node in nodes:
            if isinstance(node, Reduction):
                self.folds[node] = FoldPlan(node, self.folds)
        self.faults_numbered = 0
        self.remembered: OrderedDict[Hashable, tuple[list[Batch], int]] = OrderedDict()
        self.remembered_bytes = 0

    def invariants(self, nodes: Sequence[Expr]) -> Scope:
        """The values of expressions that mention no variable but sizes."""
        values = complete(self.run(Plan(nodes, None, self.folds), self.sizes))
        return dict(zip(nodes, values, strict=True))

    def run(self, plan: Plan, scope: Scope) -> Task[list[Batch]]:
        values = dict(scope)
        for node, operands, spent in plan.steps:
            if isinstance(node, Reduced):
                values[node] = yield self._reduced(node, values)
            else:
                values[node] = self._element(node, [values[operand] for operand in operands])
            for operand in spent:
                del values[operand]
        return [values[root] for root in plan.roots]

    def _element(self, node: Expr, operands: list[Batch]) -> Batch:
        arrays = [operand.data for operand in operands]
        faults = [operand.faults for operand in operands]
        match node:
            case Binary(op):
                data = reference.binary(op, *arrays)
            case Load(buffer):
                data, outside = self._load(self.arrays[buffer], buffer.name, arrays)
                faults.append(outside)
            case Select():
                data = np.where(arrays[0], arrays[1], arrays[2])
                faults = [faults[0], chosen(arrays[0], faults[1], faults[2])]
            case Cast(dtype, value):
                data = reference.cast(arrays[0], value.dtype, dtype)
            case Call(name):
                data = reference.call(name, node.dtype, *arrays)
            case View(dtype):
                data = np.asarray(arrays[0]).view(dtype.numpy)
            case Int(number, dtype):
                data = np.array(dtype.wrap(number), dtype.numpy)
            case _:
                assert isinstance(node, Float), f"a definition holds no {type(node).__name__}"
                data = np.array(node.value, node.dtype.numpy)
        return Batch(data, earliest(faults))

    def _load(self, array: Array, name: str, indices: list[Array]) -> tuple[Array, Faults]:
        faults = self.outside(f"reads {label(name)}", array.shape, indices)
        if faults is None:
            return array[tuple(indices)], None
        if not array.size:
            return np.zeros((), array.dtype), faults
        nearest = [np.clip(index, 0, size - 1) for index, size in zip(indices, array.shape, strict=True)]
        return array[tuple(nearest)], faults

    def outside(self, access: str, shape: tuple[int, ...], indices: Sequence[Array]) -> Faults:
        """A fault at each point whose indices lie outside the shape."""
        beyond = [
            (index < 0) | (index >= size)
            for index, size in zip(indices, shape, strict=True)
            if not (index.min() >= 0 and index.max() < size if index.ndim else 0 <= int(index) < size)
        ]
        if not beyond:
            return None

        def error(pick: Pick) -> TensorlangError:
            return BoundsError(
                f"{self.name} {access}[{', '.join(str(pick(index)) for index in indices)}], which is outside "
                f"its shape {shape}. Keep the index in range with tl.clip, tl.where or tl.pad."
            )

        points = np.broadcast_shapes(*(index.shape for index in indices))
        return self._numbered(np.broadcast_to(functools.reduce(np.logical_or, beyond), points), error)

    def empty(self, reduction: Reduction, is_empty: Array) -> Faults:
        """A fault at each point where a reduction that needs an element has none."""

        def error(_: Pick) -> TensorlangError:
            ranges = " and ".join(
                f"{a} < {e}" for a, e in zip(reduction.axes, reduction.extents, strict=True)
            )
            return ArgumentError(
                f"{self.name} takes the {reduction.combiner.name} over {ranges}, which is empty, so it has "
                "no value. Guard it with tl.where, or use tl.reduce with an initial value."
            )

        return self._numbered(is_empty, error) if is_empty.any() else None

    def too_long(self, extent: Expr, steps: Array) -> Faults:
        """A fault at each point where data gives an extent that no axis may have."""

        def error(_: Pick) -> TensorlangError:
            return BoundsError(f"{self.name} reduces over the extent {extent}, which is over 2**40.")

        is_unsigned = isinstance(extent, Cast) and extent.value.dtype.numpy == np.uint64
        is_over = np.asarray((steps.astype(np.uint64) if is_unsigned else steps) > MAX_SIZE)
        return self._numbered(is_over, error) if is_over.any() else None

    def _numbered(self, bad: Array, error: Callable[[Pick], TensorlangError]) -> Faults:
        first = self.faults_numbered
        self.faults_numbered += bad.size
        if first <= self.fault_to_explain < self.faults_numbered:
            place = self.fault_to_explain - first
            raise error(lambda array: int(np.broadcast_to(array, bad.shape).flat[place]))
        return np.where(bad, np.arange(first, self.faults_numbered).reshape(bad.shape), SOUND)

    def _reduced(self, node: Reduced, values: Scope) -> Task[Batch]:
        plan = self.folds[node.reduction]
        shape = np.broadcast_shapes(*(values[var].data.shape for var in plan.variables))
        # Dimensions that it does not use are dropped, or nested reductions would run out of them.
        unused = tuple(n for n, length in enumerate(shape) if length == 1)
        points = tuple(length for length in shape if length != 1)

        def squeezed(array: Array) -> Array:
            extra = max(array.ndim - len(shape), 0)
            return with_rank(array.reshape(array.shape[extra:]), len(shape)).squeeze(unused)

        scope = {part: values[part].arranged(squeezed) for part in plan.captured}
        places = [scope[var].data for var in plan.variables]
        key = (node.reduction, *((place.shape, place.tobytes()) for place in places))
        if key in self.remembered:
            self.remembered.move_to_end(key)
            members = self.remembered[key][0]
        else:
            members = yield from Fold(self, plan, scope, points).result()
            self._remember(key, members, places)
        return members[node.position].arranged(lambda array: np.broadcast_to(array, points).reshape(shape))

    def _remember(self, key: Hashable, members: list[Batch], places: list[Array]) -> None:
        """Other batches meet the same reduction at the same points when it does not use every index."""
        cost = sum(1024 + array.nbytes for array in (*places, *(member.data for member in members)))
        self.remembered[key] = members, cost
        self.remembered_bytes += cost
        while self.remembered_bytes > _REMEMBERED_BYTES:
            self.remembered_bytes -= self.remembered.popitem(last=False)[1][1]


def sound(batch: Batch) -> Array:
    if batch.faults is not None and (number := int(batch.faults.min())) < SOUND:
        raise Fault(number)
    return batch.data


def interpret(
    work: Callable[[Interpreter], Result],
    name: str,
    expressions: Sequence[Expr],
    arrays: Mapping[Buffer, Array],
    sizes: Mapping[Var, int],
) -> Result:
    """Run `work`, and turn a fault that it meets into the error that the user should see."""
    with np.errstate(all="ignore"):
        try:
            return work(Interpreter(name, expressions, arrays, sizes))
        except Fault as fault:
            (number,) = fault.args
        work(Interpreter(name, expressions, arrays, sizes, number))
    raise AssertionError("the second run meets the same faults as the first")


def integer_value(size: Expr, sizes: Mapping[Var, int]) -> int:
    def work(interpreter: Interpreter) -> int:
        return int(sound(interpreter.invariants([size])[size]))

    return interpret(work, "a size", [size], {}, sizes)
