"""Whole-array operators.

Given arrays, one runs at once; given Tensors, it returns a Compute; given graph values, it records a node.
"""

from tensorlang.lang import binary as _binary
from tensorlang.lang import functions as _functions
from tensorlang.lang import transcendental as _transcendental
from tensorlang.ops.contractions import einsum as einsum
from tensorlang.ops.contractions import matmul as matmul
from tensorlang.ops.elementwise import Choice as _Choice
from tensorlang.ops.elementwise import Clipping as _Clipping
from tensorlang.ops.elementwise import Conversion as _Conversion
from tensorlang.ops.elementwise import Elementwise as _Elementwise
from tensorlang.ops.elementwise import Power as _Power
from tensorlang.ops.elementwise import Selection as _Selection
from tensorlang.ops.elementwise import astype as _astype
from tensorlang.ops.gather import arange as arange
from tensorlang.ops.gather import concatenate as concatenate
from tensorlang.ops.gather import take as take
from tensorlang.ops.gather import update_slice as update_slice
from tensorlang.ops.operator import OPERATORS as _OPERATORS
from tensorlang.ops.reductions import all as all
from tensorlang.ops.reductions import any as any
from tensorlang.ops.reductions import argmax as argmax
from tensorlang.ops.reductions import argmin as argmin
from tensorlang.ops.reductions import cumsum as cumsum
from tensorlang.ops.reductions import layer_norm as layer_norm
from tensorlang.ops.reductions import max as max
from tensorlang.ops.reductions import mean as mean
from tensorlang.ops.reductions import min as min
from tensorlang.ops.reductions import prod as prod
from tensorlang.ops.reductions import softmax as softmax
from tensorlang.ops.reductions import sum as sum
from tensorlang.ops.reductions import var as var
from tensorlang.ops.views import broadcast_to as broadcast_to
from tensorlang.ops.views import pad as pad
from tensorlang.ops.views import reshape as reshape
from tensorlang.ops.views import slice as slice
from tensorlang.ops.views import stretch as stretch
from tensorlang.ops.views import transpose as transpose
from tensorlang.ops.windows import avg_pool2d as avg_pool2d
from tensorlang.ops.windows import conv2d as conv2d
from tensorlang.ops.windows import max_pool2d as max_pool2d

convert = _Conversion(_functions.convert)
astype = _Conversion(_astype)

add = _Elementwise(_binary.add)
subtract = _Elementwise(_binary.subtract)
multiply = _Elementwise(_binary.multiply)
divide = _Elementwise(_binary.divide)
floor_divide = _Elementwise(_binary.floor_divide)
remainder = _Elementwise(_binary.remainder)
bitwise_and = _Elementwise(_binary.bitwise_and)
bitwise_or = _Elementwise(_binary.bitwise_or)
bitwise_xor = _Elementwise(_binary.bitwise_xor)
left_shift = _Elementwise(_binary.left_shift)
right_shift = _Elementwise(_binary.right_shift)
less = _Elementwise(_binary.less)
less_equal = _Elementwise(_binary.less_equal)
greater = _Elementwise(_binary.greater)
greater_equal = _Elementwise(_binary.greater_equal)
equal = _Elementwise(_binary.equal)
not_equal = _Elementwise(_binary.not_equal)
minimum = _Selection(_functions.minimum)
maximum = _Selection(_functions.maximum)
where = _Choice(_functions.where)
fma = _Elementwise(_functions.fma)
pow = _Power(_transcendental.pow)
atan2 = _Elementwise(_transcendental.atan2)

clip = _Clipping(_functions.clip)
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
