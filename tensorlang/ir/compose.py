"""Definitions made from others: with some tensors replaced, with no names, or with regions end to end."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Container, Iterable, Sequence
from typing import cast

from tensorlang.ir import plain
from tensorlang.ir.definition import Data, Formula, buffers_read, tensors_behind
from tensorlang.ir.expr import Buffer, Load
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import brief_label
from tensorlang.ir.program import Recipe, Region
from tensorlang.ir.traverse import rewrite


def redefine(outputs: Iterable[Buffer], replaced: dict[Buffer, Buffer]) -> None:
    """Add to `replaced` a copy of each tensor behind the outputs that depends on one that is in it."""
    done: dict[IRNode, IRNode] = {}

    def move(node: IRNode) -> IRNode:
        is_moved = isinstance(node, Load) and node.buffer in replaced
        return node.replace(buffer=replaced[cast(Load, node).buffer]) if is_moved else node

    for buffer in tensors_behind(outputs):
        formula = buffer.source
        if buffer in replaced or not isinstance(formula, Formula):
            continue
        if not replaced.keys().isdisjoint(buffers_read(formula.expressions)):
            source = formula.map(lambda part: rewrite(part, move, lambda node: node.reads_memory, done))
            replaced[buffer] = dataclasses.replace(buffer, source=source)


class Anonymous:
    """A recipe with numbers for the names of its inputs and constants. The same work has the same key."""

    def __init__(self, recipe: Recipe) -> None:
        outputs, inputs = cast(tuple[Buffer, ...], recipe.what), recipe.inputs or ()
        self.operands = [*inputs, *(x for x in tensors_behind(outputs) if isinstance(x.source, Data))]
        self.numbered = [
            Buffer(f"operand{n}_", each.dtype, each.shape, each.source)
            for n, each in enumerate(self.operands)
        ]
        self.copies = dict(zip(self.operands, self.numbered, strict=True))
        redefine(outputs, self.copies)
        what = tuple(self.copies.get(each, each) for each in outputs)
        self.recipe = dataclasses.replace(recipe, name="", what=what, inputs=(*self.numbered[: len(inputs)],))
        self.key = plain.dump(self.recipe).text

    def spelled_out(self, text: str) -> str:
        names = {a.name: brief_label(b.name) for a, b in zip(self.numbered, self.operands, strict=True)}
        return re.sub(r"operand\d+_", lambda match: names.get(match[0], match[0]), text)


def merge_regions(regions: Sequence[Region], kept: Container[Buffer]) -> tuple[Region, dict[Buffer, Buffer]]:
    """One region that writes only the arrays that are `kept`, and the tensor that each array has become."""
    tensors: dict[Buffer, Buffer] = {}
    inputs: dict[Buffer, Buffer] = {}  # the array of each placeholder
    replaced: dict[Buffer, Buffer] = {}
    names: list[str] = []
    for region in regions:
        for placeholder, array in zip(region.recipe.inputs or (), region.inputs, strict=True):
            if array in tensors:
                replaced[placeholder] = tensors[array]
            else:
                inputs[placeholder] = array
        what = cast(tuple[Buffer, ...], region.recipe.what)
        redefine(what, replaced)
        tensors |= {array: replaced.get(x, x) for array, x in zip(region.outputs, what, strict=True)}
        names += [region.recipe.name] * any(array in kept for array in region.outputs)
    outputs = tuple(array for array in tensors if array in kept)
    recipe = dataclasses.replace(
        regions[0].recipe,
        name=", ".join(names),
        what=tuple(map(tensors.__getitem__, outputs)),
        inputs=(*inputs,),
    )
    return Region(recipe, tuple(inputs.values()), outputs), tensors
