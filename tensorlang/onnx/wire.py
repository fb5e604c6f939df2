"""Find a binary model's large weights in its file, since protobuf would hold them all in memory twice."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # the numbers of those fields of a model, a graph and a tensor
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_LARGE = 1 << 16  # bytes


class _Field(NamedTuple):
    number: int
    whole: range  # of the file's bytes
    content: range  # which is empty unless it has a length


def without_large_data(file: BinaryIO) -> tuple[bytes, dict[int, range]]:
    """The model without the data of its large initializers, and by their numbers where that lies.

    Raises ValueError if the file is no message of protobuf's.
    """
    places: dict[int, range] = {}
    count, model = 0, []
    for field in _fields(file, range(file.seek(0, os.SEEK_END))):
        if field.number != _GRAPH or not field.content:
            model.append(read_range(file, field.whole))
            continue
        graph = []
        for part in _fields(file, field.content):
            is_large = part.number == _INITIALIZER and len(part.content) >= _LARGE
            members = list(_fields(file, part.content)) if is_large else []
            if data := [each for each in members if each.number == _RAW_DATA]:
                places[count] = data[-1].content
                rest = (read_range(file, each.whole) for each in members if each not in data)
                graph.append(_sized(_INITIALIZER, b"".join(rest)))
            else:
                graph.append(read_range(file, part.whole))
            count += part.number == _INITIALIZER
        model.append(_sized(_GRAPH, b"".join(graph)))
    return b"".join(model), places


def read_range(file: BinaryIO, place: range) -> bytes:
    file.seek(place.start)
    return file.read(len(place))


def _fields(file: BinaryIO, message: range) -> Iterator[_Field]:
    start = message.start
    while start < message.stop:
        file.seek(start)
        number, kind = divmod(_read_varint(file), 8)
        if not number or kind not in (_VARINT, _SIZED, *_FIXED_BYTES):
            raise ValueError("no such field")
        value = _FIXED_BYTES.get(kind) or _read_varint(file)
        begin = file.tell()
        end = begin + value * (kind != _VARINT)
        if end > message.stop:
            raise ValueError("a field runs past its message")
        yield _Field(number, range(start, end), range(begin, end if kind == _SIZED else begin))
        start = end


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a number has no end")


def _sized(number: int, content: bytes) -> bytes:
    head, left = [number << 3 | _SIZED], len(content)
    while left >= 128:
        head.append(left & 127 | 128)
        left >>= 7
    return bytes([*head, left]) + content
