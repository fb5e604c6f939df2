"""What a call does after its kernels, where a graph alone would not act as NumPy does.

It raises the errors that depend on data, and gives views where results share memory with an argument or with
each other. What it needs for that are further outputs of the graph, after the function's own.
"""

from __future__ import annotations

import copy
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tensorlang.errors import ArgumentError, BoundsError
from tensorlang.graph.node import Node
from tensorlang.lang.quantized import QuantizedArray, stored_array
from tensorlang.tracing.functionalization import ArrayRef, Certainty
from tensorlang.tracing.trace import Trace
from tensorlang.tracing.updates import updating

_NAMES_A_LINE = "\nAt "
_NAMES_A_KERNEL = re.compile(r" \(In kernel [^\n]*\.\)$")


class Epilogue:
    """Only that of a trace with exact sizes ever runs."""

    def __init__(self, trace: Trace) -> None:
        self.count = len(trace.outputs)  # of the function's own results

        def position(node: Node) -> int:
            trace.outputs.append(node)
            return len(trace.outputs) - 1

        self._lookups, self._needs_row_major = "\n".join(trace.lookups), trace.needs_row_major
        chains = {n: ref.chain() for n, ref in trace.returned.items()}
        sharers = Counter(chain[-1] for chain in chains.values())
        chains = {n: x for n, x in chains.items() if sharers[x[-1]] > 1 or x[-1].argument is not None}
        self.aliases = {n: chain[0] for n, chain in chains.items()}
        owners = dict.fromkeys(chain[-1] for chain in chains.values())
        returned = {ref: n for n, ref in self.aliases.items()}
        inputs = dict(zip(trace.arguments, trace.inputs, strict=True))
        self._inputs = {x: inputs[x] for x in owners if x.argument is not None}
        self._outputs = {
            x: returned[x] if x in returned else position(x.node) for x in owners if x.argument is None
        }
        self._views = {  # an argument's strides are the real ones, so NumPy can decide for itself
            ref: ref.shares if chain[-1].argument is None else Certainty.YES
            for chain in chains.values()
            for ref in reversed(chain[:-1])
        }
        steps = [step for ref in self._views for step in ref.steps]
        windows = [step for step in steps if step.op == "window"]
        self._numbers = {x: [position(each) for each in x.inputs[1:]] for x in windows}
        self._extents = {
            x: [n if n is None else position(trace.number(n).node) for n in x.attributes["extents"]]
            for x in windows
        }
        self.updates: dict[Node, int] = {}  # the output that each written argument becomes
        for n, ref in enumerate(trace.arguments):
            if ref is not None and (ref.version or ref in trace.sharing.stale):
                commit = trace.add(
                    Node("commit", ref.argument or "", ref.node.type, (ref.node,), {"argument": n})
                ).node
                self.updates[inputs[ref]] = place = returned[ref] if ref in returned else position(commit)
                trace.outputs[place] = commit
        self._checks = [(position(check.ok), check.error, check.message) for check in trace.defer_checks()]
        self._may_fail = bool(trace.checks or trace.lookups)
        self._raises, self._types = trace.raises, [node.type for node in trace.outputs]

    def after(
        self, call: Callable[..., Any], inputs: Sequence[Hashable], takes_out: bool
    ) -> Callable[..., Any]:
        """Both take a value for each of `inputs`, and return one array or a tuple."""
        if self.updates:
            call = updating(
                call, {inputs.index(node): n for node, n in self.updates.items()}, self._types, takes_out
            )
        positions = {ref: inputs.index(node) for ref, node in self._inputs.items()}

        def finished(*leaves: Any) -> Any:
            if self._needs_row_major and not _are_row_major(leaves):
                raise ArgumentError(
                    "whether NumPy's reshape copies here depends on the strides of an argument that is not "
                    f"contiguous. Pass np.ascontiguousarray of it, or call .copy().\n{self._needs_row_major}"
                )
            try:
                outputs = call(*leaves)
            except (ArgumentError, BoundsError) as error:
                raise self._with_line(error) from None
            outputs = outputs if type(outputs) is tuple else (outputs,)
            for position, kind, message in self._checks:
                if not outputs[position]:
                    raise self._error(kind, message)
            results = self._shared(leaves, positions, outputs) if self.aliases else outputs[: self.count]
            return results[0] if self.count == 1 else results

        has_work = self._may_fail or self.aliases or self._needs_row_major
        return finished if has_work or self.updates else call

    def _with_line(self, error: Exception) -> Exception:
        """A line of the user's says more than the name of a kernel."""
        message = _NAMES_A_KERNEL.sub("", str(error))
        if _NAMES_A_LINE in message and type(error) in (ArgumentError, BoundsError):
            return self._error(type(error), message)
        is_lookup = isinstance(error, BoundsError) and self._lookups
        return BoundsError(f"{message}\n{self._lookups}") if is_lookup else error

    def _error(self, kind: type[Exception], message: str) -> Exception:
        """The function's own, if a `raise` statement is behind that check."""
        if message not in self._raises:
            return kind(message)
        error = copy.copy(self._raises[message])
        error.__notes__ = [message.rpartition("\n")[2]]
        return error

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
            case "window":
                numbers = (int(outputs[n]) for n in self._numbers[step])
                key: list[Any] = [slice(None)] * array.ndim
                for axis, extent in zip(attributes["axes"], self._extents[step], strict=True):
                    key[axis] = (
                        next(numbers)
                        if extent is None
                        else _span(next(numbers), next(numbers), int(outputs[extent]))
                    )
                return array[(*key, ...)]
        return np.einsum(attributes["subscripts"], array)


def _span(start: int, step: int, extent: int) -> slice:
    stop = start + step * extent
    return slice(start, stop if stop >= 0 else None, step) if extent else slice(0)


def _are_row_major(leaves: Sequence[Any]) -> bool:
    return all(stored_array(leaf).flags.c_contiguous for leaf in leaves)
