"""NumPy's functions on few elements, where a step in NumPy would hold a loop to Python's speed.

They are rewritten and traced as the user's functions are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlang.tracing.array import TracedArray
from tensorlang.tracing.control.values import is_array, is_number
from tensorlang.tracing.operands import sample

_MOST_SORTED = 128
_LARGEST_MATRIX = 16


def _precedes(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a)) if np.result_type(a, b).kind == "f" else a < b


def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    v = np.asarray(v)[()]  # a Python float does not take the type of the array
    low, count = np.intp(0), len(a)
    while count > 0:
        half = count // 2
        is_before = _precedes(a[low + half], v) if side == "left" else ~_precedes(v, a[low + half])
        low, count = (low + half + 1, count - half - 1) if is_before else (low, half)
    return low


def _sort(a: Any) -> Any:
    done = a.flatten()
    for i in range(1, len(done)):
        key, j = done[i], i - 1
        while j >= 0 and _precedes(key, done[j]):
            done[j + 1] = done[j]
            j -= 1
        done[j + 1] = key
    return done


def _select(a: Any, k: Any) -> None:
    """Hoare's way to put the k-th least in its place, with none greater before it."""
    low, high = 0, len(a) - 1
    while low < high:
        pivot, i, j = a[k], low, high
        while i <= j:
            while a[i] < pivot:
                i += 1
            while pivot < a[j]:
                j -= 1
            if i <= j:
                a[i], a[j] = a[j], a[i]
                i, j = i + 1, j - 1
        low, high = i if j < k else low, j if k < i else high


def _median(a: Any) -> Any:
    values = a.flatten()
    count, middle = len(values), np.ones(1, a.dtype).mean() * np.nan
    is_ordered = count > 0
    for value in values:
        is_ordered &= value == value
    if is_ordered:
        _select(values, count // 2)
        middle = values[count // 2].astype(middle.dtype)
        if count % 2 == 0:
            middle = (values[: count // 2].max().astype(middle.dtype) + middle) / 2
    return middle


def _eliminated(rows: Any) -> Any:
    """In place, with partial pivoting. Returns the sign of the permutation, or 0 if a pivot is."""
    n, width = rows.shape
    sign = 1
    for k in range(n):
        p = k
        for i in range(k + 1, n):
            if abs(rows[i, k]) > abs(rows[p, k]):
                p = i
        if p != k:
            sign = -sign
            for j in range(width):
                rows[k, j], rows[p, j] = rows[p, j], rows[k, j]
        if rows[k, k] == 0:
            return 0
        for i in range(k + 1, n):
            factor = rows[i, k] / rows[k, k]
            for j in range(k + 1, width):
                rows[i, j] -= factor * rows[k, j]
    return sign


def _solve(a: Any, b: Any) -> Any:
    n = len(a)
    rows = np.concatenate([a, b.reshape(n, -1)], axis=1)
    if _eliminated(rows) == 0:
        raise np.linalg.LinAlgError("Singular matrix")
    for i in range(n - 1, -1, -1):
        for j in range(n, rows.shape[1]):
            for k in range(i + 1, n):
                rows[i, j] -= rows[i, k] * rows[k, j]
            rows[i, j] /= rows[i, i]
    return rows[:, n:].copy().reshape(b.shape)


def _inv(a: Any) -> Any:
    return _solve(a, np.eye(len(a)))


def _det(a: Any) -> Any:
    rows = a.copy()
    return _eliminated(rows) * np.prod(np.diag(rows)) + 0.0


def _is_real(x: Any) -> bool:
    return np.result_type(sample(x)).kind in "iuf"


def _is_short(a: Any) -> bool:
    return isinstance(a, TracedArray) and _is_real(a) and type(a.size) is int and 0 < a.size <= _MOST_SORTED


def _may_be_short(a: Any) -> bool:
    """As a window is, whose ends are data."""
    is_window = isinstance(a, TracedArray) and _is_real(a) and a.graph.is_data(a.size)
    return (is_window or _is_short(a)) and a.dtype != np.float16


def _is_small_system(a: Any, *sides: Any) -> bool:
    if not all(isinstance(x, TracedArray) and x.dtype == np.float64 for x in (a, *sides)):
        return False
    sizes = [n for x in (a, *sides) for n in x.shape]
    if a.ndim != 2 or not all(type(n) is int and 0 < n <= _LARGEST_MATRIX for n in sizes):
        return False
    return all(x.ndim in (1, 2) and x.shape[0] == a.shape[1] for x in (a, *sides))


def _is_one_search(a: Any, v: Any, side: Any = "left") -> bool:
    is_table = is_array(a) and a.ndim == 1 and _is_real(a)
    return is_table and is_number(v) and _is_real(v) and type(side) is str and side in ("left", "right")


# Each with a test that takes the same arguments.
ROUTINES: dict[Any, tuple[Callable[..., Any], Callable[..., bool]]] = {
    np.searchsorted: (_searchsorted, _is_one_search),
    np.sort: (_sort, lambda a: _is_short(a) and a.ndim == 1),
    np.median: (_median, _may_be_short),
    np.linalg.solve: (_solve, lambda a, b: _is_small_system(a, b)),
    np.linalg.inv: (_inv, lambda a: _is_small_system(a)),
    np.linalg.det: (_det, lambda a: _is_small_system(a)),
}
