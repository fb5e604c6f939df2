"""Bad reads and bad extents, noted point by point, and the errors that explain them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tensorlang.errors import ArgumentError, BoundsError, TensorlangError
from tensorlang.ir.expr import Cast, Expr, Failure, Reduction
from tensorlang.ir.printer import label
from tensorlang.ir.types import MAX_SIZE
from tensorlang.reference.arithmetic import Array
from tensorlang.reference.batch import SOUND, Batch, Faults

Pick = Callable[[Array], int]  # an array's element at the point that is at fault


class Fault(Exception):
    """The fault of that number reached a tensor. A second run, told the number, raises the error itself."""


class FaultFinder:
    """Numbers the faults of the tensor called `name`, in the order that they are found."""

    def __init__(self, name: str, fault_to_explain: int = -1, patience: int = 0) -> None:
        self.patience = patience  # steps of a while loop, after which it counts as a fault
        self.name, self.fault_to_explain = label(name), fault_to_explain
        self.faults_numbered = 0

    def outside(self, access: str, shape: tuple[int, ...], indices: Sequence[Array]) -> Faults:
        """A fault at each point whose indices lie outside the shape."""
        beyond = [
            (index < 0) | (index >= size)
            for index, size in zip(indices, shape, strict=True)
            if not (index.min() >= 0 and index.max() < size if index.ndim else 0 <= int(index) < size)
        ]
        if not beyond:
            return None

        def error(pick: Pick) -> TensorlangError:
            return BoundsError(
                f"{self.name} {access}[{', '.join(str(pick(index)) for index in indices)}], which is outside "
                f"its shape {shape}. Keep the index in range with tl.clip, tl.where or tl.pad."
            )

        points = np.broadcast_shapes(*(index.shape for index in indices))
        return self._numbered(np.broadcast_to(functools.reduce(np.logical_or, beyond), points), error)

    def empty(self, reduction: Reduction, is_empty: Array) -> Faults:
        """A fault at each point where a reduction that needs an element has none."""

        def error(_: Pick) -> TensorlangError:
            ranges = " and ".join(
                f"{a} < {e}" for a, e in zip(reduction.axes, reduction.extents, strict=True)
            )
            return ArgumentError(
                f"{self.name} takes the {reduction.combiner.name} over {ranges}, which is empty, so it has "
                "no value. Guard it with tl.where, or use tl.reduce with an initial value."
            )

        return self._numbered(is_empty, error) if is_empty.any() else None

    def too_long(self, extent: Expr, steps: Array) -> Faults:
        """A fault at each point where data gives an extent that no axis may have."""

        def error(_: Pick) -> TensorlangError:
            return BoundsError(f"{self.name} reduces over the extent {extent}, which is over 2**40.")

        is_unsigned = isinstance(extent, Cast) and extent.value.dtype.numpy == np.uint64
        is_over = np.asarray((steps.astype(np.uint64) if is_unsigned else steps) > MAX_SIZE)
        return self._numbered(is_over, error) if is_over.any() else None

    def later(self, name: str, indices: Sequence[Array], is_earlier: Array) -> Faults:
        """A fault at each point where a recurrence reads an element that it has not reached."""

        def error(pick: Pick) -> TensorlangError:
            place = ", ".join(str(pick(index)) for index in indices)
            return BoundsError(f"{self.name} reads {name}[{place}] before its sweep has reached it.")

        return self.among(~is_earlier, indices, error)

    def failed(self, failure: Failure, ok: Array, values: Sequence[Array]) -> Faults:
        """A fault at each point where a check that the definition holds does not pass."""

        def error(pick: Pick) -> TensorlangError:
            shown = [*(str(pick(value)) for value in values), ""]
            kind = ArgumentError if failure.error == "ArgumentError" else BoundsError
            return kind("".join(map("".join, zip(failure.text, shown, strict=True))))

        return self.among(~ok, values, error)

    def among(self, bad: Array, indices: Sequence[Array], error: Callable[[Pick], TensorlangError]) -> Faults:
        """A fault at each of the indices' points that is bad."""
        points = np.broadcast_shapes(bad.shape, *(index.shape for index in indices))
        return self._numbered(np.broadcast_to(bad, points), error) if bad.any() else None

    def _numbered(self, bad: Array, error: Callable[[Pick], TensorlangError]) -> Faults:
        first = self.faults_numbered
        self.faults_numbered += bad.size
        if first <= self.fault_to_explain < self.faults_numbered:
            place = self.fault_to_explain - first
            raise error(lambda array: int(np.broadcast_to(array, bad.shape).flat[place]))
        return np.where(bad, np.arange(first, self.faults_numbered).reshape(bad.shape), SOUND)


def sound(batch: Batch) -> Array:
    if batch.faults is not None and (number := int(batch.faults.min())) < SOUND:
        raise Fault(number)
    return batch.data
