"""A step of a graph that runs in NumPy, between kernels.

Its `call` is Python, with `{0}` for its first operand, and needs `module` imported. If it has several
results, or one whose shape depends on data, each is a `numpy_result` node, as is the size of such an axis.
If it `writes` into an operand, it gets a copy of that one, which is its result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tensorlang.errors import ArgumentError
from tensorlang.graph.node import Dataflow, Node

STEP, RESULT = "numpy", "numpy_result"


class UnexpectedResult(ArgumentError):
    """NumPy's result has another shape or type than the graph was traced for."""

    step: tuple[str, str] = ("", "")  # its name and its line
    dtypes: Sequence[Any] = ()  # of its results
    wrong_axes: Sequence[tuple[int, int]] = ()  # each a result, and an axis of it


def steps_in(graph: Dataflow) -> Iterator[Node]:
    """With those of every body."""
    for node in graph.nodes:
        if node.op == STEP:
            yield node
        elif node.body is not None:
            yield from steps_in(node.body)


def leaves_of(result: Any) -> list[Any]:
    return [x for item in result for x in leaves_of(item)] if isinstance(result, tuple | list) else [result]
