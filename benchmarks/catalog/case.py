"""A definition with its sizes and data, and the program that it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import tensorlang as tl
from benchmarks.definitions import Definition, define
from benchmarks.harness import data
from benchmarks.harness.job import Array
from benchmarks.workloads import FAST_MATH, Operand, Workload

IMAGE = {"h": 1536, "w": 2560}
_SMALL_SIZES = 16, 24, 32, 8


class Program(NamedTuple):
    outputs: list[tl.Tensor]
    inputs: list[tl.Tensor]
    arrays: list[Array]  # one for each input
    options: dict[str, Any]  # the keywords of `tl.build`


@dataclass(frozen=True)
class Case:
    """The definition says what the shapes and types are. An input that is named `image` holds a photo."""

    define: Callable[..., Definition]
    sizes: dict[str, int]
    reference: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    spans: dict[str, Any] = field(default_factory=dict)  # by input; a bound may be the name of a size
    tolerance: float = 1e-5
    dims: tuple[str, ...] = ()
    small: dict[str, int] = field(default_factory=dict)  # for tests, where the usual small sizes will not do

    def workload(self, small: bool = False) -> Workload:
        sizes = self.sizes
        if small:
            sizes = {name: min(sizes[name], most) for name, most in zip(sizes, _SMALL_SIZES, strict=False)}
            sizes |= self.small
        output, inputs, _ = self.define(**sizes, **self.options)
        first, *others = output if isinstance(output, list) else [output]
        stack = (1 + len(others),) if others else ()
        return Workload(
            self.define.__name__,
            sizes,
            tuple(self._operand(tensor, sizes) for tensor in inputs),
            Operand((*stack, *map(int, first.shape)), str(first.dtype)),
            self.tolerance,
            options=self.options,
            module=self.define.__module__,
            dims=self.dims,
            reference=self.reference,
        )

    def _operand(self, tensor: tl.Tensor, sizes: dict[str, int]) -> Operand:
        dtype = np.dtype(str(tensor.dtype))
        pattern = {"image": "photo", "offsets": "offsets"}.get(tensor.name, "")
        if tensor.name in self.spans:
            span = tuple(sizes.get(bound, bound) for bound in self.spans[tensor.name])
        elif dtype.kind in "iu":
            span = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
        else:
            span = (0, 1) if pattern else None
        return Operand(tuple(map(int, tensor.shape)), dtype.name, span, pattern=pattern)


def program_of(workload: Workload, arrays: Sequence[Array] | None = None, symbolic: bool = False) -> Program:
    """Whatever is symbolic gets its size as a hint."""
    arrays = data.make_inputs(workload) if arrays is None else arrays
    output, inputs, _ = define(workload, arrays, symbolic)
    options: dict[str, Any] = {"fast_math": workload.op in FAST_MATH}
    if dims := workload.sizes if symbolic else workload.dims:
        options["sizes"] = {name: workload.sizes[name] for name in dims}
    fed = [array for array, operand in zip(arrays, workload.operands, strict=True) if not operand.constant]
    return Program(output if isinstance(output, list) else [output], inputs, fed, options)
