"""A tensor compiler: describe a kernel, schedule it, print its loops, and run it as native code."""

import sys as _sys
from typing import TYPE_CHECKING

from tensorlang.runtime import sources as _sources  # noqa: F401  # first, to see the files as they are loaded

# isort: split
from tensorlang.api.build import build, lower
from tensorlang.api.lazy import import_on_use
from tensorlang.display.show import show
from tensorlang.errors import ArgumentError, BoundsError, DefinitionError, ScheduleError, TensorlangError
from tensorlang.ir.stmt import Function
from tensorlang.kernel import Kernel
from tensorlang.lang.choose import choose
from tensorlang.lang.expression import Dim, Expr, Var, Variable
from tensorlang.lang.func import Func
from tensorlang.lang.functions import element_function as _element_function
from tensorlang.lang.pad import extend, pad
from tensorlang.lang.quantized import QuantizedArray, qint8, quint8
from tensorlang.lang.reductions import ReduceAxis, all, any, argmax, argmin, max, min, prod, reduce, sum
from tensorlang.lang.scatter import Scatter
from tensorlang.lang.syntax import use_functions_of as _use_functions_of
from tensorlang.lang.tensor import Compute, Constant, Placeholder, Tensor
from tensorlang.lang.while_loop import while_loop
from tensorlang.mathlib.table import NAMES as _NAMES
from tensorlang.runtime.host import host_target
from tensorlang.runtime.support import set_num_threads
from tensorlang.target import Target

if TYPE_CHECKING:
    from collections.abc import Callable

    from tensorlang import onnx, ops, passes, random
    from tensorlang.api.simplify import simplify
    from tensorlang.api.symbolic import from_sympy, to_sympy
    from tensorlang.api.tune import tune
    from tensorlang.auto.scheduler import autoschedule
    from tensorlang.compiler.measure import StageTimes, Timing
    from tensorlang.display.page import Page
    from tensorlang.executor.model import Model
    from tensorlang.gradients import grad, value_and_grad
    from tensorlang.graph.graph import Graph
    from tensorlang.graph.node import Node
    from tensorlang.graph.value import GraphValue
    from tensorlang.jit import Jitted, jit
    from tensorlang.lang.recurrence import Recurrence
    from tensorlang.pytorch.convert import to_torch
    from tensorlang.reference.evaluate import evaluate
    from tensorlang.schedule.schedule import Schedule
    from tensorlang.schedule.stage import Stage

    def __getattr__(name: str) -> Callable[..., Expr]: ...


__version__ = "0.1.0"

globals().update({name: _element_function(own) for name, own in _NAMES.items()})
_use_functions_of(_sys.modules[__name__])
import_on_use(
    __name__,
    modules=["onnx", "ops", "passes", "random"],
    names={
        "Graph": "graph.graph",
        "autoschedule": "auto.scheduler",
        "evaluate": "reference.evaluate",
        "simplify": "api.simplify",
        "Recurrence": "lang.recurrence",
        "Schedule": "schedule.schedule",
        "Stage": "schedule.stage",
        "grad": "gradients",
        "jit": "jit",
        "to_torch": "pytorch.convert",
        "value_and_grad": "gradients",
        "tune": "api.tune",
        "from_sympy": "api.symbolic",
        "to_sympy": "api.symbolic",
        "Jitted": "jit",
        "Model": "executor.model",
        "Node": "graph.node",
        "Page": "display.page",
        "StageTimes": "compiler.measure",
        "Timing": "compiler.measure",
        "GraphValue": "graph.value",
    },
)

__all__ = [
    "ArgumentError",
    "BoundsError",
    "Compute",
    "Constant",
    "DefinitionError",
    "Dim",
    "Expr",
    "Func",
    "Function",
    "Graph",
    "GraphValue",
    "Jitted",
    "Kernel",
    "Model",
    "Node",
    "Page",
    "Placeholder",
    "QuantizedArray",
    "Recurrence",
    "ReduceAxis",
    "Scatter",
    "Schedule",
    "ScheduleError",
    "Stage",
    "StageTimes",
    "Target",
    "Tensor",
    "TensorlangError",
    "Timing",
    "Var",
    "Variable",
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
    "from_sympy",
    "grad",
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
    "to_sympy",
    "to_torch",
    "tune",
    "value_and_grad",
    "while_loop",
]
__all__ += _NAMES
