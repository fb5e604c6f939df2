"""Views and writes, as a graph of values that never change.

A write gives the written array a new node. A view remembers the steps that made it: a write through it is
carried back to its base, and it is made again once its base has been written.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import BoundsError, DefinitionError
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ir.printer import label, show_shape
from tensorlang.ops.elementwise import complex_of
from tensorlang.ops.views import matching_axes
from tensorlang.tracing.refusals import refusal, users_line


class Certainty(enum.Enum):
    """How far a trace knows something that depends on strides."""

    NO = enum.auto()
    IF_ROW_MAJOR = enum.auto()  # it holds if every argument is contiguous in row-major order
    YES = enum.auto()


class ArrayRef:
    """The node that holds an array's elements now, and the array that it is a view of."""

    def __init__(self, trace: Any, node: Node) -> None:
        self._trace, self._node = trace, node
        self.base: ArrayRef | None = None
        self.steps: list[Node] = []  # from the base's node, as it was when this was last read
        self.is_ravel = False  # which copies more readily than a reshape
        self.shares = Certainty.YES  # its base's memory
        self.argument: str | None = None  # its name, if the caller owns it
        self.read_only: str | None = None  # what it is, if NumPy would not write to it
        self.contiguous = Certainty.IF_ROW_MAJOR if trace.keeps_axis_order else Certainty.NO
        if len(node.type.sizes) <= 1:
            self.contiguous = Certainty.YES
        self._reshaped_at = ""  # the line that made it, if it may be a copy
        self._unknown_since = ""  # the line that made something that may be a view of it, and was written
        self._writes_seen = trace.writes

    @property
    def node(self) -> Node:
        if self._writes_seen != self._trace.writes:
            for ref in reversed(self.chain()):
                ref._refresh()
        return self._node

    def chain(self) -> list[ArrayRef]:
        """It and its bases. The last one owns the memory."""
        chain = [self]
        while base := chain[-1].base:
            chain.append(base)
        return chain

    def view(self, node: Node, is_ravel: bool = False) -> ArrayRef:
        """The ref of a node that was made from this one's by operators that only pick elements."""
        view = ArrayRef(self._trace, node)
        view.base, view.is_ravel = self, is_ravel
        while node is not self.node:
            view.steps.insert(0, node)
            node = node.inputs[0]
        taken = {step.op for step in view.steps if step.op != "transpose" or len(step.shape) > 1}
        self._trace.keeps_axis_order &= taken <= {"reshape", "slice", "take"}
        view.contiguous = self.contiguous if taken <= {"reshape"} else Certainty.NO
        if is_ravel or any(map(_merges_axes, view.steps)):
            view.shares, view._reshaped_at = self.contiguous, users_line()
        return view

    def is_surely_shared(self) -> bool:
        """Where that takes row-major arguments, every call is checked for them from now on."""
        if self.shares is Certainty.IF_ROW_MAJOR:
            self._trace.needs_row_major = self._trace.needs_row_major or self._reshaped_at
        return self.shares is not Certainty.NO

    def _refresh(self) -> None:
        source = self.steps[0].inputs[0] if self.steps else self._node
        is_stale = self.base is not None and source is not self.base._node
        if self._unknown_since or (is_stale and not self.is_surely_shared()):
            raise refusal(
                f"{label(self._node.name)} may or may not share memory with an array that was written since, "
                "because NumPy's reshape copies for some strides. Call .copy() on the reshaped array.\n"
                + (self._unknown_since or self._reshaped_at)
            )
        if self.base is not None and is_stale:
            self._node = self.base._node
            for n, step in enumerate(self.steps):
                again = step.reading({step.inputs[0]: self._node})
                self._node = self.steps[n] = self._trace.add(again).node
        self._writes_seen = self._trace.writes

    def check_writable(self) -> None:
        chain = self.chain()
        for n, ref in enumerate(chain):
            if ref.read_only and any(view.shares is Certainty.NO for view in chain[:n]):
                raise refusal(
                    f"this array may or may not share memory with {ref.read_only}, which is read-only. "
                    "Write into a .copy() of it."
                )
            if ref.read_only:
                raise DefinitionError(f"{ref.read_only} is read-only. Write into a .copy() of it.")
        if (argument := chain[-1].argument) is not None:
            raise refusal(
                f"a write into the argument {label(argument)}. A jitted function returns its results and "
                f"leaves its arguments alone: write `a = a + b` for `a += b`, or start from a .copy()."
            )

    def write(self, value: GraphValue) -> None:
        """Replace every element. The value has this ref's dtype, and broadcasts to its shape."""
        self.check_writable()
        if value.node.type != self.node.type:
            value = ops.broadcast_to(value, self.node.shape)
        chain = self.chain()
        for ref in chain:
            if not ref.is_surely_shared():
                chain[-1]._unknown_since = ref._reshaped_at
                ref.base, ref.steps, ref.shares = None, [], Certainty.YES
            if ref.base is None:
                ref._node = value.node
                break
            for step in reversed(ref.steps):
                value = _written_back(step, value)
        self._trace.writes += 1


def _merges_axes(step: Node) -> bool:
    runs = matching_axes(step.inputs[0].shape, step.shape) if step.op == "reshape" else []
    return any(len(old) > 1 for old, _ in runs)


def einsum_view(subscripts: str, rank: int) -> list[list[int]] | None:
    """The axes of the operand that each axis of the result runs along, if NumPy gives a view."""
    sample = np.zeros((2,) * rank, np.uint8)  # each axis has one bit of a stride to itself
    result = np.einsum(subscripts, sample)
    if result.base is not sample:
        return None
    return [[axis for axis in range(rank) if stride & sample.strides[axis]] for stride in result.strides]


def _written_back(step: Node, value: Any) -> Any:
    """The new value of a step's operand, given that of its result."""
    trace = value.graph
    old = trace.value(step.inputs[0])

    def positions(axis: int) -> Any:
        return ops.reshape(trace.arange(old.shape[axis]), [old.shape[axis]] + [1] * (old.ndim - axis - 1))

    match step.op:
        case "slice":
            return ops.update_slice(old, value, **step.attributes) if step.attributes["axes"] else value
        case "transpose":
            return ops.transpose(value, np.argsort(step.attributes["axes"]))
        case "reshape":
            return ops.reshape(value, old.shape)
        case "real":
            return complex_of(value, ops.imag(old))
        case "imag":
            return complex_of(ops.real(old), value)
        case "take":  # of one position
            axis, index = step.attributes["axis"], trace.value(step.inputs[1])
            length, wide = old.shape[axis], index.astype(np.int64)
            trace.require(
                (index >= -length) & (index < length),
                f"an index is out of range for the shape {show_shape(old.shape)}.",
                BoundsError,
            )
            value = ops.reshape(value, [1 if n == axis else size for n, size in enumerate(old.shape)])
            return ops.where(positions(axis) == ops.where(wide < 0, wide + length, wide), value, old)
    groups = einsum_view(step.attributes["subscripts"], old.ndim) or []
    firsts = [group[0] for group in groups]
    value = ops.transpose(value, np.argsort(firsts))
    value = ops.reshape(value, [size if n in firsts else 1 for n, size in enumerate(old.shape)])
    for first, *others in groups:
        for axis in others:
            value = ops.where(positions(first) == positions(axis), value, old)
    return value
