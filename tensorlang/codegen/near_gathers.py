"""A gather whose lanes read near each other, as in resampling, is a few loads and x86's byte shuffles."""

from __future__ import annotations

from tensorlang.codegen import arithmetic
from tensorlang.codegen.byte_shuffles import ROW, pick_bytes
from tensorlang.codegen.memory import Address
from tensorlang.codegen.writer import Value, Writer, integers
from tensorlang.lowering.gathers import Windows, windows_for

_REGISTER = 64  # bytes, where a shuffle can cross all of them


def gather_nearby(out: Writer, address: Address, starts: Value) -> Value:
    """Lowering has made sure that each few lanes lie in one window, and that the buffer holds all of it."""
    lanes, size = address.lanes, address.itemsize
    windows = windows_for(lanes, address.scale * size, address.run * size, out.target)
    assert windows and address.offsets is not None
    gaps = out.op("sub", address.offsets, starts)
    pointers = address._replace(offsets=starts).pointers(out, range(0, lanes, windows.lanes))
    if windows.size == ROW:
        picked = _from_rows(out, address, pointers, gaps)
    elif size == 4 and address.run == 1 and windows == (16, 2 * _REGISTER):
        picked = _words_from_registers(out, address, pointers, gaps)
    else:
        picked = _from_registers(out, address, pointers, gaps, windows)
    return out.reinterpret(picked, address.element, lanes * address.run)


def _from_rows(out: Writer, address: Address, pointers: list[Value], gaps: Value) -> Value:
    """Each lane gets the four bytes from its own on, and keeps those that it needs."""
    lanes = address.lanes
    rows = arithmetic.shuffle(out, [out.load(pointer, "i8", ROW) for pointer in pointers], range(4 * lanes))
    picks = out.op("add", out.op("mul", gaps, address.scale * address.itemsize * 0x01010101), 0x03020100)
    picked = out.reinterpret(pick_bytes(out, rows, out.reinterpret(picks, "i8", 4 * lanes)), "i32", lanes)
    return out.resize(picked, f"i{8 * address.itemsize * address.run}")


def _words_from_registers(out: Writer, address: Address, pointers: list[Value], gaps: Value) -> Value:
    parts, words = [], out.op("mul", gaps, address.scale)
    for n, pointer in enumerate(pointers):
        picks = arithmetic.shuffle(out, [words], range(16 * n, 16 * n + 16))
        low, high = (out.load(out.offset(pointer, "i32", at), "i32", 16) for at in (0, 16))
        parts.append(out.call("llvm.x86.avx512.vpermi2var.d.512", [low, picks, high], "i32", 16))
    return arithmetic.shuffle(out, parts, range(address.lanes))


def _from_registers(
    out: Writer, address: Address, pointers: list[Value], gaps: Value, windows: Windows
) -> Value:
    taken, parts = address.run * address.itemsize, []
    firsts = out.op("mul", gaps, address.scale * address.itemsize)
    firsts = out.reinterpret(firsts, "i8", 4 * address.lanes)
    places = [divmod(byte % (windows.lanes * taken), taken) for byte in range(_REGISTER)]
    for n, pointer in enumerate(pointers):
        picks = arithmetic.shuffle(out, [firsts], [4 * (n * windows.lanes + lane) for lane, _ in places])
        picks = out.op("add", picks, integers([byte for _, byte in places], "i8"))
        operands = [out.load(pointer, "i8", _REGISTER), picks]
        if windows.size > _REGISTER:
            operands.append(out.load(out.offset(pointer, "i8", _REGISTER), "i8", _REGISTER))
        name = "vpermi2var" if windows.size > _REGISTER else "permvar"
        picked = out.call(f"llvm.x86.avx512.{name}.qi.512", operands, "i8", _REGISTER)
        parts.append(arithmetic.shuffle(out, [picked], range(windows.lanes * taken)))
    return arithmetic.shuffle(out, parts, range(address.lanes * taken))
