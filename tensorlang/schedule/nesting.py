"""Take a short sum into the loops of the sum that reads it, so that one tile of registers serves both.

T[i, b] = sum(A[i, b, k], k);  C[i] = sum(T[i, b] * S[b], b)    becomes    one stage with loops i, b and k
"""

from __future__ import annotations

import dataclasses
import math
from typing import cast

from tensorlang.errors import ScheduleError
from tensorlang.ir.expr import TRUE, Buffer, Checked, Int, Load, Reduction, Var
from tensorlang.ir.traverse import replace_nodes, rewrite, walk
from tensorlang.schedule.body import Body
from tensorlang.schedule.stage import Stage

_LONGEST_SUM = 512  # terms; a float32 sum of more needs a total beside its accumulator


def _is_plain_sum(body: Body) -> bool:
    reduction = body.reduction
    if not reduction or body.inner or body.targets or body.previous or len(body.buffers) > 1:
        return False
    is_box = all(not n.reads_memory and all(var.is_size for var in n.variables) for n in reduction.extents)
    is_sum = reduction.combiner.name == "sum" and len(reduction.values) == 1
    is_checked = any(isinstance(node, Checked) for node in walk(*body.values))
    return is_box and is_sum and reduction.condition is TRUE and not is_checked


def read_to_nest(stage: Stage, reader: Stage) -> Load | str:
    """The reader's read of the stage, or else why their sums cannot be nested."""
    body, own = stage.body, stage.body.buffers[0]
    if not (_is_plain_sum(body) and _is_plain_sum(reader.body)):
        return "each must be one sum over fixed extents, with no checked read."
    extents = cast(Reduction, body.reduction).extents
    if math.prod(n.value if isinstance(n, Int) else math.inf for n in extents) > _LONGEST_SUM:
        return f"{stage.name} must have a constant number of terms, up to {_LONGEST_SUM}."
    reads = [load for load in reader.body.loads if load.buffer is own]
    if len(reads) != 1 or own in reader.body.reads_around_reduction:
        return f"{reader.name} must read it at one place, in its terms."
    if reads[0].mask is not TRUE or not all(isinstance(index, Var | Int) for index in reads[0].indices):
        return f"{reader.name} must read it at bare axes, and under no condition."
    if stage.is_shaped or reader.is_shaped or stage.inlined or reader.inlined:
        return "that comes before any step on their loops."
    return reads[0]


def nest(stage: Stage, reader: Stage) -> Buffer:
    if isinstance(read := read_to_nest(stage, reader), str):
        raise ScheduleError(f"cannot nest {stage.name} in {reader.name}: {read}")
    body, taken = stage.body, reader.body.extents
    places = dict(zip(body.axes, read.indices, strict=True))
    places |= {axis: Var.fresh(axis.name) for axis in body.reduce_axes if axis in taken}
    value = rewrite(body.values[0], lambda node: places.get(node, node) if isinstance(node, Var) else node)
    values = (replace_nodes(reader.body.values[0], {read: value}),)
    reader.body = dataclasses.replace(reader.body, values=values, is_nested=True)
    reader.loops = reader.plain_loops = reader.body.plain_loops()
    reader.hoisted = [each for each in (*stage.hoisted, *reader.hoisted) if each is not read.buffer]
    return stage.schedule.add(reader).body.buffers[0]
