"""Reductions whose steps go to computed places."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.errors import DefinitionError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir.definition import Formula, is_func
from tensorlang.ir.polynomial import canonical
from tensorlang.ir.printer import label, show_shape
from tensorlang.ir.traverse import replace_nodes
from tensorlang.ir.types import BOOL, DType
from tensorlang.lang.dtypes import DTypeLike
from tensorlang.lang.expression import ExprLike, Variable, as_name, operand
from tensorlang.lang.promotion import Operand, common_type, convert, stored_type
from tensorlang.lang.reductions import AxisLike, as_axes, standard_reduction
from tensorlang.lang.tensor import ShapeLike, Tensor, as_shape, as_subscripts, define

_COMBINERS = ("sum", "prod", "max", "min", "last")


class Scatter(Tensor):
    """Combine `value` into the element at `index`, for each point of `axis`, as `np.add.at` does:

        Scatter((256,), image[y, x], 1, axis=[y, x])

    `combine` is "sum", "prod", "max", "min", or "last" to assign in order. Elements start at its identity,
    or at `initial` converted to the result's type. That may be a tensor of this shape, whose type the result
    then has. A point at which `where` is false is skipped. An axis that is itself an index, and spans that
    dimension, is free to schedule like an axis of a Compute.

    >>> labels, k = tl.Constant([2, 0, 2, 2]), tl.ReduceAxis(4)
    >>> tl.evaluate(tl.Scatter((3,), labels[k], 1, axis=k))
    array([1, 0, 3])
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
        where: ExprLike = True,
    ) -> None:
        name = as_name(name, "scatter")
        if combine not in _COMBINERS:
            raise DefinitionError(f"{label(name)} cannot combine by {combine!r}. Use one of {_COMBINERS}.")
        sizes = as_shape(shape, name)
        if isinstance(initial, Tensor) and initial.ndim:
            sizes = _shape_of(initial, sizes, name)
            dtype = _type_of(initial, operand(value), name) if dtype is None else dtype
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
        if combine == "last" and dtype is None:
            dtype = stored_type(operand(value))
        kind = "sum" if combine == "last" else combine
        total = standard_reduction(kind, operand(value), reduced or as_axes([], name), dtype).as_operand()
        if isinstance(initial, Tensor) and initial.ndim:
            initial = initial[[Variable(each) for each in axes]]
        starts = [] if initial is None else [operand(initial)]
        meets_initial = total.weak and total.node.dtype.is_inexact
        result = convert(total, common_type(total, *starts) if meets_initial else stored_type(total))
        member = total.node if isinstance(total.node, ir.Reduced) else total.node.children[0]
        assert isinstance(member, ir.Reduced)
        reduction = member.reduction.replace(condition=convert(operand(where), BOOL))
        if combine == "last":
            state, element = reduction.combiner.state, reduction.combiner.element
            reduction = reduction.replace(combiner=ir.Combiner("reduce", state, element, element, False))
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


def _shape_of(initial: Tensor, shape: tuple[ir.Expr, ...], name: str) -> tuple[ir.Expr, ...]:
    """In the tensor's own spelling, so that the two are known to be equal."""
    if is_func(initial.buffer):
        return shape
    if list(map(canonical, initial.buffer.shape)) != list(map(canonical, shape)):
        raise DefinitionError(
            f"{label(name)} has shape {show_shape(shape)}, so it cannot start from {label(initial.name)}, "
            f"which has shape {show_shape(initial.shape)}."
        )
    return initial.buffer.shape


def _type_of(initial: Tensor, value: Operand, name: str) -> DType:
    """As in `+=`, a value is converted to the tensor's type, but never to a lesser kind."""
    own, joint = common_type(initial.any_element), common_type(initial.any_element, value)
    if initial.weak:
        return joint
    given = value.node.dtype
    is_greater_kind = (given.is_complex, given.is_inexact, given != BOOL) > (
        own.is_complex,
        own.is_inexact,
        own != BOOL,
    )
    if is_greater_kind:
        raise DefinitionError(
            f"{label(name)} starts from {label(initial.name)}, which is {own}, so it cannot take values of "
            f"{joint}. Convert them with astype, or pass dtype='{joint}'."
        )
    if value.weak:
        convert(value, own)  # a literal has to fit
    return own
