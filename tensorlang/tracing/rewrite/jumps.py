"""`break`, `continue` and `return` as flags, since a body that is a function of its own cannot jump.

for x in xs:                for x in xs:
    if x < 0:                   stop = False
        break       becomes     if x < 0:
    total += x                      stop = True
                                else:
                                    total += x
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tensorlang.tracing.rewrite.names import blocks_of, own_nodes

RETURNED, RESULT = "_tl_returned", "_tl_result"
Made = TypeVar("Made", bound=ast.AST)


def placed(node: Made, like: ast.stmt | ast.expr) -> Made:
    """Its new parts stand on the first line of that one."""
    pending: list[ast.AST] = [node]
    while pending:
        if not hasattr(part := pending.pop(), "lineno"):
            if "lineno" in part._attributes:
                vars(part).update(lineno=like.lineno, end_lineno=like.lineno, col_offset=0, end_col_offset=0)
            pending += ast.iter_child_nodes(part)
    return node


def setting(name: str, value: ast.expr | bool, like: ast.stmt) -> ast.stmt:
    given = ast.Constant(value) if isinstance(value, bool) else value
    return placed(ast.Assign([ast.Name(name, ast.Store())], given), like)


class _Loop(NamedTuple):
    stop: str  # set by `break`
    skip: str  # set by `continue` too


class Jumps:
    def __init__(self, function: ast.FunctionDef) -> None:
        self.stops: dict[ast.stmt, str] = {}  # the flag of each loop that can end early
        self._numbers = itertools.count()
        controls = (x for x in own_nodes(function.body) if isinstance(x, ast.If | ast.For | ast.While))
        self.holds_result = any(isinstance(node, ast.Return) for node in own_nodes(controls))
        body = function.body
        if self.holds_result and not _always_leaves(body):
            body = [*body, placed(ast.Return(None), body[-1])]
        self.body = [setting(RETURNED, False, body[0])] * self.holds_result + self._block(body, ())

    def _block(self, statements: Sequence[ast.stmt], loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for n, statement in enumerate(statements):
            rest, jumps = statements[n + 1 :], self._may_jump(statement)
            if isinstance(statement, ast.If) and jumps and rest:
                ends = [_always_leaves(arm) for arm in (statement.body, statement.orelse)]
                if any(ends):  # then the rest needs no test
                    (statement.orelse if ends[0] else statement.body).extend(rest)
                    rest = []
            done += self._statement(statement, loops)
            if jumps:
                if rest and not isinstance(statement, ast.Return | ast.Break | ast.Continue):
                    done.append(_unless(loops[-1].skip if loops else RETURNED, self._block(rest, loops)))
                break
        return done

    def _may_jump(self, statement: ast.stmt) -> bool:
        """To a place after the statements that follow it."""
        returns = self.holds_result and any(isinstance(x, ast.Return) for x in own_nodes([statement]))
        return returns or bool(_exits([statement]))

    def _statement(self, statement: ast.stmt, loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        match statement:
            case ast.Return(value) if self.holds_result:
                flags = dict.fromkeys([RETURNED, *itertools.chain(*loops)])
                result = setting(RESULT, value or ast.Constant(None), statement)
                return [result, *(setting(flag, True, statement) for flag in flags)]
            case ast.Break():
                return [setting(flag, True, statement) for flag in dict.fromkeys(loops[-1])]
            case ast.Continue():
                return [setting(loops[-1].skip, True, statement)]
            case ast.For() | ast.While():
                return self._loop(statement, loops)
        is_cut_short = isinstance(statement, ast.Try | ast.TryStar) and any(
            map(self._may_jump, statement.body)
        )
        for inner in blocks_of(statement):
            inner[:] = self._block(inner, loops)
        if is_cut_short and (otherwise := getattr(statement, "orelse", None)):
            otherwise[:] = [_unless(loops[-1].skip if loops else RETURNED, otherwise[:])]
        return [statement]

    def _loop(self, loop: ast.For | ast.While, loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        kinds, number = set(map(type, _exits(loop.body))), next(self._numbers)
        ends_early = ast.Break in kinds or any(isinstance(x, ast.Return) for x in own_nodes(loop.body))
        stop = f"_tl_stop{number}"
        own = _Loop(stop, f"_tl_skip{number}" if ast.Continue in kinds else stop)
        flags = [flag for flag in dict.fromkeys(own) if flag != stop or ends_early]
        loop.body = [*(setting(x, False, loop) for x in flags), *self._block(loop.body, (*loops, own))]
        otherwise, loop.orelse = self._block(loop.orelse, loops), []
        if not ends_early:
            return [loop, *otherwise]
        self.stops[loop] = stop
        return [setting(stop, False, loop), loop, *([_unless(stop, otherwise)] if otherwise else [])]


def _unless(flag: str, statements: list[ast.stmt]) -> ast.stmt:
    return placed(ast.If(ast.Name(flag, ast.Load()), [ast.Pass()], statements), statements[0])


def _exits(statements: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Each `break` and `continue` of the loop around them."""
    found: list[ast.stmt] = []
    for statement in statements:
        found += [statement] if isinstance(statement, ast.Break | ast.Continue) else []
        for inner in (
            [statement.orelse] if isinstance(statement, ast.For | ast.While) else blocks_of(statement)
        ):
            found += _exits(inner)
    return found


def _always_leaves(statements: Sequence[ast.stmt]) -> bool:
    def leaves(statement: ast.stmt) -> bool:
        match statement:
            case ast.If(_, then, otherwise):
                return _always_leaves(then) and _always_leaves(otherwise)
            case ast.For() | ast.While() if not any(isinstance(x, ast.Break) for x in _exits(statement.body)):
                test = getattr(statement, "test", None)
                return (isinstance(test, ast.Constant) and bool(test.value)) or _always_leaves(
                    statement.orelse
                )
        return isinstance(statement, ast.Return | ast.Raise | ast.Break | ast.Continue)

    return any(map(leaves, statements))
