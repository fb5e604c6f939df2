"""The usual value of each size: the user's hint, or else a guess."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Mapping
from typing import Any

from tensorlang.errors import ArgumentError
from tensorlang.ir.expr import Int, Var
from tensorlang.ir.linear import age
from tensorlang.ir.types import MAX_SIZE
from tensorlang.lang.expression import Dim
from tensorlang.schedule.legality import listed
from tensorlang.schedule.schedule import Schedule

_USUAL_ELEMENTS = 1 << 20  # large enough to need threads and blocks, and small enough to stay in the caches


def usual_sizes(schedule: Schedule, hints: Mapping[Any, int] | None) -> dict[Var, int]:
    """A guess makes each tensor about as large as `_USUAL_ELEMENTS`, and no size small."""
    parts = [part for stage in schedule.all_stages() for part in stage.body.expressions]
    parts += [size for buffer in schedule.tensors for size in buffer.shape]
    sizes = sorted({var for part in parts for var in part.variables if var.is_size}, key=age)
    guesses = dict.fromkeys(sizes, _USUAL_ELEMENTS)
    for buffer in schedule.tensors:
        unknown = [size for size in buffer.shape if size.variables]
        known = math.prod(max(size.value, 1) for size in buffer.shape if isinstance(size, Int))
        for var in (var for size in unknown for var in size.variables):
            guesses[var] = min(guesses[var], max(round((_USUAL_ELEMENTS / known) ** (1 / len(unknown))), 64))
    if not isinstance(hints, Mapping | None):
        raise ArgumentError(f'sizes is a mapping such as {{"N": 1024}}, found {type(hints).__name__}.')
    for key, value in (hints or {}).items():
        size = Var.size(key.name if isinstance(key, Dim) else key)
        if size not in guesses:
            raise ArgumentError(
                f"sizes names {key!r}, which is not a Dim here. The Dims are: {listed(sizes)}."
            )
        if not isinstance(value, numbers.Integral) or not 0 <= operator.index(value) <= MAX_SIZE:
            raise ArgumentError(f"the size of {size} must be an integer from 0 to 2**40, found {value!r}.")
        guesses[size] = operator.index(value)
    return guesses
