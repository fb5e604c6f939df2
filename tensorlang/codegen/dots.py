"""The instructions that add several narrow products to each 32-bit lane."""

from __future__ import annotations

import functools

from tensorlang.codegen.arithmetic import in_registers
from tensorlang.codegen.writer import Value, Writer, constant
from tensorlang.ir.types import INT16, DType

_PAIRS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_BYTE_PAIRS = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}


def dot(out: Writer, start: Value, a: Value, b: Value, first_type: DType) -> Value:
    """`first_type` is that of `a`. The target has an instruction for it and the type of `b`."""
    group = 32 // first_type.bits
    total, *words = out.broadcast(start, *(out.reinterpret(x, "i32", x.lanes // group) for x in (a, b)))
    return in_registers(out, total, functools.partial(_one_register, first_type=first_type), *words)


def _one_register(out: Writer, total: Value, a: Value, b: Value, first_type: DType) -> Value:
    lanes = total.lanes
    if first_type.bits == 16:  # LLVM joins this with the addition, where one instruction does both
        halves = [out.reinterpret(each, "i16", 2 * lanes) for each in (a, b)]
        return out.op("add", total, out.call(f"llvm.x86.{_PAIRS[lanes]}", halves, "i32", lanes))
    if out.target.is_x86:
        unsigned_first = [b, a] if first_type.is_signed else [a, b]
        if not out.target.dots_bytes:
            factors = [out.reinterpret(each, "i8", 4 * lanes) for each in unsigned_first]
            pairs = out.call(f"llvm.x86.{_BYTE_PAIRS[lanes]}", factors, "i16", 2 * lanes)
            return _one_register(out, total, pairs, constant(1, "i16", 2 * lanes), INT16)
        return out.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", [total, *unsigned_first], "i32", lanes)
    name = f"llvm.aarch64.neon.{'s' if first_type.is_signed else 'u'}dot.v4i32.v16i8"
    return out.call(name, [total, *(out.reinterpret(each, "i8", 16) for each in (a, b))], "i32", lanes)
