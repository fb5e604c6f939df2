"""The variables that statements read and assign, and which of them are read again afterwards."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
Names = frozenset[str]


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All that is below them, but for the insides of functions and classes."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):  # its target is a variable of its own
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def assigned(roots: Iterable[ast.AST]) -> Names:
    found: set[str] = set()
    for node in own_nodes(roots):
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                found.add(name)
            case ast.alias(name=name, asname=other):
                found.add(other or name.partition(".")[0])
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                found.add(node.name)
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
            ):
                found.add(name)
            case ast.MatchMapping(rest=str(name)):
                found.add(name)
    return frozenset(found)


def mentioned(roots: Iterable[ast.AST]) -> Names:
    """What they may read."""
    found: set[str] = set()
    for root in roots:
        found |= _mentioned(root)
    return frozenset(found)


def _mentioned(node: ast.AST) -> Names:
    match node:
        case ast.Name(id=name, ctx=context):
            return frozenset([] if isinstance(context, ast.Store) else [name])
        case ast.AugAssign(target=ast.Name(id=name), value=value):
            return _mentioned(value) | {name}
        case ast.Nonlocal(names=names):
            return frozenset(names)
    inner = mentioned(ast.iter_child_nodes(node))
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        return inner - assigned(each.target for each in node.generators) | _mentioned(node.generators[0].iter)
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        body = node.body if isinstance(node.body, list) else [node.body]
        shared = {name for each in own_nodes(body) if isinstance(each, ast.Nonlocal) for name in each.names}
        own = (parameters(node.args) | assigned(body)) - shared
        return inner - own | mentioned([node.args, *getattr(node, "decorator_list", ())])
    return inner


def parameters(arguments: ast.arguments) -> Names:
    listed = [
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    ]
    return frozenset(each.arg for each in listed if each)


class Liveness:
    """For each branch, what is read after it. For each loop, what is read after any one of its steps."""

    def __init__(self, body: Sequence[ast.stmt], stops: dict[ast.stmt, str]) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self._stops = stops
        # An inner function may run at any time.
        self._always = mentioned(x for x in own_nodes(body) if isinstance(x, (*SCOPES, ast.Nonlocal)))
        self._before(body, frozenset())

    def _before(self, statements: Sequence[ast.stmt], live: Names) -> Names:
        for statement in reversed(statements):
            live = self._before_one(statement, live | self._always)
        return live

    def _before_one(self, statement: ast.stmt, live: Names) -> Names:
        match statement:
            case ast.If(test, then, otherwise):
                self.after[statement] = live
                return mentioned([test]) | self._before(then, live) | self._before(otherwise, live)
            case ast.For() | ast.While():
                is_for = isinstance(statement, ast.For)
                head = statement.target if isinstance(statement, ast.For) else statement.test
                needed = self._before(statement.body, frozenset()) - (assigned([head]) if is_for else set())
                self.after[statement] = live = live | needed | mentioned([head])
                self._before(statement.body, live | {self._stops.get(statement, "")})
                return live | mentioned([statement.iter] if isinstance(statement, ast.For) else [])
            case ast.Try() | ast.TryStar() | ast.With() | ast.Match():  # any part may be cut short
                outer, self._always = self._always, self._always | live | mentioned([statement])
                for inner in blocks_of(statement):
                    self._before(inner, live)
                self._always = outer
            case ast.Assign(targets):
                live -= assigned(each for each in targets if not _holds_walrus(each))
        return live | mentioned([statement])


def _holds_walrus(node: ast.AST) -> bool:
    return any(isinstance(each, ast.NamedExpr) for each in ast.walk(node))


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements directly inside it, in the same function."""
    if isinstance(statement, SCOPES):
        return []
    holders = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [getattr(x, name) for x in holders for name in ("body", "orelse", "finalbody") if hasattr(x, name)]
