"""A loaded kernel as plain data, with its constants as its setup left them."""

from __future__ import annotations

import dataclasses

import numpy as np

from tensorlang.ir.arrays import Array
from tensorlang.ir.plain import storable
from tensorlang.runtime.compiled import Compiled
from tensorlang.runtime.kernel import LoadedKernel


@storable
@dataclasses.dataclass(frozen=True, eq=False)
class KernelImage:
    compiled: Compiled  # without its LLVM IR, which is most of its text
    constants: tuple[tuple[int, Array], ...]  # those that a call reads, each after its place
    prepared: tuple[Array, ...]
    advice: str

    @staticmethod
    def of(kernel: LoadedKernel) -> KernelImage:
        code, compiled = kernel._caller.code, kernel._compiled
        driver, *nests = (dataclasses.replace(x, llvm_ir="") for x in (compiled.driver, *compiled.nests))
        bare = dataclasses.replace(compiled, driver=driver, nests=tuple(nests))
        constants = tuple((place, code.constants[place]) for place in compiled.called_constants)
        return KernelImage(bare, constants, tuple(code.prepared), kernel._caller.advice)

    def load(self) -> LoadedKernel:
        given, unused = dict(self.constants), np.empty(0)
        arrays = [given.get(place, unused) for place in range(max(self.compiled.constants, default=-1) + 1)]
        kernel = LoadedKernel(self.compiled, arrays, prepared=self.prepared)
        kernel._caller.advice = self.advice
        return kernel
