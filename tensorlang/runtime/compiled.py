"""The result of compiling, as plain data that holds no address and no definition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensorlang.codegen.abi import Message
from tensorlang.codegen.compiler import compile_object
from tensorlang.ir.arrays import Array
from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Buffer, Var
from tensorlang.ir.node import IRNode
from tensorlang.ir.plain import storable
from tensorlang.ir.stmt import Allocate, Assert, For, Function, Stmt
from tensorlang.ir.traverse import walk
from tensorlang.target import Target


@storable
@dataclass(frozen=True, eq=False, repr=False)
class Compiled:
    name: str
    target: Target
    inputs: tuple[Buffer, ...]  # without their sources
    outputs: tuple[Buffer, ...]
    sizes: tuple[Var, ...]
    in_place: frozenset[tuple[int, int]]
    constants: tuple[int | bytes, ...]  # a place among the arrays given at load, or the compiler's own table
    prepared: tuple[Buffer, ...]
    messages: tuple[Message, ...]
    llvm_ir: str
    object_code: bytes
    outputs_by_position: bool = False  # otherwise an array too many would be overwritten

    @property
    def arguments(self) -> tuple[Buffer, ...]:
        return (*self.inputs, *self.outputs)

    @property
    def report_length(self) -> int:
        return max([len(message.text) for message in self.messages], default=1)


def compile_function(function: Function, target: Target, arrays: Sequence[Array] = ()) -> Compiled:
    """For any target, whether or not the host can run it. The constants among `arrays` are left out."""
    from tensorlang.codegen.module import emit_module  # a process that only loads never pays for this

    places = {id(array): n for n, array in enumerate(arrays)}
    text, messages = emit_module(function, target)
    inputs, outputs = (
        tuple(Buffer(buffer.name, buffer.dtype, buffer.shape) for buffer in buffers)
        for buffers in (function.inputs, function.outputs)
    )
    return Compiled(
        function.name,
        target,
        inputs,
        outputs,
        function.sizes,
        frozenset() if can_fail_midway(function) else function.in_place,
        tuple(_contents(constant, places) for constant in function.constants),
        function.prepared,
        messages,
        text,
        compile_object(text, target),
        function.inputs_listed,
    )


def can_fail_midway(function: Function) -> bool:
    """Then it must not write over an input, which a failed call leaves whole."""

    def within(*statements: IRNode) -> list[IRNode]:
        return list(walk(*statements, enter=lambda node: isinstance(node, Stmt)))

    statements = within(function.body)
    repeated = within(*(each for each in statements if isinstance(each, For)))
    return any(isinstance(each, Assert) for each in statements) or any(
        isinstance(each, Allocate) and not each.on_stack for each in repeated
    )


def _contents(constant: Buffer, places: dict[int, int]) -> int | bytes:
    assert isinstance(constant.source, Data)
    array = constant.source.array
    return places[id(array)] if id(array) in places else array.tobytes()
