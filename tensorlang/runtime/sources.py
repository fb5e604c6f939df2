"""A digest that changes with any edit to the compiler."""

import contextlib
import hashlib
import os
from collections.abc import Iterator

_ROOT = os.path.dirname(os.path.dirname(__file__))


def _files(folder: str = _ROOT) -> Iterator[tuple[str, int, int]]:
    with contextlib.suppress(OSError):  # such as a folder that is being removed
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith((".py", ".ll")):
                with contextlib.suppress(FileNotFoundError):  # such as an editor's lock, a link to nothing
                    status = entry.stat()
                    yield entry.path, status.st_mtime_ns, status.st_size
            elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path)


def _digest(paths: Iterator[str]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            digest.update(os.fsencode(path[len(_ROOT) :]) + b"\0" + file.read() + b"\0")
    return digest.hexdigest()


def are_unchanged() -> bool:
    """If not, this process may be running a mix of two compilers."""
    return list(_files()) == _AT_IMPORT


_AT_IMPORT = list(_files())  # the package imports this first, so no module is older
DIGEST = _digest(path for path, _, _ in _AT_IMPORT)
