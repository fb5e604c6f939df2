"""The chain rule inside one formula: from the adjoint of its value to a contribution for each read.

The adjoint of a complex number is that of its real part less `1j` times that of its imaginary part, so a
function with a complex derivative needs no rule of its own.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from tensorlang.arith.dependence import Domain
from tensorlang.autodiff.activity import active_nodes
from tensorlang.autodiff.stages import kind_of
from tensorlang.autodiff.terms import (
    Contribution,
    Term,
    Zeros,
    adjoint_type,
    conditions_of,
    converted,
    kept,
    merged,
    new_tensors,
    no_gradient,
    reads_a_step,
    reduction_of,
    split_guard,
    summed,
    with_own_axes,
)
from tensorlang.ir import make
from tensorlang.ir.definition import Formula, is_func
from tensorlang.ir.expr import (
    Binary,
    Buffer,
    Call,
    Cast,
    Checked,
    Complex,
    Expr,
    Final,
    Float,
    Int,
    Load,
    Op,
    Reduced,
    Select,
    Var,
    View,
)
from tensorlang.ir.guards import scope_nodes
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import replace_nodes, substitute
from tensorlang.ir.types import INT64
from tensorlang.mathlib.derivatives import Slope
from tensorlang.mathlib.lane import Lane, call, where
from tensorlang.mathlib.table import TABLE, name_of

Flow = tuple[Expr, Term]  # an expression, and a part of its adjoint


class Chain:
    """`known` gives the read of a tensor that holds a value already. `targets` are a scatter's."""

    def __init__(
        self,
        name: str,
        active: set[Buffer],
        known: Mapping[Expr, Expr],
        targets: Sequence[tuple[Var, Expr]] = (),
    ) -> None:
        self.name, self.active, self.known, self.targets = name, active, known, dict(targets)

    def pull(self, flows: Sequence[Flow], domain: Domain) -> Iterator[Contribution]:
        roots = [root for root, _ in flows]
        active = active_nodes(roots, self.active)
        terms: dict[IRNode, list[Term]] = defaultdict(list)
        for root, term in flows:
            terms[root].append(term)
        for node in reversed(scope_nodes(roots, with_steps=False)):
            if node not in terms or node not in active or not isinstance(node, Expr):
                continue
            term = merged(terms.pop(node))
            if isinstance(node, Load):
                value, *guard = (replace_nodes(each, self.known) for each in (term.value, *term.guard))
                yield Contribution(node.buffer, node.indices, domain, Term(value, tuple(guard), term.zeros))
            elif isinstance(node, Reduced):
                yield from self._through_reduction(node, term, domain)
            else:
                for operand, part in self._operands(node, term, active):
                    terms[operand].append(part)

    def _operands(self, node: Expr, term: Term, active: set[IRNode]) -> list[Flow]:
        match node:
            case Select(condition, then, otherwise):
                sides = (then, condition), (otherwise, make.negate(condition))
                return [
                    (side, term._replace(guard=(*term.guard, *conditions_of(test)))) for side, test in sides
                ]
            case Checked(value):
                return [(value, term)]
            case Cast(_, value) | View(_, value) if isinstance(node, Cast) or not _are_floats(node, value):
                return [(value, term._replace(value=converted(term.value, adjoint_type(value.dtype))))]
            case Binary(Op.ADD | Op.SUB, bits, Int(1)):  # the next float
                return [(bits, term)]
            case Final():
                raise no_gradient(self.name, "it has a while_loop. Use tl.reduce or a tl.Recurrence.")
            case Call(name, arguments) if parts := _of_complex_parts(name, node, Lane(term.value)):
                return [(x, term._replace(value=part.node)) for x, part in zip(arguments, parts, strict=True)]
            case Binary() | Call() if node.dtype.is_inexact:
                return self._by_the_table(node, term, active)
        raise no_gradient(self.name, "it computes with the bits of a float.")

    def _by_the_table(self, node: Binary | Call, term: Term, active: set[IRNode]) -> list[Flow]:
        name = name_of(node.op) if isinstance(node, Binary) else node.name
        if name not in TABLE or not (derivative := TABLE[name].derivative):
            raise no_gradient(self.name, f"it calls {name}.")
        operands = cast(tuple[Expr, ...], node.children)
        slopes = derivative(*(Lane(each).astype(term.value.dtype) for each in (*operands, node)))
        flows = []
        for n, (operand, slope) in enumerate(zip(operands, slopes, strict=True)):
            if slope is None or operand not in active:
                continue
            if name in ("minimum", "maximum") or (name, n) == ("times_or_zero", 1):
                product = _times(cast(Lane, slope).node, Lane(term.value), Zeros.UNREAD)
                flows.append((operand, Term(product, term.guard, max(term.zeros, Zeros.UNREAD))))
            else:
                flows.append((operand, term._replace(value=_times(term.value, slope, term.zeros))))
        return flows

    def _through_reduction(self, node: Reduced, term: Term, domain: Domain) -> Iterator[Contribution]:
        if not (kind := kind_of(node.reduction)):
            raise no_gradient(
                self.name,
                "its tl.reduce has an extent that is data, or is a long one inside the step of a recurrence. "
                "Use tl.sum, tl.prod, tl.max or tl.min there.",
            )
        targets, self.targets = self.targets, {}
        if not targets:
            term, domain = self._summed_over_other_axes(node, term, domain)
        steps = _Steps(self.name, node, term, domain, targets, self.known.get(node))
        to_start, to_steps = steps.flows(kind)
        yield from self.pull([(steps.start, to_start)], domain)
        yield from self.pull(to_steps, steps.domain)

    def _summed_over_other_axes(self, node: Reduced, term: Term, domain: Domain) -> tuple[Term, Domain]:
        used = set(node.variables)
        for var, extent in reversed(domain):
            used |= extent.variables if var in used else set()
        own, others = (tuple(pair for pair in domain if (pair[0] in used) is side) for side in (True, False))
        if not others:
            return term, domain
        outside, inside = split_guard(term.guard, dict(others))
        total = with_own_axes(summed(replace_nodes(term.value, self.known), others, inside))
        total = kept(f"d_{self.name}_{node.reduction.combiner.name}", total, own, outside)
        return Term(total, outside, Zeros.UNTAKEN if inside else term.zeros), own


class _Steps:
    """How one of the standard reductions shares its adjoint between its start and its steps."""

    def __init__(
        self,
        name: str,
        node: Reduced,
        term: Term,
        outer: Domain,
        targets: dict[Var, Expr],
        known: Expr | None,
    ) -> None:
        self.name, self.node, self.term, self.outer, self.known = name, node, term, outer, known
        reduction = node.reduction
        renamed: dict[Var, Expr] = {axis: Var.fresh(axis.name) for axis in reduction.axes}
        opened = substitute(reduction.replace(axes=()), renamed)
        (self.start,), (self.value,), self.condition = reduction.initial, opened.values, opened.condition
        self.loops = tuple(zip(cast(list[Var], renamed.values()), opened.extents, strict=True))
        self.targets = {axis: substitute(target, renamed) for axis, target in targets.items()}
        self.domain = tuple(pair for pair in outer if pair[0] not in targets) + self.loops
        self.guard = (*term.guard, *conditions_of(self.condition))

    def flows(self, kind: str) -> tuple[Term, list[Flow]]:
        adjoint, guard, zeros = self.term
        if kind == "sum":
            return self.term, self._of_product() or [(self.value, Term(self._at(adjoint), self.guard, zeros))]
        if kind == "prod":
            slopes = self._other_factors()
            start, step = (
                _times(x, y, zeros) for x, y in zip((adjoint, self._at(adjoint)), slopes, strict=True)
            )
        else:
            start, step = self._survivors() if kind == "last" else self._ties()
            zeros = max(zeros, Zeros.UNREAD)
        return Term(start, guard, zeros), [(self.value, Term(step, self.guard, zeros))]

    def _at(self, value: Expr) -> Expr:
        """At the element that a step goes to."""
        return substitute(value, self.targets)

    def _kept(self, role: str, value: Expr) -> Expr:
        return kept(f"{self.name}_{role}", value, self.outer, self.term.guard)

    def _total(self, role: str, kind: str, of_start: Lane, of_step: Lane) -> Lane:
        """Another reduction with the same steps."""
        reduction = reduction_of(kind, of_step.node, self.loops)
        combiner = (
            reduction.combiner.replace(name="reduce") if reduction.needs_an_element else reduction.combiner
        )
        total = Reduced(
            reduction.replace(combiner=combiner, initial=(of_start.node,), condition=self.condition)
        )
        if not self.targets:
            return Lane(self._kept(role, with_own_axes(total)))
        (tensor,) = new_tensors(f"{self.name}_{role}", self.outer, [total], self.targets)
        return Lane(Load(tensor, tuple(dict(self.outer))))

    def _result(self) -> Lane:
        kind = cast(str, kind_of(self.node.reduction))
        return Lane(self.known) if self.known else self._total(kind, kind, Lane(self.start), Lane(self.value))

    def _ties(self) -> tuple[Expr, Expr]:
        """Those that are the extreme have equal shares. Where that is NaN, the NaNs are."""
        best, adjoint = self._result(), Lane(self.term.value)
        start, value = Lane(self.start), Lane(self.value)
        ties = (
            start.equals(best) | start.differs(start),
            value.equals(Lane(self._at(best.node))) | value.differs(value),
        )
        if self.node.reduction.needs_an_element and self.start in self.node.reduction.combiner.identity:
            ties = Lane(make.const(0, ties[0].dtype)), ties[1]
        count = self._total("ties", "sum", *(where(tie, adjoint.like(1), 0) for tie in ties))
        share = self._kept("share", (adjoint / count).node)
        return where(ties[0], Lane(share), 0).node, where(ties[1], Lane(self._at(share)), 0).node

    def _survivors(self) -> tuple[Expr, Expr]:
        """An element's adjoint goes to the last step that assigns it, or to its start if none does."""
        adjoint, nowhere = self.term.value, Lane(make.const(-1, INT64))
        step = Lane(self._at(adjoint))
        for axis, _ in self.loops:
            position = Lane(make.cast(INT64, axis))
            last = self._total("last", "last", nowhere, position)
            step = where(position.equals(Lane(self._at(last.node))), step, 0)
        return where(last.equals(nowhere), Lane(adjoint), 0).node, step.node

    def _other_factors(self) -> list[Lane]:
        """For the start and for a step. A zero stays a factor, so that the second derivative is right too."""
        factors = [Lane(each).astype(self.term.value.dtype) for each in (self.start, self.value)]
        not_zero = [where(x.equals(0), 1, x) for x in factors]
        are_zero = [where(x.equals(0), x.like(1), 0) for x in factors]
        if_zero = [where(x.equals(0), x, 0) for x in factors]
        totals = [
            self._total("nonzero", "prod", *not_zero),
            self._total("zeros", "sum", *are_zero),
            self._total("zero", "sum", *if_zero),
        ]
        slopes = []
        for n, (product, count, zero) in enumerate([totals, [Lane(self._at(x.node)) for x in totals]]):
            others = count - are_zero[n]
            zeros = where(others.equals(0), 1, where(others.equals(1), zero - if_zero[n], 0))
            slopes.append(product / not_zero[n] * zeros)
        return slopes

    def _of_product(self) -> list[Flow] | None:
        """A contraction's gradients stay plain sums of products, though their adjoint has zeros.

        A factor that is not finite counts as 0, and the adjoint is NaN wherever such a sum was taken.
        """
        value, (adjoint, _, zeros) = self.value, self.term
        if self.targets or not (zeros and isinstance(value, Binary) and value.op is Op.MUL):
            return None
        reads = [each.value if isinstance(each, Cast) else each for each in (value.a, value.b)]
        axes = dict(self.domain).keys()
        if not all(isinstance(read, Load) and not axes <= read.variables for read in reads):
            return None
        factors = [value.a, value.b]
        if zeros is Zeros.UNTAKEN:
            if not all(each.dtype.is_float for each in reads) or any(map(reads_a_step, (adjoint, value))):
                return None
            factors = [make.cast(value.dtype, _finite(cast(Load, read))) for read in reads]
            is_spoiled = Lane(adjoint).differs(0) & ~(abs(self._result()) < math.inf)
            adjoint = self._kept("adjoint", where(is_spoiled, math.nan, Lane(adjoint)).node)
        return [
            (factor, Term(make.mul(adjoint, other), self.guard, zeros))
            for factor, other in zip((value.a, value.b), reversed(factors), strict=True)
        ]


def _finite(read: Load) -> Load:
    buffer = read.buffer
    axes = tuple(Var.fresh(f"i{n}") for n in range(len(buffer.shape)))
    element = Lane(Load(buffer, axes))
    formula = Formula(axes, where(abs(element) < math.inf, element, 0).node, is_func=is_func(buffer))
    return read.replace(buffer=Buffer(f"{buffer.name}_finite", buffer.dtype, buffer.shape, formula))


def _are_floats(a: Expr, b: Expr) -> bool:
    return a.dtype.is_inexact and b.dtype.is_inexact


def _times(adjoint: Expr, slope: Slope, zeros: Zeros) -> Expr:
    assert slope is not None
    g = Lane(adjoint)
    factor = g.like(slope)
    if isinstance(factor.node, Float | Complex) and factor.node.value in (1, -1):
        return adjoint if factor.node.value == 1 else (-g).node
    is_finite = isinstance(factor.node, Float | Complex) and abs(factor.node.value) < math.inf
    if not zeros or is_finite:
        return (g * factor).node
    if g.dtype.is_complex:
        product = g * factor
        return where(g.equals(0) & product.differs(product), g, product).node
    return call("times_or_zero", g, factor).node


def _of_complex_parts(name: str, node: Expr, g: Lane) -> list[Lane] | None:
    """The functions that have no complex derivative."""
    match name:
        case "real":
            return [call("complex", g, 0)]
        case "imag":
            return [call("complex", 0, -g)]
        case "complex":
            return [call("real", g), -call("imag", g)]
        case "conjugate":
            return [call("conjugate", g)]
        case "sign":
            z, sign = Lane(cast(Expr, node.children[0])), Lane(node)
            size = call("hypot", call("real", z), call("imag", z)).astype(z.dtype)
            outward = call("real", g * sign).astype(z.dtype) * call("conjugate", sign)
            return [where(z.equals(0), 0, (g - outward) / size)]
    return None
