"""Reads and writes through several arrays of indices, which NumPy calls advanced indexing.

The indices broadcast against each other, and stand for consecutive axes of `x`, from `axis` on.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorlang.errors import DefinitionError
from tensorlang.lang.expression import Expr
from tensorlang.lang.reductions import ReduceAxis
from tensorlang.lang.scatter import Scatter
from tensorlang.lang.tensor import Compute, Tensor
from tensorlang.ops import views
from tensorlang.ops.broadcast import broadcast_read, broadcast_shapes
from tensorlang.ops.gather import from_either_end
from tensorlang.ops.operator import Definition, Kind
from tensorlang.ops.sizes import Size, is_one
from tensorlang.ops.structured import variadic


def _picked_shape(x: Tensor, indices: Sequence[Tensor], axis: int) -> tuple[list[Size], slice]:
    """With the place in it of the indices' own axes."""
    for each in indices:
        if not each.buffer.dtype.is_integer:
            raise DefinitionError(f"indices must be integers, found {each.buffer.dtype}.")
    own = broadcast_shapes([each.shape for each in indices], "a subscript", DefinitionError)
    return [*x.shape[:axis], *own, *x.shape[axis + len(indices) :]], slice(axis, axis + len(own))


def _place(x: Tensor, indices: Sequence[Tensor], own: slice, i: Sequence[Expr]) -> list[Expr]:
    picks = map(from_either_end, [broadcast_read(each, i[own]) for each in indices], x.shape[own.start :])
    return [*i[: own.start], *picks, *i[own.stop :]]


@variadic(Kind.GATHER, takes_list=True)
def gather(arrays: Sequence[Tensor], axis: int = 0, counting: Sequence[int] = ()) -> Definition:
    """`x[:, rows, columns]`, of the arrays `x, rows, columns`.

    `counting` numbers the indices that are known to be an `arange` along one axis, and so are not read.
    """
    x, *indices = arrays
    shape, own = _picked_shape(x, indices, axis)

    def element(*i: Expr) -> Expr:
        place = _place(x, indices, own, i)
        for n in counting:
            steps = zip(reversed(indices[n].shape), reversed(i[own]), strict=False)
            place[axis + n] = next((step for size, step in steps if not is_one(size)), place[axis + n])
        return x[place]

    attributes = {"axis": axis, "counting": tuple(counting)} if counting else {"axis": axis}
    return Definition(Compute(shape, element, "gather"), attributes)


@variadic(Kind.OPAQUE, takes_list=True)
def scatter(
    arrays: Sequence[Tensor], axis: int = 0, combine: str = "last", masked: bool = False
) -> Definition:
    """A copy of `x` after `x[:, rows, columns] = values`, of the arrays `x, values, rows, columns`.

    `combine` is that of a Scatter. If `masked`, one more array says which of the indices count.
    """
    x, values, *indices = arrays[:-1] if masked else arrays
    shape, own = _picked_shape(x, indices, axis)
    views.broadcast_to.define([values], shape=shape)  # or refuse the shapes
    i = [ReduceAxis(size, f"k{n}") for n, size in enumerate(shape)]
    counts = broadcast_read(arrays[-1], i[own]) if masked else True
    value, dtype = broadcast_read(values, i), x.buffer.dtype
    result = Scatter(x.shape, _place(x, indices, own, i), value, i, combine, x, "scatter", dtype, counts)
    return Definition(result, {"axis": axis, "combine": combine, "masked": masked})
