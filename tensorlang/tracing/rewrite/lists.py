"""The lists that a statement may replace by traced ones: those that no other variable can hold by then."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tensorlang.tracing.rewrite.names import Names, assigned, mentioned, own_nodes

_KEEP_NOTHING = {
    *("len", "sum", "min", "max", "any", "all", "sorted", "enumerate", "zip", "reversed"),
    *("heappush", "heappop"),
    *("array", "asarray", "stack", "vstack", "hstack", "concatenate", "mean", "std", "argmin", "argmax"),
}
_METHODS = ("append", "extend", "pop", "clear", "reverse")


def private_lists(body: Sequence[ast.stmt], own: Names) -> dict[ast.AST, dict[str, bool]]:
    """For each loop and branch, with whether each is a table. `own` are the function's own variables."""
    found: dict[ast.AST, dict[str, bool]] = {}
    made, shared = set[str](), set[str]()
    items: defaultdict[str, list[ast.expr]] = defaultdict(list)
    for statement in body:
        nodes = list(ast.walk(statement))
        parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        names = [x for x in nodes if isinstance(x, ast.Name) and x.id in own]
        for name in names:
            if isinstance(name.ctx, ast.Store):
                (made if _is_new(value := _assigned(name, parents)) else shared).add(name.id)
                items[name.id] += _items(value)
            elif getattr(parents[name], "attr", "") == "append":
                items[name.id] += getattr(parents[parents[name]], "args", ())
        tables = {x for x, own_items in items.items() if own_items and all(map(_is_new, own_items))}
        for name in (x for x in names if isinstance(x.ctx, ast.Load)):
            if not _keeps_nothing(name, parents, name.id in tables):
                shared.add(name.id)
        for control in (x for x in own_nodes([statement]) if isinstance(x, ast.If | ast.For | ast.While)):
            inside = [*control.body, *control.orelse, *([control.test] if type(control) is ast.While else [])]
            used = (made - shared) & (mentioned(inside) | assigned(inside))
            found[control] = {name: name in tables for name in sorted(used)}
    return found


def _assigned(name: ast.Name, parents: dict[ast.AST, ast.AST]) -> ast.expr | None:
    """What it alone gets."""
    match parents[name], parents.get(parents[name]):
        case (
            ast.Assign([_], value) | ast.AnnAssign(_, _, ast.expr() as value) | ast.AugAssign(_, _, value),
            _,
        ):
            return value
        case ast.Tuple(targets) as whole, ast.Assign([only], ast.Tuple(values)) if only is whole:
            return values[targets.index(name)] if len(values) == len(targets) else None
    return None


def _is_new(value: ast.expr | None) -> bool:
    match value:
        case ast.List() | ast.ListComp() | ast.Call(ast.Name("list")):
            return True
        case ast.BinOp(left, ast.Mult() | ast.Add(), right):
            return _is_new(left) or _is_new(right)
    return False


def _items(value: ast.expr | None) -> Iterable[ast.expr]:
    if isinstance(value, ast.BinOp):
        return [*_items(value.left), *_items(value.right)]
    return [value.elt] if isinstance(value, ast.ListComp) else getattr(value, "elts", ())


def _keeps_nothing(name: ast.Name, parents: dict[ast.AST, ast.AST], is_table: bool) -> bool:
    """Whether this use leaves no other reference to the list, or to a row of it."""
    match parent := parents[name]:
        case ast.Subscript(value) if value is name:
            outer = parents[parent]
            return (
                not is_table
                or isinstance(outer, ast.Subscript)
                or _is_harmless_call(outer)
                or _unpacks(outer)
            )
        case ast.Attribute(_, method):
            return (
                method in (_METHODS[:1] if is_table else _METHODS)
                and getattr(parents[parent], "func", None) is parent
            )
        case ast.If() | ast.While() | ast.UnaryOp() | ast.Compare():
            return True
        case ast.BoolOp():
            return isinstance(parents[parent], ast.If | ast.While)
        case ast.For() | ast.comprehension():
            return not is_table or _unpacks(parent)
    return _is_harmless_call(parent) or _is_result(name, parents)


def _unpacks(node: ast.AST) -> bool:
    targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
    return all(isinstance(each, ast.Tuple) for each in targets)


def _is_harmless_call(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.Call)
        and getattr(node.func, "id", getattr(node.func, "attr", "")) in _KEEP_NOTHING
    )


def _is_result(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    """Of the function itself, which then ends."""
    while isinstance(parents[node], ast.Tuple):
        node = parents[node]
    return isinstance(parents[node], ast.Return) and parents[node] not in parents
