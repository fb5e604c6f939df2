"""The reduction that keeps the best few of its values, in order, each with its position.

It is a scatter. Its last target's axis numbers the places, and a value enters at the last one and rises.
"""

from __future__ import annotations

from tensorlang.ir import make
from tensorlang.ir.expr import Combiner, Expr, Select, Var
from tensorlang.ir.types import DType

RANKINGS = ("largest", "smallest")
VACANT = -1  # the position of a place that no value has taken yet


def may_outrank(ranking: str, new: Expr, old: Expr, old_at: Expr) -> Expr:
    """`outranks`, in one comparison of the new value. It errs toward true, and only at a NaN."""
    is_no_better = make.le(new, old) if ranking == "largest" else make.ge(new, old)
    return make.any_of([make.negate(is_no_better), make.eq(old_at, VACANT)])


def outranks(ranking: str, new: Expr, old: Expr, old_at: Expr) -> Expr:
    """Whether a value goes before an earlier one. NaN is the largest."""
    if not new.dtype.is_float:
        return may_outrank(ranking, new, old, old_at)
    lesser = old if ranking == "largest" else new
    can_differ = make.any_of([make.eq(lesser, lesser), make.eq(old_at, VACANT)])
    return make.all_of([may_outrank(ranking, new, old, old_at), can_differ])


def ranking_combiner(ranking: str, dtype: DType, position_type: DType) -> Combiner:
    """What a step does to the first place."""
    best, new = Var.fresh("best", dtype), Var.fresh("value", dtype)
    best_at, new_at = Var.fresh("best_at", position_type), Var.fresh("at", position_type)
    wins = outranks(ranking, new, best, best_at)
    results = Select(wins, new, best), Select(wins, new_at, best_at)
    vacant = make.const(0, dtype), make.const(VACANT, position_type)
    return Combiner(ranking, (best, best_at), (new, new_at), results, False, vacant)
