"""The graph of a model's file stays in the cache until that file or its external data changes.

A file is known by its status, since reading it would take longer than all the rest. This imports no onnx.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import stat
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorlang.errors import ArgumentError
from tensorlang.graph.graph import Graph
from tensorlang.graph.imported import ImportedGraph
from tensorlang.graph.stored import dump_graph, load_graph
from tensorlang.ir.arrays import Array
from tensorlang.runtime import weights
from tensorlang.runtime.host import host_target

_SECOND = 10**9
_TICKS = (
    _SECOND // 50,
    2 * _SECOND,
)  # of a file system's clock, if it counts fractions of a second, and if not


class _Status(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int


_Files = Sequence[tuple[str, _Status | None]]  # the model's own comes first
# It imports a model to suit some sizes, and lists the other paths that the result depends on.
_Reader = Callable[[Path | str, Mapping[str, int] | None], tuple[ImportedGraph, Iterable[Path]]]


def remembered(path: Path, options: str, read: _Reader) -> Graph:
    start, status = time.time_ns(), _status(path)
    if status is None:
        return read(path, None)[0]
    reader: Any = importlib.util.find_spec("onnx")
    description = ascii(
        ("onnx", os.path.abspath(path), os.path.realpath(path), options, _status(reader.origin))
    )
    description += repr(status)
    entry = weights.recall(description, host_target())
    if entry is not None and _are_unchanged(entry[0]):
        for_sizes: Any = functools.partial(_read_again, entry[0], read)
    else:
        graph, others = read(path, None)
        files = tuple((os.path.abspath(each), _status(each)) for each in (path, *others))
        if not all(_is_older(each, start) for _, each in files if each):
            return graph
        (text, arrays), fixed = dump_graph(graph.original()), graph.original().fixed_inputs
        packed = np.frombuffer(zlib.compress(text.encode(), 1), np.uint8)
        entry = files, os.urandom(16).hex(), graph.assumptions, (packed, arrays, fixed)
        if (entry := weights.keep(description, host_target(), entry)) is None:
            return graph
        for_sizes = graph.for_sizes if graph.assumptions else None
    _, identity, assumptions, stored = entry
    return ImportedGraph(functools.partial(_restored, *stored), assumptions, for_sizes, identity)


def _are_unchanged(files: _Files) -> bool:
    return all(_status(name) == before for name, before in files)


def _read_again(files: _Files, read: _Reader, sizes: Mapping[str, int]) -> ImportedGraph:
    if not _are_unchanged(files):
        raise ArgumentError(
            f"these sizes need another graph of {files[0][0]}, which has changed since. Load it again."
        )
    return read(files[0][0], sizes)[0]


def _restored(packed: Array, arrays: Sequence[Array], fixed_inputs: tuple[str, ...]) -> Graph:
    graph = load_graph(zlib.decompress(packed.data).decode(), arrays)
    graph.fixed_inputs = fixed_inputs
    return graph


def _status(path: str | Path) -> _Status | None:
    """Of a plain file, wherever links lead."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    status = _Status(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return status if stat.S_ISREG(found.st_mode) else None


def _is_older(status: _Status, moment: int) -> bool:
    """By so much that a write after that moment must change its status."""
    return max(status.modified, status.changed) + _TICKS[not status.modified % _SECOND] < moment
