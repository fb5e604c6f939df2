"""Whole-array operators.

Given arrays, one runs at once; given Tensors, it returns a Compute; given graph values, it records a node.
"""

from collections.abc import Callable as _Callable

from tensorlang.ops.contractions import einsum as einsum
from tensorlang.ops.contractions import matmul as matmul
from tensorlang.ops.contractions import matvec as matvec
from tensorlang.ops.contractions import vecdot as vecdot
from tensorlang.ops.contractions import vecmat as vecmat
from tensorlang.ops.elementwise import PUBLIC as _ELEMENTWISE
from tensorlang.ops.elementwise import Elementwise as _Elementwise
from tensorlang.ops.gather import arange as arange
from tensorlang.ops.gather import concatenate as concatenate
from tensorlang.ops.gather import take as take
from tensorlang.ops.gather import update_slice as update_slice
from tensorlang.ops.indexing import select as _subscript  # noqa: F401  # `A[1:]` looks it up
from tensorlang.ops.operator import OPERATORS as _OPERATORS
from tensorlang.ops.operator import Operator as _Operator
from tensorlang.ops.pullback import pullback as _pullback  # noqa: F401  # a stored graph may hold one
from tensorlang.ops.ranking import topk as topk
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

globals().update(_ELEMENTWISE)
__getattr__: _Callable[[str], _Elementwise]  # tells a type checker of those

__all__ = sorted(
    {"topk", *_ELEMENTWISE, *(name for name in _OPERATORS if isinstance(globals().get(name), _Operator))}
)
