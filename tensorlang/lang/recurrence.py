"""Tensors that read their own earlier elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorlang.errors import DefinitionError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.definition import Formula, buffers_read, self_distances
from tensorlang.ir.linear import Linear
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import BOOL, DType
from tensorlang.lang.dtypes import DTypeLike, as_dtype
from tensorlang.lang.expression import Expr, ExprLike, Variable, as_name, operand
from tensorlang.lang.promotion import Operand, convert, stored_type
from tensorlang.lang.tensor import ShapeLike, Tensor, as_shape, as_subscripts, axes_of, define, trace


class Recurrence(Tensor):
    """A tensor whose element at each index is `fn(itself, *index)`, such as a running sum:

        Recurrence((N,), lambda S, i: S[i - 1] + A[i])

    A read of itself outside its shape gives `initial`. The order of the sweep follows from those reads:
    `S[i + 1]` runs from the end. Axes along which it reads only its own index are free to schedule.
    """

    @user_facing
    def __init__(
        self,
        shape: ShapeLike,
        fn: Callable[..., ExprLike],
        initial: ExprLike = 0,
        name: str | None = None,
        dtype: DTypeLike = None,
    ) -> None:
        name = as_name(name, "recurrence")
        sizes = as_shape(shape, name)
        axes = axes_of(fn, len(sizes), name, skip=1)
        start, weak = operand(initial), False
        if dtype is None:  # the type of the first step
            itself = _Itself(ir.Buffer(name, BOOL, sizes), axes, start, first_step=True)
            first = trace(fn, name, itself, *map(Variable, axes))
            dtype, weak = stored_type(first), first.weak
        element_type: DType = as_dtype(dtype)
        previous = ir.Buffer(name, element_type, sizes)
        value = convert(trace(fn, name, _Itself(previous, axes, start), *map(Variable, axes)), element_type)
        _check_reductions(name, value, previous)
        sweep = _sweep(name, axes, self_distances([value], previous, axes))
        super().__init__(define(name, sizes, Formula(axes, value, previous if sweep else None, sweep)), weak)


class _Itself(Tensor):
    def __init__(
        self, buffer: ir.Buffer, axes: Sequence[ir.Var], start: Operand, first_step: bool = False
    ) -> None:
        super().__init__(buffer)
        self.axes, self.start, self.first_step = axes, start, first_step

    def __getitem__(self, key: ExprLike | Sequence[ExprLike]) -> Expr:
        indices = as_subscripts(key, self.name, self.buffer.shape)
        if self.first_step:
            return Expr(self.start)
        inside: list[ir.Expr] = []
        for index, axis, size in zip(indices, self.axes, self.buffer.shape, strict=True):
            gap = Linear.of(index) - Linear.of(axis)
            if gap.terms or gap.constant < 0:
                inside.append(make.ge(index, 0))
            if gap.terms or gap.constant > 0:
                inside.append(make.lt(index, size))
        outside = convert(self.start, self.buffer.dtype)
        return Expr(Operand(ir.Select(make.all_of(inside), ir.Load(self.buffer, indices), outside), False))


def _check_reductions(name: str, value: ir.Expr, previous: ir.Buffer) -> None:
    reductions = {node.reduction: node for node in walk(value) if isinstance(node, ir.Reduced)}
    if sum(previous in buffers_read([member]) for member in reductions.values()) > 1:
        raise DefinitionError(
            f"{label(name)} reads itself in more than one reduction. Join them in one tl.reduce of a tuple."
        )


def _sweep(
    name: str, axes: Sequence[ir.Var], distances: list[tuple[int | None, ...]]
) -> tuple[tuple[ir.Var, int], ...]:
    """Pick an axis along which no read looks ahead, and set aside the reads that look back; repeat."""
    sweep = []
    while distances:
        for dimension, axis in enumerate(axes):
            gaps = [distance[dimension] for distance in distances]
            steps = {-1 if gap > 0 else 1 for gap in gaps if gap}
            if None not in gaps and len(steps) == 1:
                sweep.append((axis, steps.pop()))
                distances = [distance for distance in distances if not distance[dimension]]
                break
        else:
            raise DefinitionError(
                f"no order of the elements of {label(name)} computes each before it is read. A recurrence "
                f"reads itself a constant distance back along some axis, as in {label(name)}[i - 1], "
                "and all its reads must agree on which way is back."
            )
    return tuple(sweep)
