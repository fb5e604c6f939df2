"""What a call does after its kernels, where a graph alone would not act as NumPy does.

It raises the errors that depend on data, and gives views where results share memory with an argument or with
each other. What it needs for that are further outputs of the graph, after the function's own.
"""

from __future__ import annotations

import copy
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorlang.errors import ArgumentError, BoundsError
from tensorlang.lang.quantized import QuantizedArray, stored_array
from tensorlang.tracing.certainty import Certainty
from tensorlang.tracing.state import kinds
from tensorlang.tracing.updates import updating

if TYPE_CHECKING:  # a trace from the cache needs none of these
    from tensorlang.graph.node import Node
    from tensorlang.tracing.functionalization import ArrayRef
    from tensorlang.tracing.trace import Trace

_NAMES_A_LINE = "\nAt "
_NAMES_A_KERNEL = re.compile(r" \(In kernel [^\n]*\.\)$")


class _Step(NamedTuple):
    op: str
    attributes: dict[str, Any]
    shape: tuple[Any, ...] = ()


class _View(NamedTuple):
    base: int
    is_ravel: bool
    steps: list[_Step]
    shares: Certainty


class Epilogue:
    """Only that of a trace with exact sizes ever runs. It holds none of the trace's nodes."""

    def __init__(self, trace: Trace) -> None:
        self.count = len(trace.outputs)  # of the function's own results

        def position(node: Node) -> int:
            trace.outputs.append(node)
            return len(trace.outputs) - 1

        self._lookups, self._needs_row_major = "\n".join(trace.lookups), trace.needs_row_major
        chains = {n: ref.chain() for n, ref in trace.returned.items()}
        sharers = Counter(chain[-1] for chain in chains.values())
        chains = {n: x for n, x in chains.items() if sharers[x[-1]] > 1 or x[-1].argument is not None}
        owners = dict.fromkeys(chain[-1] for chain in chains.values())
        returned = {chain[0]: n for n, chain in chains.items()}
        inputs = {ref: n for n, ref in enumerate(trace.arguments)}
        number: defaultdict[ArrayRef | None, int] = defaultdict(itertools.count().__next__)  # of each array
        self.aliases = {n: number[chain[0]] for n, chain in chains.items()}
        self._inputs = {number[x]: inputs[x] for x in owners if x.argument is not None}
        self._outputs = {
            number[x]: returned[x] if x in returned else position(x.node)
            for x in owners
            if x.argument is None
        }
        views = {  # an argument's strides are the real ones, so NumPy can decide for itself
            ref: ref.shares if chain[-1].argument is None else Certainty.YES
            for chain in chains.values()
            for ref in reversed(chain[:-1])
        }

        def step(node: Node) -> _Step:
            if node.op != "window":
                return _Step(node.op, node.attributes, _known_shape(node))
            numbers, extents = list(map(position, node.inputs[1:])), node.attributes["extents"]
            extents = [n if n is None else position(trace.number(n).node) for n in extents]
            return _Step("window", {"axes": node.attributes["axes"], "numbers": numbers, "extents": extents})

        self._views = {
            number[ref]: _View(number[ref.base], ref.is_ravel, list(map(step, ref.steps)), shares)
            for ref, shares in views.items()
        }
        self.updates: dict[int, int] = {}  # the output that each written input becomes
        for n, ref in enumerate(trace.arguments):
            if ref is not None and (ref.version or ref in trace.sharing.stale):
                commit = trace.commit(ref, n)
                self.updates[n] = place = returned[ref] if ref in returned else position(commit)
                trace.outputs[place] = commit
        self._checks = [(position(check.ok), check.error, check.message) for check in trace.defer_checks()]
        self._may_fail = bool(trace.checks or trace.lookups)
        self._raises, self._types = trace.raises, [(_known_shape(x), x.type.element) for x in trace.outputs]

    def after(
        self, call: Callable[..., Any], inputs: Sequence[int | None], takes_out: bool
    ) -> Callable[..., Any]:
        """Both take a value for each of those inputs of the trace, and return one array or a tuple."""
        if self.updates:
            call = updating(
                call, {inputs.index(x): n for x, n in self.updates.items()}, self._types, takes_out
            )
        positions = {array: inputs.index(x) for array, x in self._inputs.items()}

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
        own = self._raises[message]
        error = copy.copy(own) if kinds.is_native(type(own)) else error_of(type(own), own.args, vars(own))
        error.__notes__ = [message.rpartition("\n")[2]]
        return error

    def _shared(
        self, leaves: Sequence[Any], positions: dict[int, int], outputs: Sequence[Any]
    ) -> tuple[Any, ...]:
        arrays = {x: leaves[n] for x, n in positions.items()}
        arrays |= {x: outputs[n] for x, n in self._outputs.items()}
        for n, view in self._views.items():
            base, shares = arrays[view.base], view.shares
            array = np.ravel(stored_array(base)) if view.is_ravel else stored_array(base).view()
            for step in view.steps:
                array = self._replay(step, array, outputs)
            if shares is Certainty.NO or (shares is Certainty.IF_ROW_MAJOR and not _are_row_major(leaves)):
                array = array.copy()
            arrays[n] = QuantizedArray(array, base.dtype) if isinstance(base, QuantizedArray) else array
        return tuple(arrays[self.aliases[n]] if n in self.aliases else outputs[n] for n in range(self.count))

    def _replay(self, step: _Step, array: Any, outputs: Sequence[Any]) -> Any:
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
                return np.broadcast_to(array, step.shape)
            case "real" | "imag":
                return getattr(array, step.op)
            case "window":
                numbers = (int(outputs[n]) for n in attributes["numbers"])
                key: list[Any] = [slice(None)] * array.ndim
                for axis, extent in zip(attributes["axes"], attributes["extents"], strict=True):
                    key[axis] = (
                        next(numbers)
                        if extent is None
                        else _span(next(numbers), next(numbers), int(outputs[extent]))
                    )
                return array[(*key, ...)]
        return np.einsum(attributes["subscripts"], array)


def error_of(kind: type[Exception], args: tuple[Any, ...], attributes: dict[str, Any]) -> Exception:
    """Without its `__init__`, whose parameters need not be those `args`."""
    error = kind.__new__(kind, *args)
    error.args = args
    vars(error).update(attributes)
    return error


def _known_shape(node: Node) -> tuple[int, ...]:
    """With -1 for a size that is data."""
    return tuple(size if type(size) is int else -1 for size in node.shape)


def _span(start: int, step: int, extent: int) -> slice:
    stop = start + step * extent
    return slice(start, stop if stop >= 0 else None, step) if extent else slice(0)


def _are_row_major(leaves: Sequence[Any]) -> bool:
    return all(stored_array(leaf).flags.c_contiguous for leaf in leaves)
