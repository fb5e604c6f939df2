"""Arrays that start on a cache line, so that no vector straddles two."""

from __future__ import annotations

import math
import mmap
from typing import Any, cast

import numpy as np
import numpy.typing as npt

from tensorlang.target import CACHE_LINE

Array = npt.NDArray[Any]


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    storage = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, storage, -storage.ctypes.data % CACHE_LINE)


def aligned_copy(array: Array) -> Array:
    """C-contiguous, in this machine's byte order."""
    copy = aligned_empty(array.shape, array.dtype if array.dtype.isnative else array.dtype.newbyteorder())
    np.copyto(copy, array)
    return copy


def release_pages(array: Array) -> None:
    """If it lies in a file that is mapped read-only, leave that file on disk until it is next read."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly:
        owner.madvise(mmap.MADV_DONTNEED)


def frozen_copy(array: Array) -> Array:
    copy = aligned_copy(array)
    for each in (copy, cast(Array, copy.base)):
        each.flags.writeable = False
    return copy
