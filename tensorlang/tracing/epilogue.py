"""What a call does after its kernels, where a graph alone would not act as NumPy does.

It raises the errors that depend on data, and gives views where results share memory with an argument or with
each other. What it needs for that are further outputs of the graph, after the function's own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlang.errors import ArgumentError, BoundsError
from tensorlang.graph.node import Node
from tensorlang.ir.expr import Var
from tensorlang.lang.quantized import QuantizedArray
from tensorlang.tracing.memory import Known, Place, numpy_view
from tensorlang.tracing.trace import Trace


class _View(NamedTuple):
    base: int  # its position among the leaves of the call, then the outputs, then the earlier views
    steps: list[Node]
    is_ravel: bool
    shares: Known


class Epilogue:
    def __init__(self, trace: Trace) -> None:
        self.count = len(trace.outputs)  # of the function's own results
        inputs = trace.inputs

        def position(node: Node) -> int:
            trace.outputs.append(node)
            return len(trace.outputs) - 1

        self._checks = [(position(check.ok), check.error, check.message) for check in trace.checks]
        self._lookups, self._needs_row_major = "\n".join(trace.lookups), trace.needs_row_major
        chains = {n: place.chain() for n, place in trace.returned.items()}
        sharers = Counter(chain[-1] for chain in chains.values())
        chains = {n: x for n, x in chains.items() if sharers[x[-1]] > 1 or x[-1].argument is not None}
        positions: dict[Place | None, int] = {x[0]: len(inputs) + n for n, x in chains.items() if len(x) == 1}
        for *_, owner in chains.values():
            if owner.argument is not None:
                positions[owner] = inputs.index(owner.node)
            elif owner not in positions:
                positions[owner] = len(inputs) + position(owner.node)
        views = dict.fromkeys(place for chain in chains.values() for place in reversed(chain[:-1]))
        steps = [step for place in views for step in place.steps]
        self._indices = {step.inputs[1]: position(step.inputs[1]) for step in steps if step.op == "take"}
        self._dims = {
            size: (n, axis)
            for n, node in enumerate(inputs)
            for axis, size in enumerate(node.type.sizes)
            if isinstance(size, Var)
        }
        positions |= {place: n for n, place in enumerate(views, len(inputs) + len(trace.outputs))}
        self._views = [  # an argument's strides are the real ones, so NumPy can decide for itself
            _View(
                positions[x.base],
                x.steps,
                x.is_ravel,
                x.shares if x.chain()[-1].argument is None else Known.YES,
            )
            for x in views
        ]
        self._aliases = {n: positions[chain[0]] for n, chain in chains.items()}

    def after(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """Both take the leaves of a call, and return one array or a tuple."""

        def finished(*leaves: Any) -> Any:
            if self._needs_row_major and not _are_row_major(leaves):
                raise ArgumentError(
                    "whether NumPy's reshape copies here depends on the strides of an argument that is not "
                    f"contiguous. Pass np.ascontiguousarray of it, or call .copy().\n{self._needs_row_major}"
                )
            try:
                outputs = call(*leaves)
            except BoundsError as error:
                raise BoundsError(f"{error}\n{self._lookups}".rstrip()) from None
            outputs = outputs if type(outputs) is tuple else (outputs,)
            for position, kind, message in self._checks:
                if not outputs[position]:
                    raise kind(message)
            results = self._shared(leaves, outputs) if self._aliases else outputs[: self.count]
            return results[0] if self.count == 1 else results

        return finished if self._checks or self._aliases or self._lookups or self._needs_row_major else call

    def _shared(self, leaves: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, ...]:
        sizes = {size: leaves[n].shape[axis] for size, (n, axis) in self._dims.items()}
        indices = {node: outputs[position] for node, position in self._indices.items()}
        arrays = [*leaves, *outputs]
        for position, steps, is_ravel, shares in self._views:
            base = arrays[position]
            array = np.ravel(_stored(base)) if is_ravel else _stored(base).view()
            array = numpy_view(array, steps, sizes, indices)
            if shares is Known.NO or (shares is Known.IF_ROW_MAJOR and not _are_row_major(leaves)):
                array = array.copy()
            arrays.append(QuantizedArray(array, base.dtype) if isinstance(base, QuantizedArray) else array)
        return tuple(arrays[self._aliases.get(n, len(leaves) + n)] for n in range(self.count))


def _stored(leaf: Any) -> Any:
    return leaf.data if isinstance(leaf, QuantizedArray) else np.asarray(leaf)


def _are_row_major(leaves: Sequence[Any]) -> bool:
    return all(_stored(leaf).flags.c_contiguous for leaf in leaves)
