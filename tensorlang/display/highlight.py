"""Colour code with Pygments."""

from __future__ import annotations

from typing import Any, ClassVar

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import RegexLexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String, Text


class _LoopLexer(RegexLexer):  # type: ignore[misc]
    """For lowered functions and graphs, as they print."""

    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (r"'(\\.|[^'\\\n])*'|\"(\\.|[^\"\\\n])*\"", String),
            (r"#( .*)", Comment),
            (r"(parallel|unroll|vectorize\[\d+\])(?= for )", Keyword.Reserved),
            (
                r"(function|graph|serial|for|if|let|allocate|free|prefetch|stream|check|keep|return)(?= )",
                Keyword,
            ),
            (r"(else|setup|on the stack)\b", Keyword),
            (r"(bool|index|(q?u?int|b?float)(8|16|32|64))\b", Keyword.Type),
            (r"[^\W\d][\w.]*(?=\()", Name.Function),
            (r"[^\W\d][\w.]*", Text),
            (r"\d+(\.\d*)?(e[-+]?\d+)?f?", Number),
            (r"(?s:.)", Text),
        ]
    }


def highlighted(lines: list[str], language: str) -> list[str]:
    """The HTML of each line. `language` is "loops", or a name that Pygments knows."""
    lexer = _LoopLexer(stripnl=False) if language == "loops" else get_lexer_by_name(language, stripnl=False)
    formatter = HtmlFormatter(nowrap=True, classprefix="tl-")
    html: str = highlight("".join(f"{line}\n" for line in lines), lexer, formatter)
    return html.split("\n")[:-1]
