"""A tensor compiler: describe a kernel, schedule it, print its loops, and run it as native code."""

from tensorlang.errors import ArgumentError, BoundsError, DefinitionError, ScheduleError, TensorlangError
from tensorlang.lang.evaluate import evaluate
from tensorlang.lang.expression import Dim, Var
from tensorlang.lang.functions import abs, clip, fma, maximum, minimum, sqrt, where
from tensorlang.lang.pad import pad
from tensorlang.lang.recurrence import Recurrence
from tensorlang.lang.reductions import ReduceAxis, all, any, argmax, argmin, max, min, prod, reduce, sum
from tensorlang.lang.scatter import Scatter
from tensorlang.lang.tensor import Compute, Constant, Placeholder, Tensor
from tensorlang.runtime.support import set_num_threads
from tensorlang.version import __version__

__all__ = [
    "ArgumentError",
    "BoundsError",
    "Compute",
    "Constant",
    "DefinitionError",
    "Dim",
    "Placeholder",
    "Recurrence",
    "ReduceAxis",
    "Scatter",
    "ScheduleError",
    "Tensor",
    "TensorlangError",
    "Var",
    "__version__",
    "abs",
    "all",
    "any",
    "argmax",
    "argmin",
    "clip",
    "evaluate",
    "fma",
    "max",
    "maximum",
    "min",
    "minimum",
    "pad",
    "prod",
    "reduce",
    "set_num_threads",
    "sqrt",
    "sum",
    "where",
]
