"""What an operator needs of the code behind it: its results, their types ahead of time, and its gradient."""

from __future__ import annotations

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlang.api.build import build
from tensorlang.auto.hints import usual_bytes, usual_sizes
from tensorlang.autodiff.tensors import gradient_buffers
from tensorlang.compiler.recipe import program_of
from tensorlang.errors import ArgumentError, DefinitionError
from tensorlang.executor.model import Model
from tensorlang.gradients import Variables
from tensorlang.graph.gradients import gradient_graph
from tensorlang.ir.compose import redefine
from tensorlang.ir.definition import Formula, Input, producers_of, tensors_behind
from tensorlang.ir.expr import Buffer, Var
from tensorlang.ir.printer import label
from tensorlang.ir.program import Recipe
from tensorlang.ir.stmt import Function as Loops
from tensorlang.ir.traverse import postorder
from tensorlang.jit import Jitted, jit
from tensorlang.kernel import Kernel
from tensorlang.lang.expression import array_tracer
from tensorlang.reference.sizes import size_at
from tensorlang.schedule.body import is_window, reductions_in
from tensorlang.tracing.control.syntax import with_control_flow
from tensorlang.tracing.operands import as_traced
from tensorlang.tracing.pytree import tree_map
from tensorlang.tracing.traced_call import Invocation, TracedCall

_MOST_STARRED = 16  # arguments, for a function that takes any number


class ArrayType(NamedTuple):
    shape: tuple[Any, ...]  # PyTorch's symbolic integers among them
    dtype: np.dtype[Any]


class Function(abc.ABC):
    """From arrays and numbers to new row-major arrays."""

    name: str
    parameters: Sequence[np.dtype[Any] | None]  # the type of each that has one
    count: int | None  # of its results, if every call has as many

    @abc.abstractmethod
    def __call__(self, *arguments: Any) -> Any:
        """An array, or a sequence of them."""

    @abc.abstractmethod
    def result_types(self, arguments: Sequence[Any]) -> list[ArrayType]:
        """Each array is given as its ArrayType."""

    @abc.abstractmethod
    def gradient(self, by: tuple[int, ...], arguments: int, cotangents: int) -> Gradient:
        """By the arguments at those positions."""

    def saving(self, by: tuple[int, ...]) -> tuple[Function, Gradient] | None:
        """The same with more results after its own, and a gradient that reads those to save work."""
        return None


class Gradient(NamedTuple):
    """The function takes the arguments, some of the results, and a cotangent for each float result."""

    function: Callable[[], Function]  # which compiles it
    results: tuple[int, ...] = ()


class OfKernel(Function):
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.compiled = kernel, kernel._compiled
        self.name, self.count = self.compiled.name, len(self.compiled.outputs)
        self.parameters = [buffer.dtype.numpy for buffer in self.compiled.inputs]
        for buffer in (each for each in self.compiled.arguments if each.dtype.is_quantized):
            raise ArgumentError(f"to_torch takes no quantized arrays, but {label(buffer.name)} is one.")
        bound = {size for buffer in self.compiled.inputs for size in buffer.shape}
        for size in (each for each in self.compiled.dims if each not in bound):
            raise ArgumentError(
                f"{label(self.name)} has a Dim, {size}, that is no axis of an input, so PyTorch cannot give "
                "it. Build the kernel with a number in its place."
            )

    def __call__(self, *arguments: Any) -> Any:
        return self.kernel(*arguments)

    def result_types(self, arguments: Sequence[ArrayType]) -> list[ArrayType]:
        sizes: dict[Var, Any] = {}
        for buffer, (shape, dtype) in zip(self.compiled.inputs, arguments, strict=True):
            if (len(shape), dtype) != (len(buffer.shape), buffer.dtype.numpy):
                raise ArgumentError(
                    f"input {label(buffer.name)} must be {buffer.dtype} of rank {len(buffer.shape)}, "
                    f"found {dtype} of rank {len(shape)}."
                )
            sizes = {
                size: n for size, n in zip(buffer.shape, shape, strict=True) if isinstance(size, Var)
            } | sizes
        outputs = self.compiled.outputs
        return [ArrayType(tuple(size_at(size, sizes) for size in x.shape), x.dtype.numpy) for x in outputs]

    def gradient(self, by: tuple[int, ...], arguments: int, cotangents: int) -> Gradient:
        kernel, target = self.kernel, self.compiled.target
        name = f"d_{self.name}"
        if isinstance(kernel, Model):
            graph, sizes = gradient_graph(kernel.graph, by), dict(kernel._program.sizes)
            return Gradient(
                lambda: OfKernel(build(graph, None, name, kernel._fast_math, sizes=sizes, target=target))
            )
        if isinstance(outputs := kernel._recipe.what, Loops):
            raise DefinitionError(
                f"{label(self.name)} was built from its loops, which have no gradient. Build its Schedule."
            )
        return self._reading(outputs, *self._gradients(outputs, by))

    def saving(self, by: tuple[int, ...]) -> tuple[Function, Gradient] | None:
        """A schedule of the user's stays as it is."""
        if isinstance(self.kernel, Model) or (recipe := self.kernel._recipe).steps is not None:
            return None
        if isinstance(outputs := recipe.what, Loops):
            return None
        found, cotangents = self._gradients(outputs, by)
        arguments = [*self.kernel._program.inputs, *outputs]
        if not (residuals := _residuals(found, cotangents, arguments, dict(recipe.sizes))):
            return None
        forward = self._built(dataclasses.replace(recipe, what=(*outputs, *residuals)))
        return forward, self._reading((*outputs, *residuals), found, cotangents)

    def _gradients(self, outputs: Sequence[Buffer], by: Sequence[int]) -> tuple[list[Buffer], list[Buffer]]:
        """With the cotangents that they read."""
        given = [(x, Buffer(f"d_{x.name}", x.dtype, x.shape, Input())) for x in outputs if x.dtype.is_inexact]
        return gradient_buffers(given, [self.kernel._program.inputs[n] for n in by]), [x for _, x in given]

    def _reading(self, outputs: Sequence[Buffer], found: list[Buffer], cotangents: list[Buffer]) -> Gradient:
        """It reads the results that it needs, which PyTorch has kept, and computes the rest again."""
        copies = {x: dataclasses.replace(x, source=Input()) for x in outputs if isinstance(x.source, Formula)}
        redefine(found, copies)
        what = tuple(copies.get(each, each) for each in found)
        read = set(tensors_behind(what))
        results = tuple(outputs.index(x) for x in dict.fromkeys(outputs) if copies.get(x) in read)
        taken = (*self.kernel._program.inputs, *(copies[outputs[n]] for n in results), *cotangents)
        changes: dict[str, Any] = {"name": f"d_{self.name}", "what": what, "inputs": taken, "steps": None}
        return Gradient(lambda: self._built(dataclasses.replace(self.kernel._recipe, **changes)), results)

    def _built(self, recipe: Recipe) -> OfKernel:
        recipe = dataclasses.replace(recipe, inputs=recipe.inputs or self.kernel._program.inputs)
        return OfKernel(Kernel(program_of(recipe), self.compiled.target))


def _residuals(
    gradients: Sequence[Buffer],
    cotangents: Sequence[Buffer],
    arguments: Sequence[Buffer],
    hints: dict[str, int],
) -> list[Buffer]:
    """What the gradients read that takes loops to compute, and no more memory than the arguments."""
    tensors, late = tensors_behind(gradients), {*cotangents, *gradients}
    dims = {var for each in (*tensors, *arguments) for size in each.shape for var in size.variables}
    sizes = usual_sizes(dims, [*tensors, *arguments], hints)
    most, worthwhile = sum(usual_bytes(each, sizes) for each in arguments), set[Buffer]()
    for tensor in tensors:
        if not late.isdisjoint(producers_of(tensor)):
            late.add(tensor)
        elif isinstance(formula := tensor.source, Formula) and not (formula.is_func or tensor in late):
            is_costly = formula.states or not all(map(is_window, reductions_in([formula.value])))
            if is_costly and tensor.dtype.is_inexact and usual_bytes(tensor, sizes) <= most:
                worthwhile.add(tensor)
    kept = worthwhile.union(arguments)
    reached = postorder(gradients, lambda tensor: () if tensor in kept else producers_of(tensor))
    return [each for each in reached if each in worthwhile and each not in arguments]


class OfJitted(Function):
    count = None

    def __init__(self, function: Jitted, most_arguments: int | None = None) -> None:
        self.function, self.name = function, getattr(function, "__name__", "function")
        self.parameters = [None] * (most_arguments or _most_arguments(function))

    def __call__(self, *arguments: Any) -> Any:
        arrays = [each for each in arguments if isinstance(each, np.ndarray)]
        for array in arrays:  # PyTorch is told that no argument changes
            array.flags.writeable = False
        results: list[Any] = []
        for result in map(np.asarray, _leaves(self.function(*arguments))):
            is_own = result.flags.writeable and result.flags.c_contiguous
            is_own = is_own and not any(np.may_share_memory(result, each) for each in results)
            results.append(result if is_own else result.copy())
        return results

    def result_types(self, arguments: Sequence[Any]) -> list[ArrayType]:
        given = [
            np.empty(tuple(map(int, x.shape)), x.dtype) if isinstance(x, ArrayType) else x for x in arguments
        ]
        types: list[ArrayType] = []
        TracedCall.first(Invocation(self._around(_note_types, types), tuple(given), {}))
        return types

    def gradient(self, by: tuple[int, ...], arguments: int, cotangents: int) -> Gradient:
        backward = self._around(_backward, by, arguments)
        backward.__name__ = f"d_{self.name}"
        return Gradient(
            lambda: OfJitted(jit(backward, fast_math=self.function._code.fast_math), arguments + cotangents)
        )

    def _around(self, caller: Callable[..., Any], *given: Any) -> Any:
        """A trace takes the code of the module that this unwraps to for the user's."""
        partial: Any = functools.partial(caller, self.function, *given)
        partial.__wrapped__, partial.__signature__ = self.function, inspect.signature(partial)
        return partial


def _most_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a builtin
        return _MOST_STARRED
    return sum(_MOST_STARRED if x.kind is x.VAR_POSITIONAL else x.kind < x.VAR_POSITIONAL for x in parameters)


def _leaves(returned: Any) -> list[Any]:
    if type(returned) is np.ndarray:
        return [returned]
    if type(returned) in (tuple, list) and set(map(type, returned)) == {np.ndarray}:
        return list(returned)
    leaves: list[Any] = []
    tree_map(returned, lambda leaf, _: leaves.append(leaf))
    if any(isinstance(leaf, str | bytes | None) for leaf in leaves):
        raise DefinitionError("a function for PyTorch returns only arrays and numbers.")
    return leaves


def _traced_results(function: Callable[..., Any], arguments: Sequence[Any]) -> list[Any]:
    trace: Any = array_tracer.get()
    return [as_traced(trace, leaf) for leaf in _leaves(with_control_flow(trace, function)(*arguments))]


def _note_types(function: Callable[..., Any], types: list[ArrayType], /, *arguments: Any) -> None:
    types[:] = (ArrayType(each.shape, each.dtype) for each in _traced_results(function, arguments))


def _backward(function: Callable[..., Any], by: tuple[int, ...], count: int, /, *given: Any) -> Any:
    variables = Variables(array_tracer.get(), function, given[:count], by)
    results = [x for x in _traced_results(function, variables.arguments) if x.node.type.element.is_inexact]
    return variables.gradients(list(zip(results, given[count:], strict=True)))
