"""A tensor compiler: describe a kernel, schedule it, print its loops, and run it as native code."""

import sys as _sys
from typing import TYPE_CHECKING

from tensorlang.runtime import sources as _sources  # noqa: F401  # first, to see the files as they are loaded

# isort: split
from tensorlang.api.build import build, lower
from tensorlang.api.lazy import import_on_use
from tensorlang.api.simplify import simplify
from tensorlang.display.show import show
from tensorlang.errors import ArgumentError, BoundsError, DefinitionError, ScheduleError, TensorlangError
from tensorlang.lang.choose import choose
from tensorlang.lang.expression import Dim, Var
from tensorlang.lang.func import Func
from tensorlang.lang.functions import element_function as _element_function
from tensorlang.lang.pad import extend, pad
from tensorlang.lang.quantized import QuantizedArray, qint8, quint8
from tensorlang.lang.recurrence import Recurrence
from tensorlang.lang.reductions import ReduceAxis, all, any, argmax, argmin, max, min, prod, reduce, sum
from tensorlang.lang.scatter import Scatter
from tensorlang.lang.syntax import use_functions_of as _use_functions_of
from tensorlang.lang.tensor import Compute, Constant, Placeholder, Tensor
from tensorlang.lang.while_loop import while_loop
from tensorlang.mathlib.table import NAMES as _NAMES
from tensorlang.reference.evaluate import evaluate
from tensorlang.runtime.host import host_target
from tensorlang.runtime.support import set_num_threads
from tensorlang.schedule.schedule import Schedule

if TYPE_CHECKING:
    from collections.abc import Callable

    from tensorlang import onnx, ops, passes, random
    from tensorlang.api.tune import tune
    from tensorlang.auto.scheduler import autoschedule
    from tensorlang.graph.graph import Graph
    from tensorlang.jit import jit
    from tensorlang.lang.expression import Expr

    def __getattr__(name: str) -> Callable[..., Expr]: ...


__version__ = "0.1.0"

globals().update({name: _element_function(own) for name, own in _NAMES.items()})
_use_functions_of(_sys.modules[__name__])
import_on_use(
    __name__,
    modules=["onnx", "ops", "passes", "random"],
    names={"Graph": "graph.graph", "autoschedule": "auto.scheduler", "jit": "jit", "tune": "api.tune"},
)

__all__ = [
    "ArgumentError",
    "BoundsError",
    "Compute",
    "Constant",
    "DefinitionError",
    "Dim",
    "Func",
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
    "all",
    "any",
    "argmax",
    "argmin",
    "autoschedule",
    "build",
    "choose",
    "evaluate",
    "extend",
    "host_target",
    "jit",
    "lower",
    "max",
    "min",
    "onnx",
    "ops",
    "pad",
    "passes",
    "prod",
    "qint8",
    "quint8",
    "random",
    "reduce",
    "set_num_threads",
    "show",
    "simplify",
    "sum",
    "tune",
    "while_loop",
]
__all__ += _NAMES
