"""Each region of a program as calls of compiled nests. Equal regions are scheduled and lowered once."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from tensorlang.compiler.nests import Nests
from tensorlang.compiler.recipe import lower_recipe, lower_version
from tensorlang.errors import ArgumentError, BoundsError
from tensorlang.ir.compose import Anonymous
from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Buffer, Failure
from tensorlang.ir.layout import Layouts
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import brief_label
from tensorlang.ir.program import Program, Recipe, Region
from tensorlang.ir.stmt import NOTHING, Allocate, Function, Invoke
from tensorlang.ir.traverse import rewrite, substitute
from tensorlang.schedule.schedule import Schedule


def lower_regions(program: Program, nests: Nests, schedule: Schedule | None) -> Iterator[Function]:
    """A region with a name is one of many, so its messages start with that."""
    distinct: dict[tuple[str, Layouts], tuple[Function, Anonymous]] = {}
    checked: set[object] = set()

    def compiled(recipe: Recipe, layouts: Layouts) -> Function:
        if layouts or program.joins_outputs:
            return nests.invoked_by(lower_version(recipe, nests.target, layouts, program.joins_outputs))
        return nests.invoked_by(lower_recipe(recipe, nests.target, schedule))

    for region in _with_progress(program.regions):
        nests.llvm.start()
        layouts = program.layouts_in(region)
        if not region.recipe.name:
            yield _placed(compiled(region.recipe, layouts), region, {})
            continue
        own, context = Anonymous(region.recipe), f"in {brief_label(region.recipe.name)}: "
        if (own.key, layouts) not in distinct:
            try:
                distinct[own.key, layouts] = compiled(own.recipe, layouts), own
            except (ArgumentError, BoundsError) as error:  # static sizes that fail a check
                raise type(error)(context + own.spelled_out(str(error))) from None
        function, first = distinct[own.key, layouts]
        if (own.key, region.sizes) in checked:
            function = dataclasses.replace(function, checks=NOTHING)
        checked.add((own.key, region.sizes))

        def in_context(failure: Failure, own: Anonymous = own, context: str = context) -> Failure:
            head, *rest = map(own.spelled_out, failure.text)
            return failure.replace(text=(context + head, *rest))

        yield _placed(function, region, dict(zip(first.numbered, own.operands, strict=True)), in_context)


def _placed(
    function: Function,
    region: Region,
    constants: Mapping[Buffer, Buffer],
    reword: Callable[[Failure], Failure] = lambda failure: failure,
) -> Function:
    """The function on the program's arrays and sizes, with scratch of its own."""
    sizes = dict(region.sizes)
    arrays = zip((*function.inputs, *function.outputs), (*region.inputs, *region.outputs), strict=True)
    given = {**constants, **dict(arrays)}

    @functools.cache
    def moved(buffer: Buffer) -> Buffer:
        if buffer in given or isinstance(buffer.source, Data):
            return given.get(buffer, buffer)
        return Buffer(buffer.name, buffer.dtype, tuple(substitute(size, sizes) for size in buffer.shape))

    def move(node: IRNode) -> IRNode:
        match node:
            case Invoke(buffers=buffers):
                return node.replace(buffers=tuple(map(moved, buffers)))
            case Allocate(buffer):
                return Allocate(moved(buffer))
            case Failure():
                return reword(node)
        return node

    checks, setup, body = (
        rewrite(substitute(part, sizes), move) for part in (function.checks, function.setup, function.body)
    )
    needed = {var for size in function.sizes for var in sizes.get(size, size).variables}
    return dataclasses.replace(
        function,
        sizes=tuple(needed),
        checks=checks,
        setup=setup,
        body=body,
        prepared=tuple(map(moved, function.prepared)),
    )


def _with_progress(regions: Sequence[Region]) -> Iterator[Region]:
    """A bar appears on a terminal after a second, so a short build does not wait for tqdm to be imported."""
    start, done = time.monotonic(), 0
    while done < len(regions) and time.monotonic() - start < 1:
        yield regions[done]
        done += 1
    if rest := regions[done:]:
        from tqdm import tqdm

        yield from tqdm(
            rest, "compiling", len(regions), unit=" kernels", leave=False, disable=None, initial=done
        )
