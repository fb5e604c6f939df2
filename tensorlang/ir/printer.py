"""The IR as text for people."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tensorlang.ir.expr import (
    FALSE,
    TRUE,
    AddressOf,
    Binary,
    Buffer,
    Call,
    Cast,
    Checked,
    Complex,
    Dot,
    Expr,
    Failure,
    Final,
    Float,
    Int,
    Load,
    Op,
    Ramp,
    Reduced,
    Reduction,
    Select,
    Shuffle,
    Var,
    View,
    While,
)
from tensorlang.ir.node import IRNode, as_text
from tensorlang.ir.stmt import (
    FOREVER,
    NOTHING,
    Allocate,
    Apply,
    Assert,
    Block,
    Exchange,
    Fill,
    For,
    Free,
    Function,
    If,
    Invoke,
    Let,
    LoopKind,
    Nest,
    Prefetch,
    Repeat,
    Stmt,
    Store,
    statements_of,
)
from tensorlang.ir.traverse import postorder
from tensorlang.ir.types import BOOL, FLOAT32, FLOAT64, DType

# Longer text gets a name: when it is repeated, since a DAG's text can be exponential, and when it is huge.
_LONGEST_NAME = 48
_LONGEST_REPEATED = 80
_LONGEST = 2000


@as_text.register(IRNode)
def show(node: IRNode) -> str:
    printer = _Printer()
    if isinstance(node, Stmt):
        printer.braces(node)
    else:
        printer.line(*printer.expressions(node))
    return "\n".join(printer.lines)


@as_text.register(Function)
def show_function(function: Function) -> str:
    printer = _Printer()
    arguments = [printer.declare(buffer) for buffer in (*function.inputs, *function.outputs)]
    for size in function.sizes:
        printer.declare(size)
    for constant in function.constants:
        printer.declare(constant)
    if function.setup is not NOTHING:
        for buffer in function.prepared:
            shape = f"[{', '.join(map(str, buffer.shape))}]" if buffer.shape else ""
            printer.line(f"keep {printer.declare(buffer)}: {buffer.dtype}{shape}")
        printer.line("setup")
        printer.braces(function.setup)
    printer.line(f"function {label(function.name)} ({', '.join(arguments)})")
    printer.braces(function.body)
    return "\n".join(printer.lines)


@functools.lru_cache(maxsize=1024)  # a call in Python names each argument, in case it is wrong
def label(name: str) -> str:
    """A name as it is, or in quotes where it could be taken for something else."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else repr(name)


def brief_label(name: str) -> str:
    """A fused node's name grows with its body."""
    half = _LONGEST_NAME // 2
    return label(name if len(name) <= _LONGEST_NAME else f"{name[:half]}...{name[-half:]}")


def show_shape(shape: Sequence[object]) -> str:
    return f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})"


def shortest(value: float, dtype: DType) -> str:
    """The fewest digits that give this finite float."""
    candidates = (float(f"{value:.{digits}e}") for digits in range(17))
    with np.errstate(over="ignore"):
        return repr(next(x for x in candidates if float(dtype.numpy.type(x)) == value))


def _float(number: Float) -> str:
    if not math.isfinite(number.value):
        return repr(number.value)
    if number.dtype == FLOAT32:
        return f"{number.value:#.9g}f"
    return repr(number.value) if number.dtype == FLOAT64 else f"{number.dtype}({number.value!r})"


def _printed_children(node: IRNode) -> Sequence[IRNode]:
    match node:
        case Checked(value):
            return (value,)
        case While(initial=initial):
            return initial
        case Reduction(combiner) if combiner.name != "reduce":
            return (*node.values, *node.axes, *node.extents, node.condition)
        case Reduction(combiner):
            return (*combiner.state, *combiner.element, *combiner.results, *node.children[1:])
    return node.children


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 0
        self.names: dict[Var | Buffer, str] = {}
        self.in_scope: dict[str, None] = {}  # ordered, so that leaving a scope pops its names
        self.temporaries = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def declare(self, named: Var | Buffer) -> str:
        """Its own name, with a number where that would hide another."""
        numbered = (f"{named.name}_{n}" for n in itertools.count(1))
        name = next(n for n in map(label, itertools.chain([named.name], numbered)) if n not in self.in_scope)
        self.names[named] = name
        self.in_scope[name] = None
        return name

    def name(self, named: Var | Buffer) -> str:
        return self.names.get(named) or self.declare(named)

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = len(self.in_scope)
        yield
        while len(self.in_scope) > outer:
            self.in_scope.popitem()

    def braces(self, body: Stmt) -> None:
        self.line("{")
        self.depth += 1
        with self.scope():
            for statement in statements_of(body):
                self.statement(statement)
        self.depth -= 1
        self.line("}")

    def statement(self, statement: Stmt) -> None:
        match statement:
            case Block():
                self.braces(statement)
            case For(var, start, extent, kind, body, width):
                bounds = ", ".join(self.expressions(start, extent))
                lanes = f"[{width}]" if kind is LoopKind.VECTORIZE else ""
                with self.scope():
                    self.line(f"{kind}{lanes} for ({self.declare(var)}, {bounds})")
                    self.braces(body)
            case If(condition, then, otherwise):
                (text,) = self.expressions(condition)
                self.line(f"if {text}" if text.startswith("(") else f"if ({text})")
                self.braces(then)
                if otherwise is not NOTHING:
                    self.line("else")
                    self.braces(otherwise)
            case Repeat(var, extent, condition, body):
                limit = "" if extent is FOREVER else f", 0, {self.expressions(extent)[0]}"
                with self.scope():
                    self.line(
                        f"serial for ({self.declare(var)}{limit}) while ({self.expressions(condition)[0]})"
                    )
                    self.braces(body)
            case Exchange(first, second):
                self.line(f"exchange {self.name(first)}, {self.name(second)}")
            case Fill(axes, extents, buffer, indices, value):
                with self.scope():
                    ranges = zip(map(self.declare, axes), self.expressions(*extents), strict=True)
                    box = "".join(f" for {axis} < {extent}" for axis, extent in ranges)
                    self.line("{} = {}".format(*self.expressions(Load(buffer, indices), value, keep=1)) + box)
            case Apply(tensor, _, arrays, result):
                self.line(f"{self.name(result)} = {label(tensor.name)}({', '.join(map(self.name, arrays))})")
            case Nest(body):
                self.line("scheduled")
                self.braces(body)
            case Let(var, value):
                (text,) = self.expressions(value)
                self.line(f"let {self.declare(var)} = {text}")
            case Store(buffer, indices, value, mask, streaming):
                place, text = self.expressions(Load(buffer, indices, mask), value, keep=1)
                when = "" if streaming is TRUE else f"[if {self.expressions(streaming)[0]}]"
                self.line(f"{'' if streaming is FALSE else f'stream{when} '}{place} = {text}")
            case Allocate(buffer, on_stack):
                shape = f"[{', '.join(self.expressions(*buffer.shape))}]" if buffer.shape else ""
                where = " on the stack" if on_stack else ""
                self.line(f"allocate {self.declare(buffer)}: {buffer.dtype}{shape}{where}")
            case Free(buffer):
                self.line(f"free {self.name(buffer)}")
            case Prefetch(buffer, indices):
                self.line("prefetch {}".format(*self.expressions(Load(buffer, indices))))
            case Invoke(symbol, buffers, sizes):
                self.line(f"{symbol}({', '.join([*map(self.name, buffers), *self.expressions(*sizes)])})")
            case Assert(ok, failure):
                self.line(f"check {self.expressions(ok)[0]} else {failure.error}")

    def expressions(self, *roots: IRNode, keep: int = 0) -> list[str]:
        """The text of each root, after any `let` that it needs. The first `keep` roots get no name."""
        nodes = list(postorder(roots, _printed_children))
        uses = Counter(child for node in nodes for child in _printed_children(node))
        texts: dict[IRNode, str] = {}
        for node in nodes:
            text = self.text(node, texts)
            too_long = len(text) > (_LONGEST_REPEATED if uses[node] > 1 else _LONGEST)
            is_mask = uses[node] > 1 and isinstance(node, Expr) and node.dtype == BOOL and node.lanes > 1
            if (too_long or is_mask) and uses[node] and node.children and node not in roots[:keep]:
                name = self.declare(Var.fresh("mask" if is_mask else f"t{next(self.temporaries)}"))
                self.line(f"let {name} = {text}")
                text = name
            texts[node] = text
        return [texts[root] for root in roots]

    def loop(self, loop: While, initial: str) -> None:
        """As statements, before the one that uses its state."""
        state = ", ".join(map(self.declare, loop.state))
        self.line(f"{state} = {initial}")
        self.line(f"while ({self.name(loop.state[0])})")
        self.line("{")
        self.depth += 1
        with self.scope():
            self.line(f"{state} = {', '.join(self.expressions(*loop.results))}")
        self.depth -= 1
        self.line("}")

    def text(self, node: IRNode, texts: dict[IRNode, str]) -> str:
        def listed(*nodes: IRNode) -> str:
            return ", ".join(texts[each] for each in nodes)

        def only_if(condition: Expr) -> str:
            return "" if condition is TRUE else f" if {texts[condition]}"

        match node:
            case Int(value, dtype):
                return str(bool(value) if dtype == BOOL else value)
            case Float():
                return _float(node)
            case Complex(value, dtype):
                return (
                    repr(value)
                    if dtype.bits == 128
                    else f"{dtype}({str(dtype.numpy.type(value)).strip('()')})"
                )
            case Var():
                return self.name(node)
            case Binary(Op.MIN | Op.MAX as op, a, b):
                return f"{op}({listed(a, b)})"
            case Binary(op, a, b):
                return f"({texts[a]} {op} {texts[b]})"
            case Call("negative" | "invert" as name, (operand,)):
                return f"{'-' if name == 'negative' else '~'}{texts[operand]}"
            case Call(name, args):
                return f"{name}({listed(*args)})"
            case Cast(dtype, operand):
                return f"{dtype}({texts[operand]})"
            case View(dtype, operand):
                return f"view({texts[operand]}, {dtype})"
            case Select(condition, then, otherwise, rare):
                return f"{'where_rarely' if rare else 'where'}({listed(condition, then, otherwise)})"
            case Load(buffer, indices, mask):
                bare = not indices and mask is TRUE
                return self.name(buffer) + ("" if bare else f"[{listed(*indices)}{only_if(mask)}]")
            case AddressOf(element):
                return f"address({texts[element]})"
            case Checked(operand):
                return f"checked({texts[operand]})"
            case Failure(error):
                return error
            case Reduction(combiner, values, initial, axes, extents, condition):
                ranges = "".join(f" for {texts[a]} < {texts[e]}" for a, e in zip(axes, extents, strict=True))
                if combiner.name != "reduce":
                    return f"{combiner.name}({texts[values[0]]}{ranges}{only_if(condition)})"
                step = f"({listed(*combiner.state, *combiner.element)}) -> ({listed(*combiner.results)})"
                return f"reduce({step}, ({listed(*values)}){ranges}{only_if(condition)}, {listed(*initial)})"
            case Reduced(reduction, position):
                whole = len(reduction.initial) == 1 or (reduction.combiner.name != "reduce" and position == 1)
                return texts[reduction] + ("" if whole else f"[{position}]")
            case While(initial=initial):
                self.loop(node, listed(*initial))
                return ""
            case Final(loop, position):
                return self.name(loop.state[position])
            case Ramp(base, stride, steps):
                regular = steps == tuple(range(len(steps)))
                return f"ramp({listed(base, stride)}, {len(steps) if regular else list(steps)})"
            case Dot(start, a, b):
                return f"dot({listed(start, a, b)})"
            case Shuffle(vectors, picks):
                return f"shuffle({listed(*vectors)}, {list(picks)})"
        return f"{type(node).__name__}({listed(*node.children)})"
