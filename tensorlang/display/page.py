"""A page and its simple parts, each as plain text and as HTML."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib import resources
from typing import Protocol

from tensorlang.errors import ArgumentError, user_facing
from tensorlang.runtime.saving import replacing, writing_to

_EXTRA = ("pygments", "pygraphviz")


class Part(Protocol):
    def text(self) -> str: ...
    def html(self) -> str: ...


@dataclass(frozen=True, repr=False)
class Page:
    """What `tl.show` returns."""

    parts: Sequence[Part]

    def __repr__(self) -> str:
        return "\n\n".join(part.text() for part in self.parts)

    @user_facing
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a web page that needs no other file, and follows the reader's light or dark theme.

        >>> tl.show(tl.Compute((3,), lambda i: i * i)).save("squares.html")
        """
        if (body := self._html()) is None:
            raise ArgumentError(
                "this view needs the notebook extra. In the clone, run pip install '.[notebook]'."
            )
        head = '<meta charset="utf-8"><meta name="color-scheme" content="light dark">'
        with writing_to(path), replacing(os.fspath(path)) as [file]:
            file.write(f"<!doctype html>{head}{body}".encode())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        body = self._html()
        return {"text/plain": repr(self)} | ({} if body is None else {"text/html": body})

    def _html(self) -> str | None:
        try:
            body = "".join(part.html() for part in self.parts)
        except ModuleNotFoundError as error:
            if str(error.name).partition(".")[0] not in _EXTRA:
                raise
            return None
        # The second class keeps MathJax from taking the dollar signs in a name for mathematics.
        return f'<div class="tl tex2jax_ignore mathjax_ignore">{style_sheet("style.css")}{body}</div>'


def style_sheet(name: str) -> str:
    rules = resources.files(__package__).joinpath(name).read_text("utf-8")
    return f"<style>{' '.join(rules.split())}</style>"


@dataclass(frozen=True)
class Note:
    words: str

    def text(self) -> str:
        return self.words

    def html(self) -> str:
        return f'<div class="tl-note">{escape(self.words)}</div>'


@dataclass(frozen=True)
class Table:
    """The first row is the heading."""

    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in self.rows)

    def html(self) -> str:
        tags = ["th", *["td"] * (len(self.rows) - 1)]
        rows = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(tags, self.rows, strict=True)
        )
        return f'<table class="tl-table">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'


@dataclass(frozen=True)
class Section:
    """A part that folds away under a title."""

    title: str
    part: Part
    remark: str = ""
    is_open: bool = False

    def text(self) -> str:
        heading = f"{self.title}  # {self.remark}" if self.remark else self.title
        return f"{heading}\n{textwrap.indent(self.part.text(), '    ')}".rstrip()

    def html(self) -> str:
        heading = f'<b>{escape(self.title)}</b> <span class="tl-faint">{escape(self.remark)}</span>'
        if not (inside := self.part.html()):
            return f'<div class="tl-section tl-empty">{heading}</div>'
        state = " open" if self.is_open else ""
        return f'<details class="tl-section"{state}><summary>{heading}</summary>{inside}</details>'
