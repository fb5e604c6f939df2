"""Whole-array operators. Given arrays, one runs at once; given Tensors, it returns a Compute."""

from tensorlang.lang import functions as _functions
from tensorlang.lang import transcendental as _transcendental
from tensorlang.ops.elementwise import Conversion as _Conversion
from tensorlang.ops.elementwise import Elementwise as _Elementwise
from tensorlang.ops.operator import OPERATORS as _OPERATORS

convert = _Conversion(_functions.convert)

clip = _Elementwise(_functions.clip)
abs = _Elementwise(_functions.abs)
negative = _Elementwise(_functions.negative)
sign = _Elementwise(_functions.sign)
square = _Elementwise(_functions.square)
rint = _Elementwise(_functions.rint)
ceil = _Elementwise(_functions.ceil)
floor = _Elementwise(_functions.floor)
trunc = _Elementwise(_functions.trunc)
sqrt = _Elementwise(_functions.sqrt)
isnan = _Elementwise(_functions.isnan)
isinf = _Elementwise(_functions.isinf)
isfinite = _Elementwise(_functions.isfinite)
count_leading_zeros = _Elementwise(_functions.count_leading_zeros)
bitwise_not = _Elementwise(_functions.bitwise_not)
popcount = _Elementwise(_functions.popcount)

rsqrt = _Elementwise(_transcendental.rsqrt)
cbrt = _Elementwise(_transcendental.cbrt)
exp = _Elementwise(_transcendental.exp)
exp2 = _Elementwise(_transcendental.exp2)
expm1 = _Elementwise(_transcendental.expm1)
log = _Elementwise(_transcendental.log)
log2 = _Elementwise(_transcendental.log2)
log1p = _Elementwise(_transcendental.log1p)
sin = _Elementwise(_transcendental.sin)
cos = _Elementwise(_transcendental.cos)
tanh = _Elementwise(_transcendental.tanh)
erf = _Elementwise(_transcendental.erf)
sigmoid = _Elementwise(_transcendental.sigmoid)
elu = _Elementwise(_transcendental.elu)
leaky_relu = _Elementwise(_transcendental.leaky_relu)
gelu = _Elementwise(_transcendental.gelu)
hardswish = _Elementwise(_transcendental.hardswish)

__all__ = sorted(_OPERATORS)
