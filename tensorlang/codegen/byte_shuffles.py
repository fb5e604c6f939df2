"""Look-ups in a table of 256 bytes as x86's byte shuffles, which beat a load for each lane."""

from __future__ import annotations

from tensorlang.codegen import arithmetic
from tensorlang.codegen.writer import Value, Writer
from tensorlang.ir.expr import Buffer, Cast, Expr, Int
from tensorlang.ir.types import UINT8
from tensorlang.target import Target

ROW = 16  # bytes that one shuffle picks from
_SHUFFLES = {16: "llvm.x86.ssse3.pshuf.b.128", 32: "llvm.x86.avx2.pshuf.b", 64: "llvm.x86.avx512.pshuf.b.512"}


def byte_codes(buffer: Buffer, index: Expr, target: Target) -> Expr | None:
    """The bytes that `index` is made of, if `look_up` can serve that load."""
    is_table = buffer.dtype.bits == 8 and buffer.shape == (Int(256),) and not buffer.strides
    if not (is_table and target.shuffles_bytes and index.lanes % ROW == 0):
        return None
    return index.value if isinstance(index, Cast) and index.value.dtype == UINT8 else None


def look_up(out: Writer, table: Value, codes: Value) -> Value:
    width = max(n for n in _SHUFFLES if n <= out.target.vector_bytes and codes.lanes % n == 0)
    rows = [out.load(out.offset(table, "i8", start), "i8", ROW) for start in range(0, 256, ROW)]
    rows = [arithmetic.shuffle(out, [row], [n % ROW for n in range(width)]) for row in rows]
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


def pick_bytes(out: Writer, rows: Value, picks: Value) -> Value:
    """Each from the row of bytes that it lies in."""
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
