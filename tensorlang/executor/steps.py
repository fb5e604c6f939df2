"""Divide a graph into kernels, and compile them."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorlang.build import build, lower
from tensorlang.codegen.abi import Message
from tensorlang.executor.runs import find_runs, stored_as
from tensorlang.graph.custom import bound_sizes
from tensorlang.graph.definitions import as_tensor
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node
from tensorlang.graph.printer import brief_name
from tensorlang.ir.expr import Expr, Var
from tensorlang.ir.stmt import Function
from tensorlang.kernel import Kernel
from tensorlang.lang.tensor import Tensor
from tensorlang.lazy import displayed
from tensorlang.reference.sizes import size_at
from tensorlang.schedule.schedule import Schedule
from tensorlang.target import Target


@dataclass(frozen=True)
class Options:
    fast_math: bool
    sizes: Mapping[Var, int]  # the usual ones
    target: Target


@displayed
class Step:
    """One call of a kernel. It prints as that kernel's loops."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Node], options: Options) -> None:
        self.nodes, self.outputs, self._options = tuple(nodes), tuple(outputs), options
        self._is_custom = nodes[0].op == "compute"
        self._read = list(dict.fromkeys(x for node in nodes for x in node.inputs if x not in nodes))
        self.inputs = [node for node in self._read if node.op != "constant"]
        self.sizes: dict[Var, Expr] = {}  # those of the kernel that are not the graph's own
        if self._is_custom:
            self.inputs = nodes[0].inputs
            self.sizes = bound_sizes(nodes[0].attributes["placeholders"], self.inputs)
        # Under neutral names, the same work in two places is one kernel.
        self.kernel: Kernel = build(**self._definition([f"in{n}" for n in range(len(self._read))]))

    @property
    def name(self) -> str:
        return ", ".join(node.name for node in self.outputs)

    @property
    def loops(self) -> Function:
        return self.loops_for(self._options.target)

    def loops_for(self, target: Target) -> Function:
        definition = self._definition([node.name for node in self._read])
        definition["target"] = target
        return lower(**definition)

    def __repr__(self) -> str:
        return repr(self.loops)

    def in_context(self, message: Message) -> Message:
        """One of the kernel's messages, in the graph's names."""
        names = {} if self._is_custom else {f"in{n}": brief_name(node) for n, node in enumerate(self._read)}
        first, *rest = (re.sub(r"\bin\d+\b", lambda m: names.get(m[0], m[0]), text) for text in message.text)
        return dataclasses.replace(message, text=(f"in {brief_name(self.outputs[-1])}: {first}", *rest))

    def _definition(self, names: Sequence[str]) -> dict[str, Any]:
        if self._is_custom:
            what, inputs = (self.nodes[0].attributes[key] for key in ("definition", "placeholders"))
        else:
            tensors = {
                node: node.as_constant(name) if node.op == "constant" else node.type.placeholder(name)
                for node, name in zip(self._read, names, strict=True)
            }
            for node in self.nodes:
                tensors[node] = as_tensor(node, tensors)
            what, inputs = ([tensors[node] for node in nodes] for nodes in (self.outputs, self.inputs))
        return {
            "what": what,
            "inputs": inputs,
            "name": self.name,
            "fast_math": self._options.fast_math,
            "sizes": None if isinstance(what, Schedule) else self._hints(inputs),
            "target": self._options.target,
        }

    def _hints(self, inputs: Sequence[Tensor]) -> dict[str, int] | None:
        usual = self._options.sizes
        own = {var: self.sizes.get(var, var) for x in inputs for n in x.buffer.shape for var in n.variables}
        known = {var.name: max(size_at(n, usual), 0) for var, n in own.items() if n.variables <= usual.keys()}
        return known or None


def with_own_outputs(graph: Graph) -> Graph:
    """Copy each output whose memory is an input's, a constant's or another output's."""
    result, owners = graph.with_nodes(graph.nodes, []), stored_as(graph)
    taken = {node for node in graph.nodes if node.op in ("input", "constant")}
    for node in graph.outputs:
        copy = Node("broadcast_to", node.name, node.type._replace(weak=False), (node,), {"shape": node.shape})
        result.outputs.append(result.add(copy).node if owners[node] in taken else node)
        taken.add(owners[node])
    return result


def compile_steps(graph: Graph, options: Options) -> list[Step]:
    users, returned = graph.users(), set(graph.outputs)

    def leaves(node: Node, run: Sequence[Node]) -> bool:
        return node in returned or not users[node] or any(user not in run for user in users[node])

    # The bar shows only on a terminal, and only once the wait is long.
    runs = _with_progress(list(find_runs(graph, options.sizes)))
    return [Step(run, [node for node in run if leaves(node, run)], options) for run in runs]


def _with_progress(runs: Sequence[list[Node]]) -> Iterator[list[Node]]:
    """A bar appears after a second, so a graph from the cache does not wait for tqdm to be imported."""
    start, done = time.monotonic(), 0
    while done < len(runs) and time.monotonic() - start < 1:
        yield runs[done]
        done += 1
    if rest := runs[done:]:
        from tqdm import tqdm

        yield from tqdm(
            rest, "compiling", len(runs), unit=" kernels", leave=False, disable=None, initial=done
        )
