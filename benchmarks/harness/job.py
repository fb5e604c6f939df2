"""What a contender is given, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy.typing as npt

from benchmarks.workloads import Workload

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class Job:
    workload: Workload
    inputs: list[Array]
    out: Array
    threads: int


@dataclass(frozen=True)
class Call:
    run: Callable[[], Any]  # the part that is timed
    read: Callable[[Any], Any] | None = None  # makes an array of what `run` returned, if it is not in `out`
    scratch: Callable[[], int] | None = None  # the most bytes of temporaries that one run holds


def ufunc_call(function: Callable[..., Any], inputs: list[Any], out: Any) -> Callable[[], Any]:
    """`function(*inputs, out=out)` as a user writes it: unpacking would cost as much as a small call."""
    match inputs:
        case [a]:
            return lambda: function(a, out=out)
        case [a, b]:
            return lambda: function(a, b, out=out)
    return lambda: function(*inputs, out=out)
