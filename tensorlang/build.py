"""From a definition to loops, and from loops to a kernel."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from tensorlang.errors import ArgumentError, Parameters, Result, user_facing
from tensorlang.ir.float_mode import in_default_float_mode
from tensorlang.ir.stmt import Function, Stmt
from tensorlang.kernel import Kernel
from tensorlang.lang.expression import Expr, Value, operand
from tensorlang.recipe import Recipe, Tensors
from tensorlang.runtime.host import TARGET_NAMES, resolve_target
from tensorlang.schedule.schedule import Schedule
from tensorlang.target import Target

# The passes are imported where they are used, since a kernel from the cache needs none of them.

Simplified = TypeVar("Simplified", Expr, Stmt, Function)

# Of other compilers. Options may follow, as in "llvm -mcpu=skylake", "cuda:0" or "nvidia/nvidia-a100".
_FOREIGN_TARGET = re.compile(
    r"(llvm|c|cpu|arm_cpu|native|gpu|cuda|nvptx|rocm|opencl|metal|vulkan|webgpu|hexagon|stackvm)(\s+-.*|:\d+)?"
    r"|(nvidia|apple|aws|raspberry-pi)/.*",
    re.IGNORECASE,
)


def target_by_keyword(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """TVM's users pass a target by position, where it would be taken for the inputs or for a name."""

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        for given in arguments[1:]:
            text = given.strip() if isinstance(given, str) else ""
            if isinstance(given, Target) or text in TARGET_NAMES or _FOREIGN_TARGET.fullmatch(text):
                raise ArgumentError(
                    f"{function.__name__} takes a target only as target=, found {given!r} by position. The "
                    f"targets are CPUs: {', '.join(map(repr, TARGET_NAMES))}. Leave it out for this one, or "
                    "write name= if it is the kernel's name."
                )
        return function(*arguments, **named)

    return call


@user_facing
@target_by_keyword
@in_default_float_mode
def lower(
    what: Schedule | Tensors,
    inputs: Tensors | None = None,
    name: str | None = None,
    fast_math: bool = False,
    *,
    sizes: Mapping[Any, int] | None = None,
    target: Target | str | None = None,
    after: str | None = None,
) -> Function:
    """The loops of a schedule, or of the automatic schedule of some outputs. Bounds are not checked.

    `after` names a later pass, to show the loops as it leaves them.
    """
    from tensorlang.lowering.pipeline import PASS_NAMES, after_each_pass

    if after is not None and after not in PASS_NAMES:
        raise ArgumentError(f"there is no pass named {after!r}. In order, they are: {', '.join(PASS_NAMES)}.")
    machine = resolve_target(target)
    recipe = Recipe.of(what, inputs, name, fast_math, sizes)
    function = recipe.lower(machine, what if isinstance(what, Schedule) else None)
    if after is None:
        return function
    return next(f for f in after_each_pass(function, machine) if f.last_pass == after)


def build(
    what: Schedule | Tensors | Function,
    inputs: Tensors | None = None,
    name: str | None = None,
    fast_math: bool = False,
    *,
    sizes: Mapping[Any, int] | None = None,
    target: Target | str | None = None,
) -> Kernel:
    """Compile a schedule, some outputs or a lowered function, for this CPU or for a lesser one by name.

    `sizes={"N": 1000}` tells the automatic schedule what sizes are usual. The kernel still takes any.
    """
    recipe = Recipe.of(what, inputs, name, fast_math, sizes)
    return Kernel(recipe, resolve_target(target), what if isinstance(what, Schedule) else None)


@user_facing
@in_default_float_mode
def simplify(what: Simplified) -> Simplified:
    """Fold constants, collect like terms and cancel in an expression, a statement or a lowered function.

    This is algebra over the real numbers, so a float result may round differently, or lose a NaN.
    """
    from tensorlang.arith.algebra import simplify_algebra
    from tensorlang.arith.simplify import simplify_indices

    if isinstance(what, Function):
        return dataclasses.replace(what, body=simplify(what.body))
    if isinstance(what, Stmt):
        return simplify_algebra(simplify_indices(what))
    if not isinstance(cast(object, what), Value | int | float):
        raise ArgumentError(
            f"simplify takes an expression, a statement or a lowered function, found {type(what).__name__}."
        )
    value = operand(what)
    return Expr(value._replace(node=simplify_algebra(simplify_indices(value.node))))
