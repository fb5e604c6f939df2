"""The adjoint of a Func lies over the box that its readers cover."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import cast

from tensorlang.arith.dependence import Domain
from tensorlang.arith.facts import Facts
from tensorlang.arith.interval import Interval, Intervals
from tensorlang.arith.numeric import is_index_arithmetic
from tensorlang.arith.overflow import MODEST_SIZE, Magnitudes
from tensorlang.arith.simplify import Simplifier
from tensorlang.autodiff.equations import facts_within, is_of_sizes, ranges_over
from tensorlang.autodiff.terms import Contribution
from tensorlang.ir import make
from tensorlang.ir.definition import Formula, buffers_read, is_func
from tensorlang.ir.expr import Buffer, Checked, Expr, Load, Reduced
from tensorlang.ir.guards import ALWAYS, guards_within
from tensorlang.ir.linear import Linear
from tensorlang.ir.loops import loops_in
from tensorlang.ir.traverse import postorder
from tensorlang.schedule.funcs import LARGEST_TABLE
from tensorlang.schedule.safety import in_range


def box_of(part: Contribution) -> list[Interval] | None:
    """None where the Func is to be differentiated at each read, as it is computed at each."""
    known, magnitudes = Simplifier(Facts()), Magnitudes(dict(part.domain))
    if any(magnitudes.may_wrap(index, MODEST_SIZE) for index in part.indices):
        return None
    if any(loops_in(_formula(func).value) for func in _funcs_behind([part.buffer])):
        return None
    box = list(map(ranges_over(part.domain, known), part.indices))
    spans = [high - low + 1 for low, high in box if low and high and is_of_sizes(low.expr())]
    if len(spans) < len(box) or not all(is_of_sizes(span.expr()) for span in spans):
        return None
    by_data = (
        span for span, index in zip(spans, part.indices, strict=True) if not is_index_arithmetic(index)
    )
    return None if math.prod(max(known.facts.least(span), 1) for span in by_data) > LARGEST_TABLE else box


def hull(boxes: Sequence[Sequence[Interval]]) -> list[tuple[Expr, Expr]]:
    """The first coordinate and the size, along each axis."""
    known = Simplifier(Facts())
    spans = (functools.reduce(Intervals(known, {}).union, dict.fromkeys(x)) for x in zip(*boxes, strict=True))
    return [
        (low.expr(), known(make.maximum((high - low + 1).expr(), 0))) for low, high in spans if low and high
    ]


def is_safe_throughout(value: Expr, domain: Domain) -> bool:
    """A Func's reads need be in range only where it is read, which may not be all of its box."""
    funcs = _funcs_behind(buffers_read([value]))
    return _is_in_range(value, domain) and all(
        _formula(func).starts_inlined or _is_in_range(_formula(func).value, ()) for func in funcs
    )


def _is_in_range(value: Expr, domain: Domain) -> bool:
    for node, guards in guards_within([value], ALWAYS).items():
        if isinstance(node, Checked):
            return False
        if isinstance(node, Reduced):
            inner = domain + tuple(zip(node.reduction.axes, node.reduction.extents, strict=True))
            parts = (*node.reduction.values, *node.reduction.initial, *node.reduction.combiner.results)
            if not all(_is_in_range(part, inner) for part in parts):
                return False
        elif isinstance(node, Load) and not is_func(node.buffer):
            shape = node.buffer.shape
            known = facts_within(domain, Simplifier(Facts().given(Linear.of(size) - 1 for size in shape)))
            if not all(
                known.assuming(make.all_of(way)).proves(in_range(node.indices, shape)) for way in guards
            ):
                return False
    return True


def _formula(func: Buffer) -> Formula:
    return cast(Formula, func.source)


def _funcs_behind(buffers: Sequence[Buffer]) -> list[Buffer]:
    return list(postorder(buffers, lambda func: buffers_read([_formula(func).value]), is_func))
