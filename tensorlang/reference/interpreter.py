"""Expressions, computed at a batch of points at once."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from tensorlang.ir.expr import (
    Binary,
    Buffer,
    Call,
    Cast,
    Checked,
    Complex,
    Expr,
    Final,
    Float,
    Int,
    Load,
    Reduced,
    Reduction,
    Select,
    Var,
    View,
    While,
)
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import walk
from tensorlang.reference import arithmetic
from tensorlang.reference.arithmetic import Array
from tensorlang.reference.batch import UNFINISHED, Batch, Faults, chosen, earliest, with_rank
from tensorlang.reference.faults import Fault, FaultFinder, sound
from tensorlang.reference.fold import Fold, Result, Scope, Task, complete
from tensorlang.reference.loops import run_loop
from tensorlang.reference.plan import ExprPlan, FoldPlan

_LARGEST_BATCH = 1 << 16  # points; a few such arrays fit in the cache
_LIVE_VALUES = 1 << 25  # should every node's batch be alive at once
_REMEMBERED_BYTES = 1 << 27

# What stands for an array whose reads have faults of their own. It takes the indices.
Source = Callable[[list[Array], FaultFinder], tuple[Array, Faults]]


class Interpreter:
    def __init__(
        self,
        expressions: Sequence[Expr],
        arrays: Mapping[Buffer, Array | Source],
        sizes: Mapping[Var, int],
        finder: FaultFinder,
    ) -> None:
        self.arrays, self.finder = arrays, finder
        self.sizes: Scope = {var: Batch(np.array(size, np.int64)) for var, size in sizes.items()}
        nodes = list(walk(*expressions))
        self.batch_size = min(max(_LIVE_VALUES // len(nodes), 64), _LARGEST_BATCH)
        self.folds: dict[Reduction, FoldPlan] = {}
        for node in nodes:
            if isinstance(node, Reduction):
                self.folds[node] = FoldPlan(node, self.folds)
        self.remembered: OrderedDict[Hashable, tuple[list[Batch], int]] = OrderedDict()
        self.remembered_bytes = 0

    def invariants(self, nodes: Sequence[Expr]) -> Scope:
        """The values of expressions that mention no variable but sizes."""
        values = complete(self.run(ExprPlan(nodes, None, self.folds), self.sizes))
        return dict(zip(nodes, values, strict=True))

    def run(self, plan: ExprPlan, scope: Scope) -> Task[list[Batch]]:
        values, last_states = dict(scope), dict[While, list[Batch]]()
        for node, operands, spent in plan.steps:
            if isinstance(node, Reduced):
                values[node] = yield self._reduced(node, values)
            elif isinstance(node, Final):
                if not node.position:
                    step, patience = plan.loops[node.loop], self.finder.patience
                    last_states[node.loop] = yield run_loop(self.run, node.loop, step, values, patience)
                values[node] = last_states[node.loop][node.position]
            else:
                values[node] = self._element(node, [values[operand] for operand in operands])
            for operand in spent:
                del values[operand]
        return [values[root] for root in plan.roots]

    def fold(self, plan: FoldPlan, scope: Scope, points: Sequence[int]) -> Fold:
        return Fold(self.run, self.finder, self.batch_size, plan, scope, points)

    def _element(self, node: Expr, operands: list[Batch]) -> Batch:
        arrays = [operand.data for operand in operands]
        faults = [operand.faults for operand in operands]
        match node:
            case Binary(op):
                data = arithmetic.binary(op, *arrays)
            case Load(buffer):
                source = self.arrays[buffer]
                data, outside = (
                    source(arrays, self.finder)
                    if callable(source)
                    else load(source, buffer.name, arrays, self.finder)
                )
                faults.append(outside)
            case Select():
                data = np.where(arrays[0], arrays[1], arrays[2])
                faults = [faults[0], chosen(arrays[0], faults[1], faults[2])]
            case Checked(failure=failure):
                data = arrays[0]
                faults.append(self.finder.failed(failure, np.asarray(arrays[1]), arrays[2:]))
            case Cast(dtype, value):
                data = arithmetic.cast(arrays[0], value.dtype, dtype)
            case Call(name):
                data = arithmetic.call(name, node.dtype, *arrays)
            case View(dtype):
                data = np.asarray(arrays[0]).view(dtype.numpy)
            case Int(number, dtype):
                data = np.array(dtype.wrap(number), dtype.numpy)
            case _:
                assert isinstance(node, Float | Complex), f"a definition holds no {type(node).__name__}"
                data = np.array(node.value, node.dtype.numpy)
        return Batch(data, earliest(faults))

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
            members = yield from self.fold(plan, scope, points).result()
            self._remember(key, members, places)
        return members[node.position].arranged(lambda array: np.broadcast_to(array, points).reshape(shape))

    def _remember(self, key: Hashable, members: list[Batch], places: list[Array]) -> None:
        """Other batches meet the same reduction at the same points when it does not use every index."""
        cost = sum(1024 + array.nbytes for array in (*places, *(member.data for member in members)))
        self.remembered[key] = members, cost
        self.remembered_bytes += cost
        while self.remembered_bytes > _REMEMBERED_BYTES:
            self.remembered_bytes -= self.remembered.popitem(last=False)[1][1]


def load(array: Array, name: str, indices: list[Array], finder: FaultFinder) -> tuple[Array, Faults]:
    faults = finder.outside(f"reads {label(name)}", array.shape, indices)
    if faults is None:
        return array[tuple(indices)], None
    if not array.size:
        return np.zeros((), array.dtype), faults
    nearest = [np.clip(index, 0, size - 1) for index, size in zip(indices, array.shape, strict=True)]
    return array[tuple(nearest)], faults


def interpret(
    work: Callable[[Interpreter], Result],
    name: str,
    expressions: Sequence[Expr],
    arrays: Mapping[Buffer, Array | Source],
    sizes: Mapping[Var, int],
) -> Result:
    """Run `work`, and turn a fault that it meets into the error that the user should see."""
    number, patience = UNFINISHED, 1
    with np.errstate(all="ignore"):
        while number == UNFINISHED:
            patience *= 8
            try:
                return work(Interpreter(expressions, arrays, sizes, FaultFinder(name, patience=patience)))
            except Fault as fault:
                (number,) = fault.args
        work(Interpreter(expressions, arrays, sizes, FaultFinder(name, number, patience)))
    raise AssertionError("the second run meets the same faults as the first")


def integer_value(size: Expr, sizes: Mapping[Var, int]) -> int:
    def work(interpreter: Interpreter) -> int:
        return int(sound(interpreter.invariants([size])[size]))

    return interpret(work, "a size", [size], {}, sizes)
