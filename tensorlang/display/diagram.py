"""A graph as a diagram. Graphviz places boxes of known sizes, and never sees a name or needs a font."""

from __future__ import annotations

import base64
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any

from tensorlang.display.code import Code
from tensorlang.display.page import Note, style_sheet
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Dataflow, Node
from tensorlang.ir.printer import brief_label

_MOST_BOXES = 300
_LONGEST_LINE = 44
_LETTER, _LINE = 7.3, 15  # pixels, of a monospaced font at 12
_INCH = 72
_TITLE = "fused"  # short, so that it stays clear of the arrows that enter its frame


@dataclass(eq=False)
class _Box:
    lines: tuple[str, str]
    kind: str
    inputs: list[_Box]
    is_output: bool = False


@dataclass(eq=False)
class _Group:
    members: list[_Box | _Group] = field(default_factory=list)


@dataclass(frozen=True)
class Diagram:
    graph: Graph

    def text(self) -> str:
        return repr(self.graph)

    def html(self) -> str:
        if len(self.graph.nodes) > _MOST_BOXES:
            return (
                Note(f"{len(self.graph.nodes):,} nodes are too many to draw.").html()
                + Code(self.text()).html()
            )
        whole = _Group()
        for box in _add(self.graph, {}, whole, opened=_count(self.graph) <= _MOST_BOXES):
            box.is_output = True
        # An image, since viewers drop an <svg> element from a notebook that they do not trust.
        source = base64.b64encode(_Drawing(whole).svg().encode()).decode()
        image = f'<img alt="A diagram of the graph" src="data:image/svg+xml;base64,{source}"/>'
        return f'<div class="tl-diagram">{image}</div>'


def _count(graph: Dataflow) -> int:
    return sum(_count(node.body) - len(node.inputs) if node.body else 1 for node in graph.nodes)


def _add(graph: Dataflow, given: Mapping[Node, _Box], group: _Group, opened: bool) -> list[_Box]:
    """Give the group a box for each node that has none yet, and return those of the outputs."""
    boxes = dict(given)
    for node in graph.nodes:
        inputs = [boxes[each] for each in node.inputs]
        if node.body and opened:
            inner = _Group()
            group.members.append(inner)
            (boxes[node],) = _add(node.body, dict(zip(node.body.inputs, inputs, strict=True)), inner, opened)
        elif node not in boxes:
            kind = node.op if node.op in ("input", "constant") else "fused" if node.body else "operator"
            boxes[node] = _Box((_title(node), _shortened(str(node.type))), kind, list(dict.fromkeys(inputs)))
            group.members.append(boxes[node])
    return [boxes[node] for node in graph.outputs]


def _title(node: Node) -> str:
    if node.op == "constant" and node.array.size == 1:
        return _shortened(f"{brief_label(node.name)} = {node.array.reshape(-1)[0]!s}")
    if node.op in ("input", "constant"):
        return _shortened(brief_label(node.name))
    has_own_name = not re.fullmatch(rf"{node.op}(_\d+)?", node.name)
    return _shortened(f"{brief_label(node.name)} = {_call(node)}" if has_own_name else _call(node))


def _call(node: Node) -> str:
    """The operator, with what the arrows do not tell."""
    given = [each for each in node.operands if each is not None]
    has_numbers = len(given) > len(node.inputs)
    words = ["•" if isinstance(each, Node) else str(each) for each in given if has_numbers]
    shown = {} if node.op == "compute" else node.attributes
    words += [
        f"{key}={value}"
        for key, value in shown.items()
        if key not in ("shape", "dtype", "keepdims") and str(value) not in ("None", "False", "()")
    ]
    return _shortened(f"{node.op}({', '.join(words)})" if words else node.op)


def _shortened(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 1]}…"


def _width(line: str) -> float:
    return _LETTER * sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in line)


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


class _Drawing:
    """Graphviz counts y upward, so every y is negated here."""

    def __init__(self, whole: _Group) -> None:
        import pygraphviz  # plain text needs no extra

        self.layout = pygraphviz.AGraph(directed=True, ranksep=0.25, nodesep=0.25)
        self.layout.node_attr.update(shape="box", fixedsize="true", label="", height=(2 * _LINE + 8) / _INCH)
        self.layout.edge_attr.update(arrowsize=0.6)
        self.boxes: dict[_Box, int] = {}
        self.clusters: list[Any] = []
        self._declare(whole, self.layout)
        self.layout.add_edges_from((self.boxes[x], n) for box, n in self.boxes.items() for x in box.inputs)
        self.layout.layout("dot")

    def _declare(self, group: _Group, graph: Any) -> None:
        for member in group.members:
            if isinstance(member, _Box):
                self.boxes[member] = len(self.boxes)
                graph.add_node(self.boxes[member], width=(max(map(_width, member.lines)) + 16) / _INCH)
            else:
                size = f'fixedsize="true" width="{_width(_TITLE):.0f}" height="{_LINE - 3}"'
                room = f"<<table {size}><tr><td></td></tr></table>>"
                cluster = graph.add_subgraph(name=f"cluster{len(self.clusters)}", label=room, labeljust="l")
                self.clusters.append(cluster)
                self._declare(member, cluster)

    def svg(self) -> str:
        _, _, width, height = _numbers(self.layout.graph_attr["bb"])
        frame = f'width="{width + 8:.0f}" height="{height + 8:.0f}"'
        view = f"-4 {-height - 4:.0f} {width + 8:.0f} {height + 8:.0f}"
        shapes = "".join([*self._frames(), *self._arrows(), *self._titles(), *self._boxes()])
        style = style_sheet("diagram.css")
        return f'<svg xmlns="http://www.w3.org/2000/svg" {frame} viewBox="{view}">{style}{shapes}</svg>'

    def _frames(self) -> Iterator[str]:
        for cluster in self.clusters:
            left, bottom, right, top = _numbers(cluster.graph_attr["bb"])
            yield _rectangle("tl-group", left, -top, right - left, top - bottom)

    def _titles(self) -> Iterator[str]:
        for cluster in self.clusters:
            x, y = _numbers(cluster.graph_attr["lp"])
            yield _text("tl-title", x, 4 - y, _TITLE)

    def _arrows(self) -> Iterator[str]:
        for edge in self.layout.edges():
            (x, y), *curve = (_numbers(point) for point in edge.attr["pos"].removeprefix("e,").split())
            first, *rest = (f"{px:.0f} {-py:.0f}" for px, py in curve)
            angle = math.degrees(math.atan2(curve[-1][1] - y, x - curve[-1][0]))
            place = f"translate({x:.0f} {-y:.0f}) rotate({angle:.0f})"
            yield f'<path class="tl-edge" d="M{first}C{" ".join(rest)}"/>'
            yield f'<path class="tl-head" d="M0 0L-8 3V-3Z" transform="{place}"/>'

    def _boxes(self) -> Iterator[str]:
        for box, n in self.boxes.items():
            placed = self.layout.get_node(n).attr
            x, y = _numbers(placed["pos"])
            width, height = (float(placed[side]) * _INCH for side in ("width", "height"))
            kind = f"tl-{box.kind}{' tl-output' * box.is_output}"
            yield _rectangle(kind, x - width / 2, -y - height / 2, width, height)
            yield _text("tl-name", x, -y - 3, box.lines[0]) + _text(
                "tl-faint", x, _LINE - y - 3, box.lines[1]
            )


def _rectangle(kind: str, x: float, y: float, width: float, height: float) -> str:
    return f'<rect class="{kind}" x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" rx="6"/>'


def _text(kind: str, x: float, y: float, words: str) -> str:
    return f'<text class="{kind}" x="{x:.0f}" y="{y:.0f}">{escape(words)}</text> '
