"""Reductions whose steps go to computed places."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.errors import DefinitionError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir.definition import Formula
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import replace_nodes
from tensorlang.lang.dtypes import DTypeLike
from tensorlang.lang.expression import ExprLike, as_name, operand
from tensorlang.lang.promotion import common_type, convert, stored_type
from tensorlang.lang.reductions import AxisLike, as_axes, standard_reduction
from tensorlang.lang.tensor import ShapeLike, Tensor, as_shape, as_subscripts, define

_COMBINERS = ("sum", "prod", "max", "min")


class Scatter(Tensor):
    """Combine `value` into the element at `index`, for each point of `axis`, as `np.add.at` does:

        Scatter((256,), image[y, x], 1, axis=[y, x])

    `combine` is "sum", "prod", "max" or "min". Elements start at its identity, or at `initial` converted to
    the result's type. An axis that is itself an index, and spans that dimension, is free to schedule like
    an axis of a Compute.
    """

    @user_facing
    def __init__(
        self,
        shape: ShapeLike,
        index: ExprLike | Sequence[ExprLike],
        value: ExprLike,
        axis: AxisLike,
        combine: str = "sum",
        initial: ExprLike | None = None,
        name: str | None = None,
        dtype: DTypeLike = None,
    ) -> None:
        name = as_name(name, "scatter")
        if combine not in _COMBINERS:
            raise DefinitionError(f"{label(name)} cannot combine by {combine!r}. Use one of {_COMBINERS}.")
        sizes = as_shape(shape, name)
        reduced = as_axes(axis, label(name))
        axes: list[ir.Var] = []
        targets: list[tuple[ir.Var, ir.Expr]] = []
        for subscript, size in zip(as_subscripts(index, name, sizes), sizes, strict=True):
            if isinstance(subscript, ir.Var) and reduced.get(subscript) is size:
                del reduced[subscript]
                axes.append(subscript)
            else:
                axes.append(ir.Var.fresh("bin"))
                targets.append((axes[-1], subscript))
        total = standard_reduction(combine, operand(value), reduced or as_axes([], name), dtype).as_operand()
        starts = [] if initial is None else [operand(initial)]
        meets_initial = total.weak and total.node.dtype.is_inexact
        result = convert(total, common_type(total, *starts) if meets_initial else stored_type(total))
        member = total.node if isinstance(total.node, ir.Reduced) else total.node.children[0]
        assert isinstance(member, ir.Reduced)
        reduction = member.reduction
        if initial is not None:
            start = convert(operand(initial), member.dtype)
            if not start.variables.isdisjoint(reduced):
                raise DefinitionError(f"the initial value of {label(name)} cannot depend on a reduced axis.")
            reduction = reduction.replace(initial=(start,))
        if not targets and reduction.needs_an_element:  # unlike tl.max, it has a value when it is empty
            reduction = reduction.replace(combiner=reduction.combiner.replace(name="reduce"))
        result = replace_nodes(result, {member: ir.Reduced(reduction)})
        buffer = define(name, sizes, Formula(tuple(axes), result, targets=tuple(targets)), [*reduced])
        super().__init__(buffer, dtype is None and all(each.weak for each in (total, *starts)))
