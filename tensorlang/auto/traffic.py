"""For data that is larger than the caches: fetch inputs ahead, and write outputs past the caches."""

from __future__ import annotations

import math

from tensorlang.auto.elementwise import is_window, shared_rows
from tensorlang.auto.groups import Group
from tensorlang.ir.definition import Input
from tensorlang.ir.expr import Int
from tensorlang.ir.stmt import LoopKind
from tensorlang.lang.expression import Variable
from tensorlang.lang.tensor import Tensor

_LIGHT = 60  # operations for each element, under which memory sets the pace
_FARTHEST_BYTES = 8192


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
    pays = is_one_row and is_light and setting.knobs.stream is None
    if setting.knobs.stream or (pays and is_static and output >= least):
        last.stream()
    elif pays and not is_static:
        last.stream(int(least))


def choose_prefetches(group: Group) -> None:
    """Where several stages pass over each row, the first waits for memory and the others leave it idle.

    So the busiest of the others fetches the next row while it works.
    """
    stages, profiles = group.stages[::-1], group.profiles
    setting = profiles[group.last].setting
    if not setting.knobs.prefetch or any(stage.stored_apart for stage in stages):
        return
    for buffer in dict.fromkeys(b for stage in stages for b in profiles[stage].body.reads):
        readers = [stage for stage in stages if any(load.buffer is buffer for load in profiles[stage].loads)]
        if not (isinstance(buffer.source, Input) and setting.is_large(buffer) and readers[1:]):
            continue
        stage = max(readers[1:], key=lambda each: (not each.is_output, profiles[each].cost))
        profile, loops = profiles[stage], stage.loops
        (load, *_) = (load for load in profile.loads if load.buffer is buffer)
        if buffer not in stage.body.reads or len(loops.nest) < 2:
            continue
        *_, vectors, lanes = loops.nest
        (axis, *_) = loops.origins[lanes]
        width = loops.expand(stage.body.extents).extents[lanes]
        is_row = loops.origins[vectors] == {axis} and loops.kind(lanes) is LoopKind.VECTORIZE
        if is_row and isinstance(width, Int) and profile.stride(load, axis) == 1:
            ahead = min(setting.usual(buffer.shape[-1]), _FARTHEST_BYTES // buffer.dtype.itemsize)
            stage.prefetch(Tensor(buffer), Variable(vectors), math.ceil(ahead / width.value))
