"""For data that is larger than the caches: fetch inputs ahead, and write outputs past the caches."""

from __future__ import annotations

import math

from tensorlang.auto.elementwise import is_window, shared_rows
from tensorlang.auto.groups import Group
from tensorlang.auto.model import Profile
from tensorlang.ir.definition import Input
from tensorlang.ir.expr import FALSE, Buffer, Int
from tensorlang.ir.stmt import LoopKind
from tensorlang.lang.expression import Variable
from tensorlang.lang.tensor import Tensor
from tensorlang.schedule.stage import Stage
from tensorlang.target import CACHE_LINE

_LIGHT = 60  # operations for each element, under which memory sets the pace
_FARTHEST_BYTES = 8192
_LONG_ROW_BYTES = 2048  # the ends of a row are plain stores, which are slow beside streamed ones
_NEAR_BYTES = 1024
_MOST_READS = 9  # of one buffer; a wider window would need more prefetches than they are worth


def choose_streaming(group: Group) -> None:
    """Stream an output that would only push the inputs out of the caches."""
    last, profile = group.last, group.profiles[group.last]
    setting = profile.setting
    if not last.is_output or not is_window(profile) or profile.body.sweep or not profile.axes:
        return
    stages = [group.profiles[stage] for stage in group.stages]
    inside = {buffer for each in stages for buffer in each.body.buffers}
    read = {buffer for each in stages for buffer in each.body.reads} - inside
    output = setting.bytes(profile.body.buffers[0])
    traffic = sum(map(setting.bytes, read)) + output * len(profile.body.buffers)
    # The size at which all the traffic takes three quarters of the last cache, and the output an eighth.
    least = max(0.75 * output / traffic, 0.125) * setting.target.l3_bytes
    # Rows that are written side by side cannot each start on a boundary, and arithmetic hides stores.
    is_one_row = len(profile.axes) < 2 or shared_rows(profile, profile.axes[-2]) == 1
    is_light = group.work <= _LIGHT * profile.points(profile.axes)
    is_static = all(map(profile.is_static, profile.axes))
    row_bytes = profile.counts[profile.axes[-1]] * profile.body.buffers[0].dtype.itemsize
    is_one_run = len(last.loops.origins[last.loops.nest[-1]]) > 1  # its vectors run on from row to row
    has_few_ends = (
        is_one_run
        or not is_static
        or row_bytes % CACHE_LINE == 0
        or row_bytes >= _LONG_ROW_BYTES
        or len(profile.axes) == 1
    )
    pays = is_one_row and is_light and has_few_ends and setting.knobs.stream is None
    if setting.knobs.stream or (pays and is_static and output >= least):
        last.stream()
    elif pays and not is_static:
        last.stream(int(least))


def choose_prefetches(group: Group) -> None:
    """Stages that take turns on each row leave memory idle in some turns, and wait for it in others."""
    if group.members and group.profiles[group.last].setting.knobs.prefetch:
        slides = any(stage.stored_apart for stage in group.stages)
        (_fetch_along_rows if slides else _fetch_next_rows)(group)


def _fetch_next_rows(group: Group) -> None:
    """The first pass over a row would wait for it, so the busiest of the others fetches the next one."""
    stages, profiles = group.stages[::-1], group.profiles
    setting = profiles[group.last].setting
    for buffer in dict.fromkeys(b for stage in stages for b in profiles[stage].body.reads):
        readers = [stage for stage in stages if any(load.buffer is buffer for load in profiles[stage].loads)]
        if isinstance(buffer.source, Input) and setting.is_large(buffer) and readers[1:]:
            stage = max(readers[1:], key=lambda each: (not each.is_output, profiles[each].cost))
            row = setting.usual(buffer.shape[-1]) * buffer.dtype.itemsize
            _fetch(stage, profiles[stage], buffer, min(row, _FARTHEST_BYTES))


def _fetch_along_rows(group: Group) -> None:
    """A stencil's stages are too busy for the CPU to run far enough ahead by itself."""
    last, profile = group.last, group.profiles[group.last]
    output = last.body.buffers[0]
    if last.streaming is not FALSE or not profile.setting.is_large(output):
        return
    _fetch(last, profile, output, _NEAR_BYTES)
    for stage in group.members:
        for buffer in stage.body.reads if stage.stored_apart else ():
            if isinstance(buffer.source, Input) and profile.setting.is_large(buffer):
                _fetch(stage, group.profiles[stage], buffer, _NEAR_BYTES)


def _fetch(stage: Stage, profile: Profile, buffer: Buffer, distance: int) -> None:
    """That many bytes ahead, if the stage's innermost loops run along the buffer's rows in vectors."""
    loops, is_own = stage.loops, buffer in stage.body.buffers
    if len(loops.nest) < 2 or not (is_own or buffer in stage.body.reads):
        return
    *_, vectors, lanes = loops.nest
    axis, *others = loops.origins[lanes]
    width = loops.expand(stage.body.extents).extents[lanes]
    is_row = not others and loops.origins[vectors] == {axis} and loops.kind(lanes) is LoopKind.VECTORIZE
    strides = [profile.stride(load, axis) for load in profile.loads if load.buffer is buffer]
    is_dense = axis is stage.body.axes[-1] if is_own else set(strides) == {1}
    if is_row and is_dense and isinstance(width, Int) and len(strides) <= _MOST_READS:
        steps = math.ceil(distance / buffer.dtype.itemsize / width.value)
        stage.prefetch(Tensor(buffer), Variable(vectors), steps)
