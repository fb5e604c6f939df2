"""A graph as text for people."""

from __future__ import annotations

import textwrap
from collections import Counter
from typing import Any

import numpy as np

from tensorlang.graph.node import Dataflow, Node
from tensorlang.graph.numpy_step import STEP
from tensorlang.ir.printer import brief_label

_MOST_ELEMENTS = 8  # of a constant that is written out


def show_graph(graph: Dataflow) -> str:
    names: dict[Node, str] = {}
    counts: Counter[str] = Counter()
    for node in graph.nodes:
        name = brief_label(node.name)
        names[node] = f"{name}#{counts[name]}" if counts[name] else name
        counts[name] += 1
    lines = [
        f"{names[node]}: {node.type} = {node.op}({', '.join(_arguments(node, names))})"
        + (f" {show_graph(node.body)}" if node.body else "")
        for node in graph.nodes
        if node.op != "input"
    ]
    lines.append(f"return {', '.join(names[node] for node in graph.outputs)}".rstrip())
    parameters = ", ".join(f"{names[node]}: {node.type}" for node in graph.inputs)
    return "\n".join([f"graph ({parameters}) {{", textwrap.indent("\n".join(lines), "  "), "}"])


def _arguments(node: Node, names: dict[Node, str]) -> list[str]:
    if node.op == "constant":
        return [str(node.array.tolist()) if node.array.size <= _MOST_ELEMENTS else "..."]
    operands = [names[each] if isinstance(each, Node) else repr(each) for each in node.operands]
    if node.op == STEP:
        return [node.attributes["call"].format(*operands)]
    shown: dict[str, Any] = {} if node.op == "compute" else node.attributes
    if "of" in shown:  # a gradient, whose other attributes repeat the node that it came of
        shown = {"of": shown["of"], "by": shown["by"]}
    attributes = {key: value for key, value in shown.items() if value is not None and value is not False}
    return operands + [f"{key}={x if isinstance(x, np.dtype) else repr(x)}" for key, x in attributes.items()]
