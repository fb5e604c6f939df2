"""Algebra over the real numbers on floats, and over a ring on integer data, where wrapping keeps it exact.

    2.0 * (a + b) - 2.0 * b + x * y / y + 1.0    becomes    1.0 + (2.0 * a + x)

Each chain of sums or of products is written again as a whole, in a few ways, and the cheapest stays. A part
that is shared or large is paid for once and is an atom to its users, which keeps the work near linear.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, cast

from tensorlang.ir import make
from tensorlang.ir.expr import Binary, Call, Expr, Float, Op
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import AnyNode, postorder, rewrite, walk
from tensorlang.ir.types import INDEX

if TYPE_CHECKING:
    from tensorlang.arith.terms import Polynomial, Terms

Chain = Literal["sum", "product", "quotient"]

_LARGEST_REOPENED = 24  # operations


def simplify_algebra(node: AnyNode, fold: Callable[[IRNode], IRNode] = make.fold) -> AnyNode:
    """Never more operations or divisions than before. Indices are left as they are."""
    from tensorlang.arith.terms import Terms  # sympy is slow to import

    folded = rewrite(node, make.fold, _is_data)
    nodes = list(walk(folded, enter=_is_data))
    uses = Counter(child for parent in nodes for child in parent.children)
    continued = {child for parent in nodes for child in parent.children if _chain(child) == _chain(parent)}
    rewriter = _Rewriter(Terms(_operands))
    results: dict[IRNode, IRNode] = {}
    for source in nodes:
        result = fold(source.with_children([results.get(child, child) for child in source.children]))
        if isinstance(result, Expr):
            if uses[source] > 1 or source not in continued or not _chain(source):
                result = rewriter.finished(result, is_shared=uses[source] > 1)
            rewriter.terms.note(result)
        results[source] = result
    return cast(AnyNode, results.get(folded, folded))


def _is_data(node: IRNode) -> bool:
    return not (isinstance(node, Expr) and node.dtype == INDEX)


def _chain(node: IRNode) -> Chain | None:
    """None for an atom. Infinity, NaN and a quotient by zero are not real numbers."""
    if not isinstance(node, Binary | Call) or not (node.dtype.is_float or node.dtype.is_integer):
        return None
    if any(isinstance(child, Float) and not math.isfinite(child.value) for child in node.children):
        return None
    match node:
        case Binary(Op.ADD | Op.SUB) | Call("negative"):
            return "sum"
        case Binary(Op.MUL):
            return "product"
        case Binary(Op.DIV, _, divisor) if not (isinstance(divisor, Float) and divisor.value == 0):
            return "quotient"
    return None


def _operands(expr: Expr) -> tuple[Expr, ...]:
    return cast(tuple[Expr, ...], expr.children) if _chain(expr) else ()


class _Rewriter:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.paid: set[Expr] = set()
        self.costs: dict[Expr, tuple[int, int]] = {}

    def finished(self, expr: Expr, is_shared: bool) -> Expr:
        best = expr
        for n, polynomials in enumerate(self._forms(expr) if self._is_open(expr) else ()):
            other = self.terms.written(polynomials, expr.dtype)
            if other is not None and other.lanes == expr.lanes:
                (operations, divisions), (most, most_divisions) = self._cost(other), self._cost(best)
                # The first form is the tidy one. The others change more of the rounding, so they must gain.
                if operations + (n > 0) <= most and divisions <= most_divisions:
                    best = other
        # Of a large part only the last operation stays open, so that `large * y / y` still cancels.
        if self._cost(best)[0] > _LARGEST_REOPENED:
            del self.costs[best]
            self._pay(_operands(best))
        if is_shared:
            self._pay([best])
        return best

    def _pay(self, parts: Sequence[Expr]) -> None:
        self.paid.update(parts)
        self.costs.update(dict.fromkeys(parts, (0, 0)))

    def _is_open(self, expr: Expr) -> bool:
        return expr not in self.paid and _chain(expr) is not None

    def _cost(self, expr: Expr) -> tuple[int, int]:
        """The operations, and the divisions among them, that it adds to what is paid for."""
        for part in postorder([expr], lambda part: () if part in self.costs else _operands(part)):
            if part not in self.costs:
                below = [self.costs[operand] for operand in _operands(part)]
                self.costs[part] = (
                    sum(operations for operations, _ in below) + bool(below),
                    sum(divisions for _, divisions in below) + (_chain(part) == "quotient"),
                )
        return self.costs[expr]

    def _forms(self, expr: Expr) -> Iterator[list[Polynomial]]:
        """Lists of summands: as they stand, with quotients opened, and multiplied out."""
        summands = self._summands(expr)
        plain = [sign * self.terms.product(self._factors(part, False)) for part, sign in summands]
        yield plain
        expanded = [sign * self.terms.expanded(part) for part, sign in summands]
        if len(summands) > 1:
            expanded = self.terms.where_terms_meet(expanded, plain)
        elif (opened := [summands[0][1] * self.terms.product(self._factors(summands[0][0], True))]) != plain:
            yield opened
        if expanded != plain:
            yield expanded

    def _summands(self, expr: Expr) -> list[tuple[Expr, int]]:
        found, pending = [], [(expr, 1)]
        while pending:
            part, sign = pending.pop()
            match part:
                case Binary(Op.ADD | Op.SUB as op, a, b) if self._is_open(part):
                    pending += [(b, sign if op is Op.ADD else -sign), (a, sign)]
                case Call("negative", (a,)) if self._is_open(part):
                    pending.append((a, -sign))
                case _:
                    found.append((part, sign))
        return found

    def _factors(self, expr: Expr, through_quotients: bool) -> list[tuple[Expr | int, int]]:
        """Each factor with its exponent, 1 or -1."""
        found: list[tuple[Expr | int, int]] = []
        pending = [(expr, 1)]
        while pending:
            part, power = pending.pop()
            match part:
                case Binary(Op.MUL, a, b) if self._is_open(part):
                    pending += [(b, power), (a, power)]
                case Binary(Op.DIV, a, b) if through_quotients and self._is_open(part):
                    pending += [(b, -power), (a, power)]
                case Call("negative", (a,)) if self._is_open(part):
                    found.append((-1, 1))
                    pending.append((a, power))
                case _:
                    found.append((part, power))
        return found
