"""Colour code with Pygments."""

from __future__ import annotations

import keyword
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


class _ScriptLexer(RegexLexer):  # type: ignore[misc]
    """For scripts, in which the comment that gives a loop's kind stands out."""

    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (r'f?"(\\.|[^"\\\n])*"', String),
            (r"# (parallel|unrolled|vector of \d+)$", Keyword.Reserved),
            (r"#.*", Comment),
            (rf"({'|'.join(keyword.kwlist)})\b", Keyword),
            (r"[^\W\d][\w.]*(?=\()", Name.Function),
            (r"[^\W\d][\w.]*", Text),
            (r"\d+(\.\d*)?(e[-+]?\d+)?j?", Number),
            (r"(?s:.)", Text),
        ]
    }


_LEXERS = {"loops": _LoopLexer, "script": _ScriptLexer}


def highlighted(lines: list[str], language: str) -> list[str]:
    """The HTML of each line. `language` is "loops", "script", or a name that Pygments knows."""
    lexer = (
        _LEXERS[language](stripnl=False)
        if language in _LEXERS
        else get_lexer_by_name(language, stripnl=False)
    )
    formatter = HtmlFormatter(nowrap=True, classprefix="tl-")
    html: str = highlight("".join(f"{line}\n" for line in lines), lexer, formatter)
    return html.split("\n")[:-1]
