"""What a formula requires, in the forms that carry it from where it arises to where it can be checked."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorlang.arith.dependence import Domain
from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, Cast, Combiner, Expr, Failure, Reduced, Reduction, Var
from tensorlang.ir.guards import ALWAYS, Guards
from tensorlang.ir.traverse import substitute
from tensorlang.ir.types import INDEX, INT64


@dataclass(frozen=True)
class Precondition:
    """`ok` must hold at each point of the domain where the guards do. A Schedule's depend on no data."""

    ok: Expr
    failure: Failure
    domain: Domain = ()
    guards: Guards = ALWAYS

    def at(self, point: Mapping[Var, Expr]) -> Precondition:
        """With new variables for its domain, since whoever takes it over may use the old ones too."""
        point = {**point, **{var: Var.fresh(var.name) for var, _ in self.domain}}
        return Precondition(
            substitute(self.ok, point),
            substitute(self.failure, point),
            tuple((substitute(var, point), substitute(extent, point)) for var, extent in self.domain),
            tuple(tuple(substitute(each, point) for each in way) for way in self.guards),
        )


@dataclass(frozen=True)
class Demand:
    """What must hold where a Func is read. It may depend on data, unless it has a domain of its own."""

    axes: Domain  # the Func's
    condition: Precondition

    def at(self, indices: Sequence[Expr]) -> Precondition:
        return self.condition.at(dict(zip(dict(self.axes), indices, strict=True)))

    def throughout(self) -> Precondition:
        return dataclasses.replace(self.condition, domain=self.axes + self.condition.domain)


def searched(is_broken: Expr, failure: Failure, domain: Domain) -> tuple[Expr, Failure]:
    """Whether it is broken nowhere in the domain, and else the failure at one such point: a reduction."""
    axes = dict(domain)
    if not axes:
        return make.negate(is_broken), failure
    varying = [value for value in dict.fromkeys(failure.values) if value.variables & axes.keys()]
    values = (is_broken, *(make.cast(INT64, value) for value in varying))
    state, element = (tuple(Var.fresh(name, value.dtype) for value in values) for name in "ab")
    kept = (make.select(state[0], a, b) for a, b in zip(state[1:], element[1:], strict=True))
    start = (FALSE, *[make.const(0, INT64)] * len(varying))
    combiner = Combiner("reduce", state, element, (make.any_of([state[0], element[0]]), *kept), True, start)
    search = Reduction(combiner, values, start, tuple(axes), tuple(axes.values()))
    found: dict[Expr, Expr] = {value: Cast(INDEX, Reduced(search, n)) for n, value in enumerate(varying, 1)}
    return make.negate(Reduced(search)), failure.replace(
        values=tuple(found.get(x, x) for x in failure.values)
    )
