"""Code whose loops fold, and the difference between two versions of it."""

from __future__ import annotations

import difflib
import functools
from dataclasses import dataclass

from tensorlang.ir.stmt import Function
from tensorlang.script.module import as_script

_MOST_LINES = 2000  # in HTML, since a browser is slow with many more
_CONTEXT = 3
_FOLDING = ("loops", "script")


@dataclass(frozen=True)
class Code:
    source: str
    language: str = "loops"

    @staticmethod
    def of(function: Function) -> Code:
        return Code(as_script(function, with_data=False), "script")

    @staticmethod
    def to_compare(function: Function) -> Code:
        """Only its `def`."""
        whole = as_script(function, with_data=False)
        return Code(whole[whole.index("\ndef ") + 1 :].partition("\n\n")[0], "script")

    @property
    def lines(self) -> list[str]:
        """Without the lines that hold only a brace: the indentation says the same in half the height."""
        lines = self.source.split("\n")
        if self.language != "loops":
            return lines
        return [line.removesuffix(" {") for line in lines if line.strip() not in ("{", "}")]

    def text(self) -> str:
        return self.source

    def html(self) -> str:
        lines = _clipped(self.lines)
        depths = [len(line) - len(line.lstrip(" ")) if self.language in _FOLDING else 0 for line in lines]
        pieces: list[str] = []
        enclosing: list[int] = []
        for text, line, depth, following in zip(
            lines, _coloured(lines, self.language), depths, [*depths[1:], 0], strict=False
        ):
            if following > depth and text.partition("  # ")[0].endswith(":" * (self.language == "script")):
                # Where the style sheet is stripped, a list's marker would shift the indentation.
                summary = f'<summary style="display:block">{line}</summary>'
                pieces.append(f'<details open style="--depth:{depth}">{summary}')
                enclosing.append(depth)
            else:
                pieces.append(f"<div>{line or ' '}</div>")
            while enclosing and enclosing[-1] >= following:
                enclosing.pop()
                pieces.append("</details>")
        return _framed(pieces)


@dataclass(frozen=True)
class Difference:
    """Lines that have only moved to another depth count as unchanged."""

    before: Code
    after: Code

    @functools.cached_property
    def lines(self) -> list[str]:
        """Each starts with "+", "-" or a space."""
        old, new = self.before.lines, self.after.lines
        matcher = difflib.SequenceMatcher(None, list(map(str.strip, old)), list(map(str.strip, new)))
        lines = []
        for group in matcher.get_grouped_opcodes(_CONTEXT):
            lines += ["  ..."] * bool(group[0][3])
            for change, old_start, old_end, start, end in group:
                is_same = change == "equal"
                lines += [] if is_same else [f"- {line}" for line in old[old_start:old_end]]
                lines += [f"{' ' if is_same else '+'} {line}" for line in new[start:end]]
        return lines

    @property
    def summary(self) -> str:
        signs = [line[0] for line in self.lines]
        return f"+{signs.count('+')} -{signs.count('-')} lines" if signs else "no change"

    def text(self) -> str:
        return "\n".join(self.lines)

    def html(self) -> str:
        lines = _clipped(self.lines)
        kinds = {"+": ' class="tl-added"', "-": ' class="tl-removed"', " ": ""}
        coloured = zip(lines, _coloured(lines, self.after.language), strict=True)
        return _framed([f"<div{kinds[line[0]]}>{html}</div>" for line, html in coloured]) if lines else ""


def _clipped(lines: list[str]) -> list[str]:
    left = len(lines) - _MOST_LINES
    return lines if left <= 0 else [*lines[:_MOST_LINES], f"  # {left:,} more lines, which print() shows"]


def _coloured(lines: list[str], language: str) -> list[str]:
    from tensorlang.display.highlight import highlighted  # plain text needs no extra

    return highlighted(lines, language)


def _framed(pieces: list[str]) -> str:
    return f'<div class="tl-code"><pre>{"".join(pieces)}</pre></div>'
