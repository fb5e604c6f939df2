"""From the strides of a call's arrays to their pattern, which decides the version of the code that runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorlang.ir.expr import Call, Expr, Int, Var
from tensorlang.ir.layout import Layout, Layouts, stride_size

_SHORT = 4  # elements; such a stride is compiled in, so that shuffles can serve it


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    @property
    def long_axes(self) -> list[int]:
        """Those of more than one element, as they lie in memory. One that is broadcast comes first."""
        axes = (axis for axis, size in enumerate(self.shape) if size > 1)
        return sorted(axes, key=lambda axis: (self.strides[axis] != 0, -abs(self.strides[axis])))

    @property
    def repeats(self) -> bool:
        """Whether some stride fails to clear all that the shorter ones reach."""
        reach = 0
        for axis in reversed(self.long_axes):
            if abs(self.strides[axis]) <= reach:
                return True
            reach += abs(self.strides[axis]) * (self.shape[axis] - 1)
        return False


def layouts_of(arrays: Sequence[Geometry | None]) -> Layouts:
    """None stands for a dense array. Equal strides get one size, so that code knows them to be equal."""
    sizes: dict[int, Var] = {}
    layouts = tuple(each and _layout(each, sizes) for each in arrays)
    return layouts if any(layouts) else ()


def _layout(array: Geometry, sizes: dict[int, Var]) -> Layout:
    order, reach = array.long_axes, 1
    strides: dict[int, Expr] = {}
    for axis in reversed(order):
        stride = array.strides[axis]
        if stride != reach or not stride:
            strides[axis] = Int(stride) if abs(stride) <= _SHORT else _signed_size(stride, sizes)
        reach = stride * array.shape[axis]
    for axis in reversed(range(len(array.shape))):  # one of a single element stays before its neighbour
        if axis not in order:
            order.insert(order.index(axis + 1) if axis + 1 in order else len(order), axis)
    return Layout(tuple(order), tuple(map(strides.get, order)) if strides else (), array.repeats)


def _signed_size(stride: int, sizes: dict[int, Var]) -> Expr:
    size = sizes.setdefault(abs(stride), stride_size(len(sizes)))
    return size if stride > 0 else Call("negative", (size,))
