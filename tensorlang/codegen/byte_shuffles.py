"""Gathers as x86's byte shuffles, which beat a load for each lane: from a small table, or from near by."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tensorlang.codegen import arithmetic
from tensorlang.codegen.memory import Address
from tensorlang.codegen.writer import Value, Writer, vector_type
from tensorlang.ir.expr import Buffer, Cast, Expr, Int
from tensorlang.ir.types import UINT8
from tensorlang.target import Target

_ROW = 16  # bytes that one shuffle picks from
_GROUP = 4  # lanes of 32 bits in that many
_SHUFFLES = {16: "llvm.x86.ssse3.pshuf.b.128", 32: "llvm.x86.avx2.pshuf.b", 64: "llvm.x86.avx512.pshuf.b.512"}


def byte_codes(buffer: Buffer, index: Expr, target: Target) -> Expr | None:
    """The bytes that `index` is made of, if `look_up` can serve that load."""
    is_table = buffer.dtype.bits == 8 and buffer.shape == (Int(256),) and not buffer.strides
    if not (is_table and target.shuffles_bytes and index.lanes % _ROW == 0):
        return None
    return index.value if isinstance(index, Cast) and index.value.dtype == UINT8 else None


def look_up(out: Writer, table: Value, codes: Value) -> Value:
    width = max(n for n in _SHUFFLES if n <= out.target.vector_bytes and codes.lanes % n == 0)
    rows = [out.load(out.offset(table, "i8", start), "i8", _ROW) for start in range(0, 256, _ROW)]
    rows = [arithmetic.shuffle(out, [row], [n % _ROW for n in range(width)]) for row in rows]
    codes = out.freeze(codes)
    parts = [
        _look_up_register(out, rows, arithmetic.shuffle(out, [codes], range(start, start + width)))
        for start in range(0, codes.lanes, width)
    ]
    return arithmetic.shuffle(out, parts, range(codes.lanes))


def _look_up_register(out: Writer, rows: list[Value], codes: Value) -> Value:
    """A shuffle reads a code's low four bits, and gives 0 if its top bit is set. The other three select."""

    def pick(row: Value, by: Value) -> Value:
        return out.call(_SHUFFLES[codes.lanes], [row, by], "i8", codes.lanes)

    flipped = out.op("xor", codes, -128)
    found = [out.op("or", pick(rows[n], codes), pick(rows[n + 8], flipped)) for n in range(8)]
    for bit in (4, 5, 6):
        is_set = out.compare("slt", out.op("shl", codes, 7 - bit), 0)
        found = [out.select(is_set, odd, even) for even, odd in zip(found[::2], found[1::2], strict=True)]
    return found[0]


def may_lie_together(access: Address, index: Expr, target: Target) -> bool:
    """Whether `index` is one coordinate times a scale, as in resampling, so that neighbours read near by."""
    is_scaled = isinstance(index, Cast) and index.value.dtype.bits <= 32 and not index.reads_memory
    fits = access.itemsize <= 4 and 0 < access.scale * access.itemsize <= 4
    return is_scaled and fits and target.shuffles_bytes and access.lanes % _GROUP == 0


def gather_nearby(out: Writer, access: Address, room: Value, gather: Callable[[], Value]) -> Value:
    """Pick each four lanes from one load, if they all lie in it. `room` counts from `first` on."""
    assert access.offsets is not None
    lanes, size = access.lanes, access.itemsize
    offsets = out.freeze(out.resize(access.offsets, "i32", access.offset_type.is_signed))
    gaps = out.op("sub", offsets, arithmetic.shuffle(out, [offsets], [n - n % _GROUP for n in range(lanes)]))
    is_near = out.compare("ule", gaps, (_ROW // size - 1) // access.scale)
    firsts = (out.lane(offsets, lane) for lane in range(0, lanes, _GROUP))
    starts = [out.op("mul", out.resize(x, "i64", access.offset_type.is_signed), access.scale) for x in firsts]
    last = functools.reduce(lambda a, b: out.intrinsic("smax", a, b), starts)
    has_room = out.compare("sle", last, out.op("sub", room, _ROW // size))
    near, far, after = out.label("near"), out.label("far"), out.label("after")
    is_far = out.op("or", out.any_lane(out.op("xor", is_near, -1)), out.op("xor", has_room, -1))
    out.branch(is_far, far, near, unlikely=True)

    out.begin(near)
    windows = [out.load(out.offset(access.first, access.element, start), "i8", _ROW) for start in starts]
    spread, bytes_in_order = (0x01010101 >> 8 * (4 - size)), 0x03020100
    picks = out.op("add", out.op("mul", gaps, access.scale * size * spread), bytes_in_order)
    picked = _pick_bytes(
        out, arithmetic.shuffle(out, windows, range(4 * lanes)), _as(out, picks, "i8", 4 * lanes)
    )
    found = _as(out, out.resize(_as(out, picked, "i32", lanes), f"i{8 * size}"), access.element, lanes)
    out.jump(after)

    out.begin(far)
    gathered, end = gather(), out.block
    out.jump(after)
    out.begin(after)
    return out.value(f"phi {found.type} [{found.text}, %{near}], [{gathered.text}, %{end}]", *found[1:3])


def _as(out: Writer, value: Value, element: str, lanes: int) -> Value:
    return out.value(f"bitcast {value} to {vector_type(element, lanes)}", element, lanes)


def _pick_bytes(out: Writer, rows: Value, picks: Value) -> Value:
    width = max(n for n in _SHUFFLES if n <= out.target.vector_bytes and picks.lanes % n == 0)
    parts = [
        out.call(
            _SHUFFLES[width],
            [arithmetic.shuffle(out, [x], range(n, n + width)) for x in (rows, picks)],
            "i8",
            width,
        )
        for n in range(0, picks.lanes, width)
    ]
    return arithmetic.shuffle(out, parts, range(picks.lanes))
