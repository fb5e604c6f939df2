"""From a definition to loops, and from loops to a kernel."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TypeVar, cast

from tensorlang.arith.algebra import simplify_algebra
from tensorlang.arith.simplify import simplify_indices
from tensorlang.auto.scheduler import autoschedule
from tensorlang.errors import ArgumentError
from tensorlang.ir.expr import Int
from tensorlang.ir.stmt import Function, Stmt
from tensorlang.lang.expression import Expr, Value, as_name, operand
from tensorlang.lang.tensor import Tensor, as_tensors
from tensorlang.lowering.checks import raise_certain_failure
from tensorlang.lowering.pipeline import (
    PASSES,
    after_each_pass,
    for_code_generation,
    loosen_math,
    lower_schedule,
)
from tensorlang.runtime.host import resolve_target
from tensorlang.runtime.kernel import Kernel, compile_kernel
from tensorlang.schedule.schedule import Schedule
from tensorlang.target import Target

Simplified = TypeVar("Simplified", Expr, Stmt, Function)
Tensors = Tensor | Sequence[Tensor]


def lower(
    what: Schedule | Tensors,
    inputs: Tensors | None = None,
    name: str | None = None,
    fast_math: bool = False,
    *,
    target: Target | str | None = None,
    after: str | None = None,
) -> Function:
    """The loops of a schedule, or of the automatic schedule of some outputs. Bounds are not checked.

    `after` names a later pass, to show the loops as it leaves them.
    """
    if after is not None and after not in PASSES:
        raise ArgumentError(f"there is no pass named {after!r}. In order, they are: {', '.join(PASSES)}.")
    schedule = what if isinstance(what, Schedule) else autoschedule(what, target=target)
    given = None if inputs is None else [tensor.buffer for tensor in as_tensors(inputs, "inputs")]
    function = lower_schedule(schedule, given, as_name(name, schedule.outputs[0].name), fast_math)
    if after is None:
        return function
    return next(f for f in after_each_pass(function, resolve_target(target)) if f.last_pass == after)


def build(
    what: Schedule | Tensors | Function,
    inputs: Tensors | None = None,
    name: str | None = None,
    fast_math: bool = False,
    *,
    target: Target | str | None = None,
) -> Kernel:
    """Compile a schedule, some outputs or a lowered function, for this CPU or for a lesser one by name."""
    machine = resolve_target(target)
    if isinstance(what, Function):
        function = _as_given(what, inputs, name, fast_math)
    else:
        function = lower(what, inputs, name, fast_math, target=machine)
    raise_certain_failure(function.checks)
    kernel = compile_kernel(for_code_generation(function, machine), machine)
    if not function.sizes:  # whatever the checks will say, they can say now
        kernel.output_shapes(*([cast(Int, n).value for n in buffer.shape] for buffer in function.inputs))
    return kernel


def _as_given(function: Function, inputs: Tensors | None, name: str | None, fast_math: bool) -> Function:
    if function.last_pass:
        raise ArgumentError(
            f"this function shows the loops after the {function.last_pass} pass, and is only for reading. "
            "Build the schedule, or a function that was lowered without after=."
        )
    listed = None if inputs is None else tuple(tensor.buffer for tensor in as_tensors(inputs, "inputs"))
    if listed not in (None, function.inputs, function.inputs + function.outputs):
        raise ArgumentError("a lowered function has its inputs already. Give the list to lower instead.")
    body = loosen_math(function.body) if fast_math else function.body
    return dataclasses.replace(function, name=as_name(name, function.name), body=body)


def simplify(what: Simplified) -> Simplified:
    """Fold constants, collect like terms and cancel in an expression, a statement or a lowered function.

    This is algebra over the real numbers, so a float result may round differently, or lose a NaN.
    """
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
