"""The machine's own limits: nothing but multiply-adds, or nothing but a copy, in explicit vector code."""

from __future__ import annotations

from typing import Any

import numba
from llvmlite import binding, ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from benchmarks.harness.job import Array, Call, Job

_FEATURES = binding.get_host_cpu_features()
_LANES = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4
_VECTOR = ir.VectorType(ir.FloatType(), _LANES)
_CHAINS = 12 if "sse2" in _FEATURES else 24  # enough to hide the latency, and few enough to stay in registers


def _vector_at(builder: Any, address: Any, number: Any) -> Any:
    return builder.gep(builder.inttoptr(address, _VECTOR.as_pointer()), [number])


@intrinsic
def _multiply_add(typing: Any, address: Any, steps: Any) -> Any:
    """Run independent chains that start from the ones at `address`, then put ones back."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        slots = [_vector_at(builder, arguments[0], ir.IntType(64)(n)) for n in range(_CHAINS)]
        chains = [cgutils.alloca_once_value(builder, builder.load(slot)) for slot in slots]
        half = ir.Constant(_VECTOR, [0.5] * _LANES)
        with cgutils.for_range(builder, arguments[1]):
            for chain in chains:
                product = builder.fmul(builder.load(chain), half, flags=["contract"])
                builder.store(builder.fadd(product, half, flags=["contract"]), chain)
        for chain, slot in zip(chains, slots, strict=True):
            builder.store(builder.load(chain), slot)

    return types.void(address, steps), emit


@intrinsic(prefer_literal=True)
def _move(typing: Any, target: Any, source: Any, vectors: Any, streaming: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        with cgutils.for_range(builder, arguments[2]) as loop:
            # An opaque index, or LLVM would turn the loop into a call of memcpy.
            word = loop.index.type
            index = builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [loop.index], side_effect=False)
            to, start = (_vector_at(builder, address, index) for address in arguments[:2])
            store = builder.store(builder.load(start), to)
            if streaming.literal_value:
                store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(target, source, vectors, streaming), emit


@numba.njit(parallel=True, cache=True)
def _spin(ones: Array, threads: int, steps: int) -> None:
    for thread in prange(threads):
        _multiply_add(ones[thread].ctypes.data, steps)


@numba.njit(parallel=True, cache=True)
def _copy(out: Array, x: Array, streaming: bool) -> None:
    vectors = x.shape[1] // _LANES
    for row in prange(len(x)):
        if streaming:
            _move(out[row].ctypes.data, x[row].ctypes.data, vectors, True)
        else:
            _move(out[row].ctypes.data, x[row].ctypes.data, vectors, False)


def peak(job: Job) -> Call:
    job.out[...] = job.inputs[0]
    steps = job.workload.flops // (2 * _LANES * _CHAINS * job.threads)
    return Call(lambda: _spin(job.out, job.threads, steps))


def copy(job: Job) -> Call:
    return Call(lambda: _copy(job.out, job.inputs[0], False))


def streaming_copy(job: Job) -> Call:
    return Call(lambda: _copy(job.out, job.inputs[0], True))
