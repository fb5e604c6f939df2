"""Python as a tree of lines, and its layout within the width of a page and the nesting that Python takes."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

WIDTH = 100
DEEPEST = 18  # Python compiles no function with more than 20 loops inside one another
GLUE = "\0"  # a space at which no line may break


@dataclass
class Line:
    code: str
    comment: str = ""
    body: list[Line] | None = None
    assigns: tuple[str, ...] = ()


def every_line(lines: Iterable[Line]) -> Iterator[Line]:
    for line in lines:
        yield line
        yield from every_line(line.body or ())


def string(text: str, prefix: str = "") -> str:
    return prefix + '"' + text.replace(" ", GLUE) + '"'


def escaped(text: str) -> str:
    return repr(text + "'\"")[1:-4].replace("\\'", "'").replace('"', '\\"')


def laid_out(lines: Iterable[Line], step: int, depth: int = 0) -> Iterator[str]:
    indent = " " * (step * depth)
    for line in lines:
        comment = f"# {line.comment}" if line.comment else ""
        whole = indent + "  ".join(filter(None, (line.code, comment)))
        if len(whole) <= WIDTH:
            yield whole.replace(GLUE, " ").rstrip()
        else:
            yield from [(indent + comment)[:WIDTH]] * bool(comment)
            yield from _wrapped(line.code, indent) if line.code else ()
        if line.body is not None:
            is_empty = not any(each.code for each in line.body)
            yield from laid_out([*line.body, *[Line("pass")] * is_empty], step, depth + 1)


def _wrapped(code: str, indent: str) -> Iterator[str]:
    """Each break comes after a comma if one is near, and outside brackets takes a backslash."""
    words, margin, depth = deque(code.split(" ")), indent, 0
    while words:
        ends = itertools.accumulate(len(word) + 1 for word in itertools.islice(words, WIDTH))
        fitting = max(1, sum(len(margin) + end < WIDTH for end in ends))
        commas = [n for n in range(fitting // 2 + 1, fitting + 1) if words[n - 1].endswith(",")]
        taken = [words.popleft() for _ in range(commas[-1] if commas and fitting < len(words) else fitting)]
        for word in taken:
            bare = "".join(word.replace("\\\\", "").replace('\\"', "").split('"')[::2])
            depth += sum(map(bare.count, "([")) - sum(map(bare.count, ")]"))
        yield (margin + " ".join(taken)).replace(GLUE, " ") + (" \\" if words and not depth else "")
        margin = indent + " " * 8


def outlined(body: list[Line], part_names: Iterator[str], bound: Iterable[str]) -> list[Line]:
    """With what lies too deep moved to inner functions, which share the variables of this one."""
    parts: list[Line] = []
    shared: dict[str, None] = {}

    def shallow(lines: list[Line], depth: int) -> list[Line]:
        if depth < DEEPEST or all(line.body is None for line in lines):
            return [Line(x.code, x.comment, x.body and shallow(x.body, depth + 1), x.assigns) for x in lines]
        name, inner = next(part_names), shallow(lines, 2)
        assigned = dict.fromkeys(each for line in every_line(inner) for each in line.assigns)
        shared.update(assigned)
        declaration = [Line(f"nonlocal {', '.join(assigned)}")] * bool(assigned)
        parts.append(Line(f"def {name}():", body=[*declaration, *inner]))
        return [Line(f"{name}()")]

    body = shallow(body, 1)
    unbound = [name for name in shared if name not in set(bound)]
    return [*[Line(" = ".join([*unbound, "None"]))] * bool(unbound), *parts, *body]
