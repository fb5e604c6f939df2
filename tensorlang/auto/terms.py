"""Offer the search a stage for what the terms of a reduction repeat, and bare bytes for a dot product.

A sum over blocks also takes in the sum within each block, so that the search sees one product.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping
from typing import cast

from tensorlang.auto.hints import usual_extent
from tensorlang.ir.expr import Buffer, Cast, Expr, Load, Var
from tensorlang.lang.tensor import Tensor
from tensorlang.lowering.dot_products import factor_types
from tensorlang.schedule.body import Body
from tensorlang.schedule.nesting import read_to_nest
from tensorlang.schedule.running_maximum import rescaled_sums
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage
from tensorlang.schedule.terms import factors_of, functions_of_one_read
from tensorlang.target import Target

_SHORTEST_BLOCK = 8  # terms, below which a sum is as well written out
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
    _nest_blocks(schedule, sizes)


def _nest_blocks(schedule: Schedule, sizes: Mapping[Var, int]) -> None:
    stages = schedule.all_stages()
    readers = collections.Counter(each for stage in stages for each in schedule.producers(stage))
    for reader in (each for each in stages if each.body.reduction):
        for stage in schedule.producers(reader):
            if stage.body.reduction and readers[stage] == 1 and not stage.is_output:
                read = read_to_nest(stage, reader)
                if isinstance(read, Load) and _is_block_of_product(stage, read, reader.body, sizes):
                    schedule.nest(stage, reader)


def _is_block_of_product(stage: Stage, read: Load, reader: Body, sizes: Mapping[Var, int]) -> bool:
    """Whether a tile of the reader's elements shares all that a tile of its own could.

    Then the blocks have no operand in common, and one operand fills a vector that another is broadcast to.
    """
    body, constants = stage.body, cast(Schedule, stage.schedule).constants()
    steps = {axis: usual_extent(extent, sizes) for axis, extent in (body.extents | reader.extents).items()}
    own = dict(zip(read.indices, body.axes, strict=True))
    if math.prod(steps[axis] for axis in body.reduce_axes) < _SHORTEST_BLOCK or not own.keys() >= {
        axis for axis in reader.extents if steps[axis] > 1 or axis in reader.reduce_axes
    }:
        return False
    operands = [load for load in body.loads if not load.variables.isdisjoint(body.reduce_axes)]
    if not all(own[axis] in load.variables for load in operands for axis in reader.reduce_axes):
        return False

    def fills_vector(axis: Var) -> bool:
        moving = [load for load in operands if axis in load.variables]
        is_dense = all(load.buffer in constants or load.indices[-1] is axis for load in moving)
        return is_dense and 0 < len(moving) < len(operands)

    return any(fills_vector(own[axis]) for axis in reader.axes[-1:] if steps[axis] >= _SHORTEST_BLOCK)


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
