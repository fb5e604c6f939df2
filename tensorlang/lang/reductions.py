"""Reductions over one or more axes."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorlang.errors import DefinitionError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, TRUE, Binary, Combiner, Op, Reduced, Reduction
from tensorlang.ir.traverse import walk
from tensorlang.ir.types import BOOL, FLOAT32, INDEX, INT32, INT64, UINT64, DType
from tensorlang.lang.calls import of_elements
from tensorlang.lang.dtypes import DTypeLike, as_dtype
from tensorlang.lang.expression import (
    Expr,
    ExprLike,
    SizeLike,
    Variable,
    as_extent,
    as_name,
    check_flag,
    operand,
    public_size,
    tracing,
)
from tensorlang.lang.promotion import Operand, cast, common_type, convert, first_step, require_real
from tensorlang.lang.tensor import parameter_names


class ReduceAxis(Variable):
    """An axis to reduce over, from 0 up to `extent`. The extent may depend on an outer index.

    >>> X = tl.Constant([1, 2, 3])
    >>> k = tl.ReduceAxis(3)
    >>> tl.evaluate(tl.Compute((2,), lambda power: tl.sum(X[k] ** (power + 1), axis=k)))
    array([ 6, 14])
    """

    @user_facing
    def __init__(self, extent: SizeLike, name: str | None = None) -> None:
        if isinstance(name, int | Expr):
            raise DefinitionError(
                f"ReduceAxis takes its number of steps and then a name, found {extent!r} and {name!r}. It "
                "starts at 0, "
                "so add any other start where you use it, as in k + 1."
            )
        super().__init__(ir.Var.fresh(as_name(name, "k")))
        if isinstance(extent, tuple | list | range):
            raise DefinitionError(
                f"the extent of {self} must be its number of steps, found {extent!r}. "
                f"It starts at 0, so add any other start where you use it, as in {self} + 1."
            )
        self.steps = as_extent(extent, f"the extent of {self}")

    @property
    def extent(self) -> int | Expr:
        return public_size(self.steps)


AxisLike = ReduceAxis | Sequence[ReduceAxis]
Axes = dict[ir.Var, ir.Expr]  # each with its extent


@of_elements
def sum(expr: ExprLike, axis: AxisLike, dtype: DTypeLike = None) -> Expr:
    """The sum. Integers widen to 64 bits unless `dtype` names the accumulator's and result's type.

    >>> X, k = tl.Constant([[3, 1, 4], [1, 5, 9]]), tl.ReduceAxis(3)
    >>> tl.evaluate(tl.Compute((2,), lambda i: tl.sum(X[i, k], axis=k)))
    array([ 8, 15])
    """
    return standard_reduction("sum", operand(expr), as_axes(axis, "sum"), dtype)


@of_elements
def prod(expr: ExprLike, axis: AxisLike, dtype: DTypeLike = None) -> Expr:
    """The product. Integers widen to 64 bits unless `dtype` names the accumulator's and result's type.

    >>> X, k = tl.Constant([[3, 1, 4], [1, 5, 9]]), tl.ReduceAxis(3)
    >>> tl.evaluate(tl.Compute((2,), lambda i: tl.prod(X[i, k], axis=k)))
    array([12, 45])
    """
    return standard_reduction("prod", operand(expr), as_axes(axis, "prod"), dtype)


@of_elements
def max(expr: ExprLike, axis: AxisLike) -> Expr:
    """The greatest value, or NaN if there is one. An empty axis is an error.

    >>> X, k = tl.Constant([[3, 1, 4], [1, 5, 9]]), tl.ReduceAxis(3)
    >>> tl.evaluate(tl.Compute((2,), lambda i: tl.max(X[i, k], axis=k)))
    array([4, 9])
    """
    return standard_reduction("max", operand(expr), _nonempty_axes(axis, "max"))


@of_elements
def min(expr: ExprLike, axis: AxisLike) -> Expr:
    """The least value, or NaN if there is one. An empty axis is an error.

    >>> X, k = tl.Constant([[3, 1, 4], [1, 5, 9]]), tl.ReduceAxis(3)
    >>> tl.evaluate(tl.Compute((2,), lambda i: tl.min(X[i, k], axis=k)))
    array([1, 1])
    """
    return standard_reduction("min", operand(expr), _nonempty_axes(axis, "min"))


@of_elements
def any(expr: ExprLike, axis: AxisLike) -> Expr:
    """Whether some value is not zero.

    >>> X, k = tl.Constant([[3, 1, 4], [1, 5, 9]]), tl.ReduceAxis(3)
    >>> tl.evaluate(tl.Compute((2,), lambda i: tl.any(X[i, k] > 4, axis=k)))
    array([False,  True])
    """
    return standard_reduction("any", operand(expr), as_axes(axis, "any"), BOOL)


@of_elements
def all(expr: ExprLike, axis: AxisLike) -> Expr:
    """Whether every value is not zero.

    >>> X, k = tl.Constant([[3, 1, 4], [1, 5, 9]]), tl.ReduceAxis(3)
    >>> tl.evaluate(tl.Compute((2,), lambda i: tl.all(X[i, k] < 5, axis=k)))
    array([ True, False])
    """
    return standard_reduction("all", operand(expr), as_axes(axis, "all"), BOOL)


@of_elements
def argmax(expr: ExprLike, axis: AxisLike) -> Expr:
    """The first position of the greatest value or of a NaN. Several axes count as one, in row-major order.

    >>> X, k = tl.Constant([[3, 1, 4], [1, 5, 9]]), tl.ReduceAxis(3)
    >>> tl.evaluate(tl.Compute((2,), lambda i: tl.argmax(X[i, k], axis=k)))
    array([2, 2])
    """
    return _position("max", Op.GT, operand(expr), _nonempty_axes(axis, "argmax"))


@of_elements
def argmin(expr: ExprLike, axis: AxisLike) -> Expr:
    """The first position of the least value or of a NaN. Several axes count as one, in row-major order.

    >>> X, k = tl.Constant([[3, 1, 4], [1, 5, 9]]), tl.ReduceAxis(3)
    >>> tl.evaluate(tl.Compute((2,), lambda i: tl.argmin(X[i, k], axis=k)))
    array([1, 0])
    """
    return _position("min", Op.LT, operand(expr), _nonempty_axes(axis, "argmin"))


def as_axes(axis: object, name: str) -> Axes:
    entries = list(axis) if isinstance(axis, tuple | list) else [axis]
    axes: Axes = {}
    for entry in entries:
        if not isinstance(entry, ReduceAxis):
            pair = f"For the {name}imum of two values, write tl.{name}imum(x, y). " * (name in ("max", "min"))
            raise DefinitionError(
                f"the axis of {name} must be a tl.ReduceAxis or a list of them, not {entry!r}. {pair}"
                "To reduce, make k = tl.ReduceAxis(K), and use k both in the index and as the axis."
            )
        if entry.node in axes:
            raise DefinitionError(f"{name} names axis {entry} twice.")
        if builtins.any(entry.node in extent.variables for extent in axes.values()):
            raise DefinitionError(
                f"{name} must name axis {entry} before the axis whose extent depends on it."
            )
        axes[entry.node] = entry.steps
    return axes or {ir.Var.fresh("k"): make.ONE}


def _nonempty_axes(axis: object, name: str) -> Axes:
    axes = as_axes(axis, name)
    for var, extent in axes.items():
        if extent is make.ZERO:
            raise DefinitionError(f"{name} over {var} has no value, since the extent of {var} is 0.")
    return axes


def standard_reduction(name: str, value: Operand, axes: Axes, dtype: DTypeLike = None) -> Expr:
    result = _stored(common_type(value)) if dtype is None else as_dtype(dtype)
    if dtype is None and name in ("sum", "prod") and not result.is_inexact:
        result = UINT64 if result.kind == "uint" else INT64
    if name in ("max", "min") and result.is_complex:
        raise DefinitionError(f"{name} takes real numbers, not {result}. Use .real, .imag or abs.")
    if not result.is_complex and result != BOOL:
        require_real(f"a {name} in {result}", value)
    working = working_type(result)
    combiner = standard_combiner(name, working)
    element = cast(value if result.is_quantized else Operand(cast(value, result), False), working)
    total = Reduced(Reduction(combiner, (element,), combiner.identity, tuple(axes), tuple(axes.values())))
    return Expr(Operand(cast(Operand(total, False), result), value.weak and dtype in (None, BOOL)))


def extreme_from(name: str, expr: ExprLike, axis: AxisLike, initial: ExprLike) -> Expr:
    """The "max" or "min" of `initial` and the values, so that an axis may be empty."""
    value, axes = operand(expr), as_axes(axis, name)
    require_real(name, value)
    result = _stored(common_type(value))
    working = working_type(result)
    combiner = standard_combiner(name, working).replace(name="reduce")
    start = convert(operand(initial), working)
    found = Reduced(Reduction(combiner, (cast(value, working),), (start,), tuple(axes), tuple(axes.values())))
    return Expr(Operand(cast(Operand(found, False), result), value.weak))


def _stored(dtype: DType) -> DType:
    return INT64 if dtype == INDEX else dtype


def working_type(dtype: DType) -> DType:
    """The type in which several steps of arithmetic are done before one rounding."""
    return FLOAT32 if dtype.is_quantized or (dtype.is_float and dtype.bits < 32) else dtype


@functools.cache
def standard_combiner(name: str, dtype: DType) -> Combiner:
    if dtype == BOOL:
        op, identity = (Op.OR, FALSE) if name in ("sum", "max", "any") else (Op.AND, TRUE)
        start: ir.Expr = identity
    else:
        op = {"sum": Op.ADD, "prod": Op.MUL, "max": Op.MAX, "min": Op.MIN}[name]
        lowest, highest = (-math.inf, math.inf) if dtype.is_float else (dtype.lowest, dtype.highest)
        start = make.const({"sum": 0, "prod": 1, "max": lowest, "min": highest}[name], dtype)
    state, element = ir.Var.fresh("a", dtype), ir.Var.fresh("b", dtype)
    return Combiner(name, (state,), (element,), (Binary(op, state, element),), True, (start,))


def _position(extreme: str, beats: Op, value: Operand, axes: Axes) -> Expr:
    require_real(f"arg{extreme}", value)
    flat: ir.Expr = make.ZERO
    for var, extent in axes.items():
        if not extent.variables.isdisjoint(axes):
            raise DefinitionError(f"arg{extreme} cannot number the points of axes that depend on each other.")
        flat = make.add(make.mul(flat, extent), var)
    count = functools.reduce(make.mul, axes.values())
    position_type = INT32 if isinstance(count, ir.Int) and count.value < INT32.highest else INT64
    dtype = working_type(_stored(common_type(value)))
    best, new = ir.Var.fresh("best", dtype), ir.Var.fresh("value", dtype)
    best_at, new_at = ir.Var.fresh("best_at", position_type), ir.Var.fresh("at", position_type)
    better, tied = make.binary(beats, new, best), make.eq(new, best)
    if dtype.is_float:
        is_no_better = make.le(new, best) if beats is Op.GT else make.ge(new, best)  # never, beside a NaN
        better = make.all_of([make.negate(is_no_better), make.eq(best, best)])
        tied = make.any_of([tied, make.ne(new, new)])  # with a NaN that is not better, both are NaN
    wins = make.any_of([better, make.all_of([tied, make.lt(new_at, best_at)])])
    identity = (*standard_combiner(extreme, dtype).identity, ir.Int(position_type.highest, position_type))
    results = ir.Select(wins, new, best), ir.Select(wins, new_at, best_at)
    combiner = Combiner(f"arg{extreme}", (best, best_at), (new, new_at), results, True, identity)
    values = cast(value, dtype), make.cast(position_type, flat)
    reduction = Reduction(combiner, values, identity, tuple(axes), tuple(axes.values()))
    return Expr(Operand(make.cast(INT64, Reduced(reduction, 1)), value.weak))


@user_facing
def reduce(
    combine: Callable[[Any, Any], Any],
    values: ExprLike | Sequence[ExprLike],
    axis: AxisLike,
    initial: ExprLike | Sequence[ExprLike],
    associative: bool = False,
) -> Any:
    """Fold `values` into `initial` with `combine(state, value)`; each may be one expression or a tuple.

    The result is shaped like `initial`, and promoted to hold whatever `combine` returns. The fold runs in
    order, unless `associative` promises that any order and grouping of the values will do. `initial` is
    used once, so it need not be an identity.

    >>> digits, k = tl.Constant([4, 0, 7]), tl.ReduceAxis(3)
    >>> int(tl.evaluate(tl.Compute((), lambda: tl.reduce(lambda n, d: 10 * n + d, digits[k], k, 0))))
    407
    """
    check_flag(associative, "associative", "reduce")
    axes = as_axes(axis, "reduce")
    parameter_names(combine, 2, "reduce needs first a function of the state and the next value")
    elements, starts = _members(values), _members(initial)
    if not elements or not starts:
        raise DefinitionError("reduce needs at least one value and one initial value.")
    if associative and len(elements) != len(starts):
        raise DefinitionError(
            f"an associative reduce combines like with like, but initial has {len(starts)} members "
            f"and values has {len(elements)}."
        )

    def step(state: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        element = [_variable("b", like) for like in (state if associative else elements)]
        return element, _apply(combine, _packed(state, initial), _packed(element, values), len(state))

    # The state is promoted as it would be in a Python loop, until a step no longer changes its types.
    state = list(map(_widened, starts, elements if associative else first_step(lambda s: step(s)[1], starts)))
    while True:
        element, results = step(state)
        widened = list(map(_widened, state, results))
        if [(s.node.dtype, s.weak) for s in widened] == [(s.node.dtype, s.weak) for s in state]:
            break
        state = widened

    def typed(sources: list[Operand], like: list[Operand]) -> tuple[ir.Expr, ...]:
        return tuple(convert(source, slot.node.dtype) for source, slot in zip(sources, like, strict=True))

    combiner = Combiner("reduce", _vars(state), _vars(element), typed(results, state), bool(associative))
    _check_combiner(combiner, axes)
    reduction = Reduction(
        combiner, typed(elements, element), typed(starts, state), tuple(axes), tuple(axes.values())
    )
    if builtins.any(not start.variables.isdisjoint(axes) for start in reduction.initial):
        raise DefinitionError("the initial value of reduce cannot depend on the axis that it reduces.")
    return _packed([Operand(Reduced(reduction, n), slot.weak) for n, slot in enumerate(state)], initial)


def _members(one_or_many: object) -> list[Operand]:
    return [operand(m) for m in (one_or_many if isinstance(one_or_many, tuple | list) else [one_or_many])]


def _packed(members: list[Operand], like: object) -> Expr | tuple[Expr, ...]:
    return tuple(map(Expr, members)) if isinstance(like, tuple | list) else Expr(members[0])


def _variable(name: str, like: Operand) -> Operand:
    return Operand(ir.Var.fresh(name, _stored(common_type(like))), like.weak)


def _widened(state: Operand, other: Operand) -> Operand:
    return Operand(ir.Var.fresh("a", _stored(common_type(state, other))), state.weak and other.weak)


def _vars(members: list[Operand]) -> tuple[ir.Var, ...]:
    return tuple(member.node for member in members if isinstance(member.node, ir.Var))


def _apply(combine: Callable[[Any, Any], Any], state: object, element: object, count: int) -> list[Operand]:
    token = tracing.set(True)
    try:
        results = _members(combine(state, element))
    finally:
        tracing.reset(token)
    if len(results) != count:
        raise DefinitionError(f"combine must return {count} values, as initial has, not {len(results)}.")
    return results


def _check_combiner(combiner: Combiner, axes: Axes) -> None:
    if combiner.associative and not combiner.variables.isdisjoint(axes):
        raise DefinitionError(
            "an associative combine cannot use the reduction axis. Pass it among the values."
        )
    own = {*combiner.state, *combiner.element}
    for node in walk(*combiner.results):
        if isinstance(node, Reduction) and not own.isdisjoint(node.variables):
            raise DefinitionError("combine cannot hold a reduction that depends on its arguments.")
