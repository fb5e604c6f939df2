"""The names that a line of Python mentions, read from its bytecode so that it needs no source."""

from __future__ import annotations

import collections
import dis
import enum
import functools
from collections.abc import Hashable, Mapping
from types import CodeType
from typing import NamedTuple

WHOLE = object()  # in place of a key, where any item may be read
ATTRIBUTE = object()  # in place of a key, where only the attribute that follows is read

# What reads attributes that no line names.
REFLECTION = {
    *("getattr", "hasattr", "setattr", "delattr", "vars", "dir", "__dict__", "__getattribute__"),
    *("__setattr__", "attrgetter", "methodcaller", "deepcopy", "format", "format_map"),
}


class Scope(enum.Enum):
    GLOBAL = enum.auto()
    CLOSURE = enum.auto()
    ATTRIBUTE = enum.auto()
    IMPORT = enum.auto()
    REFLECTION = enum.auto()
    IDENTITY = enum.auto()  # as in `a is b`


class NameUse(NamedTuple):
    scope: Scope
    name: str
    key: Hashable = WHOLE  # as in `name["key"]`


@functools.lru_cache(1 << 10)
def names_by_line(code: CodeType) -> Mapping[int | None, list[NameUse]]:
    found: dict[int | None, list[NameUse]] = collections.defaultdict(list)
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for n, step in enumerate(steps):
        line = found[step.positions.lineno if step.positions else None]
        if scope := _scope(step, code):
            line.append(NameUse(scope, step.argval, _constant_key(steps[n + 1 : n + 3])))
        if step.opname == "MATCH_CLASS" or (scope and step.argval in REFLECTION):
            line.append(NameUse(Scope.REFLECTION, ""))
        is_comparison = step.opname == "IS_OP" and steps[n - 1].opname != "LOAD_CONST"
        if is_comparison or (scope is Scope.GLOBAL and step.argval == "id"):
            line.append(NameUse(Scope.IDENTITY, ""))
    return found


def _scope(step: dis.Instruction, code: CodeType) -> Scope | None:
    if step.opcode not in dis.hasname:
        is_variable = step.opcode in dis.hasfree or step.opcode in dis.haslocal
        return Scope.CLOSURE if is_variable and step.argval in code.co_freevars else None
    if step.opname == "IMPORT_NAME":
        return Scope.IMPORT
    return Scope.GLOBAL if "GLOBAL" in step.opname or step.opname == "LOAD_NAME" else Scope.ATTRIBUTE


def _constant_key(following: list[dis.Instruction]) -> Hashable:
    if following and following[0].opname in ("LOAD_ATTR", "STORE_ATTR"):
        return ATTRIBUTE
    if len(following) < 2 or following[0].opname != "LOAD_CONST" or type(following[0].argval) is not str:
        return WHOLE
    is_subscript = following[1].opname.endswith("_SUBSCR") or following[1].argrepr == "[]"
    return following[0].argval if is_subscript else WHOLE
