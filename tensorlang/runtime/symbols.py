"""The names under which debuggers and profilers see generated code. LLVM itself tells gdb of each object."""

from __future__ import annotations

import os
import re
import struct
import sys
from collections.abc import Iterable, Iterator

_MOST_LETTERS = 20  # the rest of a symbol is still its own
_SECTION, _SYMBOL = struct.Struct("<4xI16xQQI20x"), struct.Struct("<IBxHQQ")  # of ELF
_SYMBOL_TABLE, _FUNCTION = 2, 2


def named_for(kernel: str, symbols: Iterable[str]) -> dict[str, str]:
    """Nests are cached with no name of the user's. Each new name is as long as the old, to take its place."""
    stem = re.sub(r"\W", "_", kernel, flags=re.ASCII)[:_MOST_LETTERS] + "."
    return {symbol: stem + symbol[len(stem) :] if kernel else symbol for symbol in symbols}


def renamed(code: bytes, names: dict[str, str]) -> bytes:
    return re.sub(rb"nest_[0-9a-f]{24}", lambda old: names[old[0].decode()].encode(), code)


def wants_perf_map() -> bool:
    """As Python itself does from version 3.12."""
    return sys.platform == "linux" and os.environ.get("PYTHONPERFSUPPORT", "0") not in ("", "0")


def tell_perf(code: bytes, symbol: str, address: int, kernel: str) -> None:
    """List the functions of an object, one of whose symbols lies at that address."""
    functions = {name: place for name, *place in _functions(code)}
    own_section, own_offset, _ = functions[symbol]
    lines = [
        f"{address - own_offset + offset:x} {size:x} tensorlang:{kernel}:{name}\n"
        for name, (section, offset, size) in functions.items()
        if section == own_section
    ]
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    with open(os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600), "w", encoding="utf-8") as file:
        file.writelines(lines)


def _functions(code: bytes) -> Iterator[tuple[str, int, int, int]]:
    """Each with its section, its offset there and its size."""
    (table,), (count,) = struct.unpack_from("<Q", code, 0x28), struct.unpack_from("<H", code, 0x3C)
    sections = list(_SECTION.iter_unpack(code[table : table + count * _SECTION.size]))
    _, start, length, strings = next(each for each in sections if each[0] == _SYMBOL_TABLE)
    for name, kind, section, offset, size in _SYMBOL.iter_unpack(code[start : start + length]):
        if kind & 0xF == _FUNCTION:
            first = sections[strings][1] + name
            yield code[first : code.index(0, first)].decode(), section, offset, size
