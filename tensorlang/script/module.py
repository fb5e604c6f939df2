"""A lowered function as the source of a Python module."""

from __future__ import annotations

import base64
import itertools
import textwrap
from collections.abc import Iterator
from typing import cast

from tensorlang.arith.facts import Facts
from tensorlang.ir import make
from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Buffer, Call, Complex, Expr, Float, Int, Var
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.node import IRNode
from tensorlang.ir.stmt import NOTHING, For, Function, If, Repeat, Stmt
from tensorlang.ir.traverse import postorder, walk
from tensorlang.script.coordinates import with_coordinates
from tensorlang.script.names import Names, identifier
from tensorlang.script.source import WIDTH, Line, escaped, laid_out, outlined, string
from tensorlang.script.spelling import Text, call
from tensorlang.script.statements import StatementWriter

_DEEPEST_WIDE = 10  # blocks inside one another, beyond which each is indented by two spaces
_MOST_LISTED = 128  # elements of a constant, beyond which it is written as bytes
_LONGEST_ANNOTATION = 60
_HIGHEST_SIZE = 8  # of the expression in an annotation


@in_default_float_mode
def as_script(function: Function, with_data: bool = True) -> str:
    """Without its data it is only for reading: the elements of a large constant are left out."""
    parts = [with_coordinates(part) for part in (function.setup, function.body)]
    name = identifier(function.name)[: WIDTH // 2]
    calls = {node.name for node in walk(*parts) if isinstance(node, Call)}
    names = Names(name, frozenset({*calls, "multiply", "divide"}))
    step = 4 if max(map(_depth, parts)) <= _DEEPEST_WIDE else 2
    writer = StatementWriter(names, Facts.about([*function.inputs, *function.outputs]), step)
    header = _signature(function, writer)
    bound, opening = list(names.ever), writer.lines
    for constant in function.constants:  # they are globals, as the function is
        names.declare(constant, unlike=name)
    writer.lines = []
    if function.setup is not NOTHING:
        writer.lines.append(Line("", "A kernel does this once, as it is loaded."))
        for buffer in function.prepared:
            writer.allocate(buffer)
        writer.block(parts[0])
        writer.lines.append(Line("", "It does the rest in each call."))
    writer.block(parts[1])
    part_names = (each for n in itertools.count(1) if (each := f"inner_loops_{n}") not in names.ever)
    header.body = [*opening, *outlined(writer.lines, part_names, bound)]
    after = [_constant(constant, writer, with_data) for constant in function.constants]
    if name != function.name and with_data:
        pieces = textwrap.wrap(
            function.name, WIDTH // 4, drop_whitespace=False, expand_tabs=False, replace_whitespace=False
        )
        key = " ".join(string(escaped(piece)) for piece in pieces or [""])
        after.append(Line(f"{names.builtin('globals')}()[{key}] = {name}"))
    lines = [Line(f"import numpy as {names.np}")]
    lines += [Line(f"from {module} import {', '.join(taken)}") for module, taken in names.imports()]
    lines += [Line(""), Line(""), *[Line(f'@{names.np}.errstate(all="ignore")')] * writer.spelling.may_warn]
    lines += [header, *[Line(""), Line("")] * bool(after), *after]
    return "\n".join(laid_out(lines, step))


def _depth(body: Stmt) -> int:
    def inner(node: IRNode) -> list[IRNode]:
        return [child for child in node.children if isinstance(child, Stmt)]

    depths: dict[IRNode, int] = {}
    for node in postorder([cast(IRNode, body)], inner):
        depths[node] = max(map(depths.__getitem__, inner(node)), default=0) + isinstance(
            node, For | If | Repeat
        )
    return depths[body]


def _signature(function: Function, writer: StatementWriter) -> Line:
    """The `def`. The lines that take the sizes and the scalars from the arguments go to the writer."""
    names, arrays = writer.names, (*function.inputs, *function.outputs)
    for size in function.sizes:
        names.declare(size)
    for buffer in arrays:
        names.declare(buffer)
    parameters = [f"{names[buffer]}: {_annotation(buffer, writer)}" for buffer in arrays]
    wanted = dict.fromkeys(function.sizes)
    for buffer in arrays:
        axes = {size: n for n, size in enumerate(buffer.shape) if isinstance(size, Var) and size in wanted}
        if len(axes) == len(buffer.shape) > 1:
            writer.lines.append(Line(f"{', '.join(names[size] for size in axes)} = {names[buffer]}.shape"))
        else:
            writer.lines += [Line(f"{names[size]} = {names[buffer]}.shape[{n}]") for size, n in axes.items()]
        wanted = {size: None for size in wanted if size not in axes}
        if not buffer.shape and buffer in function.inputs:
            writer.spelling.variables.add(buffer)
            writer.assign([names[buffer]], call(names.type(buffer.dtype), names[buffer]))
    parameters += ["*", *(f"{names[size]}: int" for size in wanted)] if wanted else []
    return Line(f"def {names.function}({', '.join(parameters)}):")


def _annotation(buffer: Buffer, writer: StatementWriter) -> str:
    def text(size: Expr) -> Text:
        if size.height > _HIGHEST_SIZE:
            return Text("...")
        return writer.spelling.node(size, [text(cast(Expr, child)) for child in size.children])

    shape = f"[{', '.join(text(size).code for size in buffer.shape)}]" if buffer.shape else ""
    words = textwrap.wrap(f"{buffer.dtype}{shape}", _LONGEST_ANNOTATION, drop_whitespace=False)
    return " ".join(map(string, words))


def _constant(buffer: Buffer, writer: StatementWriter, with_data: bool) -> Line:
    names, array = writer.names, cast(Data, buffer.source).array
    name, dtype = names[buffer], names.type(buffer.dtype)

    def literal(value: complex) -> str:
        return writer.spelling.literal(cast(Int | Float | Complex, make.const(value, buffer.dtype))).code

    if array.size > 1 and array.tobytes() == array.flat[0].tobytes() * array.size:
        flat = f"{names.np}.full({array.size}, {literal(array.flat[0].item())}, {dtype})"
    elif array.size <= _MOST_LISTED:
        flat = f"{names.np}.array([{', '.join(map(literal, array.ravel().tolist()))}], {dtype})"
    elif with_data:
        decoded = f"{names.imported('b64decode', 'base64')}({' '.join(_encoded(array.tobytes()))})"
        flat = f"{names.np}.frombuffer({decoded}, {dtype})"
    else:
        return Line("", f"{name} is a constant: {buffer.dtype}{list(array.shape)}")
    return Line(f"{name} = {flat}" + (f".reshape({array.shape})" if array.ndim != 1 else ""))


def _encoded(data: bytes) -> Iterator[str]:
    text, width = base64.b64encode(data).decode(), WIDTH - 36
    return (f'"{text[n : n + width]}"' for n in range(0, len(text), width))
