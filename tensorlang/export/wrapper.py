"""The two functions that the header declares, as LLVM text. They do in C what `Caller` does in Python."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import cast

from tensorlang.codegen import abi
from tensorlang.codegen.abi import Message
from tensorlang.codegen.writer import ModuleWriter, Value, Writer, constant, memory_type
from tensorlang.export.header import STATUS, by_value, symbol
from tensorlang.ir.definition import Data
from tensorlang.ir.expr import Buffer, Int
from tensorlang.ir.printer import label
from tensorlang.ir.stmt import Function
from tensorlang.runtime.compiled import can_fail_midway
from tensorlang.target import CACHE_LINE, Target

_NULL = Value("null", "ptr")


def wrapper_text(function: Function, messages: Sequence[Message], target: Target) -> str:
    module = ModuleWriter(target)
    _Call(module, function, messages).write()
    _Shapes(module, function, messages).write()
    return "\n".join(module.globals.values())


class _Entry(Writer):
    """A function that takes the sizes last, and returns a status."""

    def __init__(self, module: ModuleWriter, function: Function, messages: Sequence[Message]) -> None:
        super().__init__(module)
        self.function, self.messages = function, messages
        self.arguments = (*function.inputs, *function.outputs)
        self.first_axes = list(itertools.accumulate((len(each.shape) for each in self.arguments), initial=0))
        self.given_sizes = [self.fresh("i64") for _ in function.sizes]
        self.sizes = self.table(self.given_sizes)
        self.extents = self.alloca(f"[{self.first_axes[-1]} x i64]")
        self.report = self.table([constant(0)] * max((len(each.text) for each in messages), default=1))

    def table(self, words: Sequence[Value]) -> Value:
        table = self.alloca(f"[{len(words)} x i64]")
        for n, word in enumerate(words):
            self.store(word, self.offset(table, "i64", n))
        return table

    def word(self, table: Value, n: int) -> Value:
        return self.load(self.offset(table, "i64", n), "i64")

    def data(self, contents: bytes, align: int = 1) -> Value:
        escaped = "\\" + contents.hex("\\") if contents else ""
        return self.variable(f'constant [{len(contents)} x i8] c"{escaped}", align {align}')

    def zeros(self, size: int) -> Value:
        return self.variable(f"global [{size} x i8] zeroinitializer, align {CACHE_LINE}")

    def variable(self, definition: str) -> Value:
        name = f"@data.{len(self.module.globals)}"
        self.module.globals[name] = f"{name} = internal {definition}"
        return Value(name, "ptr")

    def fail_if(self, condition: Value, message: Message) -> None:
        with self.when(condition, unlikely=True):
            text = "%lld".join(piece.replace("%", "%%") for piece in message.text)
            values = [self.word(self.report, n) for n in range(1, len(message.text))]
            arguments = [self.data(text.encode(errors="backslashreplace") + b"\0"), *values]
            self.do(f"call void (ptr, ...) @tensorlang_set_error({', '.join(map(str, arguments))})")
            self.do(f"ret i32 {STATUS[message.error]}")
            self.begin(self.label("unreachable"))

    def attempt(self, entry_point: str, first: Value, second: Value) -> Value:
        return self.call(entry_point, [first, second, self.report], "i32")

    def require(self, code: Value) -> None:
        with self.when(self.compare("ne", code, 0), unlikely=True):
            self.jump("failed")
            self.begin(self.label("unreachable"))

    def finish(self, name: str, parameters: Sequence[Value]) -> None:
        self.do("ret i32 0")
        self.begin("failed")
        for code, message in enumerate(self.messages, 1):
            self.fail_if(self.compare("eq", self.word(self.report, 0), code), message)
        self.do("unreachable")
        self.define(name, "i32", [*parameters, *self.given_sizes])


class _Shapes(_Entry):
    def write(self) -> None:
        shapes = self.fresh("ptr")
        self.require(self.attempt(abi.CHECK, self.sizes, self.extents))
        with self.when(self.compare("ne", shapes, _NULL)):
            for n, axis in enumerate(range(self.first_axes[len(self.function.inputs)], self.first_axes[-1])):
                self.store(self.word(self.extents, axis), self.offset(shapes, "i64", n))
        self.finish(f"{symbol(self.function.name)}_shapes", [shapes])


class _Call(_Entry):
    def write(self) -> None:
        function = self.function
        given = [self.fresh(memory_type(b.dtype) if by_value(b, function) else "ptr") for b in self.arguments]
        starts = [value if value.element == "ptr" else self.table([value]) for value in given]
        self.require(self.attempt(abi.CHECK, self.sizes, self.extents))
        self.check_arrays(starts)
        constants = [self.data(cast(Data, b.source).array.tobytes(), CACHE_LINE) for b in function.constants]
        prepared = [self.zeros(_static_bytes(buffer)) for buffer in function.prepared]
        buffers = self.table([*starts, *constants, *prepared])
        self.call("tensorlang_start", [])
        if prepared:
            self.set_up(buffers)
        if function.in_place and can_fail_midway(function):
            self.run_sparing_inputs(buffers, starts)
        else:
            self.require(self.attempt(abi.RUN, buffers, self.sizes))
        self.finish(symbol(function.name), given)

    def run_sparing_inputs(self, buffers: Value, starts: Sequence[Value]) -> None:
        """An output that is also an input is filled from scratch, once the run has succeeded."""
        *inputs, output = starts
        size, slot = self.byte_count(len(inputs)), self.table([_NULL])
        is_shared = functools.reduce(
            functools.partial(self.op, "or"), [self.compare("eq", output, each) for each in inputs]
        )
        place = self.offset(buffers, "ptr", len(inputs))
        with self.when(is_shared):
            scratch = self.call(abi.RESERVE, [slot, size], "ptr")
            no_room = Message("MemoryError", ("cannot allocate a copy of the output.",))
            self.fail_if(self.compare("eq", scratch, _NULL), no_room)
            self.store(scratch, place)
        code = self.attempt(abi.RUN, buffers, self.sizes)
        with self.when(self.op("and", is_shared, self.compare("eq", code, 0))):
            self.call("llvm.memcpy.p0.p0.i64", [output, self.load(place, "ptr"), size, constant(0, "i1")])
        self.call(abi.RELEASE, [slot, constant(1)])
        self.require(code)

    def byte_count(self, argument: int) -> Value:
        size = constant(self.arguments[argument].dtype.itemsize)
        for axis in range(*self.first_axes[argument : argument + 2]):
            size = self.op("mul", size, self.word(self.extents, axis))
        return size

    def check_arrays(self, starts: Sequence[Value]) -> None:
        inputs, spans = len(self.function.inputs), list[tuple[Value, Value]]()
        names = [
            f"{'input' if n < inputs else 'output'} {label(b.name)}" for n, b in enumerate(self.arguments)
        ]
        for n, start in enumerate(starts):
            size = self.byte_count(n)
            is_missing = self.op("and", self.compare("eq", start, _NULL), self.compare("ne", size, 0))
            self.fail_if(is_missing, Message("ArgumentError", (f"{names[n]} is a null pointer.",)))
            end = self.offset(start, "i8", size)
            for other, (other_start, other_end) in enumerate(spans if n >= inputs else ()):
                meets = self.compare("ult", self.later(start, other_start), self.earlier(end, other_end))
                if (other, n - inputs) in self.function.in_place:
                    meets = self.op("and", meets, self.compare("ne", start, other_start))
                text = f"{names[n]} overlaps {names[other]} in memory. Pass separate arrays."
                self.fail_if(meets, Message("ArgumentError", (text,)))
            spans.append((start, end))

    def earlier(self, a: Value, b: Value) -> Value:
        return self.select(self.compare("ult", a, b), a, b)

    def later(self, a: Value, b: Value) -> Value:
        return self.select(self.compare("ult", a, b), b, a)

    def set_up(self, buffers: Value) -> None:
        """In the first call, while other callers wait. After a failure, the next call tries again."""
        is_ready, mutex = self.zeros(8), self.zeros(64)

        def is_pending() -> Value:
            return self.compare("eq", self.value(f"load atomic i64, {is_ready} acquire, align 8", "i64"), 0)

        with self.when(is_pending(), unlikely=True):
            self.call("pthread_mutex_lock", [mutex], "i32")
            with self.when(is_pending()):
                callers_mode = self.call("float_mode", [], "i64")  # it must not show in later calls
                self.call("set_float_mode", [constant(0)])
                succeeded = self.compare("eq", self.attempt(abi.SETUP, buffers, self.sizes), 0)
                self.call("set_float_mode", [callers_mode])
                self.do(f"store atomic {self.resize(succeeded, 'i64')}, {is_ready} release, align 8")
            self.call("pthread_mutex_unlock", [mutex], "i32")
            self.require(self.word(self.report, 0))


def _static_bytes(buffer: Buffer) -> int:
    return math.prod(cast(Int, size).value for size in buffer.shape) * buffer.dtype.itemsize
