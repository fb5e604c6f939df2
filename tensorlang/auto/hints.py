"""The usual value of each size: the user's hint, or else a guess."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tensorlang.ir.expr import Int, Var
from tensorlang.reference.sizes import given_sizes
from tensorlang.schedule.schedule import Schedule

_USUAL_ELEMENTS = 1 << 20  # large enough to need threads and blocks, and small enough to stay in the caches


def usual_sizes(schedule: Schedule, hints: Mapping[Any, int] | None) -> dict[Var, int]:
    """A guess makes each tensor about as large as `_USUAL_ELEMENTS`, and no size small."""
    sizes = schedule.sizes()
    guesses = dict.fromkeys(sizes, _USUAL_ELEMENTS)
    for buffer in schedule.tensors:
        unknown = [size for size in buffer.shape if size.variables]
        known = math.prod(max(size.value, 1) for size in buffer.shape if isinstance(size, Int))
        for var in (var for size in unknown for var in size.variables):
            guesses[var] = min(guesses[var], max(round((_USUAL_ELEMENTS / known) ** (1 / len(unknown))), 64))
    return guesses if hints is None else guesses | given_sizes(hints, sizes)
