"""`heapq` on a list whose length is data. These are rewritten and traced as the user's functions are.

They move the items as `heapq` does, so the list is in the same order afterwards.
"""

from __future__ import annotations

import heapq
from typing import Any


def _push(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, item)


def _pop(heap: Any) -> Any:
    least, last = heap[0], heap.pop()
    if heap:
        hole = 0
        while 2 * hole + 1 < len(heap):
            child = 2 * hole + 1
            if child + 1 < len(heap) and not _is_less(heap[child], heap[child + 1]):
                child += 1
            heap[hole], hole = heap[child], child
        _rise(heap, hole, last)
    return least


def _rise(heap: Any, hole: Any, item: Any) -> None:
    while hole > 0 and _is_less(item, heap[(hole - 1) // 2]):
        heap[hole], hole = heap[(hole - 1) // 2], (hole - 1) // 2
    heap[hole] = item


def _is_less(a: Any, b: Any) -> Any:
    if type(a) is not tuple:
        return a < b
    return (a[0] < b[0]) | ((a[0] == b[0]) & _is_less(a[1:], b[1:])) if a[1:] else a[0] < b[0]


ON_HEAPS = {heapq.heappush: _push, heapq.heappop: _pop}
