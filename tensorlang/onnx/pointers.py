"""The small text that a clone without Git LFS holds in place of each large file."""

from __future__ import annotations

import contextlib
import os

from tensorlang.errors import TensorlangError

_START = b"version https://git-lfs.github.com/spec/"


def refuse_pointer(path: str | os.PathLike[str], error: type[TensorlangError], subject: str = "") -> None:
    start = b""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):  # a pipe cannot be read twice
            with open(path, "rb") as file:
                start = file.read(len(_START))
    if start == _START:
        raise error(
            f"{subject or path} is a Git LFS pointer, and not the file that it stands for. "
            "Run `git lfs pull` in its repository, or download the file itself."
        )
