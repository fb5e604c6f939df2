"""The conditions under which each part of an expression is chosen by the `where`s above it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, TRUE, Expr, Reduced, Select, While
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import postorder

# Alternatives, each a list of conditions that hold together.
Guards = tuple[tuple[Expr, ...], ...]
ALWAYS: Guards = ((),)

# Past either limit conditions are forgotten, which only makes checks stricter.
_MOST_ALTERNATIVES = 16
_MOST_CONDITIONS = 64


def also(guards: Guards, conditions: Iterable[Expr]) -> Guards:
    added = tuple(conditions)
    return tuple(tuple(dict.fromkeys(way + added))[-_MOST_CONDITIONS:] for way in guards)


def keeping(guards: Guards, wanted: Callable[[Expr], bool]) -> Guards:
    return either((), tuple(tuple(filter(wanted, way)) for way in guards))


def either(a: Guards, b: Guards) -> Guards:
    if a == b:
        return a
    ways, pending = list(a), list(b)
    while pending:
        way = pending.pop(0)
        conditions = set(way)
        if any(conditions.issuperset(other) for other in ways):
            continue
        ways = [other for other in ways if not conditions.issubset(other)]
        for other in ways:
            differing = list(conditions.symmetric_difference(other))
            if len(differing) == 2 and make.negate(differing[0]) is differing[1]:
                pending.append(tuple(c for c in way if c in other))
        ways.append(way)
    if len(ways) > _MOST_ALTERNATIVES:
        return (tuple(c for c in ways[0] if all(c in other for other in ways)),)
    return tuple(ways)


def as_condition(guards: Guards) -> Expr:
    return make.any_of(make.all_of(way) for way in guards)


def in_turn(guards: Guards) -> Expr:
    """`as_condition`, in which each condition is asked only where those before it hold."""
    chains = (functools.reduce(lambda a, b: make.select(b, a, FALSE), way[::-1], TRUE) for way in guards)
    return make.any_of(chains)


def _parts(node: IRNode, with_steps: bool) -> Sequence[IRNode]:
    if isinstance(node, While) and not with_steps:
        return node.initial
    return () if isinstance(node, Reduced) else node.children


def scope_nodes(roots: Sequence[IRNode], with_steps: bool = True) -> list[IRNode]:
    """The nodes of the expressions, children first, without what is inside their reductions.

    `with_steps` says whether the steps of while loops count.
    """
    return list(postorder(roots, lambda node: _parts(node, with_steps)))


def guards_within(roots: Sequence[Expr], outer: Guards, with_steps: bool = True) -> dict[IRNode, Guards]:
    """The guards of each of `scope_nodes`, in that order."""
    nodes = scope_nodes(roots, with_steps)
    guards: dict[IRNode, Guards] = dict.fromkeys(nodes, ())
    guards.update(dict.fromkeys(roots, outer))
    for node in reversed(nodes):
        here, parts = guards[node], _parts(node, with_steps)
        ways = [here] * len(parts)
        if isinstance(node, Select):
            ways[1:] = (
                also(here, [condition]) for condition in (node.condition, make.negate(node.condition))
            )
        for child, way in zip(parts, ways, strict=True):
            if child.children:
                guards[child] = either(guards[child], way) if guards[child] else way
    return guards
