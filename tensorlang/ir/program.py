"""What every front end ends in: regions in order, and the arrays that pass between them.

It is plain data, so it is the key of the compile cache before any schedule is chosen or any pass runs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tensorlang.ir.expr import Buffer, Expr, Var
from tensorlang.ir.layout import Layouts
from tensorlang.ir.plain import storable
from tensorlang.ir.stmt import Assert, Function


@storable
@dataclass(frozen=True, eq=False)
class Recipe:
    """Some stages, and how to schedule them. A kernel pickles as one."""

    name: str
    what: tuple[Buffer, ...] | Function  # the outputs, or their loops
    inputs: tuple[Buffer, ...] | None = None
    steps: tuple[tuple[Any, ...], ...] | None = None  # None leaves the schedule to be chosen for each target
    fast_math: bool = False
    sizes: tuple[tuple[str, int], ...] = ()  # the usual ones, as a hint for that choice


@storable
@dataclass(frozen=True, eq=False)
class Region:
    """A recipe, applied to some of a program's arrays. It may see one under any shape of as many elements."""

    recipe: Recipe
    inputs: tuple[Buffer, ...]  # an array for each of the recipe's own
    outputs: tuple[Buffer, ...]
    sizes: tuple[tuple[Var, Expr], ...] = ()  # those of the recipe's Dims that are not the program's own
    joinable: bool = False  # whether the scheduler may make it part of a larger region
    is_last: bool = False  # of any such region


@storable
@dataclass(frozen=True, eq=False)
class Program:
    """An array that is no input, no output and no constant is scratch, which one region writes."""

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    regions: tuple[Region, ...]
    checks: tuple[Assert, ...] = ()  # of the sizes, ahead of the regions' own
    sizes: tuple[tuple[str, int], ...] = ()  # the usual ones
    outputs_by_position: bool = False  # otherwise an array too many in a call would be overwritten
    layouts: Layouts = ()
    joins_outputs: bool = False  # whether they share their loops at any price, so as to run in place

    def layouts_in(self, region: Region) -> Layouts:
        known = dict(zip(self.inputs + self.outputs, self.layouts, strict=False))
        layouts = tuple(map(known.get, region.inputs + region.outputs))
        return layouts if any(layouts) else ()
