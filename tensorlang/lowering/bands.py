"""Give a recurrence's loops the form that `bands` asks for.

    for (t) { for (y) ... }    becomes
    for (block) { for (side, 0, 2) { for (band) { for (t in the block) { for (y in the band at t) ... } } } }

On side 0 the bands shrink from step to step, and on side 1 the gaps between them grow. Whatever lies within
reach in an earlier step is done by then, so storage that wraps around is safe too.
"""

from __future__ import annotations

from tensorlang.errors import ScheduleError
from tensorlang.ir import make
from tensorlang.ir.expr import Int, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import For, Let, LoopKind, Stmt, block
from tensorlang.ir.traverse import rewrite
from tensorlang.lowering.nest import Nest
from tensorlang.schedule.bands import Bands, check_bands


def in_bands(loops: Stmt, nest: Nest, bands: Bands) -> Stmt:
    reach = check_bands(nest.body, nest.loops, bands)
    at = nest.loops.nest.index(nest.loops.resolve(bands.loop))
    time, across = nest.headers[at - 1 : at + 1]

    def cut(node: IRNode) -> IRNode:
        if not (isinstance(node, For) and node.var is time.var):
            return node
        if not (isinstance(node.body, For) and node.body.var is across.var):
            raise ScheduleError(
                f"cannot cut loop {across.loop} of {nest.stage.name} in bands: another stage is computed or "
                f"stored in each step of {time.loop}. Inline it, or place it at {across.loop} or further in."
            )
        return _banded(node, node.body, bands, reach)

    return rewrite(loops, cut, lambda node: isinstance(node, Stmt))


def _banded(time: For, across: For, bands: Bands, reach: int) -> Stmt:
    turn, side, band, low, high = map(Var.fresh, ("block", "side", "band", "low", "high"))
    done, left = make.mul(bands.steps, turn), make.add(across.start, make.mul(bands.size, band))
    moved = make.mul(reach, make.sub(time.var, make.add(time.start, done)))
    shrinks = make.eq(side, 0)
    ends = [
        Let(low, make.select(shrinks, make.add(left, moved), make.sub(left, moved))),
        Let(high, make.select(shrinks, make.sub(make.add(left, bands.size), moved), make.add(left, moved))),
    ]
    first, end = make.maximum(low, across.start), make.minimum(high, make.add(across.start, across.extent))
    part = across.replace(start=first, extent=make.sub(end, first), kind=LoopKind.SERIAL)
    steps = make.minimum(make.sub(time.extent, done), bands.steps)
    one_band = time.replace(start=make.add(time.start, done), extent=steps, body=block([*ends, part]))
    count = make.add(make.ceildiv(across.extent, bands.size), side)
    sides = For(side, make.ZERO, Int(2), LoopKind.SERIAL, For(band, make.ZERO, count, across.kind, one_band))
    return For(turn, make.ZERO, make.ceildiv(time.extent, bands.steps), LoopKind.SERIAL, sides)
