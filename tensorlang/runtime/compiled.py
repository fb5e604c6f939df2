"""The result of compiling, as plain data that holds no address and no definition."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy.typing as npt

from tensorlang.codegen.abi import Message
from tensorlang.codegen.compiler import compile_object
from tensorlang.codegen.module import emit_module
from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Buffer, Var
from tensorlang.ir.stmt import Function
from tensorlang.target import Target


@dataclass(frozen=True, eq=False, repr=False)
class Compiled:
    name: str
    target: Target
    inputs: tuple[Buffer, ...]  # without their sources
    outputs: tuple[Buffer, ...]
    sizes: tuple[Var, ...]
    in_place: frozenset[tuple[int, int]]
    constants: tuple[npt.NDArray[Any], ...]
    messages: tuple[Message, ...]
    llvm_ir: str
    object_code: bytes

    @property
    def arguments(self) -> tuple[Buffer, ...]:
        return (*self.inputs, *self.outputs)

    @property
    def report_length(self) -> int:
        return max([len(message.text) for message in self.messages], default=1)


def compile_function(function: Function, target: Target) -> Compiled:
    """This works for any target, whether or not the host can run it."""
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
        function.in_place,
        tuple(map(_contents, function.constants)),
        messages,
        text,
        compile_object(text, target),
    )


def _contents(constant: Buffer) -> npt.NDArray[Any]:
    assert isinstance(constant.source, Data)
    return constant.source.array
