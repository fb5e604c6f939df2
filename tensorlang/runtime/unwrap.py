"""Calls that the stub can serve once their arguments are plain: DLPack tensors, quantized arrays, names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlang.errors import user_facing
from tensorlang.ir.types import DType
from tensorlang.lang.dlpack import REFUSALS, from_dlpack
from tensorlang.lang.quantized import QuantizedArray, public_array
from tensorlang.runtime.call import Caller
from tensorlang.runtime.fast_call import native_call


class Unwrapper:
    """Does what `caller` does, and leaves it only the calls that need a copy or hold a mistake."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.inputs = len(caller.compiled.inputs)
        self.dtypes = [buffer.dtype for buffer in caller.compiled.arguments]
        self.is_output = [n >= self.inputs for n in range(len(self.dtypes))]

    @functools.cached_property
    def attempt(self) -> Callable[..., Any]:
        return native_call(self.caller, otherwise=lambda *inputs, out, sizes: None)

    @user_facing
    def __call__(
        self, /, *positional: object, out: object = None, sizes: object = None, **named: object
    ) -> Any:
        caller, count = self.caller, self.inputs
        inputs = positional[:count]
        if named or len(inputs) < count:
            left = [buffer.name for buffer in caller.compiled.inputs[len(inputs) :]]
            if out is not None and "out" in left:  # an input of that name comes before the option
                named["out"], out = out, None
            if sizes is not None and "sizes" in left and not isinstance(sizes, dict):
                named["sizes"], sizes = sizes, None
            inputs = tuple(caller.given_inputs(inputs, named))
        outputs = caller.given_outputs(positional[count:], out)
        filled = [output for output in outputs if output is not None]
        if len(filled) in (0, len(outputs)):
            given = [np.asarray(each) if isinstance(each, np.generic) else each for each in inputs] + filled
            plain = tuple(map(_plain, given, self.dtypes, self.is_output))
            if (results := self.attempt(*plain[:count], out=plain[count:] or None, sizes=sizes)) is not None:
                made = results if len(outputs) > 1 else (results,)
                public = filled or list(map(public_array, made, self.dtypes[count:]))
                return tuple(public) if len(public) > 1 else public[0]
        return caller(*inputs, out=tuple(outputs), sizes=sizes)


def _plain(value: object, dtype: DType, is_output: bool) -> object:
    """An array or a number for the stub to judge. It declines anything else."""
    if dtype.is_quantized:
        return value.data if isinstance(value, QuantizedArray) and value.dtype == dtype else None
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return value
    try:
        return from_dlpack(value, to_fill=is_output)
    except REFUSALS:
        return None
