"""A tensor compiler: describe a kernel, schedule it, print its loops, and run it as native code."""

from typing import TYPE_CHECKING

from tensorlang.runtime import sources as _sources  # noqa: F401  # first, to see the files as they are loaded

# isort: split
from tensorlang.api.build import build, lower
from tensorlang.api.lazy import import_on_use
from tensorlang.api.simplify import simplify
from tensorlang.display.show import show
from tensorlang.errors import ArgumentError, BoundsError, DefinitionError, ScheduleError, TensorlangError
from tensorlang.lang.binary import (
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    divide,
    equal,
    floor_divide,
    greater,
    greater_equal,
    left_shift,
    less,
    less_equal,
    multiply,
    not_equal,
    remainder,
    right_shift,
    subtract,
)
from tensorlang.lang.expression import Dim, Var
from tensorlang.lang.functions import (
    abs,
    bitwise_not,
    ceil,
    clip,
    convert,
    count_leading_zeros,
    floor,
    fma,
    isfinite,
    isinf,
    isnan,
    maximum,
    minimum,
    negative,
    popcount,
    rint,
    sign,
    sqrt,
    square,
    trunc,
    where,
)
from tensorlang.lang.pad import pad
from tensorlang.lang.quantized import QuantizedArray, qint8, quint8
from tensorlang.lang.recurrence import Recurrence
from tensorlang.lang.reductions import ReduceAxis, all, any, argmax, argmin, max, min, prod, reduce, sum
from tensorlang.lang.scatter import Scatter
from tensorlang.lang.tensor import Compute, Constant, Placeholder, Tensor
from tensorlang.lang.transcendental import (
    atan2,
    cbrt,
    cos,
    elu,
    erf,
    exp,
    exp2,
    expm1,
    gelu,
    hardswish,
    leaky_relu,
    log,
    log1p,
    log2,
    pow,
    rsqrt,
    sigmoid,
    sin,
    tanh,
)
from tensorlang.reference.evaluate import evaluate
from tensorlang.runtime.host import host_target
from tensorlang.runtime.support import set_num_threads
from tensorlang.schedule.schedule import Schedule

if TYPE_CHECKING:
    from tensorlang import onnx, ops, passes
    from tensorlang.api.tune import tune
    from tensorlang.auto.scheduler import autoschedule
    from tensorlang.graph.graph import Graph
    from tensorlang.jit import jit

__version__ = "0.1.0"

import_on_use(
    __name__,
    modules=["onnx", "ops", "passes"],
    names={"Graph": "graph.graph", "autoschedule": "auto.scheduler", "jit": "jit", "tune": "api.tune"},
)

__all__ = [
    "ArgumentError",
    "BoundsError",
    "Compute",
    "Constant",
    "DefinitionError",
    "Dim",
    "Graph",
    "Placeholder",
    "QuantizedArray",
    "Recurrence",
    "ReduceAxis",
    "Scatter",
    "Schedule",
    "ScheduleError",
    "Tensor",
    "TensorlangError",
    "Var",
    "__version__",
    "abs",
    "add",
    "all",
    "any",
    "argmax",
    "argmin",
    "atan2",
    "autoschedule",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "build",
    "cbrt",
    "ceil",
    "clip",
    "convert",
    "cos",
    "count_leading_zeros",
    "divide",
    "elu",
    "equal",
    "erf",
    "evaluate",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "fma",
    "gelu",
    "greater",
    "greater_equal",
    "hardswish",
    "host_target",
    "isfinite",
    "isinf",
    "isnan",
    "jit",
    "leaky_relu",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "lower",
    "max",
    "maximum",
    "min",
    "minimum",
    "multiply",
    "negative",
    "not_equal",
    "onnx",
    "ops",
    "pad",
    "passes",
    "popcount",
    "pow",
    "prod",
    "qint8",
    "quint8",
    "reduce",
    "remainder",
    "right_shift",
    "rint",
    "rsqrt",
    "set_num_threads",
    "show",
    "sigmoid",
    "sign",
    "simplify",
    "sin",
    "sqrt",
    "square",
    "subtract",
    "sum",
    "tanh",
    "trunc",
    "tune",
    "where",
]
