"""Gradients of Tensors, with the checks of what a user has asked for."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlang.autodiff.reverse import Adjoint, place_of, pull_back
from tensorlang.autodiff.terms import new_tensors
from tensorlang.errors import DefinitionError
from tensorlang.ir import make
from tensorlang.ir.definition import is_func
from tensorlang.ir.expr import Buffer, Load
from tensorlang.ir.polynomial import canonical
from tensorlang.ir.printer import label, show_shape
from tensorlang.lang.expression import Element
from tensorlang.lang.func import refuse_as_array
from tensorlang.lang.tensor import Compute, Constant, Tensor, as_tensors


def tensor_gradients(outputs: Any, wrt: Any, cotangent: Any) -> list[Tensor]:
    values, variables = as_tensors(outputs, "what grad differentiates"), as_tensors(wrt, "wrt of grad")
    for tensors, verb in (values, "of"), (variables, "by"):
        for each in tensors:
            if is_func(each.buffer):
                refuse_as_array(each.buffer, f"so there is no gradient {verb} it")
            if not each.buffer.dtype.is_inexact:
                raise DefinitionError(
                    f"there is no gradient {verb} {label(each.name)}, which is {each.buffer.dtype}. "
                    "Only floats and complex numbers have one."
                )
    given = [cotangent] * len(values)
    if isinstance(outputs, tuple | list) and cotangent is not None:
        if not isinstance(cotangent, tuple | list) or len(cotangent) != len(values):
            raise DefinitionError(
                f"the gradient of a list of {len(values)} takes a list of as many cotangents."
            )
        given = list(cotangent)
    pairs = [(each.buffer, _cotangent(each, x)) for each, x in zip(values, given, strict=True)]
    return list(map(Tensor, gradient_buffers(pairs, [each.buffer for each in variables])))


def gradient_buffers(
    cotangents: Sequence[tuple[Buffer, Buffer | None]], wrt: Sequence[Buffer]
) -> list[Buffer]:
    """Each has the type of its tensor."""
    results = []
    adjoints = pull_back([(output, Adjoint(x)) for output, x in cotangents], wrt)
    for variable, (tensor, _) in zip(wrt, adjoints, strict=True):
        if tensor is None or tensor.dtype != variable.dtype:
            place, name = place_of(variable), f"d_{variable.name}"
            wide = tensor and Load(dataclasses.replace(tensor, name=f"{name}_wide"), tuple(dict(place)))
            value = make.cast(variable.dtype, wide) if wide else make.const(0, variable.dtype)
            (tensor,) = new_tensors(name, place, [value])
        results.append(tensor)
    return results


def _cotangent(output: Tensor, given: Any) -> Buffer | None:
    name, shape = label(output.name), show_shape(output.shape)
    if given is None:
        if output.ndim:
            raise DefinitionError(
                f"{name} has shape {shape}, so its gradient needs cotangent=, a tensor of that shape. "
                f"Or take the gradient of a scalar, such as {name}.sum()."
            )
        return None
    if isinstance(given, np.ndarray):
        given = Constant(given, "cotangent")
    elif not isinstance(given, Element | int | float | complex | np.generic):
        raise DefinitionError(f"the cotangent of {name} must be a tensor, found {type(given).__name__}.")
    if not isinstance(given, Tensor) or given.ndim == 0:
        return Compute(output.shape, lambda *i: given, "cotangent").buffer
    if is_func(given.buffer):
        refuse_as_array(given.buffer, "so it is no cotangent")
    if list(map(canonical, given.buffer.shape)) != list(map(canonical, output.buffer.shape)):
        raise DefinitionError(
            f"{name} has shape {shape}, but its cotangent {label(given.name)} has {show_shape(given.shape)}."
        )
    return given.buffer
