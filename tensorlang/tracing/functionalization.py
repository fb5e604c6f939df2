"""Views and writes, as a graph of values that never change.

A write gives the written array a new node. A view remembers the steps that made it: a write through it is
carried back to its base, and it is made again once its base has been written.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorlang import ops
from tensorlang.errors import DefinitionError
from tensorlang.graph.control import closed
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.value import GraphValue
from tensorlang.ir.printer import label
from tensorlang.ops.elementwise import complex_of
from tensorlang.ops.views import matching_axes
from tensorlang.tracing.certainty import Certainty
from tensorlang.tracing.refusals import refusal, users_line


class ArrayRef:
    """The node that holds an array's elements now, and the array that it is a view of."""

    def __init__(self, trace: Any, node: Node) -> None:
        self._trace, self.held = trace, node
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
        self.born = self.home = trace.scope  # where it was made, and where its node belongs
        self.version = 0  # counts the writes into its memory

    @property
    def name(self) -> str:
        return label(self.argument or self.held.name)

    @property
    def owner(self) -> ArrayRef:
        return self.chain()[-1]

    @property
    def node(self) -> Node:
        if self._writes_seen != self._trace.writes:
            for ref in reversed(self.chain()):
                ref._refresh()
        return self.held

    def chain(self) -> list[ArrayRef]:
        """It and its bases. The last one owns the memory."""
        chain = [self]
        while base := chain[-1].base:
            chain.append(base)
        return chain

    def view(self, node: Node, is_ravel: bool = False) -> ArrayRef:
        """The ref of a node that was made from this one's by operators that only pick elements."""
        view = ArrayRef(self._trace, node)
        view.base, view.is_ravel, view.version = self, is_ravel, self.owner.version
        while node is not self.node:
            view.steps.insert(0, node)
            node = node.inputs[0]
        taken = {step.op for step in view.steps if step.op != "transpose" or len(step.shape) > 1}
        self._trace.keeps_axis_order &= taken <= {"reshape", "slice", "window"}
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
        trace, version = self._trace, self.owner.version
        if trace.scope is not self.born and not self.is_surely_shared():
            trace.scope.unsure.add(self.owner)
        if self._unknown_since or (self.base and self.version != version and not self.is_surely_shared()):
            raise refusal(
                f"{self.name} may or may not share memory with an array that was written since, "
                "because NumPy's reshape copies for some strides. Call .copy() on the reshaped array.\n"
                + (self._unknown_since or self._reshaped_at)
            )
        if self.born not in trace.scope.outward() and self.born.parent:
            raise refusal(
                f"{self.name} has escaped from the body of a loop or a branch. Assign it to a variable."
            )
        if self.base is None and self.home is not trace.scope:
            trace.scope.borrow(self)
        if self.base is None and self in trace.sharing.stale:
            self.held = trace.sharing.contents(trace, self)
        if self.base and self.base.held is not (self.steps[0].inputs[0] if self.steps else self.held):
            self.held = self.base.held
            for n, step in enumerate(self.steps):
                self.held = self.steps[n] = trace.add(step.reading({step.inputs[0]: self.held})).node
        self.version, self._writes_seen = version, trace.writes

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

    def write(self, value: GraphValue) -> None:
        """Replace every element. The value has this ref's dtype, and broadcasts to its shape."""
        self.check_writable()
        if value.node.type != self.node.type:
            value = ops.broadcast_to(value, self.node.shape)
        trace, chain, steps = self._trace, self.chain(), list[Node]()
        for ref in chain:
            if not ref.is_surely_shared():
                if trace.scope.parent:
                    raise refusal(
                        "NumPy's reshape copies for some strides, so a loop or a branch cannot write through "
                        f"it. Reshape a .copy().\n{ref._reshaped_at}"
                    )
                chain[-1]._unknown_since = ref._reshaped_at
                ref.base, ref.steps, ref.shares = None, [], Certainty.YES
            if ref.base is None:
                break
            steps[:0] = ref.steps
        # Other writes stay formulas, which fuse with what reads them.
        is_in_place = trace.scope.parent or ref.argument is not None or trace.has_control_flow
        is_in_place = is_in_place and (steps or not trace.selections.is_selected(ref.held))  # `x[m] += 1`
        if is_in_place or any(step.op == "window" for step in steps):
            ref.replace(_written_in_place(ref.held, steps, value))
            return
        for step in reversed(steps):
            value = _written_back(step, value)
        ref.replace(value.node)

    def replace(self, node: Node) -> None:
        """The contents of one that owns its memory."""
        trace = self._trace
        if self.home is not trace.scope:
            trace.scope.borrow(self)
        self.held, self.version = node, self.version + 1
        trace.sharing.note_write(self, trace.scope.written)
        trace.writes += 1

    def settle(self) -> None:
        """Take what was written under other names."""
        self._trace.writes += 1
        self.held = self.node
        self.version += 1
        del self._trace.sharing.stale[self], self._trace.sharing.heirs[self]

    def takes_after(self, sources: Iterable[Any]) -> None:
        """It may be any of those arrays."""
        for source in sources:
            is_plain = (
                source.flags.c_contiguous
                if type(source) is np.ndarray
                else source.ref.contiguous is not Certainty.NO
            )
            self.contiguous = self.contiguous if is_plain else Certainty.NO


def _written_in_place(base: Node, steps: Sequence[Node], value: Any) -> Node:
    """The base after a write through those steps."""
    trace = value.graph
    if parts := [n for n, step in enumerate(steps) if step.op in ("real", "imag")]:  # which are no elements
        part = steps[parts[-1]]
        whole = _written_back(part, trace.value(_written_in_place(part, steps[parts[-1] + 1 :], value)))
        return _written_in_place(base, steps[: parts[-1]], whole)
    if not steps and value.node.op == "scatter" and value.node.inputs[0] is base:
        return value.node  # type: ignore[no-any-return]
    view, body = [Node("input", base.name, base.type)], Graph()
    for step in steps:
        view.append(dataclasses.replace(step, operands=(view[-1], *step.operands[1:])))
    starts = closed(body, view[1:], view[:1], view[-1:])
    node = Node("write", base.name, base.type, (base, value.node, *starts), {}, body)
    return trace.add(node).node  # type: ignore[no-any-return]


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
    groups = einsum_view(step.attributes["subscripts"], old.ndim) or []
    firsts = [group[0] for group in groups]
    value = ops.transpose(value, np.argsort(firsts))
    value = ops.reshape(value, [size if n in firsts else 1 for n, size in enumerate(old.shape)])
    for first, *others in groups:
        for axis in others:
            value = ops.where(positions(first) == positions(axis), value, old)
    return value
