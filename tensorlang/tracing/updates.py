"""A call that writes into its arguments. Each of those is also an output of the kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tensorlang.errors import ArgumentError
from tensorlang.ir.types import DType
from tensorlang.lang.quantized import public_array, stored_array

_MOST_WORK = 10_000  # in deciding whether two arrays share an element


class SharedMemory(Exception):
    """An argument that is to be written overlaps another, so the kernels have not run."""


def updating(
    call: Callable[..., Any], updates: Mapping[int, int], types: Sequence[tuple[Any, DType]], takes_out: bool
) -> Callable[..., Any]:
    """`updates` has the output that replaces each of some inputs. A type is a shape and an element."""
    sources = {output: source for source, output in updates.items()}

    def run(*leaves: Any) -> Any:
        arrays = [stored_array(x) if hasattr(x, "ndim") else None for x in leaves]
        for n in updates:
            written = cast(Any, arrays[n])
            if not written.flags.writeable:
                raise ArgumentError(
                    "the function writes into an argument that is read-only. Pass a .copy() of it."
                )
            if any(x is not None and m != n and _overlap(written, x) for m, x in enumerate(arrays)):
                raise SharedMemory
        if takes_out:
            out = [
                leaves[sources[n]] if n in sources else public_array(np.empty(shape, element.numpy), element)
                for n, (shape, element) in enumerate(types)
            ]
            return call(*leaves, out=tuple(out))
        outputs = call(*leaves)
        for source, n in updates.items():
            np.copyto(cast(Any, arrays[source]), stored_array(outputs[n] if types[1:] else outputs))
        return outputs

    return run


def _overlap(a: Any, b: Any) -> bool:
    try:
        return bool(np.may_share_memory(a, b) and np.shares_memory(a, b, max_work=_MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
