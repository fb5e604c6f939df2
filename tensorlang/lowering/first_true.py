"""Find the first true place as a minimum, which lanes can take with no comparison of their places.

argmax(A[k] > 0)    becomes    min(where(A[k] > 0, k, highest)), or 0 if that is `highest`
"""

from __future__ import annotations

from tensorlang.ir import make
from tensorlang.ir.expr import FALSE, TRUE, Binary, Op, Reduced
from tensorlang.ir.traverse import replace_nodes
from tensorlang.ir.types import BOOL
from tensorlang.schedule.body import Body


def as_least_place(body: Body) -> Body:
    old = body.reduction
    if not (old and old.combiner.name in ("argmax", "argmin") and old.values[0].dtype == BOOL):
        return body
    combiner, (flag, place) = old.combiner, old.values
    if place.reads_memory or old.condition is not TRUE or old.initial != combiner.identity:
        return body
    undecided, nowhere = combiner.identity
    operations = (Op.OR if undecided is FALSE else Op.AND), Op.MIN
    new = old.replace(
        combiner=combiner.replace(results=tuple(map(Binary, operations, combiner.state, combiner.element))),
        values=(flag, make.select(flag if undecided is FALSE else make.negate(flag), place, nowhere)),
    )
    least = Reduced(new, 1)
    first = make.select(make.eq(least, nowhere), make.const(0, least.dtype), least)
    members = {Reduced(old, 0): Reduced(new, 0), Reduced(old, 1): first}
    return body.map(lambda value: replace_nodes(value, members))
