"""The largest or smallest few along an axis.

A graph's node has one result, so `topk` is two operators: one that gives pairs, and one that reads a member.
"""

from __future__ import annotations

from typing import Any

from tensorlang.errors import DefinitionError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.definition import Formula
from tensorlang.ir.ranking import ranking_combiner
from tensorlang.ir.types import BOOL, INT32, INT64, UINT8, DType
from tensorlang.lang.dtypes import DTypeLike, as_dtype, public_dtype
from tensorlang.lang.expression import Expr, Variable, check_flag
from tensorlang.lang.promotion import Operand, cast, require_real
from tensorlang.lang.reductions import working_type
from tensorlang.lang.tensor import Compute, Tensor, define
from tensorlang.ops.arguments import element_type, unpack
from tensorlang.ops.operator import Definition, Kind, Recorded
from tensorlang.ops.sizes import as_axis, as_integer
from tensorlang.ops.structured import operator


@user_facing
def topk(x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[Any, Any]:
    """The `k` largest values along an axis, in order, and their indices.

    Of equal values the one with the lower index comes first. NaN is the largest, as in `np.sort`.

    >>> tl.ops.topk(np.array([3, 9, 1, 7]), 2)
    (array([9, 7]), array([1, 3]))
    """
    check_flag(largest, "largest", "topk")
    if isinstance(x, Tensor | Recorded):
        dtype = x.dtype  # type: ignore[union-attr]
    else:
        array, quantized = unpack(x, "x", "topk")
        dtype = public_dtype(quantized or element_type(array.dtype, "x", "topk"))
    pairs = topk_pairs(x, k, axis, largest)
    return topk_member(pairs, 0, dtype), topk_member(pairs, 1, "int64")


def _compared_type(dtype: DType) -> DType:
    return UINT8 if dtype == BOOL else working_type(dtype)


@operator(Kind.OPAQUE)
def topk_pairs(x: Tensor, k: int, axis: int, largest: bool) -> Definition:
    """With a last axis of two int64: the bits of a value, and its index."""
    require_real("topk", x.any_element)
    count, along = as_integer(k, "k of topk"), as_axis(axis, len(x.shape), "topk")
    attributes = {"k": count, "axis": along, "largest": bool(largest)}
    length, dtype = x.buffer.shape[along], _compared_type(x.buffer.dtype)
    problem = f"topk cannot take {count} elements from axis {along}, whose size is "
    if count < 0 or (isinstance(length, ir.Int) and count > length.value):
        raise DefinitionError(f"{problem}{length}.")
    shape = (*x.buffer.shape[:along], ir.Int(count), *x.buffer.shape[along + 1 :], ir.Int(2))
    *axes, member = (*(ir.Var.fresh(f"i{n}") for n in range(x.ndim)), ir.Var.fresh("member"))
    if not count:
        return Definition(
            Tensor(define("topk", shape, Formula((*axes, member), ir.Int(0, INT64)))), attributes
        )
    step = ir.Var.fresh("k")
    position_type = INT32 if isinstance(length, ir.Int) and length.value <= INT32.highest else INT64
    value = x[[Variable(step if n == along else each) for n, each in enumerate(axes)]].as_operand()
    combiner = ranking_combiner("largest" if largest else "smallest", dtype, position_type)
    values = cast(value, dtype), make.cast(position_type, step)
    ranking = ir.Reduction(combiner, values, combiner.identity, (step,), (length,))
    bits = make.cast(INT64, make.view(DType("int", dtype.bits), ir.Reduced(ranking, 0)))
    pair = ir.Select(make.eq(member, 0), bits, make.cast(INT64, ir.Reduced(ranking, 1)))
    checked = make.fold(
        ir.Checked(pair, make.ge(length, count), ir.Failure("BoundsError", (problem, "."), (length,)))
    )
    assert isinstance(checked, ir.Expr)
    targets = (member, make.ZERO), (axes[along], ir.Int(count - 1))
    return Definition(
        Tensor(define("topk", shape, Formula((*axes, member), checked, targets=targets))), attributes
    )


@operator(Kind.OPAQUE)
def topk_member(pairs: Tensor, member: int, dtype: DTypeLike) -> Definition:
    """The values or the indices."""
    wanted = as_dtype(dtype)
    compared = _compared_type(wanted)

    def element(*i: Expr) -> Expr:
        bits = make.cast(DType("int", compared.bits), pairs[(*i, member)].node)
        return Expr(Operand(make.view(compared, bits), False))

    result = Compute(pairs.shape[:-1], element, ("values", "indices")[member], wanted)
    return Definition(result, {"member": member, "dtype": public_dtype(wanted)})
