"""Tensors that read their own earlier elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorlang.errors import DefinitionError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.definition import Formula
from tensorlang.ir.linear import Linear
from tensorlang.ir.printer import label
from tensorlang.ir.types import BOOL
from tensorlang.lang.expression import Expr, ExprLike, Variable, operand
from tensorlang.lang.promotion import Operand, as_unknown, convert, stored_type
from tensorlang.lang.sweep import find_sweep
from tensorlang.lang.tensor import (
    Defined,
    ShapeLike,
    Tensor,
    as_shape,
    as_subscripts,
    axes_of,
    define,
    trace,
)
from tensorlang.lang.tuples import DTypes, Members, Names, first_name, members_of

Start = Callable[[Sequence[ir.Expr]], Operand]  # the value at an index outside the shape


class Recurrence(Defined):
    """A tensor whose element at each index is `fn(itself, *index)`, such as a running sum:

        Recurrence((N,), lambda S, i: S[i - 1] + A[i])

    A read of itself outside its shape gives `initial`, which may be a function of that index. The order of
    the sweep follows from those reads: `S[i + 1]` runs from the end. Axes along which it reads only its own
    index are free to schedule. With a tuple for `initial`, it is a tuple of tensors that step together.

    >>> X = tl.Constant([1, 2, 3])
    >>> tl.evaluate(tl.Recurrence(X.shape, lambda S, i: S[i - 1] + X[i]))
    array([1, 3, 6])
    """

    @user_facing
    def __init__(
        self,
        shape: ShapeLike,
        fn: Callable[..., Any],
        initial: Any = 0,
        name: Names = None,
        dtype: DTypes = None,
    ) -> None:
        title = first_name(name, "recurrence")
        sizes = as_shape(shape, title)
        axes = axes_of(fn, len(sizes), title, skip=1)
        starts, is_tuple = _starts(initial, axes, title)
        members = members_of(len(starts) if is_tuple else None, name, "recurrence", dtype)

        def step(states: list[_Itself]) -> list[Operand]:
            values = trace(fn, title, _Together(states) if is_tuple else states[0], *map(Variable, axes))
            _check_count(values, len(starts) if is_tuple else None, title)
            return list(values) if isinstance(values, list) else [values]

        states = _typed_states(step, members, starts, sizes, axes)
        pairs = zip(states, step(states), strict=True)
        coupled = tuple((state.buffer, convert(value, state.buffer.dtype)) for state, value in pairs)
        sweep = find_sweep(coupled, axes)
        tensors = []
        for state, (previous, value) in zip(states, coupled, strict=True):
            formula = Formula(axes, value, previous if sweep else None, sweep)
            if is_tuple:
                formula = Formula(axes, value, previous, sweep, group=members.group, coupled=coupled)
            tensors.append((define(previous.name, sizes, formula), state.is_wholly_weak))
        self._become(tensors, is_tuple)


class _Itself(Tensor):
    def __init__(self, buffer: ir.Buffer, axes: Sequence[ir.Var], start: Start, weak: bool = False) -> None:
        super().__init__(buffer)
        self.axes, self.start, self.is_wholly_weak = axes, start, weak

    @user_facing
    def __getitem__(self, key: ExprLike | Sequence[ExprLike]) -> Expr:
        return Expr(self.read(as_subscripts(key, self.name, self.buffer.shape)))

    def read(self, indices: tuple[ir.Expr, ...]) -> Operand:
        inside: list[ir.Expr] = []
        for index, axis, size in zip(indices, self.axes, self.buffer.shape, strict=True):
            gap = Linear.of(index) - Linear.of(axis)
            if gap.terms or gap.constant < 0:
                inside.append(make.ge(index, 0))
            if gap.terms or gap.constant > 0:
                inside.append(make.lt(index, size))
        outside = convert(self.start(indices), self.buffer.dtype)
        element = make.select(make.all_of(inside), ir.Load(self.buffer, indices), outside)
        return Operand(element, self.is_wholly_weak)


class _Together(tuple[_Itself, ...]):
    """The members, which are easily indexed as if they were one tensor."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple | Expr):
            raise DefinitionError(
                f"a recurrence whose initial is a tuple of {len(self)} gets a tuple of tensors. "
                "Pick one before you index it, as in S[0][i - 1]."
            )
        return super().__getitem__(key)


class _NotYetTyped(_Itself):
    """As the first step sees it."""

    def read(self, indices: tuple[ir.Expr, ...]) -> Operand:
        return self.start(indices)

    def unknown(self) -> _NotYetTyped:
        """With a variable for its start, which a `where` may keep from a use such as `2 ** (0 - 1)`."""
        return _NotYetTyped(self.buffer, self.axes, lambda indices: as_unknown(self.start(indices)))


def _typed_states(
    step: Callable[[list[_Itself]], list[Operand]],
    members: Members,
    starts: Sequence[Start],
    shape: tuple[ir.Expr, ...],
    axes: Sequence[ir.Var],
) -> list[_Itself]:
    """Each has the type of its first step. A type takes one more step to reach each further member."""
    states: list[_Itself] = [
        _Itself(ir.Buffer(name, dtype, shape), axes, start)
        if dtype
        else _NotYetTyped(ir.Buffer(name, BOOL, shape), axes, start)
        for name, dtype, start in zip(members.names, members.dtypes, starts, strict=True)
    ]
    inferred = [n for n, dtype in enumerate(members.dtypes) if not dtype]
    for _ in inferred:
        try:
            values = step(states)
        except DefinitionError:
            values = step([x.unknown() if isinstance(x, _NotYetTyped) else x for x in states])
        for n in inferred:
            buffer = ir.Buffer(members.names[n], stored_type(values[n]), shape)
            states[n] = _Itself(buffer, axes, starts[n], values[n].weak)
    return states


def _starts(initial: object, axes: Sequence[ir.Var], name: str) -> tuple[list[Start], bool]:
    """One for each member, and whether they are a tuple."""
    role = f"the initial value of {name}"

    def at(entry: object, indices: Sequence[ir.Expr]) -> Operand | list[Operand]:
        if isinstance(entry, Tensor) and entry.ndim:
            raise DefinitionError(
                f"the initial value of {label(name)} is one element, or a function of the index outside its "
                f"shape. To start from {label(entry.name)}, write a lambda that indexes it."
            )
        if not callable(entry):
            return operand(entry)
        axes_of(entry, len(axes), role)
        return trace(entry, role, *(Expr(Operand(index, weak=True)) for index in indices))

    def start(entry: object, member: int | None = None) -> Start:
        def value(indices: Sequence[ir.Expr]) -> Operand:
            found = at(entry, indices)
            if isinstance(found, list) and member is None:
                raise DefinitionError(f"the initial value of {label(name)} has a tuple inside a tuple.")
            return found[member or 0] if isinstance(found, list) else found

        value(axes)  # a mistake shows even if nothing reads outside the shape
        return value

    if isinstance(initial, tuple):
        return list(map(start, initial)), True
    if isinstance(sample := at(initial, axes), list):
        return [start(initial, n) for n in range(len(sample))], True
    return [start(initial)], False


def _check_count(values: Operand | list[Operand], expected: int | None, name: str) -> None:
    found = len(values) if isinstance(values, list) else None
    if found != expected:
        returned, given = ("one value" if n is None else f"a tuple of {n}" for n in (found, expected))
        raise DefinitionError(
            f"the function of {label(name)} returns {returned}, but its initial is {given}. "
            "Give an initial value for each member, as in initial=(0.0, 0.0)."
        )
