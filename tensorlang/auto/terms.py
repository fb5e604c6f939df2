"""Offer the search a stage for what the terms of a reduction repeat, and bare bytes for a dot product."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tensorlang.auto.hints import usual_extent
from tensorlang.ir.expr import Buffer, Cast, Expr, Load, Var
from tensorlang.lang.tensor import Tensor
from tensorlang.lowering.dot_products import factor_types
from tensorlang.schedule.body import Body
from tensorlang.schedule.running_maximum import rescaled_sums
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage
from tensorlang.schedule.terms import factors_of, functions_of_one_read
from tensorlang.target import Target

_MUCH_REUSE = 16  # uses of an element, beside which another pass over it is cheap


def lighten_terms(schedule: Schedule, sizes: Mapping[Var, int], target: Target) -> None:
    for stage in schedule.all_stages():
        if rescaled_sums(stage.body):
            schedule.factor_maximum(stage)
    stages = [each for each in schedule.all_stages() if each.body.reduction and not each.body.is_window]
    constants = schedule.constants() if stages else frozenset()
    for stage in stages:
        _bare_bytes(schedule, stage, sizes, constants, target)
        # A constant stays as narrow as its author made it.
        repeated = {
            read.buffer: None
            for part, read in functions_of_one_read(stage.body)
            if read.buffer not in constants and not _only_widens(part)
            if _reuse(stage.body, read, sizes) >= _MUCH_REUSE and not stage.body.previous
        }
        for buffer in repeated:
            schedule.precompute(Tensor(buffer), stage)


def _only_widens(part: Expr) -> bool:
    while isinstance(part, Cast) and part.dtype.is_integer and not part.value.dtype.is_inexact:
        part = part.value
    return isinstance(part, Load)


def _reuse(body: Body, read: Expr, sizes: Mapping[Var, int]) -> int:
    others = (extent for axis, extent in body.extents.items() if axis not in read.variables)
    return math.prod(usual_extent(extent, sizes) for extent in others)


def _bare_bytes(
    schedule: Schedule, stage: Stage, sizes: Mapping[Var, int], constants: frozenset[Buffer], target: Target
) -> None:
    factors = factors_of(stage.body) if target.dots_bytes else None
    reads = [
        each.value for each in factors or () if isinstance(each.value, Load) and each.value.dtype.bits == 8
    ]
    if not factors or len(reads) < 2 or not all(each.dtype.is_integer for each in reads):
        return
    # The offset of one factor takes a sum of the other.
    is_cheap = [each.buffer in constants or _reuse(stage.body, each, sizes) >= _MUCH_REUSE for each in reads]
    if any(factor.has_offset and not is_cheap[1 - n] for n, factor in enumerate(factors)):
        return
    if (reads[0].dtype, reads[1].dtype) in factor_types(target):
        if any(factor.has_offset for factor in factors):
            schedule.factor_offsets(stage)
    elif any(is_cheap):
        summed = max(
            (0, 1), key=lambda n: (reads[n].buffer in constants, _reuse(stage.body, reads[n], sizes))
        )
        schedule.factor_offsets(stage, Tensor(reads[1 - summed].buffer))
