"""Take a loop back in segments, so that memory grows with the square root of its steps.

    for each segment:  keep the state, and run its steps
    for each segment, last first:  run its steps from that state, with a tape;  take them back

A segment is so long that the tape takes as much memory as the kept states do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from tensorlang import ops
from tensorlang.graph.control import COUNT
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.reversal.recording import (
    Copier,
    Parts,
    Pruner,
    View,
    as_type,
    new_dim,
    number,
    record,
    recording,
    repeated,
    written,
    zeros,
)
from tensorlang.graph.reversal.tape import Counter, Popper, Pusher, saved_for, steps_of, types_in
from tensorlang.graph.value import GraphValue
from tensorlang.ir.types import INT64
from tensorlang.ops.positions import window

StepBack = Callable[[Node, list[Node]], list[Node]]  # from the number of a step and the adjoints after it

SHORTEST_TAPE = 1 << 20  # bytes; a cache holds that many, so it is not worth running a step twice for fewer


class Reversal:
    """`values` has what stands for the loop's operands, where that is not they themselves."""

    def __init__(
        self, graph: Graph, loop: Node, values: Mapping[Node, Node], adjoints: Sequence[Node], back: StepBack
    ) -> None:
        self.graph, self.parts, self.adjoints = graph, Parts(loop), list(adjoints)
        self.starts = [values.get(each, each) for each in self.parts.starts]
        self.read = {each: values.get(operand, operand) for each, operand in self.parts.read.items()}
        self.steps = graph.value(steps_of(graph, loop, values))
        self.inputs = [Node("input", "step", COUNT), *(Node("input", x.name, x.type) for x in adjoints)]
        with recording(graph) as nodes:
            outputs = back(self.inputs[0], self.inputs[1:])
        with recording(graph) as self.nodes:
            self.outputs = Pruner(graph).copy(nodes, outputs, {})
        self.saved = saved_for(self.nodes)
        self.empty = [number(graph, 0) for _ in types_in(self.saved)]

    def run(self) -> list[Node]:
        """The adjoints before the first step."""
        graph, steps = self.graph, self.steps
        if not self.saved:
            return self._back(steps, steps, self.adjoints, [], [])
        heights = list(map(graph.value, self._tallest_step()))
        length = self._segment_length(heights)
        count = (steps + length - 1) // length
        kept = self._checkpoints(count, length)
        stacks = [
            zeros(graph, [new_dim(graph, (height * length).node, "tape")], dtype)
            for height, dtype in zip(heights, types_in(self.saved), strict=True)
        ]

        def segment(done: Node, carried: list[Node]) -> list[Node]:
            own = count - 1 - graph.value(done)
            first = own * length
            taken = ops.minimum(length, steps - first)
            state = [self._row(own.node)(each) for each in kept]
            state = [
                number(graph, x) if old.type.weak else x for x, old in zip(state, self.starts, strict=True)
            ]
            tape = [*self.empty, *carried[: len(stacks)]]
            tape = self._forward(first, taken, [*state, *tape], lambda x: Pusher(graph, self.saved, x))[
                len(state) :
            ]
            tops, filled = tape[: len(stacks)], tape[len(stacks) :]
            return [*filled, *self._back(first + taken, taken, carried[len(stacks) :], filled, tops)]

        return repeated(graph, count.node, [*stacks, *self.adjoints], segment)[len(stacks) :]

    def _step(self, copier: Copier, step: Node, state: Sequence[Node]) -> list[Node]:
        given = dict(zip([*self.parts.counter, *self.parts.given], [step, *state], strict=True))
        return copier.copy(self.parts.body.nodes, self.parts.returned, given | self.read)

    def _forward(
        self,
        first: GraphValue,
        count: GraphValue,
        starts: Sequence[Node],
        make: Callable[[list[Node]], Copier],
    ) -> list[Node]:
        """The loop's own state comes first, and then the copier's."""

        def step(done: Node, carried: list[Node]) -> list[Node]:
            copier, own = make(carried[len(self.starts) :]), carried[: len(self.starts)]
            return [*self._step(copier, (first + self.graph.value(done)).node, own), *copier.state]

        return repeated(self.graph, count.node, starts, step)

    def _back(
        self, end: GraphValue, count: GraphValue, adjoints: list[Node], stacks: list[Node], tops: list[Node]
    ) -> list[Node]:
        def step(done: Node, carried: list[Node]) -> list[Node]:
            popper = Popper(self.graph, stacks, carried[len(adjoints) :])
            given = dict(zip(self.inputs, [(end - 1 - self.graph.value(done)).node, *carried], strict=False))
            return [*popper.copy(self.nodes, self.outputs, given), *popper.state]

        return repeated(self.graph, count.node, [*adjoints, *tops], step)[: len(adjoints)]

    def _tallest_step(self) -> list[Node]:
        """The most that one step pushes on each stack. Little of a step is left once this is pruned."""
        graph, count = self.graph, len(self.starts)

        def step(done: Node, carried: list[Node]) -> list[Node]:
            counter = Counter(graph, self.saved, self.empty)
            state = self._step(counter, done, carried[:count])
            pairs = zip(carried[count:], counter.state, strict=True)
            return [*state, *(record(graph, ops.maximum, *pair) for pair in pairs)]

        return repeated(graph, self.steps.node, [*self.starts, *self.empty], step)[count:]

    def _segment_length(self, heights: Sequence[GraphValue]) -> GraphValue:
        graph, types = self.graph, types_in(self.saved)
        state = sum(
            graph.value(number(graph, math.prod(x.shape))) * x.type.element.itemsize for x in self.starts
        )
        step = ops.maximum(
            sum(height * dtype.itemsize for height, dtype in zip(heights, types, strict=True)), 1
        )
        length = ops.maximum(ops.sqrt(self.steps / step * state), SHORTEST_TAPE / step)
        length = ops.maximum(ops.minimum(ops.ceil(length), self.steps), 1)
        return graph.value(number(graph, as_type(graph, length.node, INT64)))

    def _row(self, segment: Node) -> View:
        return lambda kept: record(self.graph, window, kept, segment, axes=[0], extents=[None])

    def _checkpoints(self, count: GraphValue, length: GraphValue) -> list[Node]:
        """For each part of the state, an array of what it is before each segment."""
        graph, size = self.graph, len(self.starts)
        rows = new_dim(graph, count.node, "segments")

        def segment(done: Node, carried: list[Node]) -> list[Node]:
            state, own = carried[:size], graph.value(done)
            kept = [
                written(graph, rows, self._row(done), as_type(graph, value, value.type.element))
                for rows, value in zip(carried[size:], state, strict=True)
            ]
            taken = ops.minimum(count - 1 - own, 1) * length  # nothing starts from the end of the last
            return [*self._forward(own * length, taken, state, lambda _: Copier(graph)), *kept]

        kept = [zeros(graph, [rows, *each.shape], each.type.element) for each in self.starts]
        return repeated(graph, count.node, [*self.starts, *kept], segment)[size:]
