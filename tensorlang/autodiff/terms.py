"""The parts of a gradient on their way back, and the sums and tensors that are made of them.

The adjoint of a value is the gradient of the result by that value.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensorlang.arith.dependence import Domain
from tensorlang.arith.numeric import is_index_arithmetic
from tensorlang.errors import DefinitionError
from tensorlang.ir import make
from tensorlang.ir.definition import Formula, buffers_read
from tensorlang.ir.expr import FALSE, TRUE, Buffer, Call, Cast, Expr, Load, Reduced, Reduction, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label
from tensorlang.ir.traverse import AnyNode, rewrite, substitute
from tensorlang.ir.types import FLOAT64, DType
from tensorlang.lang.reductions import standard_combiner, working_type
from tensorlang.schedule.body import largest_extent, reductions_in

Guard = tuple[Expr, ...]  # conditions that hold together. Each is asked only where those before it hold.


class Zeros(enum.IntEnum):
    """Why an adjoint may be 0 at elements that had no part in the result, where a slope may be NaN."""

    NONE = 0
    UNREAD = 1  # nothing read them, or they lost a maximum
    UNTAKEN = 2  # a `where` did not choose them

    @staticmethod
    def of_sum(terms: Iterable[Zeros]) -> Zeros:
        kinds = set(terms)
        return Zeros.NONE if Zeros.NONE in kinds else max(kinds, default=Zeros.UNREAD)


class Term(NamedTuple):
    """A part of an adjoint, which is `value` where the guard holds and is otherwise absent."""

    value: Expr
    guard: Guard = ()
    zeros: Zeros = Zeros.NONE


@dataclass(frozen=True)
class Contribution:
    """At each point of the domain, the term is added to the adjoint of an element of the buffer."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    domain: Domain
    term: Term

    def substituted(self, values: Mapping[Var, Expr]) -> Contribution:
        """The domain keeps its variables."""
        value, guard, zeros = self.term
        return replace(
            self,
            indices=tuple(substitute(index, values) for index in self.indices),
            domain=tuple((var, substitute(extent, values)) for var, extent in self.domain),
            term=Term(substitute(value, values), tuple(substitute(each, values) for each in guard), zeros),
        )


def no_gradient(stage: str, reason: str) -> DefinitionError:
    return DefinitionError(f"{label(stage)} has no gradient: {reason}")


def adjoint_type(dtype: DType) -> DType:
    """An integer has an adjoint only while it carries the bits of a float."""
    return working_type(dtype) if dtype.is_inexact else FLOAT64


def converted(value: Expr, dtype: DType) -> Expr:
    return make.cast(dtype, Call("real", (value,)) if value.dtype.is_complex > dtype.is_complex else value)


def holds(guard: Guard) -> Expr:
    return functools.reduce(lambda a, b: make.select(b, a, FALSE) if a is not TRUE else b, _runs(guard), TRUE)


def conditions_of(condition: Expr) -> list[Expr]:
    """`&` computes both its sides, so only conditions on indices are asked one at a time."""
    return [condition] if condition.reads_memory else make.conjuncts(condition)


def guarded(guard: Guard, value: Expr, otherwise: Expr | None = None) -> Expr:
    """A reduction is computed under only the conditions that are in its scope, so those are kept apart."""
    other = otherwise or make.const(0, value.dtype)
    conditions = guard[::-1] if guard[1:] and reductions_in([value]) else _runs(guard)
    return functools.reduce(lambda inner, condition: make.select(condition, inner, other), conditions, value)


def _runs(guard: Guard) -> list[Expr]:
    """The last first. Neighbours that read nothing are one condition."""
    runs: list[Expr] = []
    for is_plain, run in itertools.groupby(guard, is_index_arithmetic):
        conditions = list(run)
        runs += [make.all_of(conditions)] if is_plain else conditions
    return runs[::-1]


def added(values: Sequence[Expr], dtype: DType) -> Expr:
    def add(total: Expr, value: Expr) -> Expr:
        is_negated = isinstance(value, Call) and value.name == "negative"
        return make.sub(total, value.children[0]) if is_negated else make.add(total, value)  # type: ignore[arg-type]

    return functools.reduce(add, values) if values else make.const(0, dtype)


def merged(terms: Sequence[Term]) -> Term:
    """Their sum, which is absent where they all are."""
    guards = list(dict.fromkeys(term.guard for term in terms))
    shared = sum(1 for _ in itertools.takewhile(lambda step: len(set(step)) == 1, zip(*guards, strict=False)))
    dtype = terms[0].value.dtype
    parts = [
        guarded(guard[shared:], added([term.value for term in terms if term.guard == guard], dtype))
        for guard in guards
    ]
    rests = [holds(guard[shared:]) for guard in guards]
    is_covered = TRUE in rests or any(make.negate(rest) in rests for rest in rests)
    guard = guards[0][:shared] + (() if is_covered else (make.any_of(rests),))
    return Term(added(parts, dtype), guard, Zeros.of_sum(term.zeros for term in terms))


def split_guard(guard: Guard, inner: Iterable[Var]) -> tuple[Guard, Guard]:
    """The conditions that can be asked outside the loops over some variables, and the rest."""
    variables = frozenset(inner)
    outside: list[Expr] = []
    inside: list[Expr] = []
    for condition in dict.fromkeys(guard):
        can_leave = variables.isdisjoint(condition.variables) and not (inside and condition.reads_memory)
        (outside if can_leave else inside).append(condition)
    return tuple(outside), tuple(inside)


def reduction_of(name: str, value: Expr, domain: Domain) -> Reduction:
    combiner = standard_combiner("sum" if name == "last" else name, value.dtype)
    initial, (axes, extents) = combiner.identity, zip(*domain, strict=True)
    if name == "last":
        combiner = combiner.replace(name="reduce", results=combiner.element, associative=False, identity=())
    return Reduction(combiner, (value,), initial, axes, extents)


def summed(value: Expr, domain: Domain, guard: Guard = ()) -> Expr:
    outside, inside = split_guard(guard, dict(domain))
    value = guarded(inside, value)
    return guarded(outside, Reduced(reduction_of("sum", value, domain)) if domain else value)


def with_own_axes(root: AnyNode) -> AnyNode:
    """One axis may serve many reductions, even one inside another. Afterwards none does.

    Those that could share their loops still can.
    """
    fresh: dict[object, tuple[Var, ...]] = {}

    def rename(node: IRNode) -> IRNode:
        if not isinstance(node, Reduction):
            return node
        key = node.axes, node.extents, len(reductions_in([Reduced(node)]))
        axes = fresh.setdefault(key, tuple(Var.fresh(axis.name) for axis in node.axes))
        opened = substitute(node.replace(axes=()), dict(zip(node.axes, axes, strict=True)))
        return opened.replace(axes=axes)

    return rewrite(root, rename)


def new_tensors(
    name: str, domain: Domain, values: Sequence[Expr], targets: Mapping[Var, Expr] | None = None
) -> list[Buffer]:
    """One for each value, in one nest. They share no variable with any other tensor."""
    renamed = {var: Var.fresh(var.name) for var, _ in domain}
    axes, shape = tuple(renamed.values()), tuple(extent for _, extent in domain)
    if targets:
        (value,) = values
        scatter = value if isinstance(value, Reduced) else value.children[0]
        assert isinstance(scatter, Reduced)
        # The targets are in the scope of its axes, so they are renamed as if they were among its values.
        whole = scatter.reduction.replace(values=(*scatter.reduction.values, *targets.values()))
        whole = with_own_axes(substitute(whole, renamed))
        count = len(scatter.reduction.values)
        places = tuple(zip(map(renamed.__getitem__, targets), whole.values[count:], strict=True))
        result = make.cast(value.dtype, Reduced(whole.replace(values=whole.values[:count])))
        return [Buffer(name, value.dtype, shape, Formula(axes, result, targets=places))]
    group = Var.fresh("tuple") if values[1:] else None
    together = with_own_axes(substitute(Call("tuple", tuple(values)), renamed)).args
    names = [f"{name}_{n}" for n in range(len(values))] if group else [name]
    return [
        Buffer(own, value.dtype, shape, Formula(axes, value, group=group))
        for own, value in zip(names, together, strict=True)
    ]


def boxed(domain: Domain, variables: Iterable[Var]) -> tuple[Domain, Guard] | None:
    """A box for some of the variables, and what keeps a point of it inside. None if data sets an extent."""
    extents, wanted = dict(domain), set(variables)
    for var in reversed(extents):
        wanted |= extents[var].variables if var in wanted else set()
    box = {var: largest_extent(var, extents) for var in extents if var in wanted}
    if None in box.values():
        return None
    inside = tuple(make.lt(var, extents[var]) for var in box if box[var] is not extents[var])
    return tuple((var, size) for var, size in box.items() if size), inside


def kept(name: str, value: Expr, domain: Domain, guard: Guard = (), is_written: bool = False) -> Expr:
    """The value as a read of a new tensor, which has an axis for each variable that it uses, if that can be.

    Whether that is stored or computed at each read is then for the schedule to say. A reduction that
    `is_written` so in a formula is computed once for both.
    """
    in_scope = dict(domain).keys()
    is_outside = all(var.is_size or var in in_scope for var in value.variables)
    box = boxed(domain, value.variables) if is_outside and not is_read(value) else None
    if box is None or reads_a_step(value):
        return value
    axes = dict(box[0])
    usable = [c for c in guard if all(v.is_size or v in axes for v in c.variables) and not reads_a_step(c)]
    if is_written and not (box[1] or usable):
        tensor = Buffer(name, value.dtype, tuple(axes.values()), Formula(tuple(axes), value, is_shared=True))
    else:
        (tensor,) = new_tensors(name, box[0], [guarded((*box[1], *usable), value)])
    return Load(tensor, tuple(axes))


def is_read(value: Expr) -> bool:
    """Whether it is a constant, or only a read."""
    value = value.value if isinstance(value, Cast) else value
    return not value.children or (isinstance(value, Load) and not any(x.children for x in value.indices))


def reads_a_step(value: Expr) -> bool:
    """Whether it reads a recurrence that is under way."""
    return any(buffer.source is None for buffer in buffers_read([value]))


def redirected(root: AnyNode, buffers: Mapping[Buffer, Buffer]) -> AnyNode:
    def move(node: IRNode) -> IRNode:
        return node.replace(buffer=buffers.get(node.buffer, node.buffer)) if isinstance(node, Load) else node

    return rewrite(root, move, lambda node: node.reads_memory)
