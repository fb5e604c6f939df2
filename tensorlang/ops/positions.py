"""Subscripts that are data, and Python's own numbers. Only a trace of NumPy code records these."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlang.ir import make
from tensorlang.ir.expr import Checked, Failure
from tensorlang.ir.expr import Expr as IRExpr
from tensorlang.ir.types import BOOL, COMPLEX128, FLOAT64, INDEX, INT64, UINT64
from tensorlang.lang.expression import Expr, operand
from tensorlang.lang.promotion import Operand, cast
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops.elementwise import Elementwise
from tensorlang.ops.operator import Definition, Kind
from tensorlang.ops.sizes import entries, size, size_node
from tensorlang.ops.structured import operator, variadic


@Elementwise
def item(x: Expr) -> Expr:
    """The Python number that equals a scalar."""
    given = operand(x)
    kind = given.node.dtype
    wanted = (
        BOOL if kind == BOOL else INT64 if kind.is_integer else COMPLEX128 if kind.is_complex else FLOAT64
    )
    return Expr(Operand(cast(given, wanted), weak=True))


def as_int64(index: IRExpr) -> IRExpr:
    """One too large for that type stays too large for any axis."""
    return make.cast(INT64, make.minimum(index, INT64.highest) if index.dtype == UINT64 else index)


def out_of_range(index: IRExpr, length: IRExpr, place: str) -> Failure:
    return Failure(
        "BoundsError", ("index ", " is out of range for a size of ", f".\n{place}"), (index, length)
    )


def _from_the_start(index: IRExpr, length: IRExpr) -> IRExpr:
    return make.select(make.lt(index, 0), make.add(index, length), index)


@operator(Kind.OPAQUE)
def position(index: Tensor, length: Any, place: str) -> Definition:
    """The element that an index names: a negative one counts from the end. `place` is for the BoundsError."""
    given, end = as_int64(index[()].node), make.cast(INT64, size_node(length))
    found = _from_the_start(given, end)
    failure = out_of_range(make.cast(INDEX, given), size_node(length), place)
    checked = Checked(found, make.all_of([make.ge(found, 0), make.lt(found, end)]), failure)
    result = Compute((), lambda: Expr(Operand(checked, weak=True)), "position")
    return Definition(result, {"length": size(length), "place": place})


@operator(Kind.OPAQUE)
def slice_bound(bound: Tensor, length: Any, is_backward: bool = False) -> Definition:
    """Where a slice starts or stops, once Python has clamped it. A backward one may reach -1."""
    end = make.cast(INT64, size_node(length))
    found = _from_the_start(as_int64(bound[()].node), end)
    clamped = make.minimum(make.maximum(found, -int(is_backward)), make.sub(end, int(is_backward)))
    result = Compute((), lambda: Expr(Operand(clamped, weak=True)), "slice_bound")
    return Definition(result, {"length": size(length), "is_backward": is_backward})


@operator(Kind.OPAQUE, operands=2)
def stays_exact(x: Tensor, y: Tensor, operation: str) -> Definition:
    """Whether that operation on two Python ints has a result that fits 64 bits."""
    a, b = x[()].astype(INT64), y[()].astype(INT64)
    if operation in "+-":
        result = a + b if operation == "+" else a - b
        fits = ((a ^ result) & (b ^ result if operation == "+" else a ^ b)) >= 0
    elif operation == "<<":
        fits = (a == 0) | ((b < 64) & ((a << b) >> b == a))
    else:
        estimate = a.astype(FLOAT64) * b if operation == "*" else a.astype(FLOAT64) ** b.astype(FLOAT64)
        fits = abs(estimate) < 2.0**63
    return Definition(
        Compute((), lambda: Expr(Operand(fits.node, weak=True)), "stays_exact"), {"operation": operation}
    )


@variadic(Kind.VIEW, takes_list=True)
def window(arrays: Sequence[Tensor], axes: Any, extents: Any) -> Definition:
    """Part of the first array. The others give a start for each of `axes`, and a step if it has an extent.

    An axis whose extent is None is dropped. Whoever records this has seen to it that the part is in range.
    """
    x, *numbers = arrays
    counts = {
        axis: n if n is None else size(n) for axis, n in zip(entries(axes), entries(extents), strict=True)
    }
    shape = [n for axis, own in enumerate(x.shape) if (n := counts.get(axis, own)) is not None]

    def element(*i: Expr) -> Expr:
        free, given = iter(i), (make.cast(INDEX, each[()].node) for each in numbers)
        index = []
        for axis in range(x.ndim):
            at = next(given) if axis in counts else next(free).node
            if counts.get(axis) is not None:
                at = make.add(at, make.mul(next(given), next(free).node))
            index.append(Expr(Operand(at, weak=True)))
        return x[index]

    attributes = {"axes": tuple(counts), "extents": tuple(counts.values())}
    return Definition(Compute(shape, element, "window"), attributes)
