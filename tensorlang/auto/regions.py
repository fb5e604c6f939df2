"""Join the regions of a program wherever the scheduler would give their stages one loop nest.

It looks at a stretch of regions as if a user had written them as Computes. An array that it would inline,
compute inside its reader's loops, or compute with a sibling then lies within one region.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import cast

from tensorlang.auto.scheduler import choose_pipeline
from tensorlang.auto.setting import Choices
from tensorlang.ir.compose import Anonymous, merge_regions
from tensorlang.ir.definition import tensors_behind
from tensorlang.ir.expr import Buffer
from tensorlang.ir.program import Program, Region
from tensorlang.lang.tensor import Tensor
from tensorlang.schedule.schedule import Schedule
from tensorlang.target import Target


def join_regions(program: Program, target: Target) -> Program:
    regions = program.regions
    last_reader = {array: n for n, region in enumerate(regions) for array in region.inputs}
    last_reader |= dict.fromkeys(program.outputs, len(regions))

    def merged(span: range) -> tuple[Region, dict[Buffer, Buffer]]:
        written = (array for n in span for array in regions[n].outputs)
        kept = {array for array in written if last_reader.get(array, span.stop) >= span.stop}
        return merge_regions(regions[span.start : span.stop], kept)

    joined: list[Region] = []
    known: dict[object, list[int | None]] = {}  # the layers of a network repeat
    for stretch in _stretches(regions):
        reach = dict(zip(stretch, stretch, strict=True))  # the last region that each must be one with
        if program.joins_outputs:
            reach[stretch.start] = stretch[-1]
        elif stretch[1:]:
            whole, tensors = merged(stretch)
            nests = _nests(Anonymous(whole.recipe), list(tensors.values()), target, known)
            writers = [n for n in stretch for _ in regions[n].outputs]
            last_sibling = dict(zip(nests, writers, strict=True))
            for n, array, nest in zip(writers, tensors, nests, strict=True):
                reach[n] = max(reach[n], last_reader[array] if nest is None else last_sibling[nest])
        start = end = stretch.start
        for n in stretch:
            if n == (end := max(end, reach[n])):
                joined.append(merged(range(start, n + 1))[0] if n > start else regions[n])
                start = n + 1
    return dataclasses.replace(program, regions=tuple(dataclasses.replace(x, joinable=False) for x in joined))


def _stretches(regions: Sequence[Region]) -> Iterator[range]:
    """Each is as long as its regions can be written as one definition, which a reshaped array cuts short."""
    start, shapes = 0, dict[Buffer, object]()
    for n, region in enumerate(regions):
        reads = zip(region.inputs, region.recipe.inputs or (), strict=False)
        is_reshaped = any(shapes.get(array, own.shape) != own.shape for array, own in reads)
        if n and (is_reshaped or regions[n - 1].is_last or not (region.joinable and regions[n - 1].joinable)):
            yield range(start, n)
            start, shapes = n, {}
        if region.joinable:
            what = cast(tuple[Buffer, ...], region.recipe.what)
            shapes |= {array: own.shape for array, own in zip(region.outputs, what, strict=True)}
    yield range(start, len(regions))


def _nests(
    whole: Anonymous, tensors: Sequence[Buffer], target: Target, known: dict[object, list[int | None]]
) -> list[int | None]:
    """For each tensor, the number of the root-level nest that stores it whole, if one does."""
    tensors = [whole.copies.get(each, each) for each in tensors]
    order = {each: n for n, each in enumerate(tensors_behind(cast(tuple[Buffer, ...], whole.recipe.what)))}
    key = whole.key, tuple(order[each] for each in tensors)
    if key not in known:
        schedule = Schedule(list(map(Tensor, cast(tuple[Buffer, ...], whole.recipe.what))))
        pipeline = choose_pipeline(schedule, dict(whole.recipe.sizes), target, Choices())
        roots = {root: n for n, root in enumerate(pipeline.groups)}
        known[key] = [roots.get(schedule.stages[each]) for each in tensors]
    return known[key]
