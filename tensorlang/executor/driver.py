"""The native code that runs a whole graph. It has a kernel's own C interface, so it is called like one.

Its check tests the graph's requirements and then each kernel's. Its run takes the workspace from the pool of
scratch, which is what makes concurrent callers safe, and calls the kernels in order. The text holds their
addresses, so it is written again in each process.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from tensorlang.codegen import abi
from tensorlang.codegen.abi import Message
from tensorlang.codegen.compiler import compile_object
from tensorlang.codegen.expressions import Expressions, Name
from tensorlang.codegen.writer import ModuleWriter, Value, Writer, constant
from tensorlang.executor.steps import Step
from tensorlang.graph.graph import Graph
from tensorlang.graph.node import Node, Type
from tensorlang.ir.expr import Buffer, Expr, Var
from tensorlang.ir.linear import age
from tensorlang.ir.printer import label
from tensorlang.runtime.call import Caller
from tensorlang.runtime.compiled import Compiled
from tensorlang.target import CACHE_LINE, Target

_BUFFERS, _SIZES, _EXTENTS, _REPORT = (
    Value(f"%{x}", "ptr") for x in ("buffers", "sizes", "extents", "report")
)
_NULL = Value("null", "ptr")


def link(
    name: str,
    output_names: Sequence[str],
    graph: Graph,
    steps: Sequence[Step],
    owners: Mapping[Node, Node],
    slots: Sequence[Sequence[Node]],
    target: Target,
) -> Compiled:
    arguments = [*graph.inputs, *graph.outputs]
    parts: list[Expr] = [size for node in graph.nodes for size in node.type.sizes]
    parts += [part for ok, failure in graph.requirements for part in (ok, *failure.values)]
    parts += [size for step in steps for size in _sizes_of(step)]
    sizes = tuple(sorted({var for part in parts for var in part.variables}, key=age))
    module = ModuleWriter(target)
    messages: list[Message] = []
    _Check(module, sizes, messages).write(graph, steps, arguments)
    _Run(module, sizes, messages).write(name, steps, arguments, owners, slots)
    names = [*(node.name for node in graph.inputs), *output_names]
    buffers = tuple(
        Buffer(x, node.type.element, node.type.sizes) for x, node in zip(names, arguments, strict=True)
    )
    text = module.text()
    return Compiled(
        name=name,
        target=target,
        inputs=buffers[: len(graph.inputs)],
        outputs=buffers[len(graph.inputs) :],
        sizes=sizes,
        in_place=frozenset(),
        constants=(),
        prepared=(),
        messages=tuple(messages),
        llvm_ir=text,
        object_code=compile_object(text, target, optimize=False),
    )


def _caller(step: Step) -> Caller:
    return step.kernel._caller


def _sizes_of(step: Step) -> tuple[Expr, ...]:
    return tuple(step.sizes.get(var, var) for var in _caller(step).compiled.sizes)


def _pointer(address: int) -> Value:
    return Value(f"inttoptr (i64 {address} to ptr)", "ptr")


class _EntryPoint(Writer):
    def __init__(self, module: ModuleWriter, sizes: Sequence[Var], messages: list[Message]) -> None:
        super().__init__(module)
        self.sizes, self.messages = sizes, messages
        self.expressions = Expressions(self, self._size)
        self.store(constant(0), _REPORT)

    def _size(self, name: Name) -> Value:
        return self.load(self.offset(_SIZES, "i64", self.sizes.index(name)), "i64")

    def fill(self, words: Value, values: Sequence[Value]) -> Value:
        for n, value in enumerate(values):
            self.store(value, self.offset(words, "i64", n))
        return words

    def words(self, counts: Sequence[int]) -> Value:
        """Room for the longest of several lists, which take turns in it."""
        return self.alloca(f"[{max(counts, default=0)} x i64]")

    def fail_if(self, condition: Value, message: Message, values: Sequence[Value]) -> None:
        self.messages.append(message)
        with self.when(condition):
            self.fill(_REPORT, [constant(len(self.messages)), *values])
            self._leave()

    def call_kernel(self, step: Step, symbol: str, first: Value, second: Value) -> None:
        """Its failure becomes this function's, under a code of its own."""
        caller = _caller(step)
        function = _pointer(caller.library.address(symbol))
        code = self.value(f"call i32 {function.text}({first}, {second}, {_REPORT})", "i32")
        with self.when(self.compare("ne", code, 0)):
            self.store(self.op("add", self.resize(code, "i64"), len(self.messages)), _REPORT)
            self._leave()
        self.messages += map(step.in_context, caller.compiled.messages)

    def _leave(self) -> None:
        self.jump("leave")
        self.begin(self.label("unreachable"))

    def finish(self, name: str, parameters: Sequence[Value], slot: Value | None = None) -> None:
        self.jump("leave")
        self.begin("leave")
        if slot:
            self.call(abi.RELEASE, [slot, constant(1)])
        self.do(f"ret {self.resize(self.load(_REPORT, 'i64'), 'i32')}")
        self.define(name, "i32", [*parameters, _REPORT])


class _Check(_EntryPoint):
    def write(self, graph: Graph, steps: Sequence[Step], arguments: Sequence[Node]) -> None:
        value = self.expressions.value
        for ok, failure in graph.requirements:
            broken = self.op("xor", value(ok), 1)
            self.fail_if(broken, Message(failure.error, failure.text), list(map(value, failure.values)))
        compiled = [_caller(step).compiled for step in steps]
        sizes = self.words([len(each.sizes) for each in compiled])
        extents = self.words([sum(len(buffer.shape) for buffer in each.arguments) for each in compiled])
        distinct: dict[object, Step] = {}
        for step in steps:
            distinct.setdefault((_caller(step).library, _sizes_of(step)), step)
        for step in distinct.values():
            self.call_kernel(step, abi.CHECK, self.fill(sizes, list(map(value, _sizes_of(step)))), extents)
        self.fill(_EXTENTS, [value(size) for node in arguments for size in node.type.sizes])
        self.finish(abi.CHECK, [_SIZES, _EXTENTS])


class _Run(_EntryPoint):
    def write(
        self,
        name: str,
        steps: Sequence[Step],
        arguments: Sequence[Node],
        owners: Mapping[Node, Node],
        slots: Sequence[Sequence[Node]],
    ) -> None:
        places = {
            owners[x]: self.load(self.offset(_BUFFERS, "ptr", n), "ptr") for n, x in enumerate(arguments)
        }
        places |= {node: _pointer(node.array.ctypes.data) for node in owners if node.op == "constant"}
        held = self.alloca("ptr") if slots else None
        if held:
            places |= self._reserve(name, held, slots)
        lists = [
            [places[owners[node]] for node in (*step.inputs, *step.outputs)]
            + [_pointer(array.ctypes.data) for array in _caller(step).constants]
            for step in steps
        ]
        buffers, sizes = self.words(list(map(len, lists))), self.words([len(_sizes_of(x)) for x in steps])
        for step, pointers in zip(steps, lists, strict=True):
            values = list(map(self.expressions.value, _sizes_of(step)))
            self.call_kernel(step, abi.RUN, self.fill(buffers, pointers), self.fill(sizes, values))
        self.finish(abi.RUN, [_BUFFERS, _SIZES], held)

    def _reserve(self, name: str, held: Value, slots: Sequence[Sequence[Node]]) -> dict[Node, Value]:
        """The arithmetic saturates, so that a workspace too large to count is refused like any other."""
        starts = [constant(0)]
        for slot in slots:
            sizes = map(self._byte_count, dict.fromkeys(node.type for node in slot))
            largest = functools.reduce(functools.partial(self.intrinsic, "umax"), sizes)
            end = self.intrinsic("uadd.sat", starts[-1], largest)
            starts.append(
                self.op("and", self.intrinsic("uadd.sat", end, constant(CACHE_LINE - 1)), -CACHE_LINE)
            )
        self.store(_NULL, held)
        block = self.call(abi.RESERVE, [held, starts[-1]], "ptr")
        text = f"cannot allocate the workspace of {label(name)}, which is ", " MiB at these sizes."
        self.fail_if(
            self.compare("eq", block, _NULL), Message("MemoryError", text), [self.op("lshr", starts[-1], 20)]
        )
        pointers = [self.offset(block, "i8", start) for start in starts[:-1]]
        return {node: pointer for slot, pointer in zip(slots, pointers, strict=True) for node in slot}

    def _byte_count(self, stored: Type) -> Value:
        count = constant(stored.element.itemsize)
        for size in stored.sizes:
            count = self.intrinsic("umul.fix.sat", count, self.expressions.value(size), constant(0, "i32"))
        return count
