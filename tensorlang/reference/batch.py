"""An expression's values at many points, and the faults among them.

Both sides of a `where` are computed everywhere, so a bad read cannot raise at once. It marks its points with
a fault, which travels with the value until a `where` drops it or it reaches a tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tensorlang.reference.arithmetic import Array

# At each point the number of its earliest fault, or SOUND. None where no point has one.
Faults = Array | None
SOUND = np.iinfo(np.int64).max
UNFINISHED = -2  # of a while loop that was cut short. It comes first, since it may be the cause of others


class Batch(NamedTuple):
    """Each variable runs along a dimension of its own, so an array spans only those that it depends on."""

    data: Array
    faults: Faults = None

    def arranged(self, arrange: Callable[[Array], Array]) -> Batch:
        return Batch(arrange(self.data), None if self.faults is None else arrange(self.faults))


def earliest(many: Iterable[Faults]) -> Faults:
    result = None
    for faults in many:
        if faults is not None:
            result = faults if result is None else np.minimum(result, faults)
    return result


def chosen(condition: Array, then: Faults, otherwise: Faults = None) -> Faults:
    if then is None and otherwise is None:
        return None
    faults = np.where(condition, SOUND if then is None else then, SOUND if otherwise is None else otherwise)
    return faults if faults.min() < SOUND else None


def with_rank(array: Array, rank: int) -> Array:
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def stretched(array: Array, length: int, rank: int) -> Array:
    """With `length` rows, though it may not vary along the first of `rank` dimensions."""
    array = with_rank(array, rank)
    return array if len(array) == length else np.broadcast_to(array, (length, *array.shape[1:]))
