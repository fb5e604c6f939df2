"""Expressions as Python, after the lines that name their repeated and long parts."""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import cast

from tensorlang.arith.facts import Facts
from tensorlang.arith.simplify import Simplifier, simplify_indices
from tensorlang.ir import make
from tensorlang.ir.definition import buffers_read
from tensorlang.ir.expr import (
    TRUE,
    AddressOf,
    Binary,
    Buffer,
    Call,
    Checked,
    Combiner,
    Expr,
    Failure,
    Final,
    Int,
    Load,
    Op,
    Reduced,
    Reduction,
    Select,
    While,
)
from tensorlang.ir.linear import Linear, age
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import postorder, replace_nodes, walk
from tensorlang.ir.types import BOOL, INDEX
from tensorlang.mathlib.table import name_of
from tensorlang.script.coordinates import stem
from tensorlang.script.names import Names
from tensorlang.script.source import DEEPEST, WIDTH, Line, escaped, string
from tensorlang.script.spelling import Level, Spelling, Text, call, choice, infix

_LONGEST_REPEATED = 12  # characters
_LONGEST_SUBSCRIPT = 44
_ROOM_FOR_A_NAME = 12
_LONGEST_FOLD = 32  # beside its element
# Past either, the reads on the sides of a `where` keep their own masks.
_HIGHEST_GUARDED = 40
_MOST_GUARDS = 4

Texts = dict[IRNode, Text]


class ExpressionWriter:
    def __init__(self, names: Names, facts: Facts, step: int) -> None:
        self.names, self.spelling, self.facts, self.step = names, Spelling(names), facts, step
        self.lines: list[Line] = []
        self.depth = 1
        self.named: Texts = {}  # in scope, and still true
        self.nonzero: list[Expr] = []  # the extents of the loops around
        self._states: dict[IRNode, list[str]] = {}
        self._buffers_read: dict[IRNode, frozenset[Buffer]] = {}
        self._guards = 0

    @property
    def room(self) -> int:
        return WIDTH - self.step * min(self.depth, DEEPEST)

    def assign(self, names: Sequence[str], *values: Text, comment: str = "") -> None:
        code = f"{', '.join(names)} = {', '.join(each.typed.code for each in values)}"
        self.lines.append(Line(code, comment, assigns=tuple(names)))

    @contextmanager
    def indented(self, header: Line) -> Iterator[None]:
        outer = self.lines, self.named, self.facts
        self.lines.append(header)
        self.lines = header.body = []
        self.named, self.depth = self.named.copy(), self.depth + 1
        with self.names.scope():
            yield
        (self.lines, self.named, self.facts), self.depth = outer, self.depth - 1

    def forget_reads(self) -> None:
        self.named = {node: text for node, text in self.named.items() if not node.reads_memory}

    def forget_reads_of(self, buffer: Buffer) -> None:
        for node in self.named.keys() - self._buffers_read.keys():
            self._buffers_read[node] = frozenset(buffers_read([node]))
        self.named = {x: text for x, text in self.named.items() if buffer not in self._buffers_read[x]}

    def texts(
        self, roots: Sequence[Expr], taken: int, later: Sequence[Expr] = (), given: Mapping[IRNode, Text] = {}
    ) -> list[Text]:
        """`taken` is what else their line holds. A part that `later` expressions share gets a name too."""
        texts: Texts = dict(given)
        sides: dict[IRNode, tuple[Expr, Expr]] = {}
        parts: dict[IRNode, Sequence[IRNode]] = {}

        def parts_of(node: IRNode) -> Sequence[IRNode]:
            if node not in parts:
                is_known = node in given or node in self.named
                parts[node] = () if is_known else self._parts(node, sides)
            return parts[node]

        wanted: list[IRNode] = [*roots, *later]
        nodes = list(postorder(wanted[: len(roots)], parts_of))
        uses = Counter(part for node in postorder(wanted, parts_of) for part in parts[node])
        uses.update(wanted)
        for node in nodes:
            if node in given or node in self.named:
                texts[node] = self.named.get(node) or given[node]
                continue
            if isinstance(node, While):
                self._while(node, [texts[each] for each in node.initial])
                continue
            if isinstance(node, Reduction):
                self._fold(node)
                continue
            assert isinstance(node, Expr)
            self._make_room(node, parts[node], texts)
            texts[node] = (
                self._guarded(cast(Select, node), sides[node], texts)
                if node in sides
                else self._fitted(node, parts[node], texts)
            )
            is_function = isinstance(node, Call) and texts[node].code.endswith(")") and node.dtype.is_inexact
            is_long = len(texts[node].code) > _LONGEST_REPEATED and bool(node.children)
            if uses[node] > 1 and (is_long or is_function):
                self._name(node, texts)
        while taken + sum(len(texts[root].typed.code) + 2 for root in roots) - 2 > self.room:
            inner = [
                part for root in roots if root not in self.named and root not in sides for part in parts[root]
            ]
            if len(roots) == 1 and self._name_longest(inner, texts):
                texts[roots[0]] = self._text(roots[0], parts[roots[0]], texts)
            elif not self._name_longest(roots, texts):
                break
        return [texts[root] for root in roots]

    def _parts(self, node: IRNode, sides: dict[IRNode, tuple[Expr, Expr]]) -> Sequence[IRNode]:
        """What has to be written before it."""
        match node:
            case While(initial=initial):
                return initial
            case Reduction():
                return ()
            case Checked(value, ok):
                return denial(ok), value
            case AddressOf(element):
                return element.indices
            case Binary(Op.AND) if node.dtype == BOOL and (between := _between(node)):
                return between
            case Select(condition, then, otherwise) if (
                node.lanes == 1
                and node.reads_memory
                and node.height <= _HIGHEST_GUARDED
                and self._guards < _MOST_GUARDS
            ):
                bare = _unmasked(then, condition), _unmasked(otherwise, make.negate(condition))
                if bare != (then, otherwise):
                    sides[node] = bare
                    safe = set(walk(node))
                    below = postorder(cast(Sequence[IRNode], bare), lambda x: () if x in safe else x.children)
                    return [
                        condition,
                        *(x for x in below if x in safe and isinstance(x, Expr) and x is not condition),
                    ]
        return node.children

    def _make_room(self, node: Expr, parts: Sequence[IRNode], texts: Texts) -> None:
        """A choice reads badly inside anything else, and so does a long subscript."""
        for part in parts:
            if part in texts and part not in self.named and not isinstance(node, Checked):
                is_long = isinstance(node, Load) and len(texts[part].code) > _LONGEST_SUBSCRIPT
                is_chain = isinstance(node, Select) and part is node.otherwise
                if (texts[part].level is Level.CHOICE and not is_chain) or (
                    is_long and part is not node.children[-1]
                ):
                    self._name(part, texts)

    def _fitted(self, node: Expr, parts: Sequence[IRNode], texts: Texts) -> Text:
        if isinstance(node, Checked):
            self.check(texts[parts[0]], node.failure)
        text = self._text(node, parts, texts)
        while len(text.typed.code) + _ROOM_FOR_A_NAME > self.room and self._name_longest(parts, texts):
            text = self._text(node, parts, texts)
        return text

    def _text(self, node: Expr, parts: Sequence[IRNode], texts: Texts) -> Text:
        match node:
            case Checked(value):
                return texts[value]
            case Final(loop, position) | Reduced(loop, position):
                return Text(self._states[loop][position])
            case Binary(Op.AND, first, second) if len(parts) > 2:
                *before, low, middle, high = (texts[part] for part in parts)
                signs = (
                    "<=" if cast(Binary, x).op in (Op.GE, Op.LE) else "<" for x in (_last(first), second)
                )
                chain = f"{low.code} {next(signs)} {middle.code} {next(signs)} {high.code}"
                text = Text(chain, Level.COMPARISON)
                return infix(before[0], "and", text, Level.AND) if before else text
        text = self.spelling.node(node, [texts[part] for part in parts])
        if isinstance(node, Binary) and node.op in (Op.FLOORDIV, Op.MOD) and self._may_divide_by_zero(node):
            return choice(texts[node.b], text, Text("0"))
        return text

    def _may_divide_by_zero(self, node: Binary) -> bool:
        """Python's own ints would raise."""
        if node.dtype != INDEX or node.lanes > 1:
            return False
        if isinstance(node.b, Int):
            return node.b.value == 0
        at_zero = (
            Linear.of(simplify_indices(replace_nodes(extent, {node.b: make.ZERO}))) for extent in self.nonzero
        )
        return self.facts.least(Linear.of(node.b)) < 1 and Linear() not in at_zero

    def _name_longest(self, parts: Sequence[IRNode], texts: Texts) -> bool:
        unnamed = [
            x for x in parts if x in texts and x not in self.named and not texts[x].code.isidentifier()
        ]
        longest = max(unnamed, key=lambda part: len(texts[part].typed.code), default=None)
        if longest is None or len(texts[longest].typed.code) <= _LONGEST_REPEATED:
            return False
        self._name(longest, texts)
        return True

    def _name(self, node: IRNode, texts: Texts) -> None:
        if not texts[node].code.isidentifier():
            name = self.names.fresh(*_hint(cast(Expr, node)))
            self.assign([name], texts[node])
            texts[node] = Text(name)
        self.named[node] = texts[node]

    def _guarded(self, node: Select, sides: tuple[Expr, Expr], texts: Texts) -> Text:
        """A choice whose reads rely on its condition, so that no part with one may be computed before it."""
        headers, results = [Line(f"if {texts[node.condition].code}:"), Line("else:")], []
        name = self.names.fresh(*_hint(node))
        outside = {part: texts[part] for part in walk(*sides) if part in texts}
        self._guards += 1
        for header, side in zip(headers, sides, strict=True):
            with self.indented(header):
                results += self.texts([side], len(name) + 3, given=outside)
                self.assign([name], results[-1])
        self._guards -= 1
        is_bare = all(len(header.body or ()) == 1 for header in headers)
        if is_bare and len(choice(Text("inside_1"), *results).typed.code) + _ROOM_FOR_A_NAME <= self.room:
            del self.lines[-2:]
            self.names.release(name)
            if len(f"{name} = {choice(texts[node.condition], *results).typed.code}") > self.room:
                self._name(node.condition, texts)
            return choice(texts[node.condition], *results)
        self.named[node] = Text(name)
        return Text(name)

    def _while(self, loop: While, initial: Sequence[Text]) -> None:
        names = self._states[loop] = [self.names.declare(var) for var in loop.state]
        if (lanes := loop.state[0].lanes) > 1:
            initial = [call(f"{self.names.np}.full", str(lanes), each.typed) for each in initial]
        for name, value in zip(names, initial, strict=True):
            self.assign([name], value)
        with self.indented(Line(f"while {names[0]}{'.any()' * (lanes > 1)}:")):
            self.named = {x: text for x, text in self.named.items() if x.variables.isdisjoint(loop.state)}
            self.assign(names, *self.texts(loop.results, len(", ".join(names)) + 3))

    def _fold(self, reduction: Reduction) -> None:
        """The only reductions that lowering leaves are across the lanes of a vector."""
        combiner, (lane,), (count,) = reduction.combiner, reduction.axes, reduction.extents
        combine, lanes = self._combiner(combiner), self.names.fresh("lanes")
        self.assign([lanes], Text("[]"))
        with self.names.scope():
            name = self.names.declare(lane)
            header = Line(f"for {name} in {self.names.builtin('range')}({count}):", assigns=(name,))
            with self.indented(header):
                values = [each.typed for each in self.texts(reduction.values, len(lanes) + _LONGEST_FOLD)]
                element = call("", *values) if values[1:] else values[0]
                self.lines.append(Line(call(f"{lanes}.append", element).code))
        if len(header.body or ()) == 1:
            del self.lines[-2:]
            self.assign([lanes], Text(f"[{element.at(Level.OR)} {header.code.removesuffix(':')}]"))
        names = self._states[reduction] = [
            self.names.fresh(combiner.name, is_numbered=True) for _ in combiner.state
        ]
        self.assign(names, call(self.names.imported("across_lanes"), combine, lanes))

    def _combiner(self, combiner: Combiner) -> str:
        match combiner.results:
            case [Binary(op, a, b)] if (a, b) == (
                *combiner.state,
                *combiner.element,
            ) and not a.dtype.is_complex:
                return f"{self.names.np}.{name_of(op)}"
        name = self.names.fresh("combine")
        with self.names.scope():
            parameters = ", ".join(map(self.names.declare, (*combiner.state, *combiner.element)))
            with self.indented(Line(f"def {name}({parameters}):", assigns=(name,))):
                results = self.texts(combiner.results, len("return "))
                self.lines.append(Line(f"return {', '.join(each.typed.code for each in results)}"))
        return name

    def check(self, fails: Text, failure: Failure) -> None:
        """The message is cut to its first sentence."""
        with self.indented(Line(f"if {fails.code}:")):
            words = []
            for n, piece in enumerate(failure.text):
                piece, *rest = re.split(r"(?<=\.) ", piece, maxsplit=1)
                words.append(escaped(piece).replace("{", "{{").replace("}", "}}"))
                if rest or n == len(failure.values):
                    break
                (value,) = self.texts([failure.values[n]], self.room - _LONGEST_SUBSCRIPT)
                words.append(
                    value.code if value.code.isdigit() else "{" + value.code.replace(" ", "\1") + "}"
                )
            pieces = textwrap.wrap(
                "".join(words),
                max(self.room - 28, 20),
                drop_whitespace=False,
                break_long_words=False,
                break_on_hyphens=False,
            )
            message = " ".join(
                string(piece.replace("\1", " "), "f" * ("{" in piece or "}" in piece)) for piece in pieces
            )
            error = self.names.imported(
                failure.error, "builtins" if failure.error == "MemoryError" else "tensorlang"
            )
            self.lines.append(Line(f"raise {error}({message})"))


def denial(ok: Expr) -> Expr:
    return make.all_of(make.conjuncts(make.negate(ok)))


def _last(condition: Expr) -> Expr:
    return condition.b if isinstance(condition, Binary) and condition.op is Op.AND else condition


def _between(both: Binary) -> Sequence[Expr]:
    """Of `c & (x >= low) & (x < high)`: `c` if it is there, `low`, `x` and `high`."""
    match _last(both.a), both.b:
        case Binary(Op.GE | Op.GT, x, low) as first, Binary(Op.LE | Op.LT, same, high) if x is same:
            if x.dtype == INDEX and both.lanes == 1:
                return [*([] if first is both.a else [cast(Binary, both.a).a]), low, x, high]
    return ()


def _unmasked(side: Expr, condition: Expr) -> Expr:
    """With each read's mask rid of what holds wherever this side is chosen."""
    held, known = set(make.conjuncts(condition)), Simplifier(Facts()).assuming(condition)
    done: dict[IRNode, IRNode] = {}
    for node in walk(
        side, enter=lambda node: node.reads_memory and not isinstance(node, While | Reduction | Checked)
    ):
        new = node.with_children(done.get(child, child) for child in node.children)
        if isinstance(node, Load) and isinstance(new, Load) and node.mask is not TRUE:
            asked = make.conjuncts(node.mask)
            if len(left := [part for part in asked if part not in held and not known.proves(part)]) < len(
                asked
            ):
                new = new.replace(mask=make.all_of(left))
        done[node] = new
    return cast(Expr, done.get(side, side))


def _hint(node: Expr) -> tuple[str, bool]:
    """A name for it, and whether that needs a number."""
    while isinstance(node, Select) and node.dtype != INDEX and not node.otherwise.children:
        node = node.then
    loops = sorted((var for var in node.variables if not var.is_size), key=age)
    if isinstance(node, Load):
        return node.buffer.name, True
    if node.dtype == BOOL:
        return "test" if node.reads_memory else "inside", False
    if node.dtype == INDEX and loops and not node.reads_memory:
        is_rest = all(Linear.of(node).terms.get(loop, 0) < 0 for loop in loops)
        return stem(loops[-1].name) + "_left" * is_rest, not is_rest
    return ("size", False) if node.dtype == INDEX and not node.reads_memory else ("t", True)
