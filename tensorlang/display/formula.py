"""Tensors as formulas. They are typeset with CSS alone, so they need no script and any name is safe."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from html import escape, unescape
from typing import NamedTuple

from tensorlang.ir import expr as ir
from tensorlang.ir.definition import Data, Formula, is_func, tensors_behind
from tensorlang.ir.expr import TRUE, Buffer, Op
from tensorlang.ir.linear import normal_form
from tensorlang.ir.node import IRNode
from tensorlang.ir.printer import label, show_shape
from tensorlang.ir.traverse import postorder, rewrite
from tensorlang.ir.types import INDEX

_MOST_TENSORS = 16
_LONGEST_REPEATED, _LONGEST = 50, 1000  # characters; longer parts get a name

_LOOSE, _COMPARISON, _SUM, _PRODUCT, _PREFIX, _ATOM = range(6)
_BINDING = dict.fromkeys(ir.COMPARISONS, _COMPARISON) | {
    **dict.fromkeys((Op.ADD, Op.SUB), _SUM),
    **dict.fromkeys((Op.MUL, Op.FLOORDIV, Op.MOD), _PRODUCT),
}
_SIGNS = {Op.SUB: "−", Op.MUL: "·", Op.LE: "≤", Op.GE: "≥", Op.EQ: "=", Op.NE: "≠"}
_FOLDS = {"sum": '<span class="tl-big">Σ</span>', "prod": '<span class="tl-big">Π</span>'}


class _Piece(NamedTuple):
    html: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.html if self.binding >= binding else f"({self.html})"


@dataclass(frozen=True)
class Formulas:
    """Each row is the HTML of a definition, and a remark."""

    rows: Sequence[tuple[str, str]]

    @staticmethod
    def of(outputs: Iterable[Buffer]) -> Formulas:
        tensors = sorted(tensors_behind(outputs), key=lambda buffer: isinstance(buffer.source, Formula))
        left_out = len(tensors) - _MOST_TENSORS
        rows = [("⋮", f"{left_out:,} earlier tensors")] if left_out > 0 else []
        return Formulas(rows + [row for buffer in tensors[-_MOST_TENSORS:] for row in _rows(buffer)])

    def text(self) -> str:
        return "\n".join(f"{_plain(html)}{f'  # {remark}' if remark else ''}" for html, remark in self.rows)

    def html(self) -> str:
        rows = (
            f'<div><span>{html}</span> <span class="tl-faint">{_flat("# ")}{escape(remark)}</span></div>'
            for html, remark in self.rows
        )
        return f'<div class="tl-formulas">{"".join(rows)}</div>'


def _plain(html: str) -> str:
    return unescape(re.sub(r"<[^>]*>", "", html))


def _flat(text: str) -> str:
    """What a formula needs only where it is written on one line: as text, or with its style stripped."""
    return f'<span class="tl-flat">{text}</span>'


def _name(name: str, kind: str = "index") -> str:
    return f'<i class="tl-{kind}">{escape(label(name))}</i>'


def _element(buffer: Buffer, indices: Iterable[str], condition: str = "") -> str:
    inside = ", ".join(indices) + condition
    return _name(buffer.name, "tensor") + (f"[{inside}]" if inside else "")


def _parts(node: IRNode) -> Sequence[IRNode]:
    match node:
        case ir.Checked(value):
            return (value,)
        case ir.Reduction(combiner):
            own = (*combiner.state, *combiner.element, *combiner.results) if combiner.name == "reduce" else ()
            return (*own, *node.children[1:])
    return node.children


def _tidy(node: IRNode) -> IRNode:
    """Operators write subscripts such as `1 * i + 0`."""
    return node.replace(indices=tuple(map(normal_form, node.indices))) if isinstance(node, ir.Load) else node


def _rows(buffer: Buffer) -> list[tuple[str, str]]:
    shape = ", at every coordinate" if is_func(buffer) else show_shape(buffer.shape)
    remark, formula = f"{buffer.dtype}{shape}", buffer.source
    if not isinstance(formula, Formula):
        role = "a schedule's" if formula is None else "constant" if isinstance(formula, Data) else "input"
        return [(_name(buffer.name, "tensor"), f"{role} {remark}")]
    formula = replace(formula, coupled=()).map(lambda part: rewrite(part, _tidy))
    roots: Sequence[IRNode] = formula.expressions[::-1]  # a scatter's reduction shows its targets
    nodes = list(postorder(roots, _parts))
    uses = Counter(child for node in nodes for child in _parts(node))
    pieces: dict[IRNode, _Piece] = {}
    named: list[tuple[str, str]] = []
    for node in nodes:
        pieces[node] = piece = _typeset(node, pieces, formula)
        longest = _LONGEST_REPEATED if uses[node] > 1 else _LONGEST
        if uses[node] and node.children and len(_plain(piece.html)) > longest:
            pieces[node] = _Piece(f"τ<sub>{len(named)}</sub>")
            named.append((f"&emsp;with {pieces[node].html} = {piece.html}", ""))
    element = _element(buffer, (_name(axis.name) for axis in formula.axes))
    return [(f"{element} = {pieces[formula.value].html}", remark), *named]


def _typeset(node: IRNode, pieces: dict[IRNode, _Piece], formula: Formula) -> _Piece:
    def call(name: str, *arguments: IRNode) -> _Piece:
        return _Piece(f"{name}({', '.join(pieces[each].html for each in arguments)})")

    match node:
        case ir.Int() | ir.Float():
            digits = str(node.dtype.numpy.type(node.value) if node.dtype.is_float else node)
            return _Piece(digits.replace("-", "−").replace("inf", "∞"), _PREFIX if node.value < 0 else _ATOM)
        case ir.Complex():
            return _Piece(str(node).replace("-", "−"))
        case ir.Var(name):
            return _Piece(_name(name))
        case ir.Load(buffer, indices, mask):
            condition = "" if mask is TRUE else f" if {pieces[mask].html}"
            return _Piece(_element(buffer, (pieces[index].html for index in indices), condition))
        case ir.Binary(Op.MIN | Op.MAX as op, a, b):
            return call(op, a, b)
        case ir.Binary(Op.MUL, a, b) if a is b:
            return _Piece(f"{pieces[a].within(_ATOM)}²", _PREFIX)
        case ir.Binary(Op.DIV, a, b):
            above, below = (
                part.html if part.binding >= _PREFIX else _flat("(") + part.html + _flat(")")
                for part in (pieces[a], pieces[b])
            )
            stacked = f"<span>{above}</span>{_flat(' / ')}<span>{below}</span>"
            return _Piece(f'<span class="tl-fraction">{stacked}</span>', _PRODUCT)
        case ir.Binary(op, a, b):
            binding = _BINDING.get(op, _LOOSE)
            left = {_LOOSE: _PREFIX, _COMPARISON: _SUM}.get(binding, binding)
            is_chain = isinstance(a, ir.Binary) and a.op is op and binding == _LOOSE
            sides = pieces[a].within(_LOOSE if is_chain else left), pieces[b].within(max(left, binding + 1))
            return _Piece(f" {_SIGNS.get(op, escape(op))} ".join(sides), binding)
        case ir.Call("negative" | "invert" as name, (operand,)):
            return _Piece(("−" if name == "negative" else "~") + pieces[operand].within(_ATOM), _PREFIX)
        case ir.Call("abs", (operand,)):
            return _Piece(f"|{pieces[operand].html}|")
        case ir.Call(name, arguments):
            return call(name, *arguments)
        case ir.Checked(operand):
            return pieces[operand]
        case ir.Cast(dtype, operand):
            return pieces[operand] if dtype == INDEX else call(str(dtype), operand)
        case ir.View(dtype, operand):
            return _Piece(f"view({pieces[operand].html}, {dtype})")
        case ir.While(state, initial, results):
            names, first, step = (
                ", ".join(pieces[x].html for x in each) for each in (state, initial, results)
            )
            return _Piece(f"while {pieces[state[0]].html}: ({names}) ↦ ({step}); from ({first})", _LOOSE)
        case ir.Final(loop, position):
            return _Piece(f"({pieces[loop].html})[{position}]")
        case ir.Reduction():
            return _fold(node, pieces, formula)
        case ir.Reduced(reduction, position):
            is_whole = len(reduction.initial) == 1 or (reduction.combiner.name != "reduce" and position == 1)
            return pieces[reduction] if is_whole else _Piece(f"({pieces[reduction].html})[{position}]")
    return call("where" if isinstance(node, ir.Select) else type(node).__name__, *node.children)


def _fold(reduction: ir.Reduction, pieces: dict[IRNode, _Piece], formula: Formula) -> _Piece:
    def listed(nodes: Iterable[IRNode]) -> str:
        return ", ".join(pieces[node].html for node in nodes)

    combiner = reduction.combiner
    ranges = zip(reduction.axes, reduction.extents, strict=True)
    limits = [f"{pieces[axis].html} &lt; {pieces[extent].html}" for axis, extent in ranges]
    limits += [f"{pieces[target].html} = {_name(axis.name)}" for axis, target in formula.targets]
    limits += [] if reduction.condition is TRUE else [pieces[reduction.condition].html]
    if combiner.name == "reduce":
        step = f"({listed(combiner.state + combiner.element)}) ↦ ({listed(combiner.results)})"
        body = f"({listed(reduction.values)}; {step}; from {listed(reduction.initial)})"
    else:
        body = pieces[reduction.values[0]].within(_PRODUCT)
        if len(reduction.initial) == 1 and reduction.initial != combiner.identity:
            body += f", from {listed(reduction.initial)}"
    below = f"<small>{_flat('(')}{', '.join(limits)}{_flat(')')}</small>"
    return _Piece(
        f'<span class="tl-fold">{_FOLDS.get(combiner.name, combiner.name)}{below}</span> {body}', _LOOSE
    )
