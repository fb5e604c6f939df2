"""The traversal that every pass uses: once for each distinct node, and free of Python's recursion limit."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar, cast

from tensorlang.ir.expr import Expr, Var
from tensorlang.ir.node import IRNode

Item = TypeVar("Item", bound=Hashable)
AnyNode = TypeVar("AnyNode", bound=IRNode)
Key = TypeVar("Key", bound=IRNode)


def postorder(roots: Iterable[Item], children: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """Everything that the roots reach, once each, children first and left to right."""
    seen: set[Item] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(children(root)))]
        while stack:
            for child in stack[-1][1]:
                if child not in seen:
                    seen.add(child)
                    stack.append((child, iter(children(child))))
                    break
            else:
                yield stack.pop()[0]


def walk(*roots: IRNode, enter: Callable[[IRNode], bool] | None = None) -> Iterator[IRNode]:
    """Each distinct node, children first. A node that fails `enter` is skipped with all that it holds."""
    if enter is None:
        return postorder(roots, lambda node: node.children)
    return postorder(filter(enter, roots), lambda node: filter(enter, node.children))


def rewrite(
    root: AnyNode,
    rule: Callable[[IRNode], IRNode],
    enter: Callable[[IRNode], bool] | None = None,
    done: dict[IRNode, IRNode] | None = None,
) -> AnyNode:
    """Apply `rule` to each node after its children. Calls that share `done` share their work."""
    results = {} if done is None else done

    def pending(node: IRNode) -> bool:
        return node not in results and (enter is None or enter(node))

    for node in walk(root, enter=pending):
        children = tuple([results.get(child, child) for child in node.children])
        results[node] = rule(node if children == node.children else node.with_children(children))
    return cast(AnyNode, results.get(root, root))


def substitute(root: AnyNode, values: Mapping[Var, Expr]) -> AnyNode:
    """Replace free variables, all at once."""
    replaced = frozenset(values)
    done: dict[IRNode, IRNode] = dict(values.items())
    return rewrite(root, lambda node: node, lambda node: not replaced.isdisjoint(node.variables), done)


def replace_nodes(root: AnyNode, replacements: Mapping[Key, IRNode]) -> AnyNode:
    """Replace whole subtrees, outermost first."""
    done: dict[IRNode, IRNode] = dict(replacements.items())
    return rewrite(root, lambda node: node, done=done)
