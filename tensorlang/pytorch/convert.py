"""`tl.to_torch`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tensorlang.errors import ArgumentError, user_facing
from tensorlang.jit import Jitted
from tensorlang.kernel import Kernel
from tensorlang.pytorch.functions import OfJitted, OfKernel


@user_facing
def to_torch(kernel: Kernel | Jitted) -> Callable[..., Any]:
    """A kernel, a built graph or a jitted function as an operator of PyTorch, with its backward pass.

    It takes CPU tensors and Python numbers by position, and gives a tensor or a tuple of them.

    >>> import torch
    >>> cube = tl.to_torch(tl.jit(lambda x: x**3))
    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
    >>> torch.autograd.grad(cube(x).sum(), x)
    (tensor([ 3., 12.]),)
    """
    if not isinstance(kernel, Kernel | Jitted):
        advice = "Put @tl.jit on it." if callable(kernel) else "Build it with tl.build."
        raise ArgumentError(
            f"to_torch takes a kernel, a built graph or a jitted function, "
            f"found {type(kernel).__name__}. {advice}"
        )
    return _registered(kernel)


@functools.cache  # PyTorch keeps each operator for good
def _registered(kernel: Kernel | Jitted) -> Callable[..., Any]:
    function = OfKernel(kernel) if isinstance(kernel, Kernel) else OfJitted(kernel)
    try:
        from tensorlang.pytorch.operator import TorchFunction
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("tl.to_torch needs PyTorch: pip install torch", name=error.name) from None
    return TorchFunction(function, (to_torch, (kernel,)))
