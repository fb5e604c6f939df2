"""A maximum that is subtracted only so that `exp` does not overflow changes no result, and has no gradient.

Add `d` to it, and follow what that does to each later value, which may gain `c * d` or a factor `exp(c * d)`:

    x - peak: -d      exp(x - peak): exp(-d)      their sum: exp(-d)      one over the other: nothing
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tensorlang.autodiff.stages import kind_of, own_reduction
from tensorlang.ir import make
from tensorlang.ir.definition import Formula, producers_of
from tensorlang.ir.expr import (
    Binary,
    Buffer,
    Call,
    Cast,
    Checked,
    Expr,
    Float,
    Int,
    Load,
    Op,
    Reduced,
    Reduction,
    Select,
)
from tensorlang.ir.linear import normal_form
from tensorlang.ir.node import IRNode
from tensorlang.ir.traverse import walk


class Shift(NamedTuple):
    is_factor: bool
    rate: float
    place: tuple[
        Expr | int, ...
    ]  # the element of the maximum. For a tensor, an int names one of its indices.


Shifts = dict[Buffer, Shift]


class _Matters(Exception):
    """A value changes in some other way."""


def shift_of(peak: Buffer) -> Shift:
    return Shift(False, 1, tuple(make.ZERO if size is make.ONE else n for n, size in enumerate(peak.shape)))


def is_peak(tensor: Buffer) -> bool:
    reduced = own_reduction(tensor.source.value) if isinstance(tensor.source, Formula) else None
    return bool(reduced and kind_of(reduced.reduction) in ("max", "min"))


def follow(tensors: Iterable[Buffer], shifts: Shifts) -> bool:
    """Add those that shift with what is there, producers first. False if one changes in another way."""
    for tensor in tensors:
        if tensor in shifts or shifts.keys().isdisjoint(producers_of(tensor)):
            continue
        formula = tensor.source
        if not isinstance(formula, Formula) or formula.states or formula.targets:
            return False
        found: dict[IRNode, Shift] = {}
        try:
            for node in walk(formula.value, enter=lambda node: node.reads_memory):
                if (shift := _shift(node, found, shifts)) and shift.rate:
                    found[node] = shift
        except _Matters:
            return False
        if shift := found.get(formula.value):
            numbers: dict[object, Expr | int] = {axis: n for n, axis in enumerate(formula.axes)}
            if not all(each in numbers or isinstance(each, Int) for each in shift.place):
                return False
            shifts[tensor] = shift._replace(place=tuple(numbers.get(each, each) for each in shift.place))
    return True


def _shift(node: IRNode, found: Mapping[IRNode, Shift], shifts: Shifts) -> Shift | None:
    if found.keys().isdisjoint(node.children):
        if not (isinstance(node, Load) and (own := shifts.get(node.buffer))):
            return None
        return own._replace(
            place=tuple(normal_form(node.indices[x]) if isinstance(x, int) else x for x in own.place)
        )
    match node:
        case Binary(op, a, b):
            return _of_pair(op, a, b, found)
        case Cast(dtype, value) if dtype.is_float:
            return found[value]
        case Checked(value) if found.keys().isdisjoint(node.children[1:]):
            return found[value]
        case Call("negative", (value,)):
            return found[value] if found[value].is_factor else found[value]._replace(rate=-found[value].rate)
        case Call("exp" | "log" as name, (value,)) if found[value].is_factor == (name == "log"):
            return found[value]._replace(is_factor=name == "exp")
        case Select(condition, then, otherwise) if condition not in found:
            return _of_terms([then, otherwise], found, are_added=False)
        case Reduced(reduction):
            return found[reduction]
        case Reduction(values=(value,), initial=(start,)) if kind_of(node) == "sum":
            shift = _of_terms([value, start], found, are_added=True)
            is_outside = all(x.variables.isdisjoint(node.axes) for x in shift.place if isinstance(x, Expr))
            if is_outside and found.keys().isdisjoint([node.condition, *node.extents]):
                return shift
    raise _Matters


def _of_terms(terms: Iterable[Expr], found: Mapping[IRNode, Shift], are_added: bool) -> Shift:
    """They must all shift alike. A factor leaves 0 as it is."""
    shift, *others = {found.get(x) for x in terms if not (isinstance(x, Float) and x.value == 0)}
    if others or not shift or not (shift.is_factor or (not are_added and all(x in found for x in terms))):
        raise _Matters
    return shift


def _of_pair(op: Op, a: Expr, b: Expr, found: Mapping[IRNode, Shift]) -> Shift:
    first, *others = (found[each] for each in (a, b) if each in found)
    if any(each._replace(rate=0) != first._replace(rate=0) for each in others):
        raise _Matters
    left, right = (found[each].rate if each in found else 0 for each in (a, b))
    match op, first.is_factor:
        case (Op.MUL, True) | (Op.ADD, False):
            return first._replace(rate=left + right)
        case (Op.DIV, True) | (Op.SUB, False):
            return first._replace(rate=left - right)
        case Op.ADD | Op.SUB, True:
            return _of_terms([a, b], found, are_added=True)
        case Op.MUL, False if isinstance(constant := b if a in found else a, Float):
            return first._replace(rate=first.rate * constant.value)
        case Op.DIV, False if isinstance(b, Float) and b.value:
            return first._replace(rate=first.rate / b.value)
    raise _Matters
