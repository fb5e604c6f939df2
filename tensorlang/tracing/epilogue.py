"""What a call does after its kernels, where a graph alone would not act as NumPy does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorlang.tracing.trace import Trace


class Epilogue:
    def __init__(self, trace: Trace) -> None:
        self.count = len(trace.outputs)  # of the function's own results

    def after(self, call: Callable[..., Any]) -> Callable[..., Any]:
        return call
