"""The elements that statements read and write, and proofs that two accesses never meet."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, cast

from tensorlang.arith.dependence import Domain
from tensorlang.arith.facts import Facts
from tensorlang.arith.simplify import Simplifier
from tensorlang.ir import make
from tensorlang.ir.expr import Buffer, Expr, Load, Reduction, Var
from tensorlang.ir.linear import Linear, age
from tensorlang.ir.memory import named_buffers, written_by
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import Allocate, Apply, Assert, Block, Exchange, Fill, For, Let, Repeat, Stmt, Store
from tensorlang.ir.traverse import AnyNode, postorder, substitute
from tensorlang.ir.types import INDEX
from tensorlang.lowering.statements import operands, statements_in


class Access(NamedTuple):
    """The elements at `indices`, for each point of the domain."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    domain: Domain = ()

    @staticmethod
    def of(fill: Fill) -> Access:
        return Access(fill.buffer, fill.indices, box_of(fill))

    def renamed(self, variables: Iterable[Var], given: dict[Var, Expr] | None = None) -> Access:
        """With variables of its own in place of those, and of its axes."""
        own = sorted({*variables, *dict(self.domain)}, key=age)
        new: dict[Var, Expr] = {var: Var.fresh(var.name, var.dtype) for var in own} | (given or {})
        domain = tuple((cast(Var, new[var]), substitute(extent, new)) for var, extent in self.domain)
        return Access(self.buffer, tuple(substitute(index, new) for index in self.indices), domain)


def box_of(fill: Fill) -> Domain:
    return tuple(zip(fill.axes, fill.extents, strict=True))


def within(known: Simplifier, domain: Domain) -> Simplifier:
    for var, extent in domain:
        known = known.inside(var, make.ZERO, extent)
    return known


def known_after(statement: Stmt, known: Simplifier) -> Simplifier:
    match statement:
        case Let(var, value) if var.dtype == INDEX and not value.reads_memory:
            return known.assuming(make.eq(var, value))
        case Assert(ok) if not ok.reads_memory:
            return known.assuming(ok)
    return known


def may_meet(a: Access, b: Access, known: Simplifier) -> bool:
    """Whether they may share an element, where the variables that neither binds are equal."""
    if a.buffer is not b.buffer:
        return False
    other = b.renamed(())
    return _may_be_equal(a.indices, other.indices, within(known, a.domain + other.domain).facts)


def may_follow(later: Access, earlier: Access, step: Var, known: Simplifier, own: Iterable[Var] = ()) -> bool:
    """Whether one may meet what the other was in an earlier step. Each step has `own` variables."""
    if later.buffer is not earlier.buffer:
        return False
    before = Var.fresh(step.name)
    other = earlier.renamed(own, {step: before})
    domain = (*later.domain, (before, step), *other.domain)
    return _may_be_equal(later.indices, other.indices, within(known, domain).facts)


def _may_be_equal(a: Sequence[Expr], b: Sequence[Expr], facts: Facts) -> bool:
    gaps = [Linear.of(x) - Linear.of(y) for x, y in zip(a, b, strict=True)]
    if any(_is_never_zero(gap, facts) for gap in gaps):
        return False
    # Where one subscript agrees, another may not, as with the two triangles of a matrix.
    return not any(
        _is_never_zero(other, facts.given([gap, -gap])) for gap in gaps for other in gaps if other is not gap
    )


def _is_never_zero(gap: Linear, facts: Facts) -> bool:
    common = math.gcd(*gap.terms.values())
    return bool(common and gap.constant % common) or facts.least(gap) > 0 or facts.greatest(gap) < 0


def rewrite_reads(root: AnyNode, domain: Domain, rule: Callable[[Load, Domain], Expr]) -> AnyNode:
    """The rule gets each read with the domain around it, and the axes of the reductions that hold it."""
    done: dict[IRNode, IRNode] = {}
    for node in postorder([cast(IRNode, root)], _outside_reductions, lambda node: node.reads_memory):
        if isinstance(node, Reduction):
            own = tuple(zip(node.axes, node.extents, strict=True))
            extents = tuple(rewrite_reads(x, domain + own[:n], rule) for n, x in enumerate(node.extents))
            inside = domain + tuple(zip(node.axes, extents, strict=True))
            done[node] = Reduction(
                rewrite_reads(node.combiner, inside, rule),
                tuple(rewrite_reads(each, inside, rule) for each in node.values),
                tuple(rewrite_reads(each, domain, rule) for each in node.initial),
                node.axes,
                extents,
                rewrite_reads(node.condition, inside, rule),
            )
        else:
            new = node.with_children(map(done.get, node.children, node.children))
            done[node] = rule(new, domain) if isinstance(new, Load) else new
    return cast(AnyNode, done.get(root, root))


def _outside_reductions(node: IRNode) -> Sequence[IRNode]:
    return () if isinstance(node, Reduction) else node.children


def reads_in(roots: Iterable[IRNode], domain: Domain) -> list[Access]:
    found: dict[Access, None] = {}

    def note(load: Load, around: Domain) -> Expr:
        found[Access(load.buffer, load.indices, around)] = None
        return load

    for root in roots:
        rewrite_reads(root, domain, note)
    return list(found)


def reads_of(fill: Fill) -> list[Access]:
    return reads_in([*fill.extents], ()) + reads_in([*fill.indices, fill.value], box_of(fill))


def has_independent_steps(loop: For, known: Simplifier) -> bool:
    """Whether no step touches an element that another writes. Scratch from inside it is each step's own."""
    inner = list(statements_in(loop.body))
    private = {each.buffer for each in inner if isinstance(each, Allocate)}
    shared = {buffer for each in inner for buffer in written_by(each)} - private
    if any(not buffer.shape for buffer in shared):
        return False
    own = {each.var for each in inner if isinstance(each, Let)}
    accesses = dict.fromkeys(x for x in _accesses(loop.body, (), {}) if x[0].buffer in shared)
    inside = known.inside(loop.var, loop.start, loop.extent)
    return not any(
        may_follow(later, earlier, loop.var, inside, own)
        for later, is_written in accesses
        for earlier, was_written in accesses
        if is_written or was_written
    )


def _accesses(statement: Stmt, domain: Domain, named: dict[Var, Expr]) -> Iterator[tuple[Access, bool]]:
    """Each with whether it is a write."""
    if isinstance(statement, Fill):
        statement = substitute(statement, named)
        domain += box_of(statement)
    own = [substitute(each, named) for each in operands(statement)]
    yield from ((each, False) for each in reads_in(own, domain))
    match statement:
        case Let(var, value) if var.dtype == INDEX and not value.reads_memory:
            named[var] = substitute(value, named)
        case Store(buffer, indices) | Fill(buffer=buffer, indices=indices):
            yield Access(buffer, tuple(substitute(index, named) for index in indices), domain), True
        case Apply() | Exchange():
            for buffer in named_buffers(statement):
                axes = tuple(Var.fresh("i") for _ in buffer.shape)
                whole = Access(buffer, axes, domain + tuple(zip(axes, buffer.shape, strict=True)))
                yield whole, buffer in written_by(statement)
        case For(var, extent=extent) | Repeat(var, extent):
            domain += ((var, substitute(extent, named)),)
    for inner in statement.statements if isinstance(statement, Block) else statement.children:
        if isinstance(inner, Stmt):
            yield from _accesses(inner, domain, named)
