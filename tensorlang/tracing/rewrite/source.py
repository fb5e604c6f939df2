"""From a function to its source, and from that to the rewritten function, which has the same state."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import warnings
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from tensorlang.tracing.rewrite.jumps import placed
from tensorlang.tracing.rewrite.transform import PREFIX, RUNTIME, Rewriter, can_rewrite, definition

_Definition = ast.FunctionDef | ast.Lambda
# What compiling a function apart from its module may change.
_INCIDENTAL = {"PUSH_NULL", "EXTENDED_ARG", "NOP", "PRECALL"}

_originals: dict[int, CodeType | None] = {}  # by the identity of each piece of rewritten code


def original_code(code: CodeType) -> CodeType:
    return _originals.get(id(code)) or code


def is_rewritten(code: CodeType) -> bool:
    return id(code) in _originals


def rewritten(function: FunctionType, runtime: object) -> FunctionType:
    """The function itself if it has no source, or if that has changed since it was compiled."""
    old = function.__code__
    if is_rewritten(old):
        return function
    linecache.lazycache(old.co_filename, function.__globals__)
    if (code := _rewritten_code(old, old.co_filename, runtime)) is None:
        return function
    cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    new = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    new.__kwdefaults__, new.__qualname__ = function.__kwdefaults__, function.__qualname__
    return new


@functools.lru_cache(1 << 10)
def _rewritten_code(old: CodeType, filename: str, runtime: object) -> CodeType | None:
    for found, owner in _definitions(filename, "".join(linecache.getlines(filename))).get(
        old.co_firstlineno, ()
    ):
        try:
            if getattr(found, "name", "<lambda>") != old.co_name or not can_rewrite(found):
                continue
            if _outline(_compiled(tree := copy.deepcopy(found), owner, old)) != _outline(old):
                continue
            Rewriter(tree)
            code = _finished(_compiled(tree, owner, old), old, runtime)
        except (SyntaxError, RecursionError):  # such as from blocks that are nested too deeply
            return None
        _originals[id(code)] = old
        return code if set(code.co_freevars) <= set(old.co_freevars) else None
    return None


@functools.lru_cache(16)
def _definitions(filename: str, text: str) -> dict[int, list[tuple[_Definition, str]]]:
    """By their first lines, each with the class whose name its private names take."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[tuple[ast.AST, str]] = [(ast.parse(text, filename), "")]
    except (SyntaxError, ValueError):
        return {}
    found: dict[int, list[tuple[_Definition, str]]] = {}
    for node, owner in pending:
        if isinstance(node, _Definition):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append((node, owner))
        pending += (
            (x, node.name if isinstance(node, ast.ClassDef) else owner) for x in ast.iter_child_nodes(node)
        )
    return found


def _compiled(function: _Definition, owner: str, old: CodeType) -> CodeType:
    """Inside a function that has its free variables. Its own decorators and defaults have had their turn."""
    bare = copy.copy(function)
    bare.args = copy.copy(function.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(bare.args.kwonlyargs)
    if isinstance(bare, ast.FunctionDef):
        bare.name, bare.decorator_list, bare.returns = f"{PREFIX}function", [], None
        vars(bare)["type_params"] = []
    outer = ast.parse(f"def {PREFIX}outer({', '.join(old.co_freevars)}): pass").body[0]
    assert isinstance(outer, ast.FunctionDef)
    module = ast.parse(f"class {owner or '_'}: pass")
    statement = bare if isinstance(bare, ast.FunctionDef) else ast.Expr(bare)
    holder: Any = module.body[0] if owner else module
    holder.body = [placed(definition(outer.name, outer.args, [statement]), function)]
    with warnings.catch_warnings(action="ignore"):
        code: CodeType = compile(
            module,
            old.co_filename,
            "exec",
            flags=old.co_flags & __future__.annotations.compiler_flag,
            dont_inherit=True,
        )
    for _ in range(3 if owner else 2):
        code = [each for each in code.co_consts if isinstance(each, CodeType)][-1]
    return code


def _outline(code: CodeType) -> list[object]:
    """What it does, but for where it jumps to."""

    def steps() -> Iterator[object]:
        for step in dis.get_instructions(code):
            if isinstance(step.argval, CodeType):
                yield _outline(step.argval)
            elif step.opname not in _INCIDENTAL:
                is_jump = step.opcode in dis.hasjrel or step.opcode in dis.hasjabs
                is_set = isinstance(step.argval, frozenset)
                argument = None if is_jump else step.argval if is_set else repr(step.argval)
                yield step.opname.replace("METHOD", "ATTR"), argument

    return [code.co_varnames, *steps()]


def _finished(code: CodeType, named_like: CodeType, runtime: object) -> CodeType:
    """With the runtime in its constants, and the user's name on each body, for tracebacks."""
    is_ours = code.co_name.startswith(PREFIX)
    like = named_like if is_ours else code
    constants = tuple(
        _finished(x, like, runtime)
        if isinstance(x, CodeType)
        else runtime
        if type(x) is str and x == RUNTIME
        else x
        for x in code.co_consts
    )
    qualified = like.co_qualname if is_ours else f"{named_like.co_qualname}.<locals>.{code.co_name}"
    new = code.replace(co_consts=constants, co_name=like.co_name, co_qualname=qualified)
    _originals[id(new)] = None
    weakref.finalize(new, _originals.pop, id(new), None).atexit = False
    return new
