"""Rewrite indices as people write them, and name the place that the parts of a split loop make up.

for (xo) for (xi) if (xi >= 1 - 16 * xo) B[16 * xo + xi] = A[16 * xo + xi - 1]    becomes
for (xo) for (xi) { let x = 16 * xo + xi;  if (x >= 1) B[x] = A[x - 1] }
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeGuard, cast

from tensorlang.ir.expr import COMPARISONS, Binary, Call, Expr, Int, Op, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Block, For, Let, Stmt, statements_of
from tensorlang.ir.traverse import replace_nodes, walk
from tensorlang.ir.types import INDEX

_ROLES = "outer|inner|task|block|pass|tile|panel|vector|register|lane|run|test|period|phase"
_SUFFIX = re.compile(rf"(?<=.)(_(in_)?({_ROLES})\d*)+$|(?<=^.)[oi]{{1,4}}$")
_MIRRORED = {Op.LT: Op.GT, Op.GT: Op.LT, Op.LE: Op.GE, Op.GE: Op.LE, Op.EQ: Op.EQ, Op.NE: Op.NE}


def with_coordinates(body: Stmt) -> Stmt:
    loops = [node for node in reversed(list(walk(body, enter=_is_statement))) if isinstance(node, For)]
    steps: dict[Var, float] = {}
    for loop in loops:
        steps[loop.var] = max(steps.get(loop.var, 0), _most(loop.extent))
    return _with_forms(_named(body, steps, frozenset()), lambda form: form, list(steps))


def _is_statement(node: IRNode) -> bool:
    return isinstance(node, Stmt)


def stem(name: str) -> str:
    """The axis that a loop is named after: `x`, for `xo`, `xii`, `x_outer` and `x_lane`."""
    return _SUFFIX.sub("", name)


def _named(statement: Stmt, steps: dict[Var, float], outer: frozenset[Var]) -> Stmt:
    """`steps` has the most that each loop takes, outer loops first."""
    if not isinstance(statement, For):
        children = statement.children
        return statement.with_children(
            _named(x, steps, outer) if isinstance(x, Stmt) else x for x in children
        )
    var, body, lets, is_run = statement.var, statement.body, [], False
    for part, uses in _parts_of_fused(body, var).items():
        if uses > 1:
            lets.append(Let(Var.fresh(_part_name(part, var, body)), part))
            body = replace_nodes(body, {part: lets[-1].var})
            steps = {lets[-1].var: math.inf, **steps}
    new = {var, *(let.var for let in lets)}
    while place := _commonest_place(body, steps, new, outer):
        finest = cast(Var, min(place.terms, key=lambda atom: abs(place.terms[atom])))
        name = stem(finest.name)
        if name == finest.name and finest is var and _is_in_runs(place):
            is_run = True  # the place gets the user's name, as the formula has it
        elif name == finest.name:
            name = f"{name}_index"
        lets.append(Let(Var.fresh(name), place.expr()))
        body = _with_forms(body, _substituting(place, lets[-1].var), ())
    body = _named(body, steps, outer | new)
    loop = statement.replace(body=Block((*lets, *statements_of(body))) if lets else body)
    return replace_nodes(loop, {var: Var.fresh(f"{var.name}_in_run")}) if is_run else loop


def _most(extent: Expr) -> float:
    if isinstance(extent, Binary) and extent.op is Op.MIN:
        return min(side.value if isinstance(side, Int) else math.inf for side in (extent.a, extent.b))
    return extent.value if isinstance(extent, Int) else math.inf


def _parts_of_fused(body: Stmt, var: Var) -> Counter[Expr]:
    """Quotients and remainders of a loop, where a split loop scales them or a Dim divides them."""
    return Counter(
        atom
        for form in _forms(body, var)
        for atom, coefficient in form.terms.items()
        if isinstance(atom, Binary) and atom.op in (Op.FLOORDIV, Op.MOD) and not atom.reads_memory
        if atom.a is var or (isinstance(atom.a, Binary) and atom.a.op is Op.FLOORDIV and atom.a.a is var)
        if all(each.is_size or each is var for each in atom.variables)
        if not isinstance(atom.b, Int) or (abs(coefficient) > 1 and len(form.terms) > 1)
    )


def _part_name(part: Expr, fused: Var, body: Stmt) -> str:
    for form in _forms(body, fused):
        others = [x for x in form.terms if isinstance(x, Var) and not x.is_size and x is not fused]
        if part in form.terms and others:
            return f"{stem(others[0].name)}_block"
    return f"{stem(fused.name)}_{'outer' if cast(Binary, part).op is Op.FLOORDIV else 'inner'}"


def _commonest_place(
    body: Stmt, steps: Mapping[Var, float], new: set[Var], outer: frozenset[Var]
) -> Linear | None:
    """The shortest first, since a longer one may hold it, as `2 * (16 * xo + xi) + dx` does."""
    counts = Counter(_place(form, steps) for var in new for form in _forms(body, var))
    places = [
        place
        for place, count in counts.items()
        if len(place.terms) > 1 and not new.isdisjoint(place.terms) and _is_split(place, steps)
        if (outer | new).issuperset(place.terms)
        if count > 1 or len(place.terms) > 2 or _is_in_runs(place)
    ]
    return min(places, key=lambda place: (len(place.terms), -counts[place], repr(place)), default=None)


def _is_in_runs(place: Linear) -> bool:
    """A long sum cuts a loop in runs, and leaves its name to the inner part."""
    names = {cast(Var, loop).name for loop in place.terms}
    return any(f"{name}_run" in names for name in names)


def _place(form: Linear, steps: Mapping[Var, float]) -> Linear:
    """Its terms in loops. Of two at one scale, the shorter is an offset."""
    loops = {atom: c for atom, c in form.terms.items() if isinstance(atom, Var) and atom in steps}
    by_scale = {abs(loops[atom]): atom for atom in sorted(loops, key=lambda atom: steps[atom])}
    if not by_scale:
        return Linear()
    unit = math.gcd(*by_scale) * (1 if loops[by_scale[max(by_scale)]] > 0 else -1)
    is_whole = unit > 0 or len(by_scale) == 1  # an extent, `N - 64 * xo - 16 * xi`, is no place
    return Linear({atom: loops[atom] // unit for atom in by_scale.values()} if is_whole else None)


def _is_split(place: Linear, steps: Mapping[Var, float]) -> bool:
    """Whether its finest loop stays within one step of the next, unlike the window in `2 * y + dy`."""
    finest, coarser, *_ = sorted(place.terms, key=lambda atom: abs(place.terms[atom]))
    return steps[cast(Var, finest)] * abs(place.terms[finest]) <= abs(place.terms[coarser])


def _substituting(place: Linear, var: Var) -> Callable[[Linear], Linear]:
    first, scale = next(iter(place.terms.items()))

    def substitute(form: Linear) -> Linear:
        times = form.terms.get(first, 0) // scale
        if not times or any(form.terms.get(atom) != times * c for atom, c in place.terms.items()):
            return form
        return Linear({var: times}) + form.plus(place, -times)

    return substitute


def _is_index(node: IRNode) -> TypeGuard[Expr]:
    return isinstance(node, Expr) and node.dtype == INDEX and node.lanes == 1


def _compares_indices(node: IRNode) -> TypeGuard[Binary]:
    return isinstance(node, Binary) and node.op in COMPARISONS and _is_index(node.a) and _is_index(node.b)


def _is_sum(node: IRNode) -> TypeGuard[Expr]:
    return _is_index(node) and isinstance(node, Binary | Call) and node not in Linear.of(node).terms


def _forms(body: Stmt, var: Var) -> Iterator[Linear]:
    """Each whole sum with that variable, once for each place where it stands."""
    for node in walk(body, enter=lambda node: var in node.variables):
        if _compares_indices(node):
            gap = Linear.of(node.a) - Linear.of(node.b)
            yield from (gap, -gap)
        elif not _is_sum(node):
            yield from (Linear.of(x) for x in node.children if _is_index(x) and var in x.variables)


def _with_forms(body: Stmt, change: Callable[[Linear], Linear], loops: Sequence[Var]) -> Stmt:
    """With each whole sum changed and written afresh, with those loops last and in that order."""
    ranks: dict[Expr, int] = {loop: n for n, loop in enumerate(loops)}
    done: dict[IRNode, IRNode] = {}

    def form(index: Expr) -> Linear:
        whole = Linear.of(index)
        terms = Linear(None, whole.constant)
        for atom, coefficient in whole.terms.items():
            terms = terms.plus(Linear({cast(Expr, done.get(atom, atom)): 1}), coefficient)
        return terms

    def ordered(whole: Linear) -> Linear:
        whole = change(whole)
        return Linear(dict(sorted(whole.terms.items(), key=lambda x: ranks.get(x[0], -1))), whole.constant)

    def result(node: IRNode) -> IRNode:
        return _written(ordered(form(node))) if _is_sum(node) else done[node]

    for node in walk(body):
        if _compares_indices(node):
            done[node] = _balanced(node.op, ordered(form(node.a) - form(node.b)))
        elif not _is_sum(node):
            done[node] = node.with_children(map(result, node.children))
    return cast(Stmt, done[body])


def _balanced(op: Op, gap: Linear) -> Expr:
    """`gap op 0`, with the loops on the left, and the sizes and the constant on the right."""
    moving = {
        x: c for x, c in gap.terms.items() if x.reads_memory or not all(var.is_size for var in x.variables)
    } or gap.terms
    if moving and next(iter(moving.values())) < 0:
        return _balanced(_MIRRORED[op], -gap)
    left = Linear({atom: c for atom, c in moving.items() if c > 0})
    return Binary(op, _written(left), _written(left - gap))


def _written(form: Linear) -> Expr:
    """In the order of its terms, but with those that are added first."""
    terms = sorted(form.terms.items(), key=lambda term: term[1] < 0)
    if len(terms) < 2 or terms[0][1] < 0:
        return form.expr()
    parts = [(Linear({atom: abs(c)}).expr(), c) for atom, c in terms]
    total = parts[0][0]
    for part, sign in [*parts[1:], *[(Int(abs(form.constant)), form.constant)] * bool(form.constant)]:
        total = Binary(Op.ADD if sign > 0 else Op.SUB, total, part)
    return total
