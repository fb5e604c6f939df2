"""The order in which to compute expressions, with all that a loop does not change taken out of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tensorlang.ir.expr import (
    FALSE,
    TRUE,
    Binary,
    Checked,
    Expr,
    Final,
    Int,
    Load,
    Op,
    Reduced,
    Reduction,
    Select,
    Var,
    While,
)
from tensorlang.ir.traverse import postorder
from tensorlang.lang.expression import is_size


class ExprPlan:
    """Computes `roots` from the `bound` variables and from `captured`, the parts that mention none of them.

    With None for `bound` nothing is captured. `folds` holds a plan for each reduction inside.
    """

    def __init__(
        self, roots: Sequence[Expr], bound: Collection[Var] | None, folds: Mapping[Reduction, FoldPlan]
    ) -> None:
        def step_of(loop: While) -> ExprPlan:
            if loop not in self.loops:
                self.loops[loop] = ExprPlan(loop.results, loop.state, folds)
            return self.loops[loop]

        def varies(node: Expr) -> bool:
            return bound is None or not node.variables.isdisjoint(bound)

        def operands(node: Expr) -> Sequence[Expr]:
            if not varies(node):
                return ()
            if isinstance(node, Reduced):
                return folds[node.reduction].captured
            if isinstance(node, Final):  # the first member stands for the run of the loop
                first = Final(node.loop, 0)
                return [first] if node.position else [*node.loop.initial, *step_of(node.loop).captured]
            if isinstance(node, Load):
                return node.indices
            if isinstance(node, Checked):
                return node.value, node.ok, *node.failure.values
            return [child for child in node.children if isinstance(child, Expr)]

        self.loops: dict[While, ExprPlan] = {}
        order = list(postorder(roots, operands))
        last_user = {operand: node for node in order for operand in operands(node)}
        spent: dict[Expr, list[Expr]] = {node: [] for node in order}
        for operand in last_user.keys() - roots:
            spent[last_user[operand]].append(operand)
        self.roots = roots
        self.captured = [node for node in order if not varies(node)]
        # Each node, its operands, and those of them that nothing later needs.
        self.steps = [(n, operands(n), spent[n]) for n in order if varies(n) and not isinstance(n, Var)]


class FoldPlan:
    """A reduction runs over the least box that holds its points, with a condition that picks them out."""

    def __init__(
        self, reduction: Reduction, folds: Mapping[Reduction, FoldPlan], targets: Sequence[Expr] = ()
    ) -> None:
        combiner, axes = reduction.combiner, reduction.axes
        self.reduction = reduction
        self.extents: list[ExprPlan] = []
        inside = TRUE
        for axis, extent in zip(axes, reduction.extents, strict=True):
            self.extents.append(ExprPlan([_guarded(inside, extent, Int(0))], axes, folds))
            if not is_size(extent):
                inside = _guarded(inside, Binary(Op.LT, axis, extent), FALSE)
        self.active = _guarded(inside, reduction.condition, FALSE)
        self.combine = ExprPlan(combiner.results, (*combiner.state, *combiner.element), folds)
        self.body = ExprPlan([self.active, *reduction.values, *self.combine.captured, *targets], axes, folds)
        self.variables = sorted(reduction.variables, key=lambda var: (var.serial, var.name))
        inner = [node for plan in (*self.extents, self.body) for node in plan.captured]
        self.captured = list(dict.fromkeys([*self.variables, *reduction.initial, *inner]))


def _guarded(condition: Expr, value: Expr, otherwise: Expr) -> Expr:
    return value if condition is TRUE else Select(condition, value, otherwise)
