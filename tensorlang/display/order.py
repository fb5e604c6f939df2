"""A picture of the order in which a schedule computes the elements of a small grid."""

from __future__ import annotations

import colorsys
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from tensorlang.schedule.stage import Stage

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
    reducing = [s for s in shapes if s.body.reduce_axes and not s.body.targets]
    tracer = (reducing and _traced_by_terms(schedule, sizes, reducing)) or _traced(schedule, sizes, ())
    grids = [
        grid
        for mark, stage in tracer.marks.items()
        for grid in _grids(stage, shapes[stage], tracer.visits[mark])
    ]
    legend = ["Numbers give the order"]
    if reducing:
        legend += [
            "each step of a reduction has a cell"
            if tracer.by_terms
            else "the steps of reductions are left out"
        ]
    legend += ["joined cells are one vector"] * (LoopKind.VECTORIZE in tracer.kinds)
    legend += ["equal numbers may run at once"] * (LoopKind.PARALLEL in tracer.kinds)
    repeats = any(cell[1:] for grid in grids for row in grid.rows for cell in row)
    legend += ["×2 is computed twice"] * repeats
    given = f" With {show_sizes(sizes)}." if sizes else ""
    return [Picture(grids, tracer.time), Note(f"{'; '.join(legend)}.{given}")]


def _traced(schedule: Schedule, sizes: Mapping[Var, int], by_terms: Sequence[Stage]) -> _Tracer:
    if (bare := skeleton(schedule, sizes, with_places=True, by_terms=by_terms)) is None:
        raise ArgumentError("the order of these loops depends on data, so there is no picture of it.")
    tracer = _Tracer(bare, bool(by_terms))
    tracer.run(bare.body)
    return tracer


def _traced_by_terms(schedule: Schedule, sizes: Mapping[Var, int], stages: Sequence[Stage]) -> _Tracer | None:
    """None if the steps are too many, or depend on data."""
    try:
        tracer = _traced(schedule, sizes, stages)
    except ArgumentError:
        return None
    return tracer if max(map(len, tracer.visits.values())) <= _MOST_ELEMENTS else None


def _grids(
    stage: Stage, shape: Sequence[int], visits: Mapping[tuple[int, ...], list[Visit]]
) -> Iterator[Grid]:
    """The steps of a reduction run across, or beside a matrix, each has a grid of its own."""
    steps = [max(indices) + 1 for indices in zip(*(place[len(shape) :] for place in visits), strict=True)]
    name = ", ".join(label(x.name) for x in stage.body.buffers)
    axes, reduced = (
        [label(x.name) for x in xs] for xs in (stage.body.axes, stage.body.reduce_axes[: len(steps)])
    )
    title = f"{name}[{', '.join(axes)}]"

    def rows(places: Iterable[tuple[int, ...]], width: int) -> list[list[list[Visit]]]:
        cells = [sorted(visits.get(place, [])) for place in places]
        return [cells[n : n + width] for n in range(0, len(cells), width)]

    if len(shape) < 2 or not steps:
        whole = [*shape, *steps]
        title += f", with {reduced[-1]} across" if steps else ""
        yield Grid(title, rows(itertools.product(*map(range, whole)), whole[-1] if whole else 1))
        return
    for step in itertools.product(*map(range, steps)):
        at = ", ".join(f"{axis} = {n}" for axis, n in zip(reduced, step, strict=True))
        yield Grid(
            f"{title} at {at}", rows(((*x, *step) for x in itertools.product(*map(range, shape))), shape[-1])
        )


class _Tracer:
    """Runs a skeleton as if there were a thread for every step of a parallel loop."""

    def __init__(self, bare: Skeleton, by_terms: bool) -> None:
        self.marks, self.by_terms = bare.marks, by_terms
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
        figures = []
        for title, rows in self.grids:
            body = "".join(map(self._row, rows, [[()] * len(rows[0]), *rows]))
            figures.append(f'<div><b>{escape(title)}</b><table class="tl-grid">{body}</table></div>')
        return f'<div class="tl-order">{"".join(figures)}</div>'

    def _row(self, row: Sequence[Sequence[Visit]], above: Sequence[Sequence[Visit]]) -> str:
        vectors, uppers = ([cell[0].vector if cell else 0 for cell in each] for each in (row, above))
        cells = []
        for cell, vector, before, upper in zip(row, vectors, [0, *vectors], uppers, strict=False):
            number, again = _words(cell)
            joins = ["tl-lane"] * (vector == before) + ["tl-lane-below"] * (vector == upper)
            attributes = f' class="{" ".join(joins)}"' if vector and joins else ""
            if cell:  # from pale yellow to blue, all light enough for dark digits
                part = (cell[0].time - 1) / max(self.duration - 1, 1)
                rgb = colorsys.hls_to_rgb((50 + 190 * part) / 360, 0.8 - 0.06 * part, 0.9 - 0.25 * part)
                colour = "#" + bytes(round(255 * x) for x in rgb).hex()  # an untrusted notebook drops hsl()
                attributes += f' style="background-color:{colour};color:#111;--when:{part:.3f}"'
            cells.append(f"<td{attributes}>{number}{again and f'<sup>{again}</sup>'}</td>")
        return f"<tr>{''.join(cells)}</tr>"


def _words(visits: Sequence[Visit]) -> tuple[str, str]:
    return str(visits[0].time) if visits else "·", f"×{len(visits)}" if visits[1:] else ""
