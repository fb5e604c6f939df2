"""One random value from a key and a counter. `tl.random` chains several counters."""

from __future__ import annotations

from tensorlang.errors import DefinitionError
from tensorlang.ir.expr import Call
from tensorlang.ir.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from tensorlang.lang.calls import float_call
from tensorlang.lang.dtypes import DTypeLike, as_dtype
from tensorlang.lang.expression import Expr, ExprLike, operand
from tensorlang.lang.promotion import Operand, cast

_PRECISION = {BFLOAT16: 8, FLOAT16: 11, FLOAT32: 24, FLOAT64: 53}


def random_bits(key: ExprLike, counter: ExprLike, dtype: DTypeLike) -> Expr:
    """The low bits of the generator's block."""
    wanted = as_dtype(dtype)
    if not wanted.is_integer:
        raise DefinitionError(f"random.bits gives integers, not {wanted}. Use random.uniform for floats.")
    return _block(key, counter).astype(wanted)


def random_uniform(key: ExprLike, counter: ExprLike, dtype: DTypeLike) -> Expr:
    """As many of the block's highest bits as the type holds, so that types differ only by a truncation."""
    wanted = _float_type(dtype, "uniform")
    precision, block = _PRECISION[wanted], _block(key, counter)
    if wanted == FLOAT64:
        return _highest(block, precision).astype(wanted) * 2.0**-precision
    return (_highest((block >> 32).astype(UINT32), precision).astype(FLOAT32) * 2.0**-precision).astype(
        wanted
    )


def random_normal(key: ExprLike, counter: ExprLike, dtype: DTypeLike) -> Expr:
    """The radius and the angle take a word each. In float64 they take a block each."""
    wanted, block = _float_type(dtype, "normal"), _block(key, counter)
    if wanted == FLOAT64:
        working, width, radius, angle = FLOAT64, 63, block, _block(block, 0)
    else:
        working, width, radius, angle = FLOAT32, 31, (block >> 32).astype(UINT32), block.astype(UINT32)
    u = (_highest(radius, width) | 1).astype(working) * 2.0**-width
    v = (angle.view(DType("int", width + 1)) | 1).astype(working) * 2.0 ** -(width + 1)
    return float_call("box_muller", u, v).astype(wanted)


def _block(key: ExprLike, counter: ExprLike) -> Expr:
    operands = operand(key), operand(counter)
    for each in operands:
        if not each.node.dtype.is_integer:
            raise DefinitionError(
                f"a seed and its counters are integers, found {each.node.dtype}. Use astype or view."
            )
        if each.literal is not None and not INT64.lowest <= each.literal <= UINT64.highest:
            raise DefinitionError(f"a seed and its counters have 64 bits, which {each.literal} does not fit.")
    return Expr(Operand(Call("threefry", tuple(cast(each, UINT64) for each in operands)), False))


def _highest(bits: Expr, count: int) -> Expr:
    """As a signed integer, which more CPUs convert in one step."""
    return (bits >> (bits.node.dtype.bits - count)).view(INT64 if bits.node.dtype == UINT64 else INT32)


def _float_type(dtype: DTypeLike, name: str) -> DType:
    if (wanted := as_dtype(dtype)) not in _PRECISION:
        raise DefinitionError(f"random.{name} gives floats, not {wanted}. Use random.bits for integers.")
    return wanted
