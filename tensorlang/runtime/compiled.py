"""The result of compiling, as plain data that holds no address and no definition."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tensorlang.codegen.abi import ObjectCode
from tensorlang.codegen.writer import merged_modules
from tensorlang.ir.expr import Buffer, Var
from tensorlang.ir.layout import Layouts
from tensorlang.ir.plain import storable
from tensorlang.target import Target

_SPILLED_PER_CODE_BYTE = 5
_BASIC_STACK_BYTES = 32 << 10  # for scratch, the runtime and the C library


@storable
@dataclass(frozen=True, eq=False, repr=False)
class Compiled:
    name: str
    target: Target
    inputs: tuple[Buffer, ...]  # without their sources
    outputs: tuple[Buffer, ...]
    sizes: tuple[Var, ...]
    constants: tuple[int, ...]  # places among the arrays that are given at load
    prepared: tuple[Buffer, ...]
    setup_steps: tuple[tuple[int, ...], ...]  # for each, the places of the arrays that it reads
    driver: ObjectCode
    nests: tuple[ObjectCode, ...]
    in_place: frozenset[tuple[int, int]]  # (input, output) positions that may be one array
    can_fail_midway: bool  # once an output is partly written; a failed call must leave its inputs whole
    outputs_by_position: bool
    layouts: Layouts = ()
    checks_first: bool = False  # whether a call in place fails, if at all, before it writes
    called_constants: tuple[int, ...] = ()  # the places of those that a call reads, and not only the setup

    @property
    def arguments(self) -> tuple[Buffer, ...]:
        return (*self.inputs, *self.outputs)

    @property
    def safe_pairs(self) -> frozenset[tuple[int, int]]:
        """Those of `in_place` that no failure could leave half replaced."""
        return self.in_place if self.checks_first or not self.can_fail_midway else frozenset()

    @property
    def stride_sizes(self) -> list[dict[int, Var]]:
        """For each argument, and each axis of it whose stride a call gives, the size that holds that."""
        return [each.sizes if each else {} for each in self.layouts or [None] * len(self.arguments)]

    @property
    def dims(self) -> list[Var]:
        strides = {size for each in self.stride_sizes for size in each.values()}
        return [size for size in self.sizes if size not in strides]

    @property
    def report_length(self) -> int:
        return max([len(message.text) for message in self.driver.messages], default=1)

    @property
    def most_stack_bytes(self) -> int:
        """A register that is spilled takes two instructions, so the length of the code bounds the spills."""
        frames = sorted(len(each.code) * _SPILLED_PER_CODE_BYTE for each in self.nests)
        return _BASIC_STACK_BYTES + len(self.driver.code) + sum(frames[-2:])  # a nest may call another

    def pair_flags(self, pairs: Iterable[tuple[int, int]]) -> bytes:
        """A byte for each two arguments, which is set for these pairs of an input and an output."""
        count = len(self.arguments)
        flags = bytearray(count * count)
        for i, o in pairs:
            flags[i * count + len(self.inputs) + o] = 1
        return bytes(flags)

    @property
    def llvm_ir(self) -> str:
        return merged_modules(each.llvm_ir for each in (*self.nests, self.driver))
