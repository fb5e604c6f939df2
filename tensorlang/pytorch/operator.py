"""A Function as a custom operator, with its shapes and its backward pass."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from tensorlang.errors import ArgumentError, DefinitionError, TensorlangError
from tensorlang.ir.types import BFLOAT16
from tensorlang.pytorch.functions import ArrayType, Function, Gradient

_LIBRARY = torch.library.Library("tensorlang", "FRAGMENT")
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class TorchFunction(torch.library.CustomOpDef):  # type: ignore[misc]
    """Call it on CPU tensors and Python numbers. `operator` is what PyTorch's dispatcher has."""

    # It has this base only so that `torch.library.opcheck` takes it, and looks for `_opoverload`.
    def __init__(self, function: Function, remake: tuple[Any, ...] = ()) -> None:
        self._function, self._remake = function, remake
        self._title, self._takes_numbers = function.name, function.count is None
        self._dtypes = [None if each is None else _torch_type(each) for each in function.parameters]
        self._gradients: dict[tuple[Any, ...], Gradient] = {}
        self._savers: dict[tuple[int, ...], tuple[Function, Gradient] | None] = {}
        self._backwards: dict[Gradient, TorchFunction] = {}
        # PyTorch caches compiled graphs by the names of their operators, so no other may ever have this one.
        name = f"tl_{re.sub('[^a-zA-Z0-9_]', '_', function.name)}_{os.urandom(6).hex()}"
        _LIBRARY.define(f"{name}{_schema(function)}", tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(name, self._run, "CPU")
        self.operator = self._opoverload = getattr(torch.ops.tensorlang, name).default
        torch.library.register_fake(self.operator, self._fake, lib=_LIBRARY)
        torch.library.register_autograd(
            self.operator, self._backward, setup_context=self._set_up, lib=_LIBRARY
        )

    def __call__(self, *arguments: Any) -> Any:
        count = len(self._dtypes)
        if len(arguments) > count or (len(arguments) < count and not self._takes_numbers):
            raise ArgumentError(f"{self._title} takes {count} arguments, found {len(arguments)}.")
        tensors, numbers = [], []
        for argument, dtype in zip(arguments, self._dtypes):  # noqa: B905  # a function may have defaults
            if isinstance(argument, torch.Tensor):
                tensors.append(argument)
            elif not isinstance(argument, bool | int | float | complex):
                raise ArgumentError(
                    f"{self._title} takes tensors and numbers, found {type(argument).__name__}."
                )
            elif self._takes_numbers:
                tensors.append(None)
                numbers.append(argument)
            else:
                tensors.append(torch.full((), argument, dtype=dtype))
        if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors)):  # PyTorch would take it for 0
            raise DefinitionError(f"{self._title} has no forward-mode derivative. Use torch.autograd.grad.")
        if not torch.compiler.is_compiling() and _is_eager(tensors):
            given = arguments if self._takes_numbers else tensors
            is_recorded = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)
            results = _Eager.apply(self, *given) if is_recorded else _results(self._function, given)
        elif self._takes_numbers:
            results = self.operator(*tensors, *[None] * (count - len(tensors)), numbers or None)
        else:
            return self.operator(*tensors)
        return results[0] if len(results) == 1 else tuple(results)

    def _arguments(self, given: Sequence[Any]) -> Sequence[Any]:
        """As they were in the call: each number goes where there is no tensor."""
        if not self._takes_numbers:
            return given
        count = len(self._dtypes)
        numbers = iter((given[count] or ()) if given[count:] else ())
        return [
            x for each in given[:count] if (x := next(numbers, None) if each is None else each) is not None
        ]

    def _run(self, *given: Any) -> Any:
        results = _results(self._function, self._arguments(given))
        return list(results) if self._takes_numbers else results[0] if len(results) == 1 else results

    def _fake(self, *given: Any) -> Any:
        def described(x: Any) -> Any:
            if isinstance(x, torch.Tensor):
                return ArrayType(tuple(x.shape), _numpy_type(x.dtype))
            return int(x) if isinstance(x, torch.SymInt) else float(x) if isinstance(x, torch.SymFloat) else x

        arguments = self._arguments(given)
        device = next((x.device for x in arguments if isinstance(x, torch.Tensor)), None)
        types = self._function.result_types(list(map(described, arguments)))
        results = [torch.empty(shape, dtype=_torch_type(dtype), device=device) for shape, dtype in types]
        return results if self._takes_numbers else results[0] if len(results) == 1 else tuple(results)

    def _set_up(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        results = [output] if isinstance(output, torch.Tensor) else output
        ctx.save_for_backward(*self._needed(ctx, self._arguments(inputs), results))

    def _needed(self, ctx: Any, arguments: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """The tensors that the backward pass takes first. The rest that it needs goes into the context."""
        ctx.by = _variables(arguments)
        ctx.floats = [n for n, x in enumerate(results) if x.is_floating_point() or x.is_complex()]
        ctx.numbers = [None if isinstance(x, torch.Tensor) else x for x in arguments]
        try:
            kept = self._gradient(ctx).results
        except TensorlangError:  # it is an error only once the gradient is asked for
            kept = ()
        return [*(x if isinstance(x, torch.Tensor) else None for x in arguments), *(results[n] for n in kept)]

    def _gradient(self, ctx: Any) -> Gradient:
        if (key := (ctx.by, len(ctx.numbers), len(ctx.floats))) not in self._gradients:
            self._gradients[key] = self._function.gradient(*key)
        return self._gradients[key]

    def _saving(self, by: tuple[int, ...]) -> tuple[Function, Gradient] | None:
        if by not in self._savers:
            try:
                self._savers[by] = self._function.saving(by)
            except DefinitionError:
                self._savers[by] = None
        return self._savers[by]

    def _backward(self, ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        given = cotangents[0] if self._takes_numbers else cotangents
        found = self._pulled_back(ctx, self._gradient(ctx), ctx.saved_tensors, given)
        return tuple(map(found.get, range(len(ctx.needs_input_grad))))

    def _pulled_back(
        self, ctx: Any, gradient: Gradient, saved: Sequence[Any], cotangents: Sequence[Any]
    ) -> dict[int, Any]:
        if gradient not in self._backwards:
            self._backwards[gradient] = TorchFunction(gradient.function())
        given = [ctx.numbers[n] if x is None else x for n, x in enumerate(saved)]
        # PyTorch's gradient by a complex number is the conjugate of ours.
        found = self._backwards[gradient](*given, *(_conjugate(cotangents[n]) for n in ctx.floats))
        return dict(zip(ctx.by, map(_conjugate, found if isinstance(found, tuple) else [found]), strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake

    def __deepcopy__(self, memo: object) -> TorchFunction:
        return self

    def __repr__(self) -> str:
        return f"<{self._title} as the PyTorch operator {self.operator}>"


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    """Where nothing traces a call, it does without the dispatcher, which takes longer than a small kernel."""

    @staticmethod
    def forward(ctx: Any, layer: TorchFunction, *arguments: Any) -> tuple[Any, ...]:
        ctx.layer, ctx.saving = layer, layer._saving(_variables(arguments))
        found = _results(ctx.saving[0] if ctx.saving else layer._function, arguments)
        results = found[: layer._function.count]
        needed = layer._needed(ctx, arguments, results)
        ctx.count = len(needed)
        ctx.save_for_backward(*needed, *(found[n] for n in (ctx.saving[1].results if ctx.saving else ())))
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        layer, saved, count = ctx.layer, ctx.saved_tensors, len(ctx.numbers)
        if (
            ctx.saving and not torch.is_grad_enabled()
        ):  # a second derivative would take residuals for constants
            found = layer._pulled_back(ctx, ctx.saving[1], saved[:count] + saved[ctx.count :], cotangents)
        else:
            found = layer._pulled_back(ctx, layer._gradient(ctx), saved[: ctx.count], cotangents)
        return None, *map(found.get, range(count))


def _is_eager(tensors: Sequence[Any]) -> bool:
    for each in tensors:
        if each is not None and not (type(each) in _PLAIN and each.is_cpu):
            return False
    is_traced = torch.jit.is_tracing() or torch.overrides.has_torch_function(tensors)
    return not (
        is_traced or torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active()
    )


def _has_tangent(tensor: Any) -> bool:
    return tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None


def _variables(arguments: Sequence[Any]) -> tuple[int, ...]:
    return tuple([n for n, x in enumerate(arguments) if isinstance(x, torch.Tensor) and x.requires_grad])


def _results(function: Function, arguments: Sequence[Any]) -> tuple[Any, ...]:
    results = function(*map(_as_array, arguments))
    return (_as_tensor(results),) if function.count == 1 else tuple(map(_as_tensor, results))


def _schema(function: Function) -> str:
    places = range(len(function.parameters))
    if function.count is None:
        return f"({''.join(f'Tensor? x{n}=None, ' for n in places)}Scalar[]? numbers=None) -> Tensor[]"
    return f"({', '.join(f'Tensor x{n}' for n in places)}) -> ({', '.join(['Tensor'] * function.count)})"


def _conjugate(tensor: Any) -> Any:
    return tensor.conj_physical() if tensor.is_complex() else tensor


def _as_array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype is torch.bfloat16:
        return value.detach().view(torch.int16).numpy().view(BFLOAT16.numpy)
    return value.numpy(force=True)  # it copies only a conjugate that is still to be taken


def _as_tensor(array: Any) -> Any:
    """Row-major, as its fake is."""
    array = np.asarray(array, order="C")
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


@functools.cache
def _torch_type(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)


def _numpy_type(dtype: Any) -> np.dtype[Any]:
    return np.dtype(str(dtype).removeprefix("torch."))
