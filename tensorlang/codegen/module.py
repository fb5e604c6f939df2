"""A lowered function as an LLVM module, with the entry points that `abi` describes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorlang.codegen import abi
from tensorlang.codegen.abi import Message
from tensorlang.codegen.expressions import Name
from tensorlang.codegen.statements import REPORT, Frame, Program
from tensorlang.codegen.writer import Value, Writer, constant
from tensorlang.ir.expr import Buffer, Int
from tensorlang.ir.stmt import Block, Function, Stmt, Store
from tensorlang.ir.types import INDEX
from tensorlang.target import Target

_BUFFERS, _SIZES, _EXTENTS = (Value(name, "ptr") for name in ("%buffers", "%sizes", "%extents"))


def emit_module(function: Function, target: Target) -> tuple[str, tuple[Message, ...]]:
    """The LLVM text, in which no name of the user's appears, and the message for each failure code."""
    program = Program(function, target)
    arguments = (*function.inputs, *function.outputs)
    shapes = [size for buffer in arguments for size in buffer.shape]
    extents = Buffer("extents", INDEX, (Int(len(shapes)),))
    write_shapes = [Store(extents, (Int(n),), size) for n, size in enumerate(shapes)]
    check = Block((function.checks, *write_shapes))
    _entry_point(program, function, abi.CHECK, [_SIZES, _EXTENTS], check, {extents: None})
    positions = {buffer: n for n, buffer in enumerate((*arguments, *function.constants, *function.prepared))}
    if function.prepared:
        _entry_point(program, function, abi.SETUP, [_BUFFERS, _SIZES], function.setup, positions)
    _entry_point(program, function, abi.RUN, [_BUFFERS, _SIZES], function.body, positions)
    return program.module.text(), tuple(program.codes)


def _entry_point(
    program: Program,
    function: Function,
    name: str,
    parameters: Sequence[Value],
    body: Stmt,
    positions: Mapping[Buffer, int | None],
) -> None:
    out = Writer(program.module)

    def fetch(wanted: Name) -> Value:
        if not isinstance(wanted, Buffer):
            assert wanted in function.sizes, f"nothing binds the variable {wanted}"
            return out.load(out.offset(_SIZES, "i64", function.sizes.index(wanted)), "i64")
        assert wanted in positions, f"nothing allocates {wanted.name}"
        position = positions[wanted]
        return _EXTENTS if position is None else out.load(out.offset(_BUFFERS, "ptr", position), "ptr")

    frame = Frame(program, fetch)
    frame.statement(body)
    out.store(constant(0), REPORT)
    inner = f"{name}.body"
    out.call(inner, frame.define(inner, inline=name == abi.CHECK), "i32")
    out.do(f"ret {out.resize(out.load(REPORT, 'i64'), 'i32')}")
    out.define(name, "i32", [*parameters, REPORT])
