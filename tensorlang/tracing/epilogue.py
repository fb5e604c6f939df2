"""What a call does after its kernels, where a graph alone would not act as NumPy does.

It raises the errors that depend on data, and gives views where results share memory with an argument or with
each other. What it needs for that are further outputs of the graph, after the function's own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tensorlang.errors import ArgumentError, BoundsError
from tensorlang.graph.node import Node
from tensorlang.lang.quantized import QuantizedArray, stored_array
from tensorlang.tracing.functionalization import ArrayRef, Certainty
from tensorlang.tracing.trace import Trace


class Epilogue:
    """Only that of a trace with exact sizes ever runs."""

    def __init__(self, trace: Trace) -> None:
        self.count = len(trace.outputs)  # of the function's own results

        def position(node: Node) -> int:
            trace.outputs.append(node)
            return len(trace.outputs) - 1

        self._checks = [(position(check.ok), check.error, check.message) for check in trace.checks]
        self._lookups, self._needs_row_major = "\n".join(trace.lookups), trace.needs_row_major
        chains = {n: ref.chain() for n, ref in trace.returned.items()}
        sharers = Counter(chain[-1] for chain in chains.values())
        chains = {n: x for n, x in chains.items() if sharers[x[-1]] > 1 or x[-1].argument is not None}
        self.aliases = {n: chain[0] for n, chain in chains.items()}
        owners = dict.fromkeys(chain[-1] for chain in chains.values())
        returned = {ref: n for n, ref in self.aliases.items()}
        self._inputs = {x: x.node for x in owners if x.argument is not None}
        self._outputs = {
            x: returned[x] if x in returned else position(x.node) for x in owners if x.argument is None
        }
        self._views = {  # an argument's strides are the real ones, so NumPy can decide for itself
            ref: ref.shares if chain[-1].argument is None else Certainty.YES
            for chain in chains.values()
            for ref in reversed(chain[:-1])
        }
        steps = [step for ref in self._views for step in ref.steps]
        self._indices = {step: position(step.inputs[1]) for step in steps if step.op == "take"}

    def after(self, call: Callable[..., Any], inputs: Sequence[Hashable]) -> Callable[..., Any]:
        """Both take a value for each of `inputs`, and return one array or a tuple."""
        positions = {ref: inputs.index(node) for ref, node in self._inputs.items()}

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
            results = self._shared(leaves, positions, outputs) if self.aliases else outputs[: self.count]
            return results[0] if self.count == 1 else results

        return finished if self._checks or self.aliases or self._lookups or self._needs_row_major else call

    def _shared(
        self, leaves: Sequence[Any], positions: dict[ArrayRef, int], outputs: Sequence[Any]
    ) -> tuple[Any, ...]:
        arrays: dict[ArrayRef | None, Any] = {ref: leaves[n] for ref, n in positions.items()}
        arrays |= {ref: outputs[n] for ref, n in self._outputs.items()}
        for ref, shares in self._views.items():
            base = arrays[ref.base]
            array = np.ravel(stored_array(base)) if ref.is_ravel else stored_array(base).view()
            for step in ref.steps:
                array = self._replay(step, array, outputs)
            if shares is Certainty.NO or (shares is Certainty.IF_ROW_MAJOR and not _are_row_major(leaves)):
                array = array.copy()
            arrays[ref] = QuantizedArray(array, base.dtype) if isinstance(base, QuantizedArray) else array
        return tuple(arrays[self.aliases[n]] if n in self.aliases else outputs[n] for n in range(self.count))

    def _replay(self, step: Node, array: Any, outputs: Sequence[Any]) -> Any:
        """Take one step of a view on a real array."""
        attributes = step.attributes
        match step.op:
            case "slice":
                window = (attributes[part] for part in ("axes", "starts", "stops", "steps"))
                for axis, *bounds in zip(*window, strict=True):
                    array = array[(slice(None),) * axis + (slice(*bounds),)]
                return array
            case "transpose":
                return array.transpose(attributes["axes"])
            case "reshape":
                return array.reshape(step.shape)
            case "broadcast_to":
                return np.broadcast_to(array, tuple(map(int, step.shape)))
            case "real" | "imag":
                return getattr(array, step.op)
            case "take":
                return array[(slice(None),) * attributes["axis"] + (int(outputs[self._indices[step]]), ...)]
        return np.einsum(attributes["subscripts"], array)


def _are_row_major(leaves: Sequence[Any]) -> bool:
    return all(stored_array(leaf).flags.c_contiguous for leaf in leaves)
