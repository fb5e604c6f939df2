"""The time that each kernel of a built graph takes."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tensorlang.executor.runs import stored_as
from tensorlang.executor.steps import Step
from tensorlang.graph.graph import Graph
from tensorlang.graph.printer import brief_name
from tensorlang.ir.expr import Var
from tensorlang.lang.quantized import QuantizedArray, public_array
from tensorlang.measure import StageTimes, check_seconds
from tensorlang.reference.sizes import size_at

_FEWEST_ROUNDS = 3


def time_steps(
    graph: Graph, steps: Sequence[Step], inputs: Sequence[Any], sizes: Mapping[Var, int], seconds: float
) -> StageTimes:
    """The kernels run in order, so that each meets the caches as it does in a real call."""
    owners = stored_as(graph)
    stored = dict(zip(graph.inputs, inputs, strict=True))
    stored |= {node: node.array for node in graph.nodes if node.op == "constant"}
    calls = []
    for step in steps:
        arguments = [
            public_array(stored[owners[x]].reshape([size_at(n, sizes) for n in x.type.sizes]), x.type.element)
            for x in step.inputs
        ]
        own = {var.name: size_at(step.sizes.get(var, var), sizes) for var in step.kernel._compiled.sizes}
        made = step.kernel(*arguments, sizes=own)
        results = made if isinstance(made, tuple) else (made,)
        for node, result in zip(step.outputs, results, strict=True):
            stored[node] = result.data if isinstance(result, QuantizedArray) else result
        bound = {size for x in (*step.inputs, *step.outputs) for size in x.type.sizes}
        # Naming sizes takes the slow way into a kernel.
        named = {} if bound.issuperset(step.kernel._compiled.sizes) and not step.sizes else {"sizes": own}
        calls.append((step.kernel, (*arguments, *results), named))
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + check_seconds(seconds)
    while len(rounds) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
        rounds.append([])
        for kernel, given, named in calls:
            start = time.perf_counter()
            kernel(*given, **named)
            rounds[-1].append(time.perf_counter() - start)
    names = (f"{n:3} {brief_name(step.outputs[-1])}" for n, step in enumerate(steps))
    return StageTimes(tuple(zip(names, map(statistics.median, zip(*rounds, strict=True)), strict=True)))
