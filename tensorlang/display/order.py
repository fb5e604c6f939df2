"""A picture of the order in which a schedule computes the elements of a small grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from tensorlang.arith.numeric import value_at
from tensorlang.display.overview import show_sizes
from tensorlang.display.page import Note, Part
from tensorlang.display.skeleton import Skeleton, skeleton
from tensorlang.errors import ArgumentError
from tensorlang.ir.expr import Buffer, Expr, Int, Load, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label, show_shape
from tensorlang.ir.stmt import Block, For, If, Let, LoopKind, Stmt, Store
from tensorlang.reference.sizes import shape_at
from tensorlang.schedule.schedule import Schedule

_MOST_ELEMENTS = 1024  # of one stage
_MOST_STEPS = 30_000
_SMALLER = "Use smaller shapes, or give each Dim a small value with sizes=."


class Visit(NamedTuple):
    time: int  # from 1
    vector: int  # the same for the lanes of one vector, and 0 outside any


class Grid(NamedTuple):
    """The last axis runs across, and all the others run down."""

    title: str
    rows: Sequence[Sequence[Sequence[Visit]]]


def order(schedule: Schedule, sizes: Mapping[Var, int]) -> list[Part]:
    shapes = {s: shape_at(s.body.buffers[0], sizes) for s in schedule.all_stages() if not s.inlined}
    for stage, shape in shapes.items():
        if not 0 < math.prod(shape) <= _MOST_ELEMENTS:
            raise ArgumentError(
                f"the picture takes from 1 to {_MOST_ELEMENTS} elements of a stage, and {stage.name} has "
                f"shape {show_shape(shape)}. {_SMALLER}"
            )
    if (bare := skeleton(schedule, sizes, with_places=True)) is None:
        raise ArgumentError("the order of these loops depends on data, so there is no picture of it.")
    tracer = _Tracer(bare)
    tracer.run(bare.body)
    grids = []
    for mark, stage in bare.marks.items():
        shape, visits = shapes[stage], tracer.visits[mark]
        cells = [sorted(visits.get(place, [])) for place in itertools.product(*map(range, shape))]
        width = shape[-1] if shape else 1
        names, axes = (", ".join(label(x.name) for x in xs) for xs in (stage.body.buffers, stage.body.axes))
        grids.append(Grid(f"{names}[{axes}]", [cells[n : n + width] for n in range(0, len(cells), width)]))
    legend = ["Numbers give the order"]
    legend += ["joined cells are one vector"] * (LoopKind.VECTORIZE in tracer.kinds)
    legend += ["equal numbers may run at once"] * (LoopKind.PARALLEL in tracer.kinds)
    repeats = any(cell[1:] for grid in grids for row in grid.rows for cell in row)
    legend += ["×2 is computed twice"] * repeats
    given = f" With {show_sizes(sizes)}." if sizes else ""
    return [Picture(grids, tracer.time), Note(f"{'; '.join(legend)}.{given}")]


class _Tracer:
    """Runs a skeleton as if there were a thread for every step of a parallel loop."""

    def __init__(self, bare: Skeleton) -> None:
        self.visits: dict[Buffer, dict[tuple[int, ...], list[Visit]]] = {mark: {} for mark in bare.marks}
        self.kinds: set[LoopKind] = set()
        self.values: dict[Var, int] = {}
        self.memory: dict[IRNode, int] = {}  # of the sliding windows, by the load that reads each place
        self.time = self.steps = self.vector = 0

    def value(self, expr: Expr) -> int:
        return int(value_at(expr, self.values, dict(self.memory)))

    def run(self, statement: Stmt) -> None:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise ArgumentError(f"these loops take too many steps for a picture. {_SMALLER}")
        match statement:
            case Block(statements):
                for each in statements:
                    self.run(each)
            case For():
                self.loop(statement)
            case If(condition, then, otherwise):
                self.run(then if self.value(condition) else otherwise)
            case Let(var, value):
                self.values[var] = self.value(value)
            case Store(buffer, indices) if buffer in self.visits:
                self.time += 1
                place = tuple(map(self.value, indices))
                self.visits[buffer].setdefault(place, []).append(Visit(self.time, self.vector))
            case Store(buffer, indices, value):
                self.memory[Load(buffer, tuple(Int(self.value(n)) for n in indices))] = self.value(value)

    def loop(self, loop: For) -> None:
        self.kinds.add(loop.kind)
        first, outer = self.value(loop.start), self.vector
        start = end = self.time
        if loop.kind is LoopKind.VECTORIZE:
            self.vector = self.steps
        for step in range(self.value(loop.extent)):
            self.values[loop.var] = first + step
            if loop.kind in (LoopKind.VECTORIZE, LoopKind.PARALLEL):
                self.time = start
            self.run(loop.body)
            end = max(end, self.time)
        self.time, self.vector = end, outer


@dataclass(frozen=True)
class Picture:
    grids: Sequence[Grid]
    duration: int

    def text(self) -> str:
        blocks = []
        for title, rows in self.grids:
            words = [["".join(_words(cell)) for cell in row] for row in rows]
            width = max(len(word) for row in words for word in row)
            blocks.append("\n".join([title, *(" ".join(word.rjust(width) for word in row) for row in words)]))
        return "\n\n".join(blocks)

    def html(self) -> str:
        figures = (
            f'<div><b>{escape(title)}</b><table class="tl-grid">{"".join(map(self._row, rows))}</table></div>'
            for title, rows in self.grids
        )
        return f'<div class="tl-order">{"".join(figures)}</div>'

    def _row(self, row: Sequence[Sequence[Visit]]) -> str:
        vectors = [cell[0].vector if cell else 0 for cell in row]
        cells = []
        for cell, vector, before in zip(row, vectors, [0, *vectors], strict=False):
            number, again = _words(cell)
            attributes = ' class="tl-lane"' if vector and vector == before else ""
            if cell:  # from pale yellow to blue, all light enough for dark digits
                part = (cell[0].time - 1) / max(self.duration - 1, 1)
                colour = f"hsl({50 + 190 * part:.0f},{90 - 25 * part:.0f}%,{80 - 6 * part:.0f}%)"
                attributes += f' style="background-color:{colour};color:#111;--when:{part:.3f}"'
            cells.append(f"<td{attributes}>{number}{again and f'<sup>{again}</sup>'}</td>")
        return f"<tr>{''.join(cells)}</tr>"


def _words(visits: Sequence[Visit]) -> tuple[str, str]:
    return str(visits[0].time) if visits else "·", f"×{len(visits)}" if visits[1:] else ""
