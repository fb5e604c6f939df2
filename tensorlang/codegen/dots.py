"""The instructions that add several narrow products to each 32-bit lane."""

from __future__ import annotations

from tensorlang.codegen.arithmetic import shuffle
from tensorlang.codegen.writer import Value, Writer
from tensorlang.ir.types import DType

_PAIRS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def dot(out: Writer, start: Value, a: Value, b: Value, first_type: DType) -> Value:
    """`first_type` is that of `a`. The target has an instruction for it and the type of `b`."""
    group = 32 // first_type.bits
    words = out.broadcast(start, *(out.reinterpret(each, "i32", each.lanes // group) for each in (a, b)))
    count = words[0].lanes
    width = min(max(1 << (count - 1).bit_length(), 4), out.target.vector_bytes // 4)
    registers = []
    for begin in range(0, count, width):
        picks = [min(lane, count - 1) for lane in range(begin, begin + width)]
        total, x, y = words if count == width else (shuffle(out, [each], picks) for each in words)
        registers.append(_one_register(out, total, x, y, first_type))
    return registers[0] if count == width else shuffle(out, registers, range(count))


def _one_register(out: Writer, total: Value, a: Value, b: Value, first_type: DType) -> Value:
    lanes = total.lanes
    if first_type.bits == 16:  # LLVM joins this with the addition, where one instruction does both
        halves = [out.reinterpret(each, "i16", 2 * lanes) for each in (a, b)]
        return out.op("add", total, out.call(f"llvm.x86.{_PAIRS[lanes]}", halves, "i32", lanes))
    if out.target.is_x86:
        unsigned_first = [b, a] if first_type.is_signed else [a, b]
        return out.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", [total, *unsigned_first], "i32", lanes)
    name = f"llvm.aarch64.neon.{'s' if first_type.is_signed else 'u'}dot.v4i32.v16i8"
    return out.call(name, [total, *(out.reinterpret(each, "i8", 16) for each in (a, b))], "i32", lanes)
