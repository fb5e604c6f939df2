"""The two functions that the header declares, as LLVM text. They are to C what the call stub is to Python."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from tensorlang.codegen import abi
from tensorlang.codegen.abi import Message
from tensorlang.codegen.writer import ModuleWriter, Value, Writer, constant, memory_type
from tensorlang.compiler.export.header import STATUS, by_value, symbol
from tensorlang.ir.arrays import Array
from tensorlang.ir.printer import label
from tensorlang.ir.types import MAX_SIZE
from tensorlang.lowering.memory import static_bytes
from tensorlang.runtime.compiled import Compiled
from tensorlang.target import CACHE_LINE

_NULL = Value("null", "ptr")
_MOST_BYTES = 1 << 59  # no address space holds more


def wrapper_text(compiled: Compiled, arrays: Sequence[Array]) -> str:
    module = ModuleWriter(compiled.target, "wrapper")
    entries = [Value(f"@{nest.symbol}", "ptr") for nest in compiled.nests]
    entries += [module.data(arrays[place].tobytes(), CACHE_LINE) for place in compiled.constants]
    entries += [_zeros(module, int(static_bytes(buffer))) for buffer in compiled.prepared]
    context = _pointers(module, entries)
    _Call(module, compiled, context).write()
    _Shapes(module, compiled, context).write()
    return "\n".join(module.globals.values()) + "\n"


def _zeros(module: ModuleWriter, size: int) -> Value:
    return module.variable(f"global [{size} x i8] zeroinitializer, align {CACHE_LINE}")


def _pointers(module: ModuleWriter, entries: Sequence[Value]) -> Value:
    return module.variable(f"constant [{len(entries)} x ptr] [{', '.join(map(str, entries))}]")


class _EntryWriter(Writer):
    """A function that takes the sizes last, and returns a status."""

    def __init__(self, module: ModuleWriter, compiled: Compiled, context: Value) -> None:
        super().__init__(module)
        self.compiled, self.context, self.arguments = compiled, context, compiled.arguments
        self.first_axes = list(itertools.accumulate((len(each.shape) for each in self.arguments), initial=0))
        self.dims = {size: self.fresh("i64") for size in compiled.dims}
        self.sizes = self.table([self.dims.get(size, constant(0)) for size in compiled.sizes])
        self.extents = self.alloca(f"[{self.first_axes[-1]} x i64]")
        self.report = self.table([constant(0)] * compiled.report_length)

    def table(self, words: Sequence[Value]) -> Value:
        table = self.alloca(f"[{len(words)} x i64]")
        for n, word in enumerate(words):
            self.store(word, self.offset(table, "i64", n))
        return table

    def word(self, table: Value, n: int) -> Value:
        return self.load(self.offset(table, "i64", n), "i64")

    def string(self, text: str) -> Value:
        return self.module.data(text.encode(errors="backslashreplace") + b"\0")

    def fail_if(self, condition: Value, message: Message, values: Sequence[Value] = ()) -> None:
        """A value is an integer, or points to a string."""
        with self.when(condition, unlikely=True):
            first, *rest = (piece.replace("%", "%%") for piece in message.text)
            gaps = ("%s" if value.element == "ptr" else "%lld" for value in values)
            text = first + "".join(gap + piece for gap, piece in zip(gaps, rest, strict=True))
            given = ", ".join(map(str, [self.string(text), *values]))
            self.do(f"call void (ptr, ...) @tensorlang_set_error({given})")
            self.do(f"ret i32 {STATUS[message.error]}")
            self.begin(self.label("unreachable"))

    def attempt(self, entry_point: str, table: Value, words: Value) -> Value:
        return self.call(entry_point, [self.context, table, words, self.report], "i32")

    def require(self, code: Value) -> None:
        with self.when(self.compare("ne", code, 0), unlikely=True):
            self.jump("failed")
            self.begin(self.label("unreachable"))

    def checked_byte_counts(self) -> list[Value]:
        """Of each argument, once the sizes have passed."""
        self.require(self.attempt(abi.CHECK, self.extents, self.sizes))
        counts = []
        for buffer, axes in zip(self.arguments, itertools.pairwise(self.first_axes), strict=True):
            shape = [self.word(self.extents, axis) for axis in range(*axes)]
            counts.append(self.byte_count(buffer.dtype.itemsize, shape))
            if shape[1:]:
                opening = f"{label(buffer.name)} cannot have shape ("
                text = (opening, *[", "] * len(shape[1:]), "): no array is so large.")
                self.fail_if(
                    self.compare("ugt", counts[-1], _MOST_BYTES), Message("ArgumentError", text), shape
                )
        return counts

    def finish(self, name: str, parameters: Sequence[Value]) -> None:
        self.do("ret i32 0")
        self.begin("failed")
        found, *values = (self.word(self.report, n) for n in range(self.compiled.report_length))
        for code, message in enumerate(self.compiled.driver.messages, 1):
            self.fail_if(self.compare("eq", found, code), message, values[: len(message.text) - 1])
        self.do("unreachable")
        self.define(name, "i32", [*parameters, *self.dims.values()])


class _Shapes(_EntryWriter):
    def write(self) -> None:
        shapes = self.fresh("ptr")
        self.checked_byte_counts()
        with self.when(self.compare("ne", shapes, _NULL)):
            for n, axis in enumerate(range(self.first_axes[len(self.compiled.inputs)], self.first_axes[-1])):
                self.store(self.word(self.extents, axis), self.offset(shapes, "i64", n))
        self.finish(f"{symbol(self.compiled.name)}_shapes", [shapes])


class _Call(_EntryWriter):
    def write(self) -> None:
        compiled = self.compiled
        given = [self.fresh(memory_type(b.dtype) if by_value(b, compiled) else "ptr") for b in self.arguments]
        starts = [value if value.element == "ptr" else self.table([value]) for value in given]
        counts, buffers = self.checked_byte_counts(), self.table(starts)
        strides = [[self.fresh("i64") for _ in each] for each in compiled.stride_sizes]
        spans = [self.span(n, strides[n], count) if strides[n] else count for n, count in enumerate(counts)]
        # A failure must leave the inputs whole, which takes a copy. Only a lone dense output gets one.
        is_spared = len(compiled.outputs) == 1 and not compiled.layouts
        pairs = compiled.in_place if is_spared else compiled.safe_pairs
        self.check_arrays(buffers, starts, spans, compiled.pair_flags(pairs))
        self.call("tensorlang_start", [])
        if compiled.setup_steps:
            self.set_up()
        if pairs != compiled.safe_pairs:
            self.run_sparing_inputs(buffers, starts, counts[-1])
        else:
            self.require(self.attempt(abi.RUN, buffers, self.sizes))
        self.finish(symbol(compiled.name), [x for n, each in enumerate(given) for x in (each, *strides[n])])

    def span(self, position: int, strides: Sequence[Value], count: Value) -> Value:
        """The bytes from an array's start to its end, once its strides are checked and among the sizes."""
        compiled, buffer = self.compiled, self.arguments[position]
        shape = [self.word(self.extents, axis) for axis in range(*self.first_axes[position : position + 2])]
        reach, is_filled = self.byte_count(1, shape[len(strides) :]), self.compare("ne", count, 0)
        for axis, stride in reversed(list(enumerate(strides))):
            least = constant(0)
            if position >= len(compiled.inputs):  # or its rows would overlap
                least = self.select(
                    self.op("and", is_filled, self.compare("sgt", shape[axis], 1)), reach, least
                )
            is_bad = self.op("or", self.compare("slt", stride, least), self.compare("sgt", stride, MAX_SIZE))
            text = (f"stride {axis} of {label(buffer.name)} must lie between ", " and 2**40, found ", ".")
            self.fail_if(is_bad, Message("ArgumentError", text), [least, stride])
            if (size := compiled.stride_sizes[position][axis]) in compiled.sizes:
                self.store(stride, self.offset(self.sizes, "i64", compiled.sizes.index(size)))
            reach = self.intrinsic(
                "uadd.sat", reach, self.byte_count(1, [stride, self.op("sub", shape[axis], 1)])
            )
        span = self.select(is_filled, self.byte_count(buffer.dtype.itemsize, [reach]), count)
        too_far = Message("ArgumentError", (f"the strides of {label(buffer.name)} reach beyond any memory.",))
        self.fail_if(self.compare("ugt", span, _MOST_BYTES), too_far)
        return span

    def run_sparing_inputs(self, buffers: Value, starts: Sequence[Value], size: Value) -> None:
        """An output that is also an input is filled from scratch, once the run has succeeded."""
        *inputs, output = starts
        slot = self.table([_NULL])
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

    def check_arrays(
        self, buffers: Value, starts: Sequence[Value], counts: Sequence[Value], pairs: bytes
    ) -> None:
        inputs, total = len(self.compiled.inputs), len(starts)
        names = [
            self.string(f"{'input' if n < inputs else 'output'} {label(buffer.name)}")
            for n, buffer in enumerate(self.arguments)
        ]
        for name, start, size in zip(names, starts, counts, strict=True):
            is_missing = self.op("and", self.compare("eq", start, _NULL), self.compare("ne", size, 0))
            self.fail_if(is_missing, Message("ArgumentError", ("", " is a null pointer.")), [name])
        ends = self.table(
            [self.offset(start, "i8", size) for start, size in zip(starts, counts, strict=True)]
        )
        in_place = self.module.data(pairs)
        found = self.call(
            abi.OVERLAP, [buffers, ends, *map(constant, (inputs, total, total)), in_place], "i64"
        )
        pair, table = self.intrinsic("usub.sat", found, constant(1)), _pointers(self.module, names)
        culprits = [
            self.load(self.offset(table, "ptr", self.op(op, pair, total)), "ptr") for op in ("urem", "udiv")
        ]
        text = ("", " overlaps ", " in memory. Pass separate arrays.")
        self.fail_if(self.compare("ne", found, 0), Message("ArgumentError", text), culprits)

    def set_up(self) -> None:
        """In the first call, while other callers wait. After a failure, the next call tries again."""
        is_ready, mutex = _zeros(self.module, 8), _zeros(self.module, 64)

        def is_pending() -> Value:
            return self.compare("eq", self.value(f"load atomic i64, {is_ready} acquire, align 8", "i64"), 0)

        def has_succeeded() -> Value:
            return self.compare("eq", self.word(self.report, 0), 0)

        with self.when(is_pending(), unlikely=True):
            self.call("lock", [mutex])
            with self.when(is_pending()):
                callers_mode = self.call("float_mode", [], "i64")  # it must not show in later calls
                self.call("set_float_mode", [constant(0)])
                steps = constant(len(self.compiled.setup_steps))
                with self.loop(constant(0), steps) as step, self.when(has_succeeded()):
                    self.attempt(abi.SETUP, _NULL, self.table([step]))
                self.call("set_float_mode", [callers_mode])
                self.do(f"store atomic {self.resize(has_succeeded(), 'i64')}, {is_ready} release, align 8")
            self.call("unlock", [mutex])
            self.require(self.word(self.report, 0))
